package queues_test

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/millrace/millrace"
)

// model is what the documentation says that a queue does, as a plain list. Where
// the documentation leaves a choice, the model allows any. Times are in hours.
type model struct {
	cfg         config
	now, serial int
	live, dead  []*entry
	seen        map[string]int // when each ID was stored
	dropped     int64
}

type state int

const (
	ready state = iota
	scheduled
	backingOff
	inFlight
)

// entry is a message of the model.
type entry struct {
	name, key, id string
	priority      uint8
	size, ttl     int

	state    state
	until    int // the end of any state but ready
	stored   int // when it was published, plus one; zero for a message that was redriven
	expires  int // zero for never
	turn     int // orders messages by when they were first ready
	attempts int
	waited   bool // it has been through a backoff
	reason   string
	delivery *millrace.Delivery
}

func (e *entry) String() string {
	return fmt.Sprintf("%s(key %q, id %q, priority %d, size %d, state %d until %d, expires %d)",
		e.name, e.key, e.id, e.priority, e.size, e.state, e.until, e.expires)
}

func (e *entry) body() []byte { return bytes.Repeat([]byte(e.name), e.size)[:e.size] }

func (m *model) where(keep func(*entry) bool) []*entry {
	return slices.DeleteFunc(slices.Clone(m.live), func(e *entry) bool { return !keep(e) })
}

func (m *model) add(e *entry) {
	if m.live = append(m.live, e); e.state == ready {
		m.makeReady(e)
	}
}

func (m *model) makeReady(e *entry) {
	m.serial++
	e.state, e.turn = ready, m.serial
	for _, ttl := range []int{e.ttl, int(m.cfg.TTL / time.Hour)} {
		if ttl > 0 && (e.expires == 0 || m.now+ttl < e.expires) {
			e.expires = m.now + ttl
		}
	}
}

func (m *model) remove(e *entry) { m.live = m.where(func(o *entry) bool { return o != e }) }

func (m *model) kill(e *entry, reason string) {
	m.remove(e)
	if m.cfg.DeadLetter == nil && (reason == "expired" || reason == "overflow") {
		m.dropped++
		m.freeID(e)
		return
	}
	e.reason, m.dead = reason, append(m.dead, e)
}

// freeID is for a message that is removed unhandled. Its ID stays with a later message.
func (m *model) freeID(e *entry) {
	if at, seen := m.seen[e.id]; seen && at+1 == e.stored {
		delete(m.seen, e.id)
	}
}

func (m *model) expired(e *entry) bool { return e.expires != 0 && e.expires <= m.now }

func (m *model) fail(e *entry, wait int) {
	if e.attempts == m.cfg.Retry.MaxAttempts {
		m.kill(e, "exhausted")
	} else {
		m.again(e, wait)
	}
}

func (m *model) again(e *entry, wait int) {
	switch {
	case m.expired(e):
		m.kill(e, "expired")
	case wait > 0:
		e.state, e.until, e.waited = backingOff, m.now+wait, true
	default:
		e.state = ready
	}
}

// tick lets an hour pass, and returns the deliveries that timed out.
func (m *model) tick() (stale []*millrace.Delivery) {
	m.now++
	for _, e := range slices.Clone(m.live) {
		switch due := e.until <= m.now; {
		case e.state == inFlight && due:
			stale = append(stale, e.delivery)
			m.fail(e, 0)
		case e.state == inFlight:
		case m.expired(e):
			m.kill(e, "expired")
		case e.state == scheduled && due:
			m.makeReady(e)
		case e.state == backingOff && due:
			e.state = ready
		}
	}
	return stale
}

func (m *model) repeats(e *entry, batch []*entry) bool {
	if e.id == "" || m.cfg.DedupWindow == 0 {
		return false
	}
	at, seen := m.seen[e.id]
	return seen && m.now < at+int(m.cfg.DedupWindow/time.Hour) || slices.ContainsFunc(batch, func(o *entry) bool { return o.id == e.id })
}

func (m *model) fits(entries []*entry) bool {
	var size int64
	for _, e := range entries {
		size += int64(e.size)
	}
	return (m.cfg.MaxLength == 0 || int64(len(entries)) <= m.cfg.MaxLength) && (m.cfg.MaxBytes == 0 || size <= m.cfg.MaxBytes)
}

// admits reports whether a batch is taken. DropOldest refuses one only if some
// message of it could not stay, even with all that is ready dropped.
func (m *model) admits(batch []*entry) bool {
	all := slices.Concat(m.live, batch)
	if m.cfg.Overflow != millrace.DropOldest {
		return m.fits(all)
	}
	staying := slices.Clip(slices.DeleteFunc(all, func(e *entry) bool { return e.state == ready }))
	return m.fits(staying) && !slices.ContainsFunc(batch, func(e *entry) bool { return e.state == ready && !m.fits(append(staying, e)) })
}

func (m *model) sameKey(a, b *entry) bool { return m.cfg.OrderByKey && a.key != "" && a.key == b.key }

// eligible reports whether e is ready, and no message of its key is out.
func (m *model) eligible(e *entry) bool {
	return e.state == ready && !slices.ContainsFunc(m.live, func(o *entry) bool {
		return m.sameKey(e, o) && (o.state == inFlight || o.state == backingOff)
	})
}

// before reports whether a is promised its turn before b of the same priority.
func (m *model) before(a, b *entry) bool {
	unordered := !m.cfg.OrderByKey || a.key == "" && b.key == ""
	return a.priority == b.priority && a.turn < b.turn && (m.sameKey(a, b) || unordered && !a.waited && !b.waited)
}

// outranks reports whether a must be delivered before b. A key's turn may rest with
// any of its priorities, so it is the lowest of them that counts.
func (m *model) outranks(a, b *entry) bool {
	urgent := a.priority > b.priority && !slices.ContainsFunc(m.live, func(o *entry) bool {
		return m.sameKey(a, o) && o.state == ready && o.priority <= b.priority
	})
	return m.eligible(a) && (urgent || m.before(a, b))
}

func (m *model) stats() stats {
	s := stats{Dropped: m.dropped}
	for _, e := range m.live {
		switch s.Bytes += int64(e.size); e.state {
		case ready:
			s.Ready++
		case inFlight:
			s.InFlight++
		default:
			s.Delayed++
		}
	}
	return s
}
