package backlog

import (
	"fmt"

	"github.com/millrace/millrace/internal/audit"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/parking"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// auditor is the audit of one queue.
type auditor struct {
	*audit.Audit
	backlog, target *Backlog
	locks           *parking.Audit
}

// Audit reads all that the backlog holds, and calls more for the rest of its queue. The target is nil for Verify.
func (b *Backlog) Audit(a *audit.Audit, target *Backlog, more func() error) error {
	locks, err := b.lot.Audit(a)
	if err != nil {
		return err
	}
	x := &auditor{a, b, target, locks}
	for _, step := range []func() error{x.readParked, x.readLogs, x.readTimers, more, a.CheckCounts, x.checkLocks} {
		if err := step(); err != nil {
			return err
		}
	}
	if target == nil {
		return b.AuditIDs(a, nil)
	}
	return b.AuditIDs(a, &target.Destination)
}

func (x *auditor) readParked() error {
	b := x.backlog
	for i := 0; x.target != nil && i < len(x.target.logs); i++ {
		x.target.logs[i].parked = 0
	}
	return x.Each(b.Space(), keys.Parked, func(key string, value []byte) error {
		r, index, offset := destination.WholeRecord(value), keys.UintAt(key, keys.SpaceSize), keys.LastInt(key)
		if !audit.Decodes(r) || r.Key() == "" || index >= maxLogs || offset < 0 || offset == spec.Never {
			x.Note(audit.Doubt(b.Entity, "a message that waits for its key makes no sense"))
			return nil
		}
		at := Position{Log: int(index), Offset: offset}
		x.Keep(key, r)
		x.CountStored(r, spec.Parked)
		if x.target != nil {
			b.vacate(at)
			x.target.LogAt(at.Log).countParked(1)
			x.target.vacate(at).setSweep(stretch{from: offset, to: offset + 1, due: max(b.Expiry(r), 1)})
		}
		return x.locks.FoundParked(b.lockName(r), at, b.LogAt(at.Log).Rank(offset))
	})
}

// vacate makes sure that the position a message was parked from is settled, in case
// the log's offsets are older than the parking.
func (b *Backlog) vacate(at Position) *Log {
	l := b.LogAt(at.Log)
	if !l.isSettled(at.Offset) {
		l.Skip(at.Offset + 1)
		l.markSettled(at.Offset, at.Offset+1)
	}
	return l
}

func (x *auditor) readLogs() error {
	for _, l := range x.backlog.logs {
		if err := x.readLog(l); err != nil {
			return err
		}
	}
	return nil
}

func (x *auditor) readLog(l *Log) error {
	var target *Log
	walk := audit.Log{
		Source: &l.Log,
		Wanted: func(from, to int64) int64 { return to - from - l.settled.Count(from, to) },
		Visit: func(offset int64, r segment.Record) error {
			if l.isSettled(offset) {
				return nil
			}
			x.Count(r)
			x.locks.Found(x.backlog.lockName(r), Position{Log: l.Index(), Offset: offset})
			if target != nil {
				target.watchExpiry(offset, r)
			}
			return nil
		},
		Lose: func(p *audit.Problem, from, to int64) {
			p.Detail = fmt.Sprintf("at priority %d: %s", l.Priority(), p.Detail)
			if target != nil {
				target.markSettled(from, to)
			}
		},
	}
	if x.target != nil {
		target = x.target.LogAt(l.Index())
		walk.Target = &target.Log
	}
	return x.Log(walk)
}

func (x *auditor) readTimers() error {
	return x.backlog.AuditTimers(x.Audit, func(r segment.Record) { x.locks.Found(x.backlog.lockName(r), parking.InBackoff) })
}

// checkLocks checks each stored lock. In the repair target, one whose owner is lost passes on.
func (x *auditor) checkLocks() error {
	if x.locks.Check(); x.target == nil {
		return nil
	}
	return x.locks.Restore(&x.target.lot, func(key string, k *parking.Lock) { x.target.passStoredLock(key, k, nil) })
}
