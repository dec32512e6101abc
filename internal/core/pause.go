package core

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
)

// maxPaused bounds the paused scopes of an entity, since each checkpoint stores them all.
const maxPaused = 10_000

// IsPaused reports whether exactly this scope of a queue or a group is paused.
func (n *Entity) IsPaused(s spec.Scope) bool { return len(n.paused) > 0 && n.paused[s] }

// IsWhollyPaused is IsPaused for the scope of all messages.
func (n *Entity) IsWhollyPaused() bool { return n.whollyPaused }

// HasPauses reports whether any scope is.
func (n *Entity) HasPauses() bool { return len(n.paused) > 0 }

// Paused lists the paused scopes, in order.
func (n *Entity) Paused() []spec.Scope {
	if !n.HasPauses() {
		return nil
	}
	return slices.SortedFunc(maps.Keys(n.paused), func(a, b spec.Scope) int {
		return cmp.Or(cmp.Compare(a.Tenant, b.Tenant), cmp.Compare(a.Key, b.Key))
	})
}

// SetPaused journals that a scope is paused or resumed. The owner acts on it.
func (n *Entity) SetPaused(s spec.Scope, paused bool) error {
	switch {
	case n.IsPaused(s) == paused:
		return nil
	case !paused:
		n.core.entry.Add(op.Pause, int64(n.id), 0)
	case len(n.paused) >= maxPaused:
		return fmt.Errorf("%w: %v has reached the limit of %d paused tenants and keys; resume some", errs.ErrTooLarge, n, maxPaused)
	default:
		n.core.entry.Add(op.Pause, int64(n.id), 1)
	}
	n.core.entry.Text(s.Tenant)
	n.core.entry.Text(s.Key)
	n.setPaused(s, paused)
	n.Touch()
	return nil
}

func (n *Entity) setPaused(s spec.Scope, paused bool) {
	if s == (spec.Scope{}) {
		n.whollyPaused = paused
	}
	switch {
	case !paused:
		delete(n.paused, s)
	case n.paused == nil:
		n.paused = map[spec.Scope]bool{s: true}
	default:
		n.paused[s] = true
	}
}
