// Package bloom tells cheaply that an ID has never been seen.
package bloom

import (
	"hash/maphash"
	"math/bits"
)

const blockBytes = 64

// block is one cache line. An ID sets one bit in each word of a single block, so it costs one cache miss.
type block [blockBytes / 8]uint64

// Hash stands for an ID in every filter. With the hashing done first, the processor overlaps the cache misses of
// looking in several.
type Hash uint64

var seed = maphash.MakeSeed()

// Of returns the Hash of an ID. It differs between processes, so no filter can be stored.
func Of(id string) Hash { return Hash(maphash.String(seed, id)) }

// Filter is a Bloom filter. At 10 bits an ID, about 1% of the IDs never added seem to be present. It is not safe
// for concurrent use.
type Filter struct{ blocks []block }

// New returns an empty filter of the given size, rounded up to a positive multiple of 64 bytes.
func New(bytes int) *Filter {
	return &Filter{blocks: make([]block, (max(bytes, 1)-1)/blockBytes+1)}
}

// Add records id.
func (f *Filter) Add(id Hash) {
	b, picks := f.locate(id)
	for i := range b {
		b[i] |= 1 << (picks % 64)
		picks /= 64
	}
}

// MayHave is true for every ID that was added, and for a few that were not.
func (f *Filter) MayHave(id Hash) bool {
	b, picks := f.locate(id)
	all := uint64(1)
	for i := range b {
		all &= b[i] >> (picks % 64)
		picks /= 64
	}
	return all != 0
}

// Bytes returns the filter's size.
func (f *Filter) Bytes() int { return len(f.blocks) * blockBytes }

// locate returns id's block, and six bits for each of its words. The top of the hash chooses the block, so the
// hash is stirred before it picks the bits; otherwise the IDs of a block would share some.
func (f *Filter) locate(id Hash) (b *block, picks uint64) {
	const stir = 0x9e3779b97f4a7c15
	index, _ := bits.Mul64(uint64(id), uint64(len(f.blocks)))
	return &f.blocks[index], uint64(id) * stir >> 16
}
