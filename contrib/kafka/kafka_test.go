package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/contrib/internal/bridgetest"
	"github.com/millrace/millrace/contrib/kafka"
	"github.com/millrace/millrace/internal/connecttest"
	"github.com/millrace/millrace/internal/kit"
)

const topic = "events"

// cluster is franz-go's fake Kafka, on loopback. It asks for a password.
type cluster struct {
	*kfake.Cluster
	t       testing.TB
	options []kgo.Opt
	log     connecttest.Log // of its sources
}

func listen(t testing.TB, opts ...kfake.Opt) *kfake.Cluster {
	c := kit.Must(kfake.NewCluster(append(opts, kfake.NumBrokers(1), kfake.EnableSASL(), kfake.Superuser("PLAIN", "user", "secret"))...))
	t.Cleanup(c.Close)
	return c
}

func start(t testing.TB, partitions int32, opts ...kfake.Opt) *cluster {
	c := listen(t, opts...)
	kit.Check(c.CreateTopic(topic, partitions, nil))
	return &cluster{Cluster: c, t: t, options: []kgo.Opt{
		kgo.SeedBrokers(c.ListenAddrs()...), kgo.SASL(plain.Auth{User: "user", Pass: "secret"}.AsMechanism()),
		kgo.MetadataMinAge(50 * time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }),
	}}
}

func (c *cluster) client(opts ...kgo.Opt) *kgo.Client {
	client := kit.Must(kgo.NewClient(slices.Concat(c.options, opts)...))
	c.t.Cleanup(client.Close)
	return client
}

func (c *cluster) sink() connect.Sink { return kit.Must(kafka.NewSink(c.client(), topic)) }

func (c *cluster) source(opts ...kgo.Opt) connect.Source {
	return kit.Must(kafka.NewSource(kafka.SourceConfig{Options: slices.Concat(c.options, opts), Topics: []string{topic}, Logger: c.log.Logger()}))
}

func (c *cluster) stored() (n int) {
	for _, p := range c.PartitionInfos(topic) {
		n += int(p.HighWatermark)
	}
	return n
}

// put produces a record for each ID, with the bare client.
func put(client *kgo.Client, partition int32, ids ...string) {
	for _, id := range ids {
		r := &kgo.Record{Topic: topic, Partition: partition, Headers: []kgo.RecordHeader{{Key: "millrace-id", Value: []byte(id)}}}
		kit.Check(client.ProduceSync(context.Background(), r).FirstErr())
	}
}

func TestRoundTrip(t *testing.T) {
	c := start(t, 3)
	bridgetest.RoundTrip(t, c.sink(), c.source())
}

func TestOutage(t *testing.T) {
	data := kfake.DataDir(t.TempDir())
	c := start(t, 3, data)
	port := int(netip.MustParseAddrPort(c.ListenAddrs()[0]).Port())
	bridgetest.Outage(t, bridgetest.FarSide{
		Stop:  func() { c.Close() },
		Start: func() { c.Cluster = listen(t, data, kfake.Ports(port)) },
		Sink:  c.sink, Source: func() connect.Source { return c.source() }, Stored: c.stored,
	})
}

func TestFullDestination(t *testing.T) {
	c := start(t, 1)
	connecttest.FullDestination(t, c.source(), func(msgs []millrace.Message) { kit.Check(c.sink().Send(t.Context(), msgs)) })
}

func TestMadeAgain(t *testing.T) {
	c := start(t, 3)
	connecttest.MadeAgain(t, c.sink(), connecttest.Remakable{
		Delete: func() { kit.Check(c.DeleteTopic(topic)) },
		Create: func() { kit.Check(c.CreateTopic(topic, 2, nil)) },
		Keys: func() []string {
			return bridgetest.IDs(bridgetest.Ingest(t, bridgetest.Memory(t), c.source(), c.stored()))
		},
	})
}

func TestOutageIsLoggedBothWays(t *testing.T) {
	c, b := start(t, 1), bridgetest.Memory(t)
	out, in := kit.Must(b.DeclareQueue("out", millrace.QueueConfig{})), kit.Must(b.DeclareTopic("in", millrace.TopicConfig{}))
	var log connecttest.Log
	opts, sink := connect.Options{Logger: log.Logger(), Grace: 1}, c.sink()
	connecttest.Run(t, func(ctx context.Context) error { return connect.ForwardQueue(ctx, out, sink, opts) })
	connecttest.Run(t, func(ctx context.Context) error { return connect.Ingest(ctx, b, "far", c.source(), in, opts) })
	kit.Check(out.Publish(t.Context(), millrace.Message{}))
	connecttest.Eventually(t, "the first message", func() bool { return bridgetest.Count(in) == 1 })
	c.Close()
	kit.Check(out.Publish(t.Context(), millrace.Message{}))
	log.Await(t, "connector=out")
	log.Await(t, "connector=far")
}

