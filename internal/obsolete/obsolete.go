// Package obsolete finds the records of a log that a later record of the same key
// replaces, in bounded memory.
//
// It keeps the newest offset of each key in a table of fixed size, under a 128-bit
// hash. When the table fills, it narrows the range of hashes that it looks at, and
// leaves the rest to another pass over the log.
package obsolete

import (
	"hash/maphash"
	"math"

	"github.com/millrace/millrace/internal/offsets"
)

// Finder collects obsolete offsets. Show it every record, oldest first, and repeat
// while NextPass says so.
type Finder struct {
	Found offsets.Set

	seeds     [2]maphash.Seed
	low, high uint64 // the hashes of this pass, both included
	slots     []slot
	used      int
	maxSlots  int
}

type slot struct {
	hash   [2]uint64
	offset int64 // plus one; zero in a free slot
}

const (
	slotBytes = 24
	minSlots  = 64
)

// NewFinder returns a finder whose table takes about the given memory at most.
func NewFinder(bytes int64) *Finder {
	return &Finder{
		seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()},
		high:  math.MaxUint64, slots: make([]slot, minSlots), maxSlots: max(int(bytes/slotBytes), minSlots),
	}
}

// See shows the finder one record. It reports whether that is in this pass, and if so
// whether it replaces another.
func (f *Finder) See(key string, offset int64) (inPass, replaces bool) {
	first := maphash.String(f.seeds[0], key)
	if first < f.low || first > f.high {
		return false, false
	}
	hash := [2]uint64{first, maphash.String(f.seeds[1], key)}
	s := f.find(hash)
	if replaces = s.offset != 0; replaces {
		f.Found.Add(s.offset - 1)
	} else {
		f.used++
	}
	*s = slot{hash, offset + 1}
	for f.used > len(f.slots)*7/8 {
		f.makeRoom()
	}
	return true, replaces
}

func (f *Finder) find(hash [2]uint64) *slot {
	for i := int(hash[1] % uint64(len(f.slots))); ; i++ {
		if i == len(f.slots) {
			i = 0
		}
		if s := &f.slots[i]; s.offset == 0 || s.hash == hash {
			return s
		}
	}
}

// makeRoom grows the table or, at its full size, gives up a quarter of the range.
func (f *Finder) makeRoom() {
	old := f.slots
	if len(old) == f.maxSlots {
		f.high -= (f.high-f.low)/4 + 1
	}
	f.slots, f.used = make([]slot, min(4*len(old), f.maxSlots)), 0
	for _, s := range old {
		if s.offset != 0 && s.hash[0] <= f.high {
			*f.find(s.hash) = s
			f.used++
		}
	}
}

// NextPass reports whether some hashes have yet to be looked at, and prepares for them.
func (f *Finder) NextPass() bool {
	if f.high == math.MaxUint64 {
		return false
	}
	// Hashes are even, so this pass tells how wide a range fills the table.
	width := float64(f.high-f.low) * float64(len(f.slots)) * 0.85 / float64(max(f.used, 1))
	f.low = f.high + 1
	f.high = math.MaxUint64
	if width < float64(f.high-f.low) {
		f.high = f.low + uint64(width)
	}
	clear(f.slots)
	f.used = 0
	return true
}
