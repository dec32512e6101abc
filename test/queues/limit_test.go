package queues_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

func TestLimitsCountEveryMessage(t *testing.T) {
	for limit, cfg := range map[string]config{"MaxLength 3": {MaxLength: 3}, "MaxBytes 6": {MaxBytes: 6}} {
		kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
			q := declare(b, "q", cfg)
			publish(t, q, "aa", "bb")
			kit.WantErr(t, q.Publish(t.Context(), kit.Messages("cc", "dd")...), millrace.ErrFull)
			send(t, q, message{Body: []byte("cc"), DeliverAt: time.Now().Add(time.Hour)})
			take(t, q, "aa")
			err := q.Publish(t.Context(), kit.Messages("d")...)
			kit.WantErr(t, err, millrace.ErrFull)
			wantText(t, err.Error(), limit)
			wantStats(t, q, stats{Ready: 1, Delayed: 1, InFlight: 1, Bytes: 6})
		})
	}
}

func TestWhatCanNeverFit(t *testing.T) {
	for _, overflow := range []millrace.Overflow{millrace.RejectNew, millrace.WaitForRoom, millrace.DropOldest} {
		kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
			q := declare(b, "q", config{MaxLength: 2, MaxBytes: 4, Overflow: overflow})
			publish(t, q, "a")
			kit.WantErr(t, q.Publish(t.Context(), kit.Messages("b", "12345")...), millrace.ErrTooLarge)
			wantStats(t, q, stats{Ready: 1, Bytes: 1})
			if err := q.Publish(t.Context(), kit.Messages("b", "c", "d")...); overflow != millrace.DropOldest {
				kit.WantErr(t, err, millrace.ErrTooLarge)
				return
			}
			kit.WantBodies(t, kit.Drain(q), "c", "d")
			wantStats(t, q, stats{Dropped: 2})
		})
	}
}

func TestWhatEndsAWaitForRoom(t *testing.T) {
	ctx := context.Background()
	for name, tc := range map[string]struct {
		end  func(*millrace.Broker, *millrace.Queue) error
		want error
	}{
		"Ack":    {func(_ *millrace.Broker, q *millrace.Queue) error { return kit.Must(q.TryReceive()).Ack() }, nil},
		"Reject": {func(_ *millrace.Broker, q *millrace.Queue) error { return kit.Must(q.TryReceive()).Reject(nil) }, nil},
		"Purge":  {func(_ *millrace.Broker, q *millrace.Queue) error { return errOf(q.Purge(ctx)) }, nil},
		"Cancel": {func(_ *millrace.Broker, q *millrace.Queue) error { return q.Cancel(ctx, "id") }, nil},
		"expiry": {func(*millrace.Broker, *millrace.Queue) error { time.Sleep(time.Minute); return nil }, nil},
		"no limit": {func(b *millrace.Broker, _ *millrace.Queue) error {
			return errOf(b.DeclareQueue("q", config{}))
		}, nil},
		"RejectNew": {func(b *millrace.Broker, _ *millrace.Queue) error {
			return errOf(b.DeclareQueue("q", config{MaxLength: 3}))
		}, millrace.ErrFull},
		"ForceDelete": {func(_ *millrace.Broker, q *millrace.Queue) error { return q.ForceDelete() }, millrace.ErrNotFound},
		"Close":       {func(b *millrace.Broker, _ *millrace.Queue) error { return b.Close() }, millrace.ErrClosed},
	} {
		t.Run(name, func(t *testing.T) {
			kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
				q := declare(b, "q", config{MaxLength: 3, Overflow: millrace.WaitForRoom})
				send(t, q, message{}, message{TTL: time.Minute}, message{ID: "id", DeliverAt: time.Now().Add(time.Hour)})
				result := start(func() error { return q.Publish(t.Context(), message{}) })
				wantBlocked(t, result)
				kit.Check(tc.end(b, q))
				wantReturned(t, result, tc.want)
			})
		})
	}
}

func TestAFanOutWaitsAsAWhole(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		open, full := declare(b, "open", config{}), declare(b, "full", config{MaxLength: 1, Overflow: millrace.WaitForRoom})
		e := exchange(b, "e", millrace.FanoutExchange, open, full)
		publish(t, full, "filling")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		kit.WantErr(t, e.Publish(ctx, message{}), context.DeadlineExceeded)
		result := start(func() error { return e.Publish(t.Context(), message{Body: []byte("a"), TTL: time.Second}) })
		pass(time.Hour) // its TTL has not begun
		wantEmpty(t, open)
		kit.Check(take(t, full, "filling").Ack())
		wantReturned(t, result, nil)
		kit.WantBodies(t, append(kit.Drain(open), kit.Drain(full)...), "a", "a")
	})
}

