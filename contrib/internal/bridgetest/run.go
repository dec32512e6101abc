// Package bridgetest holds the tests and benchmarks that every bridge must pass.
package bridgetest

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/internal/connecttest"
	"github.com/millrace/millrace/internal/kit"
)

// Options are for a connector under test: it retries soon, and logs to the test.
func Options(t testing.TB) connect.Options {
	return connect.Options{
		MinBackoff: 10 * time.Millisecond, MaxBackoff: 250 * time.Millisecond, Grace: 5 * time.Second,
		Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}
}

// Memory returns a broker that is closed when the test ends.
func Memory(t testing.TB) *millrace.Broker {
	return kit.Open(t, "", &millrace.Options{InMemory: true})
}

func empty(q *millrace.Queue) bool {
	stats := kit.Must(q.Stats())
	return stats.Ready+stats.InFlight+stats.Delayed == 0
}

// Forward passes msgs through a queue to a sink, and returns the IDs of those that were
// dead-lettered.
func Forward(t testing.TB, to connect.Sink, msgs ...millrace.Message) (dead []string) {
	t.Helper()
	q := kit.Must(Memory(t).DeclareQueue("out", millrace.QueueConfig{}))
	kit.Check(q.Publish(t.Context(), msgs...))
	defer connecttest.Run(t, func(ctx context.Context) error { return connect.ForwardQueue(ctx, q, to, Options(t)) })()
	connecttest.Eventually(t, "the queue to empty", func() bool { return empty(q) })
	for m, err := range kit.Must(q.Dead()).Browse(t.Context()) {
		kit.Check(err)
		dead = append(dead, m.ID)
	}
	return dead
}

// Ingest runs a source into b's topic "in" until that holds n records, and returns all
// that it holds.
func Ingest(t testing.TB, b *millrace.Broker, from connect.Source, n int) []millrace.Message {
	t.Helper()
	in := kit.Must(b.DeclareTopic("in", millrace.TopicConfig{}))
	stop := connecttest.Run(t, func(ctx context.Context) error { return connect.Ingest(ctx, b, "far", from, in, Options(t)) })
	connecttest.Eventually(t, "the messages to come in", func() bool { return Count(in) >= n })
	stop()
	return read(t, in)
}

// Count returns how many records were published to a topic.
func Count(topic *millrace.Topic) int { return int(kit.Must(topic.Info()).Published) }

func read(t testing.TB, topic *millrace.Topic) (msgs []millrace.Message) {
	for r, err := range topic.Read(t.Context(), millrace.ReadOptions{}) {
		kit.Check(err)
		msgs = append(msgs, r.Message)
	}
	return msgs
}

// IDs returns the ID of each message.
func IDs(msgs []millrace.Message) (ids []string) {
	for _, m := range msgs {
		ids = append(ids, m.ID)
	}
	return ids
}
