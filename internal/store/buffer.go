package store

import (
	"slices"
	"strings"
	"unsafe"
)

// Buffer holds the changes that a Store does not have yet, and reads as the
// Store will once it has them. Changes go to the active layer; a checkpoint
// freezes that layer, writes it, and thaws it.
//
// A Buffer is not safe for concurrent use, but its frozen Layer is.
type Buffer struct {
	base   Reader
	active *Layer
	frozen *Layer // empty between checkpoints
}

// NewBuffer returns an empty Buffer above base.
func NewBuffer(base Reader) *Buffer {
	return &Buffer{base: base, active: new(Layer), frozen: new(Layer)}
}

// Set takes ownership of key and value: it copies neither.
func (b *Buffer) Set(key string, value []byte) {
	if value == nil {
		value = []byte{}
	}
	b.active.changes.put(key, value)
}

// Delete removes key.
func (b *Buffer) Delete(key string) { b.active.changes.put(key, nil) }

// Drop deletes [from, to) from the base at the next write. The caller promises
// never to read or write in that range again; reads may still find its keys.
func (b *Buffer) Drop(from, to string) {
	if from < to {
		b.active.drop(from, to)
	}
}

// Cached looks for key in the layers alone. If known is false they hold no
// change to it, and the answer is the base's.
func (b *Buffer) Cached(key string) (value []byte, found, known bool) {
	at, known := b.active.changes.seek(key)
	if !known {
		if at, known = b.frozen.changes.seek(key); !known {
			return nil, false, false
		}
	}
	value = at.current().value
	return value, value != nil, true
}

// Get implements Reader.
func (b *Buffer) Get(key string) (value []byte, found bool, err error) {
	if value, found, known := b.Cached(key); known {
		return value, found, nil
	}
	return b.base.Get(key)
}

// Scan implements Reader. It costs a seek in each layer and in the base, and a
// step for each key that it visits or finds deleted on the way.
func (b *Buffer) Scan(from, to string, visit func(key, value []byte) bool) error {
	m := merge{visit: visit}
	m.newer, _ = b.active.changes.seek(from)
	m.older, _ = b.frozen.changes.seek(from)
	m.advance()
	err := b.base.Scan(from, to, m.visitBase)
	if err == nil {
		m.visitBelow(readOnly(to))
	}
	return err
}

// Bytes estimates the heap that the active layer holds. It is zero only if the
// layer has nothing to write.
func (b *Buffer) Bytes() int64 { return b.active.bytes() }

// FrozenBytes estimates the heap that the frozen layer holds.
func (b *Buffer) FrozenBytes() int64 { return b.frozen.bytes() }

// Freeze makes the active layer the frozen one, and returns it. If the last
// frozen layer was never thawed, as after a failed write, the new one includes it.
func (b *Buffer) Freeze() *Layer {
	layer := b.active
	for at, _ := b.frozen.changes.seek(""); at.current() != nil; at.advance() {
		old := at.current()
		if _, changed := layer.changes.seek(old.key); !changed {
			layer.changes.put(old.key, old.value)
		}
	}
	for _, r := range b.frozen.dropped {
		layer.drop(r[0], r[1])
	}
	layer.dropped = coalesce(layer.dropped)
	b.active, b.frozen = new(Layer), layer
	return layer
}

// Thaw forgets the frozen layer, which the base must now hold.
func (b *Buffer) Thaw() { b.frozen = new(Layer) }

// Layer is the changes between two checkpoints. Once Freeze has returned it, it
// never changes, and may be used while the Buffer is.
type Layer struct {
	changes      tree
	dropped      [][2]string
	droppedBytes int64
}

// WriteTo gives batch the layer's changes in key order, then its dropped ranges.
// Changes inside those ranges are left out.
func (l *Layer) WriteTo(batch Batch) {
	ahead := l.dropped
	for at, _ := l.changes.seek(""); at.current() != nil; at.advance() {
		c := at.current()
		for len(ahead) > 0 && ahead[0][1] <= c.key {
			ahead = ahead[1:]
		}
		switch {
		case len(ahead) > 0 && ahead[0][0] <= c.key:
		case c.value == nil:
			batch.Delete(c.key)
		default:
			batch.Set(c.key, c.value)
		}
	}
	for _, r := range l.dropped {
		batch.DeleteRange(r[0], r[1])
	}
}

func (l *Layer) drop(from, to string) {
	r := [2]string{from, to}
	l.dropped = append(l.dropped, r)
	l.droppedBytes += int64(unsafe.Sizeof(r)) + heapBytes(len(from)) + heapBytes(len(to))
}

func (l *Layer) bytes() int64 { return l.changes.bytes + l.droppedBytes }

// coalesce sorts ranges and joins those that touch, in place. Pebble's cost is
// quadratic in the number of range deletions that overlap.
func coalesce(ranges [][2]string) [][2]string {
	slices.SortFunc(ranges, func(a, b [2]string) int { return strings.Compare(a[0], b[0]) })
	joined := ranges[:0]
	for _, r := range ranges {
		if last := len(joined) - 1; last >= 0 && r[0] <= joined[last][1] {
			joined[last][1] = max(joined[last][1], r[1])
		} else {
			joined = append(joined, r)
		}
	}
	return joined
}

// merge weaves the changes of two layers into a scan of the base.
type merge struct {
	newer, older cursor
	next         *change // the lowest change not yet dealt with, or nil
	visit        func(key, value []byte) bool
	stopped      bool
}

func (m *merge) advance() {
	newer, older := m.newer.current(), m.older.current()
	if older != nil && (newer == nil || older.key <= newer.key) {
		m.next = older
		m.older.advance()
		if newer == nil || older.key != newer.key {
			return
		}
	}
	if m.next = newer; newer != nil {
		m.newer.advance()
	}
}

// visitBelow visits what the layers have set below limit.
func (m *merge) visitBelow(limit []byte) {
	for !m.stopped && m.next != nil && m.next.key < string(limit) {
		m.visitNext()
	}
}

func (m *merge) visitNext() {
	m.stopped = m.next.value != nil && !m.visit(readOnly(m.next.key), m.next.value)
	m.advance()
}

func (m *merge) visitBase(key, value []byte) bool {
	m.visitBelow(key)
	switch {
	case m.stopped:
	case m.next != nil && m.next.key == string(key):
		m.visitNext()
	default:
		m.stopped = !m.visit(key, value)
	}
	return !m.stopped
}
