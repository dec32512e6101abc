package repair

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/audit"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/datadir"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/internal/vfs"
	"github.com/millrace/millrace/internal/wire"
)

// Repair makes a new broker in to of all that can be read in from, which it leaves
// unchanged. Nothing is patched in place: the copy's segments, indexes and counts are
// made anew from its messages, so they agree whatever the damage was.
func Repair(ctx context.Context, from, to string, progress func(Progress)) (audit.Report, error) {
	report, err := examine(from, &meter{ctx: ctx, report: progress}, func(x *examination) error {
		return datadir.Fill(to, x.Dir, x.repair)
	})
	if err != nil {
		err = fmt.Errorf("repair %s into %s: %w", from, to, err)
	}
	return report, err
}

func (x *examination) repair(t datadir.Target) error {
	if intact, err := x.withStore(func() error { return x.rebuild(t) }); intact || err != nil {
		return err
	}
	return t.WithScratchStore(func(kv store.OnDisk) error {
		x.config.Store = kv
		if err := x.salvageStore(kv); err != nil {
			return err
		}
		return x.rebuild(t)
	})
}

// salvageStore fills the examination's empty store with what is left of the checkpoint.
func (x *examination) salvageStore(kv store.OnDisk) error {
	err := x.meter.step("salvaging the checkpoint", 0, func() error {
		return kv.Load(func(set func(key, value []byte) error) (err error) {
			x.Gaps, err = store.Salvage(x.fs(), x.path(datadir.State), func(key string, value []byte) error {
				return errors.Join(set([]byte(key), value), x.meter.add(int64(len(key)+len(value))))
			})
			return err
		})
	})
	for _, gap := range x.Gaps {
		x.Note(audit.Problem{File: gap.File, Detail: gap.Cause + "; what the checkpoint held there is missing or out of date", Uncertain: true})
	}
	return err
}

func (x *examination) rebuild(t datadir.Target) (err error) {
	// Stale says that the journal may not follow on from the offsets that were stored.
	stale := x.Doubts(keys.New(keys.Meta), keys.New(keys.Spec), keys.New(keys.State))
	var root stored.Root
	loaded := false
	if !stale && !x.Doubts(keys.New(keys.Binding), keys.New(keys.Segment), keys.New(keys.Block)) {
		if root, loaded, err = x.load(); err != nil {
			return err
		}
		stale = !loaded
	}
	if !loaded {
		if root, err = x.loadRemains(stale); err != nil {
			return err
		}
	}
	if err := x.replay(root, stale); err != nil {
		return err
	}
	return t.WithStore(func(kv store.OnDisk) error { return x.writeCopy(t, kv) })
}

func (x *examination) writeCopy(t datadir.Target, kv store.Store) error {
	files, err := vfs.NewBudget(t.FS, t.Dir, datadir.ReserveFile)
	if err != nil {
		return err
	}
	x.target, err = engine.Assemble(core.Config{Dir: t.Dir, Options: x.config.Options, Host: t.Host, Files: files, Store: kv})
	if err != nil {
		return err
	}
	if err = x.copyCatalog(); err == nil {
		err = x.audit()
	}
	if err == nil {
		err = x.target.Core().StoreCopy(true)
	}
	return errors.Join(err, x.target.Core().CloseFiles())
}

// copyCatalog gives the target the source's declarations, offsets and bindings.
func (x *examination) copyCatalog() error {
	from, to, all := x.source.Core(), x.target, x.source.Entities()
	to.Core().Resume(stored.Root{NextID: from.NextID(), Sequence: from.Sequence()})
	for _, n := range all {
		if n.ID() != engine.DefaultExchange {
			to.Install(n.ID(), n.Declaration())
		}
	}
	for _, n := range all {
		if err := to.ByID(n.ID()).Restore(wire.Encode(n.State().Layout)); err != nil {
			return fmt.Errorf("%v: %w", n, err)
		}
		to.ByID(n.ID()).Touch()
	}
	return keys.New(keys.Binding).Each(from.Keys(), func(key string, _ []byte) error {
		if to.ByID(keys.UintAt(key, 1)) != nil && to.LoadBinding(key) == nil {
			to.Core().DerivedKeys().Set(key, nil)
		}
		return x.advance(0)
	})
}

// advance counts work done, and keeps the target's memory bounded.
func (x *examination) advance(n int64) error {
	if x.target != nil {
		if err := x.target.Core().StoreCopy(false); err != nil {
			return err
		}
	}
	return x.meter.add(n)
}
