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
	log     *priorityLog
	offset  int64
	record  segment.Record
	message *message // nil unless it is in memory
	parked  bool
}

func (m *message) ref() ref { return ref{log: m.log, offset: m.offset, record: m.record, message: m} }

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
		}
	default:
		l.settle(r.offset, int64(len(r.record.Body())), outcome)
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
		for r.message = l.newest; r.message != nil && r.message.offset != r.offset; {
			r.message = r.message.prev
		}
	}
	return !r.leased()
}

// refsAtOnce bounds one scan, as core.BytesAtOnce does.
const refsAtOnce = 512

// scanRefs returns the first few messages of l in [from, to), in order, and the offset at
// which the next scan begins. It ends after a damaged block, and returns that as well.
// It takes the messages of an open prefetch window for unread.
func (l *priorityLog) scanRefs(from, to int64) (refs []ref, next int64, err error) {
	parked, err := l.parkedIn(from, to, refsAtOnce)
	if len(parked) > 0 {
		to = parked[len(parked)-1].offset + 1 // there may be more
	}
	for m := l.oldest; m != nil && m.offset < to; m = m.next {
		if m.offset >= from {
			refs = append(refs, m.ref())
		}
	}
	count, size := 0, 0
	err = cmp.Or(err, l.Scan(l.nextUnsettled(max(from, l.cursor.Offset())), to, func(offset int64, r segment.Record) bool {
		if !l.isSettled(offset) {
			refs = append(refs, ref{log: l, offset: offset, record: r})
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
	if q.Count(spec.Parked) == 0 || from >= to {
		return nil, nil
	}
	rows, _, err := store.Page(q.Core().Keys(), q.parkedRow(position{l.Index(), from}), q.parkedRow(position{l.Index(), to}), limit)
	for _, row := range rows {
		r := destination.WholeRecord(row.Value)
		if r == nil {
			return nil, wire.ErrMalformed
		}
		refs = append(refs, ref{log: l, offset: keys.LastInt(row.Key), record: r, parked: true})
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
