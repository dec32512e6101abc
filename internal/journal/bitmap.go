package journal

import (
	"encoding/binary"
	"runtime/debug"
	"sync/atomic"
	"unsafe"
)

// A Bitmap is a few bits in the staging file that can be set without the owner's lock.
// They survive the death of the process, as entries do. They are never flushed: the
// owner journals what they stand for before it seals or cuts the stream.
//
// A bitmap is one cache line of eight words, each stored whole:
//
//	+-----------+-----------+
//	| value u32 | check u32 |
//	+-----------+-----------+
//
// The check is seeded with the epoch and with the position at which the bitmap began,
// so what an earlier one left in the line reads as zero. The first value is how far
// the stream had gone since then when a bit was last set, and the others are the
// bits. Bits count only if the stream survived that far: after power loss, none may
// stand without the entries that came before it. Replay sees to the converse.
type Bitmap struct {
	Line  int
	Began int64

	// These are copied from the journal, whose own fields share cache lines with its head.
	seed     uint64
	words    []byte
	appended *atomic.Int64

	reach uint32
	bits  Bits
}

// The number of lines for bitmaps, and of bits in each.
const (
	BitmapLines = (sectorSize - stagedBitmaps) / bitmapSize
	BitmapBits  = (bitmapSize/8 - 1) * 32

	bitmapSize = 64
)

// Bits is what a bitmap holds.
type Bits [BitmapBits / 32]uint32

// Has reports whether a bit is set.
func (b *Bits) Has(bit int) bool { return b[bit/32]>>(bit%32)&1 != 0 }

// Bitmap begins a bitmap, in a line that no other is using. It needs the owner's lock.
// The owner appends an entry that names it before it sets a bit or begins another.
func (j *Journal) Bitmap(line int) Bitmap {
	j.bitmaps++
	return Bitmap{Line: line, Began: j.head, seed: mix(j.epoch, j.head), words: j.header[stagedBitmaps+line*bitmapSize:], appended: &j.appended}
}

// EndBitmap says that no more bits of one bitmap will be set. It needs the owner's lock.
func (j *Journal) EndBitmap() { j.bitmaps-- }

// Set sets two bits, which may be the same. It is for one goroutine at a time.
func (m *Bitmap) Set(a, b int) (err error) {
	defer catchFault(&err, debug.SetPanicOnFault(true))
	if reach := uint32(m.appended.Load() - m.Began); reach != m.reach {
		m.reach = reach
		m.store(0, reach)
	}
	first, second := uint(a)/32, uint(b)/32
	m.bits[first] |= 1 << (uint(a) % 32)
	m.bits[second] |= 1 << (uint(b) % 32)
	if m.store(1+int(first), m.bits[first]); second != first {
		m.store(1+int(second), m.bits[second])
	}
	return nil
}

func (m *Bitmap) store(index int, value uint32) {
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], bitmapWord(m.seed, index, value))
	atomic.StoreUint64((*uint64)(unsafe.Pointer(&m.words[8*index])), binary.NativeEndian.Uint64(word[:]))
}

func bitmapWord(seed uint64, index int, value uint32) uint64 {
	return mix(seed, int64(value)<<3|int64(index))>>32<<32 | uint64(value)
}

// Bits returns the bits of the bitmap that began at a position.
func (e End) Bits(line int, began int64) (bits Bits) {
	if line < 0 || line >= BitmapLines || e.header == nil {
		return bits
	}
	value := func(index int) uint32 {
		word := binary.LittleEndian.Uint64(e.header[stagedBitmaps+line*bitmapSize+8*index:])
		if word != bitmapWord(mix(e.at.Epoch, began), index, uint32(word)) {
			return 0
		}
		return uint32(word)
	}
	if reach := value(0); reach != 0 && began+int64(reach) <= e.at.Position {
		for i := range bits {
			bits[i] = value(1 + i)
		}
	}
	return bits
}
