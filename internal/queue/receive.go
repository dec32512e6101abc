package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/deadletter"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/quarantine"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// Taken is a message that has been handed out. The record is read-only.
type Taken struct {
	Record  segment.Record
	Attempt int
	Lease   Lease // zero if the message was only shown
	Alone   bool  // no other message is to join its batch
	Run     *Run  // of a tracked job
}

// Receive acks done, unless that is zero or settled, and then appends at least one
// message to dst. Doing both at once saves a lock and a journal entry.
func (q *Queue) Receive(ctx context.Context, done Lease, want *spec.Want, dst []Taken) ([]Taken, error) {
	c, start := q.Core(), len(dst)
	err := ctx.Err()
	if err == nil && done.message != nil {
		more := append(dst, Taken{}) //nolint:gocritic // dst stays as it is unless a message is taken
		if acked, taken := q.ackInWindow(done, &more[start]); taken {
			return more, nil
		} else if acked {
			done = Lease{}
		}
	}
	c.Lock()
	if done.message != nil && c.Writable() == nil && done.holds() {
		done.message.finish(spec.Acked)
	}
	if err == nil {
		q.AcceptSpec()
	}
	if err == nil && want.NoWait && q.Consumable() == nil {
		q.CatchUp()
	}
	for err == nil {
		if dst, err = q.takeSome(ctx, want, dst); err != nil || len(dst) > start {
			break
		}
		switch {
		case c.HasAppended(): // the search has moved messages, perhaps to this queue
			_, err = c.Commit()
		case !want.NoWait:
			err = c.Wait(ctx, &q.receivers)
			q.waking = false
		case !c.IsFlushed(q.Required()):
			err = q.AwaitVisible(ctx)
		default:
			err = errs.ErrEmpty
		}
	}
	if want.Limited {
		q.endShowing()
	}
	q.Wake()
	if err = c.Unlock(err); err != nil {
		return dst[:start], err
	}
	return dst, nil
}

// takeSome leases what is ready now.
func (q *Queue) takeSome(ctx context.Context, want *spec.Want, dst []Taken) ([]Taken, error) {
	if err := q.Consumable(); err != nil {
		return dst, err
	}
	if want.Ahead && q.Spec().Overflow == spec.DropOldest {
		return dst, nil // what is in flight could not be dropped to make room
	}
	if q.hasSource() && q.Count(spec.Published)-q.source.fedAt >= feedCount {
		q.feed(false) // or those who publish to it directly would starve its source
	}
	if q.allowsWindows && want.OnePlain() && len(dst) == 0 && (want.Handled || !q.Core().HasFeeds()) {
		if one := append(dst, Taken{}); q.takeFromWindow(want.Handled, &one[0]) { //nolint:gocritic // as in Receive
			return one, nil
		}
	}
	deadline, size := int64(0), 0
	for n := 0; n < want.Count && size < want.MaxBytes(); n++ {
		m, risk, err := q.takeAdmitted(ctx, want, n == 0)
		if m == nil {
			return dst, err
		}
		alone := m.alone || risk.Alone()
		switch {
		case alone && (len(dst) > 0 || want.Ahead):
			if m.giveBack(); n == 0 {
				err = errs.ErrEmpty // which ends the batch
			}
			return dst, err
		case !want.Handled && deadline == 0:
			deadline = q.leaseDeadline()
		}
		dst, size = append(dst, Taken{}), size+int(m.body)
		t := &dst[len(dst)-1] // filled in place, which is measurably faster
		t.Record = m.record
		t.Attempt, t.Alone = m.attempts()+1, alone
		if want.Limited {
			m.show()
		} else {
			q.shared.lastToken++
			m.forgiven = want.Forgiven
			first := !m.wasLeased && !m.log.isRedelivery()
			if t.Lease = m.lease(q.shared.lastToken, deadline); risk != quarantine.None {
				m.pass = q.shared.gate.Enter(risk, want.Handled)
			}
			if m.log.lane.served(); q.Spec().TrackIDs {
				t.Run = m.beginRun(first)
			}
		}
		if alone {
			break
		}
	}
	return dst, nil
}

// take returns the next message to hand out, or nil. For the first of a call it goes
// to any length. For later ones it waits only to read a block, and leaves trouble to
// the next call.
func (q *Queue) take(ctx context.Context, first bool) (*message, error) {
	c := q.Core()
	for steps, rounds := 1, 0; ; steps++ {
		if heavy := c.EntryIsLarge() || q.makesCopies() && c.MemoryLow(); heavy || steps >= core.StepsAtOnce {
			if steps, rounds = 0, rounds+1; !first {
				return nil, nil
			}
			var err error
			if heavy || rounds > 4 {
				err = c.Yield(ctx)
			} else { // a short search adds little, and should not wait for the memory that publishers have filled
				err = c.Unlocked(func() {})
			}
			if err := cmp.Or(err, q.Consumable()); err != nil {
				return nil, err
			}
		}
		q.CloseWindow()
		if q.IsWhollyPaused() {
			return nil, nil
		}
		l := q.readyLog()
		if l == nil {
			if !q.feed(false) {
				return nil, nil
			}
			steps += core.StepsAtOnce / 4 // it may have read a block
			continue
		}
		m, err := l.next(first)
		switch {
		case err != nil && !first:
			return nil, nil
		case err != nil:
			return nil, err
		case m != nil && m.deliverable():
			return m, nil
		}
	}
}

