package kafka

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/contrib/internal/bridge"
)

// SourceConfig configures a Source.
type SourceConfig struct {
	// Options are the client's: brokers, TLS, SASL and so on, but not what to consume.
	Options []kgo.Opt
	Topics  []string
	Since   time.Time    // where a partition with no stored offset begins; default its oldest record
	Logger  *slog.Logger // told when Kafka has lost records; default slog.Default()
}

// Source reads every partition of some topics, and stores each record exactly once, in
// its partition's order. Its offsets are stored with the messages, and it joins no
// consumer group. It leaves out aborted transactions, notices new partitions within 5
// seconds, and starts afresh on a topic that was deleted and made again.
//
// A message's RoutingKey is its Kafka topic, unless it brought one.
type Source struct{ config SourceConfig }

// NewSource returns a source, or ErrInvalid. It does not connect.
func NewSource(cfg SourceConfig) (*Source, error) {
	if len(cfg.Topics) == 0 || slices.Contains(cfg.Topics, "") {
		return nil, bridge.Invalid("a Kafka source needs the names of its topics")
	}
	cfg.Topics, cfg.Logger = slices.Clone(cfg.Topics), cmp.Or(cfg.Logger, slog.Default())
	cfg.Options = append([]kgo.Opt{kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxBytes(4 << 20), kgo.KeepControlRecords()}, cfg.Options...)
	if err := kgo.ValidateOpts(cfg.Options...); err != nil {
		return nil, bridge.Invalid("the Kafka options: %v", err)
	}
	return &Source{cfg}, nil
}

// progress is a source's position in one topic.
type progress struct {
	ID   string                    // changes when a topic is made again; zeros before Kafka 2.8
	Next map[int32]kgo.EpochOffset // by partition
}

// layout is what Kafka says of a topic.
type layout struct {
	id         string
	partitions int32
}

type reader struct {
	SourceConfig
	client   *kgo.Client
	position map[string]progress // of what has been read, by topic
	topics   map[string]layout   // that the client consumes
	recheck  time.Time
}

// Open is [connect.Source.Open].
func (s *Source) Open(_ context.Context, position []byte) (connect.Reader, error) {
	r := &reader{SourceConfig: s.config}
	if position != nil {
		if err := json.Unmarshal(position, &r.position); err != nil {
			return nil, connect.Fatal(fmt.Errorf("the stored position is not a Kafka source's: %w", err))
		}
	}
	if r.position == nil {
		r.position = map[string]progress{}
	}
	var err error
	if r.client, err = kgo.NewClient(r.Options...); err != nil {
		return nil, connect.Fatal(err)
	}
	if r.client.OptValue(kgo.ConsumerGroup) != "" || len(r.client.GetConsumeTopics()) > 0 {
		r.client.Close()
		return nil, connect.Fatal(bridge.Invalid("the Kafka options name a group or what to consume; use SourceConfig.Topics"))
	}
	return r, nil
}

