package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/vfs"
)

// budget keeps the broker from ever meeting a full disk in the middle of a write.
//
// A publish is accepted only while a reserve file is large enough to pay for
// storing all that is in memory, and for the settlements and checkpoints that
// free space afterwards. A write that finds the disk full spends the reserve.
// Publishers then get ErrFull until it can be put back.
type budget struct {
	storeBytes  int64
	waiterBytes int64 // of the messages that wait in memory for a key lock
	filterBytes int64 // of dedup filters

	maintenance maintenance
	garbage     bool  // keys have been deleted since the store was last compacted
	compacted   int64 // the store's size after that compaction
	freesFiles  bool  // a checkpoint would delete a file

	lastTick    int64 // the journal's head at the previous tick
	lastShrink  int64 // the journal's head when the files were last shrunk
	lastReclaim int64 // the journal's head, plus one, when a lack of room last forced a checkpoint
}

// maintenance is what the next checkpoint does besides storing.
type maintenance struct {
	shrink  bool // give back the journal's and the reserve's spare room
	trim    bool // give back the reserve's, if the broker is at rest
	compact bool // compact the whole store
}

func (b *budget) takeMaintenance(closing bool) maintenance {
	m := b.maintenance
	if closing {
		m = maintenance{shrink: true}
	}
	b.maintenance, b.freesFiles, b.garbage = maintenance{}, false, b.garbage && !m.compact
	return m
}

// A Margin is how many steps of room a change must leave. So publishers run out
// first, and what frees room runs out last.
type Margin int64

// The margins.
const (
	ToPublish  Margin = 8
	ToSetAside Margin = 6 // a message for a backoff, a key lock or a dead letter
	ToFire     Margin = 4 // a timer
)

// AddWaiterBytes counts messages that wait in memory for a key lock, and returns their
// total. Any number of them may go to the store in one step, so the disk is kept for them.
func (c *Core) AddWaiterBytes(change int64) int64 {
	c.budget.waiterBytes += change
	return c.budget.waiterBytes
}

// AddFilterBytes counts the memory of dedup filters, and returns how much is left for more.
func (c *Core) AddFilterBytes(change int64) (free int64) {
	c.budget.filterBytes += change
	return c.sizes.Filters - c.budget.filterBytes
}

// unstored is the disk space that a checkpoint would take.
func (c *Core) unstored() int64 {
	return max(c.disk.TailBytes, c.disk.UnstoredBytes) + c.keyBytes() + 2*c.budget.waiterBytes
}

// step is how much piles up between checkpoints while the disk is full.
func (c *Core) step() int64 { return min(c.sizes.checkpoint, 512<<10) }

// spare pays for settlements, checkpoints of them, and one compaction of the store.
// Publishers also leave room to set a segment's messages aside, which frees that segment.
func (c *Core) spare(m Margin) int64 {
	n := int64(m)*c.step() + c.budget.storeBytes
	if m == ToPublish {
		n += min(c.sizes.Segment, c.disk.SegmentBytes/4)
	}
	return n
}

// headroom is what to leave under MaxDiskBytes besides the reserve. A small store can
// double between two measurements, and a large one cannot.
func (c *Core) headroom(m Margin) int64 { return c.spare(m) - max(c.budget.storeBytes-128<<20, 0) }

func (c *Core) diskBytes() int64 {
	if c.config.Options.InMemory {
		return c.config.Files.Used() + c.budget.storeBytes
	}
	return c.config.Files.Used() + c.config.Files.Reserved()
}

// AdmitBytes makes sure of room for n more bytes, in the journal and then at rest,
// with a margin to spare. Otherwise it returns ErrFull.
func (c *Core) AdmitBytes(m Margin, n int64) error {
	if n == 0 {
		return nil
	}
	var short int64
	files, unstored := c.config.Files, c.unstored()
	reserve := c.spare(m) + 2*(unstored+n)
	if have := files.Reserved(); have < reserve && !c.config.Options.InMemory {
		reserve += min(unstored, c.sizes.checkpoint/2) + 64<<10 // so that it grows seldom
		short = reserve - have
	}
	if limit := c.config.Options.MaxDiskBytes; limit > 0 && c.diskBytes()+c.headroom(m)+unstored+short+2*n > limit {
		return fmt.Errorf("%w: %d more bytes would take the broker past its MaxDiskBytes of %d; consume or purge messages, or raise it",
			errs.ErrFull, n, limit)
	}
	if short == 0 {
		return nil
	}
	if err := files.Reserve(reserve); err != nil {
		return fmt.Errorf("cannot set disk space aside for %d more bytes in %s: %w", n, c.config.Dir, Classify(err))
	}
	return nil
}

