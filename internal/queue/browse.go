package queue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/deadletter"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// visitRefs shows the messages that q holds now, a few at a time, in order of delivery.
// Look runs under the lock. Visit runs without it, and is given the error of any damage
// that follows those messages.
func (q *Queue) visitRefs(ctx context.Context, look func([]ref), visit func(damage error) (more bool, err error)) (more bool, err error) {
	var logs []*priorityLog
	var ends []int64
	if err := q.View(func() error {
		err := q.AwaitPresent(ctx)
		for _, l := range q.logs {
			logs, ends = append(logs, l), append(ends, l.Visible())
		}
		return err
	}); err != nil {
		return false, err
	}
	for i, l := range logs {
		for from := int64(0); from < ends[i]; {
			var damage error
			if err := cmp.Or(ctx.Err(), q.View(func() error {
				refs, next, err := l.scanRefs(from, ends[i])
				look(refs)
				from = next
				if core.IsDamage(err) {
					damage, err = l.Explain(err), nil
				}
				return l.Explain(err)
			})); err != nil {
				return false, err
			}
			if more, err := visit(damage); !more || err != nil {
				return false, err
			}
		}
	}
	return true, nil
}

// Browse yields the messages that q holds, the delayed ones last. It changes nothing.
func (q *Queue) Browse(ctx context.Context, yield func(destination.Browsed) bool) error {
	var page []destination.Browsed
	more, err := q.visitRefs(ctx, func(refs []ref) {
		window := q.windowProgress()
		page = page[:0]
		for _, r := range refs {
			taken, acked := window.of(r.log, r.offset)
			spent := r.log.tried[r.offset].spent
			switch {
			case acked:
				continue
			case taken:
				spent = 1
			case r.message != nil:
				spent = r.message.spent
			}
			page = append(page, destination.Browsed{Record: r.record, Attempts: r.record.Attempts() + spent, InFlight: taken || r.leased()})
		}
	}, func(damage error) (bool, error) {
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
	return q.BrowseDelayed(ctx, yield)
}

// Redrive moves the ready messages that match back to the queues they died in.
// Match runs without the lock.
func (q *Queue) Redrive(ctx context.Context, match func(segment.Record) (bool, error)) (moved int64, err error) {
	var refs []ref
	_, err = q.visitRefs(ctx, func(found []ref) {
		window := q.windowProgress()
		refs = slices.DeleteFunc(found, func(r ref) bool {
			_, acked := window.of(r.log, r.offset)
			return acked
		})
	}, func(error) (bool, error) { // damage stays for a consumer to report
		chosen := refs[:0]
		for _, r := range refs {
			if ok, err := match(r.record); err != nil {
				return false, err
			} else if ok {
				chosen = append(chosen, r)
			}
		}
		return true, q.View(func() error {
			n, err := q.redrive(ctx, chosen)
			moved += n
			return err
		})
	})
	if c := q.Core(); moved > 0 {
		c.Lock()
		err = errors.Join(err, core.Unconfirmed(c.UnlockAndWait(ctx, core.Everything)))
	}
	return moved, err
}

func (q *Queue) redrive(ctx context.Context, refs []ref) (moved int64, err error) {
	c := q.Core()
	if err := errors.Join(c.AwaitMemory(ctx), q.Writable()); err != nil {
		return 0, err
	}
	now := c.Clock().Wall()
	for _, r := range refs {
		letter, err := deadletter.Read(r.record)
		if err != nil || len(letter.Deaths) == 0 {
			continue
		}
		home := q.shared.catalog.QueueNamed(letter.Deaths[0].Queue)
		if home == nil || !r.refresh() {
			continue
		}
		letter.RoutingKey = letter.Deaths[0].RoutingKey
		record := letter.Record(now)
		if err := cmp.Or(home.Refusal(record), c.AdmitBytes(core.ToSetAside, int64(len(record)))); err != nil && home != q {
			return moved, fmt.Errorf("redrive from %v stopped: %w", q, err)
		}
		r.remove(spec.Redriven)
		home.Arrive(record, false)
		home.Grew(now)
		moved++
	}
	return moved, nil
}
