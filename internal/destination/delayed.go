package destination

import (
	"bytes"
	"context"
	"errors"
	"time"

	"github.com/millrace/millrace/internal/core"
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
	d.countDelayed(spec.One(int64(len(r.Body()))))
	return t
}

func (d *Destination) countDelayed(change spec.Amount) {
	d.Add(spec.Delayed, change.Count)
	d.Add(spec.DelayedBytes, change.Bytes)
	d.Rules.CountDelayed(change)
}

// Schedule keeps a published record until its DeliverAt.
func (d *Destination) Schedule(r segment.Record, due int64) {
	c, t := d.Core(), d.Delay(Scheduled, bytes.Clone(r), due)
	d.Add(spec.Published, 1)
	d.timers.noteFlushed(c)
	d.timers.latest = serialAt{keys.LastInt(t.Key), c.EntryPosition()}
	if key, ok := d.cancelKey(t); ok {
		c.Put(key, nil)
	}
}

// cancelKey returns the key that leads from the ID of a scheduled message to its timer,
// if it has an ID.
func (d *Destination) cancelKey(t Timer) (key string, ok bool) {
	id := segment.Record(t.Value).Envelope().ID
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
	d.Deposit(r, showEarly && keys.LastInt(t.Key) <= d.timers.durable)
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
		d.Undelay(Timer{key, r})
		d.FreeID(r)
		d.Add(spec.Cancelled, 1)
		d.Rules.RoomFreed()
		from, found = next, true
	}
	return found
}

// RemoveDelayed takes out all messages that are delayed now, and frees their IDs. Removed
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
				d.FreeID(t.Value)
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
}

// BrowseDelayed yields the messages that wait for a time, the soonest first.
func (d *Destination) BrowseDelayed(ctx context.Context, yield func(Browsed) bool) error {
	for from := ""; ; {
		var rows []store.Row
		err := errors.Join(ctx.Err(), d.View(func() (err error) {
			if d.Count(spec.Delayed) > 0 {
				rows, from, err = store.Page(d.Core().Keys(), max(from, d.firstTimerKey()), keys.In(d.Space(), keys.Timer).End(), core.StepsAtOnce)
			}
			return core.Classify(err)
		}))
		if err != nil || len(rows) == 0 {
			return err
		}
		for _, row := range rows {
			t := Timer(row)
			if r := t.Record(); r != nil && !yield(Browsed{Record: r, Attempts: r.Attempts(), Due: time.Unix(0, t.Due())}) {
				return nil
			}
		}
	}
}
