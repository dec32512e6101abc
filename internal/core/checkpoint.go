package core

import (
	"context"
	"math"

	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/internal/wire"
)

// checkpointer is the goroutine that moves memory to disk.
type checkpointer struct {
	wake         chan struct{}
	wanted, busy bool
	dirty        []*Entity
	cut          int64       // the journal position of the latest checkpoint
	snapshots    []*Snapshot // that are open, oldest first; their files are not deleted

	begun, finished int64
	sequence        uint64 // of the last entry that the store holds
	waiters         Waitlist
}

// keyBytes is the memory of the keys that await a checkpoint, and as much again for
// storing them.
func (c *Core) keyBytes() int64 {
	return 2 * (c.keys.Bytes() + c.keys.FrozenBytes() + c.budget.keyBytes)
}

// pending measures the work that has piled up for a checkpoint: memory to free, copies
// of a fan-out to write, or journal to replay after a crash.
func (c *Core) pending() int64 {
	copies, journal := c.disk.UnstoredBytes, c.flusher.head-c.checkpoints.cut
	if c.config.Options.MaxDiskBytes == 0 && !c.config.Files.Tight() {
		copies /= 8 // with room to spare, give consumers longer to settle them
		journal -= min(c.crowd()*journalPerEntity, 3*c.sizes.checkpoint)
	}
	return max(c.disk.TailBytes+c.keyBytes(), copies, journal)
}

// A checkpoint costs something for each entity that has changed. So past so many, each lets the
// journal grow by some bytes more before the next.
const manyEntities, journalPerEntity = 1000, 4 << 10

// crowd is how many more entities than those have changed.
func (c *Core) crowd() int64 { return int64(max(len(c.checkpoints.dirty)-manyEntities, 0)) }

// checkpointAt is how much pending work starts a checkpoint.
func (c *Core) checkpointAt() int64 {
	if c.config.Files.Tight() {
		return c.step()
	}
	// Large dedup filters take their memory from here.
	return max(c.sizes.checkpoint-c.budget.filterBytes/3, c.sizes.checkpoint/2)
}

// MemoryFull reports whether publishers must wait: twice a checkpoint's work has piled up, or enough
// keys for one while another is under way, since their batch is made whole in memory.
func (c *Core) MemoryFull() bool { return c.memoryPasses(8) }

// MemoryLow reports whether the broker's own work must wait. That comes sooner, so that it holds no
// publisher back.
func (c *Core) MemoryLow() bool { return c.memoryPasses(6) }

func (c *Core) memoryPasses(eighths int64) bool {
	at := c.checkpointAt() * eighths / 8
	return c.pending() >= 2*at || 2*(c.keys.Bytes()+c.budget.keyBytes) >= at && c.checkpoints.busy
}

// AwaitMemory holds back work that would add to memory while that is low. It expects the lock.
func (c *Core) AwaitMemory(ctx context.Context) error { return c.awaitMemory(ctx, c.MemoryLow) }

// AwaitMemoryToPublish is AwaitMemory for a publisher.
func (c *Core) AwaitMemoryToPublish(ctx context.Context) error {
	return c.awaitMemory(ctx, c.MemoryFull)
}

func (c *Core) awaitMemory(ctx context.Context, short func() bool) error {
	for c.err == nil && short() && !c.config.Options.ReadOnly {
		c.CheckpointSoon()
		if err := c.Wait(ctx, &c.checkpoints.waiters); err != nil {
			return err
		}
	}
	return c.err
}

// CheckpointSoon starts a checkpoint, unless one is under way.
func (c *Core) CheckpointSoon() {
	if !c.checkpoints.busy {
		c.requestCheckpoint()
	}
}

func (c *Core) requestCheckpoint() {
	k := &c.checkpoints
	k.wanted, k.busy = true, true
	Signal(k.wake)
}

// NextCheckpoint is the number of the checkpoint that will hold the current entry.
func (c *Core) NextCheckpoint() int64 { return c.checkpoints.begun + 1 }

// IsCheckpointed reports whether the checkpoint with a number has finished.
func (c *Core) IsCheckpointed(number int64) bool { return number <= c.checkpoints.finished }

// CheckpointedSequence is the number of the last entry that a checkpoint holds.
func (c *Core) CheckpointedSequence() uint64 { return c.checkpoints.sequence }

// AwaitCheckpoint returns once a checkpoint holds everything so far. It expects the lock.
func (c *Core) AwaitCheckpoint(ctx context.Context) error {
	c.requestCheckpoint()
	for goal := c.NextCheckpoint(); !c.IsCheckpointed(goal); {
		if err := c.Wait(ctx, &c.checkpoints.waiters); err != nil {
			return err
		}
	}
	return nil
}

