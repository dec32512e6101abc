// Package queue leases messages and settles them. It touches a queue's logs, counters,
// timers and key locks, and the committed offsets of its source. Dead letters leave
// through a Catalog.
//
// Each message of a queue is in exactly one place:
//
//	unread     in a log, at or after its cursor, perhaps in a prefetch window
//	leased     in memory, and held by a consumer
//	returned   in memory, and next in its log
//	withheld   in memory, and passed over for a while (detain.go, pause.go)
//	set aside  in memory: behind the owner of its key's lock, held for its tenant, or deferred (aside.go)
//	parked     a copy in the store, behind the owner of its key's lock
//	delayed    a copy in the store, under a timer
//
// One that is in memory is still unsettled in its log, so after a crash it is simply
// unread. Making a copy settles the original in the same entry.
package queue

import (
	"sync"
	"sync/atomic"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/heap"
	"github.com/millrace/millrace/internal/job"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/window"
	"github.com/millrace/millrace/segment"
)

// Queue hands each message to one consumer at a time.
type Queue struct {
	destination.Destination
	shared *Shared

	logs       []*priorityLog // in the order in which they were made
	byIndex    map[int]*priorityLog
	levels     []*level // the highest priority first
	firstLevel int      // no level before this index has anything to hand out
	spareLanes int      // that can be bound, or are
	unbound    []*lane

	tenants       map[string]*tenant
	noTenant      tenant
	limitsTenants bool
	resting       heap.Heap[*tenant] // by the steady clock
	restAlarm     core.Alarm
	pausedKeys    map[spec.Scope]*[]*message

	deferred                  spec.Amount
	backoffs, letters         heap.Heap[*deferral]
	backoffAlarm, letterAlarm core.Alarm
	unpinAlarm                core.Alarm
	stallAlarm                core.Alarm

	running     map[string]*message // by ID, the jobs that are in flight
	jobsAlarm   core.Alarm
	jobFilter   job.Filter
	filterAlarm core.Alarm
	jobsPass    job.Pass

	copiedAt int64 // the checkpoint that will store the last copy it made of a message
	locks    keyLocks
	withheld withheld

	leased     spec.Amount
	deadlines  heap.Heap[*message] // of the leases that have one, by the steady clock
	leaseAlarm core.Alarm

	window        atomic.Pointer[prefetch]
	allowsWindows bool
	cooldown      window.Cooldown

	receivers  core.Waitlist
	waking     bool // a receiver has been woken, and will wake the next
	publishers core.Waitlist
	line       []uint64 // the tickets of the publishers that wait for room, the oldest first

	overLimit  bool // its limit was lowered, and it has yet to drop the excess
	dropping   bool
	dropAlarm  core.Alarm
	warnedDisk bool

	source  source
	purging *core.Semaphore

	loading sync.Mutex // held by the receiver that is reading a block
}

// New makes n a queue.
func New(n *core.Entity, shared *Shared) *Queue {
	q, c := &Queue{shared: shared, purging: core.NewSemaphore()}, n.Core()
	q.Init(n, q)
	q.byIndex, q.tenants, q.noTenant.queue = map[int]*priorityLog{}, map[string]*tenant{}, q
	q.pausedKeys, q.running = map[spec.Scope]*[]*message{}, map[string]*message{}
	q.restAlarm.InitSteady(c, q.endRests)
	q.backoffAlarm.Init(c, q.endBackoffs)
	q.letterAlarm.Init(c, q.sendLetters)
	q.filterAlarm.Init(c, q.buildJobFilter)
	q.unpinAlarm.Init(c, q.unpinRest)
	q.jobsAlarm.Init(c, q.forgetJobs)
	q.leaseAlarm.InitSteady(c, q.timeOutLease)
	q.dropAlarm.Init(c, func(int64) { q.dropOverflow() })
	q.stallAlarm.Init(c, func(int64) { q.listAll() })
	q.withheld.keepOrder.InitSteady(c, func(int64) { q.Wake() })
	q.initSource()
	n.HurryOnCatchUp(&q.leaseAlarm, &q.backoffAlarm, &q.restAlarm)
	return q
}

// Configure implements core.Owner.
func (q *Queue) Configure(*spec.Spec) {
	for _, l := range q.logs {
		l.Shape = q.shape(l.Index())
	}
	q.limitsTenants = q.Spec().PerTenant != spec.TenantLimits{}
	q.allowsWindows = q.Core().FastPaths() && windowsHandle(q.Spec())
}

