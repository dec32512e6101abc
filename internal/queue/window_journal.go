package queue

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/internal/backlog"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/job"
	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/window"
	"github.com/millrace/millrace/segment"
)

// A window opens and closes under the broker's lock, and is journalled each time.

func (q *Queue) openWindow() *prefetch {
	if !q.cooldown.Over() {
		return nil
	}
	s, l := q.shared, q.ReadyLog()
	if l == nil || !s.windows.HasRoom() || q.looksAtEach() {
		return nil
	}
	count, from, tracks := 0, l.Cursor(), q.Spec().TrackIDs
	if !tracks { // ending a job takes its record, which a schedule keeps
		count = int(l.PlainRun(maxWindow))
	}
	if count == 0 {
		s.schedule.Make(l, maxWindow, maxWindowBytes)
		count, from = len(s.schedule.Loans), new(log.Cursor)
	}
	scheduled := len(s.schedule.Loans) > 0
	if count == 0 || count < window.MinRecords && (scheduled || !q.receivers.Empty() || s.windows.IsCrowded()) {
		s.schedule.End(0)
		return nil
	}
	w := s.spareWindow()
	w.Lock()
	defer w.Unlock()
	began, line := s.windows.Open(&w.Window, q, from, count)
	w.queue, w.log, w.token, w.bytes, w.scheduled, w.lastRound, w.tracks = q, l, s.lastToken+1, 0, scheduled, false, tracks
	s.lastToken += maxWindow
	if entry := q.Core().Entry(); scheduled {
		w.schedule, s.schedule, s.scratch = s.schedule, w.schedule, s.scratch[:0]
		for _, m := range w.schedule.Loans {
			s.scratch = window.AppendPlace(s.scratch, window.Place{Log: m.Log.Index(), Offset: m.Offset})
		}
		entry.Add(op.OpenSchedule, int64(q.ID()), began, line)
		entry.Bytes(s.scratch)
	} else {
		entry.Add(op.OpenWindow, int64(l.ID), w.First, began, line)
	}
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

// looksAtEach reports whether the queue has a reason to look at each message before it hands it out.
func (q *Queue) looksAtEach() bool {
	return len(q.detained) > 0 || q.makesCopies() && q.Core().MemoryLow() ||
		q.Spec().TrackIDs && (q.goneRuns > 0 || q.Count(spec.Untracked) != 0) // two messages may have one ID
}

// shown keeps the window from handing out what now has to wait for a message of l.
func (w *prefetch) shown(l *backlog.Log) {
	switch {
	case l.Priority() < w.log.Priority():
	case l.Priority() > w.log.Priority() || l.HasReturned() || l.IsRedelivery() || !w.scheduled && l != w.log:
		w.Stop()
	case w.scheduled && !w.lastRound && w.schedule.HasNewcomers():
		w.Lock()
		w.lastRound = true
		w.Shorten(w.schedule.RoundEnd(w.Taken))
		w.Unlock()
	}
}

// CloseWindow ends the queue's window, if it has one, and journals what became of it.
func (q *Queue) CloseWindow() {
	if w := q.window.Load(); w != nil {
		w.close()
	}
}

// at returns where the message with an index is.
func (w *prefetch) at(index int) (*backlog.Log, int64) {
	if w.scheduled {
		return w.schedule.Loans[index].Log, w.schedule.Loans[index].Offset
	}
	return w.log, w.First + int64(index)
}

// acked needs w's lock.
func (w *prefetch) acked() spec.Amount {
	acked := spec.Amount{Count: int64(w.Taken), Bytes: w.bytes}
	for _, f := range w.inFlight {
		acked = acked.Minus(spec.One(int64(len(f.record.Body()))))
	}
	return acked
}

func (w *prefetch) close() {
	w.Lock()
	defer w.Unlock()
	acked, q, s, from := w.acked(), w.queue, w.queue.shared, 0
	slices.SortFunc(w.inFlight, func(a, b inFlight) int { return cmp.Compare(a.index, b.index) })
	for _, f := range w.inFlight {
		w.settle(from, f.index)
		l, offset := w.at(f.index)
		l.Link(f.message, offset, f.record)
		q.lease(f.message, w.token+uint64(f.index), f.deadline)
		q.beginRun(f.message, f.run)
		from = f.index + 1
	}
	w.settle(from, w.Taken)
	q.CountSettled(acked, spec.Acked)
	q.Add(spec.Delivered, acked.Count)
	q.Core().Entry().Add(op.CloseWindow, int64(w.log.ID))
	if w.scheduled {
		w.schedule.End(w.Taken)
		s.windows.Close(&w.Window, new(log.Cursor))
	} else if s.windows.Close(&w.Window, w.log.Cursor()); !w.log.Cursor().Loaded() {
		w.log.Unload()
	}
	if q.cooldown.Review(acked.Count); q.deadlines.Len() == 0 {
		q.leaseAlarm.Idle()
	}
	clear(w.inFlight)
	w.queue, w.log, w.token, w.inFlight = nil, nil, 0, w.inFlight[:0]
	s.spareWindows = append(s.spareWindows, w)
	q.window.Store(nil)
	q.RoomFreed()
}

// settle takes the messages with some indexes out of their logs.
func (w *prefetch) settle(from, to int) {
	if !w.scheduled {
		w.log.SettleRange(w.First+int64(from), w.First+int64(to))
		return
	}
	for i := from; i < to; i++ {
		m := &w.schedule.Loans[i]
		if w.tracks {
			w.queue.recordEnd(ackedAtOnce(m.Record, w.ackedAt[i]))
		}
		if i+1 == to || w.schedule.Loans[i+1].Log != m.Log {
			m.Log.SettleRange(w.schedule.Loans[from].Offset, m.Offset+1)
			from = i + 1
		}
	}
}

// ackedAtOnce is the ending of a job that a window has dealt with alone.
func ackedAtOnce(r segment.Record, when int64) job.Ending {
	return job.Ending{Record: r, Finished: max(when, 1), Outcome: spec.Acked, Attempts: r.Attempts() + 1}
}

// applyWindow replays an operation that opens or closes a window.
func (q *Queue) applyWindow(o *op.Op) bool {
	switch _, index := core.SplitLogID(uint64(o.N[0])); o.Code {
	case op.OpenWindow:
		q.shared.windows.Opened(q, window.Journalled{Log: index, First: o.N[1], Began: o.N[2], Line: o.N[3]})
		return 0 <= o.N[1] && o.N[1] < q.LogAt(index).Next
	case op.OpenSchedule:
		places, err := window.ParsePlaces(o.S[0])
		if err != nil || len(places) == 0 || len(places) > maxWindow ||
			slices.ContainsFunc(places, func(p window.Place) bool { return q.Log(p.Log) == nil }) {
			return false
		}
		q.shared.windows.Opened(q, window.Journalled{Log: places[0].Log, Schedule: places, Began: o.N[1], Line: o.N[2]})
	default:
		q.shared.windows.Closed(q)
	}
	return true
}

// RecoverWindow implements window.Owner.
func (q *Queue) RecoverWindow(w window.Journalled, bits journal.Bits) (err error) {
	recoverRun := func(l *backlog.Log, first int64, firstIndex, count int) {
		unread := l.ScanIntact(first, min(first+int64(count), l.Next), func(offset int64, r segment.Record) bool {
			index := firstIndex + int(offset-first)
			if bits.Has(takenBit(index)) && l.RecoverAttempt(offset, r, bits.Has(ackedBit(index))) && q.Spec().TrackIDs {
				err = cmp.Or(err, q.jobs.Recover(job.Place{Log: l.Index(), Offset: offset}, ackedAtOnce(r, q.Core().Clock().Wall())))
			}
			return true
		})
		err = cmp.Or(err, unread)
	}
	if w.Schedule == nil && bits != (journal.Bits{}) {
		recoverRun(q.LogAt(w.Log), w.First, 0, maxWindow)
	}
	for i, at := range w.Schedule {
		if bits.Has(takenBit(i)) {
			recoverRun(q.LogAt(at.Log), at.Offset, i, 1)
		}
	}
	q.Core().Entry().Add(op.CloseWindow, int64(q.LogAt(w.Log).ID))
	return err
}
