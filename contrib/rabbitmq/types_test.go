package rabbitmq_test

import (
	"context"
	"math"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/contrib/internal/bridgetest"
	"github.com/millrace/millrace/internal/connecttest"
	"github.com/millrace/millrace/internal/kit"
)

var queueTypes = map[string]amqp.Table{
	"classic":               {"x-queue-type": "classic"},
	"quorum":                {"x-queue-type": "quorum"},
	"stream":                {"x-queue-type": "stream"},
	"classic single active": {"x-queue-type": "classic", "x-single-active-consumer": true},
	"quorum single active":  {"x-queue-type": "quorum", "x-single-active-consumer": true},
}

func onEachType(t *testing.T, test func(*testing.T, *far)) {
	for name, args := range queueTypes {
		t.Run(name, func(t *testing.T) { test(t, start(t, args)) })
	}
}

func (f *far) put(ids ...string) {
	for _, id := range ids {
		confirm := kit.Must(f.channel.PublishWithDeferredConfirm("", f.queue, true, false, amqp.Publishing{MessageId: id}))
		kit.WantEqual(f.t, confirm.Wait(), true)
	}
}

func TestRoundTrip(t *testing.T) {
	onEachType(t, func(t *testing.T, f *far) { bridgetest.RoundTrip(t, f.sink(), f.source(), "x-stream-offset") })
}

func TestFullDestination(t *testing.T) {
	onEachType(t, func(t *testing.T, f *far) {
		connecttest.FullDestination(t, f.source(), func(msgs []millrace.Message) { kit.Check(f.sink().Send(t.Context(), msgs)) })
	})
}

func TestMadeAgain(t *testing.T) {
	onEachType(t, func(t *testing.T, f *far) {
		connecttest.MadeAgain(t, f.sink(), connecttest.Remakable{Delete: f.remove, Create: func() { f.declare(f.args) }, Keys: func() (keys []string) {
			bridgetest.Forward(t, f.sink(), millrace.Message{ID: "end"})
			r := kit.Must(f.source().Open(t.Context(), nil))
			defer func() { kit.Check(r.Close()) }()
			for {
				for _, m := range kit.Must(r.Read(t.Context(), math.MaxInt)).Messages {
					if m.ID == "end" {
						return keys
					}
					keys = append(keys, m.Key)
				}
			}
		}})
	})
}

// A message is among those prefetched in more runs than the queue would deliver it.
func TestSlowConsumersAndRestartsLoseNothing(t *testing.T) {
	f, b := start(t, amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": 3}), bridgetest.Memory(t)
	msgs := make([]millrace.Message, 1000)
	for i := range msgs {
		msgs[i].ID = strconv.Itoa(i)
	}
	kit.Check(f.sink().Send(t.Context(), msgs))
	q := kit.Must(b.DeclareQueue("in", millrace.QueueConfig{MaxLength: 100}))
	for rest := msgs; len(rest) > 0; rest = rest[20:] {
		stop := connecttest.Run(t, func(ctx context.Context) error {
			return connect.Ingest(ctx, b, "far", f.source(), q, bridgetest.Options(t))
		})
		connecttest.Eventually(t, "the queue to fill", func() bool { return int(kit.Must(q.Stats()).Ready) >= min(100, len(rest)) })
		stop()
		for _, want := range rest[:20] {
			d := kit.Must(q.TryReceive())
			kit.Check(d.Ack())
			kit.WantEqual(t, d.ID, want.ID)
		}
	}
}

func TestSourceDoesNotOvertakeItsLastConnection(t *testing.T) {
	onEachType(t, func(t *testing.T, f *far) {
		if f.args["x-queue-type"] == "stream" {
			t.Skip("a stream holds nothing for a connection")
		}
		f.put("1", "2")
		last := kit.Must(f.source().Open(t.Context(), nil))
		kit.Must(last.Read(t.Context(), 1))
		next := kit.Must(f.source().Open(t.Context(), nil))
		if batch, err := next.Read(t.Context(), 1); err == nil || !strings.Contains(err.Error(), "another consumer") {
			t.Errorf("got %v and %v", batch.Messages, err)
		}
		_, _ = next.Close(), last.Close() // a busy server may not answer in time
		kit.WantBodies(t, bridgetest.IDs(bridgetest.Ingest(t, bridgetest.Memory(t), f.source(), 2)), "1", "2")
	})
}

func TestStreamThatIsMadeAgain(t *testing.T) {
	f, b := start(t, queueTypes["stream"]), bridgetest.Memory(t)
	var want []string
	for i, ids := range [][]string{{"1", "2", "3"}, {"shorter"}, {"longer", "b"}, {"longer", "with the same first", "c"}} {
		f.remove()
		f.declare(f.args)
		f.put(ids...)
		want = append(want, ids...)
		kit.WantBodies(t, bridgetest.IDs(bridgetest.Ingest(t, b, f.source(), len(want))), want...)
		kit.WantEqual(t, f.log.Count("is a new one"), i)
	}
}

func TestStreamWhoseRetentionOvertakesTheSource(t *testing.T) {
	f := start(t, amqp.Table{"x-queue-type": "stream", "x-max-length-bytes": 2000, "x-stream-max-segment-size-bytes": 1000})
	b := bridgetest.Memory(t)
	f.put("first")
	bridgetest.Ingest(t, b, f.source(), 1)
	connecttest.Eventually(t, "retention", func() bool {
		f.put(strings.Repeat("x", 200), strings.Repeat("y", 200))
		return bridgetest.Ingest(t, bridgetest.Memory(t), f.source(), 1)[0].ID != "first"
	})
	bridgetest.Ingest(t, b, f.source(), 2)
	kit.WantEqual(t, f.log.Count("skipped offsets") > 0, true)
}

func TestDiskAlarmIsLogged(t *testing.T) {
	f, tell := start(t, nil), control(t)
	tell("alarm")
	t.Cleanup(func() { tell("clear") })
	sink, sent := f.sink(), make(chan error, 1)
	go func() { sent <- sink.Send(t.Context(), []millrace.Message{{ID: "1"}}) }()
	f.log.Await(t, "low on disk")
	tell("clear")
	kit.Check(<-sent)
	kit.WantBodies(t, f.drain(), "1")
}
