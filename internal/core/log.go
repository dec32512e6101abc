package core

import (
	"fmt"

	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/internal/wire"
	"github.com/millrace/millrace/segment"
)

// Log is a log whose appends are journalled, and shown to readers once they are as
// durable as its entity asks: a topic's partition, or one of a queue's logs.
type Log struct {
	log.Log
	entity *Entity
	owner  LogOwner
	index  int

	visible   int64 // readers see the offsets before this one
	inEntry   bool  // the current entry appends to it
	published bool  // some of that is from a publisher, who waits until it is shown
	hide      bool  // that is not to be shown before a flush
	hidden    bool  // it is on the flusher's list

	run run
}

// LogOwner is the partition or queue log that embeds a Log.
type LogOwner interface {
	// Added counts and indexes the records that have been appended from an offset on.
	Added(first int64, records []byte)

	// Shown wakes the readers of records that have become visible.
	Shown()

	// PlanCheckpoint returns the log's part of a checkpoint.
	PlanCheckpoint() *log.Change

	String() string
}

// run is adjacent records of a batch that have yet to be appended.
type run struct{ from, to, records int }

// LogID is the ID of an entity's log with an index.
func LogID(entity uint64, index int) uint64 { return entity<<16 | uint64(uint16(index)) }

// SplitLogID reverses LogID.
func SplitLogID(id uint64) (entity uint64, index int) { return id >> 16, int(id & 0xFFFF) }

// Init readies an entity's log, with the segments that the last checkpoint gave it.
func (l *Log) Init(n *Entity, index int, owner LogOwner, shape log.Shape) {
	l.Log, l.entity, l.index, l.owner = n.core.disk.NewLog(LogID(n.id, index), shape), n, index, owner
}

// Shape is how the logs of n are cut up and stored, unless their owner knows better.
func (n *Entity) Shape() log.Shape {
	s := &n.core.sizes
	return log.Shape{BlockBytes: int(min(s.Block, s.Segment)), SegmentBytes: s.Segment, Codec: n.spec.Codec}
}

// Entity is what the log belongs to.
func (l *Log) Entity() *Entity { return l.entity }

// Index tells the log from the others of its entity.
func (l *Log) Index() int { return l.index }

// Visible is the offset before which readers may see the records.
func (l *Log) Visible() int64 { return l.visible }

func (l *Log) String() string { return l.owner.String() }

// Publish appends a run of the entry's records.
func (l *Log) Publish(from, to int) {
	entity, first := l.entity, l.Next
	n := &entity.core.entry
	records := n.records[from:to]
	n.Add4(op.Publish, int64(l.ID), int64(from), int64(to), first)
	l.joinEntry()
	switch o := &n.origin; {
	case len(records) >= l.Shape.BlockBytes/2:
		for _, block := range n.lastingCopy(from, to, l.Shape.BlockBytes) {
			l.Adopt(block)
		}
	case o.log == nil || o.from != from || o.to != to || o.log.Next != o.next || o.log == l:
		l.copy(records)
		o.log, o.from, o.to, o.first, o.next = l, from, to, first, l.Next
	case !l.Alias(&o.log.Log, o.first, records):
		l.copy(records)
	}
	l.owner.Added(first, records)
	l.published = true
	entity.counts[spec.Published] += l.Next - first
}

// End is the offset that the next record will get, after those of an unfinished run.
func (l *Log) End() int64 { return l.Next + int64(l.run.records) }

// ExtendRun is Publish for one record, which is held back so that adjacent ones make one
// operation. If it reports a first record, the caller must call EndRun before committing.
func (l *Log) ExtendRun(from, to int) (first bool) {
	first = l.run.records == 0
	if !first && l.run.to != from {
		l.EndRun()
	}
	if l.run.records == 0 {
		l.run.from = from
	}
	l.run.to, l.run.records = to, l.run.records+1
	return first
}

