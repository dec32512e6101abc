package queue

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	"github.com/millrace/millrace/internal/backlog"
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
			q.purgeAtOnce()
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

func (q *Queue) purgeAtOnce() {
	q.CloseWindow()
	q.PurgeAll(q.Count(spec.JobsDue) != 0, maps.Values(q.running))
	if q.Spec().TrackIDs { // those in flight have lost their rows
		q.SetCount(spec.Untracked, 1)
	}
}

// purgeEach reads and removes the messages in steps, and leaves those that are published
// meanwhile. Once begun, it finishes.
func (q *Queue) purgeEach() error {
	defer q.PauseTimers()()
	ends, pace, damaged := map[*backlog.Log]int64{}, core.Pace{Entity: q.Entity}, false
	for _, l := range q.AllLogs() {
		ends[l] = l.Next
	}
	err := q.RemoveDelayed(&pace, func(t destination.Timer) { q.dropDelayed(t, spec.Purged) })

	// A key lock that passes on appends to a redelivery log, so those go last, and to their end.
	for _, redelivery := range []bool{false, true} {
		for _, l := range q.AllLogs() {
			var w backlog.Walk
			for from := int64(0); err == nil && l.IsRedelivery() == redelivery; {
				end := ends[l]
				if redelivery {
					end = l.Next
				}
				if from >= end {
					break
				}
				if from, err = q.purgeSome(l, &w, from, end, &pace); core.IsDamage(err) {
					damaged, err = true, nil
				}
			}
		}
	}
	if damaged && err == nil {
		q.purgeAtOnce()
	}
	return err
}

func (q *Queue) purgeSome(l *backlog.Log, w *backlog.Walk, from, to int64, pace *core.Pace) (next int64, err error) {
	refs, next, err := w.Next(l, from, to)
	var removed spec.Amount
	q.CloseWindow()
	for _, r := range refs {
		if r.Refresh() {
			q.remove(r, spec.Purged)
		}
		removed = removed.Plus(spec.One(r.Size()))
	}
	return next, cmp.Or(pace.Did(removed), err)
}

// PurgeIf removes the messages that match and are not in flight. Match runs without the lock.
func (q *Queue) PurgeIf(ctx context.Context, match func(destination.Browsed) (bool, error)) (purged int64, err error) {
	if err := q.View(q.Writable); err != nil {
		return 0, err
	}
	purged, err = q.changeEach(ctx, match, func(r backlog.Ref) (bool, error) {
		q.remove(r, spec.Purged)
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
