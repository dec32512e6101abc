package cluster

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/segment"
)

// request is a call that only the leader can execute. On a link, its number comes first.
//
//	+------------+---------+------------+------+---------------------+
//	| number u64 | kind u8 | length u32 | name | records, or address |
//	+------------+---------+------------+------+---------------------+
type request struct {
	kind          callKind
	name, address string
	messages      []millrace.Message
}

type callKind byte

const (
	callQueue callKind = iota + 1
	callTopic
	callExchange
	callAdd
	callRemove
	callCancel // ends the context of the request with the same number
	callScrub
)

// These are above what any broker takes, so that it is the leader that refuses a call.
const (
	maxCallBytes    = 512 << 20
	maxCallMessages = 4 << 20
	maxBodyBytes    = 256 << 20
)

var le = binary.LittleEndian

var errCallTooLarge = fmt.Errorf("%w: the call is over the highest MaxBatchBytes, or has over %d messages; split it", millrace.ErrTooLarge, maxCallMessages)

func (r *request) encode() ([]byte, error) {
	bodies := 0
	for i := range r.messages {
		if bodies += len(r.messages[i].Body); bodies > maxBodyBytes || i == maxCallMessages {
			return nil, errCallTooLarge
		}
	}
	data := append(make([]byte, 0, 64+bodies+32*len(r.messages)), byte(r.kind))
	data = append(append(le.AppendUint32(data, uint32(len(r.name))), r.name...), r.address...)
	for i := range r.messages {
		if data = segment.AppendRecord(data, (*segment.Message)(&r.messages[i]), 0, nil); len(data) > maxCallBytes-8 {
			return nil, errCallTooLarge
		}
	}
	return data, nil
}

// decodeRequest returns messages whose bodies share memory with the frame.
func decodeRequest(frame []byte) (number uint64, r *request, err error) {
	if len(frame) < 13 || uint64(le.Uint32(frame[9:])) > uint64(len(frame)-13) {
		return 0, nil, errMalformed
	}
	end := 13 + int(le.Uint32(frame[9:]))
	r, rest := &request{kind: callKind(frame[8]), name: string(frame[13:end])}, frame[end:]
	switch r.kind {
	case callAdd, callRemove, callCancel, callScrub:
		r.address = string(rest)
	case callQueue, callTopic, callExchange:
		r.messages, err = decodeMessages(rest)
	default:
		err = errMalformed
	}
	return le.Uint64(frame), r, err
}

func decodeMessages(records []byte) (messages []millrace.Message, err error) {
	for len(records) > 0 {
		var (
			record segment.Record
			m      segment.Message
		)
		record, records = segment.Cut(records)
		if record.Borrow(&m, nil) != nil || len(messages) == maxCallMessages {
			return nil, errMalformed
		}
		if record.HasOnly(^uint16(segment.FlagTime)) {
			m.Time = time.Time{} // for the leader to fill in
		}
		messages = append(messages, millrace.Message(m))
	}
	return messages, nil
}

// An answer is the error of a request: its text, and a bit for each of the sentinels that it
// wraps. Nil has neither.
//
//	+------------+----------+------+
//	| number u64 | bits u32 | text |
//	+------------+----------+------+
const maxAnswerBytes = 64 << 10

// sentinels may only be added to at the end.
var sentinels = []error{
	errRetry, ErrNoQuorum, context.Canceled,
	millrace.ErrClosed, millrace.ErrNotFound, millrace.ErrInvalid, millrace.ErrConflict, millrace.ErrTooLarge, millrace.ErrFull,
	millrace.ErrUnroutable, millrace.ErrDuplicate, millrace.ErrOutcomeUnknown, millrace.ErrCorrupt, millrace.ErrFailed,
}

// leaderError is an error that has come from the leader.
type leaderError struct {
	text    string
	wrapped []error
}

func (e *leaderError) Error() string   { return e.text }
func (e *leaderError) Unwrap() []error { return e.wrapped }

func encodeAnswer(number uint64, err error) []byte {
	bits, text := uint32(0), ""
	if err != nil {
		bits, text = 1<<31, err.Error()
	}
	for i, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			bits |= 1 << i
		}
	}
	return append(le.AppendUint32(le.AppendUint64(nil, number), bits), text[:min(len(text), maxAnswerBytes-12)]...)
}

type answer struct {
	number uint64
	err    error
}

func decodeAnswer(frame []byte) (answer, error) {
	if len(frame) < 12 {
		return answer{}, errMalformed
	}
	a, bits := answer{number: le.Uint64(frame)}, le.Uint32(frame[8:])
	if bits == 0 {
		return a, nil
	}
	e := &leaderError{text: string(frame[12:])}
	for i, sentinel := range sentinels {
		if bits&(1<<i) != 0 {
			e.wrapped = append(e.wrapped, sentinel)
		}
	}
	a.err = e
	return a, nil
}
