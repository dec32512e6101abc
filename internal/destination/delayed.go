package destination

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/segment"
)

// Delay keeps a record, which it takes ownership of, until it is due.
func (d *Destination) Delay(kind TimerKind, r segment.Record, due int64) Timer {
	d.Add(spec.TimerSerial, 1)
	t := Timer{d.TimerKey(due, kind).Int(d.Count(spec.TimerSerial)).String(), r}
	d.SetTimer(t)
	d.Core().NoteRecord(len(r))
	d.countDelayed(spec.One(int64(len(r.Body()))))
	return t
}

func (d *Destination) countDelayed(change spec.Amount) {
	d.Add(spec.Delayed, change.Count)
	d.Add(spec.DelayedBytes, change.Bytes)
	d.Rules.CountDelayed(change)
}

// Schedule keeps a published record until its DeliverAt.
func (d *Destination) Schedule(r segment.Record, due int64) Timer {
	c, t := d.Core(), d.Delay(Scheduled, bytes.Clone(r), due)
	d.Add(spec.Published, 1)
	d.timers.noteFlushed(c)
	d.timers.latest = serialAt{keys.LastInt(t.Key), c.EntryPosition()}
	if key, ok := d.cancelKey(t); ok {
		c.Put(key, nil)
	}
	return t
}

// cancelKey returns the key that leads from the ID of a scheduled message to its timer,
// if it has an ID.
func (d *Destination) cancelKey(t Timer) (key string, ok bool) {
	id := segment.Record(t.Value).ID()
	if id == "" || t.Kind() != Scheduled {
		return "", false
	}
	return keys.In(d.Space(), keys.Scheduled).Text(id).Int(t.Due()).Int(keys.LastInt(t.Key)).String(), true
}

// Undelay takes a message out of the timers.
func (d *Destination) Undelay(t Timer) {
	d.Core().Delete(t.Key)
	d.countDelayed(spec.Amount{Count: -1, Bytes: -int64(len(segment.Record(t.Value).Body()))})
	if key, ok := d.cancelKey(t); ok {
		d.Core().Delete(key)
	}
}

// FireScheduled moves a scheduled message to a log, and reports whether t is one. With
// showEarly, it is shown at once if its timer is known to be durable.
func (d *Destination) FireScheduled(t Timer, now int64, showEarly bool) bool {
	r := t.Record()
	if t.Kind() != Scheduled || r == nil {
		return false
	}
	d.Undelay(t)
	r.SetAppended(now)
	d.deposit(r, showEarly && keys.LastInt(t.Key) <= d.timers.durable, false)
	return true
}

// Cancel removes the scheduled messages with an ID, and reports whether there were any.
func (d *Destination) Cancel(id string) (found bool) {
	c := d.Core()
	from, to := keys.In(d.Space(), keys.Scheduled).Text(id).Range()
	for d.Count(spec.Delayed) > 0 && c.Failure() == nil {
		index, next, err := store.Page(c.Keys(), from, to, 1)
		c.Fail(err)
		if len(index) == 0 {
			break
		}
		at := index[0].Key
		key := d.TimerKey(int64(keys.UintAt(at, len(at)-16)), Scheduled).Int(keys.LastInt(at)).String()
		r := d.MustGet(key)
		d.Rules.Unscheduled(Timer{key, r})
		d.Undelay(Timer{key, r})
		d.FreeID(r)
		d.Add(spec.Cancelled, 1)
		d.Rules.RoomFreed()
		from, found = next, true
	}
	return found
}

// RemoveDelayed takes out all messages that are delayed now. Removed
// is told of each. The caller has paused the timers.
func (d *Destination) RemoveDelayed(pace *core.Pace, removed func(Timer)) error {
	last := d.Count(spec.TimerSerial)
	for from := d.firstTimerKey(); d.Count(spec.Delayed) > 0; {
		rows, next, err := store.Page(d.Core().Keys(), from, keys.In(d.Space(), keys.Timer).End(), core.StepsAtOnce)
		if len(rows) == 0 || err != nil {
			return core.Classify(err)
		}
		var work spec.Amount
		for _, row := range rows {
			if t := Timer(row); t.Record() != nil && keys.LastInt(t.Key) <= last {
				d.Undelay(t)
				removed(t)
			}
			work = work.Plus(spec.One(int64(len(row.Value))))
		}
		space := d.Space()
		if err := pace.Did(work); err != nil || space != d.Space() {
			return err
		}
		from = next
	}
	return nil
}

// Browsed is a message that is looked at and not taken. The record is read-only.
type Browsed struct {
	Record   segment.Record
	Err      error // in place of all else: the messages here cannot be read
	Attempts int
	InFlight bool
	Due      time.Time // zero unless it is delayed
	Cause    string    // of its last failure, if that is later than the record
	Cursor   string
}

// DelayedCursor begins the cursor of each message that is under a timer.
const DelayedCursor = "t"

// Browsed describes the message that t holds.
func (t Timer) Browsed() Browsed {
	r := t.Record()
	return Browsed{Record: r, Attempts: r.Attempts(), Due: time.Unix(0, t.Due()), Cursor: DelayedCursor + hex.EncodeToString([]byte(t.Key[keys.SpaceSize:]))}
}

// TimerAt returns the timer of a message that Browsed has described, if it is still there.
func (d *Destination) TimerAt(cursor string) (t Timer, found bool, err error) {
	rest, _ := hex.DecodeString(strings.TrimPrefix(cursor, DelayedCursor))
	return d.Timer(string(rest))
}

// Timer returns the timer that holds a message, by what follows the key space in its key.
func (d *Destination) Timer(rest string) (t Timer, found bool, err error) {
	t.Key = keys.In(d.Space(), keys.Timer).Tail(rest)
	t.Value, found, err = d.Core().Keys().Get(t.Key)
	return t, found && t.Record() != nil, core.Classify(err)
}

// ErrCursor reports a cursor that no Browse gave.
var ErrCursor = fmt.Errorf("%w: the cursor is not one that Browse gave", errs.ErrInvalid)

// BrowseDelayed yields the messages that are under timers, the soonest first, from a cursor on.
func (d *Destination) BrowseDelayed(ctx context.Context, cursor string, yield func(Browsed) bool) error {
	start, err := hex.DecodeString(strings.TrimPrefix(cursor, DelayedCursor))
	if err != nil {
		return ErrCursor
	}
	for from := ""; ; {
		var rows []store.Row
		err := errors.Join(ctx.Err(), d.View(func() (err error) {
			if timers := keys.In(d.Space(), keys.Timer); d.Count(spec.Delayed) > 0 {
				rows, from, err = store.Page(d.Core().Keys(), max(from, d.firstTimerKey(), timers.Tail(string(start))), timers.End(), core.StepsAtOnce)
			}
			return core.Classify(err)
		}))
		if err != nil || len(rows) == 0 {
			return err
		}
		for _, row := range rows {
			if t := Timer(row); t.Record() != nil && !yield(t.Browsed()) {
				return nil
			}
		}
	}
}
