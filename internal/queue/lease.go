package queue

import (
	"cmp"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/deadletter"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/spec"
)

// Lease is the right to settle one delivery. A message's memory is used again, so it is
// the token that tells whether the right still holds.
type Lease struct {
	queue   *Queue
	message *message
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
	return l.message.token == l.token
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
	if err := l.Check(); err != nil || !l.message.run.Cancelled() {
		return err
	}
	return errCancelled
}

// JobID is the ID of the pending job that acking a lease which has been checked ends, or "".
func (l Lease) JobID() string {
	if l.message.run == nil || l.message.gone {
		return ""
	}
	return l.message.run.id
}

// Frees returns what acking a lease that has been checked takes out of the queue, and off the disk.
func (l Lease) Frees() (held spec.Amount, recordBytes int64) {
	if l.message.gone {
		return spec.Amount{}, 0
	}
	return spec.One(l.message.body), l.message.size
}

// AckChecked acks the message of a lease that has been checked.
func (l Lease) AckChecked() { l.message.finish(spec.Acked) }

// lease hands a message out and, unless it is forgiven, spends an attempt. A zero deadline
// is none.
func (m *message) lease(token uint64, deadline int64) Lease {
	l := m.log
	q, t := l.queue, l.lane.tenant
	m.token, m.wasLeased = token, true
	l.leased++
	q.leased.Count++
	q.leased.Bytes += m.body
	l.setAttempts(m.offset, m, m.spent+1-m.unspent(), 1)
	if m.charged != 0 {
		m.endAside()
	}
	if t != &q.noTenant || q.limitsTenants {
		m.enterTenant()
	}
	if deadline != 0 {
		m.setDeadline(deadline)
	}
	return Lease{q, m, token}
}

// unspent is how many attempts a lease has yet to spend.
func (m *message) unspent() int {
	if m.forgiven {
		return 1
	}
	return 0
}

const defaultAckTimeout = 30 * time.Minute

// leaseDeadline is the steady time at which a lease that begins now runs out.
func (q *Queue) leaseDeadline() int64 {
	return spec.Later(q.Core().Clock().Steady(), cmp.Or(q.Spec().AckTimeout, defaultAckTimeout))
}

func (m *message) setDeadline(steady int64) {
	q := m.log.queue
	q.deadlines.Set(&m.node, steady)
	q.leaseAlarm.Set(steady)
}

func (m *message) endLease() {
	l := m.log
	q := l.queue
	if m.token, m.forgiven = 0, false; !m.gone {
		l.leased--
		q.leased.Count--
		q.leased.Bytes -= m.body
	}
	if m.tenant != nil {
		m.leaveTenant()
	}
	if m.run != nil {
		m.endRun()
	}
	if m.pass != nil {
		m.pass.Leave()
		m.pass = nil
	}
	if m.node.Queued() {
		if q.deadlines.Remove(&m.node); q.deadlines.Len() == 0 && q.window.Load() == nil {
			q.leaseAlarm.Idle()
		}
	}
}

// timeOutLease ends the first lease to have run out, if one has. The message has waited
// enough already, so it has no backoff.
func (q *Queue) timeOutLease(int64) {
	q.CloseWindow()
	if first := q.deadlines.Min(); first != nil && first.Key() <= q.Core().Clock().Steady() {
		first.Value.settle(func(m *message) { m.fail("it was not settled within the AckTimeout", 0) })
	}
	if first := q.deadlines.Min(); first != nil {
		q.leaseAlarm.Set(first.Key())
	}
}

// settle takes the lock, and runs fn if the lease still holds.
func (l Lease) settle(fn func(*message)) error {
	if l.queue == nil {
		return ErrNoLease
	}
	c := l.queue.Core()
	c.Lock()
	err := l.Check()
	if err == nil {
		fn(l.message)
	}
	return c.Unlock(err)
}

// end is settle for a call that ends the lease.
func (l Lease) end(fn func(*message)) error {
	return l.settle(func(m *message) { m.settle(fn) })
}

// settle runs fn, unless m has left the queue while it ran.
func (m *message) settle(fn func(*message)) {
	if m.gone {
		m.finish(spec.Cancelled)
	} else {
		fn(m)
	}
}

// Ack removes the message. It may take the lock, as do Nack, Reject, Release and Extend.
func (l Lease) Ack() error {
	if l.queue != nil {
		if acked, _ := l.queue.ackInWindow(l, nil); acked {
			return nil
		}
	}
	return l.settle(func(m *message) { m.finish(spec.Acked) })
}

// Nack delivers the message again after its backoff, or dead-letters it.
func (l Lease) Nack(f retry.Failure) error {
	return l.end(func(m *message) { m.nack(f) })
}

func (m *message) nack(f retry.Failure) {
	m.fail(f.Cause, m.log.queue.Spec().Retry.Wait(m.attempts()+m.unspent(), f))
}

// Reject dead-letters the message.
func (l Lease) Reject(f retry.Failure) error {
	return l.end(func(m *message) { m.giveUp(deadletter.Rejected, f.Cause) })
}

// Release delivers the message again, and gives back its attempt.
func (l Lease) Release(after time.Duration) error {
	if after < 0 {
		return fmt.Errorf("%w: Release was given a negative delay", errs.ErrInvalid)
	}
	return l.end(func(m *message) {
		m.refundAttempt()
		m.redeliver(after)
	})
}

// Extend moves the end of the lease, if it has one.
func (l Lease) Extend(fromNow time.Duration) error {
	if fromNow <= 0 {
		return fmt.Errorf("%w: Extend needs a positive duration", errs.ErrInvalid)
	}
	return l.settle(func(m *message) {
		if m.node.Queued() {
			m.setDeadline(spec.Later(l.queue.Core().Clock().Steady(), fromNow))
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
		_ = batch[i].Lease.settle(func(*message) { held++ })
	}
	for _, t := range batch {
		_ = t.Lease.end(func(m *message) { // an error means that it is settled, or the broker has stopped
			switch final := f.Permanent || q.Spec().Retry.Exhausted(m.attempts()+m.unspent()); {
			case final && held > 1:
				m.alone = true
				m.refundAttempt()
				m.redeliver(0)
			case f.Permanent:
				m.giveUp(deadletter.Rejected, f.Cause)
			default:
				m.nack(f)
			}
		})
	}
}

// RefundAttempts gives back the attempts of the messages that are in flight.
func (q *Queue) RefundAttempts() {
	for _, l := range q.logs {
		for m := l.oldest; m != nil; m = m.next {
			if m.token != 0 {
				m.refundAttempt()
			}
		}
	}
}
