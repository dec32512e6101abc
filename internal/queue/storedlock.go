package queue

import (
	"bytes"
	"strings"

	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/wire"
	"github.com/millrace/millrace/segment"
)

// storedLock says, durably, which message owns a key. Any other message of that key that
// a cursor comes to is parked: settled in its log, and copied to the store under its
// position. A second key, in the order of delivery, finds it again.
type storedLock struct {
	owner       position
	preemptible bool // the owner has not been handed out since it got the lock
	parked      int64
	from        position // no parked message of the key comes before it
}

// inBackoff is the position of an owner that is waiting out a backoff.
var inBackoff = position{log: -1}

// maxCachedLocks bounds a queue's cache. Past it, each keyed message costs a read.
const maxCachedLocks = 16 << 10

func (k *storedLock) layout(c *wire.Codec) {
	for _, p := range []*position{&k.owner, &k.from} {
		wire.Int(c, &p.log)
		wire.Int(c, &p.offset)
	}
	wire.Int(c, &k.parked)
	wire.Bool(c, &k.preemptible)
}

func (q *Queue) lockRow(key string) string { return keys.In(q.Space(), keys.KeyLock).Tail(key) }

func (q *Queue) parkedRow(p position) string {
	return keys.In(q.Space(), keys.Parked).Int(int64(p.log)).Int(p.offset).String()
}

func (q *Queue) waiterRow(key string, p position) string {
	return keys.In(q.Space(), keys.Waiter).Text(key).Int(int64(maxLogs - p.log)).Int(p.offset).String()
}

// storedLock returns the key's lock if that is in the store, or nil.
func (q *Queue) storedLock(key string) *storedLock {
	cache, c := &q.locks, q.Core()
	if key == "" || q.Count(spec.StoredKeyLocks) == 0 {
		return nil
	}
	if !cache.warm {
		cache.warm = true
		q.eachStoredLock(q.cacheLock)
	}
	if k := cache.stored[key]; k != nil || int64(len(cache.stored)) == q.Count(spec.StoredKeyLocks) {
		return k
	}
	value, found, err := c.Keys().Get(q.lockRow(key))
	c.Fail(err)
	if !found {
		return nil
	}
	k := new(storedLock)
	c.Fail(wire.Decode(value, k.layout))
	q.cacheLock(key, k)
	return k
}

func (q *Queue) eachStoredLock(visit func(key string, k *storedLock) bool) {
	c := q.Core()
	from, to := keys.In(q.Space(), keys.KeyLock).Range()
	c.Fail(c.Keys().Scan(from, to, func(key, value []byte) bool {
		k := new(storedLock)
		c.Fail(wire.Decode(value, k.layout))
		return visit(string(key[keys.SpaceSize:]), k)
	}))
}

// cacheLock reports whether the cache had room.
func (q *Queue) cacheLock(key string, k *storedLock) bool {
	cache := &q.locks
	if len(cache.stored) >= maxCachedLocks {
		return false
	}
	if cache.stored == nil {
		cache.stored = map[string]*storedLock{}
	}
	cache.stored[strings.Clone(key)] = k
	return true
}

func (q *Queue) newStoredLock(key string) *storedLock {
	k := new(storedLock)
	q.locks.warm = q.locks.warm || q.Count(spec.StoredKeyLocks) == 0
	q.Add(spec.StoredKeyLocks, 1)
	q.cacheLock(key, k)
	return k
}

func (q *Queue) saveLock(key string, k *storedLock) {
	q.Core().Put(q.lockRow(key), wire.Encode(k.layout))
}

// preempt takes the lock from an owner of lower priority that has never been handed out,
// and reports whether there was one.
func (m *message) preempt(key string, k *storedLock) bool {
	q := m.log.queue
	if !k.preemptible || priorityOf(k.owner.log) >= priorityOf(m.log.Index()) {
		return false
	}
	l := q.log(k.owner.log)
	refs, _, err := l.scanRefs(k.owner.offset, k.owner.offset+1)
	if _, wasLeased := l.tried[k.owner.offset]; err != nil || len(refs) == 0 || wasLeased || refs[0].message != nil && refs[0].message.wasLeased {
		return false
	}
	refs[0].park(key, k)
	k.owner = m.position()
	q.saveLock(key, k)
	return true
}

