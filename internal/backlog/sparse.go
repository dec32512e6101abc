package backlog

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/segment"
)

// sparseSegment is a segment in which few messages are unsettled.
type sparseSegment struct {
	log.Segment
	settled *offsets.Set // from start on
	start   int64
	count   int64 // of the others
	atMost  int64 // their bytes
}

// manyInMemory is how many messages findSparse goes through for their sizes.
const manyInMemory = 64 << 10

// findSparse lists the segments that are worth copying down: those that the consumers have left well
// behind, and that a few messages keep from being deleted. When the disk is full it is any that is
// half settled. It is called as a checkpoint begins, so those are durably settled by the time it ends.
func (l *Log) findSparse() (sparse []sparseSegment) {
	m, all, b := l.oldest, l.Segments(), l.backlog
	if l.inMemory > manyInMemory {
		m = nil
	}
	reached := l.cursor.Offset()
	if b.Writable() != nil { // a follower reads nothing
		reached = max(l.Start, l.settledEnd)
	}
	maps.DeleteFunc(l.copiedDown, func(first, _ int64) bool { return len(all) == 0 || first < all[0].First })
	for i := 0; i < len(all) && all[i].First < max(l.Start, l.settledEnd); i++ {
		s := sparseSegment{Segment: all[i], start: max(all[i].First, l.Start)}
		s.count = s.End - s.start - l.settled.Count(s.start, s.End)
		unread, live := s.count, int64(0)
		for ; m != nil && m.offset < s.End; m = m.next {
			unread, live = unread-1, live+m.Size+segment.BlockHeaderSize
		}
		if s.atMost = live; unread > 0 { // they count as average
			live += int64(float64(s.Bytes) * float64(unread) / float64(cmp.Or(l.copiedDown[s.First], s.End-s.First)))
			s.atMost = s.Bytes
		}
		behind := reached >= l.Next || i+1 < len(all) && reached >= all[i+1].End
		switch {
		case s.count == 0 || s.Inline || s.Bytes < max(2*live, l.SegmentTarget()/32):
		case b.Core().Reclaiming() || behind && s.Bytes >= 16*live:
			s.settled = l.settled.Slice(s.start, s.End)
			sparse = append(sparse, s)
		default:
			b.noteWasteful()
		}
	}
	return sparse
}

func (b *Backlog) noteWasteful() {
	if b.common.wasteful == nil {
		b.common.wasteful = map[*Backlog]bool{}
	}
	b.common.wasteful[b] = true
}

// TouchWasteful has the next checkpoint look at the queues that may have segments to copy down.
func (s *Common) TouchWasteful() {
	for _, b := range slices.SortedFunc(maps.Keys(s.wasteful), func(a, b *Backlog) int { return cmp.Compare(a.ID(), b.ID()) }) {
		b.Touch()
	}
	clear(s.wasteful)
}

// AfterCheckpoint implements core.Owner.
func (b *Backlog) AfterCheckpoint() {
	if b.Writable() == nil {
		b.unbindEmpty()
	}
	for _, l := range b.logs {
		if l.cursor.Loaded() { // its block may have been in the tail
			b.common.cacheBlock(l)
		}
		for _, s := range l.sparse {
			if b.Usable() == nil && slices.Contains(l.Segments(), s.Segment) && l.nextUnsettled(s.First) < s.End {
				l.copyDown(s)
			}
		}
		l.sparse = nil
	}
}

// copyDown replaces a segment with its unsettled messages. If it cannot, the segment stays as it is.
func (l *Log) copyDown(s sparseSegment) {
	if l.Rewrite([]log.Segment{s.Segment}, s.atMost, s.keeps, nil) != nil {
		l.backlog.noteWasteful()
		return
	}
	if l.copiedDown == nil {
		l.copiedDown = map[int64]int64{}
	}
	l.copiedDown[s.First] = s.count
}

// Scrub takes the settled messages out of the queue's segments. It takes the lock.
func (b *Backlog) Scrub(ctx context.Context) error {
	var logs []*Log
	err := b.View(func() error {
		b.unbindEmpty()
		logs = b.logs
		return nil
	})
	for i := 0; i < len(logs) && err == nil; i++ {
		l := logs[i]
		err = l.ScrubSegments(ctx, func(s log.Segment) func(int64, segment.Record) bool {
			if s.First >= l.Start && l.settled.Count(s.First, s.End) == 0 {
				return nil
			}
			return (&sparseSegment{start: l.Start, settled: l.settled.Slice(s.First, s.End)}).keeps
		})
	}
	return err
}

func (s *sparseSegment) keeps(offset int64, _ segment.Record) bool {
	return offset >= s.start && !s.settled.Has(offset)
}
