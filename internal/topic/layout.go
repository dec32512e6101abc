package topic

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/obsolete"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/op"
	partitioner "github.com/millrace/millrace/internal/partition"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/segment"
)

// A layout is a number of partitions, and so a way in which keys map to them. Each
// partition knows where its records of each former layout end. Taking the layouts in turn
// gives a key's records in order, whichever partitions they are in.

// EndLayout journals that partitions are about to be added.
func (t *Topic) EndLayout() {
	t.Core().Entry().Add(op.EndLayout, int64(t.ID()))
	t.AddDerived(spec.Repartitionings, 1)
	for _, p := range t.partitions {
		if p.Next > max(p.Start, p.layoutEnd(len(t.partitions)-1)) {
			p.layouts = append(p.layouts, stored.LayoutEnd{Partitions: len(t.partitions), End: p.Next})
		}
	}
}

// layoutEnd returns the offset after p's last record of a former layout or any before that.
func (p *Partition) layoutEnd(layout int) int64 {
	later, _ := slices.BinarySearchFunc(p.layouts, layout+1, func(l stored.LayoutEnd, n int) int { return l.Partitions - n })
	if later == 0 {
		return 0
	}
	return p.layouts[later-1].End
}

// layoutAfter returns the next layout that has records, or else the present one.
func (t *Topic) layoutAfter(layout int) int {
	next := len(t.partitions)
	for i := 0; t.Count(spec.Repartitionings) > 0 && i < len(t.partitions); i++ {
		p := t.partitions[i]
		if at := slices.IndexFunc(p.layouts, func(l stored.LayoutEnd) bool { return l.Partitions > layout && l.End > p.Start }); at >= 0 {
			next = min(next, p.layouts[at].Partitions)
		}
	}
	return next
}

// NextInOrder is NextUnread for a reader that takes the layouts in turn. It also returns the
// offset at which that cursor's turn must end.
func (sub *Subscription) NextInOrder() (c *Cursor, end int64) {
	t := sub.topic
	for layout := t.layoutAfter(0); layout < len(t.partitions); layout = t.layoutAfter(layout) {
		for i := range sub.cursors {
			c := sub.cursors[(sub.turn+i)%len(sub.cursors)]
			if end := c.partition.layoutEnd(layout); c.Unread() && c.Offset() < end {
				return c, end
			}
		}
	}
	return sub.NextUnread(), spec.Never
}

// stretch is the records of one layout in one partition.
type stretch struct {
	partition *Partition
	layout    int
	from, to  int64
	number    int64 // of its first offset, when the offsets of all stretches are counted in turn
}

// stretches lists those of the stored records, the oldest layout first. It returns none
// if all are of the present layout.
func (t *Topic) stretches() (all []stretch) {
	var number int64
	for layout := t.layoutAfter(0); layout < len(t.partitions) || len(all) > 0; layout = t.layoutAfter(layout) {
		for _, p := range t.partitions {
			s := stretch{p, layout, max(p.Start, p.layoutEnd(layout-1)), min(p.storedEnd(), p.Visible()), number}
			if layout < len(t.partitions) {
				s.to = min(s.to, p.layoutEnd(layout))
			}
			if s.from < s.to {
				all, number = append(all, s), number+s.to-s.from
			}
		}
		if layout == len(t.partitions) {
			break
		}
	}
	return all
}

// removeMoved is the part of compaction that spans partitions. It removes the records
// that were replaced after their key had moved. It leaves alone a topic in which AppendTo
// has chosen partitions, where each may have keys of its own. It is called without the lock.
func (t *Topic) removeMoved(ctx context.Context, partitions []*Partition) error {
	err := carryOutAll(ctx, partitions) // or their records would be counted twice
	var all []stretch
	if err == nil {
		err = t.View(func() error {
			all = t.stretches()
			for _, s := range all {
				s.partition.compactedTo = max(s.partition.compactedTo, s.to)
			}
			return nil
		})
	}
	scratch := t.Core().NewScratch()
	defer scratch.Discard()
	finder := obsolete.NewFinder(t.Core().Sizes().Compaction, scratch)
	for more := len(all) > 0; more && err == nil; more = finder.NextPass() {
		for i := 0; i < len(all) && err == nil; i++ {
			var byKey bool
			if byKey, err = all[i].showTo(ctx, finder); !byKey {
				return err
			}
		}
	}
	scratch.Discard()
	for i := 0; i < len(all) && err == nil; i++ {
		err = all[i].partition.removeAll(ctx, all[i].offsetsIn(&finder.Found), all[i].to)
	}
	return err
}

// showTo reports whether every record is in the partition that its key maps to.
func (s *stretch) showTo(ctx context.Context, finder *obsolete.Finder) (byKey bool, err error) {
	byKey = true
	err = s.partition.each(ctx, s.from, s.to, func(offset int64, r segment.Record) {
		key := r.Envelope().Key
		byKey = byKey && partitioner.ForKey(key, s.layout) == s.partition.Index()
		finder.See(key, s.number+offset-s.from, false)
	})
	return byKey, err
}

// offsetsIn returns the offsets of the stretch whose numbers are in a set.
func (s *stretch) offsetsIn(numbers *offsets.Set) *offsets.Set {
	found, shift := new(offsets.Set), s.from-s.number
	for n := numbers.NextPresent(s.number); n < s.to-shift; n = numbers.NextPresent(n) {
		end := min(numbers.NextAbsent(n), s.to-shift)
		found.AddRange(n+shift, end+shift)
		n = end
	}
	return found
}
