// Package backlog keeps the messages of a queue: which is next, and where each of the others waits. It
// touches a queue's logs, lanes, timers, key locks and counts, and leaves to its Owner what becomes of
// a message.
//
// Each message is in exactly one place:
//
//	unread     in a log, at or after its cursor, perhaps in a prefetch window
//	leased     in memory, and held by a consumer
//	returned   in memory, and next in its log
//	withheld   in memory, and in a List that passes it over for a while
//	set aside  in memory: behind the owner of its key's lock, held for its tenant, or deferred (aside.go)
//	parked     a copy in the store, behind the owner of its key's lock
//	delayed    a copy in the store, under a timer
//
// One that is in memory is still unsettled in its log, so after a crash it is simply
// unread. Making a copy settles the original in the same entry.
package backlog

import (
	"iter"
	"slices"
	"sync"

	"github.com/millrace/millrace/internal/alarm"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/heap"
	"github.com/millrace/millrace/internal/parking"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// Backlog is the messages of one queue. It is embedded in that.
type Backlog struct {
	leased     spec.Amount
	copiedAt   int64 // the checkpoint that will store the last copy it made of a message
	shown      List  // until a call for a rate limiter has counted its batch
	firstLevel int   // no level before this index has anything to hand out

	// These seldom change, and keep the fields above off the cache line of the entity, which handlers read.
	owner         Owner
	common        *Common
	levels        []*level // the highest priority first
	lowest        *level   // the last of those, which is the usual one
	limitsTenants bool

	destination.Destination

	logs       []*Log // in the order in which they were made
	byIndex    map[int]*Log
	spareLanes int // that can be bound, or are
	unbound    []*lane

	tenants    map[string]*tenant
	noTenant   tenant
	held       int                // messages, by all tenants
	resting    heap.Heap[*tenant] // by the steady clock
	restAlarm  alarm.Alarm
	shownOf    []*tenant // against whose limits the shown messages count
	pausedKeys map[spec.Scope]*List

	deferred                  spec.Amount
	backoffs, letters         heap.Heap[*Deferral]
	backoffAlarm, letterAlarm alarm.Alarm
	unpinAlarm, stallAlarm    alarm.Alarm
	warnedDisk                bool

	locks   map[string]*memoryLock
	lot     parking.Lot
	loading sync.Mutex // held by the receiver that is reading a block
}

// Owner is the queue that embeds a Backlog.
type Owner interface {
	destination.Rules

	// Wake is called when a message may have become ready, and Shown when one in a log has.
	Wake()
	Shown(*Log)

	// CloseWindow journals what has happened to unread messages without the lock.
	CloseWindow()

	// Lose settles a message whose record cannot be read back.
	Lose(Ref)

	// SendLetters sends the dead letters that wait, as far as there is room.
	SendLetters(now int64)
}

// Init readies an empty backlog.
func (b *Backlog) Init(n *core.Entity, owner Owner, common *Common) {
	c := n.Core()
	b.Destination.Init(n, owner)
	b.owner, b.common, b.noTenant.backlog = owner, common, b
	b.byIndex, b.tenants, b.pausedKeys = map[int]*Log{}, map[string]*tenant{}, map[spec.Scope]*List{}
	b.lot = parking.NewLot(n)
	b.restAlarm.InitSteady(c.Alarms(), b.endRests)
	b.backoffAlarm.Init(c.Alarms(), b.endBackoffs)
	b.letterAlarm.Init(c.Alarms(), owner.SendLetters)
	b.unpinAlarm.Init(c.Alarms(), b.unpinRest)
	b.stallAlarm.Init(c.Alarms(), func(int64) { b.listAll() })
	n.HurryOnCatchUp(&b.backoffAlarm, &b.restAlarm)
}

// Configure implements core.Owner.
func (b *Backlog) Configure(*spec.Spec) {
	for _, l := range b.logs {
		l.Shape = b.shape(l.Index())
	}
	b.limitsTenants = b.Spec().PerTenant != spec.TenantLimits{}
}

// Redeclared applies a spec that the application has just declared to the messages.
func (b *Backlog) Redeclared(old *spec.Spec) {
	b.Destination.Redeclared(old)
	if ttl := b.Spec().TTL; ttl != 0 && (old.TTL == 0 || ttl < old.TTL) {
		b.sweepAll()
	}
	if b.Spec().PerTenant != old.PerTenant {
		b.reviewTenants()
	}
}

// Destroy lets go of a backlog whose entity has been removed, and whose leases have ended.
func (b *Backlog) Destroy() {
	b.Destination.Destroy()
	b.forgetIdle(slices.Values([]*Message{}))
	delete(b.common.wasteful, b)
	for _, a := range []*alarm.Alarm{&b.restAlarm, &b.backoffAlarm, &b.letterAlarm, &b.stallAlarm, &b.unpinAlarm} {
		a.Stop()
	}
}

// PurgeAll removes every message that is not in flight, and reads none. With renew it also drops the
// queue's key space if it has nothing of its own there.
func (b *Backlog) PurgeAll(renew bool, gone iter.Seq[*Message]) {
	b.CountSettled(b.Held().Minus(b.leased), spec.Purged)
	for _, c := range []spec.Counter{spec.Delayed, spec.DelayedBytes, spec.StoredKeyLocks, spec.Parked} {
		b.SetCount(c, 0)
	}
	if renew || b.Count(spec.TimerSerial) > 0 || b.Spec().OrderByKey {
		b.Renew(b.Core().NextID())
	}
	b.forgetIdle(gone)
	for _, l := range b.logs {
		l.purge()
	}
}

// AllLogs lists the logs so far. The caller may keep the slice, but not change it.
func (b *Backlog) AllLogs() []*Log { return b.logs }

// HasCopied reports whether a copy of one of its messages awaits a checkpoint.
func (b *Backlog) HasCopied() bool { return !b.Core().IsCheckpointed(b.copiedAt) }

// Place implements destination.Rules.
func (b *Backlog) Place(r segment.Record, priority uint8, _ int) *core.Log {
	var n *lane
	if v := b.lowest; v != nil && v.priority == priority && v.plain != nil && r.HasOnly(^uint16(segment.FlagTenant)) && !b.Spec().OrderByKey {
		n = v.plain
	} else {
		e := r.Envelope()
		if n = b.laneFor(priority, e.Tenant); e.Key != "" && b.Spec().OrderByKey {
			n = n.laneForKey(e.Key)
		}
	}
	l := n.main
	if b.Spec().TTL != 0 || r.HasTTL() || l.stretch.due != 0 {
		l.watchExpiry(l.End(), r)
	}
	return &l.Log
}

// Held is all the messages.
func (b *Backlog) Held() spec.Amount {
	return spec.Amount{Count: b.Count(spec.Length), Bytes: b.Count(spec.Bytes)}
}

// delayed is those that wait for a time, or for room.
func (b *Backlog) delayed() spec.Amount {
	return spec.Amount{Count: b.Count(spec.Delayed), Bytes: b.Count(spec.DelayedBytes)}.Plus(b.deferred)
}

// Ready is the messages that are neither delayed nor leased.
func (b *Backlog) Ready() spec.Amount { return b.Held().Minus(b.delayed()).Minus(b.leased) }

// addHeld journals a change to what the queue holds in the store.
func (b *Backlog) addHeld(change spec.Amount) {
	b.Add(spec.Length, change.Count)
	b.Add(spec.Bytes, change.Bytes)
}

// CountDelayed implements destination.Rules.
func (b *Backlog) CountDelayed(change spec.Amount) { b.addHeld(change) }
