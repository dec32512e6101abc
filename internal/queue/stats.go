package queue

import (
	"slices"

	"github.com/millrace/millrace/internal/backlog"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/topic"
)

// Stats fills in what is particular to a queue, and adds to the counts what its prefetch
// window has yet to journal. Detail may read a block for each log.
func (q *Queue) Stats(s *spec.Stats, detail bool) {
	if w := q.window.Load(); w != nil {
		w.Lock()
		taken, acked := int64(w.Taken), w.acked()
		w.Unlock()
		s.Counts[spec.Length] -= acked.Count
		s.Counts[spec.Bytes] -= acked.Bytes
		s.Counts[spec.Acked] += acked.Count
		s.Counts[spec.Delivered] += taken
		s.Ready, s.InFlight = -taken, taken-acked.Count
	}
	if detail {
		s.Partitions = q.source.AppendStats(s.Partitions, func(*topic.Cursor, *spec.PartitionStats) {})
	}
	q.Backlog.Stats(s, detail, q.lent)
}

// lent returns what the queue's window has handed out, in order, and leaves that open.
func (q *Queue) lent() []backlog.Lent {
	w := q.window.Load()
	if w == nil {
		return nil
	}
	w.Lock()
	defer w.Unlock()
	all := make([]backlog.Lent, w.Taken)
	for i := range all {
		all[i].Log, all[i].Offset = w.at(i)
		all[i].AckedAt = w.ackedAt[i]
	}
	for _, f := range w.inFlight {
		all[f.index].Record = f.record
	}
	return all
}

// findLent returns the message at an offset of l, or nil if it is not among those.
func findLent(all []backlog.Lent, l *backlog.Log, offset int64) *backlog.Lent {
	if i := slices.IndexFunc(all, func(m backlog.Lent) bool { return m.Log == l && m.Offset == offset }); i >= 0 {
		return &all[i]
	}
	return nil
}
