package queue

import (
	"slices"

	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/segment"
)

// sparseSegment is a segment in which few messages are unsettled.
type sparseSegment struct {
	log.Segment
	survivors []int64
}

// findSparse lists the segments that the cursor has left well behind, and that a
// few messages keep from being deleted. It is called as a checkpoint begins, so
// the rest are durably settled by the time it ends.
func (l *priorityLog) findSparse() (sparse []sparseSegment) {
	m, all := l.oldest, l.Segments()
	for i := 0; m != nil && i < len(all); i++ {
		if at := l.cursor.Offset(); at < l.Next && (i+1 == len(all) || at < all[i+1].End) {
			break
		}
		s, size := sparseSegment{Segment: all[i]}, 0
		for ; m != nil && m.offset < s.End; m = m.next {
			s.survivors, size = append(s.survivors, m.offset), size+len(m.record)
		}
		if size > 0 && s.Bytes >= max(16*int64(size), l.Shape.SegmentBytes/32) && !s.Inline {
			sparse = append(sparse, s)
		}
	}
	return sparse
}

// AfterCheckpoint implements core.Owner. It copies each sparse segment down to its survivors.
func (q *Queue) AfterCheckpoint() {
	for _, l := range q.logs {
		for _, s := range l.sparse {
			if q.Writable() != nil || !slices.Contains(l.Segments(), s.Segment) || l.nextUnsettled(s.First) >= s.End {
				continue
			}
			// If it cannot be copied it stays as it is.
			_ = l.Rewrite([]log.Segment{s.Segment}, func(offset int64, _ segment.Record) bool {
				_, found := slices.BinarySearch(s.survivors, offset)
				return found
			}, nil)
		}
		l.sparse = nil
	}
}
