package backlog

import (
	"bytes"
	"cmp"
	"strings"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/wire"
	"github.com/millrace/millrace/segment"
)

// storedLock says, durably, which message owns a key. A waiter that does not fit in memory is
// parked: settled in its log, and copied to the store under its position. A second key, in the
// order of delivery, finds it again.
type storedLock struct {
	owner       Position
	preemptible bool // the owner has not been handed out since it got the lock
	parked      int64
	from        rank // no parked message of the key comes before it
}

// inBackoff is the position of an owner that is waiting out a backoff.
var inBackoff = Position{Log: -1}

// maxCachedLocks bounds a queue's cache. Past it, each keyed message costs a read.
const maxCachedLocks = 16 << 10

func (k *storedLock) layout(c *wire.Codec) {
	wire.Int(c, &k.owner.Log)
	wire.Int(c, &k.owner.Offset)
	wire.Int(c, &k.from.class)
	wire.Int(c, &k.from.order)
	wire.Int(c, &k.parked)
	wire.Bool(c, &k.preemptible)
}

func (b *Backlog) lockRow(key string) string { return keys.In(b.Space(), keys.KeyLock).Tail(key) }

func (b *Backlog) parkedRow(p Position) string {
	return keys.In(b.Space(), keys.Parked).Int(int64(p.Log)).Int(p.Offset).String()
}

func (b *Backlog) waiterRow(key string, r rank) string {
	return keys.In(b.Space(), keys.Waiter).Text(key).Int(int64(classes - r.class)).Int(r.order).String()
}

// waiterValue names the log of a parked message, unless its rank does.
func waiterValue(at Position) []byte {
	if at.Log < classes {
		return nil
	}
	return keys.Key{}.Int(int64(at.Log))
}

// storedLock returns the key's lock if that is in the store, or nil.
func (b *Backlog) storedLock(key string) *storedLock {
	cache, c := &b.locks, b.Core()
	if key == "" || b.Count(spec.StoredKeyLocks) == 0 {
		return nil
	}
	if !cache.warm {
		cache.warm = true
		b.eachStoredLock(b.cacheLock)
	}
	if k := cache.stored[key]; k != nil || int64(len(cache.stored)) == b.Count(spec.StoredKeyLocks) {
		return k
	}
	value, found, err := c.Keys().Get(b.lockRow(key))
	c.Fail(err)
	if !found {
		return nil
	}
	k := new(storedLock)
	c.Fail(wire.Decode(value, k.layout))
	b.cacheLock(key, k)
	return k
}

func (b *Backlog) eachStoredLock(visit func(key string, k *storedLock) bool) {
	c := b.Core()
	from, to := keys.In(b.Space(), keys.KeyLock).Range()
	c.Fail(c.Keys().Scan(from, to, func(key, value []byte) bool {
		k := new(storedLock)
		c.Fail(wire.Decode(value, k.layout))
		return visit(string(key[keys.SpaceSize:]), k)
	}))
}

// cacheLock reports whether the cache had room.
func (b *Backlog) cacheLock(key string, k *storedLock) bool {
	cache := &b.locks
	if len(cache.stored) >= maxCachedLocks {
		return false
	}
	if cache.stored == nil {
		cache.stored = map[string]*storedLock{}
	}
	cache.stored[strings.Clone(key)] = k
	return true
}

func (b *Backlog) newStoredLock(key string) *storedLock {
	k := new(storedLock)
	b.locks.warm = b.locks.warm || b.Count(spec.StoredKeyLocks) == 0
	b.Add(spec.StoredKeyLocks, 1)
	b.cacheLock(key, k)
	return k
}

func (b *Backlog) saveLock(key string, k *storedLock) {
	b.Core().Put(b.lockRow(key), wire.Encode(k.layout))
}

// preemptStored is preempt for a key with a stored lock. The owner is parked, so that it stays
// ahead of those that are.
func (m *Message) preemptStored(stored *storedLock) bool {
	b, k := m.Log.backlog, m.lock
	if !stored.preemptible {
		return false
	}
	l := b.LogAt(stored.owner.Log)
	if _, wasLeased := l.tried[stored.owner.Offset]; wasLeased || l.Priority() >= m.Log.Priority() {
		return false
	}
	owner, found, err := l.RefAt(stored.owner.Offset)
	if err != nil || !found || owner.Load() != nil || !b.Core().HasRoom(core.ToMove, int64(len(owner.Record))) {
		return false
	}
	owner.park(k.key, stored)
	stored.owner = m.Position()
	b.saveLock(k.key, stored)
	return true
}

