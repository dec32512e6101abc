package repair

import (
	"bytes"
	"fmt"

	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/table"
	"github.com/millrace/millrace/internal/topic"
	"github.com/millrace/millrace/internal/wire"
	"github.com/millrace/millrace/segment"
)

// salvage applies the entries that follow a gap in the journal. Each append names its
// offset, so its messages go where they were, the offsets of a lost entry stay empty for
// the audit to report, and every ack falls on the message that it meant.
//
// An entry is held back if it builds on a lost one: if it commits from an offset that its
// reader never reached, or writes to a table that such an entry has written to. Its
// messages are kept, but not its acks and commits, and its rows go to a table of their
// own. So the reader does the lost work again, and each table stays in step with the
// offsets that were committed along with it.
//
// In format 1 no append names its offset, so every entry after a gap is held back.
type salvage struct {
	*examination
	format                     int
	entries, missing, heldBack int64

	records []byte                            // of the entry being applied
	owners  map[uint64]*engine.Entity         // by key space, including those of held-back renewals
	aside   map[*engine.Entity]*engine.Entity // for each table, where its held-back rows go
}

// maxOffset is beyond any real offset, and far enough from overflowing.
const maxOffset = 1 << 62

func newSalvage(x *examination, format int) *salvage {
	return &salvage{examination: x, format: format, owners: map[uint64]*engine.Entity{}, aside: map[*engine.Entity]*engine.Entity{}}
}

func (s *salvage) entry(entry op.Entry) error {
	c, apply := s.source.Core(), s.apply
	if entry.Sequence > c.Sequence() {
		s.missing += int64(entry.Sequence - c.Sequence() - 1)
	}
	if entry.Sequence > 0 {
		c.SkipTo(entry.Sequence - 1)
	}
	if s.format == 1 || s.buildsOnLost(entry) {
		s.heldBack, apply = s.heldBack+1, s.holdBack
	}
	s.entries, s.records = s.entries+1, entry.Records
	return c.Replay(entry, apply)
}

func (s *salvage) buildsOnLost(entry op.Entry) (builds bool) {
	moved := map[*topic.Cursor]bool{}
	_ = entry.Each(new(op.Op), func(o *op.Op) bool { // Replay reports what does not parse
		switch n := s.source.ByID(uint64(o.N[0])); {
		case o.Code == op.Commit && n != nil:
			if c := n.Cursor(uint64(o.N[1])); c != nil && !moved[c] {
				moved[c], builds = true, o.N[2]-o.N[3] != c.Committed()
			}
		case o.Code == op.Renew:
			builds = s.aside[n] != nil
		case o.Code == op.Put || o.Code == op.Delete:
			builds = len(s.aside) > 0 && s.aside[s.owner(keys.UintAt(o.S[0], 1))] != nil
		}
		return !builds
	})
	return builds
}

// apply makes one change, as far as what it names is there.
func (s *salvage) apply(o *op.Op) bool {
	switch o.Code {
	case op.Publish, op.Append:
		return s.append(o)
	case op.Declare:
		var d spec.Declaration
		if wire.Decode(o.S[0], d.Layout) != nil {
			return false
		}
		s.declare(uint64(o.N[0]), d)
		return true
	case op.Trim, op.Compact: // the copy does these again, if they are still right without what was lost
		return true
	case op.OpenGroupWindow: // its bits count from a committed offset that may be lost
		return true
	case op.Attempt, op.Settle, op.OpenWindow, op.Defer:
		s.extend(o.N[0], o.N[1]+1)
	case op.Erase:
		s.extend(o.N[0], o.N[1])
	case op.SettleRange:
		s.extend(o.N[0], o.N[2])
	case op.Commit:
		s.extend(o.N[1], o.N[2])
	case op.Put:
		s.ownerOrStandIn(string(o.S[0]), o.S[1])
	default:
	}
	s.source.Apply(o)
	return true
}

