package millrace

import (
	"strings"
	"time"

	"github.com/millrace/millrace/internal/deadletter"
	"github.com/millrace/millrace/internal/queue"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/segment"
)

// Delivery is a message that a queue has handed out.
//
// Settling it survives a crash of the process on return, and power loss within a
// second. It takes no context, so it still works during shutdown. Only the first
// settlement counts; later ones get [ErrStale].
type Delivery struct {
	Message
	Queue   string
	Attempt int     // from 1; survives a crash, so a message that kills the process ends up dead-lettered
	Deaths  []Death // newest first

	lease queue.Lease
}

// Death records the times that a message was dead-lettered from one place for one reason.
type Death struct {
	Queue  string
	Reason string // "rejected", "exhausted", "expired" or "overflow"
	Cause  string // the handler's last error, up to 4 KiB
	Count  int
	Time   time.Time // of the latest
	Group  bool      // Queue is the name of a consumer group

	// Where a group's record lay.
	Topic     string
	Partition int
	Offset    int64
}

// Ack removes the message: it has been dealt with.
func (d *Delivery) Ack() error { return d.lease.Ack() }

// Nack delivers the message again after the backoff, or dead-letters it if that
// was its last attempt. The cause may be nil.
func (d *Delivery) Nack(cause error) error { return d.lease.Nack(retry.Read(cause)) }

// Reject dead-letters the message now. The cause may be nil.
func (d *Delivery) Reject(cause error) error { return d.lease.Reject(retry.Read(cause)) }

// Release delivers the message again without spending an attempt. After 0 puts it
// back in its place.
func (d *Delivery) Release(after time.Duration) error { return d.lease.Release(after) }

// Extend sets the ack timeout to end fromNow. A handler's delivery has none.
func (d *Delivery) Extend(fromNow time.Duration) error { return d.lease.Extend(fromNow) }

// decode fills d, which is zero.
func (d *Delivery) decode(t *queue.Taken) error {
	var h segment.History
	return d.complete(t, &h, t.Record.Fill(d.stored(), &h))
}

// complete fills in the rest of a delivery, given the result of decoding its message.
func (d *Delivery) complete(t *queue.Taken, h *segment.History, err error) error {
	d.Queue, d.Attempt, d.lease = t.Lease.Queue().Name(), t.Attempt, t.Lease
	if len(h.Deaths) > 0 {
		d.Deaths = deathsOf(h)
	}
	return undecodable(err)
}

// roomy is a Delivery with room for its fields and body, so that both take one allocation.
type roomy[Room any] struct {
	Delivery
	room Room
}

// allocateDelivery returns a zero Delivery and, unless that is too much, room for so many bytes. The
// sizes fill the allocator's classes.
func allocateDelivery(size int) (*Delivery, []byte) {
	switch {
	case size <= 56:
		d := new(roomy[[56]byte])
		return &d.Delivery, d.room[:size]
	case size <= 88:
		d := new(roomy[[88]byte])
		return &d.Delivery, d.room[:size]
	case size <= 120:
		d := new(roomy[[120]byte])
		return &d.Delivery, d.room[:size]
	case size <= 152:
		d := new(roomy[[152]byte])
		return &d.Delivery, d.room[:size]
	case size <= 184:
		d := new(roomy[[184]byte])
		return &d.Delivery, d.room[:size]
	case size <= 248:
		d := new(roomy[[248]byte])
		return &d.Delivery, d.room[:size]
	}
	return new(Delivery), nil
}

func newDelivery(t *queue.Taken) (*Delivery, error) {
	d, room := allocateDelivery(t.Record.ContentBytes())
	var h segment.History
	if err := d.complete(t, &h, t.Record.FillUsing(room, d.stored(), &h)); err != nil {
		return nil, err
	}
	return d, nil
}

func newDeliveries(taken []queue.Taken) (ds []*Delivery, err error) {
	ds = make([]*Delivery, len(taken))
	for i := range taken {
		if ds[i], err = newDelivery(&taken[i]); err != nil {
			return nil, err
		}
	}
	return ds, nil
}

// decode fills m, which is zero.
func decode(r segment.Record, m *Message) (deaths []Death, err error) {
	var h segment.History
	err = r.Fill(m.stored(), &h)
	return deathsOf(&h), undecodable(err)
}

func deathsOf(h *segment.History) (deaths []Death) {
	for _, d := range h.Deaths {
		name, group := strings.CutPrefix(d.Queue, deadletter.GroupPrefix)
		deaths = append(deaths, Death{
			Queue: name, Reason: d.Reason, Cause: d.Cause, Count: d.Count, Time: d.Time,
			Group: group, Topic: d.Topic, Partition: d.Partition, Offset: d.Offset,
		})
	}
	return deaths
}
