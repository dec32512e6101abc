package queue

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/backlog"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/spec"
)

// bookmark is a place in the order of browsing. It keeps its meaning when its lane is bound anew.
type bookmark struct {
	shelf  int
	offset int64
}

// visitRefs shows the messages that q's logs hold now, a few at a time: by priority, and within that
// lane by lane. It begins at a bookmark, unless that is nil, and in each log not before since. Visit
// runs without the lock, and is given the error of any damage that follows those messages.
func (q *Queue) visitRefs(ctx context.Context, start *bookmark, since map[*backlog.Log]int64, visit func([]backlog.Ref, []destination.Browsed, error) (more bool, err error)) (more bool, err error) {
	var logs []*backlog.Log
	ends, from := map[*backlog.Log]int64{}, int64(0)
	if err := q.View(func() error {
		err := q.AwaitPresent(ctx)
		logs = slices.SortedFunc(slices.Values(q.AllLogs()), func(a, b *backlog.Log) int { return cmp.Compare(a.Shelf(), b.Shelf()) })
		for _, l := range logs {
			ends[l] = l.Visible()
		}
		if start == nil {
			return err
		} else if !q.HasShelf(start.shelf) {
			return destination.ErrCursor
		}
		at, found := slices.BinarySearchFunc(logs, start.shelf, func(l *backlog.Log, shelf int) int { return cmp.Compare(l.Shelf(), shelf) })
		if logs = logs[at:]; found {
			from = start.offset
		}
		return err
	}); err != nil {
		return false, err
	}
	for _, l := range logs {
		var w backlog.Walk
		for from = max(from, since[l]); from < ends[l]; {
			var refs []backlog.Ref
			var page []destination.Browsed
			var damage error
			if err := cmp.Or(ctx.Err(), q.View(func() (err error) {
				refs, from, err = w.Next(l, from, ends[l])
				refs, page, damage = q.describe(refs)
				if err = cmp.Or(err, damage); core.IsDamage(err) {
					damage, err = l.Explain(err), nil
				}
				return l.Explain(err)
			})); err != nil {
				return false, err
			}
			if more, err := visit(refs, page, damage); !more || err != nil {
				return false, err
			}
		}
		from = 0
	}
	return true, nil
}

// describe loads messages and says how each stands. It leaves out those that a handler has acked in
// a prefetch window, and those that cannot be loaded.
func (q *Queue) describe(refs []backlog.Ref) (left []backlog.Ref, page []destination.Browsed, err error) {
	window := q.lent()
	left, page = refs[:0], make([]destination.Browsed, 0, len(refs))
	for _, r := range refs {
		lent := findLent(window, r.Log, r.Offset)
		taken, acked := lent != nil, lent != nil && lent.Record == nil
		if unread := r.Load(); acked || unread != nil {
			err = cmp.Or(err, unread)
			continue
		}
		tried := r.Attempts()
		if taken {
			tried.Spent = 1
		}
		b := destination.Browsed{
			Record: r.Record, Attempts: r.Record.Attempts() + tried.Spent, Cause: tried.Cause, InFlight: taken || r.Leased(),
			Cursor: strconv.Itoa(r.Log.Shelf()) + "." + strconv.FormatInt(r.Offset, 10),
		}
		if d := r.Deferral(); d != nil {
			b.Due = time.Unix(0, d.Due)
		}
		left, page = append(left, r), append(page, b)
	}
	return left, page, err
}

// Browse yields the messages that q holds from a cursor on, those under timers last. It changes nothing.
func (q *Queue) Browse(ctx context.Context, cursor string, yield func(destination.Browsed) bool) error {
	if strings.HasPrefix(cursor, destination.DelayedCursor) {
		return q.BrowseDelayed(ctx, cursor, yield)
	}
	var start *bookmark
	if cursor != "" {
		start = new(bookmark)
		if _, err := fmt.Sscanf(cursor+"\n", "%d.%d\n", &start.shelf, &start.offset); err != nil || start.offset < 0 {
			return destination.ErrCursor
		}
	}
	more, err := q.visitRefs(ctx, start, nil, func(_ []backlog.Ref, page []destination.Browsed, damage error) (bool, error) {
		for _, b := range page {
			if !yield(b) {
				return false, nil
			}
		}
		return damage == nil || yield(destination.Browsed{Err: damage}), nil
	})
	if !more {
		return err
	}
	return q.BrowseDelayed(ctx, "", yield)
}

// changeEach calls change, under the lock, for each message of q's logs that matches and is still
// there, and not in flight. It returns how many that has changed. Match runs without the lock.
func (q *Queue) changeEach(ctx context.Context, match func(destination.Browsed) (bool, error), change func(backlog.Ref) (bool, error)) (count int64, err error) {
	since := map[*backlog.Log]int64{}
	if err := q.View(func() error {
		for _, l := range q.AllLogs() {
			if since[l] = spec.Never; l.IsRedelivery() {
				since[l] = l.Next
			}
		}
		return nil
	}); err != nil {
		return 0, err
	}
	visit := func(refs []backlog.Ref, page []destination.Browsed, _ error) (bool, error) { // damage stays for a consumer to report
		chosen := refs[:0]
		for i, b := range page {
			if ok, err := match(b); err != nil {
				return false, err
			} else if ok {
				chosen = append(chosen, refs[i])
			}
		}
		return true, q.View(func() error {
			err := cmp.Or(q.Core().AwaitMemory(ctx), q.Writable())
			q.CloseWindow()
			for i := 0; i < len(chosen) && err == nil; i++ {
				if r := &chosen[i]; r.Refresh() {
					var changed bool
					if changed, err = change(*r); changed {
						count++
					}
				}
			}
			return err
		})
	}
	// Removing a key's owner moves its next parked message to the end of a redelivery log.
	if _, err = q.visitRefs(ctx, nil, nil, visit); err == nil && count > 0 {
		_, err = q.visitRefs(ctx, nil, since, visit)
	}
	return count, err
}
