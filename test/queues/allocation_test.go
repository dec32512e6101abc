package queues_test

import (
	"fmt"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

// AllocsPerRun rounds down, so the block that a log allocates for every few hundred
// messages does not count. It sees every goroutine, so this test cannot be parallel.
func TestPublishAllocatesNothing(t *testing.T) {
	if build, ok := debug.ReadBuildInfo(); ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		t.Skip("under the race detector, sync.Pool drops items at random")
	}
	b := kit.Open(t, t.TempDir(), &millrace.Options{Durability: millrace.Written})
	topic := func(name string, partitions int) *millrace.Topic {
		return kit.Must(b.DeclareTopic(name, millrace.TopicConfig{Partitions: partitions}))
	}
	for _, to := range []millrace.Destination{
		declare(b, "queue", config{}),
		declare(b, "limited queue", config{MaxLength: 1 << 20}),
		topic("topic", 1),
		topic("partitioned topic", 4),
		exchange(b, "fan-out", millrace.FanoutExchange, declare(b, "first", config{}), declare(b, "second", config{}), topic("third", 1)),
	} {
		for _, count := range []int{1, 4} {
			t.Run(fmt.Sprint(count, " to ", to.Name()), func(t *testing.T) {
				ctx, msgs := t.Context(), slices.Repeat([]message{{Key: "key", Body: make([]byte, 64)}}, count)
				kit.WantEqual(t, testing.AllocsPerRun(2000, func() { kit.Check(to.Publish(ctx, msgs...)) }), 0)
			})
		}
	}
}
