package queue

import (
	"cmp"
	"errors"
	"slices"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/wire"
	"github.com/millrace/millrace/segment"
)

// ref refers to a message that is unread, in memory or parked, for the work that treats
// those alike: expiry, overflow, browsing and redrive.
type ref struct {
	log      *priorityLog
	offset   int64
	record   segment.Record // without its body and headers, if the message is bare; see load
	body     int64
	message  *message // nil unless it is in memory
	parked   bool
	bare     bool
	justRead bool // the message is in none of the places where one waits
}

func (m *message) ref() ref {
	return ref{log: m.log, offset: m.offset, record: m.record, body: m.body, message: m, bare: m.bare}
}

// size is that of the whole record, or about.
func (r ref) size() int64 {
	if r.bare {
		return int64(len(r.record)) + r.body
	}
	return int64(len(r.record))
}

// load makes the record whole.
func (r *ref) load() error {
	if !r.bare {
		return nil
	}
	whole, err := r.log.readOne(r.offset, nil)
	if err == nil {
		r.record, r.bare = whole, false
	}
	return err
}

// lose settles a message whose record cannot be read back.
func (r ref) lose() {
	r.log.GiveUp(r.offset, r.offset+1)
	r.remove(spec.Damaged)
}

func (r ref) position() position { return position{r.log.Index(), r.offset} }

func (r ref) leased() bool { return r.message != nil && r.message.token != 0 }

// remove takes the message out of its queue for good.
func (r ref) remove(outcome spec.Counter) {
	l, q := r.log, r.log.queue
	q.freeIDIfUnhandled(r.record, outcome)
	switch {
	case r.message != nil:
		r.message.finish(outcome)
		return
	case r.parked:
		key := q.keyOf(r.record)
		if k := q.storedLock(key); k != nil {
			q.unpark(key, k, r.position(), r.record)
			q.saveLock(key, k)
			q.Add(outcome, 1)
			q.endJob(r.record, inLog(r.position()), outcome, tries{})
		}
	default:
		tried := l.tried[r.offset]
		l.settle(r.offset, r.body, outcome)
		q.endJob(r.record, inLog(r.position()), outcome, tried)
		l.passLockOwnedBy(r.offset, r.record)
	}
	q.RoomFreed()
}

// freeIDIfUnhandled lets a message that goes nowhere be published again.
func (q *Queue) freeIDIfUnhandled(r segment.Record, outcome spec.Counter) {
	if outcome == spec.Expired || outcome == spec.Overflowed || outcome == spec.Purged || outcome == spec.Cancelled {
		q.FreeID(r)
	}
}

// refresh finds the message again after others may have changed the queue, and
// reports whether it is still there and not leased.
func (r *ref) refresh() bool {
	l, q := r.log, r.log.queue
	q.CloseWindow()
	if l.isSettled(r.offset) {
		r.message, r.parked = nil, false
		if q.Count(spec.Parked) > 0 {
			_, found, err := q.Core().Keys().Get(q.parkedRow(r.position()))
			q.Core().Fail(err)
			r.parked = found
		}
		return r.parked
	}
	if r.offset < l.cursor.Offset() && (r.message == nil || r.message.log != l || r.message.offset != r.offset) {
		if r.message = l.firstFrom(r.offset); r.message != nil && r.message.offset != r.offset {
			r.message = nil
		}
	}
	return !r.leased()
}

// firstFrom returns the first message in memory at or after an offset, or nil. It searches from
// the nearer end.
func (l *priorityLog) firstFrom(offset int64) *message {
	m := l.oldest
	if m == nil || l.newest.offset < offset {
		return nil
	}
	if offset-m.offset > l.newest.offset-offset {
		for m = l.newest; m.prev != nil && m.prev.offset >= offset; {
			m = m.prev
		}
	}
	for m.offset < offset {
		m = m.next
	}
	return m
}

// refsAtOnce bounds one scan, as core.BytesAtOnce does.
const refsAtOnce = 256

