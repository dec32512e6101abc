package queue

import (
	"slices"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/millrace/millrace/internal/backlog"
	"github.com/millrace/millrace/internal/job"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/window"
	"github.com/millrace/millrace/segment"
)

// prefetch is a prefetch window on a run of a queue's plain log, or on a schedule. Its ack bitmap has two
// bits for each message: taken, and acked. Closing it makes ordinary leases of the messages in flight.
type prefetch struct {
	// These change only under both locks.
	queue     *Queue
	log       *backlog.Log // of the first message
	token     uint64       // of the first message's lease; zero while the window is closed
	scheduled bool
	lastRound bool // of the schedule: it has been cut short for a newcomer
	tracks    bool // each message with an ID is a job
	schedule  backlog.Schedule
	_         cpu.CacheLinePad // publishers read the fields above, and handlers write those below

	window.Window
	bytes    int64      // of the bodies taken
	inFlight []inFlight // past its length lie blank messages, to be used again
	ackedAt  [maxWindow]int64
}

// inFlight is a message of a window that has been taken and not acked. Its message is blank until
// the window closes.
type inFlight struct {
	message  *backlog.Message
	index    int
	record   segment.Record
	deadline int64 // zero for a handler's
	run      *job.Run
}

const (
	maxWindow = window.Bits / 2

	// A window grows no further once it has given this many bytes, which stay in memory until it closes.
	maxWindowBytes = 256 << 10

	// windowFlags are the fields of a message that a window knows what to do with.
	windowFlags = segment.FlagKey | segment.FlagRoutingKey | segment.FlagID | segment.FlagTTL | segment.FlagPriority |
		segment.FlagDeliverAt | segment.FlagTime | segment.FlagCorrelationID | segment.FlagReplyTo | segment.FlagHeaders |
		segment.FlagHistory | segment.FlagTombstone | segment.FlagTenant
)

// windowsHandle reports whether a queue has only settings under which a message can be
// taken and acked with no effect on any other.
func windowsHandle(s *spec.Spec) bool {
	return s.SetsOnly(spec.Spec{
		Durability: s.Durability, Codec: s.Codec, DedupWindow: s.DedupWindow, Topics: s.Topics, From: s.From, Filter: s.Filter,
		Retry: s.Retry, Fallback: s.Fallback, DeadLetterKey: s.DeadLetterKey, AckTimeout: s.AckTimeout, TTL: s.TTL, Overflow: s.Overflow,
		TrackIDs: s.TrackIDs, KeepFinished: s.KeepFinished,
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
		if w.tracks {
			w.ackedAt[f.index] = q.Core().Clock().Wall()
		}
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
	all[last].record, all[last].run, w.inFlight = nil, nil, all[:last]
	return true
}

// take puts the next message in f and t, and sets one more bit along with its own.
func (w *prefetch) take(f *inFlight, alsoSet int, t *Taken) bool {
	q, index, r := w.queue, w.Taken, w.Next()
	if w.scheduled && w.HasMore() {
		r = w.schedule.Loans[index].Record
	}
	if !q.isPlain(r) || !w.Take(r, alsoSet, takenBit(index)) {
		return false
	}
	f.index, f.record = index, r
	w.bytes += int64(len(r.Body()))
	t.Record, t.Attempt = r, r.Attempts()+1
	t.Lease = Lease{q, f.message, w.token + uint64(index)}
	if w.tracks {
		if id := r.ID(); id != "" && f.run != nil {
			f.run.ID = id // the handler's last job is acked, and nothing else has seen its run
		} else {
			f.run = job.NewRun(id, true)
		}
		t.Run = f.run
	}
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
	if !w.scheduled && w.bytes < maxWindowBytes {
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
