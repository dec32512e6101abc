// Package queue leases messages and settles them. It touches a queue's logs, counters,
// timers and key locks, and the committed offsets of its source. Dead letters leave
// through a Catalog.
//
// Each message of a queue is in exactly one place:
//
//	unread     in a log, at or after its cursor, perhaps in a prefetch window
//	leased     in memory, and held by a consumer
//	returned   in memory, and next in its log
//	withheld   in memory, and passed over for a while (detain.go)
//	waiting    in memory, behind the owner of its key's lock
//	parked     a copy in the store, behind the owner of its key's lock
//	delayed    a copy in the store, under a timer
//
// One that is in memory is still unsettled in its log, so after a crash it is simply
// unread. Making a copy settles the original in the same entry.
package queue

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/heap"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// Queue hands each message to one consumer at a time.
type Queue struct {
	destination.Destination
	shared *Shared

	logs     []*priorityLog // in order of delivery
	firstLog int            // no log before this index has anything to hand out

	copiedAt int64 // the checkpoint that will store the last copy it made of a message
	locks    keyLocks
	withheld withheld

	leased     spec.Amount
	deadlines  heap.Heap[*message] // of the leases that have one, by the steady clock
	leaseAlarm core.Alarm

	window         atomic.Pointer[window]
	allowsWindows  bool
	windowCooldown int // messages to hand out before the next window

	receivers  core.Waitlist
	waking     bool // a receiver has been woken, and will wake the next
	publishers core.Waitlist

	overLimit  bool // its limit was lowered, and it has yet to drop the excess
	dropping   bool
	dropAlarm  core.Alarm
	overBudget bool // it has set a message aside with no room on the disk for that
	diskAlarm  core.Alarm
	warnedDisk bool

	source  source
	purging core.Semaphore

	loading sync.Mutex // held by the receiver that is reading a block
	reader  log.Reader
}

// New makes n a queue.
func New(n *core.Entity, shared *Shared) *Queue {
	q, c := &Queue{shared: shared, purging: make(core.Semaphore, 1)}, n.Core()
	q.Init(n, q)
	q.leaseAlarm.InitSteady(c, q.timeOutLease)
	q.dropAlarm.Init(c, func(int64) { q.dropOverflow() })
	q.diskAlarm.Init(c, func(int64) { q.Wake() })
	q.withheld.keepOrder.InitSteady(c, func(int64) { q.Wake() })
	q.initSource()
	n.HurryOnCatchUp(&q.leaseAlarm)
	return q
}

// Configure implements core.Owner.
func (q *Queue) Configure(*spec.Spec) {
	for _, l := range q.logs {
		l.Shape = q.Shape()
	}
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
	q.Wake()
}

// Destroy lets go of a queue whose entity has been removed.
func (q *Queue) Destroy() {
	q.Destination.Destroy()
	q.forgetMessages(true)
	for _, a := range []*core.Alarm{&q.leaseAlarm, &q.withheld.keepOrder, &q.dropAlarm, &q.diskAlarm, &q.source.alarm} {
		a.Stop()
	}
}

// TakesWholeBatches reports whether q has only settings under which it appends any batch
// of one priority as it is.
func (q *Queue) TakesWholeBatches() bool {
	s := q.Spec()
	return s.SetsOnly(spec.Spec{
		Durability: s.Durability, Codec: s.Codec, Topics: s.Topics, From: s.From, Filter: s.Filter, Overflow: s.Overflow,
		Retry: s.Retry, Fallback: s.Fallback, DeadLetterKey: s.DeadLetterKey, AckTimeout: s.AckTimeout, OrderByKey: s.OrderByKey,
	})
}

// Place implements destination.Rules.
func (q *Queue) Place(r segment.Record, priority uint8, _ int) *core.Log {
	l := q.log(mainLog(priority))
	l.watchExpiry(l.End(), r)
	return &l.Log
}

// log returns the log with an index, making it if need be.
func (q *Queue) log(index int) *priorityLog {
	if n := len(q.logs); n > 0 && q.logs[n-1].Index() == index {
		return q.logs[n-1]
	}
	at, found := slices.BinarySearchFunc(q.logs, index, func(l *priorityLog, index int) int { return cmp.Compare(index, l.Index()) })
	if !found {
		l := &priorityLog{queue: q, tried: map[int64]tries{}, sweepDue: spec.Never}
		l.Init(q.Entity, index, l, q.Shape())
		q.logs, q.firstLog = slices.Insert(slices.Clip(q.logs), at, l), 0 // a copy, for whoever is ranging over them
		for rank, l := range q.logs {
			l.rank = rank
		}
	}
	return q.logs[at]
}

// readyLog returns the first log that may have something to hand out.
func (q *Queue) readyLog() *priorityLog {
	for ; q.firstLog < len(q.logs); q.firstLog++ {
		if l := q.logs[q.firstLog]; l.cursor.Offset() < l.Visible() || l.returned.Min() != nil {
			return l
		}
	}
	return nil
}

// Wake wakes the receiver that has waited longest, if there may be work for it. One is
// woken at a time, so a burst wakes only as many as it can keep busy.
func (q *Queue) Wake() {
	if !q.receivers.Empty() && !q.waking && (q.readyLog() != nil || q.canFeed()) {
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
	return spec.Amount{Count: q.Count(spec.Delayed), Bytes: q.Count(spec.DelayedBytes)}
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
