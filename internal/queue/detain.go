package queue

import (
	"context"
	"time"

	"github.com/millrace/millrace/internal/backlog"
	"github.com/millrace/millrace/internal/quarantine"
	"github.com/millrace/millrace/internal/spec"
)

// For a lone consumer's sake, no message of the same priority overtakes those that are detained for so long.
const keepOrderFor = time.Second

// takeAdmitted is take for a message that the quarantine admits.
func (q *Queue) takeAdmitted(ctx context.Context, want *spec.Want, first bool) (*backlog.Message, quarantine.Risk, error) {
	for exempt := want.Forgiven || want.NoWait && !want.Handled; ; {
		switch {
		case len(q.detained) == 0:
		case exempt:
			q.GateOpened()
		case !want.Shared && q.keepOrder.IsSet():
			if l := q.ReadyLog(); l == nil || l.Priority() <= q.detained[0].Log.Priority() {
				return nil, quarantine.None, nil
			}
		}
		m, err := q.take(ctx, first)
		if m == nil || m.Spent == m.Ended || exempt {
			return m, quarantine.None, err
		}
		risk := quarantine.Assess(m.Spent-m.Ended, q.Spec().Retry.Exhausted(m.Attempts()+1))
		if q.shared.gate.Admits(risk, q) {
			return m, risk, nil
		}
		if len(q.detained) == 0 {
			q.keepOrder.Set(spec.Later(q.Core().Clock().Steady(), keepOrderFor))
		}
		m.Unlist()
		q.detained.Add(m)
	}
}

// GateOpened implements quarantine.Waiter.
func (q *Queue) GateOpened() {
	q.keepOrder.Stop()
	q.detained.GiveBackAll()
}
