package turn

import (
	"context"
	"runtime"
	"sync/atomic"
)

// Semaphore is a lock that is waited for with a context. Make it with NewSemaphore.
//
// If it always went to its first waiter, as a channel does, a queue of brief holders would last for
// ever, and each would park. So it is free for any to take, and is handed over only once a waiter has
// been woken in vain.
type Semaphore struct {
	held    atomic.Bool
	waiting atomic.Int32
	woken   atomic.Bool // a waiter is on its way to try again
	owed    atomic.Bool
	wake    chan bool // true hands the lock over
}

// NewSemaphore returns one that is free.
func NewSemaphore() *Semaphore { return &Semaphore{wake: make(chan bool, 1)} }

// Acquire takes s, unless ctx ends first, or the channel is closed that until returns. That is called only if
// there is a wait.
func (s *Semaphore) Acquire(ctx context.Context, until func() <-chan struct{}) (acquired bool, err error) {
	if err := ctx.Err(); err != nil {
		return false, err
	}
	if s.held.CompareAndSwap(false, true) {
		return true, nil
	}
	if runtime.Gosched(); s.held.CompareAndSwap(false, true) { // which is cheaper than parking
		return true, nil
	}
	s.waiting.Add(1)
	defer s.waiting.Add(-1)
	for inVain, ends := false, until(); !s.held.CompareAndSwap(false, true); inVain = true {
		if inVain {
			s.owed.Store(true)
		}
		select {
		case handed := <-s.wake:
			if s.woken.Store(false); handed {
				return true, nil
			}
		case <-ctx.Done():
			return false, ctx.Err()
		case <-ends:
			return false, nil
		}
	}
	return true, nil
}

// Release gives s up.
func (s *Semaphore) Release() {
	if s.owed.Load() && s.owed.Swap(false) && s.waiting.Load() > 0 && s.signal(true) {
		return
	}
	if s.held.Store(false); s.waiting.Load() > 0 && s.woken.CompareAndSwap(false, true) {
		s.signal(false)
	}
}

// signal reports false if the last signal has yet to be taken. One that outlasts its waiters is
// there for the next.
func (s *Semaphore) signal(handOver bool) bool {
	select {
	case s.wake <- handOver:
		return true
	default:
		return false
	}
}
