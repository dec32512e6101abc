package backlog

import (
	"bytes"
	"log/slog"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/deadletter"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/heap"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/parking"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/segment"
)

// A message that must wait, for a backoff, its key, its tenant or room for its dead letter, stays
// unsettled in its log and is set aside in memory. If it is large, or that memory is short, only
// its envelope is kept, and the rest is read again when it is needed. So no settlement needs room
// on the disk. Copying it to the store instead is a way to save memory, and is done only with room.

// messageOverhead is about the memory of a message, its deferral and its key lock.
const messageOverhead = 384

// setAside accounts for a message that begins to wait.
func (m *Message) setAside() {
	if m.charged != 0 {
		return
	}
	c := m.Log.backlog.Core()
	m.noteUnusual()
	if m.Size > c.Sizes().Block || c.AddWaiterBytes(0) > c.Sizes().Waiters/2 {
		m.strip()
	}
	m.own()
	m.charged = int64(len(m.Record)+len(m.Cause)) + messageOverhead
	c.AddWaiterBytes(m.charged)
	m.Log.lane.aside++
}

func (m *Message) endAside() {
	n := m.Log.lane
	m.Log.backlog.Core().AddWaiterBytes(-m.charged)
	m.charged, n.aside = 0, n.aside-1
	n.list()
}

// strip lets go of m's body and headers.
func (m *Message) strip() {
	if !m.bare {
		m.Record, m.bare, m.owned = segment.AppendBare(nil, m.Record), true, true
	}
}

// own makes sure that m keeps no block in memory.
func (m *Message) own() {
	if !m.owned && len(m.Record) < m.Log.Shape.BlockBytes {
		m.Record, m.owned = bytes.Clone(m.Record), true
	}
	if m.lock != nil {
		m.lock.own(m.Log.backlog)
	}
}

// memoryIsShort reports whether the messages that are set aside have a number of times their share.
func (b *Backlog) memoryIsShort(times int64) bool {
	return b.Core().AddWaiterBytes(0) > times*b.Core().Sizes().Waiters
}

// fewAside is how many messages a lane may set aside, however many other lanes have.
const fewAside = 64

// stalls reports whether the lane is to read no further for now. Behind a busy key there is nothing
// to find. Otherwise it stalls only if what it would set aside has room neither in memory nor on disk.
func (n *lane) stalls() bool {
	b := n.main.backlog
	if n.Kind == keyLane && n.waiters > 0 {
		return true
	}
	canCopy := n.held <= fewAside || !b.memoryIsShort(4) // those held for their tenant never are
	if n.aside <= fewAside || !b.memoryIsShort(2) || canCopy && b.Core().HasRoomToCopy(b.Core().Sizes().Block) {
		return false
	}
	b.stallAlarm.Set(spec.Later(b.Core().Clock().Wall(), destination.RoomPoll))
	return true
}