// EndRun appends the records that ExtendRun has held back.
func (l *Log) EndRun() {
	if l.run.records > 0 {
		l.Publish(l.run.from, l.run.to)
		l.run.records = 0
	}
}

// Append appends records that are moving from elsewhere in the broker. With hide, they
// are not shown before a flush.
func (l *Log) Append(records []byte, hide bool) {
	n, first := &l.entity.core.entry, l.Next
	n.Add(op.Append, int64(l.ID), first)
	n.Bytes(records)
	l.joinEntry()
	l.copy(records)
	l.owner.Added(first, records)
	l.hide = l.hide || hide
}

// Apply replays a Publish or an Append, and reports whether it made sense.
func (l *Log) Apply(o *op.Op) bool {
	from, to := o.N[1], o.N[2]
	switch first := o.FirstOffset(); {
	case first != l.Next && first != op.NoOffset:
		return false
	case o.Code == op.Append:
		l.Append(o.S[0], false)
	case 0 <= from && from <= to && to <= int64(len(l.entity.core.entry.records)):
		l.Publish(int(from), int(to))
	default:
		return false
	}
	return true
}

// joinEntry notes that the current entry appends to l.
func (l *Log) joinEntry() {
	if n := &l.entity.core.entry; !l.inEntry {
		// Nothing is shown ahead of an earlier record that is still hidden.
		l.inEntry, l.hide, n.appended = true, l.visible < l.Next, append(n.appended, l)
		l.entity.Touch()
	}
}

func (l *Log) copy(records []byte) {
	for len(records) > 0 {
		var r segment.Record
		r, records = segment.Cut(records)
		l.Log.Append(r)
	}
}

// Show lets readers see up to end.
func (l *Log) Show(end int64) {
	l.visible = max(l.visible, end)
	l.owner.Shown()
}

// Release frees what lies before Start: memory now, and files soon.
func (l *Log) Release() {
	if l.Start == l.Next && l.entity.core.crowd() > 0 { // the open chunks of so many would fill the memory
		l.Seal()
	}
	l.Forget(l.Start)
	if stored := l.Segments(); len(stored) > 0 && stored[0].End <= l.Start {
		l.FreeFilesSoon()
	}
	l.entity.Touch()
}

// FreeFilesSoon says that a checkpoint would delete some of the log's files.
func (l *Log) FreeFilesSoon() { l.entity.core.budget.freesFiles = true }

// GiveUp notes that the entry goes on to drop or skip offsets which this copy of the
// log cannot read. Another copy may still have them, so a follower refuses the entry.
// A replicated leader stops instead, so that one of those copies takes over.
func (l *Log) GiveUp(from, to int64) {
	c := l.entity.core
	if c.config.Replicated {
		c.Fail(fmt.Errorf("offsets %d to %d of %v: %w", from, to-1, l, segment.ErrCorrupt))
	}
	for _, f := range c.feeds {
		f.interrupt()
	}
	c.entry.Add(op.Damage, int64(l.ID), from, to)
}

func (l *Log) plan() *log.Change {
	if l.entity.deleted {
		return l.Plan(l.Next, func(log.Extent) bool { return true })
	}
	return l.owner.PlanCheckpoint()
}

// NearEnd reports whether a reader at an offset will soon reach the end, so that what is
// written now is worth keeping in the page cache.
func (l *Log) NearEnd(offset int64) bool {
	const segments = 4
	stored := l.Segments()
	return len(stored) <= segments || offset >= stored[len(stored)-segments].First
}

// State returns this package's part of what a checkpoint stores of the log.
func (l *Log) State() stored.LogState {
	return stored.LogState{Index: l.index, Offsets: wire.Encode(l.Layout)}
}

// Restore reverses State.
func (l *Log) Restore(s *stored.LogState) error {
	if wire.Decode(s.Offsets, l.Layout) != nil || l.Start < 0 || l.Start > l.Next {
		return wire.ErrMalformed
	}
	return nil
}
