package queue

import (
	"cmp"
	"context"

	"github.com/millrace/millrace/internal/backlog"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/deadletter"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/job"
	"github.com/millrace/millrace/internal/quarantine"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// Taken is a message that has been handed out. The record is read-only.
type Taken struct {
	Record  segment.Record
	Attempt int
	Lease   Lease    // zero if the message was only shown
	Alone   bool     // no other message is to join its batch
	Run     *job.Run // of a tracked job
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
		q.finish(done.message, spec.Acked)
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
		q.EndShowing()
	}
	q.Wake()
	if err = c.Unlock(err); err != nil {
		return dst[:start], err
	}
	return dst, nil
}

// takeSome leases what is ready now.
func (q *Queue) takeSome(ctx context.Context, want *spec.Want, dst []Taken) ([]Taken, error) {
	if q.hasSource() && q.Consumable() == nil && q.Count(spec.Published)-q.source.fedAt >= feedCount {
		q.feed(false) // or those who publish to it directly would starve its source
	}
	if err := q.Consumable(); err != nil {
		return dst, err
	}
	if want.Ahead && q.Spec().Overflow == spec.DropOldest {
		return dst, nil // what is in flight could not be dropped to make room
	}
	if q.allowsWindows && want.OnePlain() && len(dst) == 0 && (want.Handled || !q.Core().HasFeeds()) {
		if one := append(dst, Taken{}); q.takeFromWindow(want.Handled, &one[0]) { //nolint:gocritic // as in Receive
			return one, nil
		}
	}
	var from *backlog.Log
	deadline, size, run := int64(0), 0, int64(0) // from gives the next run of messages, if they are plain
	for n := 0; n < want.Count && size < want.MaxBytes(); n++ {
		var m *backlog.Message
		risk := quarantine.None
		if run--; run >= 0 && q.isPlain(from.Cursor().Peek()) {
			m = from.Read()
		} else {
			var err error
			if m, risk, err = q.takeAdmitted(ctx, want, n == 0); m == nil {
				return dst, err
			}
			from, run = nil, 0
		}
		alone := m.Alone || risk.Alone()
		switch {
		case alone && (len(dst) > 0 || want.Ahead):
			if m.GiveBack(); n == 0 {
				return dst, errs.ErrEmpty // which ends the batch
			}
			return dst, nil
		case !want.Handled && deadline == 0:
			deadline = q.leaseDeadline()
		}
		dst, size = append(dst, Taken{}), size+int(m.BodyBytes)
		t := &dst[len(dst)-1] // filled in place, which is measurably faster
		t.Record = m.Record
		t.Attempt, t.Alone = m.Attempts()+1, alone
		if want.Limited {
			m.Show()
		} else {
			q.shared.lastToken++
			m.Forgiven = want.Forgiven
			first := m.IsFresh()
			if t.Lease = q.lease(m, q.shared.lastToken, deadline); risk != quarantine.None {
				m.Pass = q.shared.gate.Enter(risk, want.Handled)
			}
			if m.Served(); q.Spec().TrackIDs {
				t.Run = job.NewRun(m.Record.ID(), first)
				q.beginRun(m, t.Run)
			}
		}
		if alone {
			break
		}
		if left := int64(want.Count - n - 1); from == nil && left > 0 && q.allowsWindows && m.Log.IsPlain() && !q.looksAtEach() && q.ReadyLog() == m.Log {
			from, run = m.Log, m.Log.PlainRun(min(left, core.StepsAtOnce))
		}
	}
	return dst, nil
}

// take returns the next message to hand out, or nil. For the first of a call it goes
// to any length. For later ones it waits only to read a block, and leaves trouble to
// the next call.
func (q *Queue) take(ctx context.Context, first bool) (*backlog.Message, error) {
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
		l := q.ReadyLog()
		if l == nil {
			if !q.feed(false) {
				return nil, nil
			} else if err := q.Consumable(); err != nil {
				return nil, errIfFirst(err, first)
			}
			steps += core.StepsAtOnce / 4 // it may have read a block
			continue
		}
		m, err := l.NextMessage(first)
		if err != nil {
			return nil, errIfFirst(err, first)
		} else if m != nil && q.deliverable(m) {
			return m, nil
		}
	}
}

func errIfFirst(err error, first bool) error {
	if first {
		return err
	}
	return nil
}

// makesCopies reports whether taking messages has lately led to copies of them, and so must wait
// while memory is low. A queue whose messages are simply acked never waits for a checkpoint.
func (q *Queue) makesCopies() bool { return q.hasSource() || q.HasCopied() }

// deliverable reports whether a message can be handed out now. If not, it has been
// put where it belongs.
func (q *Queue) deliverable(m *backlog.Message) bool {
	switch s := q.Spec(); {
	case m.IsDeferred():
		m.ResumeDeferral()
	case m.Log.IsRedelivery() && q.shared.abandoned.has(m.Record):
		q.remove(m.Ref(), spec.Cancelled)
	case q.Expired(m.Record):
		q.giveUpOrWait(m, deadletter.Expired, "")
	case s.OrderByKey && !m.PassesKey():
	case !m.IsFresh() && s.Retry.Exhausted(m.Attempts()):
		q.giveUpOrWait(m, deadletter.Exhausted, "the process stopped during its last attempt, or MaxAttempts was lowered")
	case len(q.running) > 0 && q.followsRun(m):
	case !m.PassesTenant():
	default:
		return true
	}
	return false
}
