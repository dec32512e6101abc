package core

import (
	"cmp"
	"context"
)

// sleeper is a blocked call. Sleepers are pooled by broker, never by package, since a
// channel made in a synctest bubble must stay there.
type sleeper struct {
	wake       chan error
	list       *Waitlist
	prev, next *sleeper
}

func (c *Core) sleeper() *sleeper {
	if s, ok := c.sleepers.Get().(*sleeper); ok {
		return s
	}
	return &sleeper{wake: make(chan error, 1)}
}

// sleep blocks, without the lock, until s is woken or ctx ends.
func (s *sleeper) sleep(ctx context.Context) (woken bool, err error) {
	done := ctx.Done()
	if done == nil {
		return true, <-s.wake
	}
	select {
	case err := <-s.wake:
		return true, err
	case <-done:
		return false, ctx.Err()
	}
}

// Waitlist is the calls that wait for one thing, the longest waiting first.
type Waitlist struct{ first, last *sleeper }

func (l *Waitlist) add(s *sleeper) {
	s.list, s.prev = l, l.last
	if l.last == nil {
		l.first = s
	} else {
		l.last.next = s
	}
	l.last = s
}

func (l *Waitlist) remove(s *sleeper) {
	if s.prev == nil {
		l.first = s.next
	} else {
		s.prev.next = s.next
	}
	if s.next == nil {
		l.last = s.prev
	} else {
		s.next.prev = s.prev
	}
	s.list, s.prev, s.next = nil, nil, nil
}

// Empty reports whether no call waits.
func (l *Waitlist) Empty() bool { return l.first == nil }

// WakeOne wakes the call that has waited longest. There must be one.
func (l *Waitlist) WakeOne() {
	s := l.first
	l.remove(s)
	s.wake <- nil
}

// WakeAll wakes every call.
func (l *Waitlist) WakeAll() {
	for l.first != nil {
		l.WakeOne()
	}
}

// Wait commits the entry, and lets go of the lock until l is woken, ctx ends or the
// broker stops. It expects the lock.
func (c *Core) Wait(ctx context.Context, l *Waitlist) error {
	s := c.sleeper()
	l.add(s)
	if _, failed := c.Commit(); failed != nil || c.err != nil {
		l.WakeAll()
	}
	c.mu.Unlock()
	woken, err := s.sleep(ctx)
	c.mu.Lock()
	if s.list != nil {
		l.remove(s)
	} else if !woken {
		err = cmp.Or(<-s.wake, err)
	}
	c.sleepers.Put(s)
	if c.err != nil {
		return c.err
	}
	return err
}

// Signal wakes the goroutine that reads wake, unless it has been woken already.
func Signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

// AwaitChange returns once the broker's state is no longer the version given, and
// tells the new one. No version is negative. It takes the lock.
func (c *Core) AwaitChange(ctx context.Context, version int64) (current int64, err error) {
	err = c.View(func() (err error) {
		for err == nil {
			if current = c.flusher.head + c.checkpoints.finished; current != version {
				break
			}
			err = c.Wait(ctx, &c.watchers)
		}
		return err
	})
	return current, err
}
