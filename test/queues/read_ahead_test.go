package queues_test

import (
	"context"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

// readAhead consumes 40 messages in fours, 10 ms for each batch. Third is the end of
// the third handler. It returns the bodies of the batches that were acked by returning.
func readAhead(t *testing.T, q *millrace.Queue, third func(stop func(), batch []*millrace.Delivery) error) (acked []string) {
	publish(t, q, kit.Numbered("", 40)...)
	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	calls := 0
	_ = q.ConsumeBatch(ctx, func(_ context.Context, batch []*millrace.Delivery) error {
		time.Sleep(10 * time.Millisecond)
		if calls++; calls == 3 {
			kit.WantEqual(t, info(q).InFlight, 8)
			return third(stop, batch)
		}
		for _, d := range batch {
			acked = append(acked, string(d.Body))
		}
		return nil
	}, millrace.BatchOptions{MaxCount: 4, ReadAhead: true})
	return acked
}

func TestReadAheadOvertakesNothingThatFailed(t *testing.T) {
	all := kit.Numbered("", 40)
	for name, tc := range map[string]struct {
		third func(func(), []*millrace.Delivery) error
		want  []string
	}{
		"an error":  {func(func(), []*millrace.Delivery) error { return errBoom }, all},
		"a panic":   {func(func(), []*millrace.Delivery) error { panic("ouch") }, all},
		"a release": {func(_ func(), ds []*millrace.Delivery) error { return ds[1].Release(0) }, slices.Concat(all[:8], all[9:10], all[12:])},
	} {
		t.Run(name, func(t *testing.T) {
			kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
				q := declare(b, "q", config{Retry: atOnce})
				kit.WantBodies(t, readAhead(t, q, tc.third), tc.want...)
				wantStats(t, q, stats{})
			})
		})
	}
}

func TestReadAheadIsGivenBackWhenConsumeEnds(t *testing.T) {
	for name, third := range map[string]func(func(), []*millrace.Delivery) error{
		"stopped": func(stop func(), _ []*millrace.Delivery) error { stop(); return nil },
		"Goexit":  func(func(), []*millrace.Delivery) error { runtime.Goexit(); return nil },
	} {
		t.Run(name, func(t *testing.T) {
			kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
				q := declare(b, "q", config{Retry: hourly})
				kit.WantBodies(t, readAhead(t, q, third), kit.Numbered("", 8)...)
				kit.WantEqual(t, info(q).InFlight, 0)
				kit.WantEqual(t, take(t, q, "12").Attempt, 1)
			})
		})
	}
}

func TestReadAheadIsNotHeldBehindASlowHandler(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{TTL: time.Second})
		kit.WantBodies(t, readAhead(t, q, func(func(), []*millrace.Delivery) error {
			time.Sleep(2 * time.Second)
			wantStats(t, q, stats{InFlight: 4, Bytes: 6, Dropped: 28})
			return nil
		}), kit.Numbered("", 8)...)
	})
}

func TestReadAheadLeavesTheOldestToBeDropped(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{MaxLength: 8, Overflow: millrace.DropOldest})
		publish(t, q, kit.Numbered("", 8)...)
		ctx, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		kit.Check(q.ConsumeBatch(ctx, func(context.Context, []*millrace.Delivery) error {
			publish(t, q, kit.Numbered("", 4)...)
			time.Sleep(10 * time.Millisecond)
			publish(t, q, "one more")
			return nil
		}, millrace.BatchOptions{MaxCount: 4, ReadAhead: true}))
	})
}
