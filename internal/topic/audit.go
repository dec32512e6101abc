package topic

import (
	"github.com/millrace/millrace/internal/audit"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/segment"
)

// Audit reads all that t holds. The target is nil for Verify.
func (t *Topic) Audit(a *audit.Audit, target *Topic) error {
	var copied *destination.Destination
	if target != nil {
		copied = &target.Destination
	}
	for i, p := range t.partitions {
		l := p.audit(a)
		if target != nil {
			l.Target = target.Log(i)
		}
		if err := a.Log(l); err != nil {
			return err
		}
	}
	if err := t.AuditTimers(a, nil); err != nil {
		return err
	}
	if err := a.CheckCounts(); err != nil {
		return err
	}
	return t.AuditIDs(a, copied)
}

func (p *Partition) audit(a *audit.Audit) audit.Log {
	s := p.topic.Spec()
	return audit.Log{
		Source: &p.Log,
		Wanted: func(from, to int64) int64 { return to - from },
		Visit: func(offset int64, r segment.Record) error {
			if !p.removals.has(offset) {
				a.Count(r)
			}
			if key := r.Envelope().Key; s.IndexKeys && key != "" && offset >= p.indexedFrom {
				return a.Index(indexKey(s.IndexSpace, key, p.Index(), offset))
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
