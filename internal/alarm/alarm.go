// Package alarm keeps track of what work falls due when. It has no goroutine, and its owner's lock
// guards it.
package alarm

import (
	"time"

	"github.com/millrace/millrace/internal/heap"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/spec"
)

// Set is the alarms of one broker. Those that are due take turns, so a flood in one entity does not
// hold up another's.
type Set struct {
	clock        *host.Clock
	wake         func()
	wall, steady timeline

	due    heap.Heap[*Alarm] // in the order in which they fell due
	joined int64             // how many have ever joined due
}

// NewSet returns one that calls wake when an alarm is set for a time before PlanSleep's.
func NewSet(clock *host.Clock, wake func()) Set { return Set{clock: clock, wake: wake} }

// timeline is the alarms that wait for a time on one clock.
type timeline struct {
	alarms      heap.Heap[*Alarm]
	idle        int   // of those, the ones that have nothing to do
	sleepsUntil int64 // the time on this clock at which the scheduler will next wake
}

// Alarm is work to do at a time. Its function is called under the lock, does a bounded
// amount, and sets the alarm again if there is more. An alarm never rings in a broker
// that is read-only or a follower.
type Alarm struct {
	set      *Set
	timeline *timeline
	ring     func(now int64)
	node     heap.Node[*Alarm]
	isDue    bool
	isIdle   bool
}

// Init readies an alarm on the wall clock, whose time ring is given.
func (a *Alarm) Init(s *Set, ring func(now int64)) {
	a.set, a.timeline, a.ring, a.node.Value = s, &s.wall, ring, a
}

// InitSteady is Init for an alarm that is set by the steady clock, so that no step of
// the wall clock rings it early.
func (a *Alarm) InitSteady(s *Set, ring func(now int64)) {
	a.Init(s, ring)
	a.timeline = &s.steady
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
		a.set.wake()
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
		a.set.due.Remove(&a.node)
	} else {
		a.timeline.alarms.Remove(&a.node)
	}
	a.isDue = false
}

// hurried is the place in line of an alarm that a caller is waiting for.
const hurried = 0

// Hurry makes the alarm the next to ring, if it is due, and reports whether it is.
func (a *Alarm) Hurry() bool {
	if a.isDue {
		a.set.due.Set(&a.node, hurried)
	}
	return a.isDue
}

// AnyDue lines up the alarms whose time has come, and reports whether there are any.
func (s *Set) AnyDue() bool {
	if !s.steady.isEmpty() {
		s.lineUp(&s.steady, s.clock.Steady())
	}
	if !s.wall.isEmpty() {
		s.lineUp(&s.wall, s.clock.Wall())
	}
	return s.due.Min() != nil
}

func (s *Set) lineUp(t *timeline, now int64) {
	for first := t.alarms.Min(); first != nil && first.Key() <= now; first = t.alarms.Min() {
		first.Value.Stop()
		s.joined++
		first.Value.isDue = true
		s.due.Set(first, s.joined)
	}
}

// NextIsHurried reports whether the first alarm that is due has been hurried. There must be one.
func (s *Set) NextIsHurried() bool { return s.due.Min().Key() == hurried }

// RingNext rings the first alarm that is due.
func (s *Set) RingNext() {
	first := s.due.Min().Value
	first.Stop()
	first.ring(s.clock.Wall())
}

// PlanSleep returns how long it is until an alarm falls due, or spec.Never.
func (s *Set) PlanSleep() time.Duration {
	return min(s.wall.planSleep(s.clock.Wall()), s.steady.planSleep(s.clock.Steady()))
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
