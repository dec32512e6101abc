package queue

import (
	"bytes"
	"log/slog"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/deadletter"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/heap"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// A message that must wait, for a backoff, its key, its tenant or room for its dead letter, stays
// unsettled in its log and is set aside in memory. If it is large, or that memory is short, only
// its envelope is kept, and the rest is read again when it is needed. So no settlement needs room
// on the disk. Copying it to the store instead is a way to save memory, and is done only with room.

// messageOverhead is about the memory of a message, its deferral and its key lock.
const messageOverhead = 384

// setAside accounts for a message that begins to wait.
func (m *message) setAside() {
	if m.charged != 0 {
		return
	}
	c := m.log.queue.Core()
	m.noteUnusual()
	if m.size > c.Sizes().Block || c.AddWaiterBytes(0) > c.Sizes().Waiters/2 {
		m.strip()
	}
	m.own()
	m.charged = int64(len(m.record)+len(m.cause)) + messageOverhead
	c.AddWaiterBytes(m.charged)
	m.log.lane.aside++
}

func (m *message) endAside() {
	n := m.log.lane
	m.log.queue.Core().AddWaiterBytes(-m.charged)
	m.charged, n.aside = 0, n.aside-1
	n.list()
}

// strip lets go of m's body and headers.
func (m *message) strip() {
	if !m.bare {
		m.record, m.bare, m.owned = segment.AppendBare(nil, m.record), true, true
	}
}

// own makes sure that m keeps no block in memory.
func (m *message) own() {
	if !m.owned && len(m.record) < m.log.Shape.BlockBytes {
		m.record, m.owned = bytes.Clone(m.record), true
	}
	if m.lock != nil {
		m.lock.own(m.log.queue)
	}
}

// memoryIsShort reports whether the messages that are set aside have a number of times their share.
func (q *Queue) memoryIsShort(times int64) bool {
	return q.Core().AddWaiterBytes(0) > times*q.Core().Sizes().Waiters
}

// fewAside is how many messages a lane may set aside, however many other lanes have.
const fewAside = 64

// stalls reports whether the lane is to read no further for now. Behind a busy key there is nothing
// to find. Otherwise it stalls only if what it would set aside has room neither in memory nor on disk.
func (n *lane) stalls() bool {
	q := n.main.queue
	if n.Kind == keyLane && n.waiters > 0 {
		return true
	}
	canCopy := n.held <= fewAside || !q.memoryIsShort(4) // those held for their tenant never are
	if n.aside <= fewAside || !q.memoryIsShort(2) || canCopy && q.Core().HasRoomToCopy(q.Core().Sizes().Block) {
		return false
	}
	q.stallAlarm.Set(spec.Later(q.Core().Clock().Wall(), destination.RoomPoll))
	return true
}

// readOne reads the record at an offset. With a reader it lets go of the lock meanwhile, and
// returns nil if the log has changed.
func (l *priorityLog) readOne(offset int64, reader *log.Reader) (segment.Record, error) {
	var c log.Cursor
	c.MoveTo(offset)
	if err := l.Load(&c, offset+1, reader); err != nil {
		return nil, err
	}
	if c.Offset() == offset && !c.Loaded() {
		return nil, nil
	}
	if at, r := c.Next(); r != nil && at == offset {
		return r, nil
	}
	return nil, &log.Damage{First: offset, End: offset + 1, Cause: segment.ErrCorrupt}
}

// reload gives a stripped message its record again, without the lock. If that is damaged, then
// with report it settles the message.
func (m *message) reload(report bool) error {
	l, offset := m.log, m.offset
	r, err := l.readOne(offset, l.ownReader())
	switch {
	case m.log != l || m.offset != offset || !m.bare: // it has gone meanwhile
		return nil
	case r != nil:
		m.record, m.bare, m.owned = r, false, false
	case report && core.IsDamage(err):
		m.ref().lose()
	}
	return l.Explain(err)
}

// deferral is a message that waits in its log: for the end of a backoff, or for room for its dead
// letter. Unlike its other reasons to wait, these are journalled.
type deferral struct {
	core.Deferred
	log     *priorityLog
	message *message // nil while it is unread
	node    heap.Node[*deferral]
}

func (d *deferral) isLetter() bool { return d != nil && d.Reason != "" }

// line is where d waits: by due time, or for a letter in order of arrival.
func (d *deferral) line() *heap.Heap[*deferral] {
	if d.isLetter() {
		return &d.log.queue.letters
	}
	return &d.log.queue.backoffs
}

// setDeferral journals that a message waits in its log, or with no due time that it no longer does.
func (l *priorityLog) setDeferral(to core.Deferred) *deferral {
	q := l.queue
	q.Core().Entry().Add(op.Defer, int64(l.ID), to.Offset, to.Due, to.Bytes)
	q.Core().Entry().Text(to.Reason)
	q.Touch()
	if l.forgetDeferral(to.Offset); to.Due == 0 {
		return nil
	}
	d := &deferral{Deferred: to, log: l}
	if d.node.Value = d; l.deferred == nil {
		l.deferred = map[int64]*deferral{}
	}
	l.deferred[d.Offset], q.deferred = d, q.deferred.Plus(spec.One(d.Bytes))
	if d.line().Set(&d.node, d.Due); d.isLetter() {
		q.letterAlarm.Set(spec.Later(q.Core().Clock().Wall(), destination.RoomPoll))
	} else {
		q.backoffAlarm.Set(d.Due)
	}
	return d
}

// restoreDeferral is setDeferral for a message that is unread. It counts as tried, which keeps it
// out of prefetch windows.
func (l *priorityLog) restoreDeferral(to core.Deferred) {
	if l.setDeferral(to) != nil {
		known := l.tried[to.Offset] // or the zero value
		l.tried[to.Offset] = known
	}
}

func (l *priorityLog) forgetDeferral(offset int64) {
	if d := l.deferred[offset]; d != nil {
		delete(l.deferred, offset)
		d.line().Remove(&d.node)
		l.queue.deferred = l.queue.deferred.Minus(spec.One(d.Bytes))
	}
}

func (l *priorityLog) forgetDeferrals(from, to int64) {
	if to-from <= int64(len(l.deferred)) {
		for ; from < to; from++ {
			l.forgetDeferral(from)
		}
		return
	}
	for offset := range l.deferred {
		if from <= offset && offset < to {
			l.forgetDeferral(offset)
		}
	}
}

func (m *message) deferUntil(due int64, reason deadletter.Reason) {
	m.log.setDeferral(core.Deferred{Offset: m.offset, Due: max(due, 1), Bytes: m.body, Reason: string(reason)}).message = m
	m.setAside()
}

// resumeDeferral sets aside a deferred message that the cursor has come to.
func (m *message) resumeDeferral() {
	d := m.log.deferred[m.offset]
	if d.message = m; d.isLetter() || m.lockKey() {
		m.setAside()
	} else {
		d.message = nil // it waits for its key, and is looked at again after that
	}
}

// backOff has a message that is not leased wait until it is due.
func (m *message) backOff(due int64) {
	l, q, c := m.log, m.log.queue, m.log.queue.Core()
	small := m.size <= c.Sizes().Block/16
	copies := small && c.HasRoom(core.ToPublish, m.size) || q.memoryIsShort(1) && c.HasRoomToCopy(m.size)
	if !copies {
		if m.lock != nil && c.HasRoom(core.ToMove, int64(len(m.lock.key))) {
			m.storeLock(m.position()) // or after a restart a higher priority could take the key
		}
		m.deferUntil(due, "")
		return
	}
	r := m.copy()
	if k := m.lock; k != nil {
		m.storeLock(inBackoff)
		k.owner, m.lock = nil, nil
		k.freeIfUnused(q)
	}
	l.settle(m.offset, m.body, spec.Moved)
	m.discard()
	q.moveJob(r, underTimer(q.Delay(destination.Retry, r, min(due, q.expiry(r)))), false)
}

// endBackoffs returns the messages whose wait in their log is over.
func (q *Queue) endBackoffs(now int64) {
	for first, n := q.backoffs.Min(), 0; first != nil; first, n = q.backoffs.Min(), n+1 {
		if first.Key() > now || n == core.StepsAtOnce {
			q.backoffAlarm.Set(first.Key())
			return
		}
		first.Value.end()
	}
}

func (d *deferral) end() {
	if d.log.setDeferral(core.Deferred{Offset: d.Offset}); d.message != nil {
		d.message.giveBack()
	}
}

// awaitRoom has a message that has been given up wait for room for its dead letter. Its key goes on.
func (m *message) awaitRoom(reason deadletter.Reason, cause string) {
	q := m.log.queue
	if m.token != 0 {
		m.endLease()
	}
	m.unlist()
	m.unlockKey()
	m.log.endAttempt(m.offset, m, cause)
	m.strip()
	m.deferUntil(q.Core().Clock().Wall(), reason)
	if !q.warnedDisk {
		q.warnedDisk = true
		q.Core().Report(slog.LevelWarn, "millrace has no disk space for a dead letter, so it waits in its queue", slog.String("queue", q.Name()))
	}
}

// sendLetters sends the dead letters that wait, as far as there is room.
func (q *Queue) sendLetters(now int64) {
	for work := int64(0); q.letters.Len() > 0 && q.Core().Failure() == nil; {
		if work >= core.BytesAtOnce {
			q.letterAlarm.Set(0)
			return
		}
		d := q.letters.Min().Value
		if !q.Core().HasRoom(core.ToFree, d.Bytes) || !d.send() {
			q.Core().Reclaim()
			q.letterAlarm.Set(spec.Later(now, destination.RoomPoll))
			return
		}
		work += max(d.Bytes, int64(d.log.Shape.BlockBytes)/4)
	}
}

func (d *deferral) send() bool {
	l, cause := d.log, d.log.tried[d.Offset].cause
	if m := d.message; m != nil {
		return l.queue.giveUp(m.ref(), deadletter.Reason(d.Reason), m.cause)
	}
	refs, _, err := l.scanRefs(d.Offset, d.Offset+1)
	if len(refs) == 0 { // the cursor will come to the damage, and report it
		if !core.IsDamage(err) {
			l.queue.Core().Fail(err)
		}
		d.end()
		return true
	}
	return l.queue.giveUp(refs[0], deadletter.Reason(d.Reason), cause)
}
