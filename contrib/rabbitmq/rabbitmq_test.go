package rabbitmq_test

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/contrib/internal/bridgetest"
	"github.com/millrace/millrace/contrib/rabbitmq"
	"github.com/millrace/millrace/internal/connecttest"
	"github.com/millrace/millrace/internal/kit"
)

// need returns a variable that .ci/rabbitmq exports.
func need(t testing.TB, name string) string {
	value := os.Getenv(name)
	if value == "" {
		end := t.Skipf
		if os.Getenv("CI") != "" {
			end = t.Fatalf
		}
		end(`%s is not set; on Debian, start a server with: eval "$(.ci/rabbitmq start)"`, name)
	}
	return value
}

// far is a durable queue of a test's own.
type far struct {
	t       testing.TB
	server  rabbitmq.Server
	conn    *amqp.Connection
	channel *amqp.Channel // the bare client
	queue   string
	args    amqp.Table
	log     connecttest.Log // of its sinks and sources
}

func start(t testing.TB, args amqp.Table) *far {
	f := &far{t: t, server: rabbitmq.Server{URL: need(t, "MILLRACE_RABBITMQ")}, queue: "millrace-" + rand.Text(), args: args}
	f.dial()
	f.declare(args)
	t.Cleanup(func() {
		f.remove()
		_ = f.conn.Close()
	})
	return f
}

func (f *far) dial() {
	f.conn = kit.Must(amqp.Dial(f.server.URL))
	f.channel = kit.Must(f.conn.Channel())
	kit.Check(f.channel.Confirm(false))
}

func (f *far) declare(args amqp.Table) {
	kit.Must(f.channel.QueueDeclare(f.queue, true, false, false, false, args))
}

func (f *far) remove() { _, _ = f.channel.QueueDelete(f.queue, false, false, false) }

func (f *far) sinkTo(exchange, key string) connect.Sink {
	s := kit.Must(rabbitmq.NewSink(rabbitmq.SinkConfig{Server: f.server, Exchange: exchange, RoutingKey: key, Logger: f.log.Logger()}))
	f.t.Cleanup(func() { _ = s.Close() })
	return s
}

func (f *far) sink() connect.Sink { return f.sinkTo("", f.queue) }

func (f *far) source() connect.Source {
	return kit.Must(rabbitmq.NewSource(rabbitmq.SourceConfig{Server: f.server, Queue: f.queue, Logger: f.log.Logger()}))
}

// drain takes all that the queue holds, and returns the IDs without repeats.
func (f *far) drain() (ids []string) {
	for {
		d, ok, err := f.channel.Get(f.queue, true)
		if kit.Check(err); !ok {
			return ids
		}
		if !slices.Contains(ids, d.MessageId) {
			ids = append(ids, d.MessageId)
		}
	}
}

// afterEach calls fn after each Send.
func afterEach(sink connect.Sink, fn func()) connect.Sink {
	return connect.SinkFunc(func(ctx context.Context, msgs []millrace.Message) error {
		defer fn()
		return sink.Send(ctx, msgs)
	})
}

func TestOnePasswordForTwoConnections(t *testing.T) {
	f := start(t, nil)
	// The sink and the source share one password, which the client would wipe.
	uri := kit.Must(amqp.ParseURI(f.server.URL))
	f.server.Config.SASL = []amqp.Authentication{uri.PlainAuth()}
	uri.Password = "not this one"
	f.server.URL = uri.String()
	bridgetest.RoundTrip(t, f.sink(), f.source())
	kit.WantBodies(t, f.drain())
}

// control returns the way to give .ci/rabbitmq a command.
func control(t *testing.T) (tell func(verb string)) {
	script := need(t, "MILLRACE_RABBITMQ_CONTROL")
	return func(verb string) {
		if out, err := exec.Command(script, verb).CombinedOutput(); err != nil {
			t.Errorf("%s: %v\n%s", verb, err, out)
		}
	}
}

func TestOutage(t *testing.T) {
	f, tell := start(t, nil), control(t)
	t.Cleanup(func() {
		tell("resume")
		f.dial()
	})
	bridgetest.Outage(t, bridgetest.FarSide{
		Stop: func() { tell("crash") }, Start: func() { tell("resume") }, Sink: f.sink, Source: f.source,
	})
}

