package core

import (
	"context"
	"runtime"
	"time"

	"github.com/millrace/millrace/internal/alarm"
	"github.com/millrace/millrace/internal/spec"
)

// scheduler is the goroutine that does what falls due.
type scheduler struct {
	wake     chan struct{}
	alarms   alarm.Set
	rung     int64    // how many have rung
	hurried  bool     // the last to have rung was
	ringing  bool     // one is, and may have let go of the lock
	stalled  bool     // it is waiting for memory
	catching Waitlist // the callers of CatchUp
}

// Alarms is where alarms are set for the scheduler to ring.
func (c *Core) Alarms() *alarm.Set { return &c.scheduler.alarms }

func (c *Core) anyDue() bool { return !c.refuses && c.scheduler.alarms.AnyDue() }

// HurryOnCatchUp names alarms of n that CatchUp always waits for.
func (n *Entity) HurryOnCatchUp(alarms ...*alarm.Alarm) { n.alarms = append(n.alarms, alarms...) }

// CatchUp waits for the scheduler to do what is due, so that a call which does not block
// sees the present. It makes no change itself. In a flood it waits for the first few
// hundred steps, and while memory is full for one step of each of n's own alarms.
func (n *Entity) CatchUp() {
	c, s := n.core, &n.core.scheduler
	for rung := s.rung; s.ringing && s.rung == rung && c.err == nil; { // it may have read the clock before the caller did
		_ = c.Wait(context.Background(), &s.catching)
	}
	if !c.anyDue() && !s.ringing {
		return
	}
	for _, a := range n.alarms {
		if a.Hurry() { // it rings even while memory is full
			c.checkpoints.waiters.WakeAll() // the scheduler may be among them
		}
	}
	for enough := s.rung + StepsAtOnce; c.isBehind(enough); {
		Signal(s.wake)
		_ = c.Wait(context.Background(), &s.catching) // the caller checks whether the broker has stopped
	}
}

func (c *Core) isBehind(enough int64) bool {
	s := &c.scheduler
	if s.ringing && c.err == nil && (s.rung <= enough || s.hurried) {
		return true
	}
	return c.anyDue() && (s.alarms.NextIsHurried() || !s.stalled && s.rung < enough)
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
	if s.stalled = !s.alarms.NextIsHurried() && c.MemoryLow(); s.stalled {
		s.catching.WakeAll()
		c.CheckpointSoon()
		_ = c.Wait(context.Background(), &c.checkpoints.waiters)
		s.stalled = false
		return
	}
	s.rung, s.ringing, s.hurried = s.rung+1, true, s.alarms.NextIsHurried()
	s.alarms.RingNext()
	s.ringing = false
	s.catching.WakeAll() // they look again once the lock is free
	_ = c.Unlocked(runtime.Gosched)
}

// planSleep returns how long the scheduler may sleep. While any alarm is set it looks
// at the wall clock now and then, in case that has stepped.
func (c *Core) planSleep() time.Duration {
	s := &c.scheduler
	if c.passive {
		return spec.Never
	}
	sleep := s.alarms.PlanSleep()
	switch {
	case sleep == spec.Never:
		return spec.Never
	case c.config.Options.InMemory: // fake time may run for years
		return min(sleep, max(time.Second, sleep/8))
	}
	return min(sleep, time.Second)
}
