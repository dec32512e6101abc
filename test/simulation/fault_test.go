package simulation

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/millrace/millrace/internal/vfs/faultfs"
)

type mishap string

const (
	halt        mishap = "the machine stops"
	ioError     mishap = "EIO"
	noSpace     mishap = "ENOSPC"
	shortWrite  mishap = "a short write"
	failedFlush mishap = "a failed flush"
	diskFills   mishap = "another program fills the disk"
)

// fault is what befalls one life. Its zero value is nothing.
type fault struct {
	mishap  mishap
	at      int // counted among the operations that the mishap can hit
	lasting bool
	skipped int // the count begins after this many flushes have been skipped
}

func (s *simulation) chooseFault() fault {
	f := fault{lasting: s.oneIn(2)}
	f.mishap = pick(s, "", "", "", halt, halt, halt, halt, halt, ioError, noSpace, shortWrite, failedFlush, diskFills)
	reach := map[mishap]int{halt: 160, ioError: 500, noSpace: 80, shortWrite: 60, failedFlush: 60, diskFills: 80}
	f.at = 1 + s.IntN(1+reach[f.mishap])
	return f
}

func everyFault() (all []fault) {
	for _, m := range []mishap{ioError, noSpace, shortWrite, failedFlush} {
		all = append(all, fault{mishap: m}, fault{mishap: m, lasting: true})
	}
	return append(all, fault{mishap: halt}, fault{mishap: diskFills})
}

func (m mishap) canHit(kind faultfs.Kind) bool {
	switch m {
	case halt:
		return kind.Mutates()
	case noSpace, diskFills:
		return kind == faultfs.OpWrite || kind == faultfs.OpCreate || kind == faultfs.OpAllocate
	case shortWrite:
		return kind == faultfs.OpWrite
	case failedFlush:
		return isFlush(kind)
	}
	return m == ioError
}

func isFlush(kind faultfs.Kind) bool { return kind == faultfs.OpSync || kind == faultfs.OpSyncDir }

func (f fault) hook(disk *faultfs.FS, faulted *atomic.Bool, skips func(faultfs.Op) bool) func(faultfs.Op) error {
	var count, skipped atomic.Int64
	return func(op faultfs.Op) error {
		if f.mishap.canHit(op.Kind) && int(skipped.Load()) >= f.skipped {
			if n := int(count.Add(1)); n == f.at || n > f.at && f.lasting {
				faulted.Store(true)
				return f.mishap.strike(disk)
			}
		}
		if skips != nil && isFlush(op.Kind) && skips(op) {
			skipped.Add(1)
			return faultfs.ErrSkip
		}
		return nil
	}
}

func (m mishap) strike(disk *faultfs.FS) error {
	switch m {
	case halt:
		disk.Freeze()
	case diskFills:
		disk.SetCapacity(disk.Used())
		return nil
	case noSpace:
		return faultfs.ErrNoSpace
	case shortWrite:
		return errors.Join(faultfs.ErrShortWrite, faultfs.ErrIO)
	}
	return faultfs.ErrIO
}

// crash gives the next life the disk as a kill or a power cut leaves it.
func (s *simulation) crash() {
	if s.faulted.Load() {
		s.totals.faults++
	}
	s.doubts.lowOnDisk = s.doubts.lowOnDisk || s.isLowOnDisk()
	if s.IntN(5) < 2 {
		s.tracef("kill")
		s.disk = s.disk.Kill()
		s.totals.kills++
		return
	}
	s.tracef("power loss")
	s.disk, s.written = pick(s, s.disk.PowerLoss, s.disk.PowerLoss, s.disk.DropUnsynced)(), 0
	s.totals.powerCuts++
}

// totals counts what a run came through.
type totals struct {
	kills, powerCuts int
	closes           int // that came just before one of those, which is then not counted as a crash
	inRecovery       int
	inHandlers       int // crashes while a queue's handlers were running
	handled          int // deliveries and records that handlers were given
	faults           int
	rolledBack       int // recoveries that lost something not yet promised
	backups          int
	followed         int // entries that the follower applied
}

func (t totals) crashes() int { return t.kills + t.powerCuts - t.closes }

func (t totals) plus(o totals) totals {
	return totals{
		t.kills + o.kills, t.powerCuts + o.powerCuts, t.closes + o.closes, t.inRecovery + o.inRecovery,
		t.inHandlers + o.inHandlers, t.handled + o.handled, t.faults + o.faults, t.rolledBack + o.rolledBack, t.backups + o.backups,
		t.followed + o.followed,
	}
}

func (t totals) String() string {
	return fmt.Sprintf("%d crashes (%d kills and %d power cuts, less %d that followed Close); %d during Open, %d during handlers, "+
		"%d after an injected fault, %d that took unconfirmed changes; %d backups checked, %d messages handled, %d entries followed",
		t.crashes(), t.kills, t.powerCuts, t.closes, t.inRecovery, t.inHandlers, t.faults, t.rolledBack, t.backups, t.handled, t.followed)
}
