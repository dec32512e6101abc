package core

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/millrace/millrace/internal/alarm"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/internal/wire"
)

// Entity is what everything that is declared has: a name, a spec, counters and a key
// space. What it does with them is up to its Owner.
type Entity struct {
	core *Core
	name string
	kind spec.Kind

	synced, deleted, whollyPaused bool
	paused                        map[spec.Scope]bool
	id                            uint64 // never used again
	spec                          spec.Spec

	owner  Owner
	space  uint64
	alarms []*alarm.Alarm // see HurryOnCatchUp

	// required is the journal position that must be flushed before a reader sees all of
	// the entity: that of the last move into a destination, or the last write to a table.
	required int64

	// transacted is the same for the last transaction that published to a destination.
	transacted int64

	dirty  bool
	counts spec.Counts
}

// Init readies an entity that has no spec yet.
func (n *Entity) Init(c *Core, id uint64, kind spec.Kind, name string) {
	*n = Entity{core: c, id: id, kind: kind, name: name, space: id}
	c.UseID(id)
}

// SetOwner completes Init.
func (n *Entity) SetOwner(o Owner) { n.owner = o }

// Owner is what SetOwner was given.
func (n *Entity) Owner() Owner { return n.owner }

// Core is the broker that n belongs to. It needs no lock, nor do ID, Kind and Name.
func (n *Entity) Core() *Core { return n.core }

// ID identifies n within its broker.
func (n *Entity) ID() uint64 { return n.id }

// Kind is what n is.
func (n *Entity) Kind() spec.Kind { return n.kind }

// Name is what n was declared as.
func (n *Entity) Name() string { return n.name }

func (n *Entity) String() string { return fmt.Sprintf("%v %q", n.kind, n.name) }

// Spec is n's configuration, which only Declare changes.
func (n *Entity) Spec() *spec.Spec { return &n.spec }

// Declaration is n's kind, name and spec.
func (n *Entity) Declaration() spec.Declaration {
	return spec.Declaration{Kind: n.kind, Name: n.name, Spec: n.spec}
}

// Synced reports whether a change to n waits for a flush.
func (n *Entity) Synced() bool { return n.synced }

// Space is the key space that holds n's keys in the store.
func (n *Entity) Space() uint64 { return n.space }

// Deleted reports whether n has been removed.
func (n *Entity) Deleted() bool { return n.deleted }

// Usable returns why n can no longer be read, if so.
func (n *Entity) Usable() error {
	if n.core.err == nil && n.deleted {
		return n.errDeleted()
	}
	return n.core.err
}

func (n *Entity) errDeleted() error {
	return fmt.Errorf("%w: %v has been deleted", errs.ErrNotFound, n)
}

// Writable returns why n cannot be changed, if so.
func (n *Entity) Writable() error {
	if n.core.refuses || n.deleted {
		return n.refusal()
	}
	return nil
}

func (n *Entity) refusal() error {
	if n.core.passive {
		return n.core.Writable()
	}
	return cmp.Or(n.Usable(), errDraining)
}

// Consumable returns why n hands out no messages, if so.
func (n *Entity) Consumable() error {
	if c := n.core; !c.refuses && !c.workers.draining && !n.deleted {
		return nil
	}
	return n.refusal()
}

// View is Core.View for an entity that must still exist.
func (n *Entity) View(fn func() error) error {
	return n.core.View(func() error {
		if err := n.Usable(); err != nil {
			return err
		}
		return fn()
	})
}

// Change is Core.Change at Synced, for an entity that must still exist.
func (n *Entity) Change(ctx context.Context, fn func() error) error {
	return n.core.Change(ctx, spec.Synced, func() error {
		if err := n.Usable(); err != nil {
			return err
		}
		return fn()
	})
}

// Yield is Core.Yield for work on an entity that may be deleted meanwhile.
func (n *Entity) Yield(ctx context.Context) error { return cmp.Or(n.core.Yield(ctx), n.Usable()) }

// Required is the journal position that must be flushed before a reader sees all of n.
func (n *Entity) Required() int64 { return n.required }

// Require makes readers of n wait for a position that Commit has returned.
func (n *Entity) Require(position int64) { n.required = max(n.required, position) }

// AwaitVisible waits, if need be, until what the broker itself has moved into n can be
// seen. Whoever caused the move did not wait for that. It expects the lock.
func (n *Entity) AwaitVisible(ctx context.Context) error {
	if _, err := n.core.Commit(); err != nil { // which may raise n.required
		return err
	}
	return cmp.Or(n.core.AwaitFlush(ctx, n.required), n.Usable())
}

