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
	staying, needed := q.Held(), total.Ready.Plus(total.Delayed)
	if q.Spec().Overflow == spec.DropOldest {
		// Only what is ready can be dropped, and one message must be left.
		staying, needed = q.Held().Minus(q.Ready()), total.Delayed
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
	var order dropOrder
	for dropped := (spec.Amount{}); q.overflows() && q.Core().Failure() == nil; {
		if q.overLimit && (dropped.Count >= core.StepsAtOnce || dropped.Bytes >= core.BytesAtOnce) {
			q.dropAlarm.Set(0)
			return
		}
		r, ok := order.next(q)
		if !ok {
			break
		}
		dropped = dropped.Plus(spec.One(r.Size()))
		if !q.giveUp(r, deadletter.Overflow, "") {
			r.PutBack()
			q.overLimit = true
			q.dropAlarm.Set(spec.Later(q.Core().Clock().Wall(), destination.RoomPoll))
			return
		}
	}
	q.overLimit = false
}

func (q *Queue) overflows() bool { return q.Spec().Overflow == spec.DropOldest && !q.fits(q.Held()) }

// Review implements destination.Rules. The queue may be far over its limit.
func (q *Queue) Review() {
	if q.overLimit = q.overflows(); q.overLimit {
		q.dropAlarm.Set(0)
	}
}

// DropForDisk drops the oldest messages of a queue with DropOldest, to free at least so many bytes
// of the disk. It drops none unless that can help, and reports whether it has. It lets go of the
// lock now and then.
func (q *Queue) DropForDisk(bytes int64) (dropped bool, err error) {
	var stored int64
	for _, l := range q.AllLogs() {
		stored += l.Bytes(l.Start)
	}
	if q.Spec().Overflow != spec.DropOldest || q.Spec().Fallback != 0 || stored < bytes {
		return false, nil
	}
	// Files go whole, and each round costs a checkpoint.
	pace, left := core.Pace{Entity: q.Entity}, max(bytes, min(q.Core().Sizes().Segment, stored/8))
	for left > 0 && err == nil {
		q.CloseWindow()
		var order dropOrder
		var step spec.Amount
		for step.Bytes < min(left, core.BytesAtOnce) && step.Count < core.StepsAtOnce {
			r, ok := order.next(q)
			if !ok {
				return dropped, nil
			}
			step = step.Plus(spec.One(r.Size()))
			dropped = q.giveUp(r, deadletter.Overflow, "")
		}
		left, err = left-step.Bytes, pace.Did(step)
	}
	return dropped, err
}
