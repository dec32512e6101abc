package queue

import (
	"cmp"
	"slices"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/millrace/millrace/internal/backlog"
	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/window"
	"github.com/millrace/millrace/segment"
)

// prefetch is a prefetch window on a queue's log. Its ack bitmap has two bits for each message:
// taken, and acked. Closing it makes ordinary leases of the messages in flight.
type prefetch struct {
	// These change only under both locks.
	queue *Queue
	log   *backlog.Log
	token uint64           // of the first message's lease; zero while the window is closed
	_     cpu.CacheLinePad // publishers read the fields above, and handlers write those below

	window.Window
	bytes    int64      // of the bodies taken
	inFlight []inFlight // past its length lie blank messages, to be used again
}

// inFlight is a message of a window that has been taken and not acked. Its message is blank until
// the window closes.
type inFlight struct {
	message  *backlog.Message
	index    int
	record   segment.Record
	deadline int64 // zero for a handler's
}

const (
	maxWindow = window.Bits / 2

	// A window grows no further once it has given this many bytes, which stay in memory until it closes.
	maxWindowBytes = 256 << 10

	// windowFlags are the fields of a message that a window knows what to do with.
	windowFlags = segment.FlagKey | segment.FlagRoutingKey | segment.FlagID | segment.FlagTTL | segment.FlagPriority |
		segment.FlagDeliverAt | segment.FlagTime | segment.FlagCorrelationID | segment.FlagReplyTo | segment.FlagHeaders |
		segment.FlagHistory | segment.FlagTombstone
)

// windowsHandle reports whether a queue has only settings under which a message can be
// taken and acked with no effect on any other.
func windowsHandle(s *spec.Spec) bool {
	return s.SetsOnly(spec.Spec{
		Durability: s.Durability, Codec: s.Codec, DedupWindow: s.DedupWindow, Topics: s.Topics, From: s.From, Filter: s.Filter,
		Retry: s.Retry, Fallback: s.Fallback, DeadLetterKey: s.DeadLetterKey, AckTimeout: s.AckTimeout, TTL: s.TTL, Overflow: s.Overflow,
	})
}

// isPlain reports whether a record, which may be nil, is a message that such a queue hands out as it is.
func (q *Queue) isPlain(r segment.Record) bool {
	return r != nil && r.HasOnly(windowFlags) && !q.Expired(r)
}

func takenBit(index int) int { return 2 * index }
func ackedBit(index int) int { return 2*index + 1 }

// ackInWindow acks a lease, if the queue's window has granted it. Given somewhere to put it, it also takes
// the next message for a handler, if there is one. It is called without the broker's lock.
func (q *Queue) ackInWindow(l Lease, next *Taken) (acked, taken bool) {
	w := q.window.Load()
	if w == nil {
		return false, false
	}
	w.Lock()
	if i := w.find(l); i >= 0 {
		f := &w.inFlight[i]
		if taken = next != nil && w.take(f, ackedBit(f.index), next); !taken {
			acked = w.ack(i)
		}
	}
	w.Unlock()
	return acked || taken, taken
}

// extendInWindow puts off the end of a lease, if the queue's window has granted it. The alarm that is set
// for the earlier time closes the window. It is called without the broker's lock.
func (q *Queue) extendInWindow(l Lease, fromNow time.Duration) bool {
	w := q.window.Load()
	if w == nil || q.Core().Err() != nil {
		return false
	}
	deadline := spec.Later(q.Core().Clock().Steady(), fromNow)
	w.Lock()
	defer w.Unlock()
	i := w.find(l)
	if i < 0 || deadline < w.inFlight[i].deadline {
		return false
	}
	if f := &w.inFlight[i]; f.deadline != 0 {
		f.deadline = deadline
	}
	return true
}

func (w *prefetch) granted(l Lease) bool { return w.token != 0 && l.token-w.token < maxWindow }

// find returns the index of a lease among those in flight, or -1. It needs w's lock.
func (w *prefetch) find(l Lease) int {
	for i := 0; i < len(w.inFlight) && w.granted(l); i++ {
		if uint64(w.inFlight[i].index) == l.token-w.token {
			return i
		}
	}
	return -1
}

// ack needs w's lock, as does take.
func (w *prefetch) ack(i int) bool {
	all := w.inFlight
	if bit := ackedBit(all[i].index); !w.Mark(bit, bit) {
		return false
	}
	last := len(all) - 1
	if i != last {
		all[i], all[last] = all[last], all[i]
	}
	all[last].record, w.inFlight = nil, all[:last]
	return true
}

// take puts the next message in f and t, and sets one more bit along with its own.
func (w *prefetch) take(f *inFlight, alsoSet int, t *Taken) bool {
	q, index, r := w.queue, w.Taken, w.Next()
	if !q.isPlain(r) || !w.Take(r, alsoSet, takenBit(index)) {
		return false
	}
	f.index, f.record = index, r
	w.bytes += int64(len(r.Body()))
	t.Record, t.Attempt = r, r.Attempts()+1
	t.Lease = Lease{q, f.message, w.token + uint64(index)}
	return true
}

