package core

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/op"
)

// Feed gathers a broker's entries for another copy of it.
type Feed struct {
	core        *Core
	limit       int
	pending     op.Batch
	spare       op.Batch // memory for pending after the next cut
	interrupted bool     // entries have been left out, and Take has yet to say so
}

// NewFeed returns a feed that begins with the next entry. Past limit bytes it forgets what it holds.
func (c *Core) NewFeed(limit int) *Feed {
	f := &Feed{core: c, limit: limit}
	c.feeds = append(c.feeds, f)
	return f
}

// HasFeeds reports whether entries go to another copy, which may take them up to any one.
func (c *Core) HasFeeds() bool { return len(c.feeds) > 0 }

func (f *Feed) add(payload []byte) {
	if len(f.pending) > f.limit {
		f.interrupt()
	}
	if !f.interrupted {
		f.pending = f.pending.Append(f.core.Clock().Wall(), payload)
	}
}

func (f *Feed) interrupt() { f.pending, f.interrupted = nil, true }

// cut takes the first n bytes out of the feed.
func (f *Feed) cut(n int) op.Batch {
	taken, rest := f.pending[:n], f.pending[n:]
	if f.spare == nil {
		f.spare = make(op.Batch, 0, max(len(rest), min(n+n/4, 1<<20)))
	}
	f.pending, f.spare = append(f.spare, rest...), nil
	return taken
}

// Reuse gives the feed memory for later entries. It is for the goroutine that calls Take.
func (f *Feed) Reuse(b op.Batch) { f.spare = b[:0] }

var errInterrupted = fmt.Errorf("%w: the feed has left entries out; take a snapshot", errs.ErrGap)

// Await returns once Take has something to give or to report. It takes the lock.
func (f *Feed) Await(ctx context.Context) (err error) {
	c := f.core
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(f.pending) == 0 && !f.interrupted && err == nil {
		err = c.Wait(ctx, &c.watchers)
	}
	if len(f.pending) > 0 && c.failure == nil {
		return nil
	}
	return err
}

// Take flushes the journal, and returns the entries so far, which may be none. After Close it
// gives the last of them, and then ErrClosed. It is for one goroutine, and takes the lock.
func (f *Feed) Take(ctx context.Context) (op.Batch, error) {
	c := f.core
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.participant.BeforeSeal()
		_, _ = c.Commit() // c.failure is read below
	}
	n := len(f.pending)
	switch err := c.awaitDurable(ctx, c.flusher.head); {
	case err != nil:
		return nil, err
	case f.interrupted:
		f.interrupted = false
		return nil, errInterrupted
	case n == 0:
		return nil, c.err
	}
	return f.cut(n), nil
}

// Len is how many bytes the feed holds. It takes the lock.
func (f *Feed) Len() int {
	f.core.mu.Lock()
	defer f.core.mu.Unlock()
	return len(f.pending)
}

// Close stops gathering. It takes the lock.
func (f *Feed) Close() {
	c := f.core
	c.mu.Lock()
	defer c.mu.Unlock()
	c.feeds, f.pending = slices.DeleteFunc(c.feeds, func(o *Feed) bool { return o == f }), nil
}
