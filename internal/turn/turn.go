// Package turn has goroutines take turns, on a processor and at a lock, so that none waits long.
package turn

import (
	"runtime"
	"time"
)

const (
	shortest = 250 * time.Microsecond
	longest  = 10 * time.Millisecond
)

// Turn is a time on a processor for long background work. Go lets a goroutine run for ten milliseconds
// and more. One that waits behind it may hold the broker's lock, and every call then waits as long.
// The zero value is over.
type Turn struct{ ends time.Time }

// YieldIfOver lets other goroutines run, if the turn is over. The next is as long as they took, so
// that the work is not starved in a busy program.
func (t *Turn) YieldIfOver() {
	if time.Until(t.ends) > 0 {
		return
	}
	began := time.Now()
	runtime.Gosched()
	now := time.Now()
	t.ends = now.Add(min(max(now.Sub(began), shortest), longest))
}
