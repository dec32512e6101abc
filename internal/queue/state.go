package queue

import (
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/wire"
)

// Logs implements core.Owner.
func (q *Queue) Logs(yield func(*core.Log) bool) {
	for _, l := range q.logs {
		if !yield(&l.Log) {
			return
		}
	}
}

// Log implements core.Owner. A queue makes each log when it is first needed.
func (q *Queue) Log(index int) *core.Log {
	if index < 0 || index >= maxLogs {
		return nil
	}
	return &q.log(index).Log
}

// PlanCheckpoint implements core.LogOwner.
func (l *priorityLog) PlanCheckpoint() *log.Change {
	c := l.Plan(max(l.Start, l.cursor.Offset()), func(e log.Extent) bool { return l.nextUnsettled(e.First) >= e.End })
	c.ReadSoon = l.NearEnd(l.Start)
	if l.unpin() {
		l.queue.unpinAlarm.Set(0)
	}
	for _, m := range l.unusual { // it may have been loaded again
		m.unpin()
	}
	l.sparse = l.findSparse()
	return c
}

// Save implements core.Owner.
func (q *Queue) Save(s *core.State) {
	q.Destination.Save(s)
	q.source.Save(s)
	for _, l := range q.logs {
		s.Logs = append(s.Logs, l.save())
	}
}

func (l *priorityLog) save() core.LogState {
	if l.settledEnd <= l.Start {
		l.settled = offsets.Set{}
	} else {
		l.settled.AddRange(0, l.Start) // one run takes less room than what it covers
	}
	s := l.State()
	s.Settled = l.settled.AppendBinary(nil)
	maps.DeleteFunc(l.tried, func(offset int64, _ tries) bool { return l.isSettled(offset) })
	for offset, t := range l.tried {
		s.Attempts = append(s.Attempts, core.Attempts{Offset: offset, Spent: t.spent, Ended: t.ended, Cause: t.cause})
	}
	if l.newest != nil {
		s.TriedBefore = l.newest.offset + 1
	}
	for _, m := range l.unusual {
		a := core.Attempts{Offset: m.offset, Spent: m.spent, Ended: m.ended, Cause: m.cause}
		if !m.wasLeased && m.cause == "" {
			a.Spent = -1
		}
		s.Attempts = append(s.Attempts, a)
	}
	s.Parked = l.parked
	for _, offset := range slices.Sorted(maps.Keys(l.deferred)) {
		s.Deferred = append(s.Deferred, l.deferred[offset].Deferred)
	}
	if !l.isRedelivery() {
		s.Lane = l.lane.Lane
	}
	return s
}

// Restore implements core.Owner.
func (q *Queue) Restore(s *core.State) error {
	q.Destination.Restore(s)
	for i := range s.Logs {
		if saved := &s.Logs[i]; q.Log(saved.Index) == nil || q.log(saved.Index).restore(saved) != nil {
			return wire.ErrMalformed
		}
	}
	for _, kind := range [...]uint8{tenantLane, keyLane} {
		for i := range s.Logs {
			if saved := &s.Logs[i]; saved.Lane.Kind == kind && !q.log(saved.Index).lane.bind(saved.Lane) {
				return wire.ErrMalformed
			}
		}
	}
	return nil
}

func (l *priorityLog) restore(saved *core.LogState) error {
	err := l.Restore(saved)
	if err == nil && len(saved.Settled) > 0 {
		l.settled, err = offsets.Parse(saved.Settled)
		l.settledEnd = l.Next
	}
	if err != nil || saved.TriedBefore > l.Next || saved.TriedBefore-l.Start-l.settled.Count(l.Start, saved.TriedBefore) > maxTried {
		return wire.ErrMalformed
	}
	for offset := l.nextUnsettled(0); offset < saved.TriedBefore; offset = l.nextUnsettled(offset + 1) {
		l.tried[offset] = tries{spent: 1}
	}
	for _, a := range saved.Attempts {
		if l.tried[a.Offset] = (tries{a.Spent, a.Ended, a.Cause}); a.Spent < 0 {
			delete(l.tried, a.Offset)
		}
	}
	for _, d := range saved.Deferred {
		l.restoreDeferral(d)
	}
	l.parked = saved.Parked
	return nil
}

// maxTried is more messages than any process has had in flight.
const maxTried = 1 << 27

// Apply implements core.Owner.
func (q *Queue) Apply(o *op.Op) bool {
	a, b, c := o.N[1], o.N[2], o.N[3]
	id, onLog := o.Log()
	if o.Code == op.CountSettled && spec.Counter(c).Valid() {
		q.countSettled(spec.Amount{Count: a, Bytes: b}, spec.Counter(c))
		return true
	} else if !onLog {
		return q.Destination.Apply(o)
	}
	_, index := core.SplitLogID(id)
	l := q.log(index)
	switch inLog := 0 <= a && a < l.Next; {
	case o.Code == op.Attempt && inLog:
		l.setAttempts(a, nil, int(b), c)
	case o.Code == op.EndAttempt && inLog:
		l.endAttempt(a, nil, string(o.S[0]))
	case o.Code == op.Defer && inLog && !l.isSettled(a):
		l.restoreDeferral(core.Deferred{Offset: a, Due: b, Bytes: c, Reason: string(o.S[0])})
	case o.Code == op.BindLane && a == 0:
		return l.lane.unbind()
	case o.Code == op.BindLane:
		return l.lane.bind(core.Lane{Kind: uint8(a), Priority: uint8(b), After: c, Scope: spec.Scope{Tenant: string(o.S[0]), Key: string(o.S[1])}})
	case o.Code == op.Settle && inLog && spec.Counter(c).Valid():
		l.settle(a, b, spec.Counter(c))
	case o.Code == op.SettleRange && inLog && b <= l.Next:
		l.settleRange(a, b)
	case o.Code == op.OpenWindow && inLog:
		q.shared.windows.Opened(l, a, b, c)
	case o.Code == op.CountParked:
		l.countParked(a)
	case o.Code == op.CloseWindow:
		q.shared.windows.Closed(l)
	default:
		return false
	}
	return true
}

// Resume implements core.Owner.
func (q *Queue) Resume() {
	q.Destination.Resume()
	q.source.Resume()
	for _, l := range q.logs {
		l.cursor.MoveTo(l.Start)
		if q.Writable() == nil && q.Count(spec.TimerSerial) > 0 {
			l.sweepTried()
		}
		if stored := l.Segments(); len(stored) > 0 && stored[0].First < max(l.Start, l.settledEnd) {
			q.shared.wasteful[q] = true
		}
	}
	for _, s := range q.Paused() {
		q.applyPause(s)
	}
	if due := q.Count(spec.JobsDue); due != 0 {
		q.jobsAlarm.Set(due)
	}
	if q.Writable() == nil {
		q.reviewJobFilter(0)
	}
	q.listAll()
}