// NoteTransaction makes AwaitPresent wait for a position that Commit has returned.
func (n *Entity) NoteTransaction(position int64) { n.transacted = max(n.transacted, position) }

// AwaitPresent readies n for a caller that looks at its messages: what is due has been
// done, and can be seen, as can what every transaction so far has published. It changes
// nothing. It expects the lock.
func (n *Entity) AwaitPresent(ctx context.Context) error {
	n.CatchUp()
	if err := n.core.AwaitFlush(ctx, n.transacted); err != nil {
		return err
	}
	return n.AwaitVisible(ctx)
}

// PassOver deals with an error of reading that no caller is there to hear. It logs one
// that a reader can go on past, and stops the broker on any other.
func (n *Entity) PassOver(err error) {
	if errs.Passing(err) {
		n.core.Report(slog.LevelError, "millrace passed over messages", slog.String(n.kind.String(), n.name), slog.Any("error", err))
	} else {
		n.core.Fail(err)
	}
}

// Touch notes that the next checkpoint must store n.
func (n *Entity) Touch() {
	if !n.dirty {
		n.dirty = true
		n.core.checkpoints.dirty = append(n.core.checkpoints.dirty, n)
	}
}

// Count returns one of n's counters.
func (n *Entity) Count(c spec.Counter) int64 { return n.counts[c] }

// Counts returns all of them.
func (n *Entity) Counts() spec.Counts { return n.counts }

// Add changes a counter, and journals that.
func (n *Entity) Add(c spec.Counter, change int64) {
	if change != 0 {
		n.core.entry.Add(op.Count, int64(n.id), int64(c), change)
		n.AddDerived(c, change)
	}
}

// SetCount is Add that makes the counter a given number.
func (n *Entity) SetCount(c spec.Counter, to int64) { n.Add(c, to-n.counts[c]) }

// AddDerived changes a counter as a consequence of an operation that is in the entry.
// Replaying that operation changes it again.
func (n *Entity) AddDerived(c spec.Counter, change int64) {
	n.counts[c] += change
	n.Touch()
}

// AddHeld is AddDerived for Length and Bytes.
func (n *Entity) AddHeld(count, bytes int64) {
	n.counts[spec.Length] += count
	n.counts[spec.Bytes] += bytes
	n.Touch()
}

// Renew drops all that n keeps in its key space, and gives it an unused one.
func (n *Entity) Renew(space uint64) {
	c := n.core
	c.entry.Add(op.Renew, int64(n.id), int64(space))
	c.UseID(space)
	c.dropSpace(n.space)
	n.space = space
	n.Touch()
}

// Declare journals and stores n's declaration, with the spec that SetSpec is to be given.
func (n *Entity) Declare(s spec.Spec) {
	d := spec.Declaration{Kind: n.kind, Name: n.name, Spec: s}
	encoded := wire.Encode(d.Layout)
	n.core.entry.Add(op.Declare, int64(n.id))
	n.core.entry.Bytes(encoded)
	n.core.keys.Set(keys.New(keys.Spec).Uint(n.id).String(), encoded)
	n.Touch()
}

// SetSpec gives n a spec that has been declared, now or before the last checkpoint.
func (n *Entity) SetSpec(s spec.Spec) {
	c := n.core
	if s.IndexSpace != n.spec.IndexSpace {
		c.dropSpace(n.spec.IndexSpace)
		c.UseID(s.IndexSpace)
	}
	old := n.spec
	n.spec = s
	n.synced = cmp.Or(s.Durability, c.config.Options.Durability) == spec.Synced && !c.config.Options.InMemory
	n.owner.Configure(&old)
}

// Remove deletes n and its keys. The next checkpoint deletes its files.
func (n *Entity) Remove() {
	c := n.core
	c.entry.Add(op.Remove, int64(n.id))
	c.keys.Delete(keys.New(keys.Spec).Uint(n.id).String())
	c.keys.Delete(keys.New(keys.State).Uint(n.id).String())
	c.dropSpace(n.space)
	c.dropSpace(n.spec.IndexSpace)
	n.deleted = true
	n.Touch()
}

// State returns what a checkpoint stores of n. Later changes to n leave it as it is.
func (n *Entity) State() *stored.State {
	s := &stored.State{Space: n.space, Counts: slices.Clone(n.counts[:]), Paused: n.Paused()}
	n.owner.Save(s)
	return s
}

// SetState reverses State, but for the subscriptions, which name other entities.
func (n *Entity) SetState(s *stored.State) error {
	n.space = s.Space
	copy(n.counts[:], s.Counts)
	for _, scope := range s.Paused {
		n.setPaused(scope, true)
	}
	return n.owner.Restore(s)
}
