package queue

import (
	"time"

	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/topic"
	"github.com/millrace/millrace/segment"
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
	s.Ready, s.InFlight = q.ready().Count-taken, q.leased.Count+int64(len(window.inFlight))
	s.Deferred, s.AwaitingRoom = q.deferred.Count, int64(q.letters.Len())
	if !detail {
		return
	}
	s.Paused, s.Busiest = q.Paused(), q.busiest()
	s.Partitions = q.source.Stats(func(*topic.Cursor, *spec.PartitionStats) {})
	oldest := int64(spec.Never)
	for i, l := range q.logs {
		if oldest = min(oldest, l.oldestTime(&window, true)); i%logsAtOnce == logsAtOnce-1 {
			_ = q.Core().Unlocked(func() {}) // the caller's own unlocking reports a failure
			window = q.windowProgress()
		}
	}
	if oldest != spec.Never {
		s.Oldest = time.Unix(0, oldest)
	}
}

// logsAtOnce is how many logs Stats may read a block of before it lets others have the lock.
const logsAtOnce = 128

// oldestTime returns when the log's oldest message that is ready, or if so asked in flight, became
// ready, or spec.Never. It is a statistic, so it leaves out what cannot be read.
func (l *priorityLog) oldestTime(window *progress, inFlight bool) int64 {
	oldest, from := int64(spec.Never), l.Start
	if parked, _ := l.parkedIn(0, l.Next, 1); len(parked) > 0 {
		oldest = parked[0].record.Appended()
	}
	m := l.oldest
	for m != nil && (l.deferred[m.offset] != nil || m.token != 0 && !inFlight) {
		m, from = m.next, l.nextUnsettled(m.offset+1)
	}
	switch {
	case m != nil:
		return min(oldest, m.record.Appended())
	case window.log == l && len(window.inFlight) > 0:
		return min(oldest, window.inFlight[0].record.Appended())
	case window.log == l:
		from = l.nextUnsettled(window.end)
	}
	for l.deferred[from] != nil {
		from = l.nextUnsettled(from + 1)
	}
	if l.headAt != from+1 {
		_ = l.Scan(from, l.Next, func(_ int64, r segment.Record) bool {
			l.headAt, l.headTime = from+1, r.Appended()
			return false
		})
	}
	if l.headAt == from+1 {
		return min(oldest, l.headTime)
	}
	return oldest
}
