package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/vfs"
)

// budget keeps the broker from ever meeting a full disk in the middle of a write.
//
// A publish is accepted only while a reserve file is large enough to pay for
// storing all that is in memory, and for the settlements and checkpoints that
// free space afterwards. A write that finds the disk full spends the reserve.
// Publishers then get ErrFull until it can be put back. Work that only moves messages may
// borrow from the reserve, and waits when it may not. No settlement needs room for a message.
type budget struct {
	storeBytes  int64
	waiterBytes int64 // of the messages that wait in memory
	filterBytes int64 // of dedup filters
	keyBytes    int64 // of what owners will add to the keys when they are saved

	// ceiling is MaxDiskBytes, unless that has been lowered below what the broker needs. It
	// then comes down as the backlog does, so that work which frees room can go on.
	ceiling int64

	maintenance    maintenance
	reclaiming     bool  // the checkpoint under way is to free all the disk that it can
	garbage        bool  // keys have been deleted since the store was last compacted
	compacted      int64 // the store's size after that compaction
	unreaped       bool  // the last checkpoint failed to delete a file
	compactAfter   int64 // the steady time before which work that polls for room does not compact it again
	owesCompaction bool
	freesFiles     bool // a checkpoint would delete a file

	lastTick    int64 // the journal's head at the previous tick
	lastShrink  int64 // the journal's head when the files were last shrunk
	lastReclaim int64 // the journal's head, plus one, when a lack of room last forced a checkpoint
}

// maintenance is what the next checkpoint does besides storing.
type maintenance struct {
	shrink  bool // give back the journal's and the reserve's spare room
	trim    bool // give back the reserve's, if the broker is at rest
	compact bool // compact the whole store
	reclaim bool // copy segments down even where that frees little
}

func (b *budget) takeMaintenance(closing bool) maintenance {
	m := b.maintenance
	if closing {
		m = maintenance{shrink: true}
	}
	b.reclaiming = m.reclaim
	b.maintenance, b.freesFiles, b.garbage = maintenance{}, false, b.garbage && !m.compact
	return m
}

// A Margin is how many steps of room a change must leave. So publishers run out
// first, and what frees room runs out last.
type Margin int64

// The margins.
const (
	ToPublish Margin = 8
	ToMove    Margin = 6 // a message within the broker, or a transaction that consumes some
	ToFree    Margin = 3 // a move that frees as much as it takes, or that a consumer is waiting for
)

// AddWaiterBytes counts the memory of messages that wait, and returns their total.
func (c *Core) AddWaiterBytes(change int64) int64 {
	c.budget.waiterBytes += change
	return c.budget.waiterBytes
}

// AddKeyBytes counts what an owner holds in memory, and adds to DerivedKeys by the time that it is saved.
func (c *Core) AddKeyBytes(change int64) { c.budget.keyBytes += change }

// NoteRecord tells the budget of a message that is stored outside any log. Publishers leave room
// to move the largest.
func (c *Core) NoteRecord(bytes int) { c.disk.Largest = max(c.disk.Largest, int64(bytes)) }

// AddFilterBytes counts the memory of dedup filters, and returns how much is left for more.
func (c *Core) AddFilterBytes(change int64) (free int64) {
	c.budget.filterBytes += change
	return c.sizes.Filters - c.budget.filterBytes
}

// unstored is the disk space that a checkpoint would take. A message that waits in memory takes
// a few bytes of it.
func (c *Core) unstored() int64 {
	return max(c.disk.TailBytes, c.disk.UnstoredBytes) + c.keyBytes() + c.budget.waiterBytes/8
}

// step is how much piles up between checkpoints while the disk is full.
func (c *Core) step() int64 { return min(c.sizes.checkpoint, 512<<10) }

// spare pays for settlements, checkpoints of them, and one compaction of the store.
// Publishers also leave room to move a segment's messages, which frees that segment.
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

