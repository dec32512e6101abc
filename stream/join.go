package stream

import (
	"cmp"
	"fmt"
	"time"

	"github.com/millrace/millrace/stream/internal/state"
)

// Within says which values are near each other in time, for a join or a Distinct.
type Within struct {
	Name  string        // identifies the step's state between runs; see [Job]
	Span  time.Duration // the most that their times may differ, either way
	Grace time.Duration // how far out of order a record may be; default 5 s; negative: not at all
}

// nearby is the part of an operator that keeps values, to find those within a span.
type nearby struct {
	*step
	span  int64
	store *state.WindowStore
}

func (n nearby) needsUpkeep(expired int64) bool { return n.store.NeedsUpkeep(expired) }
func (n nearby) upkeep(expired int64) error     { return n.store.Upkeep(expired) }
func (n nearby) flush() error                   { return n.store.Flush() }
func (n nearby) finish(committed bool)          { n.store.Finish(committed) }
func (n nearby) reset()                         { n.store.Reset() }

// addStep adds the step that w describes, with a store that keeps values for some spans.
func (w Within) addStep(in lineage, spec stepSpec, spans int64) (nearby, lineage) {
	in.job.require(0 < w.Span && w.Span <= maxSpan, "Within needs a Span above zero, of ten years at most")
	spec.name, spec.shape, spec.ownGrace = w.Name, fmt.Sprintf("%s within %v", spec.shape, w.Span), w.Grace
	s, results := addStep(in, spec)
	span := int64(w.Span)
	return nearby{s, span, state.NewWindowStore(&s.Scope, span, spans*span, in.job.config.BatchSize)}, results
}

// Join returns a value for each pair from left and right that have the same key and are
// near in time, as soon as it has read both. The pair has the later of the two times.
// A value is kept until no partner can come for it, and gives nothing if none did.
//
// Both streams need a codec: see [Stream.StoredAs]. A record with no key is set aside.
func Join[L, R, U any](left *Stream[L], right *Stream[R], w Within, combine func(L, R) U) *Stream[U] {
	left.job.require(combine != nil, "Join was given something that is nil")
	store, results := w.addStep(left.with(right.lineage), stepSpec{function: "Join", shape: "a join"}, 1)
	return newJoin(left, right, store, results, func(l L, r R, _ bool) U { return combine(l, r) })
}

// LeftJoin is [Join] that also returns a value for each one from left that finds no partner.
// That comes once, when the watermark is Grace past the end of its span, and has the time of
// that end. Combine gets the zero R and false for it.
func LeftJoin[L, R, U any](left *Stream[L], right *Stream[R], w Within, combine func(l L, r R, found bool) U) *Stream[U] {
	left.job.require(combine != nil, "LeftJoin was given something that is nil")
	// At the end of a left value's span, its earliest partner is two spans old.
	store, results := w.addStep(left.with(right.lineage), stepSpec{function: "LeftJoin", shape: "a left join", deferred: true}, 2)
	return newJoin(left, right, store, results, combine)
}

// join is the operator of Join and LeftJoin. A left join sets a timer for each left value
// that has no partner when it comes, and looks again when that fires.
type join[L, R, U any] struct {
	nearby
	timers  state.Timers
	left    Codec[L]
	combine func(L, R, bool) U
	out     *Stream[U]
}

const (
	leftSide  = '0'
	rightSide = '1'
)

func newJoin[L, R, U any](left *Stream[L], right *Stream[R], store nearby, results lineage, combine func(L, R, bool) U) *Stream[U] {
	s := store.step
	k := &join[L, R, U]{nearby: store, timers: state.NewTimers(&s.Scope), left: left.codec, combine: combine, out: &Stream[U]{lineage: results}}
	s.operator = k
	left.job.require(left.codec.complete() && right.codec.complete(), s.function+" needs the codec of each stream; use StoredAs")
	var unmatched *state.Timers
	if s.deferred {
		unmatched = &k.timers
	}
	left.then(s.function, true, meet(k.nearby, leftSide, rightSide, left.codec, right.codec, unmatched,
		func(at label, l L, r R) error { return k.out.emit(at, combine(l, r, true)) }))
	right.then(s.function, true, meet(k.nearby, rightSide, leftSide, right.codec, left.codec, nil,
		func(at label, r R, l L) error { return k.out.emit(at, combine(l, r, true)) }))
	return k.out
}

// meet returns the step for one side of a join. Unless unmatched is nil, it gets a timer for
// each value that has no partner yet.
func meet[T, P any](w nearby, side, otherSide byte, own Codec[T], other Codec[P], unmatched *state.Timers, pair func(label, T, P) error) func(label, T) error {
	return func(at label, v T) error {
		b, t := w.batch, at.time.UnixNano()
		if at.key == "" && b.record != nil {
			b.setAside(ReasonKeyless, "a join needs a key; use KeyBy")
			return nil
		} else if w.setAsideIfLate(t) {
			return nil
		}
		data, err := encode(b, own, v)
		if err == nil {
			err = w.store.Add(side, at.key, t, data)
		}
		if err != nil {
			return err
		}
		found := false
		err = w.store.Near(otherSide, at.key, t-w.span, t+w.span, func(partnerTime int64, stored []byte) (bool, error) {
			partner, err := decodeState(other, at.key, stored)
			if found = true; err == nil {
				err = pair(label{at.key, timeAt(max(t, partnerTime))}, v, partner)
			}
			return true, err
		})
		if !found && unmatched != nil {
			unmatched.Set(t+w.span+1, at.key, data)
		}
		return err
	}
}

func (k *join[L, R, U]) fire() error {
	t, ok, err := k.timers.Take()
	if !ok {
		return err
	}
	k.batch.takeResult(k.step, t.Key)
	end := t.Due - 1
	if found, err := k.store.Has(rightSide, t.Key, end-2*k.span, end); found || err != nil {
		return err
	}
	l, err := decodeState(k.left, t.Key, t.Value)
	if err != nil {
		return err
	}
	var none R
	return k.out.emit(label{t.Key, timeAt(end)}, k.combine(l, none, false))
}

func (k *join[L, R, U]) flush() error { return cmp.Or(k.nearby.flush(), k.timers.Flush()) }

func (k *join[L, R, U]) finish(committed bool) {
	k.nearby.finish(committed)
	k.timers.Forget()
}
