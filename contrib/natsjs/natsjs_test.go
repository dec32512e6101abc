package natsjs_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/contrib/internal/bridgetest"
	"github.com/millrace/millrace/contrib/natsjs"
	"github.com/millrace/millrace/internal/connecttest"
	"github.com/millrace/millrace/internal/kit"
)

// far is an embedded nats-server on loopback, with one stream. It asks for a password.
type far struct {
	t       testing.TB
	options server.Options
	server  *server.Server
	address natsjs.Server
	js      jetstream.JetStream // the bare client
	config  jetstream.StreamConfig
	log     connecttest.Log // of its sources
}

func start(t testing.TB, cfg jetstream.StreamConfig) *far {
	f := &far{t: t, options: server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(), NoSigs: true, Username: "user", Password: "secret",
	}}
	f.boot()
	t.Cleanup(f.stop)
	f.options.Port = f.server.Addr().(*net.TCPAddr).Port
	f.address = natsjs.Server{URL: f.server.ClientURL(), Options: []nats.Option{nats.UserInfo("user", "secret")}}
	if cfg.Name = "EVENTS"; cfg.Subjects == nil {
		cfg.Subjects = []string{"events.>"}
	}
	f.config = cfg
	kit.Must(f.js.CreateStream(t.Context(), cfg))
	return f
}

func (f *far) boot() {
	f.server = kit.Must(server.NewServer(f.options.Clone()))
	f.server.Start()
	kit.WantEqual(f.t, f.server.ReadyForConnections(time.Minute), true)
	conn := kit.Must(nats.Connect(f.server.ClientURL(), nats.UserInfo("user", "secret"), nats.NoReconnect()))
	f.js = kit.Must(jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(2*bridgetest.Batch)))
}

func (f *far) stop() {
	f.server.Shutdown()
	f.server.WaitForShutdown()
}

func (f *far) sink(subject string) connect.Sink {
	s := kit.Must(natsjs.NewSink(natsjs.SinkConfig{Server: f.address, Subject: subject}))
	f.t.Cleanup(func() { kit.Check(s.Close()) })
	return s
}

func (f *far) source() connect.Source {
	return kit.Must(natsjs.NewSource(natsjs.SourceConfig{Server: f.address, Stream: "EVENTS", Logger: f.log.Logger()}))
}

func (f *far) stream() jetstream.Stream { return kit.Must(f.js.Stream(f.t.Context(), "EVENTS")) }

func (f *far) stored() int { return int(f.stream().CachedInfo().State.Msgs) }

// ids returns those of all that the stream holds.
func (f *far) ids() []string {
	return bridgetest.IDs(bridgetest.Ingest(f.t, bridgetest.Memory(f.t), f.source(), f.stored()))
}

func (f *far) put(ids ...string) {
	for _, id := range ids {
		kit.Must(f.js.Publish(f.t.Context(), "events.a", nil, jetstream.WithMsgID(id)))
	}
}

func outcomes(t *testing.T, err error) connect.Errors {
	t.Helper()
	each, ok := errors.AsType[connect.Errors](err)
	if !ok {
		t.Fatalf("got %v, want an outcome for each message", err)
	}
	return each
}

func TestRoundTrip(t *testing.T) {
	f := start(t, jetstream.StreamConfig{AllowRollup: true})
	bridgetest.RoundTrip(t, f.sink("events.>"), f.source())
}

func TestOutage(t *testing.T) {
	f := start(t, jetstream.StreamConfig{})
	bridgetest.Outage(t, bridgetest.FarSide{
		Stop: f.stop, Start: f.boot, Sink: func() connect.Sink { return f.sink("events.all") }, Source: f.source, Stored: f.stored,
	})
}

