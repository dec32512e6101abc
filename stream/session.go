package stream

import (
	"cmp"
	"fmt"
	"time"

	"github.com/millrace/millrace/stream/internal/state"
)

// Session divides each key's values at the gaps between them.
type Session struct {
	Name  string        // identifies the step's state between runs; see [Job]
	Gap   time.Duration // values that are no further apart than this are in one session
	Grace time.Duration // how far out of order a record may be; default 5 s; negative: not at all
}

// SessionsIn folds the values of each key in each session. It returns one result for a
// session, when the watermark is Gap and Grace past its last value, and removes its state.
// Start and End are the times of its first and last values. The result's own time is Gap
// after End.
//
// Add turns a value into an aggregate, given the zero A. Merge combines those of a session
// in order of time, whatever order they came in. Both may change their first argument.
func SessionsIn[T, A any](s *Stream[T], w Session, codec Codec[A], add func(A, T) A, merge func(A, A) A) *Stream[Windowed[A]] {
	s.job.require(0 < w.Gap && w.Gap <= maxSpan, "a Session needs a Gap above zero, of ten years at most")
	shape := fmt.Sprintf("sessions with a gap of %v", w.Gap)
	base, results := addStep(s.lineage, stepSpec{name: w.Name, function: "SessionsIn", shape: shape, ownGrace: w.Grace, deferred: true})
	k := &sessions[A]{
		step: base, gap: int64(w.Gap), codec: codec, merge: merge, out: &Stream[Windowed[A]]{lineage: results},
		timers: state.NewTimers(&base.Scope), open: newRowCache(base.batch, sessionCodec(codec)),
	}
	base.operator = k
	marked := Codec[A]{Append: func(dst []byte, a A) ([]byte, error) { return codec.Append(append(dst, valueMark), a) }}
	s.then("SessionsIn", codec.complete() && add != nil && merge != nil, func(at label, v T) error {
		t := at.time.UnixNano()
		if base.setAsideIfLate(t) {
			return nil
		}
		var zero A
		data, err := encode(base.batch, marked, add(zero, v))
		k.timers.Set(t, at.key, data)
		return err
	})
	return k.out
}

// sessions is the operator of SessionsIn. A value waits in a timer until the cutoff reaches
// it, which puts values in order. So a key has one open session at most, and no value has to
// bridge two. A timer with no value is for the end of a session.
type sessions[A any] struct {
	*step
	gap   int64
	codec Codec[A]
	merge func(A, A) A
	out   *Stream[Windowed[A]]

	timers state.Timers
	open   rowCache[session[A]]
}

// valueMark begins a timer's value, which an aggregate alone could leave empty.
const valueMark = 'v'

type session[A any] struct {
	start, end int64
	timer      int64 // when the timer for its end is due; that is set again if the end has moved
	value      A
}

func sessionCodec[A any](codec Codec[A]) Codec[session[A]] {
	return Codec[session[A]]{
		Append: func(dst []byte, s session[A]) ([]byte, error) {
			return codec.Append(state.AppendNumbers(dst, s.start, s.end, s.timer), s.value)
		},
		Decode: func(data []byte) (s session[A], err error) {
			p := state.Parser{Data: data}
			if s.start, s.end, s.timer = p.Number(), p.Number(), p.Number(); p.Err != nil || !state.Plausible(s.end) {
				return s, state.ErrMalformed
			}
			s.value, err = codec.Decode(p.Data)
			return s, err
		},
	}
}

func (k *sessions[A]) fire() error {
	t, ok, err := k.timers.Take()
	if !ok {
		return err
	}
	k.batch.takeResult(k.step, t.Key)
	c, err := k.open.get(k.batch.Table, state.KeyedRow(k.Prefix+state.SessionRows, t.Key))
	if err != nil {
		return err
	}
	if s := c.value; c.found && t.Due > s.end+k.gap {
		*c = cell[session[A]]{changed: true}
		if err := k.out.emit(label{t.Key, timeAt(s.end + k.gap)}, Windowed[A]{t.Key, timeAt(s.start), timeAt(s.end), s.value}); err != nil {
			return err
		}
	}
	if len(t.Value) > 0 {
		return k.extend(c, t)
	} else if c.found && c.value.timer == t.Due {
		k.awaitEnd(c, t.Key)
	}
	return nil
}

// extend adds the value in a timer to its key's session, or starts one with it.
func (k *sessions[A]) extend(c *cell[session[A]], t state.Timer) error {
	a, err := decodeState(k.codec, t.Key, t.Value[1:])
	if err != nil {
		return err
	}
	if c.found {
		c.value.end, c.value.value, c.changed = t.Due, k.merge(c.value.value, a), true
	} else {
		c.value, c.found = session[A]{start: t.Due, end: t.Due, value: a}, true
		k.awaitEnd(c, t.Key)
	}
	return nil
}

func (k *sessions[A]) awaitEnd(c *cell[session[A]], key string) {
	c.value.timer, c.changed = c.value.end+k.gap+1, true
	k.timers.Set(c.value.timer, key, nil)
}

func (k *sessions[A]) flush() error { return cmp.Or(k.timers.Flush(), k.open.flush(k.batch.Table)) }

func (k *sessions[A]) finish(bool) {
	k.timers.Forget()
	k.open.forget()
}

// Sessions have no upkeep, and keep nothing in memory between batches.
func (*sessions[A]) needsUpkeep(int64) bool { return false }
func (*sessions[A]) upkeep(int64) error     { return nil }
func (*sessions[A]) reset()                 {}
