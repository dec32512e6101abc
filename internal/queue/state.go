package queue

import (
	"context"

	"github.com/millrace/millrace/internal/audit"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/internal/window"
)

// Save implements core.Owner.
func (q *Queue) Save(s *stored.State) {
	q.Backlog.Save(s)
	q.source.Save(s)
}

// Apply implements core.Owner.
func (q *Queue) Apply(o *op.Op) bool {
	switch _, index := core.SplitLogID(uint64(o.N[0])); o.Code {
	case op.OpenWindow:
		q.shared.windows.Opened(q, window.Journalled{Log: index, First: o.N[1], Began: o.N[2], Line: o.N[3]})
		return 0 <= o.N[1] && o.N[1] < q.LogAt(index).Next
	case op.CloseWindow:
		q.shared.windows.Closed(q)
		return true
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
	if err := q.View(func() error { return q.jobs().ForgetKeys(ctx) }); err != nil {
		return err
	}
	return q.Backlog.Scrub(ctx)
}

// Audit reads all that q holds. The target is nil for Verify.
func (q *Queue) Audit(a *audit.Audit, target *Queue) error {
	if target == nil {
		return q.Backlog.Audit(a, nil, func() error { return q.jobs().Audit(a, nil) })
	}
	return q.Backlog.Audit(a, &target.Backlog, func() error { return q.jobs().Audit(a, target.Entity) })
}