func (c *Core) runCheckpointer() {
	k := &c.checkpoints
	for stopped := false; !stopped; {
		<-k.wake
		c.storing.Lock()
		c.mu.Lock()
		c.reviewBallast()
		stopped = c.err != nil
		if !stopped && k.wanted {
			k.wanted = false
			k.begun++
			c.Fail(c.checkpoint(false))
			k.finished++
			k.busy = k.wanted
			if c.pending() >= c.checkpointAt() {
				c.requestCheckpoint()
			}
			k.waiters.WakeAll()
			c.watchers.WakeAll()
		}
		c.mu.Unlock()
		c.storing.Unlock()
	}
}

// checkpoint stores everything so far and frees the journal behind it. It needs
// c.storing, and lets go of the lock while it writes.
func (c *Core) checkpoint(closing bool) error {
	c.participant.BeforeSeal()
	if _, err := c.Commit(); err != nil {
		return err
	}
	mark, err := c.journal.Cut()
	if err != nil {
		return err
	}
	c.checkpoints.cut = mark.Position
	work := c.budget.takeMaintenance(closing)
	if work.reclaim {
		c.participant.BeforeReclaim()
	}
	saved, err := c.storeState(mark, closing)
	if err != nil {
		return err
	}
	c.checkpoints.waiters.WakeAll() // the memory is free already
	for _, n := range saved {
		if n.Usable() == nil && !c.config.Options.ReadOnly {
			n.owner.AfterCheckpoint()
		}
	}
	if _, err := c.Commit(); err != nil {
		return err
	}
	return c.maintain(work)
}

// storeState writes what has changed, and the mark from which to replay the rest.
// The order is what makes it safe: segment files are synced, then the store takes
// one atomic batch, and only then is anything older deleted or overwritten.
func (c *Core) storeState(mark journal.Mark, closed bool) (saved []*Entity, err error) {
	saved, c.checkpoints.dirty = c.checkpoints.dirty, make([]*Entity, 0, len(c.checkpoints.dirty))
	changes, states := make([]*log.Change, 0, len(saved)), make([]*stored.State, len(saved))
	for i, n := range saved {
		if n.dirty = false; !n.deleted {
			states[i] = n.State()
		}
		for l := range n.owner.Logs {
			changes = append(changes, l.plan())
		}
	}
	root := stored.Root{Mark: mark, NextID: c.nextID, Closed: closed || c.config.Replicated, Format: op.Format, Sequence: c.entry.sequence}
	root.Ceiling, root.Largest = c.budget.ceiling, c.disk.Largest
	c.keys.Set(stored.RootKey, wire.Encode(root.Layout))
	frozen := c.keys.Freeze()
	c.checkpoints.waiters.WakeAll() // there is room for keys again
	if c.config.Replicate != nil {
		if err := c.awaitDurable(context.Background(), c.flusher.head); err != nil {
			return nil, err
		}
	}
	fill := func(b store.Batch) error {
		frozen.WriteTo(b) // first, since its keys are the lower, and a batch in order is cheap to sort
		var encoded []byte
		for i, s := range states {
			if s != nil {
				encoded = wire.Append(encoded[:0], s.Layout)
				b.Set(keys.New(keys.State).Uint(saved[i].id).String(), encoded)
			}
		}
		return c.disk.Write(b, changes)
	}
	if err := c.write(changes, fill, &journal.Latest{Sequence: root.Sequence, Mark: mark}); err != nil {
		return nil, err
	}
	c.keys.Thaw()
	c.checkpoints.sequence = root.Sequence
	return saved, nil
}

// write stores a batch, which fill makes from changes to logs and whatever else. If that is a
// checkpoint, it has the journal record it. It needs c.storing, and lets go of the lock meanwhile.
func (c *Core) write(changes []*log.Change, fill func(store.Batch) error, checkpoint *journal.Latest) error {
	c.mu.EndTurn()
	err := c.config.Store.Write(fill)
	if err == nil && checkpoint != nil && c.journal != nil {
		err = c.journal.Record(*checkpoint)
	}
	storeBytes := c.config.Store.DiskBytes()
	c.mu.Lock()
	if err != nil {
		return err
	}
	c.budget.storeBytes = storeBytes
	for _, change := range changes {
		change.Install()
	}
	return nil
}

// reap deletes the files that nothing names any more. It needs c.storing, and
// lets go of the lock meanwhile.
func (c *Core) reap() {
	var pinned uint64
	for _, s := range c.checkpoints.snapshots {
		pinned = s.nextSegment
	}
	c.mu.EndTurn()
	c.disk.Reap(pinned)
	c.mu.Lock()
	c.budget.unreaped = pinned == 0 && c.disk.Unreaped(math.MaxUint64)
}

// StoreCopy makes a checkpoint of a broker that is being filled without a journal, and
// has not been started. Unless it is the last, it does so only if enough has piled up.
// It takes the lock.
func (c *Core) StoreCopy(last bool) error {
	if !last && c.unstored() < c.sizes.checkpoint {
		return nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.entry.reset()
	if c.failure != nil {
		return c.failure
	}
	_, err := c.storeState(journal.Mark{}, true)
	return err
}
