package simulation

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/partition"
)

// sent is a message that the simulation made. It never changes.
type sent struct {
	millrace.Message
	serial int
	due    time.Duration // zero unless it is scheduled
}

type status string

const (
	ready    status = "ready"
	inFlight status = "in flight"
	delayed  status = "delayed"
)

// shown is what Browse tells of a message.
type shown struct {
	serial   int
	diedIn   place // in the dead queue, which may hold a message once for each queue
	status   status
	attempts int
	deaths   int
}

// entry is a message in a queue.
type entry struct {
	shown
	*sent
	until   time.Duration // the end of its lease or delay
	expires time.Duration // zero for never
	waiting bool          // for its DeliverAt, and not for a backoff
	inOrder bool          // it was ready as soon as it was published, and has not died
	// A crash during its last attempt killed it, but it moves to the dead queue only
	// when a receiver comes to it.
	lingering bool
	lease     int // the number of the delivery that is in flight
}

// record is a message in a partition. Its index is its offset.
type record struct {
	*sent
	appended time.Duration
	erased   bool
}

type sighting struct {
	place place
	id    string
}

// summary is the part of the state that is compared as it is.
type summary struct {
	published, delivered, acked [queues]int64
	committed                   [partitions]int64
	noScratch, bound            bool
	paused                      [len(pauses)]bool
	groupPaused                 bool
}

// model is what a broker holds, with no storage behind it.
type model struct {
	summary
	now       time.Duration
	queues    [queues][]entry
	logs      [places][partitions][]record
	scheduled []*sent // for events, soonest first
	seen      map[sighting]record
	rows      map[string]string
	jobs      [len(jobIDs)]job
}

func newModel() *model { return &model{seen: map[sighting]record{}, rows: map[string]string{}} }

func (m *model) clone() *model {
	c := *m
	for q := range c.queues {
		c.queues[q] = slices.Clone(m.queues[q])
	}
	for t := range c.logs {
		for p := range partitions {
			c.logs[t][p] = slices.Clip(m.logs[t][p])
		}
	}
	c.scheduled, c.seen, c.rows = slices.Clone(m.scheduled), maps.Clone(m.seen), maps.Clone(m.rows)
	return &c
}

func (m *model) isDuplicate(to place, s *sent) bool {
	if to == tracked {
		return m.pending(s.ID) != nil
	}
	first, seen := m.seen[sighting{to, s.ID}]
	return seen && m.now < first.appended+dedupWindow
}

// cancels reports whether a message that waits for its time has an ID, and if so frees that.
func (m *model) cancels(in place, s *sent, id string) bool {
	if s.ID == id && m.seen[sighting{in, id}].sent == s {
		delete(m.seen, sighting{in, id})
	}
	return s.ID == id
}

func (m *model) publish(to place, s *sent) {
	if m.isDuplicate(to, s) {
		return
	}
	if s.ID != "" && (to == work || to == events) {
		m.seen[sighting{to, s.ID}] = record{sent: s, appended: m.now}
	}
	switch {
	case to < queues && s.due != 0:
		m.add(to, entry{shown: shown{status: delayed}, sent: s, until: s.due, waiting: true})
	case to < queues:
		m.add(to, entry{shown: shown{status: ready}, sent: s, expires: m.expiry(to, s.TTL), inOrder: true})
	case s.due != 0:
		m.scheduled = append(m.scheduled, s)
		slices.SortFunc(m.scheduled, func(a, b *sent) int { return cmp.Compare(a.due, b.due) })
	default:
		m.append(to, s)
	}
}

func (m *model) append(to place, s *sent) {
	log := &m.logs[to][partition.ForKey(s.Key, partitions)]
	if *log = append(*log, record{sent: s, appended: m.now}); to == events {
		m.add(fed, entry{shown: shown{status: ready}, sent: s, inOrder: s.due == 0})
	}
}

func (m *model) add(q place, e entry) {
	e.shown.serial = e.sent.serial
	m.queues[q] = append(m.queues[q], e)
	if m.published[q]++; q == tracked {
		*m.job(e.ID) = job{}
	}
}

func (m *model) expiry(q place, ttl time.Duration) time.Duration {
	if q == expiring {
		ttl = min(cmp.Or(ttl, queueTTL), queueTTL)
	}
	if ttl == 0 {
		return 0
	}
	return m.now + ttl
}

// ref names a message in a queue.
type ref struct {
	queue  place
	serial int
	diedIn place
}

func (r ref) String() string { return fmt.Sprintf("%d in %v", r.serial, r.queue) }

func (e *entry) in(q place) ref { return ref{q, e.shown.serial, e.diedIn} }

func (m *model) index(r ref) int {
	return slices.IndexFunc(m.queues[r.queue], func(e entry) bool { return e.in(r.queue) == r })
}

// entry returns nil if the message is not there.
func (m *model) entry(r ref) *entry {
	if i := m.index(r); i >= 0 {
		return &m.queues[r.queue][i]
	}
	return nil
}

