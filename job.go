package millrace

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/queue"
	"github.com/millrace/millrace/internal/spec"
)

// JobState is how far a job has come.
type JobState uint8

// The states. Those from JobDone on are finished.
const (
	JobReady   JobState = iota + 1
	JobDelayed          // scheduled, or waiting out a backoff
	JobRunning
	JobDone
	JobDead // dead-lettered
	JobCancelled
	JobDropped // expired, overflowed or purged
)

// String returns the state's name in lower case, such as "running".
func (s JobState) String() string {
	if names := [...]string{"ready", "delayed", "running", "done", "dead", "cancelled", "dropped"}; JobReady <= s && s <= JobDropped {
		return names[s-JobReady]
	}
	return fmt.Sprintf("JobState(%d)", uint8(s))
}

// Job is a message of a queue with TrackIDs, and how it stands.
type Job struct {
	Browsed  // with no Body or Headers once it has finished
	State    JobState
	Report   []byte    // the last that its handler gave
	Finished time.Time // zero until then
}

// Lookup finds a job by its ID, at a cost that does not depend on the backlog. An ID that is
// unknown, or finished longer ago than KeepFinished, is [ErrNotFound]. So is a job that finished
// while the disk was full. Lookup, RunNow and Replace are [ErrInvalid] without TrackIDs.
func (q *Queue) Lookup(ctx context.Context, id string) (Job, error) {
	found, err := q.entity.Queue().Lookup(ctx, id)
	if err != nil {
		return Job{}, err
	}
	j := Job{State: stateOf(&found), Report: found.Report}
	if found.Finished != 0 {
		j.Finished = time.Unix(0, found.Finished)
	}
	j.Browsed, err = browsed(found.Browsed)
	return j, err
}

func stateOf(j *queue.Job) JobState {
	switch {
	case j.InFlight:
		return JobRunning
	case !j.Due.IsZero():
		return JobDelayed
	case j.Finished == 0:
		return JobReady
	case j.Outcome == spec.Acked:
		return JobDone
	case j.Outcome == spec.DeadLettered:
		return JobDead
	case j.Outcome == spec.Cancelled:
		return JobCancelled
	}
	return JobDropped
}

// RunNow ends a job's delay or backoff. It does nothing to one that is ready or running, and
// returns [ErrNotFound] for one that has finished.
func (q *Queue) RunNow(ctx context.Context, id string) error {
	if q.broker.isView {
		return errView
	}
	return q.entity.Queue().RunNow(ctx, id)
}

// Replace publishes m in place of the pending job with its ID, if there is one, atomically. It is
// the way to debounce or reschedule. If that job is running it runs on, is not retried, and m
// runs after it.
func (q *Queue) Replace(ctx context.Context, m Message) error {
	if q.broker.isView {
		return errView
	}
	return q.entity.Replace(ctx, *m.stored())
}

// Report stores a job's progress or result, up to 64 KiB, for [Queue.Lookup]. The last one stays.
// Call it before the delivery is settled. It is as durable as an ack.
func (d *Delivery) Report(report []byte) error { return d.lease.Report(report) }
