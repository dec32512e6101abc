package queue

import (
	"context"

	"github.com/millrace/millrace/internal/audit"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/stored"
)

// Save implements core.Owner.
func (q *Queue) Save(s *stored.State) {
	q.Backlog.Save(s)
	q.source.Save(s)
	q.jobs.Save()
}

// Apply implements core.Owner.
func (q *Queue) Apply(o *op.Op) bool {
	switch o.Code {
	case op.OpenWindow, op.OpenSchedule, op.CloseWindow:
		return q.applyWindow(o)
	case op.SetJob, op.EndJob, op.EndHistoryPart:
		return q.jobs.Apply(o)
	default:
		return q.Backlog.Apply(o)
	}
}

// Resume implements core.Owner.
func (q *Queue) Resume() {
	q.source.Resume()
	q.Backlog.Resume()
	if due := q.Count(spec.JobsDue); due != 0 {
		q.jobsAlarm.Set(due)
	}
	if q.Writable() == nil {
		q.reviewJobFilter(0)
	}
}

// AfterCheckpoint implements core.Owner.
func (q *Queue) AfterCheckpoint() {
	if q.Writable() == nil && q.Count(spec.Length) == 0 {
		q.SetCount(spec.Untracked, 0)
	}
	q.Backlog.AfterCheckpoint()
}

// Scrub takes the settled messages out of the queue's segments, and the keys out of what it knows of
// finished jobs. It takes the lock.
func (q *Queue) Scrub(ctx context.Context) error {
	if err := q.View(func() error { return q.jobs.ForgetKeys(ctx) }); err != nil {
		return err
	}
	return q.Backlog.Scrub(ctx)
}

// Audit reads all that q holds. The target is nil for Verify.
func (q *Queue) Audit(a *audit.Audit, target *Queue) error {
	if target == nil {
		return q.Backlog.Audit(a, nil, func() error { return q.jobs.Audit(a, nil) })
	}
	return q.Backlog.Audit(a, &target.Backlog, func() error { return q.jobs.Audit(a, target.Entity) })
}
