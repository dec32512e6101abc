package queues_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

func TestWhenAMessageExpires(t *testing.T) {
	for name, tc := range map[string]struct{ queue, own, delay, want time.Duration }{
		"the queue's":         {queue: time.Minute, want: time.Minute},
		"its own":             {own: time.Minute, want: time.Minute},
		"the queue's shorter": {queue: time.Second, own: time.Hour, want: time.Second},
		"its own shorter":     {queue: time.Hour, own: time.Second, want: time.Second},
		"from when it is due": {queue: time.Second, delay: time.Hour, want: time.Hour + time.Second},
		"due long ago":        {own: time.Second, delay: -time.Hour, want: time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
				out := declare(b, "out", config{})
				q, began := declare(b, "q", config{TTL: tc.queue, DeadLetter: out}), time.Now()
				send(t, q, message{TTL: tc.own, DeliverAt: began.Add(tc.delay), Time: time.Unix(1, 0)})
				d := kit.Must(out.Receive(t.Context()))
				kit.WantEqual(t, time.Since(began), tc.want)
				kit.WantEqual(t, history(d.Deaths), "q/expired/1")
				kit.WantEqual(t, d.TTL == 0 && d.DeliverAt.IsZero(), true)
				wantStats(t, q, stats{})
			})
		})
	}
}

func TestEachOfManyExpiresOnTime(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		out := declare(b, "out", config{})
		q, began := declare(b, "q", config{DeadLetter: out}), time.Now()
		publish(t, q, "lasting")
		for _, i := range rand.New(rand.NewPCG(1, 0)).Perm(700) {
			send(t, q, message{TTL: millis(i + 1), Body: fmt.Append(nil, millis(i+1))})
		}
		for range 700 {
			d := kit.Must(out.Receive(t.Context()))
			kit.WantEqual(t, time.Since(began).String(), string(d.Body))
		}
		kit.WantBodies(t, kit.Drain(q), "lasting")
	})
}

func TestTTLAndSettling(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{TTL: time.Minute, Retry: hourly})
		publish(t, q, "a", "b", "c")
		a, late := take(t, q, "a"), take(t, q, "b")
		kit.Check(take(t, q, "c").Nack(nil))
		pass(time.Minute)
		wantStats(t, q, stats{InFlight: 2, Bytes: 2, Dropped: 1})
		kit.Check(a.Ack())
		kit.Check(late.Release(0))
		wantStats(t, q, stats{Dropped: 2})
		kit.WantErr(t, errOf(b.Queue("q.dead")), millrace.ErrNotFound)
	})
}

func TestANewTTLAppliesToWhatIsQueued(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{TTL: time.Second, Retry: hourly})
		publish(t, q, "a", "b")
		declare(b, "q", config{Retry: hourly})
		pass(time.Minute)
		wantStats(t, q, stats{Ready: 2, Bytes: 2})
		kit.Check(take(t, q, "a").Nack(nil))
		declare(b, "q", config{TTL: 2 * time.Minute, Retry: hourly})
		pass(time.Minute)
		wantStats(t, q, stats{Delayed: 1, Bytes: 1, Dropped: 1})
		pass(time.Hour) // a backoff that has begun runs its course
		wantStats(t, q, stats{Dropped: 2})
	})
}

func TestExtremeTimes(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{TTL: math.MaxInt64, AckTimeout: math.MaxInt64, DedupWindow: math.MaxInt64})
		send(t, q,
			message{Body: []byte("far"), DeliverAt: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)},
			message{Body: []byte("past"), DeliverAt: time.Date(1066, 1, 1, 0, 0, 0, 0, time.UTC), TTL: math.MaxInt64},
			message{Body: []byte("held"), ID: "id"})
		kit.Check(take(t, q, "past").Release(math.MaxInt64))
		kit.Check(take(t, q, "held").Extend(math.MaxInt64))
		pass(24 * time.Hour)
		send(t, q, message{ID: "id"})
		wantStats(t, q, stats{Delayed: 2, InFlight: 1, Bytes: 11})
		kit.WantErr(t, q.Publish(t.Context(), message{TTL: -1}), millrace.ErrInvalid)
	})
}

func TestManyTimersFireOnTimeAndInOrder(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q, began := declare(b, "q", config{}), time.Now()
		const ticks, each = 20, 600
		for _, tick := range rand.New(rand.NewPCG(2, 0)).Perm(ticks) {
			msgs := kit.Messages(kit.Numbered("m", each)...)
			for i := range msgs {
				msgs[i].DeliverAt = began.Add(hours(tick + 1))
			}
			send(t, q, msgs...)
		}
		for i := range ticks * each {
			d := kit.Must(q.Receive(t.Context()))
			kit.WantEqual(t, fmt.Sprint(time.Since(began), string(d.Body)), fmt.Sprint(hours(i/each+1), "m", i%each))
			kit.Check(d.Ack())
		}
	})
}

