package backlog

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/heap"
	"github.com/millrace/millrace/internal/job"
	"github.com/millrace/millrace/internal/parking"
	"github.com/millrace/millrace/internal/quarantine"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// Message is one that has been read from its log into memory, and is not settled.
type Message struct {
	Log       *Log
	offset    int64
	Record    segment.Record
	BodyBytes int64  // its length, which saves a cache miss on the record
	Size      int64  // of the whole record
	Token     uint64 // identifies the present lease; zero without one

	Node       heap.Node[*Message] // among the deadlines of leases while it has one, and otherwise in its log's returned
	prev, next *Message

	standing
}

// standing is what has happened to a message since it was read. It is zero for most.
type standing struct {
	Tries
	Consumer
	wasLeased   bool
	owned       bool // record is a copy, and keeps no block alive
	bare        bool // record lacks its body and headers
	unswept     bool // it has lost its sweep while in flight
	Gone        bool // its job was cancelled or replaced while it ran, so it is settled already
	countedHeld bool // among its lane's held

	unusualAt  int   // its index among its log's unusual, plus one
	charged    int64 // the memory that it counts for while it is set aside
	withheldIn *List
	heldBy     *tenant
	lock       *memoryLock // that it owns or waits for
	tenant     *tenant     // whose limits the present lease counts against
}

// Consumer is what the queue keeps with a message. The backlog only clears it.
type Consumer struct {
	Forgiven bool // the present lease has not spent its attempt yet
	Alone    bool // it has been in a batch that failed for good
	Pass     *quarantine.Pass
	Run      *job.Run
}

// Tries is a message's attempts since its record was appended.
type Tries struct {
	Spent int
	Ended int    // those up to the last that failed without a crash
	Cause string // of that failure
}

// Read returns the next message under the cursor, if there is one.
func (l *Log) Read() *Message {
	offset, r := l.cursor.Next()
	if !l.cursor.Loaded() {
		l.Unload()
	}
	if r == nil || l.isSettled(offset) {
		return nil
	}
	m := l.backlog.common.freeMessages.get()
	l.Link(m, offset, r)
	return m
}

// Link makes a blank message the log's newest.
func (l *Log) Link(m *Message, offset int64, r segment.Record) {
	body, newest, pinning := len(r.Body()), l.newest, l.pinning
	m.Log, m.offset, m.Record, m.prev, m.Node.Value = l, offset, r, newest, m
	m.BodyBytes, m.Size = int64(body), int64(len(r))
	l.newest = m
	l.inMemory++
	if pinning == nil {
		l.pinning = m
	}
	if newest == nil {
		l.oldest = m
	} else {
		newest.next = m
	}
	if len(l.tried) > 0 {
		m.Tries, m.wasLeased = l.tried[offset]
		delete(l.tried, offset)
	}
}

// noteUnusual has checkpoints store m's attempts.
func (m *Message) noteUnusual() {
	if l := m.Log; m.unusualAt == 0 {
		l.unusual = append(l.unusual, m)
		m.unusualAt = len(l.unusual)
	}
}

// discard forgets a message that has no lease, and no part in a key lock in memory.
func (m *Message) discard() {
	pool := &m.Log.backlog.common.freeMessages
	if m.Node.Queued() || m.heldBy != nil || m.withheldIn != nil {
		m.Unlist()
	}
	if m.charged != 0 {
		m.endAside()
	}
	if !m.Gone {
		m.unlink()
	}
	m.Log, m.Record = nil, nil
	m.standing = standing{}
	pool.put(m)
}

func (m *Message) unlink() {
	l, prev, next := m.Log, m.prev, m.next
	m.prev, m.next = nil, nil
	if l.inMemory--; l.pinning == m {
		l.pinning = next
	}
	if prev == nil {
		l.oldest = next
	} else {
		prev.next = next
	}
	if next == nil {
		l.newest = prev
	} else {
		next.prev = prev
	}
	if m.unusualAt != 0 {
		last := l.unusual[len(l.unusual)-1]
		l.unusual[m.unusualAt-1], last.unusualAt = last, m.unusualAt
		l.unusual, m.unusualAt = l.unusual[:len(l.unusual)-1], 0
	}
}

// GiveBack makes a message the next of its log, after any older ones. Those that are held have
// their tenant to keep them in order, so they go last, and one tenant's cannot keep another's waiting.
func (m *Message) GiveBack() {
	m.noteUnusual()
	if s := m.Log.backlog.common; m.heldBy == nil {
		m.Log.returned.Set(&m.Node, m.offset)
	} else if !m.Node.Queued() {
		s.heldTurns++
		m.Log.returned.Set(&m.Node, 1<<parking.OffsetBits+s.heldTurns)
	}
	m.Log.Shown()
}

// Attempts is how many it has spent in this queue.
func (m *Message) Attempts() int { return m.Record.Attempts() + m.Spent }

// Position is where m is.
func (m *Message) Position() Position { return Position{Log: m.Log.Index(), Offset: m.offset} }

// copy returns the record with the attempts written into it.
func (m *Message) copy() segment.Record {
	var decoded segment.Message
	var h segment.History
	if m.Spent == 0 && m.Cause == "" || m.Record.View(&decoded, &h) != nil {
		return bytes.Clone(m.Record)
	}
	h.Attempts, h.LastError = h.Attempts+m.Spent, cmp.Or(m.Cause, h.LastError)
	return segment.AppendRecord(make([]byte, 0, len(m.Record)+len(m.Cause)+32), &decoded, m.Record.Appended(), &h)
}

// unpin lets go of the blocks that long-lived messages would keep in memory. It does a bounded
// part, and reports whether more is left.
func (l *Log) unpin() (more bool) {
	for n := 0; l.pinning != nil && n < 4*core.StepsAtOnce; l.pinning, n = l.pinning.next, n+1 {
		l.pinning.unpin()
	}
	return l.pinning != nil
}

func (m *Message) unpin() {
	if m.Token == 0 && m.Size > m.Log.backlog.Core().Sizes().Block {
		m.strip()
	}
	m.own()
}

// unpinRest goes on with what a checkpoint has left.
func (b *Backlog) unpinRest(now int64) {
	if slices.ContainsFunc(b.logs, (*Log).unpin) {
		b.unpinAlarm.Set(spec.Later(now, time.Millisecond))
	}
}

// Position is where a message is, or was, in a queue.
type Position = parking.Position

// Rank is that of the message at an offset.
func (l *Log) Rank(offset int64) parking.Rank {
	return parking.Rank{Class: 2*int(l.Priority()) + l.Index()&1, Order: int64(l.lane.Kind)<<parking.OffsetBits | offset}
}

func (m *Message) rank() parking.Rank { return m.Log.Rank(m.offset) }

// List is messages that are withheld: in memory, and out of the order of delivery for a while.
type List []*Message

// Add withholds a message that Next has returned.
func (list *List) Add(m *Message) {
	m.noteUnusual()
	m.withheldIn, *list = list, append(*list, m)
}

// GiveBackAll returns each message to its place.
func (list *List) GiveBackAll() {
	for _, m := range *list {
		m.withheldIn = nil
		m.GiveBack()
	}
	*list = nil
}

// Unlist takes a message that is returned, held or withheld out of its lists.
func (m *Message) Unlist() {
	if m.Log.returned.Remove(&m.Node); m.heldBy != nil {
		m.unhold()
	}
	if list := m.withheldIn; list != nil {
		m.withheldIn, *list = nil, slices.DeleteFunc(*list, func(o *Message) bool { return o == m })
		m.Log.backlog.owner.Wake() // a receiver may have been waiting behind it
	}
}
