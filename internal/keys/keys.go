// Package keys lays out the checkpoint's key space. Numbers are eight bytes,
// big-endian, so that keys sort as the numbers do.
package keys

import (
	"encoding/binary"

	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/wire"
)

// Key is a key or a prefix under construction.
type Key []byte

// The first byte of a key, and what follows it.
const (
	Meta        = 'm' // nothing: the root of the checkpoint
	Spec        = 'c' // ID: a declaration
	State       = 'e' // ID: its counters and offsets
	Binding     = 'b' // exchange, destination, the binding
	Segment     = 's' // log, segment
	Block       = 'x' // segment, the block's end offset
	Retired     = 'g' // segment: replaced, and its blocks' keys not yet deleted
	NextSegment = 'n' // nothing
	Copy        = 'y' // nothing: the name of this copy of the broker
	Note        = 'o' // name: what a tool that copies the broker keeps in it
	data        = 'd' // space, one of the kinds below
)

// The kinds of key in a space. A space is a number that is never used again
// once dropped, which is how a purge or a deletion takes constant time.
const (
	History   = 'e' // generation, bucket and part: finished jobs. It is first, so that no newer key overlaps the old ones.
	Timer     = 't' // due time, then a timer kind and what identifies it
	Scheduled = 'i' // message ID, due time, timer serial
	KeyLock   = 'h' // ordering key
	Parked    = 'p' // log, offset: the message
	Waiter    = 'w' // ordering key, the message's rank: its log, unless that is in a plain lane
	Index     = 'k' // message key, partition, offset
	Failures  = 'f' // log: how a group's first uncommitted records of it have fared
	Job       = 'j' // message ID
	Report    = 'o' // message ID: what its handler has reported
	Row       = 'r' // a table's key, or a dedup ID, to the end of the key
)

// New begins a key.
func New(first byte) Key { return append(make(Key, 0, 64), first) }

// Spaces is the prefix of every key in any space.
func Spaces() Key { return New(data) }

// Space is the prefix of every key in a space.
func Space(space uint64) Key { return Spaces().Uint(space) }

// In begins a key of some kind in a space.
func In(space uint64, kind byte) Key { return append(Space(space), kind) }

// SpaceSize is the length of what In returns.
const SpaceSize = 10

// Uint appends a number.
func (k Key) Uint(n uint64) Key { return binary.BigEndian.AppendUint64(k, n) }

// Int appends a number that is not negative.
func (k Key) Int(n int64) Key { return k.Uint(uint64(n)) }

// Byte appends one byte.
func (k Key) Byte(b byte) Key { return append(k, b) }

// Text appends s after its length, so that no text is a prefix of another.
func (k Key) Text(s string) Key { return wire.AppendBytes(k, s) }

// Tail appends s as it is, and ends the key.
func (k Key) Tail(s string) string { return string(k) + s }

func (k Key) String() string { return string(k) }

// Range returns the bounds of the keys that begin with k.
func (k Key) Range() (from, to string) {
	from = string(k)
	return from, store.PrefixEnd(from)
}

// End is the upper bound of Range.
func (k Key) End() string { return store.PrefixEnd(string(k)) }

// Each is [store.Each] for the keys that begin with k.
func (k Key) Each(kv store.Reader, visit func(key string, value []byte) error) error {
	return store.Each(kv, k.String(), k.End(), visit)
}

// UintAt reads the number at index i of a key, or zero if the key is too short.
func UintAt[K ~string | ~[]byte](key K, i int) uint64 {
	if i < 0 || len(key) < i+8 {
		return 0
	}
	return binary.BigEndian.Uint64([]byte(key[i : i+8]))
}

// LastInt reads the number that ends a key.
func LastInt[K ~string | ~[]byte](key K) int64 { return int64(UintAt(key, len(key)-8)) }

// InSpace reports whether key is one that In begins.
func InSpace(key string) bool { return len(key) >= SpaceSize && key[0] == data }
