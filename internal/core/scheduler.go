package core

import (
	"context"
	"runtime"
	"time"

	"github.com/millrace/millrace/internal/heap"
	"github.com/millrace/millrace/internal/spec"
)

// scheduler is the goroutine that does what falls due. Alarms that are due take turns,
// so a flood in one entity does not hold up another's.
type scheduler struct {
	wake         chan struct{}
	wall, steady timeline

	due      heap.Heap[*Alarm] // in the order in which they fell due
	joined   int64             // how many have ever joined due
	rung     int64             // how many have rung
	stalled  bool              // it is waiting for memory
	catching Waitlist          // the callers of CatchUp
}

// timeline is the alarms that wait for a time on one clock.
type timeline struct {
	alarms      heap.Heap[*Alarm]
	idle        int   // of those, the ones that have nothing to do
	sleepsUntil int64 // the time on this clock at which the scheduler will next wake
}

// Alarm is work to do at a time. Its function runs under the lock, does a bounded
// amount, and sets the alarm again if there is more. An alarm never rings in a broker
// that is read-only or a follower.
type Alarm struct {
	scheduler *scheduler
	timeline  *timeline
	ring      func(now int64)
	node      heap.Node[*Alarm]
	isDue     bool
	isIdle    bool
}

// Init readies an alarm on the wall clock, whose time ring is given.
func (a *Alarm) Init(c *Core, ring func(now int64)) {
	a.scheduler, a.timeline, a.ring, a.node.Value = &c.scheduler, &c.scheduler.wall, ring, a
}

// InitSteady is Init for an alarm that is set by the steady clock, so that no step of
// the wall clock rings it early.
func (a *Alarm) InitSteady(c *Core, ring func(now int64)) {
	a.Init(c, ring)
	a.timeline = &c.scheduler.steady
}

// Set makes the alarm ring no later than at. Zero means at once.
func (a *Alarm) Set(at int64) {
	a.endIdle()
	if a.node.Queued() && (a.isDue || a.node.Key() <= at) || at == spec.Never {
		return
	}
	a.timeline.alarms.Set(&a.node, at)
	if at < a.timeline.sleepsUntil {
		a.timeline.sleepsUntil = at
		Signal(a.scheduler.wake)
	}
}

// Idle is a cheaper Stop, for an alarm that is likely to be set again at once. It may still
// ring, but nothing looks at the clock for its sake.
func (a *Alarm) Idle() {
	if a.node.Queued() && !a.isDue && !a.isIdle {
		a.isIdle = true
		a.timeline.idle++
	}
}

func (a *Alarm) endIdle() {
	if a.isIdle {
		a.isIdle = false
		a.timeline.idle--
	}
}

func (t *timeline) isEmpty() bool { return t.alarms.Len() == t.idle }

// IsSet reports whether the alarm has yet to ring.
func (a *Alarm) IsSet() bool { return a.node.Queued() }

// Stop keeps the alarm from ringing, until it is set again.
func (a *Alarm) Stop() {
	if a.endIdle(); a.isDue {
		a.scheduler.due.Remove(&a.node)
	} else {
		a.timeline.alarms.Remove(&a.node)
	}
	a.isDue = false
}

// anyDue lines up the alarms whose time has come, and reports whether there are any.
func (c *Core) anyDue() bool {
	s := &c.scheduler
	if c.refuses {
		return false
	}
	if !s.steady.isEmpty() {
		s.lineUp(&s.steady, c.Clock().Steady())
	}
	if !s.wall.isEmpty() {
		s.lineUp(&s.wall, c.Clock().Wall())
	}
	return s.due.Min() != nil
}

func (s *scheduler) lineUp(t *timeline, now int64) {
	for first := t.alarms.Min(); first != nil && first.Key() <= now; first = t.alarms.Min() {
		first.Value.Stop()
		s.joined++
		first.Value.isDue = true
		s.due.Set(first, s.joined)
	}
}

// hurried is the place in the scheduler's line of an alarm that a caller is waiting for.
// Such an alarm rings next, even while memory is full.
const hurried = 0

// HurryOnCatchUp names alarms of n that CatchUp always waits for.
func (n *Entity) HurryOnCatchUp(alarms ...*Alarm) { n.alarms = append(n.alarms, alarms...) }

// CatchUp waits for the scheduler to do what is due, so that a call which does not block
// sees the present. It makes no change itself. In a flood it waits for the first few
// hundred steps, and while memory is full for one step of each of n's own alarms.
func (n *Entity) CatchUp() {
	c, s := n.core, &n.core.scheduler
	if !c.anyDue() {
		return
	}
	for _, a := range n.alarms {
		if a.isDue {
			s.due.Set(&a.node, hurried)
			c.checkpoints.waiters.WakeAll() // the scheduler may be among them
		}
	}
	for enough := s.rung + StepsAtOnce; c.anyDue() && (s.due.Min().Key() == hurried || !s.stalled && s.rung < enough); {
		Signal(s.wake)
		_ = c.Wait(context.Background(), &s.catching) // the caller checks whether the broker has stopped
	}
}

func (c *Core) runScheduler() {
	s := &c.scheduler
	timer := time.NewTimer(time.Hour)
	defer timer.Stop()
	for {
		c.mu.Lock()
		for c.anyDue() {
			c.ringOne()
		}
		s.catching.WakeAll()
		stopped := c.err != nil
		if sleep := c.planSleep(); sleep == spec.Never {
			timer.Stop()
		} else {
			timer.Reset(sleep)
		}
		c.mu.Unlock()
		if stopped {
			return
		}
		select {
		case <-timer.C:
		case <-s.wake:
		}
	}
}

// ringOne rings the first alarm that is due and lets others have the lock, or waits for
// memory. After an error the broker has stopped, so nothing more is due.
func (c *Core) ringOne() {
	s := &c.scheduler
	s.catching.WakeAll() // they look again once the lock is free
	first := s.due.Min()
	if s.stalled = first.Key() != hurried && c.MemoryLow(); s.stalled {
		c.CheckpointSoon()
		_ = c.Wait(context.Background(), &c.checkpoints.waiters)
		s.stalled = false
		return
	}
	first.Value.Stop()
	s.rung++
	first.Value.ring(c.Clock().Wall())
	_ = c.Unlocked(runtime.Gosched)
}

// planSleep returns how long the scheduler may sleep. While any alarm is set it looks
// at the wall clock now and then, in case that has stepped.
func (c *Core) planSleep() time.Duration {
	s := &c.scheduler
	if c.passive {
		return spec.Never
	}
	sleep := min(s.wall.planSleep(c.Clock().Wall()), s.steady.planSleep(c.Clock().Steady()))
	switch {
	case sleep == spec.Never:
		return spec.Never
	case c.config.Options.InMemory: // fake time may run for years
		return min(sleep, max(time.Second, sleep/8))
	}
	return min(sleep, time.Second)
}

func (t *timeline) planSleep(now int64) time.Duration {
	first := t.alarms.Min()
	for ; first != nil && first.Value.isIdle; first = t.alarms.Min() {
		first.Value.Stop()
	}
	if first == nil {
		t.sleepsUntil = spec.Never
		return spec.Never
	}
	t.sleepsUntil = first.Key()
	return time.Duration(first.Key() - now)
}