func TestTimesArriveAsTheyAreOrAreRefused(t *testing.T) {
	c := start(t, 1)
	sink := kit.Must(kafka.NewSink(c.client(kgo.RecordDeliveryTimeout(time.Minute), kgo.ConsumerGroup("g"), kgo.ConsumeTopics(topic)), topic))
	var msgs []millrace.Message
	for _, year := range []int{1600, 1960, 2300, 2020, 2200} {
		msgs = append(msgs, millrace.Message{ID: strconv.Itoa(year), Key: "k", Time: time.Date(year, 1, 1, 0, 0, 0, 0, time.UTC)})
	}
	kit.WantBodies(t, bridgetest.Forward(t, sink, msgs...), "1600", "2300")
	got := bridgetest.Ingest(t, bridgetest.Memory(t), c.source(), 3)
	kit.WantBodies(t, bridgetest.IDs(got), "1960", "2020", "2200")
	for _, m := range got {
		kit.WantEqual(t, m.Time.UTC().Format(time.DateTime), m.ID+"-01-01 00:00:00")
	}
}

func TestWhatOtherClientsSee(t *testing.T) {
	c, noon := start(t, 1), time.Unix(1_700_000_000, 0)
	bridgetest.Forward(t, c.sink(),
		millrace.Message{Key: "k", Body: []byte("tea"), Headers: map[string]string{"a": "1"}, Time: noon},
		millrace.Message{Key: "k", Tombstone: true}, millrace.Message{})
	client := c.client(kgo.ConsumeTopics(topic))
	var got []*kgo.Record
	for len(got) < 3 {
		got = append(got, client.PollFetches(t.Context()).Records()...)
	}
	kit.WantBodies(t, []string{string(got[0].Key), string(got[0].Value), got[0].Headers[0].Key, string(got[0].Headers[0].Value)}, "k", "tea", "a", "1")
	kit.WantEqual(t, got[0].Timestamp.Equal(noon) && len(got[0].Headers) == 1, true)
	kit.WantEqual(t, got[1].Value == nil && got[2].Value != nil && got[2].Key == nil, true)

	kit.Check(client.ProduceSync(t.Context(), &kgo.Record{
		Topic: topic, Value: []byte("theirs"), Timestamp: noon,
		Headers: []kgo.RecordHeader{{Key: "via", Value: []byte("a")}, {Key: "via", Value: []byte("b")}},
	}).FirstErr())
	bridgetest.WantMessage(t, bridgetest.Ingest(t, bridgetest.Memory(t), c.source(), 4)[3],
		millrace.Message{RoutingKey: topic, Body: []byte("theirs"), Time: noon, Headers: map[string]string{"via": "a, b"}})
}

func TestTooLargeIsDeadLettered(t *testing.T) {
	for name, size := range map[string]int{"for the client": 2 << 20, "for the broker": 100_000} {
		t.Run(name, func(t *testing.T) {
			c := start(t, 3, kfake.BrokerConfigs(map[string]string{"message.max.bytes": "50000"}))
			msgs, want := make([]millrace.Message, 100), map[string][]string{}
			for i := range msgs {
				msgs[i] = millrace.Message{ID: strconv.Itoa(i), Key: strconv.Itoa(i % 10)}
				if i == 13 || i == 60 {
					msgs[i].Body = make([]byte, size)
					kit.Must(rand.NewChaCha8([32]byte{}).Read(msgs[i].Body))
				} else {
					want[msgs[i].Key] = append(want[msgs[i].Key], msgs[i].ID)
				}
			}
			kit.WantBodies(t, bridgetest.Forward(t, c.sink(), msgs...), "13", "60")

			// A message that overtook is sent again, so its last arrival is the one in order.
			got := map[string][]string{}
			for _, m := range bridgetest.Ingest(t, bridgetest.Memory(t), c.source(), c.stored()) {
				got[m.Key] = append(slices.DeleteFunc(got[m.Key], func(id string) bool { return id == m.ID }), m.ID)
			}
			for key := range want {
				kit.WantBodies(t, got[key], want[key]...)
			}
		})
	}
}

func TestMissingPermissionIsAnOutage(t *testing.T) {
	c := start(t, 1)
	c.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Err: kerr.TopicAuthorizationFailed, Count: 3})
	kit.WantBodies(t, bridgetest.Forward(t, c.sink(), kit.Messages("a", "b")...))
	kit.WantEqual(t, c.stored(), 2)
}

func TestSendEndsWithItsContext(t *testing.T) {
	c := start(t, 1)
	ctx, cancel := context.WithCancel(t.Context())
	c.ControlKey(kmsg.Produce.Int16(), func(kmsg.Request) (kmsg.Response, error, bool) {
		c.KeepControl()
		cancel()
		return nil, nil, true // never answered
	})
	outcomes, _ := errors.AsType[connect.Errors](c.sink().Send(ctx, kit.Messages("a")))
	kit.WantErr(t, errors.Join(outcomes...), context.Canceled)
}

