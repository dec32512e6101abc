package engine

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/routing"
	"github.com/millrace/millrace/internal/spec"
)

// Bound is a binding and where it leads.
type Bound struct {
	To      *Entity
	Binding routing.Binding
}

// Rebind changes the bindings from an exchange to one destination, at once. It
// removes those in remove, or with replace all, and then adds those in add.
func (n *Entity) Rebind(to *Entity, add, remove []routing.Binding, replace bool) error {
	if n.ID() == DefaultExchange {
		return fmt.Errorf("%w: the default exchange routes by queue name, and takes no bindings", errs.ErrInvalid)
	}
	wanted := make(map[string]bool, len(add))
	for _, b := range add {
		if problem := spec.PatternProblem(b.Key, b.Headers); problem != "" {
			return fmt.Errorf("%w: binding to %v: %s", errs.ErrInvalid, to, problem)
		}
		wanted[b.Identity()] = true
	}
	e := n.engine
	return e.changeCatalog(func() error {
		if err := cmp.Or(n.Usable(), to.Usable()); err != nil {
			return err
		}
		if replace {
			remove = e.router.Between(n.ID(), to.ID())
		}
		for _, b := range remove {
			if !wanted[b.Identity()] && e.router.Has(n.ID(), to.ID(), b) {
				e.bind(n.ID(), to.ID(), b, false)
			}
		}
		for _, b := range add {
			if !e.router.Has(n.ID(), to.ID(), b) {
				e.bind(n.ID(), to.ID(), b, true)
			}
		}
		e.queues.WakePublishers()
		return nil
	})
}

// bind journals that a binding is added or removed.
func (e *Engine) bind(from, to uint64, b routing.Binding, bound bool) {
	entry, kv, identity := e.core.Entry(), e.core.DerivedKeys(), b.Identity()
	key := keys.New(keys.Binding).Uint(from).Uint(to).Tail(identity)
	if bound {
		entry.Add(op.Bind, int64(from), int64(to), 1)
		e.router.Bind(from, to, b)
		kv.Set(key, nil)
	} else {
		entry.Add(op.Bind, int64(from), int64(to), 0)
		e.router.Unbind(from, to, b)
		kv.Delete(key)
	}
	entry.Text(identity)
}

// Bindings lists an exchange's bindings.
func (n *Entity) Bindings() (list []Bound, err error) {
	err = n.View(func() error {
		for _, b := range n.engine.router.From(n.ID()) {
			list = append(list, Bound{n.engine.entities[b.To], b.Binding})
		}
		return nil
	})
	return list, err
}

// route appends to found the topics and queues that a message sent to n reaches.
// It uses ids as scratch.
func (n *Entity) route(found []*Entity, ids *[]uint64, key string, headers map[string]string) []*Entity {
	e := n.engine
	*ids = e.router.Route((*ids)[:0], n.ID(), key, headers)
	for _, id := range *ids {
		if id != DefaultExchange {
			found = append(found, e.entities[id])
		} else if q := e.named[spec.Queue][key]; q != nil && !slices.Contains(*ids, q.ID()) {
			found = append(found, q)
		}
	}
	return found
}

var exchangeKinds = [...]string{routing.Direct: "direct", routing.Fanout: "fanout", routing.Topic: "topic", routing.Headers: "headers"}

func (n *Entity) unroutable(key string) error {
	if n.ID() == DefaultExchange {
		return fmt.Errorf("%w: no queue is named %q, the message's RoutingKey", errs.ErrUnroutable, key)
	}
	return fmt.Errorf("%w: no binding of the %s %v leads anywhere for a message with RoutingKey %q; bind a destination, or set Alternate or DropUnroutable",
		errs.ErrUnroutable, exchangeKinds[n.Spec().Routing], n, key)
}

// reachable returns the topics and queues that any message sent to n might reach.
func (n *Entity) reachable() (found []*Entity) {
	e, seen := n.engine, map[uint64]bool{0: true}
	for next := []uint64{n.ID()}; len(next) > 0; next = next[1:] {
		if seen[next[0]] {
			continue
		}
		seen[next[0]] = true
		switch at := e.entities[next[0]]; {
		case at.ID() == DefaultExchange:
			for _, q := range e.named[spec.Queue] {
				next = append(next, q.ID())
			}
		case at.Kind() == spec.Exchange:
			next = append(next, at.Spec().Fallback)
			for _, b := range e.router.From(at.ID()) {
				next = append(next, b.To)
			}
		default:
			found = append(found, at)
		}
	}
	return found
}
