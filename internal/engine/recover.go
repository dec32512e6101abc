package engine

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/routing"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/internal/topic"
	"github.com/millrace/millrace/internal/wire"
)

// Everything here is for recovery, and takes no lock.

// Stored is a declaration, and the ID that it is stored under.
type Stored struct {
	ID uint64
	spec.Declaration
}

// Declarations returns those of the checkpoint, topics first. It returns the ones that
// decode even if another does not, and then wire.ErrMalformed.
func (e *Engine) Declarations() (all []Stored, err error) {
	var malformed error
	err = keys.New(keys.Spec).Each(e.core.StoredKeys(), func(key string, value []byte) error {
		if d := (Stored{ID: keys.UintAt(key, 1)}); wire.Decode(value, d.Layout) == nil {
			all = append(all, d)
		} else {
			malformed = fmt.Errorf("the declaration of entity %d: %w", d.ID, wire.ErrMalformed)
		}
		return nil
	})
	slices.SortStableFunc(all, func(a, b Stored) int { return cmp.Compare(a.Kind, b.Kind) })
	return all, cmp.Or(err, malformed)
}

// Load builds the catalog from the checkpoint that has a root.
func (e *Engine) Load(root stored.Root) error {
	e.core.Resume(root)
	defer e.core.Abandon() // restoring an entity may note operations
	all, err := e.Declarations()
	if err != nil {
		return err
	}
	for _, d := range all {
		if !e.Plausible(d.ID, d.Declaration) {
			return fmt.Errorf("the declaration of %q: %w", d.Name, wire.ErrMalformed)
		}
		e.create(d.ID, d.Kind, d.Name).configure(d.Spec)
	}
	kv := e.core.StoredKeys()
	return errors.Join(keys.New(keys.State).Each(kv, func(key string, value []byte) error {
		if n := e.entities[keys.UintAt(key, 1)]; n == nil || n.Restore(value) != nil {
			return fmt.Errorf("the state of entity %d: %w", keys.UintAt(key, 1), wire.ErrMalformed)
		}
		return nil
	}), keys.New(keys.Binding).Each(kv, func(key string, _ []byte) error { return e.LoadBinding(key) }))
}

// Restore gives n the state that a checkpoint has stored.
func (n *Entity) Restore(value []byte) error {
	var state stored.State
	if err := wire.Decode(value, state.Layout); err != nil {
		return err
	}
	if err := n.SetState(&state); err != nil {
		return err
	}
	for _, sub := range state.Subscriptions {
		t := n.engine.entities[sub.Topic]
		if t == nil {
			continue // it was deleted after the reader had left it
		}
		if t.Topic() == nil || n.subscriber == nil || n.subscriber.Restore(t.Topic(), sub.Committed) != nil {
			return wire.ErrMalformed
		}
	}
	for _, h := range state.Handled {
		if c := n.Cursor(h.Log); c != nil && n.Group() != nil {
			group.RestoreHandled(c, h.End)
		}
	}
	return nil
}

// LoadBinding gives the router the binding that a key of the checkpoint stands for.
func (e *Engine) LoadBinding(key string) error {
	const identityAt = 17
	from, to := keys.UintAt(key, 1), keys.UintAt(key, 9)
	b, err := routing.ParseBinding(key[min(identityAt, len(key)):])
	if err != nil || e.entities[to] == nil {
		return fmt.Errorf("a binding of entity %d: %w", from, wire.ErrMalformed)
	}
	e.router.Bind(from, to, b)
	return nil
}

// RecoverWindows adds to the entry what handlers had done in their prefetch windows when
// the journal ended.
func (e *Engine) RecoverWindows(end journal.End) error { return e.windows.Recover(end) }

// Apply makes the change that an operation stands for, and reports whether it made sense.
func (e *Engine) Apply(o *op.Op) bool {
	if id, ok := o.Log(); ok {
		switch l := e.Log(id); {
		case l == nil:
			return false
		case o.Code == op.Publish || o.Code == op.Append:
			return l.Apply(o)
		default:
			return l.Entity().Owner().Apply(o)
		}
	}
	switch o.Code {
	case op.Restart, op.Damage: // they only tell a follower of what comes with them
	case op.Put:
		e.core.Put(string(o.S[0]), bytes.Clone(o.S[1]))
	case op.Delete:
		e.core.Delete(string(o.S[0]))
	case op.Declare:
		var d spec.Declaration
		if wire.Decode(o.S[0], d.Layout) != nil || !e.Plausible(uint64(o.N[0]), d) {
			return false
		}
		e.Install(uint64(o.N[0]), d)
	default:
		n := e.entities[uint64(o.N[0])]
		return n != nil && n.apply(o)
	}
	return true
}

func (n *Entity) apply(o *op.Op) bool {
	e, a, b := n.engine, o.N[1], o.N[2]
	switch {
	case o.Code == op.Commit:
		c := n.Cursor(uint64(a))
		if c == nil || b < 0 {
			return false
		}
		c.SetCommitted(b)
	case o.Code.OfGroup() && n.Group() != nil && n.Cursor(uint64(a)) != nil:
		group.Apply(n.Cursor(uint64(a)), o)
	case o.Code == op.Count && spec.Counter(a).Valid():
		n.Add(spec.Counter(a), b)
	case o.Code == op.Pause:
		return n.SetPaused(spec.Scope{Tenant: string(o.S[0]), Key: string(o.S[1])}, a != 0) == nil
	case o.Code == op.Renew:
		n.Renew(uint64(a))
	case o.Code == op.Remove && n.ID() != DefaultExchange && n.dependant() == nil:
		n.remove()
	case o.Code == op.Bind && e.entities[uint64(a)] != nil:
		binding, err := routing.ParseBinding(string(o.S[0]))
		if err != nil {
			return false
		}
		e.bind(n.ID(), uint64(a), binding, b != 0)
	default:
		return n.owner.Apply(o)
	}
	return true
}

// Cursor returns n's place in the partition with a log ID, or nil.
func (n *Entity) Cursor(logID uint64) *topic.Cursor {
	id, index := core.SplitLogID(logID)
	if t := n.engine.entities[id]; t != nil && n.subscriber != nil {
		if sub := n.subscriber.Find(t.Topic()); sub != nil && index < len(sub.Partitions()) {
			return sub.Partitions()[index]
		}
	}
	return nil
}
