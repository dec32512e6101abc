package queue

import (
	"bytes"

	"github.com/millrace/millrace/internal/heap"
	"github.com/millrace/millrace/internal/quarantine"
	"github.com/millrace/millrace/segment"
)

// message is one that has been read from its log into memory, and is not settled.
type message struct {
	log    *priorityLog
	offset int64
	record segment.Record
	body   int64 // its length, which saves a cache miss on the record
	tries
	token      uint64 // identifies the present lease; zero without one
	wasLeased  bool
	forgiven   bool // the present lease has not spent its attempt yet
	withheldIn *[]*message
	alone      bool                // it has been in a batch that failed for good
	pass       *quarantine.Pass    // of the present lease
	owned      bool                // record is a copy, and keeps no block alive
	node       heap.Node[*message] // in its queue's deadlines, or in its log's returned
	lock       *memoryLock         // that it owns or waits for
	prev, next *message
}

// tries is a message's attempts since its record was appended.
type tries struct {
	spent int
	ended int // those up to the last that failed without a crash
}

// read returns the next message under the cursor, if there is one.
func (l *priorityLog) read() *message {
	offset, r := l.cursor.Next()
	if !l.cursor.Loaded() {
		l.cursor.Unload()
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
	m.log, m.offset, m.record, m.prev, m.node.Value = l, offset, r, l.newest, m
	m.body = int64(len(r.Body()))
	if len(l.tried) > 0 {
		m.tries, m.wasLeased = l.tried[offset]
		delete(l.tried, offset)
	}
	if l.newest == nil {
		l.oldest = m
	} else {
		l.newest.next = m
	}
	l.newest = m
}

// discard forgets a message that has no part in a key lock in memory.
func (m *message) discard() {
	l := m.log
	if m.token != 0 {
		m.endLease()
	}
	m.unlist()
	if m.prev == nil {
		l.oldest = m.next
	} else {
		m.prev.next = m.next
	}
	if m.next == nil {
		l.newest = m.prev
	} else {
		m.next.prev = m.prev
	}
	m.log, m.record, m.lock, m.prev, m.next = nil, nil, nil, nil, nil
	m.tries, m.wasLeased, m.owned, m.alone = tries{}, false, false, false
	l.queue.shared.freeMessages.put(m)
}

// giveBack makes a message the next of its log, after any older ones.
func (m *message) giveBack() {
	m.log.returned.Set(&m.node, m.offset)
	m.log.Shown()
}

func (m *message) attempts() int { return m.record.Attempts() + m.spent }

func (m *message) position() position { return position{m.log.Index(), m.offset} }

// copy returns the record with the attempts written into it.
func (m *message) copy() segment.Record {
	var decoded segment.Message
	var h segment.History
	if m.spent == 0 || m.record.View(&decoded, &h) != nil {
		return bytes.Clone(m.record)
	}
	h.Attempts += m.spent
	return segment.AppendRecord(make([]byte, 0, len(m.record)+32), &decoded, m.record.Appended(), &h)
}

// unpin lets go of the blocks that a few long-lived messages would keep in memory.
func (l *priorityLog) unpin() {
	for m := l.oldest; m != nil; m = m.next {
		if !m.owned && len(m.record) < l.Shape.BlockBytes/2 {
			m.record, m.owned = bytes.Clone(m.record), true
			m.rekeyLock()
		}
	}
	l.queue.shared.cacheBlock(l)
}

// position is where a message is, or was, in a queue.
type position struct {
	log    int
	offset int64
}

// before reports whether p comes first in the order of delivery.
func (p position) before(o position) bool {
	return p.log > o.log || p.log == o.log && p.offset < o.offset
}
