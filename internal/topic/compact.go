package topic

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/obsolete"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/segment"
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
func (t *Topic) Compact(ctx context.Context) error { return t.compact(ctx, false) }

// compact in the background keeps a tombstone for a while after the value that it deletes,
// so that a reader which has just been given the value is given the tombstone too.
func (t *Topic) compact(ctx context.Context, background bool) error {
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
		partitions, appended, t.dueSince = t.partitions, t.appended(), spec.Never
		return c.AwaitCheckpoint(ctx) // only records in segments are examined
	})
	if err == nil {
		err = t.removeMoved(ctx, partitions)
	}
	due := int64(spec.Never)
	for _, p := range partitions {
		work := compaction{Partition: p, background: background, due: spec.Never}
		if err == nil {
			err = work.run(ctx)
		}
		due = min(due, work.due)
	}
	if err != nil {
		return err
	}
	return t.View(func() error {
		if due = min(due, t.dueSince); due == spec.Never {
			due = 0
		}
		t.SetCount(spec.CompactedUpTo, appended)
		t.SetCount(spec.TombstonesDue, due)
		t.cleanLater(c.Clock().Wall())
		return nil
	})
}

// compaction is the work on one partition. Its methods are called without the lock.
type compaction struct {
	*Partition
	background bool
	from, to   int64
	finder     *obsolete.Finder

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
		c.now, c.age, c.read = t.Core().Clock().Wall(), t.tombstoneAge(), spec.Never
		if len(t.subscriptions) > 0 {
			c.read = c.readUpTo()
		}
		if t.Count(spec.Repartitionings) > 0 {
			c.age = spec.Never // the key's older records may be in another partition
		}
		return nil
	})
	scratch := t.Core().NewScratch()
	c.finder = obsolete.NewFinder(t.Core().Sizes().Compaction, scratch)
	c.finder.Judge = c.judge
	for more := c.from < c.to; more && err == nil; more = c.finder.NextPass() {
		err = c.each(ctx, c.from, c.to, c.examine)
	}
	if scratch.Discard(); err != nil {
		return err
	}
	return c.removeAll(ctx, &c.finder.Found, c.to)
}

// removeAll removes offsets that were found obsolete among those before examined. The oldest
// go first, so that no crash leaves a record without the tombstone that deleted it.
func (p *Partition) removeAll(ctx context.Context, found *offsets.Set, examined int64) (err error) {
	for at := found.NextPresent(0); at < examined && err == nil; at = found.NextPresent(at) {
		if at, err = p.journalFrom(at, found, examined); err == nil {
			err = p.carryOutRemovals(ctx)
		}
	}
	return err
}

// examine shows the finder a record, and marks one that deletes its key and has been kept long enough.
func (c *compaction) examine(offset int64, r segment.Record) {
	deleted, marked := spec.Expiry(r, 0), false
	if r.IsTombstone() {
		deleted = r.Appended()
	}
	if deleted != spec.Never && c.age != spec.Never {
		due := spec.Later(deleted, c.age)
		if marked = due <= c.now && offset < c.read; !marked {
			c.lookAgain(due)
		}
	}
	c.finder.See(r.Envelope().Key, offset, marked)
}

func (c *compaction) judge(offset int64, replaces bool) {
	if replaces && c.background {
		c.lookAgain(c.now)
	} else {
		c.finder.Found.Add(offset)
	}
}

func (c *compaction) lookAgain(notBefore int64) {
	c.due = min(c.due, max(notBefore, spec.Later(c.now, max(c.age/4, cleaningDelay))))
}

// each visits the records in [from, to). It is called without the lock.
func (p *Partition) each(ctx context.Context, from, to int64, visit func(offset int64, r segment.Record)) error {
	reader := log.Reader{Reuse: true}
	var cursor log.Cursor
	for cursor.MoveTo(from); cursor.Offset() < to; {
		if err := cmp.Or(ctx.Err(), p.topic.View(func() error {
			if cursor.MoveTo(max(cursor.Offset(), p.Start)); cursor.Offset() >= to {
				return nil
			}
			return p.Explain(p.Load(&cursor, to, &reader))
		})); err != nil {
			return err
		}
		for offset, r := cursor.Next(); r != nil; offset, r = cursor.Next() {
			visit(offset, r)
		}
		cursor.Unload()
	}
	return nil
}

// journalFrom journals the removal of the obsolete offsets from one on, up to the end of
// a segment, so that none is rewritten twice. It returns that end.
func (p *Partition) journalFrom(from int64, found *offsets.Set, examined int64) (end int64, err error) {
	end = examined
	if err := p.topic.View(func() error {
		stored := p.Segments()
		if i := slices.IndexFunc(stored, func(s log.Segment) bool { return s.End-from >= offsetsAtOnce }); i >= 0 {
			end = min(end, stored[i].End)
		}
		return nil
	}); err != nil {
		return 0, err
	}
	r := &removal{offsets: found.Slice(from, end)}
	r.Removal = stored.Removal{Partition: p.Index(), Examined: examined, Offsets: r.offsets.AppendBinary(nil)}
	return end, p.topic.View(func() error {
		p.remove(op.Compact, r)
		return nil
	})
}
