package turn

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// contend has goroutines count under a lock, and fails if a count is lost. Take may give up.
func contend(t *testing.T, take func(i int) bool, give func(i int)) {
	var wg sync.WaitGroup
	var total int
	var counts [8]int
	for g := range counts {
		wg.Go(func() {
			for i := range 5000 {
				if !take(i) {
					continue
				}
				seen := total
				if i%16 == 0 {
					runtime.Gosched()
				}
				total, counts[g] = seen+1, counts[g]+1
				give(i)
			}
		})
	}
	wg.Wait()
	for _, n := range counts {
		total -= n
	}
	if total != 0 {
		t.Errorf("the count is off by %d", total)
	}
}

func TestMutexExcludes(t *testing.T) {
	var m Mutex
	m.Init()
	contend(t, func(int) bool { m.Lock(); return true }, func(i int) {
		if i%7 == 0 {
			m.EndTurn()
		} else {
			m.Unlock()
		}
	})
}

func never() <-chan struct{} { return nil }

func TestSemaphoreExcludesWhileWaitersGiveUp(t *testing.T) {
	s, closed := NewSemaphore(), make(chan struct{})
	close(closed)
	contend(t, func(i int) bool {
		until := never
		if i%3 == 0 {
			until = func() <-chan struct{} { return closed }
		}
		acquired, _ := s.Acquire(t.Context(), until)
		return acquired
	}, func(int) { s.Release() })
}

func TestASlowHolderInALoopLetsAWaiterIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewSemaphore()
		ctx, stop := context.WithTimeout(t.Context(), 3*time.Second)
		var wg sync.WaitGroup
		wg.Go(func() {
			for acquired, _ := s.Acquire(ctx, never); acquired; acquired, _ = s.Acquire(ctx, never) {
				time.Sleep(time.Second)
				s.Release()
			}
		})
		synctest.Wait()
		if acquired, err := s.Acquire(ctx, never); !acquired {
			t.Error(err)
		}
		stop()
		wg.Wait()
	})
}
