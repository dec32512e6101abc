package backlog

import (
	"slices"

	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// Loan is an unread message that is lent to a prefetch window.
type Loan struct {
	Log    *Log
	Offset int64
	Record segment.Record
}

// Schedule is the messages that a priority's lanes will hand out next, in order. None has been
// handed out before. The zero value is empty.
type Schedule struct {
	Loans       []Loan
	first, each int // how many are in the round that is under way, and in each after it
	alone       bool
	room        int // for bytes
	ahead       []log.Cursor
}

// Make fills an empty schedule with up to so many messages and bytes, from the log whose turn it is. It
// goes as far as they are in memory, and no rule has a say. It moves no cursor, and ends no turn.
func (s *Schedule) Make(from *Log, most, bytes int) {
	t, b := &from.lane.level.turns, from.backlog
	if len(b.shown) > 0 || b.HasPauses() {
		return
	}
	s.alone, s.room, s.first, s.each = t.count == 1, bytes, 0, t.count
	repeats := t.joining.first == nil
	for n := t.waiting.first; n != nil; n = n.next {
		at, left := n.unread(), n.quota-n.streak
		if s.alone {
			left = most
		}
		for left > 0 && len(s.Loans) < most && s.add(n, &at) {
			left--
		}
		if s.alone {
			return
		}
		if s.first = len(s.Loans); left > 0 {
			return
		}
		s.ahead, repeats = append(s.ahead, at), repeats && n.hasPlainTurns()
	}
	repeats = repeats && len(s.Loans)+t.count <= most
	waiting := len(s.ahead)
	for n := t.served.first; n != nil && repeats; n = n.next {
		if repeats = n.hasPlainTurns(); repeats {
			s.ahead = append(s.ahead, n.unread())
		}
	}
	for repeats && len(s.Loans)+t.count <= most {
		before := len(s.Loans)
		if repeats = s.addEach(&t.served, s.ahead[waiting:]) && s.addEach(&t.waiting, s.ahead); !repeats {
			s.Loans = slices.Delete(s.Loans, before, len(s.Loans)) // a lane may be missing from that round
		}
	}
}

// hasPlainTurns reports whether each of the lane's turns is one message, as long as there are few lanes.
func (n *lane) hasPlainTurns() bool { return n.quota == 1 && n != n.level.shared }

// addEach adds a message of each lane in a line, and reports whether all had one.
func (s *Schedule) addEach(in *line, at []log.Cursor) bool {
	for n := in.first; n != nil; n, at = n.next, at[1:] {
		if !s.add(n, &at[0]) {
			return false
		}
	}
	return true
}

// unread returns a copy of the main log's cursor, which is not loaded if anything else may come first.
func (n *lane) unread() log.Cursor {
	l := n.main
	if n.ready() != l || n.keyTurns.count+len(l.tried) > 0 || l.HasReturned() || n.tenant == nil && l.backlog.held > 0 {
		return log.Cursor{}
	}
	l.Fill(&l.cursor, l.Visible())
	return l.cursor
}

func (s *Schedule) add(n *lane, at *log.Cursor) bool {
	l, offset, r := n.main, at.Offset(), at.Peek()
	if s.room -= len(r); r == nil || s.room < 0 || r.IsGap() || offset >= l.Visible() || l.isSettled(offset) ||
		len(n.successors) > 0 && n.successors[0].After <= offset {
		return false
	}
	at.Pass(r)
	s.Loans = append(s.Loans, Loan{l, offset, r})
	return true
}

// HasNewcomers reports whether the next round will have a lane that this one lacks.
func (s *Schedule) HasNewcomers() bool { return s.Loans[0].Log.lane.level.turns.joining.first != nil }

// RoundEnd returns how many messages will have been taken at the end of the round, if so many have.
func (s *Schedule) RoundEnd(taken int) int {
	return s.first + (max(taken-s.first, 0)+s.each-1)/s.each*s.each
}

// End moves the cursors and the turns past the first messages, and empties the schedule. The caller
// settles or adopts those.
func (s *Schedule) End(taken int) {
	for _, m := range s.Loans[:taken] {
		if m.Log.cursor.Pass(m.Record); !m.Log.cursor.Loaded() {
			m.Log.Unload()
		}
		if t := m.Log.lane.in; t.waiting.first == nil {
			for t.served.first != nil {
				t.served.first.moveTo(&t.waiting)
			}
		}
		if !s.alone {
			m.Log.lane.served()
		}
	}
	clear(s.Loans)
	clear(s.ahead)
	s.Loans, s.ahead = s.Loans[:0], s.ahead[:0]
}

// IsPlain reports whether l is the main log of the messages that have no tenant.
func (l *Log) IsPlain() bool { return !l.IsRedelivery() && l.lane == l.lane.level.plain }

// PlainRun returns how many of the log's next offsets, up to a number, have never been handed out, and
// take turns with no other message. If there are any, the cursor holds the first.
func (l *Log) PlainRun(most int64) int64 {
	b, c := l.backlog, &l.cursor
	if !l.IsPlain() || l.lane.level.turns.count > 1 || l.returned.Min() != nil || len(l.tried)+len(b.shown) > 0 || b.HasPauses() {
		return 0
	}
	if !c.Loaded() {
		l.Fill(c, l.Visible())
	}
	if at := c.Offset(); c.Loaded() && at >= l.Start && (at >= l.settledEnd || l.settled.Count(at, at+most) == 0) {
		return min(most, l.Visible()-at)
	}
	return 0
}

// Cursor is at the log's first unread message. Whoever moves it settles or adopts all that it passes.
func (l *Log) Cursor() *log.Cursor { return &l.cursor }

// HasReturned reports whether a message in memory comes before the unread ones.
func (l *Log) HasReturned() bool { return l.returned.Min() != nil }

// RecoverAttempt spends the first attempt of an unread message, and with acked settles it. It reports
// whether it has settled it.
func (l *Log) RecoverAttempt(offset int64, r segment.Record, acked bool) bool {
	if l.isSettled(offset) {
		return false
	}
	if l.setAttempts(offset, nil, 1, 1); acked {
		l.settle(offset, int64(len(r.Body())), spec.Acked)
	}
	return acked
}
