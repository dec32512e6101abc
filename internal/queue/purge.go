package queue

import (
	"context"
	"fmt"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/spec"
)

// Purge removes every message that is not in flight, at a cost that does not
// depend on how many there are.
func (q *Queue) Purge(ctx context.Context) (purged int64, err error) {
	err = q.Change(ctx, func() error {
		before := q.Count(spec.Purged)
		if err := q.skipSource(); err != nil {
			return fmt.Errorf("%w: %w", errs.ErrOutcomeUnknown, err)
		}
		q.CloseWindow()
		q.countSettled(q.held().Minus(q.leased), spec.Purged)
		purged = q.Count(spec.Purged) - before
		for _, c := range []spec.Counter{spec.Delayed, spec.DelayedBytes, spec.StoredKeyLocks, spec.Parked} {
			q.SetCount(c, 0)
		}
		if q.Count(spec.TimerSerial) > 0 || q.Spec().OrderByKey {
			q.Renew(q.Core().NextID())
		}
		q.forgetMessages(false)
		for _, l := range q.logs {
			l.purge()
		}
		q.RoomFreed()
		return nil
	})
	return purged, err
}

// purge settles all around the log's messages in memory.
func (l *priorityLog) purge() {
	from := l.Start
	for m := l.oldest; m != nil; m = m.next {
		l.settleRange(from, m.offset)
		from = m.offset + 1
	}
	if from < l.Next && len(l.Segments()) > 0 {
		l.FreeFilesSoon()
	}
	l.settleRange(from, l.Next)
	l.cursor.Unload()
	l.cursor.MoveTo(l.Next)
	l.sweepDue = spec.Never
}
