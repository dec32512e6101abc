package queue

import (
	"context"
	"log/slog"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/deadletter"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// A backoff, a wait for a key and a dead letter each copy a message, and the original
// is freed only with its whole segment. A settlement cannot be refused, so a queue
// that has made such a copy without room stops taking unread messages. It still
// hands out those that come back, and their acks free the room.

// setAside is called before a record of q is copied.
func (q *Queue) setAside(r segment.Record) {
	q.overBudget = q.overBudget || q.Core().AdmitBytes(core.ToSetAside, int64(len(r))) != nil
}

// returningLog returns the first log with a message that has been read before.
func (q *Queue) returningLog() *priorityLog {
	for _, l := range q.logs {
		if l.returned.Min() != nil || l.isRedelivery() && l.cursor.Offset() < l.Visible() {
			return l
		}
	}
	return nil
}

// regainRoom reports whether a queue that is over budget may take unread messages again.
// It may wait for a checkpoint.
func (q *Queue) regainRoom(ctx context.Context) (regained bool, err error) {
	c := q.Core()
	for refusals := 1; c.AdmitBytes(core.ToSetAside, 1) != nil && q.hasSetAside(); refusals++ {
		again, err := c.AwaitReclaim(ctx, refusals)
		if err != nil {
			return false, err
		}
		if !again {
			if !q.warnedDisk {
				q.warnedDisk = true
				c.Report(slog.LevelWarn, "millrace has no disk space for more retries or dead letters, so a queue waits for some", slog.String("queue", q.Name()))
			}
			q.diskAlarm.Set(spec.Later(c.Clock().Wall(), destination.RoomPoll))
			return false, nil
		}
	}
	q.overBudget = false
	return true, nil
}

// hasSetAside reports whether anything that q copied may still take room. If not,
// only its acks can free any.
func (q *Queue) hasSetAside() bool {
	dead := q.shared.catalog.QueueNamed(deadletter.QueueName(q.Entity))
	return q.Count(spec.Delayed)+q.Count(spec.Parked) > 0 || q.Spec().Fallback != 0 || dead != nil && dead.Count(spec.Length) > 0
}

// Starved implements destination.Rules. A queue with nothing else to hand out always gets
// its next message.
func (q *Queue) Starved(t destination.Timer) bool {
	return len(t.Value) > 0 && q.leased.Count == 0 && (q.ready().Count == 0 || q.overBudget && q.returningLog() == nil)
}
