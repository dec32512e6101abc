package queues_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

type (
	handler = func(context.Context, *millrace.Delivery) error
	options = millrace.ConsumeOptions
)

// consume starts Consume, and returns its result and the function that ends its context.
func consume(t *testing.T, q *millrace.Queue, h handler, opts options) (<-chan error, context.CancelFunc) {
	ctx, cancel := context.WithCancel(t.Context())
	return start(func() error { return q.Consume(ctx, h, opts) }), cancel
}

// working is a handler that takes so long, unless it is cancelled.
func working(d time.Duration) handler {
	return func(ctx context.Context, _ *millrace.Delivery) error {
		select {
		case <-time.After(d):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func returning(err error) handler {
	return func(context.Context, *millrace.Delivery) error { return err }
}

func TestAHandlersResultSettles(t *testing.T) {
	for name, tc := range map[string]struct {
		h             handler
		calls         int64
		deaths, cause string
	}{
		"nil":       {returning(nil), 1, "", ""},
		"error":     {returning(errBoom), 3, "q/exhausted/1", "boom"},
		"cancelled": {returning(context.Canceled), 3, "q/exhausted/1", "canceled"},
		"permanent": {returning(fmt.Errorf("outer: %w", millrace.Permanent(errBoom))), 1, "q/rejected/1", "outer: boom"},
		"panic":     {func(context.Context, *millrace.Delivery) error { panic("ouch") }, 3, "q/exhausted/1", "ouch"},
		"nil error": {returning((*millrace.GapError)(nil)), 3, "q/exhausted/1", "panicked"},
		"timeout":   {working(time.Hour), 3, "q/exhausted/1", "deadline"},
		"late but successful": {func(context.Context, *millrace.Delivery) error {
			time.Sleep(time.Hour)
			return nil
		}, 1, "", ""},
		"own ack":    {func(_ context.Context, d *millrace.Delivery) error { return errors.Join(d.Ack(), errBoom) }, 1, "", ""},
		"own reject": {func(_ context.Context, d *millrace.Delivery) error { return d.Reject(errBoom) }, 1, "q/rejected/1", "boom"},
		"own nack":   {func(_ context.Context, d *millrace.Delivery) error { return d.Nack(errBoom) }, 3, "q/exhausted/1", "boom"},
		"extend": {func(_ context.Context, d *millrace.Delivery) error {
			defer time.Sleep(time.Hour)
			return d.Extend(time.Second)
		}, 1, "", ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var log bytes.Buffer
				b := kit.Open(t, "", &millrace.Options{InMemory: true, Logger: slog.New(slog.NewTextHandler(&log, nil))})
				q := declare(b, "q", config{AckTimeout: time.Second, Retry: millrace.RetryPolicy{MaxAttempts: 3}})
				publish(t, q, "a")
				result, stop := consume(t, q, tc.h, options{Workers: 2, Timeout: time.Minute})
				pass(2 * time.Hour)
				stop()
				wantReturned(t, result, nil)
				wantStats(t, q, stats{})
				kit.WantEqual(t, info(q).Delivered, tc.calls)
				kit.WantEqual(t, bytes.Contains(log.Bytes(), []byte("stack")), name == "panic" || name == "nil error")
				if tc.deaths == "" {
					kit.WantEqual(t, info(q).Acked, 1)
					return
				}
				d := take(t, dead(q), "a")
				kit.WantEqual(t, history(d.Deaths), tc.deaths)
				wantText(t, d.Deaths[0].Cause, tc.cause)
			})
		})
	}
}

func TestGoexitInAHandlerEndsConsume(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{})
		publish(t, q, "a")
		err := q.Consume(t.Context(), func(context.Context, *millrace.Delivery) error {
			runtime.Goexit()
			return nil
		}, options{Workers: 3})
		wantText(t, fmt.Sprint(err), "Goexit")
		wantStats(t, q, stats{Delayed: 1, Bytes: 1})
	})
}

func TestWorkersBoundWhatIsHeld(t *testing.T) {
	for workers, want := range map[int]int64{0: 1, 4: 4} {
		kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
			q := declare(b, "q", config{})
			consume(t, q, working(time.Second), options{Workers: workers})
			send(t, q, make([]message, 20)...)
			pass(2500 * time.Millisecond)
			wantStats(t, q, stats{InFlight: want, Ready: 20 - 3*want})
		})
	}
}

func TestConsumersShareFairly(t *testing.T) {
	for name, tc := range map[string]struct{ work, gap time.Duration }{
		"idle": {0, time.Second},
		"busy": {time.Second, 0},
	} {
		t.Run(name, func(t *testing.T) {
			kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
				q := declare(b, "q", config{})
				var counts [3]atomic.Int64
				for i := range counts {
					consume(t, q, func(ctx context.Context, d *millrace.Delivery) error {
						counts[i].Add(1)
						return working(tc.work)(ctx, d)
					}, options{Workers: 2})
				}
				for range 60 {
					publish(t, q, "a")
					pass(tc.gap)
				}
				pass(time.Minute)
				for i := range counts {
					kit.WantEqual(t, counts[i].Load(), 20)
				}
			})
		})
	}
}

