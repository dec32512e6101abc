package queue

import (
	"cmp"
	"context"
	"fmt"

	"github.com/millrace/millrace/internal/backlog"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/job"
	"github.com/millrace/millrace/internal/spec"
)

// beginRun does nothing for a nil run.
func (q *Queue) beginRun(m *backlog.Message, run *job.Run) {
	if run == nil {
		return
	}
	if q.running == nil {
		q.running, q.followers = map[string]*backlog.Message{}, map[string]*backlog.List{}
	}
	m.Run, q.running[run.ID] = run, m
}

func (q *Queue) endRun(m *backlog.Message) {
	id := m.Run.ID
	if m.Run = nil; m.Gone {
		q.goneRuns--
	}
	if delete(q.running, id); len(q.followers) > 0 && q.followers[id] != nil {
		q.followers[id].GiveBackAll()
		delete(q.followers, id)
	}
}

// followsRun reports whether another message with m's ID is in flight. If so, m waits for that.
func (q *Queue) followsRun(m *backlog.Message) bool {
	other := q.running[m.Record.ID()]
	if other == nil {
		return false
	}
	id := other.Run.ID
	if m.Unlist(); q.followers[id] == nil {
		q.followers[id] = new(backlog.List)
	}
	q.followers[id].Add(m)
	return true
}

// removeRunning settles a message that is in flight, so that it cannot come back. It keeps its lease,
// its ID and its key until its consumer is done with it.
func (q *Queue) removeRunning(m *backlog.Message, interrupt bool) {
	if m.Run == nil {
		q.beginRun(m, job.NewRun(m.Record.ID(), false)) // it was leased before TrackIDs was last turned on
	}
	q.FreeID(m.Record)
	m.Settle(spec.Cancelled)
	q.endJob(m.Record, inLog(m.Position()), spec.Cancelled, m.Tries)
	q.goneRuns++
	if m.Detach(); interrupt {
		m.Run.Cancel()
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
		id := q.jobID(l.message.Record)
		if id == "" {
			return fmt.Errorf("%w: the message has no ID, so it is no job to report on", errs.ErrInvalid)
		}
		row, pending, err := q.pendingJob(id)
		if err != nil || !pending || row.Place != inLog(l.message.Position()) {
			return err // another message has the ID by now
		}
		if err := c.AdmitBytes(core.ToMove, int64(len(id)+len(report))); err != nil {
			return err
		}
		if q.jobs.SetReport(id, row, report); l.message.Run != nil {
			l.message.Run.Reported = true
		}
		return nil
	})
}
