package destination

import (
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/alarm"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/wire"
	"github.com/millrace/millrace/segment"
)

// TimerKind says what a timer is for. Timers live in the store, in order of due time, so
// any number of them takes no memory. A key is the due time, the kind, and the rest.
type TimerKind byte

// The kinds, with the rest of the key and the value.
const (
	Scheduled TimerKind = 's' // serial: a message that waits for its DeliverAt
	Retry     TimerKind = 'r' // serial: a message that waits out its backoff
	Sweep     TimerKind = 'w' // log, from, to: nothing; some of those offsets may have expired
	RunSweep  TimerKind = 'x' // log, run: format 1's sweep, of the 256 offsets of a run
)

const timerKindAt = keys.SpaceSize + 8

// Timer is a timer as it is stored.
type Timer store.Row

// Due is when t is to fire.
func (t Timer) Due() int64 { return int64(keys.UintAt(t.Key, keys.SpaceSize)) }

// Kind is what t is for.
func (t Timer) Kind() TimerKind { return TimerKind(t.Key[min(timerKindAt, len(t.Key)-1)]) }

// Number returns one of those that follow the kind in t's key.
func (t Timer) Number(i int) int64 { return int64(keys.UintAt(t.Key, timerKindAt+1+8*i)) }

// IsSweep reports whether t is a sweep, of either kind.
func (t Timer) IsSweep() bool { return t.Kind() == Sweep || t.Kind() == RunSweep }

// Record returns the message that t holds, or nil.
func (t Timer) Record() segment.Record { return WholeRecord(t.Value) }

// WholeRecord returns nil unless value is exactly one record.
func WholeRecord(value []byte) segment.Record {
	if r, _ := segment.Cut(value); len(r) == len(value) {
		return r
	}
	return nil
}

// MustGet returns a record that the store has to hold. If it does not, the broker
// fails, and what the caller does with the stand-in is never committed.
func (d *Destination) MustGet(key string) segment.Record {
	value, _, err := d.Core().Keys().Get(key)
	r := WholeRecord(value)
	if err == nil && r == nil {
		err = fmt.Errorf("a message of %v is missing from the store: %w", d, wire.ErrMalformed)
	}
	d.Core().Fail(err)
	if r == nil {
		r, _ = segment.Cut(nil)
	}
	return r
}

// timers is what a destination keeps of its timers in memory.
type timers struct {
	alarm  alarm.Alarm
	from   string // no timer is before this key; it saves stepping over deleted ones
	pauses int

	// A step of firing began in this key space, and before this checkpoint. Since then no key that is
	// below the lowest has been set, or passed over.
	space      uint64
	checkpoint int64
	lowest     string
	spoiled    bool // it must be done again

	// Scheduled messages up to a serial are known to be durable. The other two serials
	// will be once the journal is flushed that far.
	durable         int64
	earlier, latest serialAt
}

type serialAt struct{ serial, position int64 }

func (t *timers) noteFlushed(c *core.Core) {
	if c.IsFlushed(t.earlier.position) {
		t.durable, t.earlier = max(t.durable, t.earlier.serial), t.latest
	}
	if c.IsFlushed(t.latest.position) {
		t.durable = t.latest.serial
	}
}

// RoomPoll is how often to look for disk space that another program may have freed.
const RoomPoll = 100 * time.Millisecond

// TimerKey begins the key of a timer.
func (d *Destination) TimerKey(due int64, kind TimerKind) keys.Key {
	return keys.In(d.Space(), keys.Timer).Int(due).Byte(byte(kind))
}

// SetTimer stores a timer, and takes ownership of its value.
func (d *Destination) SetTimer(t Timer) {
	if d.Count(spec.TimerSerial) == 0 {
		d.Add(spec.TimerSerial, 1) // so that Resume looks for timers
	}
	d.Core().Put(t.Key, t.Value)
	d.timers.from, d.timers.lowest = min(d.timers.from, t.Key), min(d.timers.lowest, t.Key)
	d.timers.alarm.Set(t.Due())
}