func TestWhatOtherClientsSee(t *testing.T) {
	f, noon := start(t, nil), time.Unix(1_700_000_000, 0)
	bridgetest.Forward(t, f.sinkTo("", ""), millrace.Message{
		RoutingKey: f.queue, ID: "1", Key: "k", CorrelationID: "c", ReplyTo: "r", Priority: 3, Time: noon,
		Body: []byte("tea"), Headers: map[string]string{"content-type": "text/plain"},
	})
	d, _, err := f.channel.Get(f.queue, true)
	kit.Check(err)
	kit.WantBodies(t, []string{string(d.Body), d.MessageId, d.CorrelationId, d.ReplyTo, d.ContentType}, "tea", "1", "c", "r", "text/plain")
	kit.WantEqual(t, d.Headers["millrace-key"], "k")
	kit.WantEqual(t, d.DeliveryMode == amqp.Persistent && d.Priority == 3 && d.Timestamp.Equal(noon), true)

	kit.Check(f.channel.Publish("", f.queue, false, false, amqp.Publishing{
		MessageId: "2", Body: []byte("theirs"), Timestamp: noon, ContentType: "text/plain", Type: "order", Headers: amqp.Table{
			"int": 7, "bool": true, "bytes": []byte("b"), "none": nil, "time": noon,
			"decimal": amqp.Decimal{Scale: 2, Value: 1250}, "table": amqp.Table{"list": []any{1, "a"}},
		},
	}))
	bridgetest.WantMessage(t, bridgetest.Ingest(t, bridgetest.Memory(t), f.source(), 1)[0], millrace.Message{
		ID: "2", RoutingKey: f.queue, Body: []byte("theirs"), Time: noon, Headers: map[string]string{
			"content-type": "text/plain", "amqp-type": "order", "int": "7", "bool": "true", "bytes": "b", "none": "",
			"time": "2023-11-14T22:13:20Z", "decimal": "12.50", "table": `{"list":[1,"a"]}`,
		},
	})
}

func TestWhatRabbitMQNeverTakesIsDeadLettered(t *testing.T) {
	need(t, "MILLRACE_RABBITMQ_CONTROL") // that server takes bodies of up to 1 MiB
	f := start(t, nil)
	dead := bridgetest.Forward(t, f.sinkTo("", ""),
		millrace.Message{ID: "1", RoutingKey: f.queue},
		millrace.Message{ID: "unroutable", RoutingKey: f.queue + "-not"},
		millrace.Message{ID: "2", RoutingKey: f.queue},
		millrace.Message{ID: "body", RoutingKey: f.queue, Body: make([]byte, 2<<20)},
		millrace.Message{ID: "headers", RoutingKey: f.queue, Headers: map[string]string{"a": strings.Repeat("x", 200_000)}},
		millrace.Message{ID: "key", RoutingKey: strings.Repeat("x", 256)},
		millrace.Message{ID: "3", RoutingKey: f.queue},
		millrace.Message{ID: "reply", RoutingKey: f.queue, ReplyTo: "amq.rabbitmq.reply-to"},
		millrace.Message{ID: "4", RoutingKey: f.queue},
	)
	slices.Sort(dead)
	kit.WantBodies(t, dead, "body", "headers", "key", "reply", "unroutable")
	kit.WantBodies(t, f.drain(), "1", "2", "3", "4")
}

func TestReturnsFindTheirMessages(t *testing.T) {
	f := start(t, nil)
	kit.Check(f.channel.QueueBind(f.queue, "", "amq.headers", false, amqp.Table{"to": f.queue}))
	msgs := make([]millrace.Message, 5000) // more than one window, and alike but for a header
	for i := 0; i < len(msgs); i += 100 {
		msgs[i].Headers = map[string]string{"to": f.queue}
	}
	each, _ := errors.AsType[connect.Errors](f.sinkTo("amq.headers", "").Send(t.Context(), msgs))
	kit.WantEqual(t, len(each), len(msgs))
	for i, err := range each {
		kit.WantEqual(t, err == nil, i%100 == 0)
	}
}

