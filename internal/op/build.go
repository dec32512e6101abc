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
	buffer []byte // Prefix zeros, the sequence number, and the operations
	empty  int    // the buffer's length before the first operation
}

// Reset begins the entry with a sequence number.
func (b *Builder) Reset(sequence uint64) {
	if cap(b.buffer) > maxKept || b.buffer == nil {
		b.buffer = make([]byte, Prefix, 256)
	}
	b.buffer = binary.AppendUvarint(b.buffer[:Prefix], sequence)
	b.empty = len(b.buffer)
}

// Empty reports whether the entry has no operation yet.
func (b *Builder) Empty() bool { return len(b.buffer) == b.empty }

// Add begins an operation. The caller adds its byte strings next.
func (b *Builder) Add(code Code, numbers ...int64) {
	at, room := len(b.buffer), 1+len(numbers)*binary.MaxVarintLen64
	if cap(b.buffer)-at < room {
		b.buffer = slices.Grow(b.buffer, room)
	}
	buffer := b.buffer[:at+room]
	buffer[at] = byte(code)
	at++
	for _, v := range numbers {
		// This is binary.PutVarint, whose slicing costs more than its work on numbers so short.
		n := uint64(v<<1 ^ v>>63)
		for ; n >= 0x80; n >>= 7 {
			buffer[at] = byte(n) | 0x80
			at++
		}
		buffer[at] = byte(n)
		at++
	}
	b.buffer = b.buffer[:at]
}

// Bytes adds a byte string to the last operation.
func (b *Builder) Bytes(s []byte) { b.buffer = wire.AppendBytes(b.buffer, s) }

// Text is Bytes for a string.
func (b *Builder) Text(s string) { b.buffer = wire.AppendBytes(b.buffer, s) }

// Finish returns the entry as journal.Append takes it. If it has records, they are
// in batch after Prefix spare bytes, and the rest is appended to that.
func (b *Builder) Finish(batch []byte) []byte {
	if batch == nil {
		return b.buffer
	}
	binary.LittleEndian.PutUint32(batch[journal.HeaderSize:], uint32(len(batch)-Prefix))
	return append(batch, b.buffer[Prefix:]...)
}
