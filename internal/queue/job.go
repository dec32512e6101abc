package queue

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	"github.com/millrace/millrace/internal/backlog"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/job"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

func inLog(at backlog.Position) job.Place { return job.Place{Log: at.Log, Offset: at.Offset} }

func underTimer(t destination.Timer) job.Place { return job.Place{Timer: t.Key[keys.SpaceSize:]} }

// jobID returns the ID by which a record is tracked, if it is.
func (q *Queue) jobID(r segment.Record) string {
	if !q.Spec().TrackIDs {
		return ""
	}
	return r.ID()
}

// holds reports whether a message is at a place.
func (q *Queue) holds(at job.Place) (found bool, err error) {
	if at.Timer != "" {
		_, found, err = q.Timer(at.Timer)
		return found, err
	}
	return q.HoldsAt(backlog.Position{Log: at.Log, Offset: at.Offset})
}

// pendingJob returns the row of a job that is ready, delayed or in flight.
func (q *Queue) pendingJob(id string) (row job.Row, pending bool, err error) {
	row, found, err := q.jobs.Get(id)
	if !found {
		return job.Row{}, false, err
	}
	if q.window.Load() != nil && row.Timer == "" { // the message may be in it
		q.CloseWindow()
		return q.pendingJob(id)
	}
	pending, err = q.holds(row.Place)
	return row, pending, err
}

// HasJob implements destination.Rules.
func (q *Queue) HasJob(id string) (bool, error) {
	_, pending, err := q.pendingJob(id)
	return pending, err
}

// Track begins the job of a message that is being published, to a log or else under a timer.
func (q *Queue) Track(id string, at spec.Position, t destination.Timer) {
	if t.Key != "" {
		q.beginJob(id, underTimer(t))
	} else {
		q.beginJob(id, inLog(backlog.Position{Log: at.Partition, Offset: at.Offset}))
	}
}

func (q *Queue) beginJob(id string, at job.Place) {
	q.jobs.Set(id, job.Row{Place: at}, job.Begins)
	q.reviewJobFilter(1)
	if q.Count(spec.JobsDue) == 0 {
		q.planForgetting(spec.Later(q.Core().Clock().Wall(), q.jobs.Interval()))
	}
}

// reviewJobFilter is told of a job that Length may not count yet.
func (q *Queue) reviewJobFilter(arriving int64) {
	if q.jobs.ReviewFilter(q.Count(spec.Length) + arriving) {
		q.filterAlarm.Set(0)
	}
}

func (q *Queue) buildJobFilter(int64) {
	more, err := q.jobs.BuildFilter()
	if q.Core().Fail(err); more {
		q.filterAlarm.Set(0)
	}
}

// moveJob notes that a message has left its place in the queue for another, or has arrived from
// elsewhere. A dead letter whose ID is pending already stays untracked.
func (q *Queue) moveJob(r segment.Record, to job.Place, arrived bool) {
	id := q.jobID(r)
	if id == "" {
		return
	}
	row, pending, err := q.pendingJob(id)
	switch q.Core().Fail(err); {
	case pending:
		q.SetCount(spec.Untracked, 1)
	case arrived:
		q.beginJob(id, to)
	default:
		if q.Count(spec.Untracked) != 0 { // it may not have been counted
			q.beginJob(id, to)
		}
		q.jobs.Set(id, job.Row{Place: to, Reported: row.Reported}, job.Updated)
	}
}

// Moved implements destination.Rules.
func (q *Queue) Moved(r segment.Record, to *core.Log, arrived bool) {
	q.moveJob(r, inLog(backlog.Position{Log: to.Index(), Offset: to.Next - 1}), arrived)
}

// Unscheduled implements destination.Rules.
func (q *Queue) Unscheduled(t destination.Timer) {
	q.endJob(t.Value, underTimer(t), spec.Cancelled, backlog.Tries{})
}

// endJob records how the job ended whose message has left a place.
func (q *Queue) endJob(r segment.Record, at job.Place, outcome spec.Counter, tried backlog.Tries) {
	id, c := q.jobID(r), q.Core()
	if id == "" {
		return
	}
	var row job.Row
	// Most jobs end at their first attempt, and their row can then say nothing new.
	if m := q.running[id]; m == nil || inLog(m.Position()) != at || m.Run.Reported || !m.Run.First || q.Count(spec.Untracked) != 0 {
		var found bool
		var err error
		row, found, err = q.jobs.Get(id)
		if c.Fail(err); !found || row.Place != at {
			return
		}
	}
	q.recordEnd(job.Ending{
		Record: r, Finished: max(c.Clock().Wall(), 1), Outcome: outcome, Attempts: r.Attempts() + tried.Spent, Cause: tried.Cause, Reported: row.Reported,
	})
}

// recordEnd ends the pending job of a record, unless that has no ID.
func (q *Queue) recordEnd(e job.Ending) {
	if id := e.Record.ID(); id != "" {
		q.Core().Fail(q.jobs.End(id, e))
	}
}

func (q *Queue) planForgetting(at int64) {
	if q.SetCount(spec.JobsDue, at); at != 0 {
		q.jobsAlarm.Set(at)
	}
}

// forgetJobs does a step of deleting the rows that count no longer.
func (q *Queue) forgetJobs(now int64) {
	next, over, err := q.jobs.Step(now, q.holds)
	if q.Core().Fail(err); over {
		q.planForgetting(next)
	} else {
		q.jobsAlarm.Set(next)
	}
}

func (q *Queue) checkTracks() error {
	if !q.Spec().TrackIDs {
		return fmt.Errorf("%w: %v was not declared with TrackIDs", errs.ErrInvalid, q)
	}
	return nil
}

func (q *Queue) errNoJob(id string) error {
	return fmt.Errorf("%w: %v has no such job as %.300q", errs.ErrNotFound, q, id)
}