// firstTimerKey is where to begin a search for the timer that is due soonest.
func (d *Destination) firstTimerKey() string {
	return max(d.timers.from, keys.In(d.Space(), keys.Timer).String())
}

// PauseTimers keeps timers from firing until resume is called.
func (d *Destination) PauseTimers() (resume func()) {
	d.timers.pauses++
	return func() {
		if d.timers.pauses--; !d.Deleted() {
			d.timers.alarm.Set(0)
		}
	}
}

// timersAtOnce keeps a step to about half a millisecond.
const timersAtOnce = 128

func (d *Destination) fires() bool {
	return d.Usable() == nil && d.timers.pauses == 0 && (d.Spec().TTL == 0 || !d.AwaitsDeclaration())
}

// readTimers returns the first few timers that are due, the key from which to go on, and when. It lets go
// of the lock, so any of them may have been deleted since.
func (d *Destination) readTimers(now int64) (due []store.Row, next string, at int64) {
	c, later := d.Core(), d.TimerKey(now+1, 0).String()
	present := c.ViewKeys(store.Range{From: d.firstTimerKey(), To: later}, timersAtOnce)
	future := c.ViewKeys(store.Range{From: max(d.firstTimerKey(), later), To: keys.In(d.Space(), keys.Timer).End()}, 1)
	var err error
	next, at = later, spec.Never
	c.Fail(c.Unlocked(func() {
		var first []store.Row
		var rest store.Range
		if due, rest, err = c.PageKeys(&present); err == nil && rest.Empty() {
			first, rest, err = c.PageKeys(&future)
		}
		if len(first) > 0 {
			rest.From = first[0].Key
		} else if rest.Empty() {
			return
		}
		next, at = rest.From, Timer{Key: rest.From}.Due()
	}))
	c.Fail(err)
	return due, next, at
}

// MayFire reports whether a timer of the present step is still to fire, since the lock has been free.
// If that cannot be told, the timer is left to another step.
func (d *Destination) MayFire(timer Timer) bool {
	c, t := d.Core(), &d.timers
	if !d.fires() {
		t.lowest = min(t.lowest, timer.Key)
		return false
	}
	if t.space != d.Space() || t.checkpoint != c.NextCheckpoint() { // so the keys in memory may not tell of a deletion
		t.lowest, t.spoiled = min(t.lowest, timer.Key), true
		return false
	}
	_, found, changed := c.UnstoredKey(timer.Key)
	return found || !changed
}

func (d *Destination) fireTimers(now int64) {
	for again := true; again && d.fires(); again = d.timers.spoiled {
		d.timers.spoiled = false
		d.fireSome(now)
	}
}

func (d *Destination) fireSome(now int64) {
	c, t := d.Core(), &d.timers
	t.space, t.checkpoint, t.lowest = d.Space(), c.NextCheckpoint(), keys.In(d.Space(), keys.Timer).End()
	due, next, at := d.readTimers(now)
	t.noteFlushed(c)
	work := int64(0)
	for _, row := range due {
		if !d.MayFire(Timer(row)) {
			continue
		}
		if work >= core.BytesAtOnce/4 || c.Failure() != nil {
			next, at = row.Key, 0
			break
		}
		if len(row.Value) > 0 && !d.hasRoomToFire(int64(len(row.Value))) {
			c.Reclaim()
			next, at = row.Key, spec.Later(now, RoomPoll)
			break
		}
		read, ok := d.Rules.Fire(Timer(row), now)
		if work += read + int64(len(row.Value)); !ok {
			c.Fail(fmt.Errorf("a timer of %v: %w", d, wire.ErrMalformed))
		}
	}
	if t.from = min(next, t.lowest); d.Usable() == nil {
		d.Rules.Grew(now)
		t.alarm.Set(at)
	}
}

// hasRoomToFire lets a timer have the last of the room if consumers have nothing else to do.
func (d *Destination) hasRoomToFire(n int64) bool {
	return d.Core().HasRoom(d.Margin(), n) || d.Rules.Blocked() && d.Core().HasRoom(core.ToFree, n)
}
