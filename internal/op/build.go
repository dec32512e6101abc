package op

import (
	"encoding/binary"
	"slices"

	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/wire"
)

// Prefix is the room that a buffer of records leaves before them, so that it can
// become an entry without a copy.
const Prefix = journal.HeaderSize + 4

// maxKept bounds the buffer that a Builder keeps from one entry to the next.
const maxKept = 1 << 20

// Builder makes one entry after another. Call Reset first.
type Builder struct {
	buffer     []byte // Prefix zeros, the sequence number, the operations, and room for more
	first, end int    // of the operations
	sequence   uint64
}

// Reset begins the entry with a sequence number.
func (b *Builder) Reset(sequence uint64) {
	if sequence == b.sequence+1 && sequence%0x80 != 0 && b.first > 0 && len(b.buffer) <= maxKept {
		b.sequence, b.end = sequence, b.first
		b.buffer[Prefix]++ // nothing carries, so the rest of the varint stands
		return
	}
	if len(b.buffer) > maxKept || b.buffer == nil {
		b.buffer = make([]byte, 256)
	}
	first := putUvarint(b.buffer, Prefix, sequence)
	b.sequence, b.first, b.end = sequence, first, first
}

// putUvarint is binary.PutUvarint at an index, and returns the next. Slicing the buffer for
// each number would cost more than the rest of the work.
func putUvarint(buffer []byte, at int, n uint64) int {
	for ; n >= 0x80; n >>= 7 {
		buffer[at] = byte(n) | 0x80
		at++
	}
	buffer[at] = byte(n)
	return at + 1
}

func putVarint(buffer []byte, at int, n int64) int { return putUvarint(buffer, at, uint64(n<<1^n>>63)) }

// Empty reports whether the entry has no operation yet.
func (b *Builder) Empty() bool { return b.end == b.first }

// Len is the size of the operations so far.
func (b *Builder) Len() int { return b.end - b.first }

// room returns the free part of the buffer, which has at least n bytes.
func (b *Builder) room(n int) []byte {
	if len(b.buffer)-b.end < n {
		b.grow(n)
	}
	return b.buffer[b.end:]
}

func (b *Builder) grow(n int) {
	grown := slices.Grow(b.buffer[:b.end], n)
	b.buffer = grown[:cap(grown)]
}

// Add begins an operation. The caller adds its byte strings next.
func (b *Builder) Add(code Code, numbers ...int64) {
	room, size := b.room(1+len(numbers)*binary.MaxVarintLen64), 1
	room[0] = byte(code)
	for _, v := range numbers {
		size = putVarint(room, size, v)
	}
	b.end += size
}

// Add4 is Add for four numbers. It is faster, and for the operations that every message has.
func (b *Builder) Add4(code Code, n0, n1, n2, n3 int64) {
	if len(b.buffer)-b.end <= 4*binary.MaxVarintLen64 {
		b.grow(1 + 4*binary.MaxVarintLen64)
	}
	buffer, at := b.buffer, b.end
	buffer[at] = byte(code)
	b.end = putVarint(buffer, putVarint(buffer, putVarint(buffer, putVarint(buffer, at+1, n0), n1), n2), n3)
}

// Bytes adds a byte string to the last operation.
func (b *Builder) Bytes(s []byte) {
	b.end += len(wire.AppendBytes(b.room(binary.MaxVarintLen64 + len(s))[:0], s))
}

// Text is Bytes for a string.
func (b *Builder) Text(s string) {
	b.end += len(wire.AppendBytes(b.room(binary.MaxVarintLen64 + len(s))[:0], s))
}

// Finish returns the entry as journal.Append takes it. If it has records, they are
// in batch after Prefix spare bytes, and the rest is appended to that.
func (b *Builder) Finish(batch []byte) []byte {
	if batch == nil {
		return b.buffer[:b.end]
	}
	binary.LittleEndian.PutUint32(batch[journal.HeaderSize:], uint32(len(batch)-Prefix))
	return append(batch, b.buffer[Prefix:b.end]...)
}
