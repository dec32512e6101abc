package queue

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/spec"
)

// Run is one delivery of a tracked job. Its exported methods need no lock.
type Run struct {
	id        string
	first     bool // the job has never been handed out before
	reported  bool
	followers []*message // with the same ID, which wait for it to end

	cancelled atomic.Bool
	interrupt atomic.Pointer[context.CancelCauseFunc]
}

var errCancelled = fmt.Errorf("%w: the job has been cancelled", errs.ErrStale)

// Cancelled reports whether the job has been cancelled. It is false for a nil Run.
func (r *Run) Cancelled() bool { return r != nil && r.cancelled.Load() }

// OnCancel has interrupt called if the job is cancelled, or has been.
func (r *Run) OnCancel(interrupt context.CancelCauseFunc) {
	if r.interrupt.Store(&interrupt); r.Cancelled() {
		interrupt(errCancelled)
	}
}

func (r *Run) cancel() {
	r.cancelled.Store(true)
	if interrupt := r.interrupt.Load(); interrupt != nil {
		(*interrupt)(errCancelled)
	}
}

func (m *message) beginRun(first bool) *Run {
	if id := m.record.ID(); id != "" {
		m.run = &Run{id: id, first: first}
		m.log.queue.running[id] = m
	}
	return m.run
}

func (m *message) endRun() {
	delete(m.log.queue.running, m.run.id)
	giveBackAll(&m.run.followers)
	m.run = nil
}

// followsRun reports whether another message with m's ID is in flight. If so, m waits for that.
func (m *message) followsRun() bool {
	other := m.log.queue.running[m.record.ID()]
	if other != nil {
		m.unlist()
		m.withhold(&other.run.followers)
	}
	return other != nil
}

// removeRunning settles a message that is in flight, so that it cannot come back. It keeps its lease,
// its ID and its key until its consumer is done with it.
func (m *message) removeRunning(interrupt bool) {
	l, q := m.log, m.log.queue
	if m.run == nil {
		m.beginRun(false) // it was leased before TrackIDs was last turned on
	}
	q.FreeID(m.record)
	l.settle(m.offset, m.body, spec.Cancelled)
	q.endJob(m.record, inLog(m.position()), spec.Cancelled, m.tries)
	m.unlink()
	m.gone, q.leased, l.leased = true, q.leased.Minus(spec.One(m.body)), l.leased-1
	if l.passLockOwnedBy(m.offset, m.record); interrupt {
		m.run.cancel()
	}
	q.RoomFreed()
}

// maxReport bounds what a handler reports.
const maxReport = 64 << 10

// Report stores the progress or the result of the leased job. It takes the lock.
func (l Lease) Report(report []byte) error {
	if len(report) > maxReport {
		return fmt.Errorf("%w: the report has %d bytes, and the limit is %d", errs.ErrTooLarge, len(report), maxReport)
	}
	if l.queue == nil {
		return ErrNoLease
	}
	q, c := l.queue, l.queue.Core()
	return c.View(func() error {
		if err := cmp.Or(c.AwaitMemory(context.Background()), l.CheckForTx(), q.checkTracks()); err != nil {
			return err
		}
		id := q.jobID(l.message.record)
		if id == "" {
			return fmt.Errorf("%w: the message has no ID, so it is no job to report on", errs.ErrInvalid)
		}
		row, pending, err := q.pendingJob(id)
		if err != nil || !pending || row.Place != inLog(l.message.position()) {
			return err // another message has the ID by now
		}
		if err := c.AdmitBytes(core.ToMove, int64(len(id)+len(report))); err != nil {
			return err
		}
		if q.jobs().SetReport(id, row, report); l.message.run != nil {
			l.message.run.reported = true
		}
		return nil
	})
}
