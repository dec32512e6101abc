package backlog

import (
	"maps"
	"slices"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// Messages expire on time wherever they stand, without a timer each. One timer, a sweep,
// covers a stretch of offsets: it removes those that have expired, and sets itself for the
// next. A stretch that was consumed in time costs one key and no read. It holds about a block at
// most, so a sweep reads little besides what is due.
const sweepOffsets = 256

// stretch is the offsets of a sweep.
type stretch struct {
	from, to int64
	due      int64 // zero if there is no sweep
	bytes    int64
}

// Expiry returns when a record's time in the queue is up.
func (b *Backlog) Expiry(r segment.Record) int64 { return spec.Expiry(r, b.Spec().TTL) }

// Expired reports whether that time has come.
func (b *Backlog) Expired(r segment.Record) bool {
	return (b.Spec().TTL != 0 || r.HasTTL()) && b.Expiry(r) <= b.Core().Clock().Wall()
}

func (l *Log) sweepKey(s stretch) string {
	return l.backlog.TimerKey(s.due, destination.Sweep).Int(int64(l.Index())).Int(s.from).Int(s.to).String()
}

func (l *Log) setSweep(s stretch) {
	if s.due != 0 && s.due != spec.Never && s.from < s.to {
		l.backlog.SetTimer(destination.Timer{Key: l.sweepKey(s)})
	}
}

// moveSweep replaces the sweep of the log's newest stretch.
func (l *Log) moveSweep(to stretch) {
	l.backlog.Core().Delete(l.sweepKey(l.stretch))
	l.setSweep(to)
}

// watchExpiry makes sure of a sweep for a record that is being appended at an offset.
func (l *Log) watchExpiry(offset int64, r segment.Record) {
	if l.backlog.Spec().TTL == 0 && !r.HasTTL() && l.stretch.due == 0 {
		return
	}
	s, due, size, block := &l.stretch, max(l.backlog.Expiry(r), 1), int64(len(r)), int64(l.Shape.BlockBytes)
	if offset >= s.to {
		*s = stretch{}
	} else if s.bytes+size > 2*block { // it began with smaller records
		l.moveSweep(stretch{from: s.from, to: offset, due: s.due})
		*s = stretch{}
	}
	switch s.bytes += size; {
	case due == spec.Never:
	case s.due == 0:
		*s = stretch{offset, offset + min(max(block/size, 1), sweepOffsets), due, size}
		l.setSweep(*s)
	case due < s.due:
		l.moveSweep(stretch{from: s.from, to: s.to, due: due})
		s.due = due
	}
}

// sweepAll looks at every message again, after the queue's TTL has been shortened.
func (b *Backlog) sweepAll() {
	for _, l := range b.logs {
		if l.Start < l.Next || b.Count(spec.Parked) > 0 {
			l.setSweep(stretch{to: l.Next, due: 1})
		}
	}
}

// sweepTried looks again at the messages that were in flight, and so may have missed their sweep.
func (l *Log) sweepTried() {
	var s stretch
	for _, offset := range slices.Sorted(maps.Keys(l.tried)) {
		if l.deferred[offset] != nil || l.isSettled(offset) {
			continue
		}
		if s.due == 0 || offset != s.to {
			l.setSweep(s)
			s = stretch{from: offset, due: 1}
		}
		s.to = offset + 1
	}
	l.setSweep(s)
}

// KeepSwept sets a sweep for a message whose lease has ended, if it missed its own meanwhile.
func (m *Message) KeepSwept() {
	if m.unswept {
		m.unswept = false
		m.Log.setSweep(stretch{from: m.offset, to: m.offset + 1, due: max(m.Log.backlog.Expiry(m.Record), 1)})
	}
}

// expiryCost is how many bytes can be read in the time that expiring a message takes.
const expiryCost = 1 << 10

// Sweep carries out a timer that is one, and returns its cost, in bytes read. Expire removes a message
// whose time is up, or reports that the disk has no room for that. It lets go of the lock to read a block.
func (b *Backlog) Sweep(t destination.Timer, now int64, expire func(Ref) bool) (read int64) {
	l, from, to := b.LogAt(int(uint64(t.Number(0))%maxLogs)), t.Number(1), t.Number(2)
	if t.Kind() == destination.RunSweep {
		from, to = from*sweepOffsets, (from+1)*sweepOffsets
	}
	var w Walk
	if w.load(l, from, min(to, l.Next)); !b.MayFire(t) {
		return 0
	}
	b.owner.CloseWindow()
	b.Core().Delete(t.Key)
	return l.sweep(&w, from, to, now, expire)
}

// sweep expires what is due among the first few offsets of a range, sets sweeps for the others, and
// returns its cost, in bytes read. What is in flight is looked at when it comes back.
func (l *Log) sweep(w *Walk, from, to, now int64, expire func(Ref) bool) (read int64) {
	b := l.backlog
	if from == l.stretch.from {
		l.stretch = stretch{}
	}
	to = min(to, l.Next)
	refs, rest, err := l.scanRefsWith(&w.cursor, from, to)
	if !core.IsDamage(err) { // which is left for a consumer to report
		b.Core().Fail(err)
	}
	var left stretch
	later := stretch{from: rest, to: to, due: now + 1}
	for _, r := range refs {
		read += r.Size()
		at := b.Expiry(r.Record)
		switch {
		case at > now && (left.due == 0 || left.bytes >= int64(l.Shape.BlockBytes) || r.Offset-left.from >= sweepOffsets):
			l.setSweep(left)
			left = stretch{r.Offset, r.Offset + 1, at, r.Size()}
		case at > now:
			left = stretch{left.from, r.Offset + 1, min(left.due, at), left.bytes + r.Size()}
		case r.Leased():
			r.Message.unswept = true
		case r.Refresh() && !l.deferred[r.Offset].isLetter() && !expire(r):
			l.setSweep(left)
			l.setSweep(stretch{from: r.Offset, to: to, due: spec.Later(now, destination.RoomPoll)})
			return core.BytesAtOnce
		}
	}
	l.setSweep(left)
	l.setSweep(later)
	if len(refs) > 0 {
		read = max(read, int64(l.Shape.BlockBytes), int64(len(refs))*expiryCost)
	}
	return read
}