func TestGrace(t *testing.T) {
	for name, tc := range map[string]struct {
		grace, work, takes time.Duration
		left               []string
	}{
		"finishes in time": {0, 10 * time.Second, 10 * time.Second, []string{"b"}},
		"default":          {0, time.Hour, 30 * time.Second, []string{"a", "b"}},
		"set":              {time.Second, time.Hour, time.Second, []string{"a", "b"}},
	} {
		t.Run(name, func(t *testing.T) {
			kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
				q := declare(b, "q", config{Retry: millrace.RetryPolicy{MaxAttempts: 1}})
				publish(t, q, "a", "b")
				result, stop := consume(t, q, working(tc.work), options{Grace: tc.grace})
				stop()
				pass(tc.takes - 1)
				wantBlocked(t, result)
				pass(1)
				wantReturned(t, result, nil)
				for _, body := range tc.left {
					kit.WantEqual(t, take(t, q, body).Attempt, 1)
				}
				wantEmpty(t, q)
			})
		})
	}
}

func TestAHandlerThatEndsTheContextIsTheLast(t *testing.T) {
	type key struct{}
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{})
		publish(t, q, "a", "b")
		ctx, cancel := context.WithCancel(context.WithValue(t.Context(), key{}, "value"))
		defer cancel()
		for range 2 {
			kit.Check(q.Consume(ctx, func(ctx context.Context, _ *millrace.Delivery) error {
				if cancel(); ctx.Value(key{}) != "value" {
					t.Error("the handler's context lacks the caller's values")
				}
				return ctx.Err()
			}, options{}))
		}
		kit.WantBodies(t, kit.Drain(q), "b")
	})
}

type limiter func(context.Context) error

func (l limiter) Wait(ctx context.Context) error { return l(ctx) }

func TestLimiter(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{})
		publish(t, q, "a", "b", "c", "d")
		slow := limiter(func(ctx context.Context) error { return working(time.Minute)(ctx, nil) })
		result, stop := consume(t, q, working(time.Second), options{Limiter: slow, Timeout: 2 * time.Second})
		pass(150 * time.Second)
		stop()
		wantReturned(t, result, nil)
		kit.WantEqual(t, info(q).Acked, 2)

		broken := limiter(func(context.Context) error { return errBoom })
		kit.WantErr(t, q.Consume(t.Context(), returning(nil), options{Limiter: broken, Workers: 2}), errBoom)
		kit.WantEqual(t, take(t, q, "c").Attempt, 1)
	})
}

func TestShutdownWaitsForHandlers(t *testing.T) {
	for name, tc := range map[string]struct {
		work, takes time.Duration
		want        error
	}{
		"in time":  {time.Second, time.Second, nil},
		"too slow": {time.Hour, time.Minute, context.DeadlineExceeded},
	} {
		t.Run(name, func(t *testing.T) {
			kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
				q := declare(b, "q", config{})
				publish(t, q, "a", "b")
				handled := make(chan error, 2)
				result, _ := consume(t, q, func(ctx context.Context, d *millrace.Delivery) error {
					handled <- errors.Join(working(tc.work)(ctx, d), q.Publish(ctx, message{}), d.Ack())
					return nil
				}, options{})
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				began := time.Now()
				kit.WantErr(t, b.Shutdown(ctx), tc.want)
				kit.WantEqual(t, time.Since(began), tc.takes)
				wantReturned(t, result, millrace.ErrClosed)
				kit.WantEqual(t, <-handled == nil, tc.want == nil)
				kit.WantEqual(t, len(handled), 0)
				kit.WantErr(t, q.Consume(t.Context(), returning(nil), options{}), millrace.ErrClosed)
			})
		})
	}
}

func TestCloseFromAHandlerSpendsNoAttempt(t *testing.T) {
	m := newMachine(t)
	q, b := declare(m.Broker, "q", config{}), m.Broker
	publish(t, q, "a", "b")
	finished := make(chan error)
	kit.WantErr(t, q.Consume(t.Context(), func(ctx context.Context, d *millrace.Delivery) error {
		if string(d.Body) == "a" {
			return nil
		}
		err := b.Close()
		<-ctx.Done()
		finished <- err
		return ctx.Err()
	}, options{}), millrace.ErrClosed)
	kit.Check(<-finished)
	m.Open()
	kit.WantEqual(t, take(t, m.queue("q"), "b").Attempt, 1)
}

func TestDeletingAQueueEndsConsume(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{})
		publish(t, q, "a")
		result, _ := consume(t, q, working(time.Second), options{Workers: 2})
		kit.Check(q.ForceDelete())
		kit.WantErr(t, <-result, millrace.ErrNotFound)
	})
}

func TestBadConsumeOptions(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{})
		for _, opts := range []options{{Workers: -1}, {Workers: 1 << 30}, {Timeout: -1}, {Grace: -1}} {
			kit.WantErr(t, q.Consume(t.Context(), returning(nil), opts), millrace.ErrInvalid)
		}
		kit.WantErr(t, q.Consume(t.Context(), nil, options{}), millrace.ErrInvalid)
		kit.WantErr(t, q.ConsumeBatch(t.Context(), nil, millrace.BatchOptions{}), millrace.ErrInvalid)
	})
}
