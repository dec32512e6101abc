package simulation

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/engine"
	storekeys "github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/internal/wire"
	"github.com/millrace/millrace/segment"
)

// replica is all that a broker stores, but for how it lies in segments and in Pebble.
type replica struct {
	sequence uint64
	facts    map[fact]string
	removals int // of compaction, which this copy has yet to carry out
}

// fact names one stored value.
type fact struct {
	entity, what string
	log          int
	offset       int64
}

func replicated(e *engine.Engine) (r replica, err error) {
	c := e.Core()
	err = c.View(func() error {
		r.sequence, r.facts = c.Sequence(), map[fact]string{{what: "the next ID"}: fmt.Sprint(c.NextID())}
		for _, n := range e.Entities() {
			if err := r.add(n); err != nil {
				return err
			}
		}
		return storekeys.New(storekeys.Binding).Each(c.Keys(), func(key string, _ []byte) error {
			if e.ByID(storekeys.UintAt(key, 1)) != nil && e.ByID(storekeys.UintAt(key, 9)) != nil { // or it is about to go
				r.facts[fact{what: key}] = "bound"
			}
			return nil
		})
	})
	return r, err
}

func (r *replica) add(n *engine.Entity) error {
	name, state, d := n.String(), n.State(), n.Declaration()
	r.facts[fact{entity: name, what: "declaration"}] = fmt.Sprint(n.ID(), string(wire.Encode(d.Layout)))
	r.removals += len(state.Removals)

	gone := map[int][]offsets.Set{} // by log, the offsets that are settled or compacted
	for _, removal := range state.Removals {
		gone[removal.Partition] = append(gone[removal.Partition], kit.Must(offsets.Parse(removal.Offsets)))
	}
	holds := func(index int, offset int64) bool {
		return offset >= n.Owner().Log(index).Start && !slices.ContainsFunc(gone[index], func(s offsets.Set) bool { return s.Has(offset) })
	}
	for _, saved := range state.Logs {
		l := n.Owner().Log(saved.Index)
		if l.Next == 0 {
			continue // looking for a queue's log makes it
		}
		gone[saved.Index] = append(gone[saved.Index], kit.Must(offsets.Parse(saved.Settled)))
		for offset := l.Start; offset < saved.TriedBefore; offset++ { // a follower lists each
			if holds(saved.Index, offset) && !slices.ContainsFunc(saved.Attempts, func(a stored.Attempts) bool { return a.Offset == offset }) {
				saved.Attempts = append(saved.Attempts, stored.Attempts{Offset: offset, Spent: 1})
			}
		}
		saved.TriedBefore, saved.Attempts = 0, slices.DeleteFunc(saved.Attempts, func(a stored.Attempts) bool { return a.Spent < 0 })
		slices.SortFunc(saved.Attempts, func(a, b stored.Attempts) int { return cmp.Compare(a.Offset, b.Offset) })
		saved.Settled = nil // it may or may not cover what lies before Start
		r.facts[fact{name, "log", saved.Index, 0}] = fmt.Sprintf("%+v", saved)
		if err := l.Scan(l.Start, l.Next, func(offset int64, record segment.Record) bool {
			if holds(saved.Index, offset) {
				r.facts[fact{name, "record", saved.Index, offset}] = string(record)
			}
			return true
		}); err != nil {
			return err
		}
	}
	// What is left of the state is compared as it is stored, with any field that is added to it.
	rest := *state
	rest.Logs, rest.Removals = nil, nil
	r.facts[fact{entity: name, what: "counts"}] = fmt.Sprint(rest.Counts)
	r.facts[fact{entity: name, what: "state"}] = string(wire.Encode(rest.Layout))

	spaces := []uint64{n.Space(), d.Spec.IndexSpace}
	if to := n.Destination(); to != nil {
		spaces = slices.AppendSeq(spaces, to.IDSpaces)
	}
	var err error
	for _, space := range spaces {
		err = errors.Join(err, storekeys.Space(space).Each(n.Core().Keys(), func(key string, value []byte) error {
			if space != d.Spec.IndexSpace || holds(int(storekeys.UintAt(key, len(key)-16)), storekeys.LastInt(key)) {
				r.facts[fact{entity: name, what: key}] = string(value)
			}
			return nil
		}))
	}
	return err
}
