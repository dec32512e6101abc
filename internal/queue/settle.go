package queue

import (
	"time"

	"github.com/millrace/millrace/internal/backlog"
	"github.com/millrace/millrace/internal/deadletter"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

func refundAttempt(m *backlog.Message) { m.AddAttempts(unspent(m) - 1) }

func (q *Queue) nack(m *backlog.Message, f retry.Failure) {
	q.fail(m, f.Cause, q.Spec().Retry.Wait(m.Attempts()+unspent(m), f))
}

func (q *Queue) fail(m *backlog.Message, cause string, wait time.Duration) {
	if m.Forgiven {
		m.AddAttempts(1)
	}
	if q.Spec().Retry.Exhausted(m.Attempts()) {
		q.giveUpOrWait(m, deadletter.Exhausted, cause)
	} else {
		q.Add(spec.Retried, 1)
		m.EndAttempt(cause)
		q.redeliver(m, wait)
	}
}

// redeliver ends a lease, and has the message delivered again after a wait.
func (q *Queue) redeliver(m *backlog.Message, wait time.Duration) {
	q.endLease(m)
	switch m.KeepSwept(); {
	case q.shared.abandoned.has(m.Record):
		q.remove(m.Ref(), spec.Cancelled)
	case q.Expired(m.Record):
		q.giveUpOrWait(m, deadletter.Expired, "")
	case wait <= 0:
		m.PutBack()
	default:
		if t, copied := m.BackOff(spec.Later(q.Core().Clock().Wall(), wait)); copied && q.Spec().TrackIDs {
			q.moveJob(t.Value, underTimer(t), false)
		}
	}
}

// Fire implements destination.Rules.
func (q *Queue) Fire(t destination.Timer, now int64) (read int64, ok bool) {
	switch {
	case t.IsSweep():
		return q.Sweep(t, now, func(r backlog.Ref) bool { return q.giveUp(r, deadletter.Expired, "") }), true
	case t.Kind() == destination.Retry && t.Record() != nil:
		q.Undelay(t)
		q.endBackoff(t, now)
		return 0, true
	}
	return 0, q.FireScheduled(t, now, true)
}

// endBackoff delivers a message whose timer has been taken out, unless it has expired.
func (q *Queue) endBackoff(t destination.Timer, now int64) {
	r := t.Record()
	if q.Expiry(r) <= now {
		if send := q.shared.catalog.PlanDeadLetter(q.Entity, r, deadletter.Death{Reason: deadletter.Expired}); send != nil {
			q.dropDelayed(t, deadletter.Outcome(q.Entity, deadletter.Expired))
			send()
			return
		}
	}
	q.Requeue(r)
}

// dropDelayed accounts for a message whose timer has been taken out for good.
func (q *Queue) dropDelayed(t destination.Timer, outcome spec.Counter) {
	q.Add(outcome, 1)
	q.freeIDIfUnhandled(t.Value, outcome)
	q.endJob(t.Value, underTimer(t), outcome, backlog.Tries{})
	if t.Kind() == destination.Retry {
		q.PassKeyOfBackoff(t.Value)
	}
	q.RoomFreed()
}

// finish takes a message in memory out of the queue for good.
func (q *Queue) finish(m *backlog.Message, outcome spec.Counter) {
	if !m.Gone {
		if m.Settle(outcome); q.Spec().TrackIDs {
			q.endJob(m.Record, inLog(m.Position()), outcome, m.Tries)
		}
	}
	if m.Token != 0 {
		q.endLease(m)
	}
	m.Forget()
	q.RoomFreed()
}

// remove is finish for a message wherever it is.
func (q *Queue) remove(r backlog.Ref, outcome spec.Counter) {
	if q.freeIDIfUnhandled(r.Record, outcome); r.Message != nil {
		q.finish(r.Message, outcome)
		return
	}
	if tried, removed := r.Remove(outcome); removed {
		q.endJob(r.Record, inLog(r.Position()), outcome, tried)
	}
	q.RoomFreed()
}

// freeIDIfUnhandled lets a message that goes nowhere be published again.
func (q *Queue) freeIDIfUnhandled(r segment.Record, outcome spec.Counter) {
	if outcome == spec.Expired || outcome == spec.Overflowed || outcome == spec.Purged || outcome == spec.Cancelled {
		q.FreeID(r)
	}
}

// Lose implements backlog.Owner.
func (q *Queue) Lose(r backlog.Ref) {
	r.Log.GiveUp(r.Offset, r.Offset+1)
	q.remove(r, spec.Damaged)
}
