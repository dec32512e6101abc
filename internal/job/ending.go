package job

import (
	"encoding/binary"

	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/wire"
	"github.com/millrace/millrace/segment"
)

// Ending is how a job ended. The zero value is none.
type Ending struct {
	Record   segment.Record // in the history, without its body and headers
	Finished int64
	Outcome  spec.Counter
	Attempts int
	Cause    string
	Reported bool
}

// forgotten is the Outcome of an ending that only hides the earlier ones of its ID.
const forgotten = spec.Moved

func appendEnding(dst []byte, e *Ending) []byte {
	rest := int64(e.Outcome) << 1
	if e.Reported {
		rest++
	}
	dst = binary.AppendVarint(segment.AppendBare(dst, e.Record), e.Finished-e.Record.Appended())
	return wire.AppendBytes(binary.AppendVarint(binary.AppendVarint(dst, rest), int64(e.Attempts)), e.Cause)
}

// eachEnding visits the endings in some bytes of the history, oldest first. They share its memory.
func eachEnding(row []byte, visit func(Ending)) error {
	for r := (wire.Reader{Data: row}); len(r.Data) > 0; {
		var e Ending
		e.Record, r.Data = segment.Cut(r.Data)
		e.Finished = e.Record.Appended() + r.Int()
		rest := r.Int()
		e.Outcome, e.Reported, e.Attempts, e.Cause = spec.Counter(rest>>1), rest&1 == 1, int(r.Int()), r.View()
		if r.Err() != nil || !e.Outcome.Valid() {
			return wire.ErrMalformed
		}
		visit(e)
	}
	return nil
}

// withoutKeys leaves out what does not decode as well, since that may hold one.
func withoutKeys(row []byte) (clean []byte) {
	_ = eachEnding(row, func(e Ending) {
		var m segment.Message
		var h segment.History
		if e.Record.View(&m, &h) != nil {
			return
		}
		if m.Key != "" {
			m.Key = ""
			e.Record = segment.AppendRecord(nil, &m, e.Record.Appended(), &h)
		}
		clean = appendEnding(clean, &e)
	})
	return clean
}