// readOne reads the record at an offset. With a reader it lets go of the lock meanwhile, and
// returns nil if the log has changed.
func (l *Log) readOne(offset int64, reader *log.Reader) (segment.Record, error) {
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
func (m *Message) reload(report bool) error {
	l, offset := m.Log, m.offset
	r, err := l.readOne(offset, l.ownReader())
	switch {
	case m.Log != l || m.offset != offset || !m.bare: // it has gone meanwhile
		return nil
	case r != nil:
		m.Record, m.bare, m.owned = r, false, false
	case report && core.IsDamage(err):
		l.backlog.owner.Lose(m.Ref())
	}
	return l.Explain(err)
}

// Deferral is a message that waits in its log: for the end of a backoff, or for room for its dead
// letter. Unlike its other reasons to wait, these are journalled.
type Deferral struct {
	stored.Deferred
	log     *Log
	message *Message // nil while it is unread
	node    heap.Node[*Deferral]
}

// isLetter reports whether d waits for room. It is false for nil.
func (d *Deferral) isLetter() bool { return d != nil && d.Reason != "" }

// line is where d waits: by due time, or for a letter in order of arrival.
func (d *Deferral) line() *heap.Heap[*Deferral] {
	if d.isLetter() {
		return &d.log.backlog.letters
	}
	return &d.log.backlog.backoffs
}

// setDeferral journals that a message waits in its log, or with no due time that it no longer does.
func (l *Log) setDeferral(to stored.Deferred) *Deferral {
	b := l.backlog
	b.Core().Entry().Add(op.Defer, int64(l.ID), to.Offset, to.Due, to.Bytes)
	b.Core().Entry().Text(to.Reason)
	b.Touch()
	if l.forgetDeferral(to.Offset); to.Due == 0 {
		return nil
	}
	d := &Deferral{Deferred: to, log: l}
	if d.node.Value = d; l.deferred == nil {
		l.deferred = map[int64]*Deferral{}
	}
	l.deferred[d.Offset], b.deferred = d, b.deferred.Plus(spec.One(d.Bytes))
	if d.line().Set(&d.node, d.Due); d.isLetter() {
		b.letterAlarm.Set(spec.Later(b.Core().Clock().Wall(), destination.RoomPoll))
	} else {
		b.backoffAlarm.Set(d.Due)
	}
	return d
}

// restoreDeferral is setDeferral for a message that is unread. It counts as tried, which keeps it
// out of prefetch windows.
func (l *Log) restoreDeferral(to stored.Deferred) {
	if l.setDeferral(to) != nil {
		l.setTried(to.Offset, l.tried[to.Offset])
	}
}

func (l *Log) forgetDeferral(offset int64) {
	if d := l.deferred[offset]; d != nil {
		delete(l.deferred, offset)
		d.line().Remove(&d.node)
		l.backlog.deferred = l.backlog.deferred.Minus(spec.One(d.Bytes))
	}
}

func (l *Log) forgetDeferrals(from, to int64) {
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

func (m *Message) deferUntil(due int64, reason deadletter.Reason) {
	m.Log.setDeferral(stored.Deferred{Offset: m.offset, Due: max(due, 1), Bytes: m.BodyBytes, Reason: string(reason)}).message = m
	m.setAside()
}

// IsDeferred reports whether m waits in its log.
func (m *Message) IsDeferred() bool {
	return len(m.Log.deferred) > 0 && m.Log.deferred[m.offset] != nil
}

// ResumeDeferral sets aside a deferred message that the cursor has come to.
func (m *Message) ResumeDeferral() {
	d := m.Log.deferred[m.offset]
	if d.message = m; d.isLetter() || m.lockKey() {
		m.setAside()
	} else {
		d.message = nil // it waits for its key, and is looked at again after that
	}
}

// BackOff has a message that is not leased wait until it is due. If it has been copied, it returns
// the timer that holds it now.
func (m *Message) BackOff(due int64) (t destination.Timer, copied bool) {
	l, b, c := m.Log, m.Log.backlog, m.Log.backlog.Core()
	small := m.Size <= c.Sizes().Block/16
	copies := small && c.HasRoom(core.ToPublish, m.Size) || b.memoryIsShort(1) && c.HasRoomToCopy(m.Size)
	if !copies {
		if m.lock != nil {
			m.storeLock(m.Position()) // or after a restart a higher priority could take the key
		}
		m.deferUntil(due, "")
		return t, false
	}
	r := m.copy()
	if k := m.lock; k != nil {
		m.storeLock(parking.InBackoff)
		k.owner, m.lock = nil, nil
		k.freeIfUnused(b)
	}
	l.settle(m.offset, m.BodyBytes, spec.Moved)
	m.discard()
	return b.Delay(destination.Retry, r, min(due, b.Expiry(r))), true
}

// endBackoffs returns the messages whose wait in their log is over.
func (b *Backlog) endBackoffs(now int64) {
	for first, n := b.backoffs.Min(), 0; first != nil; first, n = b.backoffs.Min(), n+1 {
		if first.Key() > now || n == core.StepsAtOnce {
			b.backoffAlarm.Set(first.Key())
			return
		}
		first.Value.End()
	}
}

// End lets the message go on.
func (d *Deferral) End() {
	if d.log.setDeferral(stored.Deferred{Offset: d.Offset}); d.message != nil {
		d.message.GiveBack()
	}
}

// AwaitRoom has a message that has been given up, and is not leased, wait for room for its dead letter.
// Its key goes on.
func (m *Message) AwaitRoom(reason deadletter.Reason, cause string) {
	b := m.Log.backlog
	m.Unlist()
	m.unlockKey()
	m.Log.endAttempt(m.offset, m, cause)
	m.strip()
	m.deferUntil(b.Core().Clock().Wall(), reason)
	if !b.warnedDisk {
		b.warnedDisk = true
		b.Core().Report(slog.LevelWarn, "millrace has no disk space for a dead letter, so it waits in its queue", slog.String("queue", b.Name()))
	}
}

// FirstLetter returns the dead letter that has waited longest for room, or nil.
func (b *Backlog) FirstLetter() *Deferral {
	if first := b.letters.Min(); first != nil {
		return first.Value
	}
	return nil
}

// SendLettersAt has the owner send dead letters no later than a time.
func (b *Backlog) SendLettersAt(wall int64) { b.letterAlarm.Set(wall) }

// Find returns the message that waits, unless it cannot be read.
func (d *Deferral) Find() (r Ref, found bool, err error) {
	if d.message != nil {
		return d.message.Ref(), true, nil
	}
	return d.log.RefAt(d.Offset)
}

// EndBackoffAt ends the backoff of a message that waits in its log, if it has one.
func (b *Backlog) EndBackoffAt(at Position) {
	if d := b.LogAt(at.Log).deferred[at.Offset]; d != nil && !d.isLetter() {
		d.End()
	}
}
