// Package versions tells a key's version without reading a topic's key index: a Cache has the
// positions of the keys in use, in 16 bytes each, and Known rules out the keys that have none.
package versions

import (
	"hash/maphash"
	"math/bits"
	"math/rand/v2"

	"github.com/millrace/millrace/internal/spec"
)

// slot holds a key as a hash of 128 bits. The position takes no room of its own, since it is
// XORed into the second half:
//
//	tag:     | first half of the hash, never zero                              |
//	masked:  | second half ^ (partition + 2 (15 bits), offset + 1 (49 bits))   |
//
// So a key is found at a given position by mistake only if all 128 bits collide. One that shares
// just its tag with another reads a position of 64 random bits, which the caller rejects as outside its log.
type slot struct{ tag, masked uint64 }

const (
	slotBytes  = 16
	offsetBits = 49

	// unknown is stored for a position that has been forgotten, or does not fit. No slot is ever
	// emptied, so a search can end at the first empty one.
	unknown = 0

	// window is how far from its first choice a key may lie.
	window = 32

	// A key that finds no room replaces the one on probation in its window, and only one in so many
	// replaces any other. If each did, a scan round more keys than fit would evict most of them just
	// before their turn. A key with no record skips probation, since new keys tend to outdate old ones.
	admission = 4

	// shardBytes is about the most that a shard grows to, which bounds the work of one call.
	shardBytes = 128 << 10
	minSlots   = 4
)

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func tagOf(key string) uint64  { return max(maphash.String(seeds[0], key), 1) }
func maskOf(key string) uint64 { return maphash.String(seeds[1], key) }

func pack(at spec.Position) uint64 {
	partition, offset := uint64(at.Partition+2), uint64(at.Offset+1)
	if partition>>(64-offsetBits) != 0 || offset>>offsetBits != 0 {
		return unknown
	}
	return partition<<offsetBits | offset
}

// Cache maps keys to positions whose partition is at least -2 and whose offset is at least -1. It may
// forget any of them. The zero value is empty and has no room. It is not safe for concurrent use.
type Cache struct {
	shards []shard
	bytes  int64
}

// shard is a hash table with linear probing. It grows when a key finds its window full.
type shard struct{ slots []slot }

// New returns an empty Cache that is expected to grow to at most so many bytes.
func New(bytes int64) Cache { return Cache{shards: make([]shard, min(bytes/shardBytes, 4096)+1)} }

// IsZero reports whether c is the zero value.
func (c *Cache) IsZero() bool { return c.shards == nil }

// Bytes is the memory of the slots.
func (c *Cache) Bytes() int64 { return c.bytes }

// shardOf uses the low bits of a tag, and find the high ones.
func (c *Cache) shardOf(tag uint64) *shard {
	return &c.shards[uint64(uint32(tag))*uint64(len(c.shards))>>32]
}

// lookUp returns the key's slot, or nil.
func (c *Cache) lookUp(key string) *slot {
	if c.bytes == 0 {
		return nil
	}
	tag := tagOf(key)
	if found := c.shardOf(tag).find(tag); found != nil && found.tag == tag {
		return found
	}
	return nil
}

// Get returns a key's position.
func (c *Cache) Get(key string) (at spec.Position, ok bool) {
	found := c.lookUp(key)
	if found == nil {
		return at, false
	}
	packed := found.masked ^ maskOf(key)
	return spec.Position{Partition: int(packed>>offsetBits) - 2, Offset: int64(packed&(1<<offsetBits-1)) - 1}, packed != unknown
}

// Update changes a key's position, if the key is there.
func (c *Cache) Update(key string, at spec.Position) {
	if found := c.lookUp(key); found != nil {
		found.masked = maskOf(key) ^ pack(at)
	}
}

// Forget forgets a key's position.
func (c *Cache) Forget(key string) {
	if found := c.lookUp(key); found != nil {
		found.masked = maskOf(key) ^ unknown
	}
}

// Put adds a key to a Cache from New, perhaps in place of another. The cache grows by at most
// room bytes, beyond a few slots for each shard. If room is negative, it shrinks a little.
func (c *Cache) Put(key string, at spec.Position, room int64) {
	tag := tagOf(key)
	s := c.shardOf(tag)
	place := s.find(tag)
	switch size, step := len(s.slots), max(len(s.slots)/4, minSlots); {
	case room < 0 && size > minSlots:
		c.resize(s, max(size-step, minSlots))
		place = s.find(tag)
	case size == 0 || place == nil && room >= int64(step)*slotBytes:
		c.resize(s, size+step)
		place = s.find(tag)
	}
	if place == nil {
		place = s.victim(tag, at == spec.NoPosition || rand.IntN(admission) == 0)
	}
	*place = slot{tag, maskOf(key) ^ pack(at)}
}

// resize forgets the keys that find no room.
func (c *Cache) resize(s *shard, size int) {
	old := s.slots
	*s = shard{slots: make([]slot, size)}
	c.bytes += int64(size-len(old)) * slotBytes
	for _, each := range old {
		if each.tag == 0 {
			continue
		}
		if place := s.find(each.tag); place != nil {
			*place = each
		}
	}
}

// home is the index at which a tag's window begins. A window wraps round the end.
func (s *shard) home(tag uint64) int {
	i, _ := bits.Mul64(tag, uint64(len(s.slots)))
	return int(i)
}

// find returns the slot of a tag's window that holds it, or else the first empty one, or nil.
func (s *shard) find(tag uint64) *slot {
	i := s.home(tag)
	for range min(window, len(s.slots)) {
		if each := &s.slots[i]; each.tag == tag || each.tag == 0 {
			return each
		}
		if i++; i == len(s.slots) {
			i = 0
		}
	}
	return nil
}

// victim chooses a slot of a tag's window, which is full: any, or else the one for probation.
func (s *shard) victim(tag uint64, admitted bool) *slot {
	home := s.home(tag)
	if admitted {
		return &s.slots[(home+rand.IntN(window))%len(s.slots)]
	}
	if i := (home + window - 1) / window * window; i < len(s.slots) {
		return &s.slots[i]
	}
	return &s.slots[0]
}
