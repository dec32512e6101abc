package engine

import (
	"context"

	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/wire"
)

// checkpointer is the goroutine that moves memory to disk.
type checkpointer struct {
	wake         chan struct{}
	wanted, busy bool
	dirty        []*Entity
	cut          int64 // the journal position of the latest one
	pins         int   // backups under way; no file is deleted while there are any

	begun, finished int64
	waiters         waitlist
}

// meta is the root of a checkpoint.
type meta struct {
	mark   journal.Mark
	nextID uint64
	closed bool // nothing follows the mark
}

func (m *meta) layout(c *wire.Codec) {
	m.mark.Layout(c)
	wire.Int(c, &m.nextID)
	wire.Bool(c, &m.closed)
}

// touch notes that the next checkpoint must store n.
func (n *Entity) touch() {
	if !n.dirty {
		n.dirty = true
		n.e.checkpoints.dirty = append(n.e.checkpoints.dirty, n)
	}
}

// keyBytes is the memory of the keys that await a checkpoint, and as much again for
// storing them.
func (e *Engine) keyBytes() int64 { return 2 * (e.kv.Bytes() + e.kv.FrozenBytes()) }

// unstored is the disk space that a checkpoint would take. Messages that wait in line
// count as keys, which any number of them may become in one step.
func (e *Engine) unstored() int64 {
	return max(e.disk.TailBytes, e.disk.UnstoredBytes) + e.keyBytes() + 2*e.stock.lineBytes
}

// pending measures the work that has piled up for a checkpoint: memory to free, copies
// of a fan-out to write, or journal to replay after a crash.
func (e *Engine) pending() int64 {
	copies := e.disk.UnstoredBytes
	if e.opts.MaxDiskBytes == 0 && !e.fs.Tight() {
		copies /= 8 // with room to spare, give consumers longer to settle them
	}
	return max(e.disk.TailBytes+e.keyBytes(), copies, e.flusher.head-e.checkpoints.cut)
}

// crowded reports whether twice a checkpoint's work has piled up, or enough keys for
// one: their batch is made whole in memory.
func (e *Engine) crowded() bool {
	at := e.checkpointAt()
	return e.pending() >= 2*at || 2*e.kv.Bytes() >= at && e.checkpoints.busy
}

// awaitMemory holds back a call that would add to memory while too much is there.
func (e *Engine) awaitMemory(ctx context.Context) error {
	for e.err == nil && e.crowded() && !e.opts.ReadOnly {
		if !e.checkpoints.busy {
			e.requestCheckpoint()
		}
		if err := e.wait(ctx, &e.checkpoints.waiters); err != nil {
			return err
		}
	}
	return e.err
}

func (e *Engine) requestCheckpoint() {
	c := &e.checkpoints
	c.wanted, c.busy = true, true
	nudge(c.wake)
}

// awaitCheckpoint returns once a checkpoint holds everything so far.
func (e *Engine) awaitCheckpoint(ctx context.Context) error {
	c := &e.checkpoints
	e.requestCheckpoint()
	for goal := c.begun + 1; c.finished < goal; {
		if err := e.wait(ctx, &c.waiters); err != nil {
			return err
		}
	}
	return nil
}

func (e *Engine) runCheckpointer() {
	c := &e.checkpoints
	for stopped := false; !stopped; {
		<-c.wake
		e.storing.Lock()
		e.mu.Lock()
		stopped = e.err != nil
		if !stopped && c.wanted {
			c.wanted = false
			c.begun++
			e.fail(e.checkpoint(false))
			c.finished++
			c.busy = c.wanted
			if e.pending() >= e.checkpointAt() {
				e.requestCheckpoint()
			}
			c.waiters.wakeAll()
			e.watchers.wakeAll()
		}
		e.mu.Unlock()
		e.storing.Unlock()
	}
}

// checkpoint stores everything so far and frees the journal behind it. It needs
// e.storing, and lets go of the lock while it writes.
func (e *Engine) checkpoint(closing bool) error {
	e.closeOffers()
	if err := e.commit(); err != nil {
		return err
	}
	mark, err := e.journal.Cut()
	if err != nil {
		return err
	}
	e.checkpoints.cut = mark.Position
	chores := e.space.takeChores(closing)
	stored, sparse, err := e.storeState(meta{mark, e.nextID, closing})
	if err != nil {
		return err
	}
	for _, n := range stored {
		if n.topic != nil && e.err == nil && !n.deleted {
			n.topic.afterCheckpoint()
		}
	}
	if err := e.commit(); err != nil {
		return err
	}
	e.checkpoints.waiters.wakeAll() // the memory is free already
	if err := e.rewriteSparse(sparse); err != nil {
		return err
	}
	return e.giveBack(chores)
}

// storeState writes what has changed, and the mark from which to replay the rest.
// The order is what makes it safe: segment files are synced, then the store takes
// one atomic batch, and only then is anything older deleted or overwritten.
func (e *Engine) storeState(m meta) (stored []*Entity, sparse []sparseSegment, err error) {
	var changes []*log.Change
	stored, e.checkpoints.dirty = e.checkpoints.dirty, nil
	for _, n := range stored {
		n.dirty = false
		if !n.deleted {
			e.kv.Set(keys.New(keys.State).Uint(n.id).String(), n.save())
		}
		for s := range n.streams {
			changes = append(changes, s.plan())
			if s.lane != nil && !n.deleted {
				s.lane.unpin()
				sparse = s.lane.appendSparse(sparse)
			}
		}
	}
	e.kv.Set(keys.New(keys.Meta).String(), wire.Encode(m.layout))
	frozen := e.kv.Freeze()
	e.checkpoints.waiters.wakeAll() // there is room for keys again
	if err := e.write(changes, frozen.WriteTo); err != nil {
		return nil, nil, err
	}
	e.kv.Thaw()
	return stored, sparse, nil
}

// write stores changes to logs, and then whatever more adds, in one batch. It
// needs e.storing, and lets go of the lock meanwhile.
func (e *Engine) write(changes []*log.Change, more func(store.Batch)) error {
	e.mu.Unlock()
	err := e.store.Write(func(b store.Batch) error {
		err := e.disk.Write(b, changes)
		if err == nil && more != nil {
			more(b)
		}
		return err
	})
	storeBytes := e.store.DiskBytes()
	e.mu.Lock()
	if err != nil {
		return err
	}
	e.space.storeBytes = storeBytes
	for _, c := range changes {
		c.Install()
	}
	return nil
}

// reap deletes the files that nothing names any more. It needs e.storing, and
// lets go of the lock meanwhile.
func (e *Engine) reap() {
	if e.checkpoints.pins == 0 {
		e.mu.Unlock()
		e.disk.Reap()
		e.mu.Lock()
	}
}