func TestWhatOtherClientsSee(t *testing.T) {
	f := start(t, jetstream.StreamConfig{})
	m := millrace.Message{ID: "1", Key: "k", RoutingKey: "eu.tea", Body: []byte("tea"), Headers: map[string]string{"a": "b"}}
	bridgetest.Forward(t, f.sink("events.>"), m, m)
	kit.WantEqual(t, f.stored(), 1)
	got := kit.Must(f.stream().GetMsg(t.Context(), 1))
	kit.WantBodies(t, []string{got.Subject, string(got.Data), got.Header.Get("Nats-Msg-Id"), got.Header.Get("millrace-id"), got.Header.Get("millrace-key"), got.Header.Get("a")},
		"events.eu.tea", "tea", "events.eu.tea 1", "1", "k", "b")

	kit.Must(f.js.PublishMsg(t.Context(), &nats.Msg{Subject: "events.us", Data: []byte("theirs"), Header: nats.Header{"via": {"a", "b"}}}, jetstream.WithMsgID("2")))
	source := kit.Must(natsjs.NewSource(natsjs.SourceConfig{Server: f.address, Stream: "EVENTS", Subjects: []string{"events.us"}}))
	bridgetest.WantMessage(t, bridgetest.Ingest(t, bridgetest.Memory(t), source, 1)[0], millrace.Message{
		ID: "2", RoutingKey: "events.us", Body: []byte("theirs"), Headers: map[string]string{"via": "a, b"},
		Time: kit.Must(f.stream().GetMsg(t.Context(), 2)).Time,
	})
}

func TestWhatNATSNeverTakesIsDeadLettered(t *testing.T) {
	f := start(t, jetstream.StreamConfig{Subjects: []string{"events.eu.>"}, MaxMsgSize: 200_000})
	kit.WantBodies(t, bridgetest.Forward(t, f.sink("events.>"),
		millrace.Message{ID: "first", RoutingKey: "eu.a"},
		millrace.Message{ID: "over the server's limit", RoutingKey: "eu.a", Body: make([]byte, 2<<20)},
		millrace.Message{ID: "over the stream's", RoutingKey: "eu.a", Body: make([]byte, 300_000)},
		millrace.Message{ID: "headers", RoutingKey: "eu.a", Headers: map[string]string{"a": strings.Repeat("x", 100_000)}},
		millrace.Message{ID: "no stream", RoutingKey: "us.a"},
		millrace.Message{ID: "wildcard", RoutingKey: "eu.*"},
		millrace.Message{ID: "line break", RoutingKey: "eu.a 0\r\nPING"},
		millrace.Message{ID: "long", RoutingKey: "eu." + strings.Repeat("x", 4090)},
		millrace.Message{ID: "empty"},
		millrace.Message{ID: "last", RoutingKey: "eu.a"},
	), "over the server's limit", "over the stream's", "headers", "no stream", "wildcard", "line break", "long", "empty")
	kit.WantBodies(t, f.ids(), "first", "last")
}

func TestMissingStreamIsAnOutage(t *testing.T) {
	f := start(t, jetstream.StreamConfig{})
	kit.Check(f.js.DeleteStream(t.Context(), "EVENTS"))
	sink := f.sink("events.>")
	kit.WantBodies(t, bridgetest.Forward(t, connect.SinkFunc(func(ctx context.Context, msgs []millrace.Message) error {
		defer func() { kit.Must(f.js.CreateStream(ctx, f.config)) }()
		return sink.Send(ctx, msgs)
	}), millrace.Message{ID: "1", RoutingKey: "a"}))
	kit.WantBodies(t, f.ids(), "1")
}

func TestMessageThatOvertookIsStoredAgain(t *testing.T) {
	f := start(t, jetstream.StreamConfig{MaxBytes: 3000, Discard: jetstream.DiscardNew})
	kit.Must(f.js.Publish(t.Context(), "events.all", make([]byte, 2000), jetstream.WithMsgID("filler")))
	sink := f.sink("events.all")
	kit.WantBodies(t, bridgetest.Forward(t, connect.SinkFunc(func(ctx context.Context, msgs []millrace.Message) error {
		f.config.MaxBytes = -1
		defer func() { kit.Must(f.js.UpdateStream(ctx, f.config)) }()
		return sink.Send(ctx, msgs)
	}), millrace.Message{ID: "old", Key: "k", Body: make([]byte, 2000)}, millrace.Message{ID: "new", Key: "k"}))
	kit.WantBodies(t, f.ids(), "filler", "new", "old", "new")
}

func TestSilenceIsAnOutage(t *testing.T) {
	f := start(t, jetstream.StreamConfig{NoAck: true})
	sink := kit.Must(natsjs.NewSink(natsjs.SinkConfig{Server: f.address, Subject: "events.all", AckTimeout: 50 * time.Millisecond}))
	each := outcomes(t, sink.Send(t.Context(), make([]millrace.Message, 5000)))
	kit.WantEqual(t, slices.Contains(each, nil), false)
	kit.WantEqual(t, each[0].Error(), "NATS sent no ack for 50ms")
}

