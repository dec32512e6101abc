package repair

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/audit"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/datadir"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/internal/wire"
)

// spareIDs is how far beyond the known IDs those of stand-ins begin, so that they
// meet none that a lost or later declaration took.
const spareIDs = 1 << 32

// loadRemains is load for a store in which any key may be missing or out of date.
// It finds blocks without the index. Stale says that the offsets are in doubt too.
func (x *examination) loadRemains(stale bool) (root stored.Root, err error) {
	if err := x.assemble(store.NewMemory()); err != nil {
		return root, err
	}
	if root, err = x.findRoot(); err != nil {
		return root, err
	}
	x.source.Core().Resume(root)
	if err := x.meter.step("searching for messages", 0, func() (err error) {
		x.Orphans, err = log.FindOrphans(x.fs(), x.path(datadir.Segments), x.config.Store, x.meter.add)
		return err
	}); err != nil {
		return root, err
	}
	if err := x.loadDeclarations(); err != nil {
		return root, err
	}
	if err := x.loadStates(stale); err != nil {
		return root, err
	}
	if stale {
		x.extendLogs()
		err = x.adoptSpaces()
	}
	x.StoredEnds = map[uint64]int64{}
	for _, n := range x.source.Entities() {
		for l := range n.Owner().Logs {
			x.StoredEnds[l.ID] = l.Next
		}
	}
	if x.Doubts(keys.New(keys.Binding)) {
		x.Note(audit.Problem{Detail: "bindings may be missing, or back after being removed; declare them again", Uncertain: true})
	}
	return root, err
}

// findRoot returns the checkpoint's root. If that is lost or out of date, the journal's
// own record says where its entries begin.
func (x *examination) findRoot() (stored.Root, error) {
	latest, err := x.latest()
	if err != nil {
		return stored.Root{}, err
	}
	root, found, err := stored.ReadRoot(x.config.Store)
	if errors.Is(err, wire.ErrMalformed) {
		root, found, err = stored.Root{}, false, nil
	}
	switch {
	case err != nil:
	case root.CheckIsLatest(latest) != nil:
		root = stored.Root{Mark: latest.Mark, NextID: root.NextID, Format: op.Format, Sequence: latest.Sequence}
	case !found:
		root.Closed = true
		x.Note(audit.Problem{Detail: "the place from which to read the journal is lost, and with it whatever only the journal held", Uncertain: true})
	}
	return root, err
}

func (x *examination) loadDeclarations() error {
	all, err := x.source.Declarations()
	// Of two with one name, the later is the one that was not deleted.
	slices.SortFunc(all, func(a, b engine.Stored) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(b.ID, a.ID)) })
	for _, d := range all {
		x.declare(d.ID, d.Declaration)
	}
	if errors.Is(err, wire.ErrMalformed) {
		return nil // loadStates reports each entity that has lost its declaration
	}
	return err
}

// declare is Engine.Install that changes what no longer fits, and says so.
func (x *examination) declare(id uint64, d spec.Declaration) {
	e, n := x.source, x.source.ByID(id)
	if d.Kind >= spec.Kinds {
		return
	}
	problem := func(format string, args ...any) {
		x.Note(audit.Problem{Kind: d.Kind.String(), Name: d.Name, Detail: fmt.Sprintf(format, args...), Uncertain: true})
	}
	d.Spec.Topics = slices.DeleteFunc(d.Spec.Topics, func(name string) bool {
		lost := e.ByName(spec.Topic, name) == nil
		if lost {
			problem("it no longer reads topic %q, whose declaration is lost", name)
		}
		return lost
	})
	if len(d.Spec.Topics) == 0 {
		d.Spec.From, d.Spec.Filter = spec.Start{}, spec.Filter{}
	}
	switch {
	case n != nil:
		if d.Spec.Partitions > n.Spec().Partitions {
			keepTombstones(n)
		}
		d.Spec.Partitions = max(d.Spec.Partitions, n.Spec().Partitions)
		d.Spec.OrderByKey = d.Spec.OrderByKey || n.Count(spec.StoredKeyLocks) > 0
	case e.ByName(d.Kind, d.Name) != nil:
		name := x.spareName(d.Kind, id)
		problem("there are two of this name, and one was deleted; the other is now %q", name)
		d.Name = name
	}
	if !e.Plausible(id, d) {
		problem("a declaration of it makes no sense, and is left out")
		return
	}
	e.Install(id, d)
}

