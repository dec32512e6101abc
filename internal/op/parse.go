package op

import (
	"encoding/binary"
	"fmt"

	"github.com/millrace/millrace/internal/wire"
)

// Entry is a payload, split into its parts. It shares memory with the payload.
type Entry struct {
	Sequence uint64 // zero in format 1
	Records  []byte

	format     int
	operations []byte
}

// Parse splits a payload that was written in a format.
func Parse(payload []byte, format int) (Entry, error) {
	if len(payload) < 4 || uint64(binary.LittleEndian.Uint32(payload)) > uint64(len(payload)-4) {
		return Entry{}, fmt.Errorf("journal entry: %w", wire.ErrMalformed)
	}
	end := 4 + int(binary.LittleEndian.Uint32(payload))
	e, r := Entry{Records: payload[4:end], format: format}, wire.Reader{Data: payload[end:]}
	if format > 1 {
		e.Sequence = r.Uint()
	}
	if err := r.Err(); err != nil {
		return Entry{}, fmt.Errorf("the sequence number of a journal entry: %w", err)
	}
	e.operations = r.Data
	return e, nil
}

// Each parses the operations into o, one after another, and calls apply for each.
// It returns wire.ErrMalformed at the first that does not parse, or that apply refuses.
func (e *Entry) Each(o *Op, apply func(*Op) bool) error {
	for r := (wire.Reader{Data: e.operations}); len(r.Data) > 0; {
		*o = Op{Code: Code(r.Data[0])}
		r.Data = r.Data[1:]
		if !o.Code.Valid(e.format) {
			return fmt.Errorf("journal operation %d: %w", o.Code, wire.ErrMalformed)
		}
		numbers := operands[o.Code].numbers
		if e.format == 1 && (o.Code == Publish || o.Code == Append || o.Code == Commit) {
			numbers--
			o.N[numbers] = NoOffset
		}
		for i := range numbers {
			o.N[i] = r.Int()
		}
		for i := range operands[o.Code].strings {
			o.S[i] = r.Bytes()
		}
		if r.Err() != nil || !apply(o) {
			return fmt.Errorf("journal operation %d on %d: %w", o.Code, o.N[0], wire.ErrMalformed)
		}
	}
	return nil
}
