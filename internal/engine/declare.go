package engine

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/topic"
	"github.com/millrace/millrace/internal/wire"
)

// changeCatalog runs fn under the lock. The change is as durable as the broker's
// publishes; whatever depends on it comes later in the journal.
func (e *Engine) changeCatalog(fn func() error) error {
	return e.core.Change(context.Background(), e.core.Options().Durability, fn)
}

// Declare creates an entity or replaces its configuration.
func (e *Engine) Declare(kind spec.Kind, name string, s spec.Spec) (n *Entity, err error) {
	if err := spec.CheckName(kind, name); err != nil {
		return nil, cmp.Or(e.core.Err(), err)
	}
	if problem := s.Problem(); problem != "" {
		return nil, fmt.Errorf("%w: %v %q: %s", errs.ErrInvalid, kind, name, problem)
	}
	s = s.Clone()
	s.Topics = slices.Compact(slices.Sorted(slices.Values(s.Topics)))
	if err := e.changeCatalog(func() (err error) {
		if n, err = e.declare(spec.Declaration{Kind: kind, Name: name, Spec: s}); err == nil && n.destination != nil {
			n.destination.AcceptSpec()
		}
		return err
	}); err != nil {
		return nil, err
	}
	return n, nil
}

func (e *Engine) declare(d spec.Declaration) (*Entity, error) {
	n, id, old := e.named[d.Kind][d.Name], e.core.NextID(), spec.Declaration{}
	if n != nil {
		id, old = n.ID(), n.Declaration()
	}
	if d.Kind == spec.Topic {
		d.Spec.Partitions = cmp.Or(d.Spec.Partitions, old.Spec.Partitions, 1)
	}
	if d.Spec.IndexKeys {
		d.Spec.IndexSpace = cmp.Or(old.Spec.IndexSpace, e.core.NextID()+1)
	}
	if n != nil {
		if bytes.Equal(wire.Encode(d.Layout), wire.Encode(old.Layout)) {
			return n, nil
		}
		e.windows.CloseAll()
		if conflict := n.conflict(&d.Spec); conflict != "" {
			return nil, fmt.Errorf("%w: %v %s", errs.ErrConflict, n, conflict)
		}
	}
	if d.Spec.Fallback != 0 && e.entities[d.Spec.Fallback] == nil {
		return nil, fmt.Errorf("%w: the dead-letter or alternate destination of %v %q has been deleted", errs.ErrNotFound, d.Kind, d.Name)
	}
	starts, err := e.locateStarts(n, d)
	if err != nil {
		return nil, fmt.Errorf("%v %q: %w", d.Kind, d.Name, err)
	}
	n = e.Install(id, d)
	for t, offsets := range starts {
		n.subscriber.Find(t).Begin(offsets)
	}
	e.reviewTopics(old.Spec.Topics)
	n.owner.Redeclared(&old.Spec)
	n.owner.WakeAll()
	e.queues.WakePublishers()
	return n, nil
}

// conflict says why n cannot take on s, or returns "".
func (n *Entity) conflict(s *spec.Spec) string {
	old := n.Spec()
	switch {
	case s.Partitions != old.Partitions:
		return fmt.Sprintf("has Partitions %d, not %d; leave Partitions zero, or call AddPartitions", old.Partitions, s.Partitions)
	case s.Compact != old.Compact:
		return fmt.Sprintf("was declared with Compact %v, which cannot change", old.Compact)
	case s.Routing != old.Routing:
		return fmt.Sprintf("is of kind %s, not %s; delete it first", exchangeKinds[old.Routing], exchangeKinds[s.Routing])
	case n.Kind() == spec.Queue && len(old.Topics) > 0 && !slices.Equal(s.Topics, old.Topics):
		return "has another Source, which cannot change; delete it first"
	case s.OrderByKey != old.OrderByKey && n.Count(spec.Length) > 0:
		return "holds messages, so OrderByKey cannot change; drain it first"
	}
	return ""
}

// locateStarts finds where a reader, which is nil if it is new, starts in the topics that
// it has never read.
func (e *Engine) locateStarts(reader *Entity, d spec.Declaration) (map[*topic.Topic][]int64, error) {
	if d.Kind == spec.Group && len(d.Spec.Topics) == 0 {
		return nil, fmt.Errorf("%w: GroupConfig.Topics is empty", errs.ErrInvalid)
	}
	starts := map[*topic.Topic][]int64{}
	for _, name := range d.Spec.Topics {
		n, err := e.lookup(spec.Topic, name)
		if err == nil && (reader == nil || reader.subscriber.Find(n.Topic()) == nil) {
			starts[n.Topic()], err = n.Topic().Locate(d.Spec.From)
		}
		if err != nil {
			return nil, err
		}
	}
	return starts, nil
}

// reviewTopics lets retention go on in topics that a reader may have held back.
func (e *Engine) reviewTopics(names []string) {
	for _, t := range e.topics(names) {
		t.Review()
	}
}

// AddPartitions grows a topic.
func (n *Entity) AddPartitions(ctx context.Context, more int) error {
	return n.Change(ctx, func() error {
		d := n.Declaration()
		if more < 1 || more > spec.MaxPartitions-d.Spec.Partitions {
			return fmt.Errorf("%w: %v has %d partitions and cannot add %d; the limit is %d",
				errs.ErrInvalid, n, d.Spec.Partitions, more, spec.MaxPartitions)
		}
		d.Spec.Partitions += more
		n.Topic().EndLayout()
		n.engine.Install(n.ID(), d)
		for reader := range n.Topic().Readers {
			if g := n.engine.entities[reader.ID()].Group(); g != nil {
				g.Rebalance()
			}
		}
		return nil
	})
}

// Delete removes an entity and all that it holds. Without force it refuses a
// queue that holds messages.
func (n *Entity) Delete(force bool) error {
	return n.engine.changeCatalog(func() error {
		n.CatchUp()
		if err := n.Usable(); err != nil {
			return err
		}
		n.engine.windows.CloseAll()
		switch other, g := n.dependant(), n.Group(); {
		case n.ID() == DefaultExchange:
			return fmt.Errorf("%w: the default exchange cannot be deleted", errs.ErrInvalid)
		case other != nil:
			return fmt.Errorf("%w: %v depends on %v; delete or redeclare that first", errs.ErrConflict, other, n)
		case g != nil && g.Members() > 0:
			return fmt.Errorf("%w: %v has %d members; close them first", errs.ErrConflict, n, g.Members())
		case n.Count(spec.Length) > 0 && !force:
			return fmt.Errorf("%w: %v holds %d messages; drain it first, or call ForceDelete", errs.ErrConflict, n, n.Count(spec.Length))
		}
		n.remove()
		n.engine.reviewTopics(n.Spec().Topics)
		return nil
	})
}
