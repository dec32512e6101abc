package group

import (
	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/topic"
	"github.com/millrace/millrace/internal/window"
	"github.com/millrace/millrace/segment"
)

// prefetch is a member's prefetch window on one of its partitions. It opens at the committed offset.
// Its ack bitmap has a bit for each record that the handler has been given, and all but the last of
// those are committed.
type prefetch struct {
	window.Window
	assignment *Assignment // nil while it is closed; it changes only under both locks
	cooldown   window.Cooldown
}

// commitAndTake commits done and takes the next record, if the window has both. It is called
// without the broker's lock.
func (w *prefetch) commitAndTake(done Receipt) (r segment.Record) {
	w.Lock()
	if done.Assignment == w.assignment && done.Offset+1 == w.First+int64(w.Taken) {
		r = w.take()
	}
	w.Unlock()
	return r
}

func (w *prefetch) take() segment.Record {
	if r := w.Next(); r != nil && !r.IsGap() && !r.HasTTL() && w.Take(r, w.Taken, w.Taken) {
		return r
	}
	return nil
}

// openWindow gives a handler the next record of p's loaded block through a window, if it can.
func (m *Member) openWindow(p *partition) (Polled, bool) {
	g, w, limit := m.group, &m.window, window.Bits
	if n := len(m.partitions); n > 1 && n <= topic.MaxLoadedCursors {
		limit = recordsPerTurn - m.streak
	}
	if min(int64(limit), p.Left()) < window.MinRecords || !p.AllowsWindow() || !w.cooldown.Over() || !g.windows.HasRoom() ||
		p.failed.end > 0 || p.nextOwner != m || p.Offset() != p.Committed() || p.Offset() < p.Partition().Start {
		return Polled{}, false
	}
	w.Lock()
	began, line := g.windows.Open(&w.Window, p, &p.Cursor.Cursor, limit)
	w.assignment = p.assign()
	w.Unlock()
	g.Core().Entry().Add(op.OpenGroupWindow, int64(g.ID()), int64(p.Partition().ID), began, line)
	var r segment.Record
	if _, err := g.Core().Commit(); err == nil {
		w.Lock()
		r = w.take()
		w.Unlock()
	}
	if r == nil {
		m.closeWindow()
	}
	return Polled{Receipt{w.assignment, w.First}, r}, r != nil
}

func (m *Member) closeWindow() {
	w := &m.window
	if w.assignment == nil {
		return
	}
	w.Lock()
	a, p, taken := w.assignment, w.assignment.of, int64(w.Taken)
	m.group.windows.Close(&w.Window, &p.Cursor.Cursor)
	w.assignment = nil
	w.Unlock()
	if w.cooldown.Review(taken); taken > 0 {
		p.handedOut, a.end, m.streak = p.Offset(), max(a.end, p.Offset()), m.streak+int(taken)
	}
	if !p.Loaded() {
		p.Unload()
	}
	p.endWindow(taken)
}

// endWindow journals that a window has closed after giving so many records.
func (p *partition) endWindow(taken int64) {
	if end := p.Committed() + taken; taken > 0 {
		p.Commit(end - 1)
		p.deliver(end, taken)
	}
	p.group.Core().Entry().Add(op.CloseGroupWindow, int64(p.group.ID()), int64(p.Partition().ID))
}

// CloseWindow implements window.Owner and topic.CursorOwner.
func (p *partition) CloseWindow() {
	if p.owner != nil {
		p.owner.closeWindow()
	}
}

func (g *Group) closeWindows() {
	for _, m := range g.members {
		m.closeWindow()
	}
}

// RecoverWindow implements window.Owner.
func (p *partition) RecoverWindow(_ window.Journalled, bits journal.Bits) error {
	taken := 0
	for taken < window.Bits && bits.Has(taken) {
		taken++
	}
	p.endWindow(min(int64(taken), p.Partition().Next-p.Committed()))
	return nil
}

// addProgress adds to the statistics what the member's window has yet to journal.
func (m *Member) addProgress(s *spec.Stats) {
	w := &m.window
	if w.assignment == nil {
		return
	}
	w.Lock()
	defer w.Unlock()
	s.Counts[spec.Delivered] += int64(w.Taken)
	for i := range s.Partitions {
		if ps := &s.Partitions[i]; ps.Partition == w.assignment.Partition && ps.Topic == w.assignment.Topic {
			ps.Committed, ps.Lag = ps.Committed+int64(w.Taken-1), ps.Lag-int64(w.Taken-1)
		}
	}
}
