package queue

import (
	"cmp"
	"context"
	"fmt"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/spec"
)

// Purge removes every message that is not in flight. Unless it has their IDs to free, its
// cost does not depend on how many there are.
func (q *Queue) Purge(ctx context.Context) (purged int64, err error) {
	if err := q.Core().Acquire(ctx, q.purging); err != nil { // or each would count the other's work
		return 0, err
	}
	defer q.purging.Release()
	err = q.Change(ctx, func() error {
		before := q.Count(spec.Purged)
		err := q.skipSource()
		if err == nil && q.RemembersIDs() {
			err = q.purgeEach()
		} else if err == nil {
			q.purgeAll()
		}
		if err != nil {
			return fmt.Errorf("%w: %w", errs.ErrOutcomeUnknown, err)
		}
		purged = q.Count(spec.Purged) - before
		q.RoomFreed()
		return nil
	})
	return purged, err
}

func (q *Queue) purgeAll() {
	q.CloseWindow()
	q.countSettled(q.held().Minus(q.leased), spec.Purged)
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
}

// purgeEach reads and removes the messages in steps, and leaves those that are published
// meanwhile. Once begun, it finishes.
func (q *Queue) purgeEach() error {
	defer q.PauseTimers()()
	ends, pace, damaged := map[*priorityLog]int64{}, core.Pace{Entity: q.Entity}, false
	for _, l := range q.logs {
		ends[l] = l.Next
	}
	err := q.RemoveDelayed(&pace, func(t destination.Timer) {
		if key := q.keyOf(t.Value); t.Kind() == destination.Retry {
			q.passStoredLock(key, q.storedLock(key))
		}
		q.Add(spec.Purged, 1)
	})
	// A key lock that passes on appends to a redelivery log, so those go last, and to their end.
	for _, redelivery := range []bool{false, true} {
		for _, l := range q.logs {
			for from := int64(0); err == nil && l.isRedelivery() == redelivery; {
				end := ends[l]
				if redelivery {
					end = l.Next
				}
				if from >= end {
					break
				}
				if from, err = l.purgeSome(from, end, &pace); core.IsDamage(err) {
					damaged, err = true, nil
				}
			}
		}
	}
	if damaged && err == nil {
		q.purgeAll()
	}
	return err
}

func (l *priorityLog) purgeSome(from, to int64, pace *core.Pace) (next int64, err error) {
	l.queue.CloseWindow()
	refs, next, err := l.scanRefs(from, to)
	var removed spec.Amount
	for _, r := range refs {
		if r.refresh() {
			r.remove(spec.Purged)
		}
		removed = removed.Plus(spec.One(int64(len(r.record))))
	}
	return next, cmp.Or(pace.Did(removed), err)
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
