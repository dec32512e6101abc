package topic

import (
	"fmt"
	"math"
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/heap"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// Retention moves a partition's Start, which readers see at once. The files follow
// at the next checkpoint.

const (
	// retentionStep is the least time between two passes of retention by age.
	retentionStep = 250 * time.Millisecond

	// searchesAtOnce is how many partitions one pass searches by time, each a read of the disk.
	searchesAtOnce = 16
)

// trim removes the records before start.
func (p *Partition) trim(start int64) {
	p.closeWindows(start)
	p.topic.Core().Entry().Add(op.Trim, int64(p.ID), start)
	p.topic.AddDerived(spec.Removed, start-p.Start)
	p.Start, p.oldest = start, 0
	p.start.Store(start)
	p.Release()
}

func (p *Partition) trimTo(start int64) {
	if start > p.Start {
		p.trim(start)
		if t := p.topic; t.Spec().IndexKeys {
			t.cleanLater(t.Core().Clock().Wall())
		}
	}
}

// readUpTo returns the offset that every reader of p has committed.
func (p *Partition) readUpTo() int64 {
	if len(p.topic.subscriptions) == 0 {
		return p.Start
	}
	read := p.Visible()
	for _, sub := range p.topic.subscriptions {
		read = min(read, sub.cursors[p.Index()].committed)
	}
	return read
}

// removable returns how far age and size may trim p.
func (p *Partition) removable() int64 {
	if p.topic.Spec().KeepUnread {
		return p.readUpTo()
	}
	return p.Visible()
}

// afterCommit is called when a reader has moved on in p.
func (p *Partition) afterCommit() {
	t := p.topic
	if t.Spec().DropRead {
		p.trimTo(p.readUpTo())
	}
	if t.heldBack {
		t.heldBack = false
		t.retainLater()
	}
}

func (t *Topic) retainLater() { t.retention.Set(spec.Later(t.Core().Clock().Wall(), retentionStep)) }

// applyRetention applies every rule of retention.
func (t *Topic) applyRetention(now int64) {
	s, next, searches := t.Spec(), int64(spec.Never), 0
	for _, p := range t.partitions {
		if s.DropRead {
			p.trimTo(p.readUpTo())
		}
		if s.MaxAge == 0 || p.Start == p.Next || t.AwaitsDeclaration() {
			continue
		}
		if spec.Later(p.oldest, s.MaxAge) <= now && p.removable() > p.Start || p.oldest == 0 || p.oldest > now {
			if searches++; searches > searchesAtOnce || !p.trimOlder(now) {
				t.retention.Set(now)
				return
			}
		}
		if due := spec.Later(p.oldest, s.MaxAge); due <= now && s.KeepUnread {
			t.heldBack = true
		} else if p.Start < p.Next {
			next = min(next, max(due, spec.Later(now, retentionStep)))
		}
	}
	t.retention.Set(next)
	if s.MaxBytes > 0 {
		t.trimBytes(s.MaxBytes)
	}
}

// trimOlder removes what has reached MaxAge, as far as it may. It reports whether it has
// finished, or has more to read.
func (p *Partition) trimOlder(now int64) (finished bool) {
	end, young, err := p.findAged(now)
	p.topic.Core().Fail(err)
	p.trimTo(min(end, p.removable()))
	if p.oldest = young; p.Start < end {
		p.oldest = 1 // overdue, but not removable yet
	}
	return p.oldest != 0
}

// misdated is a run of records that were appended while the clock was far ahead.
type misdated struct {
	end      int64
	earliest int64 // of their times; the run must be judged again if the clock comes near it
}

// findAged returns the offset before which the records have reached MaxAge, and when the
// first young record was appended: now if there is none, and zero if it has stopped early
// to bound its reading.
//
// A record that is dated more than MaxAge ahead is as old as the next one that is not. No
// other is judged by those that follow, or one append under a clock set to 1970 would
// empty the topic.
func (p *Partition) findAged(now int64) (end, young int64, err error) {
	cutoff, plausible := now-int64(p.topic.Spec().MaxAge), spec.Later(now, p.topic.Spec().MaxAge)
	if end, err = p.BlockAt(cutoff + 1); err != nil {
		return p.Start, now, err
	}
	end = max(end, p.Start)
	if p.misdated.end <= end || p.misdated.earliest <= plausible || p.misdated.earliest == spec.Never {
		p.misdated = misdated{end, spec.Never}
	}
	young, read := now, 0
	err = p.ScanIntact(p.misdated.end, p.Next, func(offset int64, r segment.Record) bool {
		switch appended := r.Appended(); {
		case appended <= cutoff:
			end = offset + 1
		case appended > plausible:
			p.misdated = misdated{offset + 1, min(p.misdated.earliest, appended)}
		default:
			young = appended
			return false
		}
		if read += len(r); read >= core.BytesAtOnce {
			young = 0
		}
		return young != 0
	})
	return end, young, err
}

// firstRetained returns Start, or where retention would move it if the topic did not
// await its declaration.
func (p *Partition) firstRetained() (int64, error) {
	t := p.topic
	if t.Spec().MaxAge == 0 || !t.AwaitsDeclaration() || t.Core().Options().ReadOnly {
		return p.Start, nil
	}
	end, _, err := p.findAged(t.Core().Clock().Wall())
	return max(p.Start, min(end, p.removable())), err
}

// storedBytes is the size of p as it counts against MaxBytes. The tail is taken to
// compress as the last records did. Before there are any it does not count, so that
// nothing is removed on a guess.
func (p *Partition) storedBytes() int64 {
	size := p.Bytes(p.Start)
	if p.Shape.Codec == segment.Plain || p.Shrunk == 0 && p.topic.Spec().KeepUnread {
		return size
	}
	tail := min(size, p.Unstored())
	return size - tail + int64(float64(tail)*p.Shrunk)
}

// trimBytes removes the oldest records until the topic is within limit, as far as
// it may. It spares the newest record of each partition, unless that has been read.
func (t *Topic) trimBytes(limit int64) {
	var size, unstored int64
	s, hidden := t.Spec(), false
	for _, p := range t.partitions {
		size, unstored, hidden = size+p.storedBytes(), unstored+p.Unstored(), hidden || p.Visible() < p.Next
	}
	if s.Codec != segment.Plain && unstored > s.MaxBytes/16 {
		t.Core().CheckpointSoon()
	}
	var oldest heap.Heap[*Partition]
	for i := 0; i < len(t.partitions) && size > limit; i++ {
		oldest.Set(&heap.Node[*Partition]{Value: t.partitions[i]}, t.partitions[i].firstTime())
	}
	for first := oldest.Min(); first != nil && size > limit; first = oldest.Min() {
		p := first.Value
		x, before, end := p.firstExtent(), p.storedBytes(), p.removable()
		if !s.KeepUnread {
			end = min(end, p.Next-1)
		}
		share := float64(size-limit) * float64(x.End-x.First) / float64(max(x.Bytes, 1))
		end = min(end, x.End, p.Start+int64(math.Ceil(min(share, 1<<53))))
		if end <= p.Start || before == 0 {
			oldest.Remove(first)
			continue
		}
		p.trimTo(end)
		size -= before - p.storedBytes()
		oldest.Set(first, p.firstTime())
	}
	if size > s.MaxBytes && s.KeepUnread {
		t.heldBack = true
	} else if size > limit && hidden {
		t.retainLater()
	}
	t.size, t.added = size, 0
}

// firstTime returns about when p's oldest records were appended. The extents say, unless
// a record that is dated ahead has raised their times. Such a record counts as the oldest.
func (p *Partition) firstTime() int64 {
	at, plausible := p.firstExtent().Latest, spec.Later(p.topic.Core().Clock().Wall(), time.Minute)
	if at > plausible {
		_ = p.Scan(p.Start, p.Next, func(_ int64, r segment.Record) bool { // what cannot be read counts as the oldest too
			at = r.Appended()
			return false
		})
	}
	if at > plausible {
		return 0
	}
	return at
}

func (p *Partition) firstExtent() log.Extent {
	for x := range p.Extents {
		if x.End > p.Start {
			return x
		}
	}
	return log.Extent{}
}

// Admit implements destination.Rules. Only a topic that keeps what is unread refuses,
// after making what room it can, and no publisher waits for it.
func (t *Topic) Admit(total *destination.Total) (mayFit bool, err error) {
	limit, incoming := t.Spec().MaxBytes, total.RecordBytes+t.Count(spec.DelayedBytes)
	if !t.Spec().KeepUnread || limit == 0 {
		return false, nil
	}
	if total.RecordBytes > limit {
		return false, fmt.Errorf("%w: %d bytes can never fit %v, whose MaxBytes is %d", errs.ErrTooLarge, total.RecordBytes, t, limit)
	}
	if t.size+t.added+incoming > limit {
		t.trimBytes(limit - incoming - limit/64) // a little more, so as not to measure for each message
	}
	if t.size+t.added+incoming > limit {
		return false, fmt.Errorf("%w: %v holds about %d unread bytes, with KeepUnread and MaxBytes %d; let its groups catch up, or raise the limit",
			errs.ErrFull, t, t.size, limit)
	}
	return false, nil
}
