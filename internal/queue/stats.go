package queue

import (
	"github.com/millrace/millrace/internal/backlog"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/topic"
)

// Stats fills in what is particular to a queue, and adds to the counts what its prefetch
// window has yet to journal. Detail may read a block for each log.
func (q *Queue) Stats(s *spec.Stats, detail bool) {
	window := q.windowProgress()
	taken := window.end - window.first
	s.Counts[spec.Length] -= window.acked.Count
	s.Counts[spec.Bytes] -= window.acked.Bytes
	s.Counts[spec.Acked] += window.acked.Count
	s.Counts[spec.Delivered] += taken
	s.Ready, s.InFlight = -taken, int64(len(window.inFlight))
	if detail {
		s.Partitions = q.source.AppendStats(s.Partitions, func(*topic.Cursor, *spec.PartitionStats) {})
	}
	q.Backlog.Stats(s, detail, q.lent)
}

func (q *Queue) lent() backlog.Lent {
	window := q.windowProgress()
	lent := backlog.Lent{Log: window.log, End: window.end}
	if len(window.inFlight) > 0 {
		lent.Oldest = window.inFlight[0].record.Appended()
	}
	return lent
}
