package queue

import (
	"cmp"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/backlog"
	"github.com/millrace/millrace/internal/deadletter"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/job"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/spec"
)

// Lease is the right to settle one delivery. A message's memory is used again, so it is
// the token that tells whether the right still holds.
type Lease struct {
	queue   *Queue
	message *backlog.Message
	token   uint64
}

// Errors of settling.
var (
	ErrNoLease = fmt.Errorf("%w: no queue handed out this Delivery", errs.ErrInvalid)
	ErrSettled = fmt.Errorf("%w: the delivery was settled already, or its AckTimeout passed", errs.ErrStale)
)

// Queue returns the queue that granted l, or nil. It needs no lock.
func (l Lease) Queue() *Queue { return l.queue }

// holds reports whether the lease still holds. One from a prefetch window becomes an
// ordinary one, by closing that window.
func (l Lease) holds() bool {
	if l.message == nil {
		return false
	}
	if w := l.queue.window.Load(); w != nil && w.granted(l) {
		w.close()
	}
	return l.message.Token == l.token
}

// Check returns why the lease can no longer be settled, if so.
func (l Lease) Check() error {
	switch err := l.queue.Writable(); {
	case err == nil && l.holds():
		return nil
	case err == nil:
		return ErrSettled
	case l.queue.Core().Writable() == nil: // the queue has been deleted
		return fmt.Errorf("%w: %w", errs.ErrStale, err)
	default:
		return err
	}
}

// CheckForTx is Check for a transaction, which must not go through for a job that has been cancelled.
func (l Lease) CheckForTx() error {
	if err := l.Check(); err != nil || !l.message.Run.Cancelled() {
		return err
	}
	return job.ErrCancelled
}

// JobID is the ID of the pending job that acking a lease which has been checked ends, or "".
func (l Lease) JobID() string {
	if l.message.Run == nil || l.message.Gone {
		return ""
	}
	return l.message.Run.ID
}

// Frees returns what acking a lease that has been checked takes out of the queue, and off the disk.
func (l Lease) Frees() (held spec.Amount, recordBytes int64) {
	if l.message.Gone {
		return spec.Amount{}, 0
	}
	return spec.One(l.message.BodyBytes), l.message.Size
}

// AckChecked acks the message of a lease that has been checked.
func (l Lease) AckChecked() { l.queue.finish(l.message, spec.Acked) }

// lease hands a message out and, unless it is forgiven, spends an attempt. A zero deadline
// is none.
func (q *Queue) lease(m *backlog.Message, token uint64, deadline int64) Lease {
	if m.Lease(token, 1-unspent(m)); deadline != 0 {
		q.setDeadline(m, deadline)
	}
	return Lease{q, m, token}
}

// unspent is how many attempts a lease has yet to spend.
func unspent(m *backlog.Message) int {
	if m.Forgiven {
		return 1
	}
	return 0
}

const defaultAckTimeout = 30 * time.Minute

// leaseDeadline is the steady time at which a lease that begins now runs out.
func (q *Queue) leaseDeadline() int64 {
	return spec.Later(q.Core().Clock().Steady(), cmp.Or(q.Spec().AckTimeout, defaultAckTimeout))
}

func (q *Queue) setDeadline(m *backlog.Message, steady int64) {
	q.deadlines.Set(&m.Node, steady)
	q.leaseAlarm.Set(steady)
}

func (q *Queue) endLease(m *backlog.Message) {
	if m.Node.Queued() {
		if q.deadlines.Remove(&m.Node); q.deadlines.Len() == 0 && q.window.Load() == nil {
			q.leaseAlarm.Idle()
		}
	}
	m.Forgiven = false
	if m.EndLease(); m.Run != nil {
		q.endRun(m)
	}
	if m.Pass != nil {
		m.Pass.Leave()
		m.Pass = nil
	}
}

// timeOutLease ends the first lease to have run out, if one has. The message has waited
// enough already, so it has no backoff.
func (q *Queue) timeOutLease(int64) {
	q.CloseWindow()
	if first := q.deadlines.Min(); first != nil && first.Key() <= q.Core().Clock().Steady() {
		q.unlessGone(first.Value, func(q *Queue, m *backlog.Message) { q.fail(m, "it was not settled within the AckTimeout", 0) })
	}
	if first := q.deadlines.Min(); first != nil {
		q.leaseAlarm.Set(first.Key())
	}
}