// needs returns the reserve that n more bytes call for, and by how much they would pass the limit
// on the disk.
func (c *Core) needs(m Margin, n int64) (reserve, excess int64) {
	files, unstored, limit := c.config.Files, c.unstored(), c.config.Options.MaxDiskBytes
	if m == ToMove { // what can wait leaves room to move the largest message
		n = max(n, c.disk.Largest)
	}
	if m != ToPublish {
		reserve = c.spare(m) + 2*(unstored+n)
		excess = c.diskBytes() - files.Reserved() + reserve + vfs.Leeway - c.budget.ceiling
		if m == ToMove {
			excess += c.headroom(m)
		}
	} else {
		reserve = c.spare(m) + 2*(unstored+max(n, c.disk.Largest))
		if files.Reserved() < reserve && !c.config.Options.InMemory {
			reserve += min(unstored, c.sizes.checkpoint/2) + 64<<10 // so that it grows seldom
			excess = reserve - files.Reserved()
		}
		excess += c.diskBytes() + c.headroom(m) + unstored + 2*n - limit
	}
	if limit == 0 {
		excess = 0
	}
	return reserve, excess
}

func (c *Core) growReserve(to int64) error {
	if c.config.Files.Reserved() >= to || c.config.Options.InMemory {
		return nil
	}
	return c.config.Files.Reserve(to)
}

// AdmitBytes makes sure of room for n more bytes, in the journal and then at rest,
// with a margin to spare. Otherwise it returns ErrFull.
func (c *Core) AdmitBytes(m Margin, n int64) error {
	if n == 0 {
		return nil
	}
	reserve, excess := c.needs(m, n)
	if excess > 0 {
		return fmt.Errorf("%w: %d more bytes would take the broker past its MaxDiskBytes of %d; consume or purge messages, or raise it",
			errs.ErrFull, n, c.config.Options.MaxDiskBytes)
	}
	if err := c.growReserve(reserve); err != nil {
		return fmt.Errorf("cannot set disk space aside for %d more bytes in %s: %w", n, c.config.Dir, Classify(err))
	}
	return nil
}

// HasRoom is AdmitBytes for a caller that has no use for the reason.
func (c *Core) HasRoom(m Margin, n int64) bool {
	reserve, excess := c.needs(m, n)
	return excess <= 0 && c.growReserve(reserve) == nil
}

// HasRoomToCopy reports whether a message may be copied to the store to save memory. That is never
// needed, so it must leave room to move the largest message.
func (c *Core) HasRoomToCopy(n int64) bool { return c.HasRoom(ToMove, n+c.disk.Largest) }

// Shortfall is how much disk space must be freed, at most, for a publish of n bytes.
func (c *Core) Shortfall(n int64) int64 {
	reserve, excess := c.needs(ToPublish, n)
	return max(excess, reserve-c.config.Files.Reserved())
}

// Tight reports whether the disk has been found full since the reserve last grew. It needs no lock.
func (c *Core) Tight() bool { return c.config.Files.Tight() }

// Drained reports whether a destination that holds so many bytes is as good as empty.
func (c *Core) Drained(bytes int64) bool { return bytes < c.step()/2 }

// lowerCeiling brings the ceiling down to what the broker needs now, but not below MaxDiskBytes.
func (c *Core) lowerCeiling() {
	b, limit := &c.budget, c.config.Options.MaxDiskBytes
	c.disk.Largest = min(c.disk.Largest, 16*(c.disk.SegmentBytes+c.disk.UnstoredBytes+b.storeBytes)) // it may be compressed
	if limit > 0 {
		needed := c.diskBytes() - c.config.Files.Reserved() + 2*(c.spare(ToPublish)+c.unstored()+c.disk.Largest)
		limit = max(limit, min(cmp.Or(b.ceiling, needed), needed))
	}
	b.ceiling = limit
	c.config.Files.Limit(limit)
}

// admitCopy makes sure that a segment can be copied without spending what
// settlements need. The copy frees space, so it may use the room kept for growth.
func (c *Core) admitCopy(n int64) error {
	if limit := c.budget.ceiling; limit > 0 && c.diskBytes()-c.config.Files.Reserved()+2*(c.unstored()+c.step())+n > limit {
		return fmt.Errorf("%w: MaxDiskBytes leaves no room to copy %d bytes", errs.ErrFull, n)
	}
	if c.config.Options.InMemory {
		return nil
	}
	// Prove that the room is there, and hand it back for the copy to take.
	files := c.config.Files
	have := files.Reserved()
	return Classify(cmp.Or(c.growReserve(c.spare(ToFree)+n), files.Reserve(have)))
}

