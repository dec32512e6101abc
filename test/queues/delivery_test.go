package queues_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

var settlements = map[string]func(*millrace.Delivery) error{
	"Ack":     (*millrace.Delivery).Ack,
	"Nack":    func(d *millrace.Delivery) error { return d.Nack(errBoom) },
	"Reject":  func(d *millrace.Delivery) error { return d.Reject(errBoom) },
	"Release": func(d *millrace.Delivery) error { return d.Release(0) },
}

func TestEveryFieldReadsBack(t *testing.T) {
	whole := func() message {
		return message{
			Key: "\x00\xff", RoutingKey: "a.b", Body: []byte("body"), Headers: map[string]string{"": "", "h": "v"}, ID: "id",
			Time: time.Unix(-5, 7), DeliverAt: time.Unix(9, 1), TTL: 100 * time.Hour, Priority: 3, Tombstone: true, CorrelationID: "c", ReplyTo: "r",
		}
	}
	eachRestart(t, func(t *testing.T, m *machine, restart func()) {
		given := whole()
		send(t, declare(m.Broker, "q", config{Retry: hourly}), given)
		clear(given.Body)
		clear(given.Headers)
		for attempt := 1; attempt <= 3; attempt++ {
			d := take(t, m.queue("q"), "body")
			if d.Time, d.DeliverAt = d.Time.Local(), d.DeliverAt.Local(); !reflect.DeepEqual(d.Message, whole()) {
				t.Fatalf("got %+v", d.Message)
			}
			kit.WantEqual(t, fmt.Sprint(d.Queue, d.Attempt, len(d.Deaths)), fmt.Sprint("q", attempt, 0))
			clear(d.Body)
			clear(d.Headers)
			kit.Check(d.Nack(nil))
			restart()
			m.Clock.Advance(time.Hour)
		}
	})
}

func TestOnlyTheFirstSettlementCounts(t *testing.T) {
	for name, first := range settlements {
		t.Run(name, func(t *testing.T) {
			kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
				q := declare(b, "q", config{Retry: atOnce})
				publish(t, q, "a", "b")
				d := take(t, q, "a")
				kit.Check(first(d))
				next := kit.Must(q.TryReceive())
				for _, second := range settlements {
					kit.WantErr(t, second(d), millrace.ErrStale)
				}
				kit.WantErr(t, d.Extend(time.Hour), millrace.ErrStale)
				kit.WantErr(t, next.Ack(), nil)
				kit.WantErr(t, first(new(millrace.Delivery)), millrace.ErrInvalid)
			})
		})
	}
}

func TestAckTimeoutAndExtend(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{AckTimeout: time.Minute, Retry: millrace.RetryPolicy{MaxAttempts: 2}})
		publish(t, q, "a")
		d := take(t, q, "a")
		kit.WantErr(t, d.Extend(0), millrace.ErrInvalid)
		kit.WantErr(t, d.Release(-1), millrace.ErrInvalid)
		kit.Check(d.Extend(time.Hour))
		began := time.Now()
		again := kit.Must(q.Receive(t.Context()))
		kit.WantEqual(t, time.Since(began), time.Hour)
		kit.WantEqual(t, again.Attempt, 2)
		kit.WantErr(t, d.Ack(), millrace.ErrStale)

		kit.Check(again.Extend(time.Second))
		pass(time.Second)
		death := take(t, dead(q), "a").Deaths[0]
		kit.WantEqual(t, death.Reason, "exhausted")
		wantText(t, death.Cause, "AckTimeout")
	})
}

func TestAnAckRacesItsTimeout(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{AckTimeout: time.Second})
		publish(t, q, kit.Numbered("m", 300)...)
		var lost sync.Map
		var racers sync.WaitGroup
		for i, d := range kit.Must(q.ReceiveBatch(t.Context(), 300)) {
			racers.Go(func() {
				time.Sleep(time.Second + time.Duration(i%3-1))
				if err := d.Ack(); errors.Is(err, millrace.ErrStale) {
					lost.Store(string(d.Body), true)
				} else {
					kit.Check(err)
				}
			})
		}
		racers.Wait()
		again := kit.Drain(q)
		for _, body := range again {
			if _, ok := lost.LoadAndDelete(body); !ok {
				t.Errorf("%s was acked, and came back", body)
			}
		}
		for body := range lost.Range {
			t.Errorf("the ack of %s failed, and it never came back", body)
		}
		if len(again) < 100 || len(again) > 200 {
			t.Errorf("%d came back; 100 acks were early and 100 late", len(again))
		}
	})
}

func TestDefaultBackoffAndAttempts(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{})
		publish(t, q, "a")
		d, waited := take(t, q, "a"), time.Duration(0)
		for attempt := 2; attempt <= 10; attempt++ {
			kit.Check(d.Nack(errBoom))
			wantStats(t, q, stats{Delayed: 1, Bytes: 1})
			began := time.Now()
			d = kit.Must(q.Receive(t.Context()))
			wait := time.Since(began)
			if wait <= waited || wait < time.Second || wait > 5*time.Minute {
				t.Fatalf("attempt %d came after %v, and the one before after %v", attempt, wait, waited)
			}
			kit.WantEqual(t, d.Attempt, attempt)
			waited = wait
		}
		kit.Check(d.Nack(errors.New("the last error")))
		d = take(t, dead(q), "a")
		kit.WantEqual(t, d.Attempt, 1)
		kit.WantEqual(t, history(d.Deaths), "q/exhausted/1")
		kit.WantEqual(t, d.Deaths[0].Cause, "the last error")
		kit.WantEqual(t, time.Since(d.Deaths[0].Time), 0)
	})
}