// use takes the lock, and runs fn if the lease still holds.
func (l Lease) use(fn func(*Queue, *backlog.Message)) error {
	if l.queue == nil {
		return ErrNoLease
	}
	c := l.queue.Core()
	c.Lock()
	err := l.Check()
	if err == nil {
		fn(l.queue, l.message)
	}
	return c.Unlock(err)
}

// end is use for a call that ends the lease.
func (l Lease) end(fn func(*Queue, *backlog.Message)) error {
	return l.use(func(q *Queue, m *backlog.Message) { q.unlessGone(m, fn) })
}

// unlessGone runs fn, or only ends the lease if m has left the queue while it ran.
func (q *Queue) unlessGone(m *backlog.Message, fn func(*Queue, *backlog.Message)) {
	if m.Gone {
		q.finish(m, spec.Cancelled)
	} else {
		fn(q, m)
	}
}

// Ack removes the message. It may take the lock, as do Nack, Reject, Release and Extend.
func (l Lease) Ack() error {
	if l.queue != nil {
		if acked, _ := l.queue.ackInWindow(l, nil); acked {
			return nil
		}
	}
	return l.use(func(q *Queue, m *backlog.Message) { q.finish(m, spec.Acked) })
}

// Nack delivers the message again after its backoff, or dead-letters it.
func (l Lease) Nack(f retry.Failure) error {
	return l.end(func(q *Queue, m *backlog.Message) { q.nack(m, f) })
}

// Reject dead-letters the message.
func (l Lease) Reject(f retry.Failure) error {
	return l.end(func(q *Queue, m *backlog.Message) { q.giveUpOrWait(m, deadletter.Rejected, f.Cause) })
}

// Release delivers the message again, and gives back its attempt.
func (l Lease) Release(after time.Duration) error {
	if after < 0 {
		return fmt.Errorf("%w: Release was given a negative delay", errs.ErrInvalid)
	}
	return l.end(func(q *Queue, m *backlog.Message) {
		refundAttempt(m)
		q.redeliver(m, after)
	})
}

// Extend moves the end of the lease, if it has one.
func (l Lease) Extend(fromNow time.Duration) error {
	if fromNow <= 0 {
		return fmt.Errorf("%w: Extend needs a positive duration", errs.ErrInvalid)
	}
	if l.queue != nil && l.queue.extendInWindow(l, fromNow) {
		return nil
	}
	return l.use(func(q *Queue, m *backlog.Message) {
		if m.Node.Queued() {
			q.setDeadline(m, spec.Later(q.Core().Clock().Steady(), fromNow))
		}
	})
}

// AckAll acks those of a handler's messages that it has not settled itself, and reports
// whether that was all of them. It takes the lock.
func (q *Queue) AckAll(batch []Taken) (all bool, err error) {
	all = true
	err = q.Core().View(func() error {
		for i := range batch {
			if l := batch[i].Lease; l.holds() {
				l.AckChecked()
			} else {
				all = false
			}
		}
		return nil
	})
	return all, err
}

// FailAll settles those of a handler's messages that it has not settled itself, after it
// has failed. If there are several, none is dead-lettered yet: it gets its attempt back,
// and makes it again alone. It takes the lock.
func (q *Queue) FailAll(batch []Taken, f retry.Failure) {
	held := 0
	for i := 0; len(batch) > 1 && i < len(batch) && held < 2; i++ {
		_ = batch[i].Lease.use(func(*Queue, *backlog.Message) { held++ })
	}
	for _, t := range batch {
		_ = t.Lease.end(func(q *Queue, m *backlog.Message) { // an error means that it is settled, or the broker has stopped
			switch final := f.Permanent || q.Spec().Retry.Exhausted(m.Attempts()+unspent(m)); {
			case final && held > 1:
				m.Alone = true
				refundAttempt(m)
				q.redeliver(m, 0)
			case f.Permanent:
				q.giveUpOrWait(m, deadletter.Rejected, f.Cause)
			default:
				q.nack(m, f)
			}
		})
	}
}

// RefundAttempts gives back the attempts of the messages that are in flight.
func (q *Queue) RefundAttempts() {
	for m := range q.InFlight {
		refundAttempt(m)
	}
}
