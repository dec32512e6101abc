package topic

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/obsolete"
	"github.com/millrace/millrace/internal/spec"
)

// Compaction has two halves. This one finds the obsolete records and journals their
// offsets. Each copy of the broker then rewrites its own segments (removal.go).

const (
	defaultTombstoneAge = 24 * time.Hour

	// offsetsAtOnce is about how many offsets one entry covers, at a bit each.
	offsetsAtOnce = 1 << 20
)

// Compact removes the records that later ones of the same key replace, and the
// tombstones that have been kept long enough.
func (t *Topic) Compact(ctx context.Context) error {
	c := t.Core()
	if err := c.Acquire(ctx, t.cleaner.working); err != nil {
		return err
	}
	defer t.cleaner.working.Release()
	var partitions []*Partition
	var appended int64
	err := t.View(func() error {
		if !t.Spec().Compact {
			return fmt.Errorf("%w: %v was not declared with Compact", errs.ErrInvalid, t)
		}
		if err := cmp.Or(t.Writable(), t.AwaitPresent(ctx)); err != nil {
			return err
		}
		partitions, appended = t.partitions, t.appended()
		return c.AwaitCheckpoint(ctx) // only records in segments are examined
	})
	due := int64(spec.Never)
	for _, p := range partitions {
		work := compaction{Partition: p, due: spec.Never}
		if err == nil {
			err = work.run(ctx)
		}
		due = min(due, work.due)
	}
	if err != nil {
		return err
	}
	if due == spec.Never {
		due = 0
	}
	return t.View(func() error {
		t.SetCount(spec.CompactedUpTo, appended)
		t.SetCount(spec.TombstonesDue, due)
		t.cleanLater(c.Clock().Wall())
		return nil
	})
}

// compaction is the work on one partition. Its methods are called without the lock.
type compaction struct {
	*Partition
	from, to int64
	finder   *obsolete.Finder

	// A tombstone may go if it lies before the offset read, and was as old as age at now.
	read int64
	age  time.Duration
	now  int64
	due  int64 // when to look again for the tombstones that stay
}

func (c *compaction) run(ctx context.Context) error {
	t := c.topic
	if err := c.carryOutRemovals(ctx); err != nil { // or their records would be counted twice
		return err
	}
	err := t.View(func() error {
		c.from, c.to = c.Start, min(c.storedEnd(), c.Visible())
		c.now, c.age, c.read = t.Core().Clock().Wall(), cmp.Or(t.Spec().TombstoneAge, defaultTombstoneAge), spec.Never
		if len(t.subscriptions) > 0 {
			c.read = c.readUpTo()
		}
		if t.Count(spec.Repartitionings) > 0 {
			c.age = spec.Never // the key's older records may be in another partition
		}
		return nil
	})
	c.finder = obsolete.NewFinder(t.Core().Sizes().Compaction)
	for more := c.from < c.to; more && err == nil; more = c.finder.NextPass() {
		err = c.examine(ctx)
	}
	// Oldest first, so that no crash leaves a record without the tombstone that deleted it.
	for at := c.finder.Found.NextPresent(0); at < c.to && err == nil; at = c.finder.Found.NextPresent(at) {
		if at, err = c.journalFrom(at); err == nil {
			err = c.carryOutRemovals(ctx)
		}
	}
	return err
}

// examine makes one pass over the partition.
func (c *compaction) examine(ctx context.Context) error {
	reader := log.Reader{Reuse: true}
	var cursor log.Cursor
	for cursor.MoveTo(c.from); cursor.Offset() < c.to; {
		if err := cmp.Or(ctx.Err(), c.topic.View(func() error {
			cursor.MoveTo(max(cursor.Offset(), c.Start))
			return c.Explain(c.Load(&cursor, c.to, &reader))
		})); err != nil {
			return err
		}
		for offset, r := cursor.Next(); r != nil; offset, r = cursor.Next() {
			c.finder.See(r.Envelope().Key, offset)
			if !r.IsTombstone() || c.age == spec.Never {
				continue
			}
			if due := spec.Later(r.Appended(), c.age); due <= c.now && offset < c.read {
				c.finder.Found.Add(offset)
			} else {
				c.due = min(c.due, max(due, spec.Later(c.now, max(c.age/4, cleaningDelay))))
			}
		}
		cursor.Unload()
	}
	return nil
}

// journalFrom journals the removal of the obsolete offsets from one on, up to the end of
// a segment, so that none is rewritten twice. It returns that end.
func (c *compaction) journalFrom(from int64) (end int64, err error) {
	end = c.to
	if err := c.topic.View(func() error {
		stored := c.Segments()
		if i := slices.IndexFunc(stored, func(s log.Segment) bool { return s.End-from >= offsetsAtOnce }); i >= 0 {
			end = min(end, stored[i].End)
		}
		return nil
	}); err != nil {
		return 0, err
	}
	r := &removal{offsets: c.finder.Found.Slice(from, end)}
	r.Removal = core.Removal{Partition: c.Index(), Examined: c.to, Offsets: r.offsets.AppendBinary(nil)}
	return end, c.topic.View(func() error {
		c.remove(r)
		return nil
	})
}
