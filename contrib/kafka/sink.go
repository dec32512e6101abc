package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/contrib/internal/bridge"
)

// Sink produces to one Kafka topic, at least once. A message is confirmed when Kafka
// has acknowledged it, by default on all in-sync replicas. Order within a key holds
// with the client's default partitioner and idempotent writes.
//
// A message that is too large, or that Kafka finds invalid, is dead-lettered, as is one whose
// Time a record cannot hold. A missing topic or permission is an outage, and the sink goes on
// with a topic that is made again. It is safe for concurrent use.
type Sink struct {
	client   *kgo.Client
	topic    string
	encoders sync.Pool // whose records the client is done with

	purging sync.Mutex
	topicID string // when the client was last made to forget the topic
}

// NewSink returns a sink that produces through client, which stays the caller's to
// close. A client that could not confirm a batch is ErrInvalid: one that asks for no
// acks, flushes manually, or is transactional.
//
// In place of a client with a RecordDeliveryTimeout, it uses a copy that has none, and
// that closes with it. The timeout runs from a record's timestamp, so an older message could
// never be sent. To limit a try, use connect.Options.Timeout.
func NewSink(client *kgo.Client, topic string) (*Sink, error) {
	if client == nil || topic == "" {
		return nil, bridge.Invalid("a Kafka sink needs a client and a topic")
	}
	if client.OptValue(kgo.RequiredAcks) == kgo.NoAck() {
		return nil, bridge.Invalid("the Kafka client asks for no acks, so nothing would be confirmed")
	}
	if client.OptValue(kgo.ManualFlushing) == true || client.OptValues(kgo.TransactionalID)[1] == true {
		return nil, bridge.Invalid("the Kafka client has ManualFlushing or a TransactionalID; give the sink one without")
	}
	if client.OptValue(kgo.RecordDeliveryTimeout) != time.Duration(0) {
		var err error
		if client, err = withoutTimeout(client); err != nil {
			return nil, err
		}
	}
	return &Sink{client: client, topic: topic}, nil
}

func withoutTimeout(client *kgo.Client) (*kgo.Client, error) {
	hooks, _ := client.OptValue(kgo.WithHooks).([]kgo.Hook)
	for _, hook := range hooks {
		if _, ok := hook.(kgo.HookNewClient); ok {
			return nil, bridge.Invalid("the Kafka client has a RecordDeliveryTimeout, which older messages could never meet, " +
				"and a hook that may not serve a second client; remove the timeout, and use connect.Options.Timeout")
		}
	}
	options := slices.DeleteFunc(slices.Clone(client.Opts()), func(o kgo.Opt) bool {
		_, consumes := o.(kgo.ConsumerOpt)
		_, joins := o.(kgo.GroupOpt)
		return consumes || joins
	})
	own, err := kgo.NewClient(append(options, kgo.RecordDeliveryTimeout(0))...)
	if err == nil {
		context.AfterFunc(client.Context(), own.Close)
	}
	return own, err
}

var errOvertook = errors.New("it reached Kafka ahead of an earlier message of its key")

// Send is [connect.Sink.Send]. While Kafka is away the client retries, and Send waits.
func (s *Sink) Send(ctx context.Context, msgs []millrace.Message) error {
	outcomes := s.send(ctx, msgs)
	if slices.ContainsFunc(outcomes, func(err error) bool { return errors.Is(err, kerr.UnknownTopicID) }) {
		_ = bridge.Await(ctx, func() error { return s.adopt(ctx) }) // the next Send fails too, and tries again
	}
	return bridge.Outcome(outcomes)
}

// adopt has the client forget the topic, since it never produces to one that was made again
// under a new ID. It does so once for each ID. The client then numbers its batches from zero, and
// a topic that has seen those numbers could take the batches for repeats.
func (s *Sink) adopt(ctx context.Context) error {
	s.purging.Lock()
	defer s.purging.Unlock()
	topics, err := describe(ctx, s.client, s.topic)
	if id := topics[s.topic].id; err == nil && id != s.topicID {
		s.client.PurgeTopicsFromProducing(s.topic)
		s.topicID = id
	}
	return err
}

// send finds the messages at fault itself. Kafka refuses a partition's whole batch for
// one record, and the runner's halving would repeat what the other partitions took.
func (s *Sink) send(ctx context.Context, msgs []millrace.Message) connect.Errors {
	outcomes := s.produce(ctx, msgs)
	var suspects []millrace.Message
	for i, err := range outcomes {
		if refusal(err) {
			suspects = append(suspects, msgs[i])
		}
	}
	if len(suspects) == 0 {
		return outcomes
	}
	if len(msgs) == 1 {
		return connect.Errors{millrace.Permanent(outcomes[0])}
	}
	half := len(suspects) / 2
	second := append(s.send(ctx, suspects[:half]), s.send(ctx, suspects[half:])...)
	late := map[string]bool{} // keys that had a message confirmed only now
	for i, err := range outcomes {
		switch key := msgs[i].Key; {
		case refusal(err):
			outcomes[i], second = second[0], second[1:]
			late[key] = late[key] || outcomes[i] == nil
		case err == nil && key != "" && late[key]:
			outcomes[i] = errOvertook
		}
	}
	return outcomes
}

func refusal(err error) bool {
	return err != nil && (errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge) ||
		errors.Is(err, kerr.InvalidRecord) || errors.Is(err, kerr.InvalidTimestamp))
}

// produce makes one try, and returns each message's outcome.
func (s *Sink) produce(ctx context.Context, msgs []millrace.Message) connect.Errors {
	e, ok := s.encoders.Get().(*encoder)
	if !ok {
		e = new(encoder)
	}
	records, outcomes := e.encodeAll(s.topic, msgs), make(connect.Errors, len(msgs))
	sending := records
	if slices.ContainsFunc(records, untimely) {
		sending = slices.DeleteFunc(slices.Clone(records), untimely)
		for i, r := range records {
			if untimely(r) {
				outcomes[i] = millrace.Permanent(fmt.Errorf("a Kafka record cannot hold the time %v", r.Timestamp.UTC()))
			}
		}
	}
	// Once a record is on the wire, the client waits for its fate whatever ctx does.
	failed := map[*kgo.Record]error{}
	abandoned := bridge.Await(ctx, func() error {
		for _, result := range s.client.ProduceSync(ctx, sending...) {
			if errors.Is(result.Err, kgo.ErrClientClosed) {
				return connect.Fatal(result.Err)
			} else if result.Err != nil {
				failed[result.Record] = result.Err
			}
		}
		return nil
	})
	if abandoned != nil {
		return slices.Repeat(connect.Errors{abandoned}, len(msgs))
	}
	if len(failed) == 0 {
		s.encoders.Put(e)
		return outcomes
	}
	for i, r := range records {
		outcomes[i] = cmp.Or(outcomes[i], failed[r])
	}
	return outcomes
}