func TestSourceFindsNewPartitions(t *testing.T) {
	c, b := start(t, 1), bridgetest.Memory(t)
	manual := kgo.RecordPartitioner(kgo.ManualPartitioner())
	in := kit.Must(b.DeclareTopic("in", millrace.TopicConfig{}))
	connecttest.Run(t, func(ctx context.Context) error {
		return connect.Ingest(ctx, b, "far", c.source(kgo.MetadataMaxAge(50*time.Millisecond)), in, bridgetest.Options(t))
	})
	put(c.client(manual), 0, "first")
	connecttest.Eventually(t, "the first", func() bool { return bridgetest.Count(in) == 1 })
	grow := kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: topic, Count: 2}}}
	kit.Must(grow.RequestWith(t.Context(), c.client()))
	put(c.client(manual), 1, "second")
	connecttest.Eventually(t, "the second", func() bool { return bridgetest.Count(in) >= 2 })
	kit.WantEqual(t, bridgetest.Count(in), 2)
}

func TestSourceGoesOnFromWhatKafkaHas(t *testing.T) {
	c, b := start(t, 1), bridgetest.Memory(t)
	put(c.client(), 0, "1", "2")
	bridgetest.Ingest(t, b, c.source(), 2)

	put(c.client(), 0, "expired", "3")
	kit.Check(c.DeleteRecords(topic, 0, 3))
	bridgetest.Ingest(t, b, c.source(), 3)
	kit.WantEqual(t, c.log.Count("from=2 oldest=3"), 1)

	kit.Check(c.DeleteTopic(topic))
	kit.Check(c.CreateTopic(topic, 1, nil))
	put(c.client(), 0, "4")
	kit.WantBodies(t, bridgetest.IDs(bridgetest.Ingest(t, b, c.source(), 4)), "1", "2", "3", "4")
	kit.WantEqual(t, c.log.Count("WARN"), 1)
}

func TestSourceLeavesOutAbortedAndEarlierRecords(t *testing.T) {
	c := start(t, 1)
	kit.Check(c.client().ProduceSync(t.Context(), &kgo.Record{Topic: topic, Timestamp: time.Now().Add(-time.Hour)}).FirstErr())
	client := c.client(kgo.TransactionalID("t"))
	for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		kit.Check(client.BeginTransaction())
		put(client, 0, fmt.Sprint("committed: ", end))
		kit.Check(client.EndTransaction(t.Context(), end))
	}
	source := kit.Must(kafka.NewSource(kafka.SourceConfig{Options: c.options, Topics: []string{topic}, Since: time.Now().Add(-time.Minute)}))
	kit.WantBodies(t, bridgetest.IDs(bridgetest.Ingest(t, bridgetest.Memory(t), source, 1)), "committed: true")
}

func TestOptionsThatWouldBreakTheGuarantee(t *testing.T) {
	c := start(t, 1)
	for _, opts := range [][]kgo.Opt{{kgo.RequiredAcks(kgo.NoAck()), kgo.DisableIdempotentWrite()}, {kgo.ManualFlushing()}, {kgo.TransactionalID("t")}} {
		_, err := kafka.NewSink(c.client(opts...), topic)
		kit.WantErr(t, err, millrace.ErrInvalid)
	}
	_, err := kafka.NewSource(kafka.SourceConfig{Options: c.options})
	kit.WantErr(t, err, millrace.ErrInvalid)
	_, err = c.source(kgo.ConsumerGroup("g"), kgo.ConsumeTopics(topic)).Open(t.Context(), nil)
	kit.WantErr(t, err, millrace.ErrInvalid)
}

func BenchmarkBridge(b *testing.B) {
	bridgetest.Bench(b, 200_000, func(b *testing.B) bridgetest.Peer {
		c := start(b, 3)
		client := c.client()
		return bridgetest.Peer{
			Sink: kit.Must(kafka.NewSink(client, topic)), Source: c.source(),
			Remove: func() {
				client.Close()
				kit.Check(c.DeleteTopic(topic)) // frees its memory
				c.Close()
			},
			Produce: func(msgs []millrace.Message) {
				memory, records := make([]kgo.Record, bridgetest.Batch), make([]*kgo.Record, bridgetest.Batch) // reused, as the sink's are
				for batch := range slices.Chunk(msgs, bridgetest.Batch) {
					for i, m := range batch {
						records[i] = &memory[i]
						memory[i] = kgo.Record{Topic: topic, Key: []byte(m.Key), Value: m.Body, Headers: []kgo.RecordHeader{
							{Key: "site", Value: []byte(m.Headers["site"])}, {Key: "millrace-id", Value: []byte(m.ID)},
						}}
					}
					kit.Check(client.ProduceSync(b.Context(), records[:len(batch)]...).FirstErr())
				}
			},
			Consume: func(n int) {
				consumer := c.client(kgo.ConsumeTopics(topic))
				defer consumer.Close()
				for n > 0 {
					fetches := consumer.PollRecords(b.Context(), bridgetest.Batch)
					kit.Check(fetches.Err())
					n -= fetches.NumRecords()
				}
			},
		}
	})
}