// park moves a message that has no part in a lock in memory to the store. The caller
// saves the lock.
func (r ref) park(key string, k *storedLock) {
	l, q, at := r.log, r.log.queue, r.position()
	var record segment.Record
	if r.message == nil {
		record = bytes.Clone(r.record)
	} else {
		record = r.message.copy()
		r.message.discard()
	}
	body := int64(len(record.Body()))
	q.setAside(record)
	l.settle(r.offset, body, spec.Moved)
	q.Core().Put(q.parkedRow(at), record)
	q.Core().Put(q.waiterRow(key, at), nil)
	q.Add(spec.Parked, 1)
	q.addHeld(spec.One(body))
	k.noteParked(at)
	l.parkedFrom = min(l.parkedFrom, at.offset)
}

func (k *storedLock) noteParked(at position) {
	k.parked++
	if k.parked == 1 || at.before(k.from) {
		k.from = at
	}
}

// unpark takes a message out of the store. The caller saves the lock.
func (q *Queue) unpark(key string, k *storedLock, at position, r segment.Record) {
	q.Core().Delete(q.parkedRow(at))
	q.Core().Delete(q.waiterRow(key, at))
	q.Add(spec.Parked, -1)
	q.addHeld(spec.Amount{Count: -1, Bytes: -int64(len(r.Body()))})
	k.parked--
}

// passLockOwnedBy passes a stored lock on, if the message that is leaving owns it.
func (l *priorityLog) passLockOwnedBy(offset int64, r segment.Record) {
	key := l.queue.keyOf(r)
	if k := l.queue.storedLock(key); k != nil && k.owner == (position{l.Index(), offset}) {
		l.queue.passStoredLock(key, k)
	}
}

// passStoredLock gives a lock, if there is one, to the key's first parked message, or
// deletes it.
func (q *Queue) passStoredLock(key string, k *storedLock) {
	c := q.Core()
	switch {
	case k == nil:
		return
	case k.parked == 0:
		c.Delete(q.lockRow(key))
		q.Add(spec.StoredKeyLocks, -1)
		delete(q.locks.stored, key)
		return
	}
	c.Fail(c.Keys().Scan(q.waiterRow(key, k.from), keys.In(q.Space(), keys.Waiter).Text(key).End(), func(key, _ []byte) bool {
		k.from = position{maxLogs - int(keys.UintAt(key, len(key)-16)), keys.LastInt(key)}
		return false
	}))
	r := q.MustGet(q.parkedRow(k.from))
	q.unpark(key, k, k.from, r)
	k.preemptible = true
	q.appendRedelivery(r, key, k)
}

// appendRedelivery appends a message that comes back from the store. It owns its key's
// stored lock, if there is one.
func (q *Queue) appendRedelivery(r segment.Record, key string, k *storedLock) {
	l := q.log(redeliveryLog(r.Envelope().Priority))
	if k != nil {
		k.owner = position{l.Index(), l.Next}
		q.saveLock(key, k)
	}
	l.watchExpiry(l.Next, r)
	l.Append(r, false)
	l.Show(l.Next) // it was durable where it came from
}

// passLocksOwnedIn passes on the stored locks of messages that have been lost.
func (q *Queue) passLocksOwnedIn(l *priorityLog, from, to int64) {
	var lost []string
	if q.Count(spec.StoredKeyLocks) > 0 {
		q.eachStoredLock(func(key string, k *storedLock) bool {
			if k.owner.log == l.Index() && from <= k.owner.offset && k.owner.offset < to {
				lost = append(lost, key)
			}
			return true
		})
	}
	for _, key := range lost {
		q.passStoredLock(key, q.storedLock(key))
	}
}
