package core

import (
	"iter"

	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/internal/vfs"
)

// Resume goes on from the checkpoint that has a root.
func (c *Core) Resume(root stored.Root) {
	c.nextID, c.entry.sequence = max(c.nextID, root.NextID), root.Sequence
	c.budget.ceiling, c.disk.Largest = root.Ceiling, root.Largest
	c.entry.reset()
}

// Begin starts a new epoch of the journal with a checkpoint of all that has been
// recovered. So nothing is exposed that was only in the page cache, and no leftover of
// an older epoch can ever pass for an entry.
//
// What recovery has added to the entry becomes the broker's first. That entry is never
// empty, so each run of a broker has a sequence number of its own, and the checkpoint
// of an earlier run is always older.
func (c *Core) Begin(entities iter.Seq[*Entity]) (err error) {
	c.opened = c.entry.sequence
	var logs []*log.Log
	addLogs := func(n *Entity) {
		for l := range n.owner.Logs {
			logs, l.visible = append(logs, &l.Log), l.Next
		}
	}
	for n := range entities {
		addLogs(n)
	}
	for _, n := range c.checkpoints.dirty {
		if n.deleted {
			addLogs(n)
		}
	}
	if err := c.disk.Tidy(logs); err != nil {
		return err
	}
	if _, err := c.config.Files.Stat(c.scratchName()); err == nil {
		_ = c.config.Files.Remove(c.scratchName()) // it only takes room
	}
	c.budget.storeBytes = c.config.Store.DiskBytes()
	c.lowerCeiling()
	var mark journal.Mark
	files := vfs.FS(c.config.Files)
	if c.config.Replicated {
		files = vfs.Discard()
	}
	if c.journal, mark, err = journal.Open(files, c.config.Dir, c.sizes.ring); err != nil {
		return err
	}
	if !c.passive && !c.config.Replicated {
		c.entry.Add(op.Restart)
		c.number(c.entry.finish())
	}
	c.entry.reset()
	if _, err := c.storeState(mark, false); err != nil {
		return err
	}
	if err := c.journal.Begin(mark); err != nil {
		return err
	}
	c.disk.Reap(0)
	if c.config.Replicated {
		if err := journal.Remove(c.config.Files, c.config.Dir); err != nil {
			return err
		}
		if !c.passive {
			c.entry.Add(op.Restart) // after the checkpoint, since it is not replicated yet
		}
	}
	return c.resizeReserve()
}

// Opened is the number of the last entry that Open recovered. It needs no lock.
func (c *Core) Opened() uint64 { return c.opened }

// Abandon drops what recovery has added to the entry, after Begin has failed or in its place.
func (c *Core) Abandon() { c.entry.reset() }

// Start runs the broker's goroutines, and any more that end when Done is closed. It is
// called after Begin, without the lock.
func (c *Core) Start(more ...func()) {
	c.writeReports()
	c.reports.live = true
	for _, run := range append(more, c.runFlusher, c.runScheduler, c.runCheckpointer) {
		c.background.Go(run)
	}
}