// extend notes that a log had reached an offset.
func (s *salvage) extend(logID, end int64) {
	if l := s.source.Log(uint64(logID)); l != nil && end < maxOffset {
		l.Skip(end)
	}
}

// append appends the records that the log does not hold already.
func (s *salvage) append(o *op.Op) bool {
	l, first, records := s.findLog(uint64(o.N[0])), o.FirstOffset(), o.S[0]
	if from, to := o.N[1], o.N[2]; o.Code == op.Publish && 0 <= from && from <= to && to <= int64(len(s.records)) {
		records = s.records[from:to]
	} else if o.Code == op.Publish {
		return false
	}
	if l == nil || first < op.NoOffset || first >= maxOffset {
		return false
	}
	for ; first != op.NoOffset && first < l.Next && len(records) > 0; first++ {
		_, records = segment.Cut(records)
	}
	l.Skip(first)
	first = l.Next
	if l.Append(records, false); o.Code == op.Publish {
		l.Entity().Add(spec.Published, l.Next-first)
	}
	return true
}

// holdBack makes one change of an entry that is held back, if it only adds something.
func (s *salvage) holdBack(o *op.Op) bool {
	switch o.Code {
	case op.Append: // in format 1 it has no place, and the message that it moves is still where it was
		return s.format == 1 || s.append(o)
	case op.Publish, op.Declare, op.Bind, op.Remove, op.EndLayout, op.Erase, op.BindLane:
		return s.apply(o)
	case op.Renew:
		n, space := s.source.ByID(uint64(o.N[0])), uint64(o.N[1])
		s.source.Core().UseID(space)
		if s.owners[space] = n; n != nil && n.Kind() == spec.Table {
			s.tableBeside(n).Renew(s.nextSpareID())
		}
	case op.Put, op.Delete:
		s.holdBackKey(string(o.S[0]), o.S[1], o.Code == op.Put)
	default:
	}
	return true
}

// holdBackKey keeps a row beside its table, and a scheduled message with its destination.
func (s *salvage) holdBackKey(key string, value []byte, put bool) {
	if !keys.InSpace(key) {
		return
	}
	c, kind, timer := s.source.Core(), key[keys.SpaceSize-1], destination.Timer{Key: key, Value: value}
	switch {
	case kind == keys.Row:
		key = table.RowKey(s.tableBeside(s.ownerOrStandIn(key, value)).Space(), key[keys.SpaceSize:])
		if put {
			c.Put(key, bytes.Clone(value))
		} else {
			c.Delete(key)
		}
	case put && kind == keys.Timer && timer.Kind() == destination.Scheduled && timer.Record() != nil:
		n := s.ownerOrStandIn(key, value)
		c.Put(keys.Space(n.Space()).Tail(key[keys.SpaceSize-1:]), bytes.Clone(value))
		n.Add(spec.Published, 1)
	}
}

// owner returns the entity that a key space belongs to, or nil.
func (s *salvage) owner(space uint64) *engine.Entity {
	if s.owners[space] == nil {
		for _, n := range s.source.Entities() {
			s.owners[n.Space()] = n
		}
	}
	if n := s.owners[space]; n != nil && !n.Deleted() {
		return n
	}
	return nil
}

// ownerOrStandIn returns the entity that a key belongs to. If that is lost, and the key
// holds a row or a message, it makes a stand-in.
func (s *salvage) ownerOrStandIn(key string, value []byte) *engine.Entity {
	space := keys.UintAt(key, 1)
	if s.owner(space) == nil {
		s.owners[space] = s.adopt(key, value)
	}
	return s.owners[space]
}

// tableBeside returns the table that takes the held-back rows of another.
func (s *salvage) tableBeside(n *engine.Entity) *engine.Entity {
	switch {
	case s.standIns[n]:
		return n
	case s.aside[n] == nil:
		s.aside[n] = s.standIn(s.nextSpareID(), spec.Table, n.ID(), fmt.Sprintf("the rows that were put in %v after the damage", n))
	}
	return s.aside[n]
}
