package topic

import (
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
	walk := func(indexed *audit.Sum) (err error) {
		for i := 0; i < len(t.partitions) && err == nil; i++ {
			l := t.partitions[i].audit(a, indexed)
			if target != nil {
				l.Target = target.Log(i)
			}
			err = a.Log(l)
		}
		return err
	}
	if err := a.CheckKeyIndex(func(entry []byte) bool { return t.isTrimmed(positionIn(entry)) }, walk); err != nil {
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

func (p *Partition) audit(a *audit.Audit, indexed *audit.Sum) audit.Log {
	s := p.topic.Spec()
	entry := keys.In(s.IndexSpace, keys.Index)
	return audit.Log{
		Source: &p.Log,
		Wanted: func(from, to int64) int64 { return to - from },
		Visit: func(offset int64, r segment.Record) error {
			if !p.removals.has(offset) {
				a.Count(r)
			}
			if key := r.Key(); indexed != nil && s.IndexKeys && key != "" && offset >= p.indexedFrom {
				entry = entry[:keys.SpaceSize].Text(key).Int(int64(p.Index())).Int(offset)
				if indexed.Add(entry); a.Target != nil {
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