// takeFromWindow takes the next message of the queue's window, and opens one if it can.
func (q *Queue) takeFromWindow(handled bool, t *Taken) (taken bool) {
	w := q.window.Load()
	if w == nil {
		w = q.openWindow()
	}
	if w == nil {
		return false
	}
	if _, err := q.Core().Commit(); err != nil {
		return false
	}
	deadline := int64(0)
	if !handled {
		deadline = q.leaseDeadline()
		q.leaseAlarm.Set(deadline)
	}
	w.Lock()
	if w.bytes < maxWindowBytes {
		w.Extend(&w.log.Log, maxWindow)
	}
	n := len(w.inFlight)
	w.inFlight = slices.Grow(w.inFlight, 1)
	f := &w.inFlight[:n+1][n]
	if f.deadline = deadline; f.message == nil {
		f.message = q.shared.NewMessage()
	}
	if taken = w.take(f, takenBit(w.Taken), t); taken {
		w.inFlight = w.inFlight[:n+1]
	}
	w.Unlock()
	return taken
}

func (q *Queue) openWindow() *prefetch {
	if !q.cooldown.Over() {
		return nil
	}
	s, l := q.shared, q.ReadyLog()
	if l == nil || !s.windows.HasRoom() {
		return nil
	}
	run := q.plainRun(l, maxWindow)
	if !l.IsPlain() && !l.IsRedelivery() { // tenants or busy keys are taking turns
		q.cooldown.Begin()
	}
	if run == 0 || run < window.MinRecords && (!q.receivers.Empty() || s.windows.IsCrowded()) {
		return nil
	}
	w := s.spareWindow()
	w.Lock()
	defer w.Unlock()
	began, line := s.windows.Open(&w.Window, q, l.Cursor(), int(run))
	w.queue, w.log, w.token, w.bytes = q, l, s.lastToken+1, 0
	s.lastToken += maxWindow
	q.Core().Entry().Add(op.OpenWindow, int64(l.ID), w.First, began, line)
	q.window.Store(w)
	return w
}

func (s *Shared) spareWindow() (w *prefetch) {
	last := len(s.spareWindows) - 1
	if last < 0 {
		return new(prefetch)
	}
	w, s.spareWindows = s.spareWindows[last], s.spareWindows[:last]
	return w
}

// plainRun is that of the log whose turn it is, unless the queue has a reason to look at each message.
func (q *Queue) plainRun(l *backlog.Log, most int64) int64 {
	if len(q.detained) > 0 || q.makesCopies() && q.Core().MemoryLow() {
		return 0
	}
	return l.PlainRun(most)
}

// CloseWindow ends the queue's window, if it has one, and journals what became of it.
func (q *Queue) CloseWindow() {
	if w := q.window.Load(); w != nil {
		w.close()
	}
}

// progress is what consumers have done with a window. Its zero value is nothing.
type progress struct {
	log        *backlog.Log
	first, end int64 // the offsets that were taken
	acked      spec.Amount
	inFlight   []inFlight // by index
}

// progress needs w's lock, and shares w.inFlight.
func (w *prefetch) progress() progress {
	slices.SortFunc(w.inFlight, func(a, b inFlight) int { return cmp.Compare(a.index, b.index) })
	p := progress{w.log, w.First, w.First + int64(w.Taken), spec.Amount{Count: int64(w.Taken), Bytes: w.bytes}, w.inFlight}
	for _, f := range w.inFlight {
		p.acked = p.acked.Minus(spec.One(int64(len(f.record.Body()))))
	}
	return p
}

// windowProgress returns what has happened in the queue's window, and leaves that open.
func (q *Queue) windowProgress() (p progress) {
	if w := q.window.Load(); w != nil {
		w.Lock()
		defer w.Unlock()
		p = w.progress()
		p.inFlight = slices.Clone(p.inFlight)
	}
	return p
}

// of says whether a handler has taken the message at an offset of l, and has acked it.
func (p *progress) of(l *backlog.Log, offset int64) (taken, acked bool) {
	taken = l == p.log && p.first <= offset && offset < p.end
	return taken, taken && !slices.ContainsFunc(p.inFlight, func(f inFlight) bool { return p.first+int64(f.index) == offset })
}

func (w *prefetch) close() {
	w.Lock()
	defer w.Unlock()
	p, l, q, s := w.progress(), w.log, w.queue, w.queue.shared
	from := p.first
	for _, f := range p.inFlight {
		offset := p.first + int64(f.index)
		l.SettleRange(from, offset)
		l.Link(f.message, offset, f.record)
		q.lease(f.message, w.token+uint64(f.index), f.deadline)
		from = offset + 1
	}
	l.SettleRange(from, p.end)
	q.CountSettled(p.acked, spec.Acked)
	q.Add(spec.Delivered, p.acked.Count)
	q.Core().Entry().Add(op.CloseWindow, int64(l.ID))
	if s.windows.Close(&w.Window, l.Cursor()); !l.Cursor().Loaded() {
		l.Unload()
	}
	if q.cooldown.Review(p.acked.Count); q.deadlines.Len() == 0 {
		q.leaseAlarm.Idle()
	}
	clear(w.inFlight)
	w.queue, w.log, w.token, w.inFlight = nil, nil, 0, w.inFlight[:0]
	s.spareWindows = append(s.spareWindows, w)
	q.window.Store(nil)
	q.RoomFreed()
}

// RecoverWindow implements window.Owner.
func (q *Queue) RecoverWindow(w window.Journalled, bits journal.Bits) (err error) {
	l := q.LogAt(w.Log)
	if bits != (journal.Bits{}) {
		err = l.ScanIntact(w.First, min(w.First+maxWindow, l.Next), func(offset int64, r segment.Record) bool {
			if index := int(offset - w.First); bits.Has(takenBit(index)) {
				l.RecoverAttempt(offset, r, bits.Has(ackedBit(index)))
			}
			return true
		})
	}
	q.Core().Entry().Add(op.CloseWindow, int64(l.ID))
	return err
}
