package natsjs

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/contrib/internal/bridge"
	"github.com/millrace/millrace/internal/jsonl"
)

// position is the last message that was read.
type position struct {
	Sequence uint64
	Time     time.Time
}

// ephemeral reads from a position, through a consumer of its own that takes no acks.
type ephemeral struct {
	SourceConfig
	*puller
	stream    jetstream.Stream
	name      string // of the consumer
	from      position
	expected  uint64 // the next sequence, if no subject is left out; zero if unknown
	delivered uint64
}

func openEphemeral(ctx context.Context, source SourceConfig, l *link, stream jetstream.Stream, stored []byte) (connect.Reader, error) {
	r, info := &ephemeral{SourceConfig: source, stream: stream}, stream.CachedInfo()
	if stored != nil {
		if err := jsonl.Unmarshal(stored, &r.from); err != nil {
			return nil, connect.Fatal(fmt.Errorf("the stored position is not a NATS source's: %w", err))
		}
	}
	if info.Config.Retention != jetstream.LimitsPolicy {
		return nil, connect.Fatal(bridge.Invalid("its retention is %v, so the source needs a Consumer", info.Config.Retention))
	}
	cfg := jetstream.ConsumerConfig{
		AckPolicy: jetstream.AckNonePolicy, FilterSubjects: r.Subjects, MemoryStorage: true, Replicas: 1,
		InactiveThreshold: min(time.Minute, cmp.Or(info.Config.ConsumerLimits.InactiveThreshold, time.Minute)),
	}
	switch {
	case r.from.Sequence == 0:
	case info.State.LastSeq < r.from.Sequence || info.Created.After(r.from.Time):
		// The stream lost its tail or was made again, so its numbers mean other messages.
		cfg.DeliverPolicy, cfg.OptStartTime = jetstream.DeliverByStartTimePolicy, &r.from.Time
	default:
		r.expected = r.from.Sequence + 1
		cfg.DeliverPolicy, cfg.OptStartSeq = jetstream.DeliverByStartSequencePolicy, r.expected
	}
	consumer, err := stream.CreateConsumer(ctx, cfg)
	if err != nil {
		return nil, err
	}
	r.puller, r.name = newPuller(l, consumer.CachedInfo(), r.Server.Domain), consumer.CachedInfo().Name
	return r, nil
}

func (r *ephemeral) Read(ctx context.Context, max int) (batch connect.Batch, _ error) {
	msgs, err := r.take(ctx, max)
	if err != nil {
		return batch, err
	}
	batch.Messages = make([]millrace.Message, 0, len(msgs))
	var at position
	var skipped uint64 // the first sequence that did not come
	for _, msg := range msgs {
		meta, err := msg.Metadata()
		if err != nil {
			return batch, err
		}
		at = position{meta.Sequence.Stream, meta.Timestamp}
		if r.delivered++; meta.Sequence.Consumer != r.delivered {
			return batch, fmt.Errorf("NATS dropped messages before number %d on their way here", at.Sequence)
		}
		if at.Sequence > r.from.Sequence || !at.Time.Equal(r.from.Time) { // a start by time repeats the last
			batch.Messages = append(batch.Messages, decode(msg, at.Time))
		}
		if at.Sequence > r.expected {
			skipped = cmp.Or(skipped, r.expected)
		}
		r.expected = at.Sequence + 1
	}
	// A gap says nothing where subjects are left out, and one inside the stream is a deleted message.
	if skipped > 0 && len(r.Subjects) == 0 {
		if info, err := r.stream.Info(ctx); err == nil && info.State.FirstSeq > skipped {
			r.Logger.Warn("NATS removed messages before millrace read them, and it goes on from the oldest left", "stream", r.Stream, "from", skipped)
		}
	}
	batch.Position, err = json.Marshal(at)
	return batch, err
}

// Close deletes the consumer, since a stream may allow only a few. Failing that, the server does in time.
func (r *ephemeral) Close() error {
	ctx, cancel := context.WithTimeout(r.live, 2*time.Second)
	defer cancel()
	_ = r.stream.DeleteConsumer(ctx, r.name)
	return r.link.Close()
}
