package connect_test

import (
	"context"
	"testing"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

func TestCrashesDuringAnOutageSpendNoAttempt(t *testing.T) {
	once, opts := millrace.RetryPolicy{MaxAttempts: 1}, connect.Options{Logger: quiet}
	for name, forward := range map[string]func(context.Context, *millrace.Broker, connect.Sink) error{
		"queue": func(ctx context.Context, b *millrace.Broker, to connect.Sink) error {
			return connect.ForwardQueue(ctx, kit.Must(b.Queue("out")), to, opts)
		},
		"group": func(ctx context.Context, b *millrace.Broker, to connect.Sink) error {
			return connect.ForwardGroup(ctx, kit.Must(b.Group("out")), to, opts)
		},
	} {
		t.Run(name, func(t *testing.T) {
			m := kit.NewMachine(t, host.Host{}, millrace.Options{})
			msgs, _ := numbered(10, 1)
			kit.Check(kit.Must(m.Open().DeclareQueue("out", millrace.QueueConfig{Retry: once})).Publish(t.Context(), msgs...))
			kit.Check(kit.Must(m.DeclareTopic("out", millrace.TopicConfig{})).Publish(t.Context(), msgs...))
			kit.Must(m.DeclareGroup("out", millrace.GroupConfig{Topics: []string{"out"}, Retry: once}))
			for range 4 {
				sending, b := make(chan int, 1), m.Broker
				stop := start(t, func(ctx context.Context) error {
					return forward(ctx, b, connect.SinkFunc(func(_ context.Context, msgs []millrace.Message) error {
						sending <- len(msgs)
						<-b.Done()
						return errDown
					}))
				})
				kit.Eventually(t, "the sink is called", func() bool { return len(sending) == 1 })
				m.Crash((*faultfs.FS).Kill)
				kit.WantEqual(t, <-sending, 10)
				_ = stop() // its disk is gone
			}
		})
	}
}
