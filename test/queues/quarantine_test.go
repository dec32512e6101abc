package queues_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

// running is consumers at work until the test ends.
type running struct {
	t    testing.TB
	mu   sync.Mutex
	seen []string
}

// run starts consumers. Their handlers return at once, or with stay once their broker has stopped.
func (m *machine) run(stay bool, consumers ...consumer) *running {
	r, b := &running{t: m.T}, m.Broker
	for _, consume := range consumers {
		go consume(m.T.Context(), b, func(bodies ...string) {
			r.mu.Lock()
			r.seen = append(r.seen, bodies...)
			if r.mu.Unlock(); stay {
				<-b.Done()
			}
		})
	}
	return r
}

// await waits until the handlers have been given so many messages, and returns them.
func (r *running) await(n int) (seen []string) {
	r.t.Helper()
	kit.Eventually(r.t, "handlers have been called", func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		seen = slices.Clone(r.seen)
		return len(seen) >= n
	})
	return seen
}

// behindALastAttempt returns a machine on which a neighbour's last attempt keeps the
// quarantine shut, and "q" holds msgs, which were in flight at a crash.
func behindALastAttempt(t *testing.T, cfg config, msgs ...message) *machine {
	m := newMachine(t)
	publish(t, declare(m.Broker, "slow", config{Retry: millrace.RetryPolicy{MaxAttempts: 2}}), "long")
	send(t, declare(m.Broker, "q", cfg), msgs...)
	take(t, m.queue("slow"), "long")
	kit.Must(m.queue("q").ReceiveBatch(t.Context(), len(msgs)))
	m.crash()
	m.run(true, workers("slow", options{})).await(1)
	return m
}

func TestANeighboursLastAttemptHoldsUpOnlyWhatHasCrashedAndNotForLong(t *testing.T) {
	free := limiter(func(context.Context) error { return nil })
	for name, consumers := range map[string][]consumer{
		"one worker": {workers("q", options{})},
		"workers":    {workers("q", options{Workers: 8})},
		"limited":    {workers("q", options{Workers: 8, Limiter: free})},
		"pulls":      {pulls, pulls, pulls},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := behindALastAttempt(t, config{}, kit.Messages("crashed")...)
			send(t, m.queue("q"), message{Body: []byte("fresh")}, message{Body: []byte("urgent"), Priority: 9})
			r := m.run(false, consumers...)
			kit.WantBodies(t, slices.Sorted(slices.Values(r.await(2))), "fresh", "urgent")
			m.Clock.Advance(time.Minute)
			kit.WantEqual(t, r.await(3)[2], "crashed")
		})
	}
}

func TestADetainedMessageIsStillTheOldest(t *testing.T) {
	m := behindALastAttempt(t, config{MaxLength: 3, Overflow: millrace.DropOldest}, kit.Messages("old", "older")...)
	publish(t, m.queue("q"), "overtakes")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	kit.Check(m.queue("q").Consume(ctx, func(context.Context, *millrace.Delivery) error {
		cancel()
		return nil
	}, options{Workers: 2}))
	publish(t, m.queue("q"), "a", "b", "c")
	kit.WantBodies(t, kit.Drain(m.queue("q")), "a", "b", "c")
}

func TestALastAttemptWaitsForASuspectHoweverLongThatRuns(t *testing.T) {
	m := newMachine(t)
	publish(t, declare(m.Broker, "q", config{}), "slow poison")
	publish(t, declare(m.Broker, "other", config{Retry: millrace.RetryPolicy{MaxAttempts: 3}}), "healthy")
	for range 2 {
		take(t, m.queue("q"), "slow poison")
		take(t, m.queue("other"), "healthy")
		m.crash()
	}
	m.run(true, workers("q", options{})).await(1)
	m.Clock.Advance(time.Hour)
	publish(t, m.queue("other"), "fresh")
	kit.WantBodies(t, m.run(true, workers("other", options{Workers: 2})).await(1), "fresh")
	kit.WantEqual(t, info(m.queue("other")).InFlight, 1)
}

func TestAGroupThatGainsALimitInACrashLoopGivesUpOnlyWhatRanAlone(t *testing.T) {
	m := newMachine(t)
	publish(t, topicT(m.Broker, millrace.TopicConfig{}), "poison", "a", "b")
	kit.Must(m.DeclareGroup("g", millrace.GroupConfig{Topics: []string{"t"}}))
	for _, want := range [][]string{{"a", "b", "poison"}, {"a", "b", "poison"}, {"poison"}} {
		kit.WantBodies(t, m.hold(groupBatches(millrace.BatchOptions{}), 1, m.crash), want...)
	}
	g := kit.Must(m.DeclareGroup("g", millrace.GroupConfig{Topics: []string{"t"}, Retry: millrace.RetryPolicy{MaxAttempts: 2}}))
	kit.WantBodies(t, m.run(false, groupBatches(millrace.BatchOptions{})).await(2), "a", "b")
	kit.WantBodies(t, kit.Drain(kit.Must(g.Dead())), "poison")
}
