package queue

import (
	"fmt"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/deadletter"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/spec"
)

func (q *Queue) fits(a spec.Amount) bool {
	s := q.Spec()
	return (s.MaxLength == 0 || a.Count <= s.MaxLength) && (s.MaxBytes == 0 || a.Bytes <= s.MaxBytes)
}

// Admit implements destination.Rules.
func (q *Queue) Admit(total *destination.Total) (mayFit bool, err error) {
	staying, needed := q.held(), total.Ready.Plus(total.Delayed)
	if q.Spec().Overflow == spec.DropOldest {
		// Only what is ready can be dropped, and one message must be left.
		staying, needed = q.delayed().Plus(q.leased), total.Delayed
		if total.Ready.Count > 0 {
			needed = needed.Plus(spec.One(total.Largest))
		}
	}
	after := staying.Minus(total.Freed).Plus(needed)
	switch {
	case q.fits(after):
		return false, nil
	case !q.fits(needed):
		return false, fmt.Errorf("%w: %v can never hold %s", errs.ErrTooLarge, q, q.excess(needed))
	}
	return true, fmt.Errorf("%w: %v would hold %s; consume some, or raise the limit", errs.ErrFull, q, q.excess(after))
}

// excess describes an amount that does not fit.
func (q *Queue) excess(a spec.Amount) string {
	if !q.fits(spec.Amount{Count: a.Count}) {
		return fmt.Sprintf("%d messages, with MaxLength %d", a.Count, q.Spec().MaxLength)
	}
	return fmt.Sprintf("%d bytes, with MaxBytes %d", a.Bytes, q.Spec().MaxBytes)
}

// Grew implements destination.Rules.
func (q *Queue) Grew(int64) {
	if q.Spec().Overflow == spec.DropOldest {
		q.dropOverflow()
	}
}

// dropOverflow drops the oldest messages of the lowest priority until the queue fits.
// After its limit has been lowered that may be a whole backlog, which goes in steps.
func (q *Queue) dropOverflow() {
	if q.dropping {
		return // its own dead letters have come back to it
	}
	q.dropping = true
	defer func() { q.dropping = false }()
	for dropped := (spec.Amount{}); q.overflows() && q.Core().Failure() == nil; {
		if q.overLimit && (dropped.Count >= core.StepsAtOnce || dropped.Bytes >= core.BytesAtOnce) {
			q.dropAlarm.Set(0)
			return
		}
		r, ok := q.firstToDrop()
		if !ok {
			break
		}
		dropped = dropped.Plus(spec.One(int64(len(r.record))))
		q.giveUp(r, deadletter.Overflow, "")
	}
	q.overLimit = false
}

func (q *Queue) overflows() bool { return q.Spec().Overflow == spec.DropOldest && !q.fits(q.held()) }

// Review implements destination.Rules. The queue may be far over its limit.
func (q *Queue) Review() {
	if q.overLimit = q.overflows(); q.overLimit {
		q.dropAlarm.Set(0)
	}
}

func (q *Queue) firstToDrop() (ref, bool) {
	for i := len(q.logs) - 1; i >= 0; i-- {
		// A redelivery log's messages are older than those of the main log after it.
		if l := q.logs[i]; i > 0 && q.logs[i-1].Index() == l.Index()|1 {
			if r, ok := q.logs[i-1].oldestReady(); ok {
				return r, true
			}
		}
		if r, ok := q.logs[i].oldestReady(); ok {
			return r, true
		}
	}
	return ref{}, false
}

func (l *priorityLog) oldestReady() (ref, bool) {
	q := l.queue
	var m *message
	if first := l.returned.Min(); first != nil {
		m = first.Value
	}
	if q.Spec().OrderByKey || len(q.withheld.detained)+len(q.withheld.shown) > 0 {
		for m = l.oldest; m != nil && m.token != 0; {
			m = m.next
		}
	}
	before := min(l.nextUnsettled(l.cursor.Offset()), l.Next)
	if m != nil {
		before = m.offset
	}
	parked, err := l.parkedIn(0, before, 1)
	q.Core().Fail(err)
	if len(parked) > 0 {
		return parked[0], true
	}
	for l.skipSettled(); m == nil && l.cursor.Offset() < l.Next && q.Core().Failure() == nil; l.skipSettled() {
		if l.cursor.Loaded() {
			m = l.read()
		} else if err := l.load(nil); err != nil {
			q.PassOver(l.lose(err))
		}
	}
	if m == nil {
		return ref{}, false
	}
	return m.ref(), true
}
