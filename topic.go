package millrace

import (
	"context"
	"time"

	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// Topic is a log of records in partitions. Reading removes nothing.
type Topic struct{ handle }

// TopicConfig configures a topic.
type TopicConfig struct {
	Partitions int // default: as stored, or 1; at most 10,000
	Retention  Retention

	// Compact keeps at least the newest record of each key. Keyless messages are then
	// ErrInvalid. A tombstone stays for TombstoneAge, by default 24 hours, and until
	// every group has committed it. A record past its TTL reads as a tombstone.
	Compact      bool
	TombstoneAge time.Duration

	IndexKeys   bool // make ReadOptions.Key cost what that key's records cost; it covers records from then on
	Compression Compression
	DedupWindow time.Duration // default: off
	Durability  Durability
}

// Retention says which records a topic removes. Its zero value keeps everything. A
// queue fed from the topic counts as a group. With no group, nothing counts as read.
type Retention struct {
	MaxAge     time.Duration // since it was appended
	MaxBytes   int64         // stored bytes of the whole topic
	KeepUnread bool          // overrides both for what a group has not committed; at MaxBytes, publishers get ErrFull
	DropRead   bool          // remove what every group has committed
}

func (c *TopicConfig) spec() spec.Spec {
	return spec.Spec{
		Partitions: c.Partitions, Compact: c.Compact, TombstoneAge: c.TombstoneAge, IndexKeys: c.IndexKeys,
		MaxAge: c.Retention.MaxAge, MaxBytes: c.Retention.MaxBytes, KeepUnread: c.Retention.KeepUnread, DropRead: c.Retention.DropRead,
		Codec: segment.Codec(c.Compression), DedupWindow: c.DedupWindow, Durability: spec.Durability(c.Durability),
	}
}

// Config returns the topic's configuration as it is stored.
func (t *Topic) Config() (TopicConfig, error) {
	s, _, err := t.entity.Config()
	return TopicConfig{
		Partitions: s.Partitions, Compact: s.Compact, TombstoneAge: s.TombstoneAge, IndexKeys: s.IndexKeys,
		Retention:   Retention{MaxAge: s.MaxAge, MaxBytes: s.MaxBytes, KeepUnread: s.KeepUnread, DropRead: s.DropRead},
		Compression: Compression(s.Codec), DedupWindow: s.DedupWindow, Durability: Durability(s.Durability),
	}, err
}

// Position is where a record is. An offset counts from 0 in each partition. It is
// reused only where power loss took a Written record.
type Position struct {
	Partition int
	Offset    int64
}

// Record is a message in a topic.
type Record struct {
	Message
	Position
	Topic string

	appended   int64             // in Unix nanoseconds
	assignment *group.Assignment // which group and assignment delivered it
}

// Appended returns when the broker appended the record, by its own clock. Retention and
// [AtTime] go by this, whatever the message's Time.
func (r Record) Appended() time.Time { return time.Unix(0, r.appended) }

// WithAppended returns the record with another time of appending, for [Topic.AppendAt].
func (r Record) WithAppended(t time.Time) Record {
	r.appended = spec.UnixNano(t)
	return r
}

// Publish appends all of msgs, or none. A keyed message goes to the partition that
// Kafka's Java client would pick; keyless ones are spread evenly.
func (t *Topic) Publish(ctx context.Context, msgs ...Message) error {
	if t.broker.isView {
		return errView
	}
	return t.entity.Publish(ctx, storedAll(msgs))
}

// Append is Publish that returns each message's position. It refuses a DeliverAt in
// the future. A duplicate gets its first position, or -1 in both fields if the
// first was scheduled.
func (t *Topic) Append(ctx context.Context, msgs ...Message) ([]Position, error) {
	return t.append(ctx, nil, msgs)
}

// AppendTo is Append to a partition of the caller's choice.
func (t *Topic) AppendTo(ctx context.Context, partition int, msgs ...Message) ([]Position, error) {
	return t.append(ctx, &partition, msgs)
}

func (t *Topic) append(ctx context.Context, partition *int, msgs []Message) ([]Position, error) {
	if t.broker.isView {
		return nil, errView
	}
	at := make([]Position, len(msgs))
	err := t.entity.Append(ctx, partition, storedAll(msgs), func(i int, p spec.Position) { at[i] = Position(p) })
	if err != nil {
		return nil, err
	}
	return at, nil
}

// AppendAt appends each record's Message at its own Position, as when a topic is copied. A
// record that has a time of appending keeps it, unless that is still to come. It
// stores all or none, duplicates included. Offsets may be left out, and readers pass over those.
// One that its partition has already passed is [ErrConflict].
func (t *Topic) AppendAt(ctx context.Context, records ...Record) error {
	if t.broker.isView {
		return errView
	}
	msgs, at, times := make([]Message, len(records)), make([]spec.Position, len(records)), make([]int64, len(records))
	for i := range records {
		msgs[i], at[i], times[i] = records[i].Message, spec.Position(records[i].Position), records[i].appended
	}
	return t.entity.AppendAt(ctx, storedAll(msgs), at, times)
}

// SkipTo leaves offsets out, so that a partition's next record gets the one given. An empty
// partition that nothing reads begins there. An offset that the partition has already passed is [ErrConflict].
func (t *Topic) SkipTo(ctx context.Context, next Position) error {
	if t.broker.isView {
		return errView
	}
	return t.entity.SkipTo(ctx, spec.Position(next))
}

// AddPartitions adds n partitions. It is explicit because it moves keys to other
// partitions. Read keeps a key's records in order across that, and a group does not.
// A compacted topic keeps its tombstones for good from then on.
func (t *Topic) AddPartitions(ctx context.Context, n int) error {
	if t.broker.isView {
		return errView
	}
	return t.entity.AddPartitions(ctx, n)
}

// Compact does now what a compacted topic does in the background. Offsets do not change.
func (t *Topic) Compact(ctx context.Context) error {
	if t.broker.isView {
		return errView
	}
	return t.entity.Topic().Compact(ctx)
}

// Cancel removes the scheduled messages with an ID that are not yet due, or returns [ErrNotFound].
func (t *Topic) Cancel(ctx context.Context, id string) error { return t.cancel(ctx, id) }

// Delete removes the topic, its records and the bindings to it. It is [ErrConflict]
// while a group or a queue reads the topic, or something names it as DeadLetter or
// Alternate. Afterwards its methods return [ErrNotFound].
func (t *Topic) Delete() error { return t.delete(false) }

func (t *Topic) destination() *handle {
	if t == nil {
		return nil
	}
	return &t.handle
}