func TestNamedDelays(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{Retry: millrace.RetryPolicy{MaxAttempts: 2}})
		publish(t, q, "a")
		began := time.Now()
		for range 5 {
			kit.Check(kit.Must(q.Receive(t.Context())).Release(time.Minute))
		}
		kit.Check(kit.Must(q.Receive(t.Context())).Nack(fmt.Errorf("wrapped: %w", millrace.RetryAfter(time.Hour, errBoom))))
		d := kit.Must(q.Receive(t.Context()))
		kit.WantEqual(t, time.Since(began), 65*time.Minute)
		kit.WantEqual(t, d.Attempt, 2)
		kit.Check(d.Nack(millrace.RetryAfter(time.Hour, errBoom)))
		take(t, dead(q), "a")
	})
}

func TestAMessageThatKillsTheProcessIsDeadLettered(t *testing.T) {
	m := newMachine(t)
	publish(t, declare(m.Broker, "q", config{Retry: millrace.RetryPolicy{MaxAttempts: 3}}), "poison", "next")
	for attempt := 1; attempt <= 3; attempt++ {
		take(t, m.queue("q"), "poison")
		m.Reopen() // a clean stop spends nothing
		kit.WantEqual(t, take(t, m.queue("q"), "poison").Attempt, attempt)
		m.crash()
	}
	kit.WantEqual(t, take(t, m.queue("q"), "next").Attempt, 1)
	kit.WantEqual(t, history(take(t, dead(m.queue("q")), "poison").Deaths), "q/exhausted/1")
}

func TestNothingIsDeliveredTwiceAcrossReopens(t *testing.T) {
	dir, all := t.TempDir(), kit.Numbered("m", 60)
	var got []string
	for round := range 13 {
		b := kit.Open(t, dir, nil)
		q := declare(b, "q", config{})
		if round == 12 {
			kit.WantBodies(t, append(got, kit.Drain(q)...), all...)
			break
		}
		publish(t, q, all[5*round:][:5]...)
		batch := kit.Must(q.ReceiveBatch(t.Context(), 1+round))
		for _, d := range batch[:len(batch)-1] {
			kit.Check(d.Ack())
			got = append(got, string(d.Body))
		}
		kit.Check(b.Close())
		kit.WantErr(t, batch[len(batch)-1].Ack(), millrace.ErrClosed)
	}
}

func TestBlockedReceiveEnds(t *testing.T) {
	for name, tc := range map[string]struct {
		end  func(*millrace.Broker, *millrace.Queue) error
		want error
	}{
		"message":  {func(_ *millrace.Broker, q *millrace.Queue) error { return q.Publish(context.Background(), message{}) }, nil},
		"deadline": {func(*millrace.Broker, *millrace.Queue) error { time.Sleep(time.Hour); return nil }, context.DeadlineExceeded},
		"Delete":   {func(_ *millrace.Broker, q *millrace.Queue) error { return q.Delete() }, millrace.ErrNotFound},
		"Close":    {func(b *millrace.Broker, _ *millrace.Queue) error { return b.Close() }, millrace.ErrClosed},
		"Shutdown": {func(b *millrace.Broker, _ *millrace.Queue) error { return b.Shutdown(context.Background()) }, millrace.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
				q := declare(b, "q", config{})
				ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
				defer cancel()
				result := start(func() error { return errOf(q.ReceiveBatch(ctx, 5)) })
				wantBlocked(t, result)
				kit.Check(tc.end(b, q))
				wantReturned(t, result, tc.want)
			})
		})
	}
}

func errOf[T any](_ T, err error) error { return err }

func TestAReceiverThatGivesUpPassesItsMessageOn(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{})
		for range 100 {
			ctx, cancel := context.WithCancel(t.Context())
			first := start(func() error { return errOf(q.Receive(ctx)) })
			second := start(func() error { return errOf(q.Receive(t.Context())) })
			go cancel()
			publish(t, q, "a")
			if <-first == nil {
				publish(t, q, "b")
			}
			wantReturned(t, second, nil)
		}
	})
}

func TestReceiveBatchIsBounded(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{})
		kit.WantErr(t, errOf(q.ReceiveBatch(t.Context(), 0)), millrace.ErrInvalid)
		for range 12 {
			send(t, q, message{Body: make([]byte, 1<<20)})
		}
		kit.WantEqual(t, len(kit.Must(q.ReceiveBatch(t.Context(), 2))), 2)
		kit.WantEqual(t, len(kit.Must(q.ReceiveBatch(t.Context(), 1<<30))), 8)
		kit.WantEqual(t, len(kit.Must(q.ReceiveBatch(t.Context(), 5))), 2)
	})
}
