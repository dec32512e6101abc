package topics

import (
	"context"
	"testing"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

// A broker in memory makes no flush, which would close a handler's prefetch window anyway.
func TestAHandlerInABacklogMissesWhatIsRemovedMeanwhile(t *testing.T) {
	for name, remove := range map[string]func(context.Context, *millrace.Topic) error{
		"Erase": func(ctx context.Context, topic *millrace.Topic) error { return topic.Erase(ctx, "doomed") },
		"MaxBytes": func(ctx context.Context, topic *millrace.Topic) error {
			return topic.Publish(ctx, millrace.Message{Key: "large", Body: make([]byte, 100<<10)})
		},
	} {
		t.Run(name, func(t *testing.T) {
			kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
				topic := kit.Must(b.DeclareTopic("t", millrace.TopicConfig{Retention: millrace.Retention{MaxBytes: 64 << 10}}))
				g := kit.Must(b.DeclareGroup("g", millrace.GroupConfig{Topics: []string{"t"}}))
				for range 50 {
					kit.Check(topic.Publish(t.Context(), millrace.Message{Key: "doomed"}))
				}
				ctx, stop := context.WithCancel(t.Context())
				var seen []int64
				kit.Check(g.Consume(ctx, func(ctx context.Context, r millrace.Record) error {
					if r.Key != "doomed" {
						stop()
					} else if seen = append(seen, r.Offset); r.Offset == 9 {
						kit.Check(remove(ctx, topic))
						kit.Check(topic.Publish(ctx, millrace.Message{Key: "last"}))
					}
					return nil
				}, millrace.ConsumeOptions{}))
				stop()
				kit.WantEqual(t, len(seen), 10)
			})
		})
	}
}

// A large group puts off its rebalance until a look, which then closes the window.
func TestALookThatRebalancesCountsAllThatAHandlerWasGiven(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		kit.Check(kit.Must(b.DeclareTopic("t", millrace.TopicConfig{})).Publish(t.Context(), kit.Messages(kit.Numbered("m", 200)...)...))
		g := kit.Must(b.DeclareGroup("g", millrace.GroupConfig{Topics: []string{"t"}}))
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		var info millrace.GroupInfo
		kit.Check(g.Consume(ctx, func(_ context.Context, r millrace.Record) error {
			if r.Offset < 100 {
				kit.Must(g.Join())
			} else {
				info = kit.Must(g.Info())
				stop()
			}
			return nil
		}, millrace.ConsumeOptions{}))
		kit.WantEqual(t, info.Delivered, 101)
		kit.WantEqual(t, info.Lag, 100)
	})
}
