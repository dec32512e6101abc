package backlog

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/audit"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/wire"
	"github.com/millrace/millrace/segment"
)

// auditor is the audit of one queue.
type auditor struct {
	*audit.Audit
	backlog, target *Backlog
	locks           map[string]*foundLock
}

// foundLock is what an audit has found of one key's stored lock.
type foundLock struct {
	storedLock       // with the parked messages as they were found
	counted    int64 // how many the store says there are
	ownerFound bool
}

// Audit reads all that the backlog holds, and calls more for the rest of its queue. The target is nil for Verify.
func (b *Backlog) Audit(a *audit.Audit, target *Backlog, more func() error) error {
	x := &auditor{Audit: a, backlog: b, target: target, locks: map[string]*foundLock{}}
	for _, step := range []func() error{x.readLocks, x.readParked, x.readLogs, x.readTimers, more, a.CheckCounts, x.checkLocks} {
		if err := step(); err != nil {
			return err
		}
	}
	if target == nil {
		return b.AuditIDs(a, nil)
	}
	return b.AuditIDs(a, &target.Destination)
}

func (x *auditor) readLocks() error {
	return x.Each(x.backlog.Space(), keys.KeyLock, func(key string, value []byte) error {
		var k storedLock
		if wire.Decode(value, k.layout) == nil {
			found := &foundLock{storedLock: k, counted: k.parked}
			found.parked, x.locks[key[keys.SpaceSize:]] = 0, found
		}
		return nil
	})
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
		orderKey, at := strings.Clone(lockName(r)), Position{int(index), offset}
		if x.locks[orderKey] == nil {
			x.locks[orderKey] = &foundLock{storedLock: storedLock{owner: inBackoff}}
		}
		x.locks[orderKey].noteParked(b.LogAt(at.Log).rank(offset))
		x.Keep(key, r)
		x.CountStored(r, spec.Parked)
		if x.target != nil {
			b.vacate(at)
			x.target.LogAt(at.Log).countParked(1)
			x.target.vacate(at).setSweep(stretch{from: offset, to: offset + 1, due: max(b.Expiry(r), 1)})
		}
		return x.IndexWith(b.waiterRow(orderKey, b.LogAt(at.Log).rank(offset)), waiterValue(at))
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
			if k := x.locks[lockName(r)]; k != nil && k.owner == (Position{l.Index(), offset}) {
				k.ownerFound = true
			}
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

// readTimers takes a message that waits out a backoff for the owner of its key.
func (x *auditor) readTimers() error {
	return x.backlog.AuditTimers(x.Audit, func(r segment.Record) {
		if k := x.locks[lockName(r)]; k != nil && !k.ownerFound {
			k.owner, k.ownerFound = inBackoff, true
		}
	})
}

// checkLocks checks each stored lock. In the repair target, one whose owner is lost passes on.
func (x *auditor) checkLocks() error {
	var wrong int
	for _, k := range x.locks {
		if !k.ownerFound || k.parked != k.counted {
			wrong++
		}
	}
	found, counted := int64(len(x.locks)), x.backlog.Count(spec.StoredKeyLocks)
	if (wrong > 0 || found != counted) && !x.Explained() {
		x.Note(audit.About(x.Source, "it counts %d keys whose messages wait, and has %d, of which %d do not match their messages", counted, found, wrong))
	}
	b := x.target
	if b == nil {
		return nil
	}
	b.SetCount(spec.StoredKeyLocks, found)
	for _, key := range slices.Sorted(maps.Keys(x.locks)) {
		if k := x.locks[key]; k.ownerFound {
			b.saveLock(key, &k.storedLock)
		} else {
			b.passStoredLock(key, &k.storedLock, nil)
		}
		if err := x.Advance(0); err != nil {
			return err
		}
	}
	return nil
}
