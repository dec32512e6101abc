// Package destination is what topics and queues have in common: messages arrive in their
// logs, wait under their timers, and are remembered by their IDs. It touches an entity's
// timer, schedule and dedup keys. Which log takes a message is up to the entity's Rules.
package destination

import (
	"fmt"

	"github.com/millrace/millrace/internal/alarm"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/dedup"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/segment"
)

// Destination is embedded in a topic or a queue.
type Destination struct {
	*core.Entity
	Rules      Rules
	undeclared alarm.Alarm // set while it awaits its declaration

	timers   timers
	ids      dedup.Window
	idsAlarm alarm.Alarm
}

// Rules is the topic or queue that embeds a Destination.
type Rules interface {
	// Admit checks what a batch would add against the limits. With an error it reports
	// whether there may be room later.
	Admit(*Total) (mayFit bool, err error)

	// Place returns the log that takes a record next. The caller appends it there.
	Place(r segment.Record, priority uint8, partition int) *core.Log

	// Grew keeps the destination within its limits after it has taken messages.
	Grew(now int64)

	// Fire carries out a timer. It returns how many bytes that has read from logs, and
	// whether the timer made sense. If it lets go of the lock, it then asks MayFire.
	Fire(t Timer, now int64) (read int64, ok bool)
	// Waiting is about how many bytes wait for the destination's consumers.
	Waiting() int64
	// Blocked reports whether none of that can be handed out, as when it waits behind a retry.
	Blocked() bool
	// Moved is told of a message at the end of a log that has come from a timer, or has arrived
	// from another entity.
	Moved(r segment.Record, to *core.Log, arrived bool)
	// HasJob reports whether a tracked message with an ID is ready, delayed or in flight.
	HasJob(id string) (bool, error)
	// Unscheduled is told of a scheduled message that has been cancelled.
	Unscheduled(t Timer)
	// CountDelayed is told of the messages that enter or leave the timers.
	CountDelayed(change spec.Amount)

	// RoomFreed is called when messages have left the destination.
	RoomFreed()

	// Review starts whatever background work the destination may need.
	Review()
}

// AnyPartition leaves the choice of a partition to Place.
const AnyPartition = -1

// Total is what a batch adds to one destination.
type Total struct {
	Ready, Delayed spec.Amount
	Freed          spec.Amount // by the acks of the same transaction
	Largest        int64       // of the bodies that are ready
	RecordBytes    int64       // as they are stored
}

// Init readies d.
func (d *Destination) Init(n *core.Entity, rules Rules) {
	d.Entity, d.Rules = n, rules
	d.timers.alarm.Init(n.Core().Alarms(), d.fireTimers)
	d.idsAlarm.Init(n.Core().Alarms(), d.expireIDs)
	d.undeclared.InitSteady(n.Core().Alarms(), func(int64) { d.review() })
	n.HurryOnCatchUp(&d.timers.alarm)
}

// CheckKey refuses a message with no key where one is needed.
func (d *Destination) CheckKey(hasKey bool) error {
	if d.Spec().Compact && !hasKey {
		return fmt.Errorf("%w: %v is compacted, so every message needs a Key", errs.ErrInvalid, d)
	}
	return nil
}

// Refusal returns why d cannot take a record without waiting, if so.
func (d *Destination) Refusal(r segment.Record) error {
	if err := d.CheckKey(r.Key() != ""); err != nil {
		return err
	}
	body := int64(len(r.Body()))
	_, err := d.Rules.Admit(&Total{Ready: spec.One(body), Largest: body, RecordBytes: int64(len(r))})
	return err
}

func (d *Destination) deposit(r segment.Record, durable, arrived bool) {
	l := d.Rules.Place(r, r.Envelope().Priority, AnyPartition)
	l.Append(r, d.Synced() && !durable)
	d.Rules.Moved(r, l, arrived)
}

// Margin is what a move into d must leave of the disk. The last of the room is kept for a
// destination whose consumers have nothing else to do, since they will soon free it again.
func (d *Destination) Margin() core.Margin {
	if d.Core().Drained(d.Rules.Waiting()) {
		return core.ToFree
	}
	return core.ToMove
}

// Arrive appends a record that comes from another entity, and so counts as published. Unless it is
// durable there, it is hidden as a publish would be. The caller calls Grew afterwards.
func (d *Destination) Arrive(r segment.Record, durable bool) {
	d.deposit(r, durable, true)
	d.Add(spec.Published, 1)
}

// Save fills in d's part of its entity's state.
func (d *Destination) Save(s *stored.State) { s.IDs = d.ids.Copy() }

// Restore reverses Save.
func (d *Destination) Restore(s *stored.State) {
	d.changeIDs(func() { d.ids = s.IDs })
}

// Resume sets the alarms of a destination that has just been recovered.
func (d *Destination) Resume() {
	d.timers.latest.serial = d.Count(spec.TimerSerial)
	d.awaitDeclaration()
	d.review()
}

func (d *Destination) review() {
	if d.Count(spec.TimerSerial) > 0 {
		d.timers.alarm.Set(0)
	}
	if !d.ids.Empty() {
		d.idsAlarm.Set(0)
	}
	d.Rules.Review()
}

// Redeclared applies a new spec to what is already there.
func (d *Destination) Redeclared(old *spec.Spec) {
	if d.Spec().DedupWindow != old.DedupWindow {
		d.idsAlarm.Set(0)
	}
}

// Destroy lets go of a destination whose entity has been removed.
func (d *Destination) Destroy() {
	for !d.ids.Empty() {
		d.forgetOldestIDs()
	}
	d.timers.alarm.Stop()
	d.idsAlarm.Stop()
	d.undeclared.Stop()
}

// Apply replays an operation on dedup IDs, and reports whether it was one.
func (d *Destination) Apply(o *op.Op) bool {
	switch o.Code {
	case op.AddGeneration:
		d.addGeneration(uint64(o.N[1]), o.N[2], o.N[3])
	case op.AddID:
		d.addID(string(o.S[0]), dedup.Entry{At: o.N[1], Partition: int(o.N[2]), Offset: o.N[3]})
	case op.DropGeneration:
		d.dropGeneration()
	default:
		return false
	}
	return true
}
