// Package deadletter says what a message becomes when a queue or a group gives it up:
// how that is counted, what its history records, and where it must not go next. It
// changes nothing itself; the engine's Sender does.
package deadletter

import (
	"cmp"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// Reason is why a message was given up.
type Reason string

// The reasons.
const (
	Rejected  Reason = "rejected"
	Exhausted Reason = "exhausted"
	Expired   Reason = "expired"
	Overflow  Reason = "overflow"
)

// Death is why a message is given up, and for a group's record where that lies.
type Death struct {
	Reason Reason
	Cause  string
	Topic  string
	At     spec.Position
}

// Sender sends on the records that queues and groups give up.
type Sender interface {
	// PlanDeadLetter changes nothing, and returns nil if the disk has no room for the letter.
	// Otherwise the caller removes the record, and then calls send within the same entry.
	PlanDeadLetter(from *core.Entity, r segment.Record, d Death) (send func())
}

// GroupPrefix begins the Queue of a stored Death that happened in a group. No name can
// begin with it, since names are UTF-8.
const GroupPrefix = "\xff"

// QueueName is the name of the queue that takes what n's own destination cannot.
func QueueName(n *core.Entity) string { return n.Name() + ".dead" }

// Outcome returns how n counts a message that it gives up. Any but DeadLettered is a drop.
func Outcome(n *core.Entity, reason Reason) spec.Counter {
	switch {
	case n.Spec().Fallback != 0:
	case reason == Expired:
		return spec.Expired
	case reason == Overflow:
		return spec.Overflowed
	}
	return spec.DeadLettered
}

// Letter is a message and the deaths that it has been through, the newest first.
type Letter struct {
	segment.Message
	Deaths Deaths
}

// Deaths is those of one message, the newest first.
type Deaths []segment.Death

// Read decodes a record. The letter shares memory with it.
func Read(r segment.Record) (l Letter, err error) {
	var h segment.History
	err = r.View(&l.Message, &h)
	l.Deaths = h.Deaths
	return l, err
}

// Record encodes the letter as it starts afresh in another place.
func (l *Letter) Record(now int64) segment.Record {
	l.TTL, l.DeliverAt = 0, time.Time{}
	return segment.AppendRecord(make([]byte, 0, len(l.Body)+128), &l.Message, now, &segment.History{Deaths: l.Deaths})
}

// AddDeath puts a death first, merged with any earlier one of the same place and reason,
// and gives the letter the routing key that n asks for.
func (l *Letter) AddDeath(n *core.Entity, death Death, now int64) {
	d := segment.Death{
		Queue: placeName(n), Reason: string(death.Reason), Cause: death.Cause, Count: 1, Time: time.Unix(0, now), RoutingKey: l.RoutingKey,
		Topic: death.Topic, Partition: death.At.Partition, Offset: death.At.Offset,
	}
	if i := slices.IndexFunc(l.Deaths, func(o segment.Death) bool { return o.Queue == d.Queue && o.Reason == d.Reason }); i >= 0 {
		d.Count += l.Deaths[i].Count
		l.Deaths = slices.Delete(l.Deaths, i, i+1)
	}
	l.Deaths, l.RoutingKey = slices.Insert(l.Deaths, 0, d), cmp.Or(n.Spec().DeadLetterKey, l.RoutingKey)
}

func placeName(n *core.Entity) string {
	if n.Kind() == spec.Group {
		return GroupPrefix + n.Name()
	}
	return n.Name()
}

// maxRounds is how often a message may go round a cycle of rejections in which
// nothing makes it wait.
const maxRounds = 100

// CloseCycle reports whether reaching a queue or a group would send the letter round
// for ever. As in RabbitMQ, a rejection on the way makes the cycle a deliberate one.
func (deaths Deaths) CloseCycle(n *core.Entity) bool {
	name, deliberate, waits := placeName(n), false, false
	for _, d := range deaths {
		deliberate, waits = deliberate || Reason(d.Reason) == Rejected, waits || Reason(d.Reason) == Expired
		if d.Queue == name {
			return !deliberate || !waits && d.Count >= maxRounds
		}
	}
	return false
}
