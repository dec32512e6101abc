package backlog

import (
	"bytes"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/parking"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// preemptStored is preempt for a key with a stored lock. The owner is parked, so that it stays
// ahead of those that are.
func (m *Message) preemptStored(stored *parking.Lock) bool {
	b, k := m.Log.backlog, m.lock
	if !stored.Preemptible {
		return false
	}
	l := b.LogAt(stored.Owner.Log)
	if _, wasLeased := l.tried[stored.Owner.Offset]; wasLeased || l.Priority() >= m.Log.Priority() {
		return false
	}
	owner, found, err := l.RefAt(stored.Owner.Offset)
	if err != nil || !found || owner.Load() != nil || !b.Core().HasRoom(core.ToMove, int64(len(owner.Record))) {
		return false
	}
	owner.park(k.key, stored)
	stored.Owner = m.Position()
	b.lot.Save(k.key, stored)
	return true
}

// park moves a message that has been loaded, and is no waiter in memory, to the store. The caller
// saves the lock.
func (r Ref) park(key string, k *parking.Lock) {
	l, b, at, rank := r.Log, r.Log.backlog, r.Position(), r.Log.Rank(r.Offset)
	var record segment.Record
	if m := r.Message; m == nil {
		record = bytes.Clone(r.Record)
	} else {
		m.Record = r.Record
		record = m.copy()
		m.discard()
	}
	l.settle(r.Offset, r.BodyBytes, spec.Moved)
	b.lot.Park(key, k, at, rank, record)
	l.countParked(1)
	b.addHeld(spec.One(r.BodyBytes))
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

// unpark takes a message out of the store. The caller saves the lock.
func (b *Backlog) unpark(key string, k *parking.Lock, at Position, r segment.Record) {
	b.lot.Unpark(key, k, at, b.LogAt(at.Log).Rank(at.Offset))
	b.LogAt(at.Log).countParked(-1)
	b.addHeld(spec.Amount{Count: -1, Bytes: -int64(len(r.Body()))})
}

// passLockOwnedBy passes a stored lock on, if the message that is leaving owns it.
func (l *Log) passLockOwnedBy(offset int64, r segment.Record) {
	l.backlog.passLockAt(l.backlog.keyOf(r), Position{Log: l.Index(), Offset: offset})
}

// passLockAt passes a key's stored lock on, if its owner is at a position.
func (b *Backlog) passLockAt(key string, owner Position) {
	if stored := b.lot.Lock(key); stored != nil && stored.Owner == owner {
		b.passLock(key, b.locks[key], stored)
	}
}

// passStoredLock gives a lock to the key's first parked message, and reports whether it has. If a
// waiter in memory comes first, it records that one as the owner. With none parked it deletes the lock.
func (b *Backlog) passStoredLock(key string, k *parking.Lock, waiter *Message) (unparked bool) {
	if !k.HasParked() {
		b.lot.Delete(key)
		return false
	}
	at, rank := b.lot.First(key, k)
	at.Log %= maxLogs
	if k.Preemptible = true; waiter != nil && waiter.rank().Before(rank) {
		k.Owner = waiter.Position()
		b.lot.Save(key, k)
		return false
	}
	r := b.MustGet(b.lot.Row(at))
	b.unpark(key, k, at, r)
	b.appendRedelivery(r, key, k)
	return true
}

// Requeue puts a message whose backoff is over ahead of those that are unread.
func (b *Backlog) Requeue(r segment.Record) {
	key := b.keyOf(r)
	b.appendRedelivery(r, key, b.lot.Lock(key))
}

// PassKeyOfBackoff passes on the key of a message that has been removed during its backoff.
func (b *Backlog) PassKeyOfBackoff(r segment.Record) { b.passLockAt(b.keyOf(r), parking.InBackoff) }

// appendRedelivery appends a message that comes back from the store. It owns its key's
// stored lock, if there is one.
func (b *Backlog) appendRedelivery(r segment.Record, key string, k *parking.Lock) {
	e := r.Envelope()
	l := b.LogAt(b.laneFor(e.Priority, e.Tenant).main.Index() + 1)
	if k != nil {
		k.Owner = Position{Log: l.Index(), Offset: l.Next}
		b.lot.Save(key, k)
	}
	l.watchExpiry(l.Next, r)
	l.Append(r, false)
	b.Rules.Moved(r, &l.Log, false)
	l.Show(l.Next) // it was durable where it came from
}

// passLocksOwnedIn passes on the stored locks of messages that have been lost.
func (b *Backlog) passLocksOwnedIn(l *Log, from, to int64) {
	var lost []string
	for key, k := range b.lot.Locks {
		if k.Owner.Log == l.Index() && from <= k.Owner.Offset && k.Owner.Offset < to {
			lost = append(lost, key)
		}
	}
	for _, key := range lost {
		b.passLock(key, b.locks[key], b.lot.Lock(key))
	}
}