func TestSourceStartsAfreshOnANewStream(t *testing.T) {
	f, b := start(t, jetstream.StreamConfig{}), bridgetest.Memory(t)
	f.put("1", "2")
	bridgetest.Ingest(t, b, f.source(), 2)
	kit.Check(f.js.DeleteStream(t.Context(), "EVENTS"))
	kit.Must(f.js.CreateStream(t.Context(), f.config))
	f.put("3", "4", "5")
	kit.WantBodies(t, bridgetest.IDs(bridgetest.Ingest(t, b, f.source(), 5)), "1", "2", "3", "4", "5")
}

func TestWorkQueueThroughAConsumer(t *testing.T) {
	f := start(t, jetstream.StreamConfig{Retention: jetstream.WorkQueuePolicy})
	_, err := f.source().Open(t.Context(), nil)
	kit.WantErr(t, err, millrace.ErrInvalid)

	kit.Must(f.stream().CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "edge", AckWait: 100 * time.Millisecond, MaxRequestBatch: 10}))
	f.put("", "", "")
	source := kit.Must(natsjs.NewSource(natsjs.SourceConfig{Server: f.address, Stream: "EVENTS", Consumer: "edge"}))
	r := kit.Must(source.Open(t.Context(), nil))
	unacked := kit.Must(r.Read(t.Context(), 1)).Messages[0]
	kit.Check(r.Close())

	b := bridgetest.Memory(t)
	in := kit.Must(b.DeclareTopic("in", millrace.TopicConfig{DedupWindow: time.Hour}))
	kit.Check(in.Publish(t.Context(), unacked))
	connecttest.Run(t, func(ctx context.Context) error {
		return connect.Ingest(ctx, b, "far", source, in, bridgetest.Options(t))
	})
	connecttest.Eventually(t, "the acks", func() bool { return f.stored() == 0 })
	kit.WantEqual(t, bridgetest.Count(in), 3)
}

func TestConfigThatMakesNoSense(t *testing.T) {
	f := start(t, jetstream.StreamConfig{})
	address := f.address
	kit.Must(f.stream().CreateConsumer(t.Context(), jetstream.ConsumerConfig{Durable: "lossy", AckPolicy: jetstream.AckAllPolicy}))
	_, err := kit.Must(natsjs.NewSource(natsjs.SourceConfig{Server: address, Stream: "EVENTS", Consumer: "lossy"})).Open(t.Context(), nil)
	kit.WantErr(t, err, millrace.ErrInvalid)
	for _, cfg := range []natsjs.SinkConfig{{Subject: "a"}, {Server: address}, {Server: address, Subject: ">"}, {Server: address, Subject: "a.*"}} {
		_, err := natsjs.NewSink(cfg)
		kit.WantErr(t, err, millrace.ErrInvalid)
	}
	for _, cfg := range []natsjs.SourceConfig{{Stream: "A"}, {Server: address}, {Server: address, Stream: "A", Consumer: "c", Subjects: []string{"a"}}} {
		_, err := natsjs.NewSource(cfg)
		kit.WantErr(t, err, millrace.ErrInvalid)
	}
}

func BenchmarkBridge(b *testing.B) {
	bridgetest.Bench(b, 100_000, func(b *testing.B) bridgetest.Peer {
		f := start(b, jetstream.StreamConfig{})
		return bridgetest.Peer{
			Sink: f.sink("events.all"), Source: f.source(), Remove: f.stop,
			Produce: func(msgs []millrace.Message) {
				for batch := range slices.Chunk(msgs, bridgetest.Batch) {
					for _, m := range batch {
						kit.Must(f.js.PublishMsgAsync(&nats.Msg{Subject: "events.all", Data: m.Body, Header: nats.Header{
							"site": {m.Headers["site"]}, "millrace-key": {m.Key}, jetstream.MsgIDHeader: {m.ID},
						}}))
					}
					<-f.js.PublishAsyncComplete()
				}
				kit.WantEqual(b, f.stored(), len(msgs))
			},
			Consume: func(n int) {
				consumer := kit.Must(f.js.OrderedConsumer(b.Context(), "EVENTS", jetstream.OrderedConsumerConfig{}))
				messages := kit.Must(consumer.Messages(jetstream.PullMaxMessages(bridgetest.Batch)))
				defer messages.Stop()
				for range n {
					kit.Must(messages.Next())
				}
			},
		}
	})
}
