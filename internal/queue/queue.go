// Package queue leases the messages of a backlog, and settles them: it decides what becomes of each.
// It touches a queue's messages only through its backlog and its jobs, and besides those the committed
// offsets of its source. Dead letters leave through a Catalog.
package queue

import (
	"sync/atomic"

	"github.com/millrace/millrace/internal/alarm"
	"github.com/millrace/millrace/internal/backlog"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/heap"
	"github.com/millrace/millrace/internal/job"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/turn"
	"github.com/millrace/millrace/internal/window"
)

// Queue hands each message to one consumer at a time. With thousands of queues each call misses the
// processor's cache, so here and in what it embeds the fields that every call reads lie together.
type Queue struct {
	// These seldom change, and fill the cache line that handlers read without the lock.
	window        atomic.Pointer[prefetch]
	shared        *Shared
	allowsWindows bool
	sourced       bool                        // its spec names a source
	running       map[string]*backlog.Message // by ID, the jobs that are in flight
	detained      backlog.List                // withheld until the quarantine admits them
	_             [8]byte

	cooldown   window.Cooldown
	receivers  core.Waitlist
	waking     bool // a receiver has been woken, and will wake the next
	publishers core.Waitlist
	deadlines  heap.Heap[*backlog.Message] // of the leases that have one, by the steady clock
	leaseAlarm alarm.Alarm

	backlog.Backlog

	keepOrder alarm.Alarm // see keepOrderFor
	line      []uint64    // the tickets of the publishers that wait for room, the oldest first

	overLimit bool // its limit was lowered, and it has yet to drop the excess
	dropping  bool
	dropAlarm alarm.Alarm

	followers   map[string]*backlog.List // with the ID of one that is running, which wait for that to end
	goneRuns    int                      // of the running, those that have been cancelled or replaced
	jobsAlarm   alarm.Alarm
	jobs        *job.Jobs
	filterAlarm alarm.Alarm

	source  source
	purging *turn.Semaphore
}

// New makes n a queue.
func New(n *core.Entity, shared *Shared) *Queue {
	q, c := &Queue{shared: shared, jobs: job.New(n, &shared.jobs), purging: turn.NewSemaphore()}, n.Core()
	q.Init(n, q, &shared.Common)
	q.filterAlarm.Init(c.Alarms(), q.buildJobFilter)
	q.jobsAlarm.Init(c.Alarms(), q.forgetJobs)
	q.leaseAlarm.InitSteady(c.Alarms(), q.timeOutLease)
	q.dropAlarm.Init(c.Alarms(), func(int64) { q.dropOverflow() })
	q.keepOrder.InitSteady(c.Alarms(), func(int64) { q.Wake() })
	q.initSource()
	n.HurryOnCatchUp(&q.leaseAlarm)
	return q
}

// Configure implements core.Owner.
func (q *Queue) Configure(old *spec.Spec) {
	q.Backlog.Configure(old)
	q.allowsWindows, q.sourced = q.Core().FastPaths() && windowsHandle(q.Spec()), len(q.Spec().Topics) > 0
}

// Redeclared applies a spec that the application has just declared to the messages.
func (q *Queue) Redeclared(old *spec.Spec) {
	q.Backlog.Redeclared(old)
	q.source.starvedAt = spec.Never
	q.Review()
	if q.reviewJobFilter(0); q.Spec().TrackIDs && !old.TrackIDs && q.Count(spec.Length) > 0 {
		q.SetCount(spec.Untracked, 1)
	}
	if q.Spec().KeepFinished < 0 && old.KeepFinished >= 0 {
		q.jobs.ForgetHistory()
	}
	if q.Spec().KeepFinished != old.KeepFinished && q.Count(spec.JobsDue) != 0 {
		q.jobsAlarm.Set(0)
	}
	q.Wake()
}

// Destroy lets go of a queue whose entity has been removed.
func (q *Queue) Destroy() {
	for m := range q.InFlight {
		q.endLease(m)
	}
	for _, m := range q.running { // those that have gone, and still run
		q.endLease(m)
	}
	q.Backlog.Destroy()
	q.jobs.Destroy()
	for _, a := range []*alarm.Alarm{&q.leaseAlarm, &q.keepOrder, &q.dropAlarm, &q.source.alarm, &q.jobsAlarm, &q.filterAlarm} {
		a.Stop()
	}
}

// TakesWholeBatches reports whether q has only settings under which it appends any batch
// for one lane as it is, if Admit lets that in and it repeats no pending job.
func (q *Queue) TakesWholeBatches() bool {
	s := q.Spec()
	return s.Overflow != spec.WaitForRoom && s.SetsOnly(spec.Spec{
		Durability: s.Durability, Codec: s.Codec, Topics: s.Topics, From: s.From, Filter: s.Filter, Overflow: s.Overflow,
		Retry: s.Retry, Fallback: s.Fallback, DeadLetterKey: s.DeadLetterKey, AckTimeout: s.AckTimeout, OrderByKey: s.OrderByKey,
		PerTenant: s.PerTenant, MaxLength: s.MaxLength, MaxBytes: s.MaxBytes, TrackIDs: s.TrackIDs, KeepFinished: s.KeepFinished,
	})
}

// Waiting implements destination.Rules.
func (q *Queue) Waiting() int64 {
	const overhead = 32 // so that empty bodies count too
	ready := q.Ready()
	return ready.Bytes + overhead*ready.Count
}

// Blocked implements destination.Rules.
func (q *Queue) Blocked() bool { return q.Core().IsFlushed(q.Required()) && q.ReadyLog() == nil }

// Shown implements backlog.Owner.
func (q *Queue) Shown(l *backlog.Log) {
	if w := q.window.Load(); w != nil {
		w.shown(l)
	}
	q.Wake()
}

// Wake wakes the receiver that has waited longest, if there may be work for it. One is
// woken at a time, so a burst wakes only as many as it can keep busy.
func (q *Queue) Wake() {
	if !q.receivers.Empty() || q.hasSource() {
		q.wake()
	}
}

func (q *Queue) wake() {
	if !q.receivers.Empty() && !q.waking && !q.IsWhollyPaused() && (q.ReadyLog() != nil || q.canFeed()) {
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
