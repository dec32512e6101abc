package topic

import (
	"slices"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/internal/wire"
)

// Logs implements core.Owner.
func (t *Topic) Logs(yield func(*core.Log) bool) {
	for _, p := range t.partitions {
		if !yield(&p.Log) {
			return
		}
	}
}

// Log returns a partition's log, or nil.
func (t *Topic) Log(index int) *core.Log {
	if index >= len(t.partitions) {
		return nil
	}
	return &t.partitions[index].Log
}

// PlanCheckpoint implements core.LogOwner.
func (p *Partition) PlanCheckpoint() *log.Change {
	c := p.Plan(p.Start, func(e log.Extent) bool { return e.End <= p.Start })
	c.ReadSoon = slices.ContainsFunc(p.topic.subscriptions, func(sub *Subscription) bool { return p.NearEnd(sub.cursors[p.Index()].committed) })
	return c
}

// AfterCheckpoint implements core.Owner. Only now is it known how well the latest
// records compress.
func (t *Topic) AfterCheckpoint() {
	if limit := t.Spec().MaxBytes; limit > 0 && t.Writable() == nil {
		t.trimBytes(limit)
	}
}

// Save implements core.Owner.
func (t *Topic) Save(s *stored.State) {
	t.Destination.Save(s)
	for _, p := range t.partitions {
		saved := p.State()
		p.layouts = slices.DeleteFunc(p.layouts, func(l stored.LayoutEnd) bool { return l.End <= p.Start })
		saved.IndexedFrom, saved.Layouts = p.indexedFrom, slices.Clone(p.layouts)
		s.Logs = append(s.Logs, saved)
		for _, r := range p.removals {
			s.Removals = append(s.Removals, r.Removal)
		}
	}
}

// Restore reverses Save.
func (t *Topic) Restore(s *stored.State) error {
	t.Destination.Restore(s)
	for i := range s.Logs {
		saved := &s.Logs[i]
		if t.CheckPartition(saved.Index) != nil || t.partitions[saved.Index].Restore(saved) != nil {
			return wire.ErrMalformed
		}
		if slices.ContainsFunc(saved.Layouts, func(l stored.LayoutEnd) bool { return l.Partitions < 1 }) {
			return wire.ErrMalformed
		}
		p := t.partitions[saved.Index]
		p.indexedFrom, p.layouts = saved.IndexedFrom, slices.Clone(saved.Layouts)
		p.start.Store(p.Start)
	}
	for _, saved := range s.Removals {
		r, ok := parseRemoval(saved)
		if !ok || t.CheckPartition(saved.Partition) != nil {
			return wire.ErrMalformed
		}
		t.partitions[saved.Partition].addRemoval(r)
	}
	return nil
}

// Resume starts the background work of a topic that has just been recovered.
func (t *Topic) Resume() {
	t.reopened = true
	t.Destination.Resume()
}

// Apply replays an operation on the topic or on one of its partitions, and reports
// whether it made sense.
func (t *Topic) Apply(o *op.Op) bool {
	id, onLog := o.Log()
	if o.Code == op.EndLayout {
		t.EndLayout()
		return true
	} else if !onLog {
		return t.Destination.Apply(o)
	}
	_, index := core.SplitLogID(id)
	switch p, offset := t.partitions[index], o.N[1]; {
	case o.Code == op.Trim && p.Start <= offset && offset <= p.Next:
		p.trim(offset)
	case (o.Code == op.Compact || o.Code == op.Erase) && offset <= p.Next:
		r, ok := parseRemoval(stored.Removal{Partition: index, Examined: offset, Offsets: slices.Clone(o.S[0])})
		if ok {
			p.remove(o.Code, r)
		}
		return ok
	default:
		return false
	}
	return true
}
