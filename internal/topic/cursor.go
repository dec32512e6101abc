package topic

import (
	"errors"

	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// Cursor is a subscription's place in one partition: the offset that it has committed,
// and the one that it reads next.
type Cursor struct {
	log.Cursor
	sub       *Subscription
	partition *Partition
	owner     CursorOwner
	committed int64

	missedFrom, missedTo int64 // the gap that was last reported
}

// CursorOwner is whoever reads through a cursor.
type CursorOwner interface {
	// Wake is called when the partition has new records.
	Wake()

	// CloseWindow is called before records are removed that the cursor has yet to pass.
	CloseWindow()
}

// MaxLoadedCursors bounds the blocks that one reader keeps between turns.
const MaxLoadedCursors = 16

// Partition is what c reads.
func (c *Cursor) Partition() *Partition { return c.partition }

// Owner is what the subscriber attached to c.
func (c *Cursor) Owner() CursorOwner { return c.owner }

// Committed is the offset at which c would begin after a restart.
func (c *Cursor) Committed() int64 { return c.committed }

// Unread reports whether the partition shows more than c has read.
func (c *Cursor) Unread() bool { return c.Offset() < c.partition.Visible() }

// Ready reports whether c can give records now, without reading the disk.
func (c *Cursor) Ready() bool {
	p := c.partition
	if c.Offset() < p.Start {
		return false
	}
	if !c.Loaded() {
		p.Fill(&c.Cursor, p.Visible())
	}
	return c.Loaded()
}

// NeedsRead reports whether Load would read the disk.
func (c *Cursor) NeedsRead() bool {
	return !c.Loaded() && c.partition.Start <= c.Offset() && c.Offset() < c.partition.storedEnd()
}

// Prefetch reads that block without the lock. It is for one caller of a subscription at a time, who
// keeps no record, since the block overwrites one that has been used up.
func (c *Cursor) Prefetch() {
	p, sub := c.partition, c.sub
	r := sub.spare
	if sub.spare = nil; r == nil || sub.spareFor.Loaded() {
		r = &log.Reader{Reuse: true}
	}
	if p.Load(&c.Cursor, p.Visible(), r) == nil && c.Offset()+c.Left() < p.storedEnd() { // Load meets the same error
		sub.spare, sub.spareFor = r, c
	}
}

// AllowsWindow reports whether c gives each record of its block as it is, and its commits change
// nothing else.
func (c *Cursor) AllowsWindow() bool {
	return c.sub.topic.allowsWindows && c.sub.filter == nil && len(c.partition.removals) == 0
}

// closeWindows is called before records are removed that lie before an offset.
func (p *Partition) closeWindows(before int64) {
	for _, sub := range p.topic.subscriptions {
		if c := sub.cursors[p.Index()]; c.Offset() < before {
			c.owner.CloseWindow()
		}
	}
}

// Load readies c, as core.Log.Load does. It passes over what was removed or is damaged,
// and returns that as an error.
func (c *Cursor) Load(r *log.Reader) error {
	p, reader := c.partition, c.sub.reader
	if c.missedFrom <= c.Offset() && c.Offset() < c.missedTo {
		c.MoveTo(c.missedTo) // it was reported before a rewind
	}
	if from := c.Offset(); from < p.Start {
		gap := p.Gap(from)
		if from < c.missedFrom {
			gap.End = c.missedFrom
		}
		c.MoveTo(gap.End)
		if from != c.missedTo {
			c.missedFrom = from
		}
		c.missedTo = max(c.missedTo, gap.End)
		reader.Add(spec.Missed, gap.End-from)
		return gap
	}
	if c.Loaded() || !c.Unread() {
		return nil
	}
	err := p.Load(&c.Cursor, p.Visible(), r)
	if damage, ok := errors.AsType[*log.Damage](err); ok && !reader.Deleted() {
		end := min(damage.End, p.Visible())
		p.GiveUp(c.Offset(), end)
		reader.Add(spec.Damaged, end-c.Offset())
		c.MoveTo(end)
	}
	return p.Explain(err)
}

// Next returns the next record of the loaded block that the reader wants, or nil.
func (c *Cursor) Next() (int64, segment.Record) {
	for sub := c.sub; c.Offset() >= c.partition.Start; {
		offset, r := c.Cursor.Next()
		if r == nil || sub.filter == nil && !r.HasTTL() && len(c.partition.removals) == 0 {
			return offset, r
		}
		if !matches(sub.filter, r) || c.partition.removals.has(offset) {
			continue
		}
		if r.HasTTL() && (!sub.keepExpired || sub.topic.Spec().Compact) {
			r = sub.topic.present(r, sub.topic.Spec().Compact)
		}
		if r != nil {
			return offset, r
		}
	}
	return 0, nil
}

// SetCommitted journals the committed offset. Retention is left to the caller.
func (c *Cursor) SetCommitted(offset int64) {
	reader := c.sub.reader
	reader.Core().Entry().Add4(op.Commit, int64(reader.ID()), int64(c.partition.ID), offset, offset-c.committed)
	c.committed = offset
	reader.Touch()
}

// Commit moves the committed offset forward, and never back.
func (c *Cursor) Commit(offset int64) {
	if offset > c.committed {
		c.SetCommitted(offset)
		c.partition.afterCommit()
	}
}

// Rewind reads again from the committed offset.
func (c *Cursor) Rewind() {
	c.MoveTo(c.committed)
	c.sub.idle = false
}

// SeekTo moves the committed offset either way, and reads on from there.
func (c *Cursor) SeekTo(offset int64) {
	c.SetCommitted(offset)
	c.Rewind()
	c.partition.afterCommit()
}
