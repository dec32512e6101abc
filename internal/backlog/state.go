package backlog

import (
	"cmp"
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/internal/wire"
)

// Logs implements core.Owner.
func (b *Backlog) Logs(yield func(*core.Log) bool) {
	for _, l := range b.logs {
		if !yield(&l.Log) {
			return
		}
	}
}

// Log implements core.Owner. A queue makes each log when it is first needed.
func (b *Backlog) Log(index int) *core.Log {
	if index < 0 || index >= maxLogs {
		return nil
	}
	return &b.LogAt(index).Log
}

// PlanCheckpoint implements core.LogOwner.
func (l *Log) PlanCheckpoint() *log.Change {
	c := l.Plan(max(l.Start, l.cursor.Offset()), func(e log.Extent) bool { return l.nextUnsettled(e.First) >= e.End })
	c.ReadSoon = l.NearEnd(l.Start)
	if l.unpin() {
		l.backlog.unpinAlarm.Set(0)
	}
	for _, m := range l.unusual { // it may have been loaded again
		m.unpin()
	}
	l.sparse = l.findSparse()
	return c
}

// Save implements core.Owner.
func (b *Backlog) Save(s *stored.State) {
	b.Destination.Save(s)
	for _, l := range b.logs {
		s.Logs = append(s.Logs, l.save())
	}
}

func (l *Log) save() stored.LogState {
	if l.settledEnd <= l.Start {
		l.settled = offsets.Set{}
	} else {
		l.settled.AddRange(0, l.Start) // one run takes less room than what it covers
	}
	s := l.State()
	s.Settled = l.settled.AppendBinary(nil)
	maps.DeleteFunc(l.tried, func(offset int64, _ Tries) bool { return l.isSettled(offset) })
	for offset, t := range l.tried {
		s.Attempts = append(s.Attempts, stored.Attempts{Offset: offset, Spent: t.Spent, Ended: t.Ended, Cause: t.Cause})
	}
	if l.newest != nil {
		s.TriedBefore = l.newest.offset + 1
	}
	for _, m := range l.unusual {
		a := stored.Attempts{Offset: m.offset, Spent: m.Spent, Ended: m.Ended, Cause: m.Cause}
		if !m.wasLeased && m.Cause == "" {
			a.Spent = -1
		}
		s.Attempts = append(s.Attempts, a)
	}
	s.Parked = l.parked
	for _, d := range l.deferred {
		s.Deferred = append(s.Deferred, d.Deferred)
	}
	slices.SortFunc(s.Deferred, func(a, b stored.Deferred) int { return cmp.Compare(a.Offset, b.Offset) })
	if !l.IsRedelivery() {
		s.Lane = l.lane.Lane
	}
	return s
}

// Restore implements core.Owner.
func (b *Backlog) Restore(s *stored.State) error {
	b.Destination.Restore(s)
	for i := range s.Logs {
		if saved := &s.Logs[i]; b.Log(saved.Index) == nil || b.LogAt(saved.Index).restore(saved) != nil {
			return wire.ErrMalformed
		}
	}
	for _, kind := range [...]uint8{tenantLane, keyLane} {
		for i := range s.Logs {
			if saved := &s.Logs[i]; saved.Lane.Kind == kind && !b.LogAt(saved.Index).lane.bind(saved.Lane) {
				return wire.ErrMalformed
			}
		}
	}
	return nil
}

func (l *Log) restore(saved *stored.LogState) error {
	err := l.Restore(saved)
	if err == nil && len(saved.Settled) > 0 {
		l.settled, err = offsets.Parse(saved.Settled)
		l.settledEnd = l.Next
	}
	if err != nil || saved.TriedBefore > l.Next || saved.TriedBefore-l.Start-l.settled.Count(l.Start, saved.TriedBefore) > maxTried {
		return wire.ErrMalformed
	}
	for offset := l.nextUnsettled(0); offset < saved.TriedBefore; offset = l.nextUnsettled(offset + 1) {
		l.setTried(offset, Tries{Spent: 1})
	}
	for _, a := range saved.Attempts {
		if l.setTried(a.Offset, Tries{a.Spent, a.Ended, a.Cause}); a.Spent < 0 {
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
func (b *Backlog) Apply(o *op.Op) bool {
	x, y, z := o.N[1], o.N[2], o.N[3]
	id, onLog := o.Log()
	if o.Code == op.CountSettled && spec.Counter(z).Valid() {
		b.CountSettled(spec.Amount{Count: x, Bytes: y}, spec.Counter(z))
		return true
	} else if !onLog {
		return b.Destination.Apply(o)
	}
	_, index := core.SplitLogID(id)
	l := b.LogAt(index)
	switch inLog := 0 <= x && x < l.Next; {
	case o.Code == op.Attempt && inLog:
		l.setAttempts(x, nil, int(y), z)
	case o.Code == op.EndAttempt && inLog:
		l.endAttempt(x, nil, string(o.S[0]))
	case o.Code == op.Defer && inLog && !l.isSettled(x):
		l.restoreDeferral(stored.Deferred{Offset: x, Due: y, Bytes: z, Reason: string(o.S[0])})
	case o.Code == op.BindLane && x == 0:
		return l.lane.unbind()
	case o.Code == op.BindLane:
		return l.lane.bind(stored.Lane{Kind: uint8(x), Priority: uint8(y), After: z, Scope: spec.Scope{Tenant: string(o.S[0]), Key: string(o.S[1])}})
	case o.Code == op.Settle && inLog && spec.Counter(z).Valid():
		l.settle(x, y, spec.Counter(z))
	case o.Code == op.SettleRange && inLog && y <= l.Next:
		l.SettleRange(x, y)
	case o.Code == op.CountParked:
		l.countParked(x)
	default:
		return false
	}
	return true
}

// Resume implements core.Owner.
func (b *Backlog) Resume() {
	b.Destination.Resume()
	for _, l := range b.logs {
		l.cursor.MoveTo(l.Start)
		if b.Writable() == nil && b.Count(spec.TimerSerial) > 0 {
			l.sweepTried()
		}
		if stored := l.Segments(); len(stored) > 0 && stored[0].First < max(l.Start, l.settledEnd) {
			b.noteWasteful()
		}
	}
	for _, s := range b.Paused() {
		b.applyPause(s)
	}
	b.listAll()
}
