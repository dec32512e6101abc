// Package host is the machine that a broker runs on: its files and its clocks.
// Tests mount a simulated one at a directory, and then use the public API.
package host

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/vfs"
)

// Host is a machine. A zero size means the engine's own choice.
type Host struct {
	FS    vfs.FS
	Clock *Clock

	// Small sizes make checkpoints and new segments happen constantly.
	CheckpointBytes, BlockBytes, SegmentBytes int64

	// NoFastPaths makes every publish plan each message, and every handler take the lock.
	NoFastPaths bool

	// Tap is shown the payload of each journal entry as it is made, under the broker's
	// lock. The entry is not durable yet: after a crash, a sequence number may come
	// again, and its new entry then replaces the old one and all that followed.
	Tap func(payload []byte)
}

var mounts sync.Map // by directory

// Mount makes h the host of dir, spelled exactly so, until unmount is called.
func Mount(dir string, h Host) (unmount func()) {
	mounts.Store(dir, h)
	return func() { mounts.Delete(dir) }
}

// At returns the host of dir.
func At(dir string) Host {
	mounted, _ := mounts.Load(dir)
	h, _ := mounted.(Host)
	if h.FS == nil {
		h.FS = vfs.OS()
	}
	if h.Clock == nil {
		h.Clock = NewClock()
	}
	return h
}

// Clock tells the time in nanoseconds.
type Clock struct {
	origin           time.Time
	skipped, stepped atomic.Int64

	// The system's wall clock is so far ahead of its steady one. That is taken to hold until a steady time.
	ahead, aheadUntil atomic.Int64
	quickest          atomic.Int64 // of the measurements, in nanoseconds
}

// NewClock returns a clock that agrees with the system's.
func NewClock() *Clock {
	c := &Clock{origin: time.Now()}
	c.quickest.Store(int64(100 * time.Nanosecond)) // it falls to what this machine takes at once, and rises slowly
	return c
}

// time.Now reads two of the system's clocks, which is a fifth of a publish. On Linux both run at one rate
// and count nanoseconds, so Wall reads one and adds their difference. It measures that this often, and so
// notices a step that much later. The error is towards the future, and less than a publish takes.
const remeasureAfter = int64(100 * time.Microsecond)

// Wall is the Unix time. It can step either way. It is not before a time.Now that preceded the call.
func (c *Clock) Wall() int64 {
	if runtime.GOOS != "linux" {
		return time.Now().UnixNano() + c.stepped.Load()
	}
	steady := int64(time.Since(c.origin))
	if steady < c.aheadUntil.Load() {
		return steady + c.ahead.Load() + c.stepped.Load()
	}
	now := time.Now()
	took, quickest := int64(now.Sub(c.origin))-steady, c.quickest.Load()
	if c.quickest.Store(min(took, quickest+1)); took <= quickest+quickest/4 && took >= quickest-quickest/4 {
		c.ahead.Store(now.UnixNano() - steady)
		c.aheadUntil.Store(steady + remeasureAfter)
	}
	return now.UnixNano() + c.stepped.Load()
}

// Steady is the time since the clock was made. It never steps.
func (c *Clock) Steady() int64 { return int64(time.Since(c.origin)) + c.skipped.Load() }

// Step moves the wall clock alone, as an operator might.
func (c *Clock) Step(d time.Duration) { c.stepped.Add(int64(d)) }

// Advance lets d pass at once. Blocked calls notice within a second.
func (c *Clock) Advance(d time.Duration) {
	c.skipped.Add(int64(d))
	c.Step(d)
}