// loadStates restores each entity's offsets and counts.
func (x *examination) loadStates(stale bool) error {
	e, states := x.source, map[uint64][]byte{}
	err := keys.New(keys.State).Each(x.config.Store, func(key string, value []byte) error {
		id, saved := keys.UintAt(key, 1), new(stored.State)
		if e.ByID(id) == nil {
			x.Note(audit.Problem{Detail: fmt.Sprintf("the declaration of entity %d is lost", id), Uncertain: true})
		} else if wire.Decode(value, saved.Layout) == nil {
			states[id] = value
			for _, l := range saved.Logs {
				x.findLog(core.LogID(id, l.Index)) // the declaration may be older, with fewer partitions
			}
		}
		return nil
	})
	for _, n := range e.Entities() {
		if (states[n.ID()] == nil || n.Restore(states[n.ID()]) != nil) && n.ID() != engine.DefaultExchange {
			x.Note(audit.Doubt(&n.Entity, "its offsets and counts are lost"))
		} else if stale && n.Subscriber() != nil {
			x.Note(audit.Doubt(&n.Entity, "its offsets may be out of date, so messages may be delivered again"))
		}
		if d := n.Declaration(); !d.Spec.OrderByKey && n.Queue() != nil && n.Count(spec.StoredKeyLocks) > 0 {
			d.Spec.OrderByKey = true
			e.Install(n.ID(), d)
		}
		for l := range n.Owner().Logs {
			l.Next = max(l.Next, 0)
			l.Start = min(max(l.Start, 0), l.Next)
		}
	}
	return err
}

// extendLogs moves the end of each log past every offset that is known to have been used.
func (x *examination) extendLogs() {
	for _, id := range x.Orphans.Logs() {
		if l := x.findLog(id); l != nil {
			l.Skip(x.Orphans.End(id))
		}
	}
	for _, n := range x.source.Entities() {
		if s := n.Subscriber(); s != nil {
			for c := range s.Cursors {
				c.Partition().Skip(c.Committed())
			}
		}
	}
}

// findLog is Engine.Log that makes room for a log which the catalog does not know.
func (x *examination) findLog(id uint64) *core.Log {
	owner, index := core.SplitLogID(id)
	if owner <= engine.DefaultExchange || owner >= engine.MaxID || index >= spec.MaxPartitions {
		return nil
	}
	n := x.source.ByID(owner)
	if n == nil {
		n = x.standIn(owner, spec.Topic, owner, "the messages of a topic or queue whose declaration is lost")
		n.Renew(x.nextSpareID()) // a queue's key space would hold keys that make no sense to a topic
	}
	if d := n.Declaration(); d.Kind == spec.Topic && index >= d.Spec.Partitions {
		d.Spec.Partitions = index + 1
		keepTombstones(n)
		x.source.Install(owner, d)
	}
	return x.source.Log(id)
}

// keepTombstones notes that a topic has grown, in case the entry that said so is lost.
func keepTombstones(n *engine.Entity) {
	n.SetCount(spec.Repartitionings, max(n.Count(spec.Repartitionings), 1))
}

// standIn declares an entity to hold data that has lost its own.
func (x *examination) standIn(id uint64, kind spec.Kind, namedAfter uint64, holding string) *engine.Entity {
	d := spec.Declaration{Kind: kind, Name: x.spareName(kind, namedAfter), Spec: spec.Spec{OrderByKey: kind == spec.Queue}}
	if kind == spec.Topic {
		d.Spec.Partitions = 1
	}
	n := x.source.Install(id, d)
	x.standIns[n] = true
	x.Note(audit.Doubt(&n.Entity, "it is new, and holds %s", holding))
	return n
}

func (x *examination) spareName(kind spec.Kind, id uint64) string {
	name := fmt.Sprint("recovered-", id)
	for x.source.ByName(kind, name) != nil {
		name += "+"
	}
	return name
}

func (x *examination) nextSpareID() uint64 {
	c := x.source.Core()
	x.spareID = cmp.Or(x.spareID, c.NextID()+spareIDs) + 1
	c.UseID(x.spareID)
	return x.spareID
}

// adoptSpaces gives a stand-in to the stored rows and delayed messages that nothing owns.
func (x *examination) adoptSpaces() error {
	owned := map[uint64]bool{}
	for _, n := range x.source.Entities() {
		owned[n.Space()], owned[n.Spec().IndexSpace] = true, true
		if d := n.Destination(); d != nil {
			for space := range d.IDSpaces {
				owned[space] = true
			}
		}
	}
	return keys.Spaces().Each(x.config.Store, func(key string, value []byte) error {
		if space := keys.UintAt(key, 1); !owned[space] {
			owned[space] = x.adopt(key, value) != nil
		}
		return x.meter.add(0)
	})
}

// adopt gives a stand-in the key space of a key that nothing owns, if the key holds a row
// or a message. Otherwise it returns nil.
func (x *examination) adopt(key string, value []byte) (n *engine.Entity) {
	if !keys.InSpace(key) {
		return nil
	}
	switch space, kind := keys.UintAt(key, 1), key[keys.SpaceSize-1]; {
	case kind == keys.Row:
		n = x.standIn(x.nextSpareID(), spec.Table, space, "rows, or remembered message IDs, whose owner is lost")
		n.Renew(space)
	case kind == keys.Parked, kind == keys.Timer && len(value) > 0:
		n = x.standIn(x.nextSpareID(), spec.Queue, space, "delayed or waiting messages whose owner is lost")
		n.Renew(space)
	}
	return n
}
