package backlog

import (
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/heap"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// Log is one log of a queue, and how far it has been consumed. Every offset
// before Start is settled. Every unsettled one before the cursor has a message in memory.
type Log struct {
	core.Log
	backlog *Backlog
	lane    *lane

	cursor         log.Cursor
	oldest, newest *Message // the ends of the list of its messages in memory
	inMemory       int
	leased         int
	pinning        *Message            // the first that may still keep a block in memory
	returned       heap.Heap[*Message] // by offset
	tried          map[int64]Tries     // by offset, of the messages that are not in memory
	deferred       map[int64]*Deferral // by offset
	settledEnd     int64               // nothing from here on is settled
	blockBytes     int64               // what the cursor's block counts for in the cache
	stretch        stretch             // that the next appended message may join

	settled          offsets.Set // at or after Start
	reader           *log.Reader // for whoever holds the queue's loading; it goes with the block
	unusual          []*Message  // those in memory that have had anything but one attempt, which is under way
	unreadNext       bool        // it is the turn of the unread messages, and not of one that is held
	parked           int64       // counted in a lane that can be bound
	parkedFrom       int64       // no parked message has a lower offset
	headAt, headTime int64       // an offset plus one, and when it was appended
	sparse           []sparseSegment
	copiedDown       map[int64]int64 // by the first offset of a segment, how many messages its copy kept
}

func (l *Log) setTried(offset int64, t Tries) {
	if l.tried == nil {
		l.tried = map[int64]Tries{}
	}
	l.tried[offset] = t
}

// Priority is that of all its messages.
func (l *Log) Priority() uint8 { return l.lane.level.priority }

// IsRedelivery reports whether its messages have come back from the store.
func (l *Log) IsRedelivery() bool { return l.Index()&1 == 1 }

// Added implements core.LogOwner.
func (l *Log) Added(first int64, records []byte) {
	var bytes int64
	for len(records) > 0 {
		var r segment.Record
		r, records = segment.Cut(records)
		bytes += int64(len(r.Body()))
	}
	l.Entity().AddHeld(l.Next-first, bytes)
}

// Shown implements core.LogOwner. It is also called when a message has been returned.
func (l *Log) Shown() {
	l.lane.list()
	l.backlog.owner.Shown(l)
}

func (l *Log) String() string { return l.backlog.String() }

func (l *Log) isSettled(offset int64) bool {
	return offset < l.Start || offset < l.settledEnd && l.settled.Has(offset)
}

func (l *Log) nextUnsettled(from int64) int64 {
	from = max(from, l.Start)
	if from >= l.settledEnd {
		return from
	}
	return l.settled.NextAbsent(from)
}

// skipSettled moves the cursor to the next unsettled offset.
func (l *Log) skipSettled() {
	if at := l.cursor.Offset(); at < l.Start || at < l.settledEnd {
		if next := l.nextUnsettled(at); next != at {
			l.cursor.MoveTo(next)
		}
	}
}

// setAttempts journals the attempts that a message has spent since it was appended, and
// counts some deliveries. The number lives in m, or in l.tried if m is nil.
func (l *Log) setAttempts(offset int64, m *Message, spent int, deliveries int64) {
	n := l.Entity()
	n.Core().Entry().Add4(op.Attempt, int64(l.ID), offset, int64(spent), deliveries)
	n.AddDerived(spec.Delivered, deliveries)
	if m != nil {
		if m.Spent = spent; spent != 1 || m.Ended != 0 || m.Cause != "" {
			m.noteUnusual()
		}
	} else {
		t := l.tried[offset]
		l.setTried(offset, Tries{spent, t.Ended, t.Cause})
	}
}

// endAttempt journals that the process has outlived all of a message's attempts so far.
func (l *Log) endAttempt(offset int64, m *Message, cause string) {
	entry := l.backlog.Core().Entry()
	entry.Add(op.EndAttempt, int64(l.ID), offset)
	entry.Text(cause)
	if m != nil {
		m.Ended, m.Cause = m.Spent, cause
		m.noteUnusual()
	} else {
		spent := l.tried[offset].Spent
		l.setTried(offset, Tries{spent, spent, cause})
	}
	l.backlog.Touch()
}

// settle takes a message out of its log for good, and counts it under an outcome.
func (l *Log) settle(offset, bytes int64, outcome spec.Counter) {
	b := l.backlog
	l.Entity().Core().Entry().Add4(op.Settle, int64(l.ID), offset, bytes, int64(outcome))
	b.subtract(spec.One(bytes), outcome)
	if outcome == spec.Moved || outcome == spec.DeadLettered {
		b.copiedAt = b.Core().NextCheckpoint()
	}
	if len(l.tried) > 0 {
		delete(l.tried, offset)
	}
	l.markSettled(offset, offset+1)
}

// SettleRange settles offsets without reading their messages. The caller counts them
// with countSettled.
func (l *Log) SettleRange(from, to int64) {
	if from < to {
		l.backlog.Core().Entry().Add(op.SettleRange, int64(l.ID), from, to)
		l.markSettled(from, to)
	}
}

// CountSettled journals that an amount of messages has left the queue with an outcome.
func (b *Backlog) CountSettled(a spec.Amount, outcome spec.Counter) {
	if a != (spec.Amount{}) {
		b.Core().Entry().Add(op.CountSettled, int64(b.ID()), a.Count, a.Bytes, int64(outcome))
		b.subtract(a, outcome)
	}
}

// subtract is the accounting of every settlement.
func (b *Backlog) subtract(a spec.Amount, outcome spec.Counter) {
	n := b.Entity
	n.AddHeld(-a.Count, -a.Bytes)
	n.AddDerived(outcome, a.Count)
}

func (l *Log) markSettled(from, to int64) {
	if len(l.deferred) > 0 {
		l.forgetDeferrals(from, to)
	}
	switch {
	case from <= l.Start:
		l.Start = l.nextUnsettled(to)
	case to == from+1:
		l.settled.Add(from)
		l.settledEnd = max(l.settledEnd, to)
	default:
		l.settled.AddRange(from, to)
		l.settledEnd = max(l.settledEnd, to)
	}
	l.Release()
}

// purge settles all around the log's messages in memory.
func (l *Log) purge() {
	from := l.Start
	for m := l.oldest; m != nil; m = m.next {
		l.SettleRange(from, m.offset)
		from, m.unswept = m.offset+1, true
	}
	if from < l.Next && len(l.Segments()) > 0 {
		l.FreeFilesSoon()
	}
	l.SettleRange(from, l.Next)
	l.Unload()
	l.cursor.MoveTo(l.Next)
	l.stretch = stretch{}
	l.countParked(-l.parked)
	l.lane.list()
}
