package queue

import (
	"context"

	"github.com/millrace/millrace/internal/quarantine"
	"github.com/millrace/millrace/internal/spec"
)

// takeAdmitted is take for a message that the quarantine admits, for a consumer that has
// some in its batch already. A handler goes on past those that are detained only where
// others are at work too, so that a lone one keeps the order.
func (q *Queue) takeAdmitted(ctx context.Context, want *spec.Want, first bool, taken int) (*message, quarantine.Risk, error) {
	for exempt := want.Forgiven || want.NoWait && !want.Handled; ; {
		switch {
		case len(q.detained) == 0:
		case exempt:
			q.GateOpened()
		case !want.Handled || want.Ahead || q.leased.Count <= int64(taken) && q.receivers.Empty():
			return nil, quarantine.None, nil
		}
		m, err := q.take(ctx, first)
		if m == nil || m.spent == m.ended || exempt {
			return m, quarantine.None, err
		}
		risk := quarantine.Assess(m.spent-m.ended, q.Spec().Retry.Exhausted(m.attempts()+1))
		if q.shared.gate.Admits(risk, q) {
			return m, risk, nil
		}
		m.detained, q.detained = true, append(q.detained, m)
	}
}

// GateOpened implements quarantine.Waiter.
func (q *Queue) GateOpened() {
	for _, m := range q.detained {
		m.detained = false
		m.giveBack()
	}
	q.detained = nil
}
