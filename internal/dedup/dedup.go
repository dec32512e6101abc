// Package dedup remembers which message IDs a destination has seen lately.
//
// The IDs live in the store, in generations. Each generation has a key space of
// its own, so forgetting it is one range deletion, and a Bloom filter, so a new
// ID seldom costs a read. The filters are not stored: until Warm has refilled
// one, every look-up in its generation reads the store.
package dedup

import (
	"slices"

	"github.com/millrace/millrace/internal/bloom"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/wire"
)

// Entry is when an ID was first seen, and where its message went.
type Entry struct {
	At        int64
	Partition int
	Offset    int64
}

// Layout describes how an Entry is stored.
func (s *Entry) Layout(c *wire.Codec) {
	wire.Int(c, &s.At)
	wire.Int(c, &s.Partition)
	wire.Int(c, &s.Offset)
}

// Window is one destination's IDs. The zero value is empty.
type Window struct{ generations []generation }

type generation struct {
	space           uint64
	began, latest   int64
	count, capacity int64 // a capacity of zero: no filter, and no limit

	filter *bloom.Filter
	cold   string // the key from which the filter has yet to be filled
}

const (
	minCapacity = 1 << 10
	maxCapacity = 2 << 20
	bitsPerID   = 12
	warmStep    = 2048
)

// Layout describes how a Window is stored.
func (w *Window) Layout(c *wire.Codec) {
	wire.Slice(c, &w.generations, func(c *wire.Codec, g *generation) {
		wire.Int(c, &g.space)
		for _, n := range []*int64{&g.began, &g.latest, &g.count, &g.capacity} {
			wire.Int(c, n)
		}
	})
}

// Copy returns a window whose Layout later changes to w leave as it is.
func (w *Window) Copy() Window { return Window{slices.Clone(w.generations)} }

// Bytes is the memory that the filters take once they are warm.
func (w *Window) Bytes() (n int64) {
	for _, g := range w.generations {
		n += g.capacity * bitsPerID / 8
	}
	return n
}

// Spaces yields the key space of each generation.
func (w *Window) Spaces(yield func(uint64) bool) {
	for _, g := range w.generations {
		if !yield(g.space) {
			return
		}
	}
}

// Find looks for an entry of id that was made after the given time. It returns the key
// of that in the store, or "" if there is none.
func (w *Window) Find(kv store.Reader, id string, after int64) (s Entry, key string, err error) {
	hash := bloom.Of(id)
	for i := len(w.generations) - 1; i >= 0; i-- {
		g := &w.generations[i]
		if g.latest <= after || g.filter != nil && g.cold == "" && !g.filter.MayHave(hash) {
			continue
		}
		key := keys.In(g.space, keys.Row).Tail(id)
		value, found, err := kv.Get(key)
		if found {
			err = wire.Decode(value, s.Layout)
		}
		if err != nil || found && s.At <= after {
			return s, "", err
		} else if found {
			return s, key, nil
		}
	}
	return s, "", nil
}

// Next reports whether a new generation should begin before the next Add, and
// with what capacity, given the window's length and the memory that is free. One also
// begins after the clock has stepped far back.
func (w *Window) Next(now, length, free int64) (capacity int64, due bool) {
	capacity = minCapacity
	if n := len(w.generations); n > 0 {
		g := &w.generations[n-1]
		if now-g.began <= length/2 && g.latest-now <= length && (g.capacity == 0 || g.count < g.capacity) {
			return 0, false
		}
		capacity = g.count + g.count/4
		if g.count >= g.capacity {
			capacity = 4 * g.count
		}
	}
	capacity = min(max(capacity, minCapacity), maxCapacity, free*8/bitsPerID)
	if capacity < minCapacity {
		return 0, true
	}
	return capacity, true
}

// Begin starts a generation in an unused key space.
func (w *Window) Begin(space uint64, now, capacity int64) {
	g := generation{space: space, began: now, latest: now, capacity: capacity}
	g.makeFilter()
	w.generations = append(w.generations, g)
}

func (g *generation) makeFilter() {
	if g.capacity > 0 {
		g.filter = bloom.New(int(min(g.capacity, maxCapacity) * bitsPerID / 8))
	}
}

// Add records an entry in the newest generation.
func (w *Window) Add(kv *store.Buffer, id string, s Entry) {
	if len(w.generations) == 0 {
		return
	}
	g := &w.generations[len(w.generations)-1]
	g.count, g.latest = g.count+1, max(g.latest, s.At)
	if g.filter != nil {
		g.filter.Add(bloom.Of(id))
	}
	kv.Set(keys.In(g.space, keys.Row).Tail(id), wire.Encode(func(c *wire.Codec) { s.Layout(c) })) // a literal keeps c off the heap
}

// Empty reports whether there is no generation.
func (w *Window) Empty() bool { return len(w.generations) == 0 }

// Oldest returns how old the oldest generation is, which must exist: the time of its last
// entry. If that is later than plausible, it returns that of the first generation whose is not.
func (w *Window) Oldest(plausible int64) (latest int64) {
	for _, g := range w.generations {
		if g.latest <= plausible {
			return g.latest
		}
	}
	return w.generations[0].latest
}

// Forget drops the oldest generation.
func (w *Window) Forget(kv *store.Buffer) {
	if len(w.generations) > 0 {
		kv.Drop(keys.Space(w.generations[0].space).Range())
		w.generations[0], w.generations = generation{}, w.generations[1:]
	}
}

// Warm does a short step of refilling the filters, and reports whether it found
// one to do.
func (w *Window) Warm(kv store.Reader) (worked bool, err error) {
	for i := len(w.generations) - 1; i >= 0; i-- {
		g := &w.generations[i]
		if g.filter == nil && g.capacity > 0 {
			g.makeFilter()
			g.cold = keys.In(g.space, keys.Row).String()
		}
		if g.cold == "" {
			continue
		}
		rest, n := "", 0
		err := kv.Scan(g.cold, keys.In(g.space, keys.Row).End(), func(key, _ []byte) bool {
			n++
			if n > warmStep {
				rest = string(key)
			}
			g.filter.Add(bloom.Of(string(key[keys.SpaceSize:])))
			return rest == ""
		})
		if err == nil {
			g.cold = rest
		}
		return true, err
	}
	return false, nil
}
