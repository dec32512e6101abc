package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/backlog"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/deadletter"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/spec"
)

// giveUp removes a message, and dead-letters it unless it is to be dropped. If the disk has no
// room for the dead letter it changes nothing, and returns false.
func (q *Queue) giveUp(r backlog.Ref, reason deadletter.Reason, cause string) bool {
	outcome := deadletter.Outcome(q.Entity, reason)
	if outcome == spec.DeadLettered {
		if err := r.Load(); core.IsDamage(err) {
			q.Lose(r)
			q.PassOver(r.Log.Explain(err))
			return true
		} else if err != nil {
			q.Core().Fail(err)
			return false
		}
	}
	send := q.shared.catalog.PlanDeadLetter(q.Entity, r.Record, deadletter.Death{Reason: reason, Cause: cause})
	if send == nil {
		return false
	}
	if r.Message != nil {
		r.Message.Cause = cmp.Or(cause, r.Message.Cause)
	}
	q.remove(r, outcome)
	send()
	return true
}

// giveUpOrWait is giveUp for a message that cannot stay as it is.
func (q *Queue) giveUpOrWait(m *backlog.Message, reason deadletter.Reason, cause string) {
	if q.giveUp(m.Ref(), reason, cause) {
		return
	}
	if m.Token != 0 {
		q.endLease(m)
	}
	m.AwaitRoom(reason, cause)
}

// SendLetters implements backlog.Owner.
func (q *Queue) SendLetters(now int64) {
	c := q.Core()
	for d, work := q.FirstLetter(), int64(0); d != nil && c.Failure() == nil; d = q.FirstLetter() {
		if work >= core.BytesAtOnce {
			q.SendLettersAt(0)
			return
		}
		if !c.HasRoom(core.ToFree, d.Bytes) || !q.sendLetter(d) {
			c.Reclaim()
			q.SendLettersAt(spec.Later(now, destination.RoomPoll))
			return
		}
		work += max(d.Bytes, c.Sizes().Block/4)
	}
}

func (q *Queue) sendLetter(d *backlog.Deferral) bool {
	r, found, err := d.Find()
	if found {
		return q.giveUp(r, deadletter.Reason(d.Reason), r.Attempts().Cause)
	}
	if !core.IsDamage(err) { // the cursor will come to that, and report it
		q.Core().Fail(err)
	}
	d.End()
	return true
}

// Redrive moves the ready messages that match back to the queues they died in.
func (q *Queue) Redrive(ctx context.Context, match func(destination.Browsed) (bool, error)) (moved int64, err error) {
	moved, err = q.changeEach(ctx, match, q.redrive)
	if c := q.Core(); moved > 0 {
		c.Lock()
		err = errors.Join(err, core.Unconfirmed(c.UnlockAndWait(ctx, core.Everything)))
	}
	return moved, err
}

func (q *Queue) redrive(r backlog.Ref) (moved bool, err error) {
	letter, undecodable := deadletter.Read(r.Record)
	if undecodable != nil || len(letter.Deaths) == 0 || r.Deferral() != nil {
		return false, nil //nolint:nilerr // it stays for a consumer to report
	}
	home, now := q.shared.catalog.QueueNamed(letter.Deaths[0].Queue), q.Core().Clock().Wall()
	if home == nil {
		return false, nil
	}
	if id := home.jobID(r.Record); id != "" && home != q {
		if pending, err := home.HasJob(id); pending || err != nil {
			return false, err
		}
	}
	letter.RoutingKey = letter.Deaths[0].RoutingKey
	record := letter.Record(now)
	if err := cmp.Or(home.Refusal(record), q.Core().AdmitBytes(home.Margin(), int64(len(record)))); err != nil && home != q {
		return false, fmt.Errorf("redrive from %v stopped: %w", q, err)
	}
	q.remove(r, spec.Redriven)
	home.Arrive(record, false)
	home.Grew(now)
	return true, nil
}
