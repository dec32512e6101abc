package millrace

import (
	"context"
	"time"

	"github.com/millrace/millrace/internal/queue"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// Queue hands each message to one consumer at a time, until one acks it.
type Queue struct{ handle }

// QueueConfig configures a queue.
type QueueConfig struct {
	Retry RetryPolicy // default: 10 attempts

	// AckTimeout is how long a message from Receive may stay unsettled; default 30
	// minutes. It then spends its attempt and comes back at once. A running handler
	// is never redelivered.
	AckTimeout time.Duration

	// OrderByKey hands out one message of a key at a time, in the order they became
	// ready within a priority, while other keys go on. Nack and Release keep the key
	// waiting; dead-lettering frees it. A scheduled message blocks nothing until due.
	// Messages with no key are unordered, and each tenant has keys of its own.
	OrderByKey bool

	PerTenant TenantLimits // for each Message.Tenant, and for the messages with none

	// TrackIDs makes an ID name one job, for the messages published from then on. While that
	// job is ready, delayed or in flight, a publish of its ID is a duplicate. A message with no
	// ID is not tracked. See [Queue.Lookup].
	TrackIDs     bool
	KeepFinished time.Duration // how long Lookup knows a job that has left; default 24 hours, negative: not at all

	TTL       time.Duration
	MaxLength int64 // counts ready, delayed and in-flight messages, as MaxBytes does
	MaxBytes  int64 // of bodies
	Overflow  Overflow

	// Rejected and exhausted messages go to DeadLetter, or to the queue "<name>.dead"
	// where it is nil or cannot take them. Expired and overflowed ones are dead-lettered
	// only if DeadLetter is set. Dead-lettering and Redrive bypass dedup, never wait for
	// room in a queue, and clear TTL and DeliverAt.
	DeadLetter           Destination
	DeadLetterRoutingKey string // default: the message's own

	Source      Source // feed the queue from a topic, each record exactly once
	Compression Compression
	DedupWindow time.Duration // default: off; an ID is free again if its message is cancelled, purged or dropped
	Durability  Durability
}

// TenantLimits bound what one tenant takes of a queue's consumers. A tenant at its limit takes
// no worker and spends no attempt, and the others go on. Zero is no limit.
type TenantLimits struct {
	MaxInFlight int
	PerSecond   float64 // deliveries, evenly spaced
}

// RetryPolicy says how often a failed message is tried, and when. The wait grows
// exponentially, with jitter, and always lies within the two bounds.
type RetryPolicy struct {
	MaxAttempts            int           // negative: no limit
	MinBackoff, MaxBackoff time.Duration // default 1 s and 5 min; a negative MinBackoff: no wait
}

// Overflow is what a queue at its limit does with a publish.
type Overflow uint8

// The choices.
const (
	RejectNew   Overflow = iota // return ErrFull
	WaitForRoom                 // block publishers, and let them in as they came
	DropOldest                  // remove the oldest ready message of the lowest priority; also when the disk is full
)

// Source feeds a queue from a topic. The queue keeps a few hundred records ready,
// and the rest stay in the topic until its consumers need them, so tenants take turns
// only within those. While all of them must wait, it takes more. A record's TTL and
// the queue's run from when it was appended to the topic.
type Source struct {
	Topic  string
	From   Start // fixed when the queue is first given the Source
	Filter Filter
}

func (c *QueueConfig) spec() spec.Spec {
	s := spec.Spec{
		Retry: retry.Policy(c.Retry), AckTimeout: c.AckTimeout, OrderByKey: c.OrderByKey,
		TTL: c.TTL, MaxLength: c.MaxLength, MaxBytes: c.MaxBytes, Overflow: spec.Overflow(c.Overflow),
		PerTenant: spec.TenantLimits(c.PerTenant), TrackIDs: c.TrackIDs, KeepFinished: c.KeepFinished,
		DeadLetterKey: c.DeadLetterRoutingKey, From: c.Source.From.at, Filter: spec.Filter(c.Source.Filter),
		Codec: segment.Codec(c.Compression), DedupWindow: c.DedupWindow, Durability: spec.Durability(c.Durability),
	}
	if c.Source.Topic != "" {
		s.Topics = []string{c.Source.Topic}
	}
	return s
}

// Config returns the queue's configuration as it is stored.
func (q *Queue) Config() (QueueConfig, error) {
	s, deadLetter, err := q.entity.Config()
	c := QueueConfig{
		Retry: RetryPolicy(s.Retry), AckTimeout: s.AckTimeout, OrderByKey: s.OrderByKey,
		TTL: s.TTL, MaxLength: s.MaxLength, MaxBytes: s.MaxBytes, Overflow: Overflow(s.Overflow),
		PerTenant: TenantLimits(s.PerTenant), TrackIDs: s.TrackIDs, KeepFinished: s.KeepFinished,
		DeadLetter: q.broker.destinationOf(deadLetter), DeadLetterRoutingKey: s.DeadLetterKey,
		Compression: Compression(s.Codec), DedupWindow: s.DedupWindow, Durability: Durability(s.Durability),
	}
	if len(s.Topics) > 0 {
		c.Source = Source{Topic: s.Topics[0], From: Start{s.From}, Filter: Filter(s.Filter)}
	}
	return c, err
}

// Publish stores all of msgs, or none.
func (q *Queue) Publish(ctx context.Context, msgs ...Message) error {
	if q.broker.isView {
		return errView
	}
	return q.entity.Publish(ctx, storedAll(msgs))
}

// Receive waits for a message. The caller settles it within the AckTimeout.
func (q *Queue) Receive(ctx context.Context) (*Delivery, error) {
	return q.receive(ctx, spec.Want{Count: 1})
}

// TryReceive is Receive that returns [ErrEmpty] in place of waiting.
func (q *Queue) TryReceive() (*Delivery, error) {
	return q.receive(context.Background(), spec.Want{Count: 1, NoWait: true})
}

func (q *Queue) receive(ctx context.Context, want spec.Want) (*Delivery, error) {
	if q.broker.isView {
		return nil, errView
	}
	var room [1]queue.Taken
	taken, err := q.entity.Queue().Receive(ctx, queue.Lease{}, &want, room[:0])
	if err != nil {
		return nil, err
	}
	return newDelivery(&taken[0])
}

// ReceiveBatch waits for at least one message, and returns up to max, or about 8 MiB.
func (q *Queue) ReceiveBatch(ctx context.Context, max int) ([]*Delivery, error) {
	if q.broker.isView {
		return nil, errView
	}
	if max < 1 {
		return nil, invalid("ReceiveBatch needs a max of at least 1")
	}
	taken, err := q.entity.Queue().Receive(ctx, queue.Lease{}, &spec.Want{Count: max}, make([]queue.Taken, 0, min(max, 128)))
	if err != nil {
		return nil, err
	}
	return newDeliveries(taken)
}

// Cancel removes the scheduled messages with an ID that are not yet due, or returns [ErrNotFound].
//
// With TrackIDs it removes the job in any state. If that is running, its handler's context is
// cancelled with [ErrStale] as its cause, a transaction that acks it gets that too, and it does not
// come back. No statistic counts it any more, though it keeps its key until its handler returns.
func (q *Queue) Cancel(ctx context.Context, id string) error { return q.cancel(ctx, id) }

// Purge removes all but in-flight messages, and returns how many. It also passes
// over what the queue's Source holds for it.
func (q *Queue) Purge(ctx context.Context) (int64, error) {
	if q.broker.isView {
		return 0, errView
	}
	return q.entity.Queue().Purge(ctx)
}

// Delete removes the queue and the bindings to it. It is [ErrConflict] while the queue
// holds messages, or something names it as DeadLetter or Alternate. Afterwards its
// methods, and its blocked calls, return [ErrNotFound].
func (q *Queue) Delete() error { return q.delete(false) }

// ForceDelete is Delete that also discards the queue's messages.
func (q *Queue) ForceDelete() error { return q.delete(true) }

func (q *Queue) destination() *handle {
	if q == nil {
		return nil
	}
	return &q.handle
}
