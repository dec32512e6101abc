package engine

import (
	"context"
	"fmt"
	"sync"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/internal/queue"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/table"
	"github.com/millrace/millrace/internal/topic"
)

// Entity is anything in the catalog.
type Entity struct {
	engine      *Engine
	owner       owner
	destination *destination.Destination // of a topic or a queue
	takesWhole  bool                     // it may be given a batch without a plan for each message

	core.Entity

	subscriber *topic.Subscriber // of a group or a queue
	gaps       *table.Gaps       // of a table
	total      int               // its index in the totals of the batch being planned
}

// owner is what is particular to an entity's kind.
type owner interface {
	core.Owner

	// Redeclared applies a spec that the application has just declared to what is there.
	// Unlike Configure it may journal, so recovery does not call it.
	Redeclared(old *spec.Spec)

	// Stats fills in what is particular to the kind.
	Stats(s *spec.Stats, detail bool)

	// WakeAll makes every call that waits on the entity look again.
	WakeAll()

	// Destroy lets go of an entity that has been removed.
	Destroy()
}

// plain owns an exchange or a table, which have no state but keys and counters.
type plain struct{ core.NoLogs }

func (plain) Redeclared(*spec.Spec)   {}
func (plain) Stats(*spec.Stats, bool) {}
func (plain) WakeAll()                {}
func (plain) Destroy()                {}

func (e *Engine) newEntity(id uint64, kind spec.Kind, name string) *Entity {
	n := &Entity{engine: e, owner: plain{}}
	n.Init(e.core, id, kind, name)
	switch kind {
	case spec.Topic:
		t := topic.New(&n.Entity, e.cleaner)
		n.owner, n.destination = t, &t.Destination
	case spec.Queue:
		q := queue.New(&n.Entity, e.queues)
		n.owner, n.destination, n.subscriber = q, &q.Destination, q.Subscriber()
	case spec.Group:
		g := group.New(&n.Entity, participant{e}, e.gate, e.windows)
		n.owner, n.subscriber = g, &g.Subscriber
	case spec.Table:
		n.gaps = new(table.Gaps)
	default:
	}
	n.SetOwner(n.owner)
	return n
}

// Engine returns the engine that n belongs to. It takes no lock, nor do the next six.
func (n *Entity) Engine() *Engine { return n.engine }

// Topic returns n as a topic, or nil.
func (n *Entity) Topic() *topic.Topic {
	t, _ := n.owner.(*topic.Topic)
	return t
}

// Queue returns n as a queue, or nil.
func (n *Entity) Queue() *queue.Queue {
	q, _ := n.owner.(*queue.Queue)
	return q
}

// Group returns n as a group, or nil.
func (n *Entity) Group() *group.Group {
	g, _ := n.owner.(*group.Group)
	return g
}

// Table returns n, which is a table, as one.
func (n *Entity) Table() table.Table { return table.Table{Entity: &n.Entity, Gaps: n.gaps} }

// Destination returns what a topic and a queue have in common, or nil.
func (n *Entity) Destination() *destination.Destination { return n.destination }

// Subscriber returns what a group and a queue have in common, or nil.
func (n *Entity) Subscriber() *topic.Subscriber { return n.subscriber }

// Config returns a copy of n's spec, and the entity that is its Fallback.
func (n *Entity) Config() (s spec.Spec, fallback *Entity, err error) {
	err = n.View(func() error {
		s, fallback = n.Spec().Clone(), n.engine.entities[n.Spec().Fallback]
		return nil
	})
	return s, fallback, err
}

// Stats shows how n stands now to a function, which may not keep that, and changes nothing.
// Detail may read a block for each
// of its logs.
func (n *Entity) Stats(detail bool, use func(*spec.Stats)) error {
	s, ok := spareStats.Get().(*spec.Stats)
	if !ok {
		s = new(spec.Stats)
	}
	c := n.Core()
	c.Lock()
	n.CatchUp()
	err := n.Usable()
	if err == nil && n.Kind() == spec.Topic { // whose offsets are those that readers see
		err = n.AwaitVisible(context.Background())
	}
	if err == nil {
		s.Counts = n.Counts()
		n.owner.Stats(s, detail)
	}
	err = c.Unlock(err)
	use(s)
	partitions := s.Partitions[:0]
	*s = spec.Stats{}
	s.Partitions = partitions
	spareStats.Put(s)
	return err
}

var spareStats sync.Pool

// Cancel removes the scheduled messages with an ID, and the job with it, from every topic and queue that n leads to.
func (n *Entity) Cancel(ctx context.Context, id string) error {
	return n.Change(ctx, func() error {
		found := false
		for _, to := range n.reachable() {
			if found = to.destination.Cancel(id) || found; to.Spec().TrackIDs {
				cancelled, err := to.Queue().CancelJob(id)
				if err != nil {
					return err
				}
				found = found || cancelled
			}
		}
		if !found && n.Core().Failure() == nil {
			return fmt.Errorf("%w: %v has no scheduled message or pending job with the ID %.300q; it may be done, or due in a queue without TrackIDs", errs.ErrNotFound, n, id)
		}
		return nil
	})
}
