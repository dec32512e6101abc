package millrace

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/worker"
)

// ConsumerGroup reads topics, and remembers how far. Its members share the
// partitions, one owner each.
type ConsumerGroup struct{ handle }

// GroupConfig configures a consumer group.
type GroupConfig struct {
	Topics []string
	From   Start // fixed when the group first meets a topic
	Filter Filter

	// A failing record is retried in place, so order holds. By default it is never
	// skipped, and a Permanent error ends Consume with that error. With MaxAttempts or
	// DeadLetter set, an exhausted or permanently failing record goes to DeadLetter, by
	// default the queue "<group>.dead". A crash in a handler spends an attempt.
	Retry      RetryPolicy
	DeadLetter Destination
}

func (c *GroupConfig) spec() spec.Spec {
	return spec.Spec{Topics: c.Topics, From: c.From.at, Filter: spec.Filter(c.Filter), Retry: retry.Policy(c.Retry)}
}

// Config returns the group's configuration as it is stored.
func (g *ConsumerGroup) Config() (GroupConfig, error) {
	s, deadLetter, err := g.entity.Config()
	return GroupConfig{
		Topics: s.Topics, From: Start{s.From}, Filter: Filter(s.Filter),
		Retry: RetryPolicy(s.Retry), DeadLetter: g.broker.destinationOf(deadLetter),
	}, err
}

// Consume commits each record that h accepts. Each worker is a member. It stops as
// [Queue.Consume] does.
func (g *ConsumerGroup) Consume(ctx context.Context, h func(context.Context, Record) error, opts ConsumeOptions) error {
	if g.broker.isView {
		return errView
	}
	if h == nil {
		return errNoHandler
	}
	return worker.Group(ctx, g.entity.Group(), opts.forWorker(), func(ctx context.Context, polled *group.Polled) error {
		var r Record
		if opts.BorrowBody {
			r.Position, r.Topic, r.assignment = Position{polled.Assignment.Partition, polled.Offset}, polled.Assignment.Topic, polled.Assignment
			if err := r.fill(polled.Record, true); err != nil {
				return Permanent(err)
			}
		} else if err := r.decode(polled); err != nil {
			return err
		}
		return h(ctx, r)
	})
}

// ConsumeBatch is Consume for a handler that takes many records at once, each
// partition's in order. If it fails, they are all tried again. Before any is
// dead-lettered, they are handed over one at a time, to find those that fail.
func (g *ConsumerGroup) ConsumeBatch(ctx context.Context, h func(context.Context, []Record) error, opts BatchOptions) error {
	if g.broker.isView {
		return errView
	}
	if h == nil {
		return errNoHandler
	}
	decoder := func(polled []group.Polled) (worker.Call, error) {
		records, err := decodeRecords(polled)
		return func(ctx context.Context) error { return h(ctx, records) }, err
	}
	if opts.Borrow || opts.BorrowBody {
		decoder = lend[group.Polled](h)
	}
	return worker.GroupBatches(ctx, g.entity.Group(), opts.forWorker(), decoder)
}

// Join adds a member that the caller drives. Close it to give its partitions back.
func (g *ConsumerGroup) Join() (*Member, error) {
	if g.broker.isView {
		return nil, errView
	}
	members, err := g.entity.Group().Join(1)
	if err != nil {
		return nil, err
	}
	return &Member{member: members[0]}, nil
}

// Seek moves the group, running or not, in all of its topics. Records that members
// hold can no longer be committed. To an offset that has been removed, it returns
// [ErrGap] and moves nothing.
func (g *ConsumerGroup) Seek(ctx context.Context, to Start) error { return g.SeekTopic(ctx, "", to) }

// SeekTopic is Seek in one of the group's topics.
func (g *ConsumerGroup) SeekTopic(ctx context.Context, topic string, to Start) error {
	if g.broker.isView {
		return errView
	}
	return g.entity.Group().Seek(ctx, topic, to.at)
}

// Lag returns how many offsets the group has yet to commit. [ConsumerGroup.Info]
// has it by partition.
func (g *ConsumerGroup) Lag() (lag int64, err error) {
	err = g.entity.Stats(true, func(s *spec.Stats) { lag = totalLag(s) })
	return lag, err
}

// Dead returns the queue "<group>.dead", creating it if need be.
func (g *ConsumerGroup) Dead() (*Queue, error) { return g.dead() }

// Delete removes the group and its offsets. It is [ErrConflict] while the group has members.
func (g *ConsumerGroup) Delete() error { return g.delete(false) }

// Member is a pull consumer for one goroutine. A partition moves to another member
// only when its owner holds no uncommitted record of it, or has closed.
type Member struct {
	member   *group.Member
	polled   []group.Polled
	receipts []group.Receipt
}

// Poll waits for at least one record, and returns up to max, or about 8 MiB. It
// never commits.
func (m *Member) Poll(ctx context.Context, max int) (records []Record, err error) {
	if max < 1 {
		return nil, invalid("Poll needs a max of at least 1")
	}
	if m.polled, err = m.member.Poll(ctx, group.Receipt{}, &spec.Want{Count: max}, m.polled[:0]); err != nil {
		return nil, err
	}
	defer clear(m.polled)
	return decodeRecords(m.polled)
}

// Commit commits up to and including each of these. It is as durable as an ack, and
// never moves an offset back. If one was delivered before a Seek or a move of its
// partition, it returns [ErrStale] and commits none.
func (m *Member) Commit(ctx context.Context, done ...Record) error {
	m.receipts = slices.Grow(m.receipts[:0], len(done))
	for i := range done {
		m.receipts = append(m.receipts, done[i].receipt())
	}
	return m.member.Commit(ctx, m.receipts)
}

// Rewind makes Poll start again from the committed offsets.
func (m *Member) Rewind() error { return m.member.Rewind() }

// Close leaves the group. What the member has not committed goes to another.
func (m *Member) Close() error {
	m.member.Close()
	return nil
}

func (r *Record) receipt() group.Receipt {
	return group.Receipt{Assignment: r.assignment, Offset: r.Offset}
}

// decode fills r, which is zero.
func (r *Record) decode(p *group.Polled) error {
	r.Position, r.Topic, r.assignment = Position{p.Assignment.Partition, p.Offset}, p.Assignment.Topic, p.Assignment
	r.appended = p.Record.Appended()
	return Permanent(undecodable(p.Record.Fill(r.stored(), nil)))
}

func decodeRecords(polled []group.Polled) ([]Record, error) {
	records := make([]Record, len(polled))
	for i := range polled {
		if err := records[i].decode(&polled[i]); err != nil {
			return nil, err
		}
	}
	return records, nil
}