// makesCopies reports whether taking messages has lately led to copies of them, and so must wait
// while memory is low. A queue whose messages are simply acked never waits for a checkpoint.
func (q *Queue) makesCopies() bool { return q.hasSource() || !q.Core().IsCheckpointed(q.copiedAt) }

// next returns the log's next message, or nil if it only made progress towards one. With report,
// it settles what is damaged, and returns the error for the caller.
func (l *priorityLog) next(report bool) (*message, error) {
	first := l.returned.Min()
	if first != nil && first.Value.heldBy != nil {
		if l.unreadNext = !l.unreadNext; l.unreadNext && l.hasUnread() && !l.lane.stalls() {
			first = nil
		}
	}
	if first != nil && first.Value.bare {
		return nil, l.queue.readUnlocked(func() error { return first.Value.reload(report) })
	} else if first != nil {
		l.returned.Remove(first)
		return first.Value, nil
	}
	l.skipSettled()
	if l.cursor.Offset() >= l.Visible() {
		return nil, nil
	}
	if !l.cursor.Loaded() {
		if _, stored := l.Fill(&l.cursor, l.Next); stored {
			err := l.queue.readUnlocked(func() error { return l.load(l.ownReader()) })
			if err != nil && report {
				err = l.lose(err)
			}
			return nil, err
		} else if l.cursor.Offset() >= l.Visible() {
			return nil, nil
		}
	}
	return l.read(), nil
}

// readUnlocked runs read, which uses a log's reader and lets go of the lock, or waits for
// the receiver that is doing so.
func (q *Queue) readUnlocked(read func() error) error {
	if !q.loading.TryLock() {
		return cmp.Or(q.Core().Unlocked(func() {
			q.loading.Lock()
			q.loading.Unlock() //nolint:staticcheck // it only waits for the other reader
		}), q.Consumable())
	}
	defer q.loading.Unlock()
	return cmp.Or(read(), q.Consumable())
}

func (l *priorityLog) ownReader() *log.Reader {
	if l.reader == nil {
		l.reader = new(log.Reader)
	}
	return l.reader
}

func (l *priorityLog) load(r *log.Reader) error {
	defer l.queue.shared.cacheBlock(l)
	return l.Load(&l.cursor, l.Next, r)
}

// deliverable reports whether a message can be handed out now. If not, it has been
// put where it belongs.
func (m *message) deliverable() bool {
	q := m.log.queue
	switch {
	case len(m.log.deferred) > 0 && m.log.deferred[m.offset] != nil:
		m.resumeDeferral()
	case m.log.isRedelivery() && q.shared.abandoned.has(m.record):
		m.ref().remove(spec.Cancelled)
	case q.expired(m.record):
		m.giveUp(deadletter.Expired, "")
	case q.Spec().OrderByKey && (!m.lockKey() || q.HasPauses() && !m.passesPause()):
	case (m.wasLeased || m.log.isRedelivery()) && q.Spec().Retry.Exhausted(m.attempts()):
		m.giveUp(deadletter.Exhausted, "the process stopped during its last attempt, or MaxAttempts was lowered")
	case len(q.running) > 0 && m.followsRun():
	case m.log.lane.tenant == nil && !m.passesTenant():
	default:
		return true
	}
	return false
}

// lose settles the messages of a block that is damaged, and returns the error for
// the caller. Any other error changes nothing.
func (l *priorityLog) lose(err error) error {
	damage, ok := errors.AsType[*log.Damage](err)
	if !ok {
		return l.Explain(err)
	}
	q, from, to := l.queue, l.cursor.Offset(), min(damage.End, l.Next)
	count, ready := to-from-l.settled.Count(from, to), q.ready()
	// Their sizes are lost with them, so they count as average.
	bytes := int64(float64(ready.Bytes) * float64(count) / float64(max(ready.Count, count, 1)))
	l.GiveUp(from, to)
	l.settleRange(from, to)
	q.countSettled(spec.Amount{Count: count, Bytes: bytes}, spec.Damaged)
	q.passLocksOwnedIn(l, from, to)
	q.RoomFreed()
	return l.Explain(fmt.Errorf("%d messages at %w", count, err))
}