func TestAFanOutsOwnDeadLetterPassesNoLimit(t *testing.T) {
	b := kit.Open(t, "", &millrace.Options{InMemory: true})
	kit.Must(b.DeclareQueue("first", millrace.QueueConfig{}))
	second := kit.Must(b.DeclareQueue("second", millrace.QueueConfig{MaxLength: 1}))
	first := kit.Must(b.DeclareQueue("first", millrace.QueueConfig{MaxLength: 1, Overflow: millrace.DropOldest, DeadLetter: second}))
	both := kit.Must(b.DeclareExchange("both", millrace.ExchangeConfig{Kind: millrace.FanoutExchange}))
	kit.Check(errors.Join(both.Bind(first, millrace.Binding{}), both.Bind(second, millrace.Binding{})))
	kit.Check(errors.Join(first.Publish(t.Context(), kit.Messages("old")...), both.Publish(t.Context(), kit.Messages("new")...)))
	kit.WantBodies(t, kit.Drain(second), "new")
	kit.WantBodies(t, kit.Drain(kit.Must(first.Dead())), "old")
}

func TestUnbindingEndsAWaitForRoom(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		open, full := declare(b, "open", config{}), declare(b, "full", config{MaxLength: 1, Overflow: millrace.WaitForRoom})
		e := exchange(b, "e", millrace.FanoutExchange, open, full)
		publish(t, full, "filling")
		result := start(func() error { return e.Publish(t.Context(), kit.Messages("a")...) })
		kit.Check(e.Unbind(full, millrace.Binding{}))
		wantReturned(t, result, nil)
		kit.WantBodies(t, kit.Drain(open), "a")
	})
}

func TestManyPublishersThroughASmallQueue(t *testing.T) {
	m := newMachine(t)
	q := declare(m.Broker, "q", config{MaxLength: 3, Overflow: millrace.WaitForRoom})
	var publishers sync.WaitGroup
	for p := range 8 {
		publishers.Go(func() {
			for _, body := range kit.Numbered("m", 100) {
				kit.Check(q.Publish(t.Context(), message{Key: fmt.Sprint(p), Body: []byte(body)}))
			}
		})
	}
	got := map[string][]string{}
	for range 800 {
		d := kit.Must(q.Receive(t.Context()))
		if s := kit.Must(q.Stats()); s.Ready+s.InFlight > 3 {
			t.Errorf("over the limit: %+v", s)
		}
		got[d.Key] = append(got[d.Key], string(d.Body))
		kit.Check(d.Ack())
	}
	publishers.Wait()
	for _, bodies := range got {
		kit.WantBodies(t, bodies, kit.Numbered("m", 100)...)
	}
}

func TestDedup(t *testing.T) {
	eachRestart(t, func(t *testing.T, m *machine, restart func()) {
		withID := func(id, body string) message { return message{ID: id, Body: []byte(body)} }
		q := declare(m.Broker, "q", config{DedupWindow: time.Hour, MaxLength: 3})
		send(t, q, withID("x", "first"), withID("x", "in the same batch"), withID("", "a"), withID("", "b"))
		send(t, q, withID("x", "needs no room"))
		kit.WantErr(t, q.Publish(t.Context(), withID("y", "refused")), millrace.ErrFull)
		kit.WantBodies(t, kit.Drain(q), "first", "a", "b")
		kit.Must(q.Purge(t.Context()))
		restart()
		q = m.queue("q")
		plain := declare(m.Broker, "plain", config{})
		send(t, exchange(m.Broker, "e", millrace.FanoutExchange, q, plain), withID("x", "again"), withID("y", "not seen"))
		m.Clock.Advance(time.Hour)
		send(t, q, withID("x", "after the window"))
		kit.WantBodies(t, kit.Drain(q), "not seen", "after the window")
		kit.WantBodies(t, kit.Drain(plain), "again", "not seen")
		kit.WantEqual(t, info(q).Duplicates, 3)
	})
}

func TestARefusalNamesItsLimit(t *testing.T) {
	b := kit.Open(t, "", &millrace.Options{InMemory: true, MaxMessageBytes: 100_000, MaxBatchBytes: 250_000})
	q, large := declare(b, "q", config{}), message{Body: make([]byte, 100_000)}
	headers := map[string]string{}
	for _, name := range kit.Numbered("h", 1025) {
		headers[name] = ""
	}
	for limit, msgs := range map[string][]message{
		"MaxMessageBytes": {{}, {Body: large.Body, Key: "k"}},
		"MaxBatchBytes":   {large, large, large},
		"1024":            {{Headers: headers}},
		"4096":            {{RoutingKey: strings.Repeat("k", 4097)}},
		"65536":           {{Key: strings.Repeat("k", 65537)}},
	} {
		err := q.Publish(t.Context(), msgs...)
		kit.WantErr(t, err, millrace.ErrTooLarge)
		wantText(t, err.Error(), limit)
	}
	wantEmpty(t, q)
	delete(headers, "h0")
	send(t, q, large, message{Headers: headers, RoutingKey: strings.Repeat("k", 4096), Key: strings.Repeat("k", 65536)})
	kit.WantEqual(t, len(kit.Drain(q)), 2)
}

func TestTheLargestMessageCanStillDie(t *testing.T) {
	b := kit.Open(t, "", &millrace.Options{InMemory: true, MaxMessageBytes: 1000, MaxBatchBytes: 2000})
	q, body := declare(b, "q", config{DeadLetterRoutingKey: strings.Repeat("k", 4000)}), strings.Repeat("b", 1000)
	publish(t, q, body)
	kit.Check(take(t, q, body).Reject(errBoom))
	kit.WantEqual(t, kit.Must(dead(q).Redrive(t.Context(), nil)), 1)
	take(t, q, body)
}
