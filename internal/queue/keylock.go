package queue

import (
	"slices"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/segment"
)

// keyLocks is the state of OrderByKey. A key that has a message out is locked, either in
// memory or in the store, never both.
//
// A lock in memory costs no write: its messages are unsettled, so a restart reads them
// again in the same order. It cannot outlast its owner leaving the log for a backoff, and
// its waiters cannot outgrow their memory, or the disk that is set aside for them. In
// those cases it moves to the store (storedlock.go).
type keyLocks struct {
	inMemory map[string]*memoryLock
	stored   map[string]*storedLock // a cache, complete while it is as long as spec.StoredKeyLocks
	warm     bool                   // the cache has been filled from the store
}

// memoryLock is the message that owns a key, and those that wait for it.
type memoryLock struct {
	key     string
	owner   *message
	waiters []*message // in order of delivery
	bytes   int64      // of the waiters
}

// keyOf returns the key by which a record is ordered, if it is.
func (q *Queue) keyOf(r segment.Record) string {
	if !q.Spec().OrderByKey {
		return ""
	}
	return r.Envelope().Key
}

// memoryBytes is about what m takes while it waits.
func (m *message) memoryBytes() int64 { return int64(len(m.record)) + 128 }

// lockKey reports whether m owns its key's lock, taking it if it is free. If not, m now waits.
func (m *message) lockKey() bool {
	q := m.log.queue
	key := q.keyOf(m.record)
	if key == "" || m.lock != nil {
		return true
	}
	if k := q.locks.inMemory[key]; k != nil {
		return k.contend(m)
	}
	if k := q.storedLock(key); k != nil {
		if k.owner == m.position() || m.preempt(key, k) {
			return true
		}
		m.ref().park(key, k)
		q.saveLock(key, k)
		return false
	}
	if q.locks.inMemory == nil {
		q.locks.inMemory = map[string]*memoryLock{}
	}
	m.lock = q.shared.freeLocks.get()
	m.lock.key, m.lock.owner, q.locks.inMemory[key] = key, m, m.lock
	return true
}

// contend adds m to the lock, and reports whether it has become the owner. It takes the
// lock from an owner of lower priority that has never been handed out.
func (k *memoryLock) contend(m *message) bool {
	old := k.owner
	if old.wasLeased || old.log.isRedelivery() || priorityOf(old.log.Index()) >= priorityOf(m.log.Index()) {
		k.addWaiter(m)
		return false
	}
	old.unlist()
	k.owner, m.lock = m, k
	k.addWaiter(old)
	return true
}

func (k *memoryLock) addWaiter(m *message) {
	c, at := m.log.queue.Core(), len(k.waiters)
	for at > 0 && m.position().before(k.waiters[at-1].position()) {
		at--
	}
	m.lock, k.waiters, k.bytes = k, slices.Insert(k.waiters, at, m), k.bytes+m.memoryBytes()
	if all, limit := c.AddWaiterBytes(m.memoryBytes()), c.Sizes().Waiters; k.bytes > limit/2 || all > limit || c.AdmitBytes(core.ToSetAside, 1) != nil {
		k.owner.storeLock(k.owner.position())
	}
}

func (k *memoryLock) removeWaiter(at int) *message {
	m := k.waiters[at]
	if at == 0 {
		k.waiters = k.waiters[1:]
	} else {
		k.waiters = slices.Delete(k.waiters, at, at+1)
	}
	k.bytes -= m.memoryBytes()
	m.log.queue.Core().AddWaiterBytes(-m.memoryBytes())
	return m
}

// free forgets a lock that has no waiters.
func (k *memoryLock) free() {
	q := k.owner.log.queue
	delete(q.locks.inMemory, k.key)
	k.owner.lock, *k = nil, memoryLock{}
	q.shared.freeLocks.put(k)
}

// unlockKey lets the next message of the key go, as m leaves for good.
func (m *message) unlockKey() {
	switch k := m.lock; {
	case k == nil:
		m.log.passLockOwnedBy(m.offset, m.record)
	case k.owner != m:
		k.removeWaiter(slices.Index(k.waiters, m))
	case len(k.waiters) == 0:
		k.free()
	default:
		k.owner = k.removeWaiter(0)
		k.owner.giveBack()
	}
}

// storeLock moves the lock that m owns to the store, with its waiters, and records where
// its owner is.
func (m *message) storeLock(owner position) {
	q := m.log.queue
	key := q.keyOf(m.record)
	if key == "" {
		return
	}
	stored := q.storedLock(key)
	if stored == nil {
		stored = q.newStoredLock(key)
	}
	if k := m.lock; k != nil {
		for len(k.waiters) > 0 {
			k.removeWaiter(0).ref().park(key, stored)
		}
		k.free()
	}
	stored.owner, stored.preemptible = owner, owner != inBackoff && !m.wasLeased && !m.log.isRedelivery()
	q.saveLock(key, stored)
}

// rekeyLock makes the key of the lock that m owns share memory with m's present record.
func (m *message) rekeyLock() {
	if k := m.lock; k != nil && k.owner == m {
		k.key = m.record.Envelope().Key
		m.log.queue.locks.inMemory[k.key] = k
	}
}

// forgetMessages drops from memory every message that is not leased, or with all, every
// one. Those that remain get locks with no waiters.
func (q *Queue) forgetMessages(all bool) {
	for _, k := range q.locks.inMemory {
		q.Core().AddWaiterBytes(-k.bytes)
	}
	q.locks = keyLocks{warm: true}
	for _, l := range q.logs {
		for m := l.oldest; m != nil; {
			next := m.next
			m.lock = nil
			if all || m.token == 0 {
				m.discard()
			} else {
				m.lockKey()
			}
			m = next
		}
	}
}
