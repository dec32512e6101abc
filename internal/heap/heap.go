// Package heap is a min-heap whose members know their place in it, so that any
// of them can be moved or removed without a search.
package heap

// Node is a heap's handle on one Value. It is in at most one heap at a time.
type Node[T any] struct {
	Value T
	key   int64
	place int // its index plus one; zero outside a heap
}

// Queued reports whether n is in a heap.
func (n *Node[T]) Queued() bool { return n.place != 0 }

// Key is what n was last ordered by.
func (n *Node[T]) Key() int64 { return n.key }

// Heap orders nodes by key. The zero value is empty.
type Heap[T any] struct{ nodes []*Node[T] }

// Len is how many nodes there are.
func (h *Heap[T]) Len() int { return len(h.nodes) }

// Min returns the node with the least key, or nil.
func (h *Heap[T]) Min() *Node[T] {
	if len(h.nodes) == 0 {
		return nil
	}
	return h.nodes[0]
}

// Set adds n under key, or moves it there.
func (h *Heap[T]) Set(n *Node[T], key int64) {
	if n.key = key; !n.Queued() {
		h.nodes = append(h.nodes, n)
		if n.place = len(h.nodes); n.place == 1 {
			return
		}
	}
	h.settle(n, n.place-1)
}

// Remove takes n out, if it is in.
func (h *Heap[T]) Remove(n *Node[T]) {
	if !n.Queued() {
		return
	}
	end := len(h.nodes) - 1
	last := h.nodes[end]
	h.nodes[end], h.nodes = nil, h.nodes[:end]
	if last != n {
		h.settle(last, n.place-1)
	}
	n.place = 0
}

// settle moves n from the vacant index i, up or down, to where it belongs.
func (h *Heap[T]) settle(n *Node[T], i int) {
	for i > 0 && n.key < h.nodes[(i-1)/2].key {
		h.put(h.nodes[(i-1)/2], i)
		i = (i - 1) / 2
	}
	for child := 2*i + 1; child < len(h.nodes); child = 2*i + 1 {
		if child+1 < len(h.nodes) && h.nodes[child+1].key < h.nodes[child].key {
			child++
		}
		if n.key <= h.nodes[child].key {
			break
		}
		h.put(h.nodes[child], i)
		i = child
	}
	h.put(n, i)
}

func (h *Heap[T]) put(n *Node[T], i int) { h.nodes[i], n.place = n, i+1 }