// scanRefs returns the first few messages of l in [from, to), in order, and the offset at
// which the next scan begins. It ends after a damaged block, and returns that as well.
// It takes the messages of an open prefetch window for unread.
func (l *priorityLog) scanRefs(from, to int64) (refs []ref, next int64, err error) {
	return l.scanRefsWith(new(log.Cursor), from, to)
}

// walk is a pass through a log's messages that reads their blocks without the lock.
type walk struct {
	cursor log.Cursor
	reader log.Reader
}

// next is scanRefs that first lets go of the lock, if it has a block to read.
func (w *walk) next(l *priorityLog, from, to int64) (refs []ref, next int64, err error) {
	c := &w.cursor
	if c.MoveTo(l.firstUnread(from)); c.Offset() < to && !c.Loaded() {
		_ = l.Load(c, to, &w.reader) // the scan meets the same error
		if err := l.queue.Usable(); err != nil {
			return nil, from, err
		}
	}
	if c.Loaded() {
		to = min(to, c.Offset()+c.Left())
	}
	return l.scanRefsWith(c, from, to)
}

func (l *priorityLog) firstUnread(from int64) int64 {
	return l.nextUnsettled(max(from, l.cursor.Offset()))
}

func (l *priorityLog) scanRefsWith(c *log.Cursor, from, to int64) (refs []ref, next int64, err error) {
	parked, err := l.parkedIn(from, to, refsAtOnce)
	if len(parked) > 0 {
		to = parked[len(parked)-1].offset + 1 // there may be more
	}
	count, size := 0, 0
	for m := l.firstFrom(from); m != nil && m.offset < to; m = m.next {
		refs = append(refs, m.ref())
		if count, size = count+1, size+int(m.size); m.bare {
			size += l.Shape.BlockBytes / 4 // for loading it
		}
		if count >= refsAtOnce || size >= core.BytesAtOnce {
			to = m.offset + 1
		}
	}
	err = cmp.Or(err, l.ScanWith(c, l.firstUnread(from), to, func(offset int64, r segment.Record) bool {
		if !l.isSettled(offset) {
			refs = append(refs, ref{log: l, offset: offset, record: r, body: int64(len(r.Body()))})
		}
		count, size = count+1, size+len(r)
		if count >= refsAtOnce || size >= core.BytesAtOnce {
			to = offset + 1
		}
		return offset+1 < to
	}))
	if damage, ok := errors.AsType[*log.Damage](err); ok {
		to = min(to, damage.End)
		if l.nextUnsettled(damage.First) >= damage.End {
			err = nil
		}
	}
	for _, r := range parked {
		if r.offset < to {
			refs = append(refs, r)
		}
	}
	slices.SortFunc(refs, func(a, b ref) int { return cmp.Compare(a.offset, b.offset) })
	return refs, to, err
}

// parkedIn returns the first few parked messages of l in [from, to).
func (l *priorityLog) parkedIn(from, to int64, limit int) (refs []ref, err error) {
	q := l.queue
	from = max(from, l.parkedFrom)
	if q.Count(spec.Parked) == 0 || from >= to || l.parked == 0 && l.isSpare() && q.Writable() == nil {
		return nil, nil
	}
	rows, _, err := store.Page(q.Core().Keys(), q.parkedRow(position{l.Index(), from}), q.parkedRow(position{l.Index(), to}), limit)
	for _, row := range rows {
		r := destination.WholeRecord(row.Value)
		if r == nil {
			return nil, wire.ErrMalformed
		}
		refs = append(refs, ref{log: l, offset: keys.LastInt(row.Key), record: r, body: int64(len(r.Body())), parked: true})
	}
	// A follower's messages are parked by replayed keys, which would not lower the bound again.
	if err == nil && from == l.parkedFrom && q.Writable() == nil {
		l.parkedFrom = to
		if len(refs) > 0 {
			l.parkedFrom = refs[0].offset
		}
	}
	return refs, err
}