// Redeclared applies a spec that the application has just declared to the messages.
func (q *Queue) Redeclared(old *spec.Spec) {
	q.Destination.Redeclared(old)
	q.source.starvedAt = spec.Never
	q.Review()
	if ttl := q.Spec().TTL; ttl != 0 && (old.TTL == 0 || ttl < old.TTL) {
		q.sweepAll()
	}
	if q.Spec().PerTenant != old.PerTenant {
		q.reviewTenants()
	}
	if q.reviewJobFilter(0); q.Spec().TrackIDs && !old.TrackIDs && q.Count(spec.Length) > 0 {
		q.SetCount(spec.Untracked, 1)
	}
	if q.Spec().KeepFinished != old.KeepFinished && q.Count(spec.JobsDue) != 0 {
		q.jobsAlarm.Set(0)
	}
	q.Wake()
}

// Destroy lets go of a queue whose entity has been removed.
func (q *Queue) Destroy() {
	q.Destination.Destroy()
	q.forgetMessages(true)
	q.jobFilter.Drop(q.jobs())
	delete(q.shared.wasteful, q)
	for _, a := range []*core.Alarm{
		&q.leaseAlarm, &q.withheld.keepOrder, &q.dropAlarm, &q.source.alarm,
		&q.restAlarm, &q.backoffAlarm, &q.letterAlarm, &q.stallAlarm, &q.jobsAlarm, &q.filterAlarm, &q.unpinAlarm,
	} {
		a.Stop()
	}
}

// TakesWholeBatches reports whether q has only settings under which it appends any batch
// for one lane as it is.
func (q *Queue) TakesWholeBatches() bool {
	s := q.Spec()
	return s.SetsOnly(spec.Spec{
		Durability: s.Durability, Codec: s.Codec, Topics: s.Topics, From: s.From, Filter: s.Filter, Overflow: s.Overflow,
		Retry: s.Retry, Fallback: s.Fallback, DeadLetterKey: s.DeadLetterKey, AckTimeout: s.AckTimeout, OrderByKey: s.OrderByKey,
		PerTenant: s.PerTenant,
	})
}

// Place implements destination.Rules.
func (q *Queue) Place(r segment.Record, priority uint8, _ int) *core.Log {
	var n *lane
	if r.HasOnly(^uint16(segment.FlagTenant)) && !q.Spec().OrderByKey {
		n = q.laneFor(priority, "")
	} else {
		e := r.Envelope()
		if n = q.laneFor(priority, e.Tenant); e.Key != "" && q.Spec().OrderByKey {
			n = n.laneForKey(e.Key)
		}
	}
	l := n.main
	if q.Spec().TTL != 0 || r.HasTTL() || l.stretch.due != 0 {
		l.watchExpiry(l.End(), r)
	}
	return &l.Log
}

// Backlog implements destination.Rules.
func (q *Queue) Backlog() int64 {
	const overhead = 32 // so that empty bodies count too
	ready := q.ready()
	return ready.Bytes + overhead*ready.Count
}

// Blocked implements destination.Rules.
func (q *Queue) Blocked() bool { return q.Core().IsFlushed(q.Required()) && q.readyLog() == nil }

// Wake wakes the receiver that has waited longest, if there may be work for it. One is
// woken at a time, so a burst wakes only as many as it can keep busy.
func (q *Queue) Wake() {
	if !q.receivers.Empty() || q.hasSource() {
		q.wake()
	}
}

func (q *Queue) wake() {
	if !q.receivers.Empty() && !q.waking && !q.IsWhollyPaused() && (q.readyLog() != nil || q.canFeed()) {
		q.waking = true
		q.receivers.WakeOne()
	}
	if q.hasSource() {
		q.feedSoon()
	}
}

// WakeAll makes every receiver and publisher that waits look again.
func (q *Queue) WakeAll() {
	q.receivers.WakeAll()
	q.publishers.WakeAll()
}

// RoomFreed implements destination.Rules.
func (q *Queue) RoomFreed() {
	q.publishers.WakeAll()
	if q.hasSource() {
		q.Wake()
	}
}

func (q *Queue) held() spec.Amount {
	return spec.Amount{Count: q.Count(spec.Length), Bytes: q.Count(spec.Bytes)}
}

func (q *Queue) delayed() spec.Amount {
	return spec.Amount{Count: q.Count(spec.Delayed), Bytes: q.Count(spec.DelayedBytes)}.Plus(q.deferred)
}

// ready is the messages that are neither delayed nor leased.
func (q *Queue) ready() spec.Amount { return q.held().Minus(q.delayed()).Minus(q.leased) }

// addHeld journals a change to what the queue holds in the store.
func (q *Queue) addHeld(change spec.Amount) {
	q.Add(spec.Length, change.Count)
	q.Add(spec.Bytes, change.Bytes)
}

// CountDelayed implements destination.Rules.
func (q *Queue) CountDelayed(change spec.Amount) { q.addHeld(change) }
