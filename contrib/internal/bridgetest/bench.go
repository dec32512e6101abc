package bridgetest

import (
	"context"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/internal/connecttest"
	"github.com/millrace/millrace/internal/kit"
)

// Batch is how many messages a bare client has in flight: the runner's default.
const Batch = 4096

// Peer is an empty topic, queue or stream on the far side, with both ways to use it.
type Peer struct {
	Sink   connect.Sink
	Source connect.Source

	// Produce sends with the bare client, and returns once all are confirmed. Consume
	// reads n with the bare client, acks them if the bridge would, and stores nothing.
	Produce func(msgs []millrace.Message)
	Consume func(n int)

	Remove func()
}

// load returns messages with a body of 256 random bytes, an ID, one of 100 keys, and a
// header that has so many values.
func load(n, sites int) []millrace.Message {
	random, msgs := rand.NewChaCha8([32]byte{}), make([]millrace.Message, n)
	for i := range msgs {
		msgs[i] = millrace.Message{
			ID: "message-" + strconv.Itoa(i), Key: "device-" + strconv.Itoa(i%100),
			Headers: map[string]string{"site": strconv.Itoa(i % sites)}, Body: make([]byte, 256),
		}
		kit.Must(random.Read(msgs[i].Body))
	}
	return msgs
}

// Bench moves n messages with the bare client and then with the bridge, on a broker with
// the default options, and reports both rates. Each starts with its backlog ready.
func Bench(b *testing.B, n int, fresh func(*testing.B) Peer) {
	b.Run("headers=same", func(b *testing.B) { bench(b, load(n, 1), fresh) })
	b.Run("headers=distinct", func(b *testing.B) { bench(b, load(n, n), fresh) })
}

func bench(b *testing.B, msgs []millrace.Message, fresh func(*testing.B) Peer) {
	n := len(msgs)
	fill := func(to millrace.Publisher) {
		for batch := range slices.Chunk(msgs, Batch) {
			kit.Check(to.Publish(b.Context(), batch...))
		}
	}
	produce := func(p Peer) time.Duration { return timed(func() { p.Produce(msgs) }) }
	b.Run("ForwardQueue", func(b *testing.B) {
		compare(b, n, fresh, produce, func(p Peer, local *millrace.Broker) time.Duration {
			q := kit.Must(local.DeclareQueue("out", millrace.QueueConfig{}))
			fill(q)
			return until(b, func() bool { return empty(q) }, func(ctx context.Context) error {
				return connect.ForwardQueue(ctx, q, p.Sink, connect.Options{})
			})
		})
	})
	b.Run("ForwardGroup", func(b *testing.B) {
		compare(b, n, fresh, produce, func(p Peer, local *millrace.Broker) time.Duration {
			fill(kit.Must(local.DeclareTopic("out", millrace.TopicConfig{})))
			g := kit.Must(local.DeclareGroup("far", millrace.GroupConfig{Topics: []string{"out"}}))
			return until(b, func() bool { return kit.Must(g.Lag()) == 0 }, func(ctx context.Context) error {
				return connect.ForwardGroup(ctx, g, p.Sink, connect.Options{})
			})
		})
	})
	b.Run("Ingest", func(b *testing.B) {
		compare(b, n, fresh, func(p Peer) time.Duration {
			p.Produce(msgs)
			return timed(func() { p.Consume(n) })
		}, func(p Peer, local *millrace.Broker) time.Duration {
			p.Produce(msgs)
			in := kit.Must(local.DeclareTopic("in", millrace.TopicConfig{}))
			return until(b, func() bool { return Count(in) >= n }, func(ctx context.Context) error {
				return connect.Ingest(ctx, local, "far", p.Source, in, connect.Options{})
			})
		})
	})
}

func compare(b *testing.B, n int, fresh func(*testing.B) Peer, bare func(Peer) time.Duration, bridged func(Peer, *millrace.Broker) time.Duration) {
	var bareTime, bridgeTime time.Duration
	for b.Loop() {
		p := fresh(b)
		bareTime += bare(p)
		p.Remove()

		dir := b.TempDir()
		p, local := fresh(b), kit.Must(millrace.Open(dir, nil))
		bridgeTime += bridged(p, local)
		kit.Check(local.Close())
		kit.Check(os.RemoveAll(dir)) // or each round would fill more of the page cache
		p.Remove()
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(n*b.N)/bareTime.Seconds(), "bare-msgs/s")
	b.ReportMetric(float64(n*b.N)/bridgeTime.Seconds(), "bridge-msgs/s")
	b.ReportMetric(100*bareTime.Seconds()/bridgeTime.Seconds(), "%-of-bare")
}

func timed(fn func()) time.Duration {
	runtime.GC()
	start := time.Now()
	fn()
	return time.Since(start)
}

// until times a connector from its start until done.
func until(b *testing.B, done func() bool, connector func(context.Context) error) time.Duration {
	var stop func()
	defer func() { stop() }()
	return timed(func() {
		stop = connecttest.Run(b, connector)
		connecttest.Eventually(b, "the bridge to finish", done)
	})
}
