package engine

import (
	"iter"
	"slices"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/deadletter"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// PlanDeadLetter implements deadletter.Sender. Whatever the entity's own dead-letter
// destination cannot take goes to its dead queue, whatever the limits of that.
func (p participant) PlanDeadLetter(from *core.Entity, r segment.Record, death deadletter.Death) (send func()) {
	if deadletter.Outcome(from, death.Reason) != spec.DeadLettered {
		return func() {}
	}
	letter, err := deadletter.Read(r)
	if err != nil {
		p.core.Fail(err)
		return func() {}
	}
	now := p.core.Clock().Wall()
	letter.AddDeath(from, death, now)
	r = letter.Record(now)

	var targets []*Entity
	if to := p.entities[from.Spec().Fallback]; to != nil {
		targets = to.route(nil, new([]uint64), letter.RoutingKey, letter.Headers)
	}
	size := int64(len(r) * max(len(targets), 1))
	if plenty := !p.core.Tight() && p.core.HasRoom(core.ToMove, size); !plenty && !p.core.HasRoom(p.marginOfLetter(from, targets), size) {
		p.core.Reclaim()
		return nil
	}
	deaths, record, to := letter.Deaths, r, targets
	return func() { p.sendDeadLetter(from, deaths, record, to) }
}

func (e *Engine) marginOfLetter(from *core.Entity, targets []*Entity) core.Margin {
	if dead := e.named[spec.Queue][deadletter.QueueName(from)]; len(targets) == 0 && dead != nil {
		targets = []*Entity{dead}
	}
	return marginFor(slices.Values(targets))
}

// marginFor is what a move to all of some destinations must leave of the disk.
func marginFor(destinations iter.Seq[*Entity]) core.Margin {
	margin := core.ToFree
	for to := range destinations {
		margin = max(margin, to.destination.Margin())
	}
	return margin
}

func (e *Engine) sendDeadLetter(from *core.Entity, deaths deadletter.Deaths, r segment.Record, targets []*Entity) {
	routed := len(targets)
	targets = slices.DeleteFunc(targets, func(to *Entity) bool { return to.closesCycle(deaths) || to.destination.Refusal(r) != nil })
	if len(targets) < max(routed, 1) {
		if dead := e.deadQueue(from); !slices.Contains(targets, dead) {
			dead.destination.Arrive(r, false)
		}
	}
	for _, to := range targets {
		to.destination.Arrive(r, false)
		to.destination.Rules.Grew(r.Appended())
	}
}

// closesCycle reports whether arriving at a topic or a queue would send a letter round for ever.
func (n *Entity) closesCycle(deaths deadletter.Deaths) bool {
	t := n.Topic()
	if t == nil {
		return deaths.CloseCycle(&n.Entity)
	}
	for reader := range t.Readers {
		if deaths.CloseCycle(reader) {
			return true
		}
	}
	return false
}

// deadQueue returns the dead queue of a queue or a group, and declares it if need be.
func (e *Engine) deadQueue(n *core.Entity) *Entity {
	name := deadletter.QueueName(n)
	if q := e.named[spec.Queue][name]; q != nil {
		return q
	}
	s := spec.Spec{Retry: retry.Policy{MaxAttempts: -1}, Durability: n.Spec().Durability, Codec: n.Spec().Codec}
	return e.Install(e.core.NextID(), spec.Declaration{Kind: spec.Queue, Name: name, Spec: s})
}

// Dead returns the dead queue of a queue or a group, and declares it if need be. A caller
// that may not declare it gives the error to return then.
func (n *Entity) Dead(refusal error) (dead *Entity, err error) {
	e := n.engine
	err = n.View(func() error {
		dead = e.named[spec.Queue][deadletter.QueueName(&n.Entity)]
		return nil
	})
	if dead != nil || err != nil {
		return dead, err
	} else if refusal != nil {
		return nil, refusal
	}
	err = e.changeCatalog(func() error {
		if err := n.Usable(); err != nil {
			return err
		}
		dead = e.deadQueue(&n.Entity)
		return nil
	})
	return dead, err
}
