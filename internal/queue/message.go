package queue

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/heap"
	"github.com/millrace/millrace/internal/quarantine"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// message is one that has been read from its log into memory, and is not settled.
type message struct {
	log    *priorityLog
	offset int64
	record segment.Record
	body   int64  // its length, which saves a cache miss on the record
	size   int64  // of the whole record
	token  uint64 // identifies the present lease; zero without one

	node       heap.Node[*message] // in its queue's deadlines, or in its log's returned
	prev, next *message

	standing
}

// standing is what has happened to a message since it was read. It is zero for most.
type standing struct {
	tries
	wasLeased   bool
	forgiven    bool // the present lease has not spent its attempt yet
	alone       bool // it has been in a batch that failed for good
	owned       bool // record is a copy, and keeps no block alive
	bare        bool // record lacks its body and headers
	unswept     bool // it has lost its sweep while in flight
	gone        bool // its job was cancelled or replaced while it ran, so it is settled already
	countedHeld bool // among its lane's held

	unusualAt  int   // its index among its log's unusual, plus one
	charged    int64 // the memory that it counts for while it is set aside
	withheldIn *[]*message
	heldBy     *tenant
	lock       *memoryLock // that it owns or waits for

	// Of the present lease.
	tenant *tenant
	pass   *quarantine.Pass
	run    *Run
}

// tries is a message's attempts since its record was appended.
type tries struct {
	spent int
	ended int    // those up to the last that failed without a crash
	cause string // of that failure
}

// read returns the next message under the cursor, if there is one.
func (l *priorityLog) read() *message {
	offset, r := l.cursor.Next()
	if !l.cursor.Loaded() {
		l.unload()
	}
	if r == nil || l.isSettled(offset) {
		return nil
	}
	m := l.queue.shared.freeMessages.get()
	l.link(m, offset, r)
	return m
}

// link makes a blank message the log's newest.
func (l *priorityLog) link(m *message, offset int64, r segment.Record) {
	body, newest, pinning := len(r.Body()), l.newest, l.pinning
	m.log, m.offset, m.record, m.prev, m.node.Value = l, offset, r, newest, m
	m.body, m.size = int64(body), int64(len(r))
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
		m.tries, m.wasLeased = l.tried[offset]
		delete(l.tried, offset)
	}
}

// noteUnusual has checkpoints store m's attempts.
func (m *message) noteUnusual() {
	if l := m.log; m.unusualAt == 0 {
		l.unusual = append(l.unusual, m)
		m.unusualAt = len(l.unusual)
	}
}

// discard forgets a message that has no part in a key lock in memory.
func (m *message) discard() {
	pool := &m.log.queue.shared.freeMessages
	if m.token != 0 {
		m.endLease()
	} else {
		m.unlist()
	}
	if m.charged != 0 {
		m.endAside()
	}
	if !m.gone {
		m.unlink()
	}
	m.log, m.record = nil, nil
	m.standing = standing{}
	pool.put(m)
}

func (m *message) unlink() {
	l, prev, next := m.log, m.prev, m.next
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

// giveBack makes a message the next of its log, after any older ones. Those that are held have
// their tenant to keep them in order, so they go last, and one tenant's cannot keep another's waiting.
func (m *message) giveBack() {
	m.noteUnusual()
	if s := m.log.queue.shared; m.heldBy == nil {
		m.log.returned.Set(&m.node, m.offset)
	} else if !m.node.Queued() {
		s.heldTurns++
		m.log.returned.Set(&m.node, 1<<offsetBits+s.heldTurns)
	}
	m.log.Shown()
}

func (m *message) attempts() int { return m.record.Attempts() + m.spent }

func (m *message) position() position { return position{m.log.Index(), m.offset} }

// copy returns the record with the attempts written into it.
func (m *message) copy() segment.Record {
	var decoded segment.Message
	var h segment.History
	if m.spent == 0 && m.cause == "" || m.record.View(&decoded, &h) != nil {
		return bytes.Clone(m.record)
	}
	h.Attempts, h.LastError = h.Attempts+m.spent, cmp.Or(m.cause, h.LastError)
	return segment.AppendRecord(make([]byte, 0, len(m.record)+len(m.cause)+32), &decoded, m.record.Appended(), &h)
}

// unpin lets go of the blocks that long-lived messages would keep in memory. It does a bounded
// part, and reports whether more is left.
func (l *priorityLog) unpin() (more bool) {
	for n := 0; l.pinning != nil && n < 4*core.StepsAtOnce; l.pinning, n = l.pinning.next, n+1 {
		l.pinning.unpin()
	}
	return l.pinning != nil
}

func (m *message) unpin() {
	if m.token == 0 && m.size > m.log.queue.Core().Sizes().Block {
		m.strip()
	}
	m.own()
}

// unpinRest goes on with what a checkpoint has left.
func (q *Queue) unpinRest(now int64) {
	if slices.ContainsFunc(q.logs, (*priorityLog).unpin) {
		q.unpinAlarm.Set(spec.Later(now, time.Millisecond))
	}
}

// position is where a message is, or was, in a queue.
type position struct {
	log    int
	offset int64
}

// rank is a message's place in the order of delivery, among those of its key or its tenant.
type rank struct {
	class int   // its priority, doubled, plus one in a redelivery log; the higher goes first
	order int64 // the kind of its lane, and then its offset
}

const (
	classes    = 512
	offsetBits = 61
)

func (l *priorityLog) rank(offset int64) rank {
	return rank{2*int(l.priority()) + l.Index()&1, int64(l.lane.Kind)<<offsetBits | offset}
}

func (m *message) rank() rank { return m.log.rank(m.offset) }

func (r rank) offset() int64 { return r.order & (1<<offsetBits - 1) }

func (r rank) before(o rank) bool {
	return r.class > o.class || r.class == o.class && r.order < o.order
}
