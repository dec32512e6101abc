// Package turn has goroutines take turns, on a processor and at a lock, so that none waits long.
package turn

import (
	"runtime"
	"sync/atomic"
	"time"
)

const (
	shortest = 250 * time.Microsecond
	longest  = 10 * time.Millisecond
)

// Turn is a time on a processor for long background work. Go lets a goroutine run for ten milliseconds
// and more. One that waits behind it may hold the broker's lock, and every call then waits as long.
// The zero value is over.
type Turn struct {
	// MaySleep is for work that never runs in fake time.
	MaySleep bool

	began     time.Time
	length    time.Duration
	waitedFor int64 // the number of the first in line as the last turn ended, if there was one
}

// So many goroutines of the process have joined the line for a Mutex, and have got it.
var joined, served atomic.Int64

// YieldIfOver lets other goroutines run, if the turn is over. The next is as long as they took, so
// that the work is not starved in a busy program, but is cut short while any is in line for a lock.
func (t *Turn) YieldIfOver() {
	took, done := time.Since(t.began), served.Load()
	inLine := joined.Load() > done
	if took < t.length && (took < shortest || !inLine) {
		return
	}
	yielded := time.Now()
	if inLine && t.MaySleep && t.waitedFor == done+1 {
		// The one whose turn it is waits for another processor, and only an idle one takes it from there.
		time.Sleep(shortest / 4)
	} else {
		runtime.Gosched()
	}
	if t.began, t.waitedFor = time.Now(), 0; inLine {
		t.waitedFor = done + 1
	}
	t.length = min(max(t.began.Sub(yielded), shortest), longest)
}