func TestTimersRunWhileTheBrokerIsDown(t *testing.T) {
	eachRestart(t, func(t *testing.T, m *machine, restart func()) {
		q := declare(m.Broker, "q", config{Retry: hourly})
		publish(t, q, "retried")
		kit.Check(take(t, q, "retried").Nack(nil))
		send(t, q,
			message{Body: []byte("expired"), TTL: time.Hour}, message{Body: []byte("due"), DeliverAt: m.after(hours(2))},
			message{ID: "cancelled before", DeliverAt: m.after(time.Hour)}, message{ID: "cancelled after", DeliverAt: m.after(time.Hour)},
			message{Body: []byte("later"), DeliverAt: m.after(hours(4))})
		kit.Check(q.Cancel(t.Context(), "cancelled before"))
		restart()
		kit.Check(m.queue("q").Cancel(t.Context(), "cancelled after"))
		kit.Check(m.Close())
		m.Clock.Advance(hours(3))
		m.Open()
		kit.WantBodies(t, kit.Drain(m.queue("q")), "retried", "due")
		restart()
		wantStats(t, m.queue("q"), stats{Delayed: 1, Bytes: 5, Dropped: 1})
	})
}

func TestAClockStepEndsNoLease(t *testing.T) {
	m := newMachine(t)
	q := declare(m.Broker, "q", config{})
	publish(t, q, "a")
	d := take(t, q, "a")
	for _, step := range []time.Duration{hours(100), hours(-200)} {
		m.Clock.Step(step)
		wantEmpty(t, q)
	}
	kit.Check(d.Ack())
}

func TestCancel(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q, soon := declare(b, "q", config{}), time.Now().Add(time.Minute)
		send(t, q,
			message{ID: "a", DeliverAt: soon}, message{ID: "a", DeliverAt: soon.Add(time.Hour)},
			message{ID: "ab", DeliverAt: soon, Body: []byte("kept")}, message{DeliverAt: soon, Body: []byte("no ID")},
			message{ID: "retried", Body: []byte("retried")})
		kit.Check(take(t, q, "retried").Nack(nil))
		kit.Check(q.Cancel(t.Context(), "a"))
		for _, id := range []string{"a", "retried", "unknown", ""} {
			kit.WantErr(t, q.Cancel(t.Context(), id), millrace.ErrNotFound)
		}
		pass(2 * time.Hour)
		kit.WantErr(t, q.Cancel(t.Context(), "ab"), millrace.ErrNotFound)
		kit.WantBodies(t, kit.Drain(q), "retried", "kept", "no ID")
		kit.WantEqual(t, info(q).Cancelled, 2)
	})
}

func TestNothingExpiresBeforeTheProgramCanDeclare(t *testing.T) {
	short := config{TTL: time.Hour, DedupWindow: time.Hour}
	for name, tc := range map[string]struct {
		first func(*machine)
		left  []string
	}{
		"declared longer": {func(m *machine) { declare(m.Broker, "q", config{TTL: hours(100), DedupWindow: hours(100)}) }, []string{"job"}},
		"declared alike":  {func(m *machine) { declare(m.Broker, "q", short) }, nil},
		"consumed":        {func(m *machine) { wantEmpty(m.T, m.queue("q")) }, nil},
		"left alone":      {func(m *machine) { m.Clock.Advance(time.Minute) }, nil},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			send(t, declare(m.Broker, "q", short), withID("job")...)
			kit.Check(m.Close())
			m.Clock.Advance(hours(2))
			m.Open()
			kit.WantEqual(t, info(m.queue("q")).Ready, 1)
			tc.first(m)
			kit.WantEqual(t, info(m.queue("q")).Ready, int64(len(tc.left)))
			send(t, m.queue("q"), withID("job")...)
			kit.WantEqual(t, info(m.queue("q")).Duplicates, int64(len(tc.left)))
		})
	}
}

func TestOnlyAPublisherEndsAFullQueuesWaitForItsDeclaration(t *testing.T) {
	m := newMachine(t)
	full := declare(m.Broker, "full", config{TTL: time.Hour, MaxLength: 1})
	publish(t, full, "old")
	send(t, declare(m.Broker, "q", config{DeadLetter: full}), message{TTL: time.Minute})
	kit.Check(m.Close())
	m.Clock.Advance(hours(2))
	m.Open()
	kit.WantEqual(t, [2]int64{info(m.queue("q")).DeadLettered, info(m.queue("full")).Ready}, [2]int64{1, 1})
	publish(t, m.queue("full"), "new")
	kit.WantBodies(t, kit.Drain(m.queue("full")), "new")
}
