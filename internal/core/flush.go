package core

import (
	"cmp"
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/spec"
)

// tickInterval bounds how long an entry that nobody waits for stays unflushed.
const tickInterval = 500 * time.Millisecond

// flusher syncs the journal for all who wait, in one goroutine. Callers never
// sync for themselves, so a stalled disk cannot keep them past their context.
type flusher struct {
	wake    chan struct{}
	wanted  bool
	ticker  *time.Timer
	ticking bool

	head       int64 // the end of the last entry
	unlockedAt int64 // the head when journalIsBehind last looked
	sealed     int64 // what the flush under way covers
	flushed    int64

	current []*sleeper   // wait for the flush under way
	next    []*sleeper   // wait for the one after
	queued  atomic.Int64 // the length of next
	hidden  []*Log       // have records that the next flush will show
	showing []logEnd     // have records that the flush under way will show

	ended    sync.Cond // is broadcast after each flush, and on a failure
	outgoing *Feed     // the entries that Config.Replicate has yet to be given

	times       FlushTimes
	lastTook    time.Duration // by the last flush, up to a millisecond
	lastArrived int           // the callers that began to wait during it
}

type logEnd struct {
	log *Log
	end int64
}

func (f *flusher) request() {
	if !f.wanted {
		f.wanted = true
		Signal(f.wake)
	}
}

// Head is the journal position at which the last entry ends.
func (c *Core) Head() int64 { return c.flusher.head }

// EntryPosition is a journal position inside the entry that is being made.
func (c *Core) EntryPosition() int64 { return c.journal.Head() + 1 }

// IsFlushed reports whether the journal would survive power loss up to a position.
func (c *Core) IsFlushed(position int64) bool { return position <= c.flusher.flushed }

// RequestFlush starts a flush that covers a position, unless one has been started.
func (c *Core) RequestFlush(position int64) {
	if position > c.flusher.sealed {
		c.flusher.request()
	}
}

// HidesRecords reports whether any log has records that wait for a flush.
func (c *Core) HidesRecords() bool { return len(c.flusher.hidden)+len(c.flusher.showing) > 0 }

// Sync returns once everything so far would survive power loss. It takes the lock.
func (c *Core) Sync(ctx context.Context) error {
	if c.config.Options.ReadOnly {
		return c.Err()
	}
	return c.Change(ctx, spec.Synced, func() error { return nil })
}

// AwaitFlush commits the entry, and waits until the journal has been flushed up to a
// position. It expects the lock.
func (c *Core) AwaitFlush(ctx context.Context, position int64) error {
	if _, err := c.Commit(); err != nil || c.IsFlushed(position) {
		return err
	}
	defer c.mu.Lock()
	return c.UnlockAndWait(ctx, position)
}

func (c *Core) runFlusher() {
	f := &c.flusher
	var woken []*sleeper
	for stopped := false; !stopped; {
		<-f.wake
		c.gatherWaiters(len(woken) + f.lastArrived)
		c.mu.Lock()
		stopped = c.err != nil
		err := c.flush()
		woken, f.current = f.current, woken[:0]
		c.mu.Unlock()
		for _, s := range woken {
			s.wake <- err
		}
	}
}

// gatherWaiters gives the callers that the last flush woke a moment to come back.
// Otherwise steady publishers fall into two camps that take turns, and each flush
// serves half of them. It yields and does not sleep, since no timer is that fine.
// It is called without the lock.
func (c *Core) gatherWaiters(expected int) {
	f := &c.flusher
	if expected < 2 {
		return
	}
	deadline := c.Clock().Steady() + int64(f.lastTook/2)
	for f.queued.Load() < int64(expected) && c.Clock().Steady() < deadline {
		runtime.Gosched()
	}
}

// flush syncs the journal, without the lock, and shows what that made durable.
func (c *Core) flush() error {
	f := &c.flusher
	c.participant.BeforeSeal()
	_, _ = c.Commit() // c.failure is read below
	f.wanted, f.current, f.next = false, f.next, f.current
	f.queued.Store(0)
	if c.failure != nil || f.head <= f.flushed {
		return c.failure
	}
	for _, l := range f.hidden {
		l.hidden, f.showing = false, append(f.showing, logEnd{l, l.Next})
	}
	f.hidden = f.hidden[:0]
	position, err := c.journal.Seal()
	if err == nil {
		f.sealed = position
		began := time.Now()
		err = c.makeDurable(position)
		took := time.Since(began)
		f.times.add(took)
		f.lastTook, f.lastArrived = min(took, time.Millisecond), len(f.next)
	}
	if c.Fail(err); c.failure != nil {
		return c.failure
	}
	f.flushed = position
	f.ended.Broadcast()
	for _, s := range f.showing {
		s.log.Show(s.end)
	}
	f.showing = f.showing[:0]
	return nil
}

// makeDurable syncs the journal up to a position, or has the entries so far replicated. It
// lets go of the lock meanwhile.
func (c *Core) makeDurable(position int64) error {
	feed := c.flusher.outgoing
	if feed == nil {
		c.mu.Unlock()
		defer c.mu.Lock()
		return c.journal.Flush(position)
	}
	batch := feed.cut(len(feed.pending))
	c.mu.Unlock()
	err := c.config.Replicate(batch)
	c.mu.Lock()
	if err != nil {
		c.Abort(err)
	}
	return nil
}

// awaitDurable waits until the journal has been flushed up to a position. Unlike AwaitFlush it
// goes on waiting while the broker closes, for the flusher's last flush.
func (c *Core) awaitDurable(ctx context.Context, position int64) error {
	f := &c.flusher
	defer context.AfterFunc(ctx, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		f.ended.Broadcast()
	})()
	for !c.IsFlushed(position) {
		if err := cmp.Or(c.failure, ctx.Err()); err != nil {
			return err
		}
		c.RequestFlush(position)
		f.ended.Wait()
	}
	return nil
}

// tick runs a while after a commit, and again until the broker is at rest.
func (c *Core) tick() {
	c.mu.Lock()
	defer c.mu.Unlock()
	f := &c.flusher
	if c.err != nil {
		return
	}
	if f.head > f.flushed {
		f.request()
	}
	f.ticking = c.freeIdleDisk()
	if f.ticking {
		f.ticker.Reset(tickInterval)
	}
}

// FlushBounds are the upper bounds of the buckets of FlushTimes.
var FlushBounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond,
	25 * time.Millisecond, 100 * time.Millisecond, time.Second,
}

// FlushTimes is a histogram of how long flushes took.
type FlushTimes struct {
	Count  int64
	Total  time.Duration
	Within [len(FlushBounds)]int64 // cumulative
}

func (t *FlushTimes) add(took time.Duration) {
	t.Count, t.Total = t.Count+1, t.Total+took
	for i, bound := range FlushBounds {
		if took <= bound {
			t.Within[i]++
		}
	}
}
