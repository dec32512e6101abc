package turn

import (
	"runtime"
	"sync"
	"sync/atomic"
)

// Mutex is a lock for calls that hold it for a fraction of a microsecond. Two processors that take
// turns at that pace spend most of their time passing cache lines. So a call that finds it held backs
// off, which lets the holder make several, and only then queues.
//
// Those that have queued get the lock in order, each within a turn of the one before. A sync.Mutex
// alone, held so briefly by a few busy goroutines, can pass a waiter over for tens of milliseconds.
// Make one with Init.
type Mutex struct {
	held     sync.Mutex
	queued   atomic.Int32
	reserved atomic.Bool   // for the first in line
	unlocks  int           // since the first in line last got it
	first    chan struct{} // held by the first in line
}

// unlocksPerTurn makes a turn about a quarter of a millisecond. Ending one costs a wake-up.
const unlocksPerTurn = 512

// Init readies m.
func (m *Mutex) Init() { m.first = make(chan struct{}, 1) }

// Lock takes the lock.
func (m *Mutex) Lock() {
	if m.reserved.Load() || !m.held.TryLock() {
		m.backOff()
	}
}

func (m *Mutex) backOff() {
	for try := 0; try < 4 && !m.reserved.Load(); try++ {
		_ = spin()
		if !m.reserved.Load() && m.held.TryLock() {
			return
		}
	}
	m.queued.Add(1)
	joined.Add(1)
	m.first <- struct{}{}
	m.held.Lock()
	served.Add(1)
	m.queued.Add(-1)
	m.reserved.Store(false)
	m.unlocks = 0
	<-m.first
}

// spin waits for a microsecond or two. It counts, since a test's clock may stand still, and each step needs
// the one before, so that the time does not depend on where the linker puts the loop.
//
//go:noinline
func spin() (x uint64) {
	for range 1000 {
		x = x*x + 3
	}
	return x
}

// Unlock lets go of the lock.
func (m *Mutex) Unlock() {
	if m.queued.Load() > 0 {
		if m.unlocks++; m.unlocks >= unlocksPerTurn {
			m.reserved.Store(true)
		}
	}
	m.held.Unlock()
}

// EndTurn is Unlock for a holder that has had the lock for long, or goes on to work for long. A goroutine
// that an unlock wakes is put next on the same processor, so it also yields that.
func (m *Mutex) EndTurn() {
	if m.queued.Load() == 0 {
		m.held.Unlock()
		return
	}
	m.reserved.Store(true)
	m.held.Unlock()
	runtime.Gosched()
}
