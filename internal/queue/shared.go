package queue

import (
	"context"

	"github.com/millrace/millrace/internal/deadletter"
	"github.com/millrace/millrace/internal/quarantine"
)

// Catalog is the rest of the broker, as a queue needs it.
type Catalog interface {
	deadletter.Sender

	// QueueNamed returns nil if there is none.
	QueueNamed(name string) *Queue
}

// Shared is what the queues of one broker have in common.
type Shared struct {
	catalog Catalog
	gate    *quarantine.Gate

	lastToken    uint64
	freeMessages pool[message]
	freeLocks    pool[memoryLock]

	openWindows  []*window
	spareWindows pool[window]
	journalled   map[*priorityLog]journalledWindow // the open windows of the entries that were replayed

	cached     []*priorityLog // those whose cursor holds a stored block, oldest first
	blockBytes int64

	blocking  map[*Queue]bool // those in which a publisher may be waiting for room
	abandoned abandoned
}

// NewShared returns the Shared of a broker that has no queues yet.
func NewShared(catalog Catalog, gate *quarantine.Gate) *Shared {
	return &Shared{catalog: catalog, gate: gate, journalled: map[*priorityLog]journalledWindow{}, blocking: map[*Queue]bool{}}
}

// BlockBytes is the memory of the stored blocks that queues have read.
func (s *Shared) BlockBytes() int64 { return s.blockBytes }

// AwaitRoom has a publisher wait until q may have room, or WakePublishers is called. It
// expects the lock.
func (q *Queue) AwaitRoom(ctx context.Context) error {
	q.shared.blocking[q] = true
	return q.Core().Wait(ctx, &q.publishers)
}

// WakePublishers has all that wait for room route their messages again.
func (s *Shared) WakePublishers() {
	for q := range s.blocking {
		q.publishers.WakeAll()
	}
	clear(s.blocking)
}

// cacheBlock counts the block of a log's cursor, and unloads the oldest ones when there
// are too many.
func (s *Shared) cacheBlock(l *priorityLog) {
	if l.blockBytes != 0 || !l.cursor.Loaded() {
		return
	}
	l.blockBytes = min(int64(l.Shape.BlockBytes), l.Bytes(0)+1)
	s.cached, s.blockBytes = append(s.cached, l), s.blockBytes+l.blockBytes
	for s.blockBytes > l.queue.Core().Sizes().BlockCache && len(s.cached) > 1 {
		oldest := s.cached[0]
		oldest.cursor.Unload()
		s.cached, s.blockBytes, oldest.blockBytes = s.cached[1:], s.blockBytes-oldest.blockBytes, 0
	}
}

// pool is a list of values to use again.
type pool[T any] []*T

// maxPooled bounds each pool. The collector has the rest.
const maxPooled = 8192

func (p *pool[T]) get() *T {
	n := len(*p) - 1
	if n < 0 {
		return new(T)
	}
	v := (*p)[n]
	*p = (*p)[:n]
	return v
}

func (p *pool[T]) put(v *T) {
	if len(*p) < maxPooled {
		*p = append(*p, v)
	}
}

// Catalog is what the queue's Shared was made with. It needs no lock.
func (q *Queue) Catalog() Catalog { return q.shared.catalog }