// Reclaim starts a checkpoint that frees all the disk it can, unless the last one did
// so and nothing has changed. It reports whether waiting for one might help. It is for work that
// polls for room, so it compacts the store for a tenth of the time at most.
func (c *Core) Reclaim() bool { return c.reclaim(c.Clock().Steady() >= c.budget.compactAfter) }

func (c *Core) reclaim(mayCompact bool) bool {
	b := &c.budget
	mayCompact = mayCompact && !c.hasImage() // which would keep the old files
	// The store deletes files in its own time, so it may have shrunk with no entry made.
	if b.lastReclaim == c.flusher.head+1 && c.config.Store.DiskBytes() >= b.storeBytes && !b.unreaped && (!b.owesCompaction || !mayCompact) {
		if !c.checkpoints.busy {
			return false
		}
	} else {
		b.lastReclaim, b.maintenance.shrink, b.maintenance.reclaim = c.flusher.head+1, true, true
		// Short tails that have moved on to segments are garbage too, and show only as growth.
		worthwhile := (b.garbage || b.storeBytes > b.compacted+b.compacted/4) && b.storeBytes > c.diskBytes()/16
		b.maintenance.compact, b.owesCompaction = worthwhile && (mayCompact || b.maintenance.compact), worthwhile && !mayCompact
	}
	c.requestCheckpoint()
	return true
}

// Reclaiming reports whether the checkpoint under way is to free all the disk that it can.
func (c *Core) Reclaiming() bool { return c.budget.reclaiming }

// AwaitReclaim is Reclaim that waits for the checkpoint, for a caller that has been
// refused room a number of times. It reports whether to try again. It expects the lock.
func (c *Core) AwaitReclaim(ctx context.Context, refusals int) (again bool, err error) {
	if refusals > 2 || !c.reclaim(true) {
		return false, nil
	}
	return true, c.AwaitCheckpoint(ctx)
}

// freeIdleDisk starts a checkpoint when that would free disk space, and reports whether
// to look again at the next tick.
func (c *Core) freeIdleDisk() (again bool) {
	b, head := &c.budget, c.flusher.head
	quiet := head == b.lastTick
	if b.lastTick = head; quiet {
		c.ballast = nil
	}
	if quiet && head-b.lastShrink >= min(256<<10, c.sizes.checkpoint) {
		b.lastShrink, b.maintenance.shrink = head, true
	}
	if b.freesFiles || b.maintenance.shrink {
		b.maintenance.trim = true
		c.requestCheckpoint()
	}
	overLimit := b.ceiling > c.config.Options.MaxDiskBytes
	return !quiet || overLimit && (c.Reclaim() || b.owesCompaction)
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
	c.mu.EndTurn()
	began := c.Clock().Steady()
	err := c.journal.Release(keep)
	if m.compact && err == nil {
		err = c.config.Store.Compact("", store.PrefixEnd(""))
	}
	storeBytes := c.config.Store.DiskBytes()
	c.mu.Lock()
	if m.compact {
		now := c.Clock().Steady()
		c.budget.compacted, c.budget.compactAfter = storeBytes, now+min(9*(now-began), int64(time.Minute))
	}
	c.budget.storeBytes = storeBytes
	c.lowerCeiling()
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
	files, want := c.config.Files, c.spare(ToPublish)+2*(c.unstored()+c.disk.Largest)
	err := files.Reserve(want)
	if errors.Is(err, vfs.ErrNoSpace) { // take what there is, before another program does
		for more := (want - files.Reserved()) / 2; more >= vfs.Leeway/4; more /= 2 {
			_ = files.Reserve(files.Reserved() + more)
		}
		err = files.Reserve(want) // which leaves the disk marked as tight
	}
	if errors.Is(err, vfs.ErrNoSpace) {
		return nil
	}
	return err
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
		MemoryBytes: c.disk.TailBytes + c.keys.Bytes() + c.keys.FrozenBytes() + c.sizes.ring + int64(len(c.ballast)) +
			b.waiterBytes + b.filterBytes + min(b.storeBytes, c.sizes.StoreCache),
		Checkpoints: c.checkpoints.finished, Flushes: c.flusher.times,
	}
}
