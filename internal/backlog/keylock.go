package backlog

import (
	"crypto/sha256"
	"iter"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/parking"
	"github.com/millrace/millrace/segment"
)

// With OrderByKey, a key that has a message out is locked.
//
// A lock in memory costs no write: its messages are unsettled, so a restart reads them
// again in the same order. Once its owner or its first waiters have been copied to the store,
// the key has a stored lock as well (package parking), which says who the owner is. Within a
// priority, the waiters in the store come before those in memory.

// memoryLock is the message that owns a key, and those that wait for it.
type memoryLock struct {
	key     string
	owned   bool       // key is a copy, and keeps no block alive
	owner   *Message   // nil if that is unread or in the store
	waiters []*Message // in order of delivery
}

// These begin the lock's name for a key that has a tenant, and for one that is long. A key with no
// tenant that spells out such a name would only share that lock.
const (
	tenantMark = "\xff\x00tenant\x00"
	digestMark = "\xff\x00digest\x00"
)

// maxLockName keeps a stored lock so small that the reserve pays for it, as for the rest of a settlement.
const maxLockName = 1 << 10

// keyOf returns the name of the lock that orders a record, if one does.
func (b *Backlog) keyOf(r segment.Record) string {
	if !b.Spec().OrderByKey {
		return ""
	}
	return b.lockName(r)
}

func (b *Backlog) lockName(r segment.Record) string {
	e := r.Envelope()
	name := e.Key
	if e.Tenant != "" && e.Key != "" {
		name = tenantMark + string([]byte{byte(len(e.Tenant))}) + e.Tenant + e.Key
	}
	if len(name) <= maxLockName || b.locks[name] != nil || b.lot.Lock(name) != nil { // format 1 stored any name whole
		return name
	}
	digest := sha256.Sum256([]byte(name))
	return digestMark + string(digest[:])
}

// lockKey reports whether m owns its key's lock, taking it if it is free. If not, m now waits.
func (m *Message) lockKey() bool {
	b := m.Log.backlog
	key := b.keyOf(m.Record)
	if key == "" || m.lock != nil {
		return true
	}
	k, stored := b.locks[key], b.lot.Lock(key)
	if k == nil {
		if b.locks == nil {
			b.locks = map[string]*memoryLock{}
		}
		k = b.common.freeLocks.get()
		k.key, b.locks[key] = key, k
	}
	m.lock = k
	if k.owner == nil && (stored == nil || stored.Owner == m.Position()) || m.preempt(stored) {
		k.owner = m
		return true
	}
	k.addWaiter(m)
	k.spill(stored)
	return false
}

// preempt takes the lock from an owner of lower priority that has never been handed out, and
// reports whether there was one.
func (m *Message) preempt(stored *parking.Lock) bool {
	k := m.lock
	old := k.owner
	switch {
	case old != nil && old.wasLeased:
		return false
	case stored != nil:
		return m.preemptStored(stored)
	case old.Log.IsRedelivery() || old.Log.Priority() >= m.Log.Priority():
		return false
	}
	old.Unlist()
	k.addWaiter(old)
	return true
}

// placeAmong returns where m belongs in a list that is in order of delivery.
func (m *Message) placeAmong(list []*Message) int {
	at, own := len(list), m.rank()
	for at > 0 && own.Before(list[at-1].rank()) {
		at--
	}
	return at
}

func (k *memoryLock) addWaiter(m *Message) {
	k.waiters = slices.Insert(k.waiters, m.placeAmong(k.waiters), m)
	m.Log.lane.waiters++
	m.setAside()
}

func (k *memoryLock) removeWaiter(at int) *Message {
	m := k.waiters[at]
	if at == 0 {
		k.waiters = k.waiters[1:]
	} else {
		k.waiters = slices.Delete(k.waiters, at, at+1)
	}
	m.Log.lane.waiters--
	m.Log.lane.list()
	return m
}

// spill parks the first waiter if memory is short and the disk is not. The one waiter of a key's
// own lane stays, since it is what keeps that lane from being read.
func (k *memoryLock) spill(stored *parking.Lock) {
	first := k.waiters[0]
	b, r := first.Log.backlog, first.Ref()
	if !b.memoryIsShort(1) || first.Log.lane.Kind == keyLane || k.owner != nil && k.owner.Gone ||
		!b.Core().HasRoomToCopy(first.Size) || r.Load() != nil {
		return
	}
	if stored == nil {
		stored = k.owner.storeLock(k.owner.Position())
	}
	k.removeWaiter(0)
	r.park(k.key, stored)
	b.lot.Save(k.key, stored)
	k.freeIfUnused(b)
}

func (k *memoryLock) own(b *Backlog) {
	if !k.owned {
		k.key, k.owned = strings.Clone(k.key), true
		b.locks[k.key] = k
	}
}

func (k *memoryLock) freeIfUnused(b *Backlog) {
	if k.owner == nil && len(k.waiters) == 0 {
		delete(b.locks, k.key)
		*k = memoryLock{}
		b.common.freeLocks.put(k)
	}
}

// unlockKey ends m's part in its key's lock, and lets the next message go if m owned it.
func (m *Message) unlockKey() {
	b, k := m.Log.backlog, m.lock
	if k == nil {
		m.Log.passLockOwnedBy(m.offset, m.Record)
		return
	}
	m.lock = nil
	stored, owned := b.lot.Lock(k.key), k.owner == m
	if owned {
		k.owner = nil
	} else {
		k.removeWaiter(slices.Index(k.waiters, m))
	}
	if stored == nil && owned || stored != nil && stored.Owner == m.Position() {
		b.passLock(k.key, k, stored)
		return
	}
	if owned { // it was a job that had gone, and the stored lock has passed on already
		if i := slices.IndexFunc(k.waiters, func(w *Message) bool { return w.Position() == stored.Owner }); i >= 0 {
			k.promote(i)
		}
	}
	k.freeIfUnused(b)
}

func (k *memoryLock) promote(at int) {
	k.owner = k.removeWaiter(at)
	k.owner.GiveBack()
}

// passLock gives a key whose owner has left to its next message. Either lock may be nil.
func (b *Backlog) passLock(key string, k *memoryLock, stored *parking.Lock) {
	var next *Message
	if k != nil && k.owner == nil && len(k.waiters) > 0 {
		next = k.waiters[0]
	}
	if stored == nil || !b.passStoredLock(key, stored, next) {
		if next != nil {
			k.promote(0)
		}
	}
	if k != nil {
		k.freeIfUnused(b)
	}
}

// storeLock records in the store where the owner of m's key is, which is m.
func (m *Message) storeLock(owner Position) *parking.Lock {
	b, key := m.Log.backlog, m.lock.key
	stored := b.lot.Lock(key)
	if stored == nil {
		stored = b.lot.NewLock(key)
	}
	stored.Owner, stored.Preemptible = owner, owner != parking.InBackoff && !m.wasLeased && !m.Log.IsRedelivery()
	b.lot.Save(key, stored)
	return stored
}

// forgetIdle drops from memory every message that is not leased. Those that are, and those given, which
// have gone and still run, get locks with no waiters.
func (b *Backlog) forgetIdle(gone iter.Seq[*Message]) {
	b.locks, b.lot = nil, parking.NewLot(b.Entity)
	for _, l := range b.logs {
		l.lane.waiters = 0
		for m := l.oldest; m != nil; {
			next := m.next
			if m.lock = nil; m.Token == 0 {
				m.discard()
			} else {
				m.lockKey()
			}
			m = next
		}
	}
	for m := range gone {
		if m.Gone {
			m.lock = nil
			m.lockKey()
		}
	}
}
