package queue

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/backlog"
	"github.com/millrace/millrace/internal/deadletter"
	"github.com/millrace/millrace/internal/job"
	"github.com/millrace/millrace/internal/quarantine"
	"github.com/millrace/millrace/internal/window"
)

// Catalog is the rest of the broker, as a queue needs it.
type Catalog interface {
	deadletter.Sender

	// QueueNamed returns nil if there is none.
	QueueNamed(name string) *Queue
}

// Shared is what the queues of one broker have in common.
type Shared struct {
	backlog.Common
	catalog Catalog
	gate    *quarantine.Gate
	jobs    job.Common

	lastToken    uint64
	windows      *window.Set
	spareWindows []*prefetch
	schedule     backlog.Schedule // empty, but for a window that is about to open

	blocking  map[*Queue]bool // those in which a publisher may be waiting for room
	tickets   uint64
	scratch   []byte
	abandoned abandoned
}

// NewShared returns the Shared of a broker that has no queues yet.
func NewShared(catalog Catalog, gate *quarantine.Gate, windows *window.Set) *Shared {
	return &Shared{catalog: catalog, gate: gate, windows: windows, blocking: map[*Queue]bool{}}
}

// AwaitRoom has a publisher wait until q may have room, or WakePublishers is called. It
// expects the lock.
func (q *Queue) AwaitRoom(ctx context.Context) error {
	q.shared.blocking[q] = true
	return q.Core().Wait(ctx, &q.publishers)
}

// Ticket is a publisher's place among those that wait for room. The zero value has none yet.
type Ticket struct {
	number uint64
	queues []*Queue
}

// Join puts the ticket in a queue's line, as of when it first joined any. So the oldest is first in
// all of its lines, and no two wait for each other.
func (t *Ticket) Join(q *Queue) {
	if t.number == 0 {
		q.shared.tickets++
		t.number = q.shared.tickets
	}
	if at, found := slices.BinarySearch(q.line, t.number); !found {
		q.line, t.queues = slices.Insert(q.line, at, t.number), append(t.queues, q)
	}
}

// IsBehind reports whether another publisher has waited longer for room in a queue.
func (t *Ticket) IsBehind(q *Queue) bool {
	return len(q.line) > 0 && (t.number == 0 || q.line[0] < t.number)
}

// Leave gives up the ticket's places.
func (t *Ticket) Leave() {
	for _, q := range t.queues {
		q.line = slices.DeleteFunc(q.line, func(n uint64) bool { return n == t.number })
		q.publishers.WakeAll()
	}
	*t = Ticket{}
}

// WakePublishers has all that wait for room route their messages again.
func (s *Shared) WakePublishers() {
	for q := range s.blocking {
		q.publishers.WakeAll()
	}
	clear(s.blocking)
}

// Catalog is what the queue's Shared was made with. It needs no lock.
func (q *Queue) Catalog() Catalog { return q.shared.catalog }
