package core

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/turn"
)

// A call takes the lock through View or Change, or takes it with Lock and gives it up
// with Unlock or UnlockAndWait. In between, these let go of it and take it again, so
// whatever was read before them must be checked after: Unlocked, Wait, Yield, CatchUp,
// Log.Load given a reader, Log.Rewrite, every function whose name begins with Await, and
// those of other packages that say so.

// Lock takes the lock.
func (c *Core) Lock() { c.mu.Lock() }

// Unlock commits the entry and lets go of the lock. It returns err, unless the broker
// has failed and err does not say so.
func (c *Core) Unlock(err error) error {
	err = c.commitAfter(err)
	behind := c.journalIsBehind()
	if c.mu.Unlock(); behind {
		c.journal.AwaitWrite()
	}
	return err
}

// endTurn lets go of the lock, for a holder that may have had it long.
func (c *Core) endTurn() {
	behind := c.journalIsBehind()
	if c.mu.EndTurn(); behind {
		c.journal.AwaitWrite()
	}
}

// journalIsBehind reports whether the caller has added to a staging ring that is filling up. It then waits
// for the disk without the lock, and leaves the rest of the ring to publishers.
func (c *Core) journalIsBehind() bool {
	f := &c.flusher
	added := f.head != f.unlockedAt
	f.unlockedAt = f.head
	return added && c.journal.IsBehind()
}

func (c *Core) commitAfter(err error) error {
	if _, failed := c.Commit(); failed != nil && !errors.Is(err, errs.ErrFailed) {
		return failed
	}
	return err
}

// Everything is the journal position that stands for all entries so far.
const Everything = math.MaxInt64

// UnlockAndWait lets go of the lock, and waits until the journal has been flushed up to
// a position. The entry must have been committed.
func (c *Core) UnlockAndWait(ctx context.Context, position int64) error {
	f := &c.flusher
	if position = min(position, f.head); position <= f.flushed || c.config.Options.InMemory {
		c.mu.Unlock()
		return nil
	}
	if err := c.err; err != nil {
		c.mu.Unlock()
		return err
	}
	s := c.sleeper()
	if position <= f.sealed {
		f.current = append(f.current, s)
	} else {
		f.next = append(f.next, s)
		f.queued.Add(1)
		f.request()
	}
	c.mu.Unlock()
	woken, err := s.sleep(ctx)
	if woken {
		c.sleepers.Put(s)
	}
	return err
}

// Unconfirmed turns an error of UnlockAndWait into one for a caller whose change has
// been made. It returns nil for nil.
func Unconfirmed(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: the change was made but is not known to be durable: %w", errs.ErrOutcomeUnknown, err)
}

// View runs fn under the lock, unless the broker has stopped.
func (c *Core) View(fn func() error) error {
	c.mu.Lock()
	if err := c.err; err != nil {
		c.mu.Unlock()
		return err
	}
	err := c.commitAfter(fn())
	c.endTurn()
	return err
}

// Change runs fn under the lock, unless nothing can be changed. If fn succeeds, Change
// returns once everything so far is as durable as the level says.
func (c *Core) Change(ctx context.Context, level spec.Durability, fn func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.mu.Lock()
	err := c.Writable()
	if err == nil {
		err = fn()
	}
	if err == nil {
		_, err = c.Commit()
	}
	if err != nil || level == spec.Written {
		return c.Unlock(err)
	}
	return Unconfirmed(c.UnlockAndWait(ctx, Everything))
}

// Unlocked commits the entry, and runs fn without the lock.
func (c *Core) Unlocked(fn func()) error {
	if _, err := c.Commit(); err != nil {
		return err
	}
	c.endTurn()
	fn()
	c.mu.Lock()
	return nil
}

// Yield lets others have the lock in the middle of long work, and holds that work back
// while a checkpoint frees memory. It expects the lock.
func (c *Core) Yield(ctx context.Context) (err error) {
	if failed := c.Unlocked(func() {
		runtime.Gosched()
		err = ctx.Err()
	}); failed != nil {
		return failed
	}
	if err != nil {
		return err
	}
	return c.AwaitMemory(ctx)
}

// Acquire takes s, unless ctx ends or the broker stops first. The caller does not hold
// the Core's lock.
func (c *Core) Acquire(ctx context.Context, s *turn.Semaphore) error {
	if acquired, err := s.Acquire(ctx, c.Done); acquired || err != nil {
		return err
	}
	return c.Err()
}

// AcquireSoon is Acquire that gives up after a second or two.
func (c *Core) AcquireSoon(ctx context.Context, s *turn.Semaphore) (acquired bool, err error) {
	for i := 0; i < 2 && !acquired && err == nil; i++ {
		if acquired, err = s.Acquire(ctx, c.chime.Next); !acquired && err == nil {
			err = c.Err()
		}
	}
	return acquired, err
}

// Pace has long work on an entity yield the lock now and then. Short work is one entry.
type Pace struct {
	Entity *Entity
	done   spec.Amount
}

// Did counts work, and yields once there has been enough. It expects the lock.
func (p *Pace) Did(work spec.Amount) error {
	if p.done = p.done.Plus(work); p.done.Count < StepsAtOnce && p.done.Bytes < BytesAtOnce {
		return nil
	}
	p.done = spec.Amount{}
	return p.Entity.Yield(context.Background())
}