func (m *model) remove(r ref) entry {
	i := m.index(r)
	e := m.queues[r.queue][i]
	m.queues[r.queue] = slices.Delete(m.queues[r.queue], i, i+1)
	return e
}

func (m *model) deliver(l lease) {
	e := m.entry(l.ref)
	e.status, e.until, e.attempts, e.lingering, e.lease = inFlight, l.until, e.attempts+1, false, l.number
	m.delivered[l.queue]++
}

func (m *model) ack(r ref) {
	m.endJob(r, millrace.JobDone)
	m.remove(r)
	m.acked[r.queue]++
}

func (m *model) kill(r ref, lingering bool) {
	m.endJob(r, millrace.JobDead)
	if e := m.remove(r); r.queue != scratch {
		m.add(dead, entry{shown: shown{status: ready, diedIn: r.queue, deaths: e.deaths + 1}, sent: e.sent, lingering: lingering})
	}
}

func (m *model) redrive(r ref) {
	e := m.remove(r)
	m.add(r.diedIn, entry{shown: shown{status: ready, deaths: e.deaths}, sent: e.sent, expires: m.expiry(r.diedIn, 0)})
}

// giveBack ends a lease.
func (m *model) giveBack(r ref, wait time.Duration, refund bool) {
	e := m.entry(r)
	if refund {
		e.attempts--
	}
	switch {
	case r.queue == work && e.attempts >= maxAttempts:
		m.kill(r, false)
	case wait == 0:
		e.status = ready
	default:
		e.status, e.until = delayed, m.now+wait
	}
}

// each calls visit, which may move or remove the message, for all in every queue.
func (m *model) each(visit func(ref, *entry)) {
	for q := range queues {
		for i := len(m.queues[q]) - 1; i >= 0; i-- {
			visit(m.queues[q][i].in(q), &m.queues[q][i])
		}
	}
}

// runUntil does what is due by now.
func (m *model) runUntil(now time.Duration) {
	m.now = now
	for ; len(m.scheduled) > 0 && m.scheduled[0].due <= now; m.scheduled = m.scheduled[1:] {
		m.append(events, m.scheduled[0])
	}
	m.each(func(r ref, e *entry) {
		if e.status != ready && e.until <= now {
			e.waiting = false
			m.giveBack(r, 0, false)
		}
	})
	m.each(func(r ref, e *entry) {
		if e.status != inFlight && e.expires != 0 && e.expires <= now {
			m.kill(r, false)
		}
	})
}

// dropLeases is what the end of a process does. Only Close refunds attempts.
func (m *model) dropLeases(refund bool) {
	m.each(func(r ref, e *entry) {
		switch {
		case e.status != inFlight:
		case !refund && r.queue == work && e.attempts >= maxAttempts:
			m.kill(r, true)
		default:
			m.giveBack(r, 0, refund)
		}
	})
}

// scope is what OrderByKey orders.
func (s *sent) scope() millrace.Scope { return millrace.Scope{Tenant: s.Tenant, Key: s.Key} }

// isFree reports whether e's key and the pauses let it be handed out.
func (m *model) isFree(q place, e *entry) bool {
	return !m.isPaused(q, e) && (!q.ordersByKey() || !slices.ContainsFunc(m.queues[q], func(o entry) bool {
		return o.status != ready && !o.waiting && o.scope() == e.scope()
	}))
}

// available returns how many messages q can hand out before any is settled.
func (m *model) available(q place) (count int) {
	taken := map[millrace.Scope]bool{}
	for i := range m.queues[q] {
		if e := &m.queues[q][i]; e.status == ready && !e.lingering && !taken[e.scope()] && m.isFree(q, e) {
			count++
			if q.ordersByKey() {
				taken[e.scope()] = true
			}
		}
	}
	return count
}

// mostAttempts returns the most that a ready message of q has spent, and the most that one
// which a handler holds had spent before. Any of them may have ended in a crash.
func (m *model) mostAttempts(q place) (next, handled int) {
	m.each(func(r ref, e *entry) {
		if e.status == ready && r.queue == q {
			next = max(next, e.attempts)
		} else if e.status == inFlight && e.until == never {
			handled = max(handled, e.attempts-1)
		}
	})
	return next, handled
}

// partitionsBehind returns how many partitions have records that the group has yet to commit, and may be given.
func (m *model) partitionsBehind() (count int) {
	for p, log := range m.logs[events] {
		if m.committed[p] < int64(len(log)) && !m.groupPaused {
			count++
		}
	}
	return count
}

// mustPrecede reports whether q has to hand out a, if it is ready, before b.
func mustPrecede(q place, a, b *entry) bool {
	earlier := a.inOrder && b.inOrder && a.Priority == b.Priority && a.Tenant == b.Tenant && a.sent.serial < b.sent.serial
	if q.ordersByKey() {
		return earlier && a.Key == b.Key
	}
	// What has just died stays hidden until it is flushed, so dead has no order to check.
	return q != dead && (a.Priority > b.Priority || earlier && b.until == 0)
}