// locate finds the message of a pending job: under a timer, or else in a log.
func (q *Queue) locate(at job.Place) (t destination.Timer, r backlog.Ref, err error) {
	if at.Timer != "" {
		t, _, err = q.Timer(at.Timer)
		return t, r, err
	}
	l := q.LogAt(at.Log)
	r, found, err := l.RefAt(at.Offset)
	if !found {
		return t, r, l.Explain(cmp.Or[error](err, &log.Damage{First: at.Offset, End: at.Offset + 1, Cause: segment.ErrCorrupt}))
	}
	return t, r, nil
}

// Job is how a job stands.
type Job struct {
	destination.Browsed
	Report   []byte
	Finished int64 // when, or zero
	Outcome  spec.Counter
}

// Lookup finds a job by its ID. It changes nothing.
func (q *Queue) Lookup(ctx context.Context, id string) (j Job, err error) {
	err = q.View(func() error {
		if err := cmp.Or(ctx.Err(), q.checkTracks(), q.AwaitPresent(ctx)); err != nil {
			return err
		}
		row, pending, err := q.jobs.Get(id)
		if err != nil {
			return err
		} else if pending {
			j, err = q.lookupPending(id, row)
			return err
		}
		ending, report, err := q.jobs.Ending(ctx, id)
		if j = finishedJob(ending, report); ending.Finished == 0 {
			return cmp.Or(err, q.errNoJob(id))
		}
		return err
	})
	return j, err
}

func finishedJob(e job.Ending, report []byte) Job {
	return Job{destination.Browsed{Record: e.Record, Attempts: e.Attempts, Cause: e.Cause}, report, e.Finished, e.Outcome}
}

// lookupPending is Lookup for a job that has a row. A handler may have acked it in the prefetch window.
func (q *Queue) lookupPending(id string, row job.Row) (j Job, err error) {
	if found, err := q.holds(row.Place); !found {
		return j, cmp.Or(err, q.errNoJob(id))
	}
	if row.Reported {
		if j.Report, _, err = q.jobs.Report(id); err != nil {
			return j, err
		}
	}
	t, r, err := q.locate(row.Place)
	if err != nil {
		return j, err
	} else if t.Key != "" {
		j.Browsed = t.Browsed()
		return j, nil
	}
	_, page, err := q.describe([]backlog.Ref{r})
	switch {
	case err != nil:
		return j, r.Log.Explain(err)
	case len(page) > 0:
		j.Browsed = page[0]
		return j, nil
	case q.jobs.Keep() < 0:
		return j, q.errNoJob(id)
	}
	acked := findLent(q.lent(), r.Log, r.Offset)
	return finishedJob(ackedAtOnce(segment.AppendBare(nil, r.Record), acked.AckedAt), nil), nil
}

// RunNow ends a job's delay or backoff, if it has one.
func (q *Queue) RunNow(ctx context.Context, id string) error {
	return q.Change(ctx, func() error {
		row, pending, err := q.pendingJob(id)
		if err = cmp.Or(q.checkTracks(), err); err != nil || !pending {
			return cmp.Or(err, fmt.Errorf("%w: %v has no pending job %.300q; to run a finished one again, publish or redrive it", errs.ErrNotFound, q, id))
		}
		if row.Timer == "" {
			q.EndBackoffAt(backlog.Position{Log: row.Log, Offset: row.Offset})
			return nil
		}
		t, _, err := q.Timer(row.Timer)
		if err = cmp.Or(err, q.Core().AdmitBytes(q.Margin(), int64(len(t.Value)))); err == nil {
			now := q.Core().Clock().Wall()
			t.Value = bytes.Clone(t.Value) // firing stamps it
			q.Fire(t, now)
			q.Grew(now)
		}
		return err
	})
}

// Replaced is the pending job that a message is about to take the place of. The zero value is none.
type Replaced struct {
	timer destination.Timer
	ref   backlog.Ref
}

// FindJob returns the pending job with an ID, to be removed within the same hold of the lock.
func (q *Queue) FindJob(id string) (j Replaced, err error) {
	row, pending, err := q.pendingJob(id)
	if err = cmp.Or(q.checkTracks(), err); pending && err == nil {
		j.timer, j.ref, err = q.locate(row.Place)
	}
	return j, err
}

// Amount is the room that removing the job makes. To DropOldest, what is ready is room already.
func (j *Replaced) Amount() spec.Amount {
	switch {
	case j.timer.Key != "":
		return spec.One(int64(len(j.timer.Record().Body())))
	case j.ref.Log == nil:
	case j.ref.Leased() || j.ref.Deferral() != nil || j.ref.Log.Entity().Spec().Overflow != spec.DropOldest:
		return spec.One(j.ref.BodyBytes)
	}
	return spec.Amount{}
}

// RemoveJob takes a job out of the queue, and reports whether there was one. If it is running,
// that goes on, and with interrupt its handler is told to stop.
func (q *Queue) RemoveJob(j Replaced, interrupt bool) bool {
	switch {
	case j.timer.Key != "":
		q.Undelay(j.timer)
		q.dropDelayed(j.timer, spec.Cancelled)
	case j.ref.Log == nil:
		return false
	case j.ref.Leased():
		q.removeRunning(j.ref.Message, interrupt)
	default:
		q.remove(j.ref, spec.Cancelled)
	}
	return true
}

// CancelJob removes the pending job with an ID, and reports whether there was one.
func (q *Queue) CancelJob(id string) (found bool, err error) {
	j, err := q.FindJob(id)
	if m := q.running[id]; err == nil && m != nil && m.Gone { // it has been replaced, and runs on
		m.Run.Cancel()
	}
	return err == nil && q.RemoveJob(j, true), err
}
