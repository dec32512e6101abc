package queues_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

func TestWhenABatchIsHandedOver(t *testing.T) {
	for name, tc := range map[string]struct {
		opts millrace.BatchOptions
		want []string
	}{
		"what is ready": {millrace.BatchOptions{}, []string{"0s [aa bb cc]", "10s [dd]"}},
		"count":         {millrace.BatchOptions{MaxCount: 2, MaxWait: time.Minute}, []string{"0s [aa bb]", "10s [cc dd]"}},
		"bytes":         {millrace.BatchOptions{MaxBytes: 3}, []string{"0s [aa bb]", "0s [cc]", "10s [dd]"}},
		"wait":          {millrace.BatchOptions{MaxWait: time.Minute}, []string{"1m0s [aa bb cc dd]"}},
	} {
		t.Run(name, func(t *testing.T) {
			kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
				q, began := declare(b, "q", config{AckTimeout: time.Second}), time.Now()
				publish(t, q, "aa", "bb", "cc")
				send(t, q, message{Body: []byte("dd"), DeliverAt: began.Add(10 * time.Second)})
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				var got []string
				kit.Check(q.ConsumeBatch(ctx, func(_ context.Context, ds []*millrace.Delivery) error {
					got = append(got, fmt.Sprint(time.Since(began), bodies(ds)))
					return nil
				}, tc.opts))
				kit.WantBodies(t, got, tc.want...)
				kit.WantEqual(t, info(q).Acked, 4)
			})
		})
	}
}

func TestABatchsResultSettlesTheRest(t *testing.T) {
	for name, tc := range map[string]struct {
		result      error
		ready, dead []string
	}{
		"nil":       {nil, nil, []string{"b"}},
		"error":     {errBoom, []string{"c", "d"}, []string{"b"}},
		"permanent": {millrace.Permanent(errBoom), []string{"c", "d"}, []string{"b"}}, // each has yet to fail alone
	} {
		t.Run(name, func(t *testing.T) {
			kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
				q := declare(b, "q", config{Retry: atOnce})
				publish(t, q, "a", "b", "c", "d")
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				asked := 0
				count := limiter(func(context.Context) error { asked++; return nil })
				kit.Check(q.ConsumeBatch(ctx, func(_ context.Context, ds []*millrace.Delivery) error {
					cancel()
					kit.Check(errors.Join(ds[0].Ack(), ds[1].Reject(nil)))
					clear(ds)
					return tc.result
				}, millrace.BatchOptions{ConsumeOptions: options{Limiter: count}}))
				kit.WantEqual(t, asked, 4)
				kit.WantBodies(t, kit.Drain(q), tc.ready...)
				kit.WantBodies(t, kit.Drain(dead(q)), tc.dead...)
			})
		})
	}
}

func TestAPartBatchIsHandledOnStopping(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{})
		publish(t, q, "a", "b")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		kit.Check(q.ConsumeBatch(ctx, func(ctx context.Context, _ []*millrace.Delivery) error { return ctx.Err() }, millrace.BatchOptions{MaxWait: time.Hour}))
		kit.WantEqual(t, time.Since(began), time.Second)
		kit.WantEqual(t, info(q).Acked, 2)
	})
}

func TestNoHandlerStartsAfterClose(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{})
		publish(t, q, "a")
		result := start(func() error {
			return q.ConsumeBatch(t.Context(), func(context.Context, []*millrace.Delivery) error {
				t.Error("a handler was given messages that it cannot settle")
				return nil
			}, millrace.BatchOptions{MaxWait: time.Hour})
		})
		kit.Check(b.Close())
		wantReturned(t, result, millrace.ErrClosed)
	})
}

func TestOneBadMessageIsTheOnlyDeadLetterOfItsBatch(t *testing.T) {
	for name, failure := range map[string]error{"error": errBoom, "permanent": millrace.Permanent(errBoom)} {
		for _, retry := range []millrace.RetryPolicy{{MaxAttempts: 1}, {MaxAttempts: 3, MinBackoff: -1}, {}} {
			t.Run(fmt.Sprint(name, retry), func(t *testing.T) {
				kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
					q := declare(b, "q", config{Retry: retry})
					publish(t, q, kit.Numbered("m", 100)...)
					start(func() error {
						return q.ConsumeBatch(t.Context(), func(_ context.Context, ds []*millrace.Delivery) error {
							if slices.Contains(bodiesOf(ds, deliveryBody), "m42") {
								return failure
							}
							return nil
						}, millrace.BatchOptions{ConsumeOptions: options{Workers: 2}, MaxWait: time.Hour})
					})
					pass(hours(24))
					kit.WantBodies(t, kit.Drain(dead(q)), "m42")
					kit.WantEqual(t, info(q).Acked, 99)
				})
			})
		}
	}
}
