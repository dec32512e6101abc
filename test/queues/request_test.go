package queues_test

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

func echo(ctx context.Context, d *millrace.Delivery) error {
	return d.Reply(ctx, message{Body: d.Body})
}

func TestEachCallerGetsItsOwnAnswer(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		p, q := declare(b, "p", config{}), declare(b, "q", config{})
		consume(t, p, echo, options{Workers: 3})
		consume(t, q, echo, options{Workers: 3})
		both := exchange(b, "e", millrace.FanoutExchange, p, q)
		var callers sync.WaitGroup
		for _, body := range kit.Numbered("m", 100) {
			callers.Go(func() {
				answer, err := millrace.Request(t.Context(), both, message{Body: []byte(body), CorrelationID: "shared"})
				if err != nil || string(answer.Body) != body || answer.CorrelationID != "shared" {
					t.Errorf("%s was answered with %+v, %v", body, answer, err)
				}
			})
		}
		callers.Wait()
		pass(0)
		kit.WantEqual(t, info(p).Acked+info(q).Acked, 200)
		kit.WantEqual(t, len(kit.Must(b.Queues())), 2)
	})
}

func TestACallerThatGivesUpLeavesNothing(t *testing.T) {
	for name, meanwhile := range map[string]func(*testing.T, *millrace.Queue) (later func() error){
		"never taken": func(*testing.T, *millrace.Queue) func() error { return nil },
		"released": func(t *testing.T, q *millrace.Queue) func() error {
			kit.Check(take(t, q, "a").Release(0))
			return nil
		},
		"answered late": func(t *testing.T, q *millrace.Queue) func() error {
			d := take(t, q, "a")
			return func() error {
				kit.Check(echo(t.Context(), d))
				return d.Ack()
			}
		},
		"in a backoff": func(t *testing.T, q *millrace.Queue) func() error {
			kit.Check(take(t, q, "a").Nack(nil))
			return nil
		},
		"back from a backoff": func(t *testing.T, q *millrace.Queue) func() error {
			kit.Check(take(t, q, "a").Release(time.Second))
			return nil
		},
		"failed late": func(t *testing.T, q *millrace.Queue) func() error {
			d := take(t, q, "a")
			return func() error { return d.Nack(errBoom) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
				q := declare(b, "q", config{Retry: hourly})
				ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
				defer cancel()
				result := start(func() error { return errOf(millrace.Request(ctx, q, message{Body: []byte("a")})) })
				later := meanwhile(t, q)
				kit.WantErr(t, <-result, context.DeadlineExceeded)
				if later != nil {
					kit.Check(later())
				}
				pass(time.Hour)
				wantEmpty(t, q)
				wantStats(t, q, stats{})
				kit.WantEqual(t, len(kit.Must(b.Queues())), 1)
			})
		})
	}
}

func TestAWithdrawnRequestLeavesItsKeysLine(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{OrderByKey: true})
		send(t, q, keyed("a1")...)
		kit.Check(take(t, q, "a1").Release(time.Hour))
		ctx, cancel := context.WithCancel(t.Context())
		result := start(func() error { return errOf(millrace.Request(ctx, q, keyed("a2")[0])) })
		send(t, q, keyed("a3")...)
		wantEmpty(t, q)
		cancel()
		wantReturned(t, result, context.Canceled)
		pass(time.Hour)
		kit.WantBodies(t, kit.Drain(q), "a1", "a3")
	})
}

func TestRequestErrors(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q, ctx := declare(b, "q", config{}), t.Context()
		kit.WantErr(t, errOf(millrace.Request(ctx, nil, message{})), millrace.ErrInvalid)
		kit.WantErr(t, errOf(millrace.Request(ctx, q, message{ReplyTo: "mine"})), millrace.ErrInvalid)
		kit.WantErr(t, errOf(millrace.Request(ctx, exchange(b, "e", millrace.DirectExchange), message{})), millrace.ErrUnroutable)
		result := start(func() error { return errOf(millrace.Request(ctx, q, message{})) })
		kit.Check(b.Close())
		wantReturned(t, result, millrace.ErrClosed)
	})
}

func TestARefusedRequestTakesNoOtherMessageWithIt(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{MaxLength: 1})
		publish(t, q, "a")
		kit.WantErr(t, errOf(millrace.Request(t.Context(), q, message{})), millrace.ErrFull)
		kit.WantBodies(t, kit.Drain(q), "a")
	})
}

func TestReplyToAQueue(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q, answers := declare(b, "q", config{}), declare(b, "answers", config{})
		send(t, q, message{Body: []byte("a"), ReplyTo: "answers", CorrelationID: "7"}, message{ReplyTo: "absent"}, message{})
		for _, want := range []error{nil, millrace.ErrNotFound, millrace.ErrInvalid} {
			kit.WantErr(t, echo(t.Context(), kit.Must(q.TryReceive())), want)
		}
		kit.WantEqual(t, take(t, answers, "a").CorrelationID, "7")
		kit.WantEqual(t, info(q).InFlight, 3)
	})
}

func TestJSON(t *testing.T) {
	type job struct{ Page int }
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{})
		kit.Check(millrace.PublishJSON(t.Context(), q, job{7}))
		kit.WantErr(t, millrace.PublishJSON(t.Context(), q, func() {}), millrace.ErrInvalid)
		bad := []string{`{"Page":"seven"}`, ``, `{"Page":1} and more`}
		publish(t, q, bad...)
		got := make(chan job, 4)
		consume(t, q, millrace.HandleJSON(func(_ context.Context, j job) error {
			got <- j
			return nil
		}), options{})
		kit.WantEqual(t, len(got), 1)
		kit.WantEqual(t, <-got, job{7})
		for _, body := range bad {
			d := take(t, dead(q), body)
			kit.WantEqual(t, history(d.Deaths), "q/rejected/1")
			wantText(t, d.Deaths[0].Cause, "not JSON for queues_test.job")
		}
	})
}

func TestARequestOutlivesItsCallersProcess(t *testing.T) {
	m := newMachine(t)
	q, result := declare(m.Broker, "q", config{}), make(chan error)
	go func() { result <- errOf(millrace.Request(t.Context(), q, message{Body: []byte("a")})) }()
	kit.Must(q.Receive(t.Context()))
	m.Reopen()
	kit.WantErr(t, <-result, millrace.ErrClosed)
	kit.Check(echo(t.Context(), take(t, m.queue("q"), "a")))
}