// admitCopy makes sure that a segment can be copied without spending what
// settlements need. The copy frees space, so it may use the room kept for growth.
func (c *Core) admitCopy(n int64) error {
	if limit := c.config.Options.MaxDiskBytes; limit > 0 && c.diskBytes()+c.unstored()+n > limit {
		return fmt.Errorf("%w: MaxDiskBytes leaves no room to copy %d bytes", errs.ErrFull, n)
	}
	if c.config.Options.InMemory {
		return nil
	}
	// Prove that the room is there, and hand it back for the copy to take.
	files := c.config.Files
	have := files.Reserved()
	return Classify(cmp.Or(files.Reserve(have+n), files.Reserve(have)))
}

// Reclaim starts a checkpoint that frees all the disk it can, unless the last one did
// so and nothing has changed. It reports whether waiting for one might help.
func (c *Core) Reclaim() bool {
	b := &c.budget
	// The store deletes files in its own time, so it may have shrunk with no entry made.
	if b.lastReclaim == c.flusher.head+1 && c.config.Store.DiskBytes() >= b.storeBytes {
		if !c.checkpoints.busy {
			return false
		}
	} else {
		b.lastReclaim, b.maintenance.shrink = c.flusher.head+1, true
		// Short tails that have moved on to segments are garbage too, and show only as growth.
		b.maintenance.compact = (b.garbage || b.storeBytes > b.compacted+b.compacted/4) && b.storeBytes > c.diskBytes()/16
	}
	c.requestCheckpoint()
	return true
}

// AwaitReclaim is Reclaim that waits for the checkpoint, for a caller that has been
// refused room a number of times. It reports whether to try again. It expects the lock.
func (c *Core) AwaitReclaim(ctx context.Context, refusals int) (again bool, err error) {
	if refusals > 2 || !c.Reclaim() {
		return false, nil
	}
	return true, c.AwaitCheckpoint(ctx)
}

// freeIdleDisk starts a checkpoint when that would free disk space, and reports whether
// to look again at the next tick.
func (c *Core) freeIdleDisk() (again bool) {
	b, head := &c.budget, c.flusher.head
	quiet := head == b.lastTick
	b.lastTick = head
	if quiet && head-b.lastShrink >= min(256<<10, c.sizes.checkpoint) {
		b.lastShrink, b.maintenance.shrink = head, true
	}
	if b.freesFiles || b.maintenance.shrink {
		b.maintenance.trim = true
		c.requestCheckpoint()
	}
	return !quiet
}

// maintain frees the disk that a finished checkpoint no longer needs. It needs
// c.storing, and lets go of the lock meanwhile.
func (c *Core) maintain(m maintenance) error {
	c.reap()
	keep := c.sizes.checkpoint + c.sizes.checkpoint/2
	m.shrink = m.shrink || c.config.Files.Tight()
	if m.shrink {
		keep = min(c.sizes.checkpoint, 256<<10)
	}
	c.mu.Unlock()
	err := c.journal.Release(keep)
	if m.compact && err == nil {
		err = c.config.Store.Compact("", store.PrefixEnd(""))
	}
	storeBytes := c.config.Store.DiskBytes()
	c.mu.Lock()
	if m.compact {
		c.budget.compacted = storeBytes
	}
	c.budget.storeBytes = storeBytes
	if err == nil && (m.shrink || m.trim && c.pending() < c.step()) {
		err = c.resizeReserve()
	}
	return err
}

// resizeReserve sizes the reserve for a broker at rest, as far as the disk allows.
func (c *Core) resizeReserve() error {
	if c.config.Options.InMemory || c.config.Options.ReadOnly {
		return nil
	}
	if err := c.config.Files.Reserve(c.spare(ToPublish) + 2*c.unstored()); !errors.Is(err, vfs.ErrNoSpace) {
		return err
	}
	return nil
}

// Usage is what a broker takes of its machine.
type Usage struct {
	DiskBytes   int64
	DiskNeeded  int64 // the files, and what they may grow by even if nothing more is published
	MemoryBytes int64
	Checkpoints int64
	Flushes     FlushTimes
}

// Usage returns what the broker takes now, but for the queues' cache of blocks.
func (c *Core) Usage() Usage {
	b := &c.budget
	return Usage{
		DiskBytes: c.diskBytes(), DiskNeeded: c.diskBytes() + c.headroom(ToPublish) + c.unstored(),
		MemoryBytes: c.disk.TailBytes + c.keys.Bytes() + c.keys.FrozenBytes() + c.sizes.ring +
			b.waiterBytes + b.filterBytes + min(b.storeBytes, c.sizes.StoreCache),
		Checkpoints: c.checkpoints.finished, Flushes: c.flusher.times,
	}
}
