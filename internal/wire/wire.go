// Package wire reads and writes the small fields that stored formats are made
// of: varints, and bytes preceded by their length.
package wire

import (
	"encoding/binary"
	"errors"
	"unsafe"
)

// ErrMalformed reports bytes that no encoder wrote.
var ErrMalformed = errors.New("malformed encoding")

// AppendBytes appends the length of s, then s.
func AppendBytes[S ~string | ~[]byte](dst []byte, s S) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(s))), s...)
}

// Reader takes fields from the front of Data. After a bad field every read
// returns zero and Err says so, which lets a decoder check once, at its end.
type Reader struct {
	Data []byte
	bad  bool
}

// Err returns ErrMalformed if any read failed.
func (r *Reader) Err() error {
	if r.bad {
		return ErrMalformed
	}
	return nil
}

// Fail marks the input as malformed.
func (r *Reader) Fail() { r.Data, r.bad = nil, true }

// Uint reads an unsigned varint.
func (r *Reader) Uint() uint64 {
	v, n := binary.Uvarint(r.Data)
	if n <= 0 {
		r.Fail()
		return 0
	}
	r.Data = r.Data[n:]
	return v
}

// Int reads a signed varint.
func (r *Reader) Int() int64 {
	u := r.Uint()
	return int64(u>>1) ^ -int64(u&1)
}

// Count reads how many things follow, each of at least one byte. It cannot
// exceed the input, so it is safe to allocate by.
func (r *Reader) Count() int {
	n := r.Uint()
	if n > uint64(len(r.Data)) {
		r.Fail()
		return 0
	}
	return int(n)
}

// Bytes reads what AppendBytes wrote. The result shares memory with Data.
func (r *Reader) Bytes() []byte {
	n := r.Count()
	b := r.Data[:n:n]
	r.Data = r.Data[n:]
	return b
}

// View is Bytes as a string, for input that does not change while it is used.
func (r *Reader) View() (s string) {
	if d := r.Data; len(d) > 1 && int8(d[0]) > 0 && int(d[0]) < len(d) { // most have a length of one byte
		r.Data = d[1+d[0]:]
		return unsafe.String(&d[1], d[0])
	}
	if b := r.Bytes(); len(b) > 0 {
		s = unsafe.String(&b[0], len(b))
	}
	return s
}
