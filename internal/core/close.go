package core

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/errs"
)

// workers counts the workers of all Consume calls.
type workers struct {
	running  int
	draining bool
	gone     Waitlist
}

var errDraining = fmt.Errorf("%w: the broker is shutting down", errs.ErrClosed)

// Draining is closed once the broker hands out no more messages. It needs no lock.
func (c *Core) Draining() <-chan struct{} { return c.draining }

// AddWorkers changes the number of workers that Drain waits for. It takes the lock.
func (c *Core) AddWorkers(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.workers.running += n
	if c.workers.running == 0 {
		c.workers.gone.WakeAll()
	}
}

// Drain stops handing out messages, and waits for the workers. It returns only ctx's
// error, since Close reports a failure. It takes the lock.
func (c *Core) Drain(ctx context.Context) (err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.drain(); c.workers.running > 0 && err == nil; {
		err = c.Wait(ctx, &c.workers.gone)
	}
	if c.err != nil {
		return nil
	}
	return err
}

func (c *Core) drain() {
	if !c.workers.draining {
		c.workers.draining = true
		close(c.draining)
	}
	c.participant.Drain()
}

// stop refuses all further calls, and wakes whatever waits.
func (c *Core) stop(reason error) {
	if c.err != nil {
		return
	}
	c.err, c.refuses = reason, true
	c.stopped.Store(&reason)
	close(c.done)
	c.chime.Stop(c.done)
	c.drain()
	for _, l := range []*Waitlist{&c.checkpoints.waiters, &c.scheduler.catching, &c.workers.gone, &c.watchers} {
		l.WakeAll()
	}
	for _, wake := range []chan struct{}{c.flusher.wake, c.scheduler.wake, c.checkpoints.wake} {
		Signal(wake)
	}
}

// Close stops a broker that has been started, makes everything durable, and closes its
// files. Unless the broker has failed, last runs first, under the lock. Close takes the
// lock, and is called once.
func (c *Core) Close(last func()) error {
	c.mu.Lock()
	c.participant.BeforeSeal()
	if c.err == nil {
		last()
	}
	_, _ = c.Commit() // c.failure is read below
	c.stop(errs.ErrClosed)
	c.mu.Unlock()
	c.background.Wait() // the flusher ends with a flush

	c.storing.Lock()
	c.mu.Lock()
	c.flusher.ticker.Stop()
	c.ballast = nil
	if c.failure == nil && !c.config.Options.InMemory && !c.config.Options.ReadOnly {
		c.Fail(c.checkpoint(true))
	}
	failure := c.failure
	c.mu.Unlock()
	err := errors.Join(failure, c.CloseFiles())
	c.storing.Unlock()
	c.writeReports()
	return err
}

// CloseFiles is Close for a broker that was never started.
func (c *Core) CloseFiles() error {
	c.disk.Close()
	if c.journal == nil {
		return nil
	}
	return c.journal.Close()
}
