package state

import "iter"

// hashIndex finds the entries of a log by a hash. Entries are numbered in the order they
// are added, and leave from either end. Each bucket is a chain from its newest entry back,
// so the oldest leave at no cost. It holds no pointers, and about 16 bytes for each entry.
type hashIndex struct {
	first   int64 // the number of entries[0]
	entries []indexEntry
	buckets []uint32 // the number of each one's newest entry, cut to 32 bits
}

type indexEntry struct {
	hash     uint32
	previous uint32 // the number of the next older entry in its bucket
	offset   uint32 // in its chunk
}

const minBuckets = 64

// next returns the number that the next entry will have.
func (x *hashIndex) next() int64 { return x.first + int64(len(x.entries)) }

func (x *hashIndex) offset(number int64) uint32 { return x.entries[number-x.first].offset }

func (x *hashIndex) bucket(hash uint32) *uint32 { return &x.buckets[int(hash)&(len(x.buckets)-1)] }

func (x *hashIndex) add(hash, offset uint32) {
	if len(x.entries) >= len(x.buckets) {
		x.resize(max(2*len(x.buckets), minBuckets))
	}
	newest := x.bucket(hash)
	x.entries = append(x.entries, indexEntry{hash, *newest, offset})
	*newest = uint32(x.next() - 1)
}

func (x *hashIndex) resize(buckets int) {
	x.buckets = make([]uint32, buckets)
	for i := range x.buckets {
		x.buckets[i] = uint32(x.first - 1)
	}
	for i := range x.entries {
		newest := x.bucket(x.entries[i].hash)
		x.entries[i].previous, *newest = *newest, uint32(x.first+int64(i))
	}
}

// find yields the numbers of the entries with a hash, newest first. A chain ends at a
// number that is not an older entry's. One that has wrapped around to look like it
// leads into another bucket, where no hash matches.
func (x *hashIndex) find(hash uint32) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		if len(x.entries) == 0 {
			return
		}
		for i, limit := *x.bucket(hash)-uint32(x.first), uint32(len(x.entries)); i < limit; {
			e := &x.entries[i]
			if e.hash == hash && !yield(x.first+int64(i)) {
				return
			}
			i, limit = e.previous-uint32(x.first), i
		}
	}
}

// keep removes the entries whose numbers are not from first up to next.
func (x *hashIndex) keep(first, next int64) {
	for x.next() > next {
		e := x.entries[len(x.entries)-1]
		*x.bucket(e.hash), x.entries = e.previous, x.entries[:len(x.entries)-1]
	}
	x.first, x.entries = first, x.entries[first-x.first:]
	if len(x.buckets) > minBuckets && len(x.entries) < len(x.buckets)/8 {
		x.entries = append([]indexEntry(nil), x.entries...)
		x.resize(max(len(x.buckets)/4, minBuckets))
	}
}