// describe asks Kafka about some topics.
func describe(ctx context.Context, client *kgo.Client, names ...string) (map[string]layout, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	request := kmsg.NewPtrMetadataRequest()
	for _, topic := range names {
		request.Topics = append(request.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	response, err := request.RequestWith(ctx, client)
	if err != nil {
		return nil, fmt.Errorf("asking Kafka for partitions: %w", err)
	}
	topics := map[string]layout{}
	for _, t := range response.Topics {
		name := *cmp.Or(t.Topic, new(string))
		if err := kerr.ErrorForCode(t.ErrorCode); err != nil {
			return nil, fmt.Errorf("topic %q: %w", name, err)
		}
		topics[name] = layout{hex.EncodeToString(t.TopicID[:]), int32(len(t.Partitions))}
	}
	return topics, nil
}

// assign replaces the client with one that goes on from the position, if the topics
// have changed. A client cannot both follow a whole topic and start at given offsets.
// Asking also shows an outage, through which the client polls in silence.
func (r *reader) assign(ctx context.Context) error {
	topics, err := describe(ctx, r.client, r.Topics...)
	if err != nil {
		return err
	}
	age, _ := r.client.OptValue(kgo.MetadataMaxAge).(time.Duration)
	if r.recheck = time.Now().Add(min(age, 5*time.Second)); maps.Equal(topics, r.topics) {
		return nil
	}
	starts := map[string]map[int32]kgo.Offset{}
	for name, topic := range topics {
		r.position[name] = r.position[name].in(topic)
		starts[name] = map[int32]kgo.Offset{}
		for p := range topic.partitions {
			start := kgo.NewOffset().AtStart()
			if next, ok := r.position[name].Next[p]; ok {
				start = start.At(next.Offset).WithEpoch(next.Epoch)
			} else if !r.Since.IsZero() {
				start = start.AfterMilli(r.Since.UnixMilli())
			}
			starts[name][p] = start
		}
	}
	client, err := kgo.NewClient(slices.Concat(r.Options, []kgo.Opt{kgo.ConsumePartitions(starts)})...)
	if err != nil {
		return connect.Fatal(err)
	}
	r.client.Close()
	r.client, r.topics = client, topics
	return nil
}

// in returns p as it applies to the topic as it now is.
func (p progress) in(topic layout) progress {
	known := func(id string) bool { return strings.Trim(id, "0") != "" }
	if p.Next == nil || known(p.ID) && known(topic.id) && p.ID != topic.id {
		p.Next = map[int32]kgo.EpochOffset{}
	}
	p.ID = topic.id
	return p
}

func (r *reader) Read(ctx context.Context, max int) (connect.Batch, error) {
	for {
		if !time.Now().Before(r.recheck) {
			if err := r.assign(ctx); err != nil {
				return connect.Batch{}, err
			}
		}
		polling, cancel := context.WithDeadline(ctx, r.recheck)
		fetches := r.client.PollRecords(polling, max)
		cancel()
		if err := cmp.Or(ctx.Err(), r.failure(fetches)); err != nil {
			return connect.Batch{}, err
		}
		if !fetches.Empty() {
			return r.batch(fetches)
		}
	}
}

// failure returns the first error that the client cannot go on from.
func (r *reader) failure(fetches kgo.Fetches) error {
	for _, f := range fetches.Errors() {
		if _, lost := errors.AsType[*kgo.ErrDataLoss](f.Err); lost {
			r.Logger.Warn("Kafka has lost records, and millrace goes on from those it has", "error", f.Err)
		} else if f.Topic != "" || !errors.Is(f.Err, context.DeadlineExceeded) {
			return fmt.Errorf("reading Kafka topic %q, partition %d: %w", f.Topic, f.Partition, f.Err)
		}
	}
	return nil
}

func (r *reader) batch(fetches kgo.Fetches) (batch connect.Batch, err error) {
	batch.Messages = make([]millrace.Message, 0, fetches.NumRecords())
	fetches.EachPartition(func(p kgo.FetchTopicPartition) {
		for _, record := range p.Records {
			if !record.Attrs.IsControl() {
				batch.Messages = append(batch.Messages, millrace.Message{})
				decode(&batch.Messages[len(batch.Messages)-1], record)
			}
		}
		if n := len(p.Records); n > 0 {
			// Control records move the position too, so a transaction's marker is not taken for a loss.
			if next, ok := r.position[p.Topic].Next[p.Partition]; ok && next.Offset < p.LogStartOffset {
				r.Logger.Warn("Kafka removed records before millrace read them, and it goes on from the oldest left",
					"topic", p.Topic, "partition", p.Partition, "from", next.Offset, "oldest", p.LogStartOffset)
			}
			last := p.Records[n-1]
			r.position[p.Topic].Next[p.Partition] = kgo.EpochOffset{Epoch: last.LeaderEpoch, Offset: last.Offset + 1}
		}
	})
	batch.Position, err = json.Marshal(r.position)
	return batch, err
}

func (r *reader) Close() error {
	r.client.Close()
	return nil
}
