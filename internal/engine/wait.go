package engine

import (
	"cmp"
	"context"
	"runtime"
)

// sleeper is a blocked call. Sleepers are pooled by engine, never by package,
// since a channel made in a synctest bubble must stay there.
type sleeper struct {
	wake       chan error
	list       *waitlist
	prev, next *sleeper
}

func (e *Engine) sleeper() *sleeper {
	if s, ok := e.sleepers.Get().(*sleeper); ok {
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

// waitlist is the calls that wait for one thing, the longest waiting first.
type waitlist struct{ first, last *sleeper }

func (l *waitlist) add(s *sleeper) {
	s.list, s.prev = l, l.last
	if l.last == nil {
		l.first = s
	} else {
		l.last.next = s
	}
	l.last = s
}

func (l *waitlist) remove(s *sleeper) {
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

func (l *waitlist) wakeOne() {
	s := l.first
	l.remove(s)
	s.wake <- nil
}

func (l *waitlist) wakeAll() {
	for l.first != nil {
		l.wakeOne()
	}
}

// wait lets go of the lock until l is woken, ctx ends or the engine stops.
func (e *Engine) wait(ctx context.Context, l *waitlist) error {
	s := e.sleeper()
	l.add(s)
	if e.commit() != nil || e.err != nil {
		l.wakeAll()
	}
	e.mu.Unlock()
	woken, err := s.sleep(ctx)
	e.mu.Lock()
	if s.list != nil {
		l.remove(s)
	} else if !woken {
		err = cmp.Or(<-s.wake, err)
	}
	e.sleepers.Put(s)
	if e.err != nil {
		return e.err
	}
	return err
}

// breathe lets others have the lock in the middle of long work, and holds that
// work back while a checkpoint catches up with it.
func (e *Engine) breathe(ctx context.Context) error {
	if err := e.commit(); err != nil {
		return err
	}
	e.mu.Unlock()
	runtime.Gosched()
	err := ctx.Err()
	e.mu.Lock()
	if err != nil {
		return err
	}
	return e.awaitMemory(ctx)
}

// nudge wakes the goroutine that reads c, if it is not already awake.
func nudge(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// acquire takes a semaphore of one. It is called without the lock.
func (e *Engine) acquire(ctx context.Context, semaphore chan<- struct{}) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case semaphore <- struct{}{}:
		return nil
	default:
		// A channel hands over to its first waiter, so a queue of brief holders would last
		// for ever, and each would park. Yielding before joining it lets it drain.
		runtime.Gosched()
	}
	select {
	case semaphore <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-e.done:
		return e.Err()
	}
}
