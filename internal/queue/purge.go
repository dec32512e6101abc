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
		if err == nil && (q.RemembersIDs() || q.Spec().TrackIDs) {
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
	if q.Count(spec.TimerSerial) > 0 || q.Spec().OrderByKey || q.Count(spec.JobsDue) != 0 {
		q.Renew(q.Core().NextID())
	}
	if q.Spec().TrackIDs { // those in flight have lost their rows
		q.SetCount(spec.Untracked, 1)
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
	err := q.RemoveDelayed(&pace, func(t destination.Timer) { q.dropDelayed(t, spec.Purged) })

	// A key lock that passes on appends to a redelivery log, so those go last, and to their end.
	for _, redelivery := range []bool{false, true} {
		for _, l := range q.logs {
			var w walk
			for from := int64(0); err == nil && l.isRedelivery() == redelivery; {
				end := ends[l]
				if redelivery {
					end = l.Next
				}
				if from >= end {
					break
				}
				if from, err = l.purgeSome(&w, from, end, &pace); core.IsDamage(err) {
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

func (l *priorityLog) purgeSome(w *walk, from, to int64, pace *core.Pace) (next int64, err error) {
	refs, next, err := w.next(l, from, to)
	var removed spec.Amount
	for _, r := range refs {
		if r.refresh() {
			r.remove(spec.Purged)
		}
		removed = removed.Plus(spec.One(r.size()))
	}
	return next, cmp.Or(pace.Did(removed), err)
}

// purge settles all around the log's messages in memory.
func (l *priorityLog) purge() {
	from := l.Start
	for m := l.oldest; m != nil; m = m.next {
		l.settleRange(from, m.offset)
		from, m.unswept = m.offset+1, true
	}
	if from < l.Next && len(l.Segments()) > 0 {
		l.FreeFilesSoon()
	}
	l.settleRange(from, l.Next)
	l.unload()
	l.cursor.MoveTo(l.Next)
	l.stretch = stretch{}
	l.countParked(-l.parked)
	l.lane.list()
}

// PurgeIf removes the messages that match and are not in flight. Match runs without the lock.
func (q *Queue) PurgeIf(ctx context.Context, match func(destination.Browsed) (bool, error)) (purged int64, err error) {
	if err := q.View(q.Writable); err != nil {
		return 0, err
	}
	purged, err = q.changeEach(ctx, match, func(r ref) (bool, error) {
		r.remove(spec.Purged)
		return true, nil
	})
	if err != nil {
		return purged, err
	}
	var failed error
	err = q.BrowseDelayed(ctx, "", func(b destination.Browsed) bool {
		var matches bool
		if matches, failed = match(b); matches {
			failed = q.Core().Change(ctx, spec.Written, func() error {
				t, found, err := q.TimerAt(b.Cursor)
				if found {
					q.Undelay(t)
					q.dropDelayed(t, spec.Purged)
					purged++
				}
				return cmp.Or(err, q.Core().AwaitMemory(ctx))
			})
		}
		return failed == nil
	})
	return purged, cmp.Or(failed, err, q.Core().Sync(ctx))
}