// park moves a message that has been loaded, and is no waiter in memory, to the store. The caller
// saves the lock.
func (r Ref) park(key string, k *storedLock) {
	l, b, at, rank := r.Log, r.Log.backlog, r.Position(), r.Log.rank(r.Offset)
	var record segment.Record
	if m := r.Message; m == nil {
		record = bytes.Clone(r.Record)
	} else {
		m.Record = r.Record
		record = m.copy()
		m.discard()
	}
	l.settle(r.Offset, r.BodyBytes, spec.Moved)
	b.Core().Put(b.parkedRow(at), record)
	b.Core().Put(b.waiterRow(key, rank), waiterValue(at))
	b.Add(spec.Parked, 1)
	l.countParked(1)
	b.addHeld(spec.One(r.BodyBytes))
	k.noteParked(rank)
	l.parkedFrom = min(l.parkedFrom, at.Offset)
}

// countParked journals a change to the parked messages of a bound lane, which are one tenant's.
func (l *Log) countParked(change int64) {
	if change != 0 && l.isSpare() {
		l.backlog.Core().Entry().Add(op.CountParked, int64(l.ID), change)
		l.parked += change
		l.backlog.Touch()
	}
}

func (k *storedLock) noteParked(at rank) {
	k.parked++
	if k.parked == 1 || at.before(k.from) {
		k.from = at
	}
}

// unpark takes a message out of the store. The caller saves the lock.
func (b *Backlog) unpark(key string, k *storedLock, at Position, r segment.Record) {
	b.Core().Delete(b.parkedRow(at))
	b.Core().Delete(b.waiterRow(key, b.LogAt(at.Log).rank(at.Offset)))
	b.Add(spec.Parked, -1)
	b.LogAt(at.Log).countParked(-1)
	b.addHeld(spec.Amount{Count: -1, Bytes: -int64(len(r.Body()))})
	k.parked--
}

// passLockOwnedBy passes a stored lock on, if the message that is leaving owns it.
func (l *Log) passLockOwnedBy(offset int64, r segment.Record) {
	l.backlog.passLockAt(l.backlog.keyOf(r), Position{l.Index(), offset})
}

// passLockAt passes a key's stored lock on, if its owner is at a position.
func (b *Backlog) passLockAt(key string, owner Position) {
	if stored := b.storedLock(key); stored != nil && stored.owner == owner {
		b.passLock(key, b.locks.inMemory[key], stored)
	}
}

// passStoredLock gives a lock to the key's first parked message, and reports whether it has. If a
// waiter in memory comes first, it records that one as the owner. With none parked it deletes the lock.
func (b *Backlog) passStoredLock(key string, k *storedLock, waiter *Message) (unparked bool) {
	c := b.Core()
	if k.parked == 0 {
		c.Delete(b.lockRow(key))
		b.Add(spec.StoredKeyLocks, -1)
		delete(b.locks.stored, key)
		return false
	}
	var at Position
	c.Fail(c.Keys().Scan(b.waiterRow(key, k.from), keys.In(b.Space(), keys.Waiter).Text(key).End(), func(key, value []byte) bool {
		k.from = rank{classes - int(keys.UintAt(key, len(key)-16)), keys.LastInt(key)}
		at = Position{cmp.Or(int(keys.UintAt(value, 0)), k.from.class) % maxLogs, k.from.offset()}
		return false
	}))
	if k.preemptible = true; waiter != nil && waiter.rank().before(k.from) {
		k.owner = waiter.Position()
		b.saveLock(key, k)
		return false
	}
	r := b.MustGet(b.parkedRow(at))
	b.unpark(key, k, at, r)
	b.appendRedelivery(r, key, k)
	return true
}

// Requeue puts a message whose backoff is over ahead of those that are unread.
func (b *Backlog) Requeue(r segment.Record) {
	key := b.keyOf(r)
	b.appendRedelivery(r, key, b.storedLock(key))
}

// PassKeyOfBackoff passes on the key of a message that has been removed during its backoff.
func (b *Backlog) PassKeyOfBackoff(r segment.Record) { b.passLockAt(b.keyOf(r), inBackoff) }

// appendRedelivery appends a message that comes back from the store. It owns its key's
// stored lock, if there is one.
func (b *Backlog) appendRedelivery(r segment.Record, key string, k *storedLock) {
	e := r.Envelope()
	l := b.LogAt(b.laneFor(e.Priority, e.Tenant).main.Index() + 1)
	if k != nil {
		k.owner = Position{l.Index(), l.Next}
		b.saveLock(key, k)
	}
	l.watchExpiry(l.Next, r)
	l.Append(r, false)
	b.Rules.Moved(r, &l.Log, false)
	l.Show(l.Next) // it was durable where it came from
}

// passLocksOwnedIn passes on the stored locks of messages that have been lost.
func (b *Backlog) passLocksOwnedIn(l *Log, from, to int64) {
	var lost []string
	if b.Count(spec.StoredKeyLocks) > 0 {
		b.eachStoredLock(func(key string, k *storedLock) bool {
			if k.owner.Log == l.Index() && from <= k.owner.Offset && k.owner.Offset < to {
				lost = append(lost, key)
			}
			return true
		})
	}
	for _, key := range lost {
		b.passLock(key, b.locks.inMemory[key], b.storedLock(key))
	}
}
