package backlog

import (
	"cmp"
	"errors"
	"slices"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/parking"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/wire"
	"github.com/millrace/millrace/segment"
)

// Ref refers to a message that is unread, in memory or parked, for the work that treats
// those alike: expiry, overflow, browsing and redrive.
type Ref struct {
	Log       *Log
	Offset    int64
	Record    segment.Record // without its body and headers, if the message is bare; see load
	BodyBytes int64
	Message   *Message // nil unless it is in memory
	parked    bool
	bare      bool
	justRead  bool // the message is in none of the places where one waits
}

// Ref refers to m.
func (m *Message) Ref() Ref {
	return Ref{Log: m.Log, Offset: m.offset, Record: m.Record, BodyBytes: m.BodyBytes, Message: m, bare: m.bare}
}

// Size is that of the whole record, or about.
func (r Ref) Size() int64 {
	if r.bare {
		return int64(len(r.Record)) + r.BodyBytes
	}
	return int64(len(r.Record))
}

// Load makes the record whole.
func (r *Ref) Load() error {
	if !r.bare {
		return nil
	}
	whole, err := r.Log.readOne(r.Offset, nil)
	if err == nil {
		r.Record, r.bare = whole, false
	}
	return err
}

// Position is where the message is.
func (r Ref) Position() Position { return Position{Log: r.Log.Index(), Offset: r.Offset} }

// Leased reports whether it is in flight.
func (r Ref) Leased() bool { return r.Message != nil && r.Message.Token != 0 }

// Refresh finds the message again after others may have changed the queue, and
// reports whether it is still there and not leased. No prefetch window may be open.
func (r *Ref) Refresh() bool {
	l, b := r.Log, r.Log.backlog
	if l.isSettled(r.Offset) {
		found, err := b.HoldsAt(r.Position())
		b.Core().Fail(err)
		r.Message, r.parked = nil, found
		return found
	}
	if r.Offset < l.cursor.Offset() && (r.Message == nil || r.Message.Log != l || r.Message.offset != r.Offset) {
		if r.Message = l.firstFrom(r.Offset); r.Message != nil && r.Message.offset != r.Offset {
			r.Message = nil
		}
	}
	return !r.Leased()
}

// RefAt returns the message at an offset, if there is one.
func (l *Log) RefAt(offset int64) (r Ref, found bool, err error) {
	refs, _, err := l.scanRefs(offset, offset+1)
	if len(refs) == 0 {
		return r, false, err
	}
	return refs[0], true, err
}

