package queue

import (
	"context"

	"github.com/millrace/millrace/internal/quarantine"
	"github.com/millrace/millrace/internal/spec"
)

// screen is how one call of Receive treats the messages that have been through a crash.
type screen struct {
	queue    *Queue
	applies  bool
	overtake bool // it goes on past those that the quarantine refuses
}

// screenFor returns the screen of a consumer that has taken some of its batch already. A
// handler overtakes only where others are at work too, so that a lone one keeps the order.
func (q *Queue) screenFor(want spec.Want, taken int) screen {
	s := screen{queue: q, applies: !want.Forgiven && (want.Handled || !want.NoWait)}
	s.overtake = want.Handled && !want.Ahead && (q.leased.Count > int64(taken) || !q.receivers.Empty())
	if !s.applies {
		q.GateOpened()
	}
	return s
}

// take is Queue.take for a message that the quarantine admits.
func (s screen) take(ctx context.Context, first bool) (*message, quarantine.Risk, error) {
	for q := s.queue; len(q.detained) == 0 || s.overtake; {
		m, err := q.take(ctx, first)
		if m == nil || m.spent == m.ended || !s.applies {
			return m, quarantine.None, err
		}
		risk := quarantine.Assess(m.spent-m.ended, q.Spec().Retry.Exhausted(m.attempts()+1))
		if q.shared.gate.Admits(risk, q) {
			return m, risk, nil
		}
		m.detained, q.detained = true, append(q.detained, m)
	}
	return nil, quarantine.None, nil
}

// GateOpened implements quarantine.Waiter.
func (q *Queue) GateOpened() {
	for _, m := range q.detained {
		m.detained = false
		m.giveBack()
	}
	q.detained = nil
}