func TestFullQueueIsAnOutage(t *testing.T) {
	f := start(t, amqp.Table{"x-max-length": 3, "x-overflow": "reject-publish"})
	var msgs []millrace.Message
	var got []string
	for i := range 10 {
		msgs = append(msgs, millrace.Message{ID: strconv.Itoa(i), Key: "k"})
	}
	kit.WantBodies(t, bridgetest.Forward(t, afterEach(f.sink(), func() { got = append(got, f.drain()...) }), msgs...))
	kit.WantBodies(t, got, bridgetest.IDs(msgs)...)
}

func TestMissingQueueOrExchangeIsAnOutage(t *testing.T) {
	f := start(t, nil)
	f.remove()
	kit.WantBodies(t, bridgetest.Forward(t, afterEach(f.sink(), func() { f.declare(nil) }), millrace.Message{ID: "1"}))
	kit.WantBodies(t, bridgetest.Forward(t, afterEach(f.sinkTo(f.queue, ""), func() {
		kit.Check(f.channel.ExchangeDeclare(f.queue, amqp.ExchangeFanout, false, true, false, false, nil))
		kit.Check(f.channel.QueueBind(f.queue, "", f.queue, false, nil))
	}), millrace.Message{ID: "2"}))
	kit.WantBodies(t, f.drain(), "1", "2")
}

func TestSourceAcksOnlyWhatWasStored(t *testing.T) {
	f := start(t, nil)
	bridgetest.Forward(t, f.sink(), millrace.Message{ID: "stored"}, millrace.Message{ID: "only read"}, millrace.Message{ID: "unread"})
	r := kit.Must(f.source().Open(t.Context(), nil))
	kit.Check(kit.Must(r.Read(t.Context(), 1)).Ack(t.Context()))
	kit.Must(r.Read(t.Context(), 1))

	_, err := kit.Must(f.conn.Channel()).Consume(f.queue, "", false, false, false, false, nil)
	refusal, _ := errors.AsType[*amqp.Error](err)
	kit.WantEqual(t, refusal != nil && refusal.Code == amqp.AccessRefused, true)
	kit.Check(r.Close())
	kit.WantBodies(t, bridgetest.IDs(bridgetest.Ingest(t, bridgetest.Memory(t), f.source(), 2)), "only read", "unread")
}

func TestConfigThatMakesNoSense(t *testing.T) {
	for _, url := range []string{"", "http://127.0.0.1/", "amqp://user:se%cret@127.0.0.1/", "amqp://user:se/cret@127.0.0.1/"} {
		_, err := rabbitmq.NewSink(rabbitmq.SinkConfig{Server: rabbitmq.Server{URL: url}})
		kit.WantErr(t, err, millrace.ErrInvalid)
		kit.WantEqual(t, strings.Contains(err.Error(), "cret"), false)
	}
	server := rabbitmq.Server{URL: "amqp://127.0.0.1/"} // never dialled
	for _, cfg := range []rabbitmq.SourceConfig{{Server: server}, {Server: server, Queue: "q", Prefetch: 1 << 16}} {
		_, err := rabbitmq.NewSource(cfg)
		kit.WantErr(t, err, millrace.ErrInvalid)
	}
}

func BenchmarkBridge(b *testing.B) {
	need(b, "MILLRACE_RABBITMQ")
	bridgetest.Bench(b, 20_000, func(b *testing.B) bridgetest.Peer {
		f := start(b, nil)
		return bridgetest.Peer{
			Sink: f.sink(), Source: f.source(), Remove: f.remove,
			Produce: func(msgs []millrace.Message) {
				for batch := range slices.Chunk(msgs, bridgetest.Batch) {
					confirms := make([]*amqp.DeferredConfirmation, len(batch))
					for i, m := range batch {
						confirms[i] = kit.Must(f.channel.PublishWithDeferredConfirm("", f.queue, false, false, amqp.Publishing{
							DeliveryMode: amqp.Persistent, MessageId: m.ID, Body: m.Body,
							Headers: amqp.Table{"site": m.Headers["site"], "millrace-key": m.Key},
						}))
					}
					for _, confirm := range confirms {
						kit.WantEqual(b, confirm.Wait(), true)
					}
				}
			},
			Consume: func(n int) {
				kit.Check(f.channel.Qos(2048, 0, false))
				deliveries := kit.Must(f.channel.Consume(f.queue, "", false, true, false, false, nil))
				for i := 1; i <= n; i++ {
					if d := <-deliveries; i%512 == 0 || i == n {
						kit.Check(d.Ack(true))
					}
				}
			},
		}
	})
}