// firstFrom returns the first message in memory at or after an offset, or nil. It searches from
// the nearer end.
func (l *Log) firstFrom(offset int64) *Message {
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
func (l *Log) scanRefs(from, to int64) (refs []Ref, next int64, err error) {
	return l.scanRefsWith(new(log.Cursor), from, to)
}

// Walk is a pass through a log's messages that reads their blocks without the lock.
type Walk struct {
	cursor log.Cursor
	reader log.Reader
}

// Next is scanRefs that first lets go of the lock, if it has a block to read.
func (w *Walk) Next(l *Log, from, to int64) (refs []Ref, next int64, err error) {
	w.load(l, from, to)
	if err := l.backlog.Usable(); err != nil {
		return nil, from, err
	}
	if c := &w.cursor; c.Loaded() {
		to = min(to, c.Offset()+c.Left())
	}
	return l.scanRefsWith(&w.cursor, from, to)
}

func (w *Walk) load(l *Log, from, to int64) {
	c := &w.cursor
	if c.MoveTo(l.firstUnread(from)); c.Offset() < to && !c.Loaded() {
		_ = l.Load(c, to, &w.reader) // the scan meets the same error
	}
}

func (l *Log) firstUnread(from int64) int64 {
	return l.nextUnsettled(max(from, l.cursor.Offset()))
}

func (l *Log) scanRefsWith(c *log.Cursor, from, to int64) (refs []Ref, next int64, err error) {
	parked, err := l.parkedIn(from, to, refsAtOnce)
	if len(parked) > 0 {
		to = parked[len(parked)-1].Offset + 1 // there may be more
	}
	count, size := 0, 0
	for m := l.firstFrom(from); m != nil && m.offset < to; m = m.next {
		refs = append(refs, m.Ref())
		if count, size = count+1, size+int(m.Size); m.bare {
			size += l.Shape.BlockBytes / 4 // for loading it
		}
		if count >= refsAtOnce || size >= core.BytesAtOnce {
			to = m.offset + 1
		}
	}
	err = cmp.Or(err, l.ScanWith(c, l.firstUnread(from), to, func(offset int64, r segment.Record) bool {
		if !l.isSettled(offset) {
			refs = append(refs, Ref{Log: l, Offset: offset, Record: r, BodyBytes: int64(len(r.Body()))})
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
		if r.Offset < to {
			refs = append(refs, r)
		}
	}
	slices.SortFunc(refs, func(a, b Ref) int { return cmp.Compare(a.Offset, b.Offset) })
	return refs, to, err
}

// parkedIn returns the first few parked messages of l in [from, to).
func (l *Log) parkedIn(from, to int64, limit int) (refs []Ref, err error) {
	b := l.backlog
	from = max(from, l.parkedFrom)
	if b.Count(spec.Parked) == 0 || from >= to || l.parked == 0 && l.isSpare() && b.Writable() == nil {
		return nil, nil
	}
	rows, _, err := store.Page(b.Core().Keys(), b.lot.Row(Position{Log: l.Index(), Offset: from}), b.lot.Row(Position{Log: l.Index(), Offset: to}), limit)
	for _, row := range rows {
		r := destination.WholeRecord(row.Value)
		if r == nil {
			return nil, wire.ErrMalformed
		}
		refs = append(refs, Ref{Log: l, Offset: keys.LastInt(row.Key), Record: r, BodyBytes: int64(len(r.Body())), parked: true})
	}
	// A follower's messages are parked by replayed keys, which would not lower the bound again.
	if err == nil && from == l.parkedFrom && b.Writable() == nil {
		l.parkedFrom = to
		if len(refs) > 0 {
			l.parkedFrom = refs[0].Offset
		}
	}
	return refs, err
}

// Remove takes a message that is parked or unread out of the backlog, and returns its attempts.
func (r Ref) Remove(outcome spec.Counter) (t Tries, removed bool) {
	l, b := r.Log, r.Log.backlog
	if !r.parked {
		t = l.tried[r.Offset]
		l.settle(r.Offset, r.BodyBytes, outcome)
		l.passLockOwnedBy(r.Offset, r.Record)
		return t, true
	}
	key := b.keyOf(r.Record)
	k := b.lot.Lock(key)
	if k != nil {
		b.unpark(key, k, r.Position(), r.Record)
		b.lot.Save(key, k)
		b.Add(outcome, 1)
	}
	return t, k != nil
}

// Attempts returns those that the message has spent since it was appended.
func (r Ref) Attempts() Tries {
	if r.Message != nil {
		return r.Message.Tries
	}
	return r.Log.tried[r.Offset]
}

// Deferral returns why the message waits in its log, or nil.
func (r Ref) Deferral() *Deferral { return r.Log.deferred[r.Offset] }

// HoldsAt reports whether a message is at a position, in its log or parked.
func (b *Backlog) HoldsAt(at Position) (found bool, err error) {
	switch l := b.byIndex[at.Log]; {
	case l == nil || at.Offset >= l.End():
	case !l.isSettled(at.Offset):
		found = true
	case b.Count(spec.Parked) > 0:
		_, found, err = b.Core().Keys().Get(b.lot.Row(at))
	}
	return found, core.Classify(err)
}

// Shelf is the log's place in the order of browsing: by class, by kind of lane, and by index.
func (l *Log) Shelf() int {
	return ((parking.Classes-1-l.Rank(0).Class)*(keyLane+1)+int(l.lane.Kind))*maxLogs + l.Index()
}

// HasShelf reports whether a log has had that place in the order of browsing.
func (b *Backlog) HasShelf(shelf int) bool { return b.byIndex[shelf%maxLogs] != nil }

// OldestReady returns the first message that is neither leased nor deferred, and may read it. The caller
// removes it, or calls PutBack.
func (l *Log) OldestReady() (Ref, bool) {
	b, m := l.backlog, l.oldest
	for m != nil && (m.Token != 0 || l.deferred[m.offset] != nil) {
		m = m.next
	}
	before := min(l.nextUnsettled(l.cursor.Offset()), l.Next)
	if m != nil {
		before = m.offset
	}
	parked, err := l.parkedIn(0, before, 1)
	b.Core().Fail(err)
	if len(parked) > 0 {
		return parked[0], true
	}
	if m != nil {
		return m.Ref(), true
	}
	for l.skipSettled(); m == nil && l.cursor.Offset() < l.Next && b.Core().Failure() == nil; l.skipSettled() {
		if !l.cursor.Loaded() {
			if err := l.load(nil); err != nil {
				b.PassOver(l.lose(err))
			}
		} else if m = l.Read(); m != nil && l.deferred[m.offset] != nil {
			m.ResumeDeferral()
			m = nil
		}
	}
	if m == nil {
		return Ref{}, false
	}
	r := m.Ref()
	r.justRead = true
	return r, true
}

// PutBack leaves in the queue a message that OldestReady has returned.
func (r Ref) PutBack() {
	if r.justRead {
		r.Message.GiveBack()
	}
}
