package topic

import (
	"cmp"
	"hash/maphash"

	"github.com/millrace/millrace/internal/audit"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/segment"
)

// Audit reads all that t holds. The target is nil for Verify.
func (t *Topic) Audit(a *audit.Audit, target *Topic) error {
	var copied *destination.Destination
	if target != nil {
		copied = &target.Destination
	}
	var indexed indexSum
	for i, p := range t.partitions {
		l := p.audit(a, &indexed)
		if target != nil {
			l.Target = target.Log(i)
		}
		if err := a.Log(l); err != nil {
			return err
		}
	}
	if err := t.checkIndex(a, indexed); err != nil {
		return err
	}
	if err := t.AuditTimers(a, nil); err != nil {
		return err
	}
	if err := a.CheckCounts(); err != nil {
		return err
	}
	return t.AuditIDs(a, copied)
}

// indexSum stands for a set of the key index's entries, whatever their order. Comparing two takes one
// scan of the index, in place of a look-up for each record.
type indexSum struct {
	count int64
	sum   uint64
}

var sumSeed = maphash.MakeSeed()

func (s *indexSum) add(entry []byte) {
	s.count, s.sum = s.count+1, s.sum+maphash.Bytes(sumSeed, entry)
}

// checkIndex compares the key index with what the records call for. Entries to spare do no harm.
func (t *Topic) checkIndex(a *audit.Audit, want indexSum) error {
	if want.count == 0 || a.Explained() {
		return nil
	}
	var got indexSum
	var stopped error
	from, to := keys.In(t.Spec().IndexSpace, keys.Index).Range()
	err := t.Core().Keys().Scan(from, to, func(entry, _ []byte) bool {
		if i := keys.UintAt(entry, len(entry)-16); i < uint64(len(t.partitions)) && keys.LastInt(entry) >= t.partitions[i].Start {
			if got.add(entry); got.count%(1<<16) == 0 {
				stopped = a.Advance(0)
			}
		}
		return stopped == nil
	})
	if err = cmp.Or(stopped, err); err == nil && got.count <= want.count && got != want {
		a.Note(audit.About(t.Entity, "its key index names %d records, and misses some of the %d that it holds", got.count, want.count))
	}
	return err
}

func (p *Partition) audit(a *audit.Audit, indexed *indexSum) audit.Log {
	s := p.topic.Spec()
	entry := keys.In(s.IndexSpace, keys.Index)
	return audit.Log{
		Source: &p.Log,
		Wanted: func(from, to int64) int64 { return to - from },
		Visit: func(offset int64, r segment.Record) error {
			if !p.removals.has(offset) {
				a.Count(r)
			}
			if key := r.Envelope().Key; s.IndexKeys && key != "" && offset >= p.indexedFrom {
				entry = entry[:keys.SpaceSize].Text(key).Int(int64(p.Index())).Int(offset)
				if indexed.add(entry); a.Target != nil {
					a.Keep(entry.String(), nil)
				}
			}
			return nil
		},
		Lose: func(problem *audit.Problem, from, to int64) {
			problem.Partition, problem.First, problem.End = p.Index(), from, to
			if s.Compact {
				problem.Uncertain = true
				problem.Detail += "; compaction may have removed some, and keys may have their older values again"
			}
		},
	}
}

// Audit checks that no committed offset lies outside its partition. The target is nil
// for Verify.
func (s *Subscriber) Audit(a *audit.Audit, target *Subscriber) {
	for c := range s.Cursors {
		if p := c.partition; !c.inPartition() && !p.topic.Deleted() {
			a.Note(audit.Doubt(s.reader, "it has committed offset %d of %v, which ends at %d", c.committed, p, p.Next))
		}
	}
	if target == nil {
		return
	}
	for c := range target.Cursors {
		c.committed = min(max(c.committed, 0), c.partition.Next)
	}
}

func (c *Cursor) inPartition() bool { return 0 <= c.committed && c.committed <= c.partition.Next }
