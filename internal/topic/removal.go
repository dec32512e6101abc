package topic

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/segment"
)

// removal is offsets whose records are gone for readers, and have yet to leave a
// partition's segments. Checkpoints store it until it has been carried out, and carrying
// it out again does no harm.
type removal struct {
	stored.Removal
	offsets *offsets.Set
}

// removals is a list of them, oldest first. Neither it nor they are ever changed in
// place, so a Reader uses its copy without the lock.
type removals []*removal

func (all removals) has(offset int64) bool {
	return slices.ContainsFunc(all, func(r *removal) bool { return r.offsets.Has(offset) })
}

func parseRemoval(stored stored.Removal) (r *removal, ok bool) {
	set, err := offsets.Parse(stored.Offsets)
	return &removal{stored, &set}, err == nil
}

// remove journals a removal by compaction or erasure, and has the cleaner carry it out unless the
// caller does.
func (p *Partition) remove(code op.Code, r *removal) {
	p.closeWindows(p.Next)
	t, count := p.topic, r.offsets.Count(p.Start, p.Next)
	t.Core().Entry().Add(code, int64(p.ID), r.Examined)
	t.Core().Entry().Bytes(r.Offsets)
	if t.forgetNewest(); code == op.Erase {
		t.AddDerived(spec.Erased, count)
		t.erasures.Add(1)
	} else {
		t.AddDerived(spec.Compacted, count)
		p.compactedTo = max(p.compactedTo, r.Examined)
	}
	p.addRemoval(r)
}

func (p *Partition) addRemoval(r *removal) {
	p.removals = append(slices.Clip(p.removals), r)
	p.topic.cleaner.add(p.topic)
}

// storedEnd is the offset at which p's segments end.
func (p *Partition) storedEnd() int64 {
	if stored := p.Segments(); len(stored) > 0 {
		return stored[len(stored)-1].End
	}
	return p.Start
}

// carryOutRemovals rewrites segments until no removal is left. The caller holds the
// cleaner's lock, and not the broker's.
func (p *Partition) carryOutRemovals(ctx context.Context) error {
	t, c := p.topic, p.topic.Core()
	for {
		var r *removal
		err := t.View(func() error {
			if len(p.removals) == 0 {
				return nil
			}
			// The decision must be durable first, or power loss could leave this copy
			// with holes that the journal knows nothing of.
			if r = p.removals[0]; p.storedEnd() < r.Examined {
				return c.AwaitCheckpoint(ctx)
			}
			return c.AwaitFlush(ctx, c.Head())
		})
		if r == nil || err != nil {
			return err
		}
		for at, done := int64(0), false; !done; {
			if err := cmp.Or(ctx.Err(), t.BetweenCheckpoints(func() (err error) {
				at, done, err = p.rewriteFrom(at, r)
				return err
			})); err != nil {
				return err
			}
		}
	}
}

// rewriteFrom carries out the next part of the oldest removal, and returns the offset at
// which to go on. When nothing is left, it forgets the removal.
func (p *Partition) rewriteFrom(from int64, r *removal) (next int64, done bool, err error) {
	segments := p.segmentsAround(r.offsets.NextPresent(from))
	if len(segments) == 0 {
		p.removals = slices.Clone(p.removals[1:])
		for _, sub := range p.topic.subscriptions {
			sub.cursors[p.Index()].Unload() // its block may be from before
		}
		p.topic.Touch()
		return 0, true, nil
	}
	gone := unindexing{space: p.topic.Spec().IndexSpace, partition: p.Index()}
	err = p.Rewrite(segments, math.MaxInt64, func(offset int64, record segment.Record) bool {
		keep := !r.offsets.Has(offset)
		if gone.space != 0 {
			gone.see(offset, record, keep)
		}
		return keep
	}, gone.writeTo)
	return segments[len(segments)-1].End, false, cmp.Or(p.topic.Usable(), err)
}

// segmentsAround returns the first segment that ends after an offset, with as many
// neighbours as make one segment, so that small ones are merged.
func (p *Partition) segmentsAround(offset int64) []log.Segment {
	all, full := p.Segments(), p.SegmentTarget()
	i := slices.IndexFunc(all, func(s log.Segment) bool { return s.End > offset })
	if i < 0 {
		return nil
	}
	j, size := i+1, all[i].Bytes
	for ; j < len(all) && size+all[j].Bytes <= full; j++ {
		size += all[j].Bytes
	}
	for ; i > 0 && all[i-1].Bytes < full/4 && size < full*3/2; i-- {
		size += all[i-1].Bytes
	}
	return slices.Clone(all[i:j])
}
