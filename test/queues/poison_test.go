package queues_test

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

// ward runs consumers whose handlers all stay at work for as long as others arrive, so
// that a message named "poison" finds the most company when it kills the process.
type ward struct {
	*machine
	calls   chan visit
	handled map[string]bool
	crashes int
	widest  []int // for each process, the most messages that handlers held at once
}

type visit struct {
	bodies []string
	leave  chan struct{}
}

// consumer consumes until ctx ends, and calls handle for each message or batch.
type consumer func(ctx context.Context, b *millrace.Broker, handle func(bodies ...string))

func newWard(t *testing.T) *ward { return &ward{machine: newMachine(t), handled: map[string]bool{}} }

// live runs one process, until it dies or done holds.
func (w *ward) live(done func() bool, consumers ...consumer) (died bool) {
	ctx, cancel := context.WithCancel(w.T.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	calls, b := make(chan visit), w.Broker
	for _, consume := range consumers {
		running.Go(func() {
			consume(ctx, b, func(bodies ...string) {
				v := visit{bodies, make(chan struct{})}
				select {
				case calls <- v:
				case <-ctx.Done():
				}
				select {
				case <-v.leave:
				case <-ctx.Done():
				}
			})
		})
	}
	w.calls, w.widest = calls, append(w.widest, 0)
	for deadline := time.Now().Add(kit.Patience); !done(); {
		if time.Now().After(deadline) {
			w.T.Fatalf("stuck with %d handled, after %d crashes", len(w.handled), w.crashes)
		}
		if !w.round() {
			w.crashes++
			w.crash()
			return true
		}
	}
	return false
}

// round gathers calls until no more come, and lets them succeed unless one has the poison.
func (w *ward) round() (survived bool) {
	var visits []visit
	var bodies []string
	for gathering := true; gathering; {
		select {
		case v := <-w.calls:
			visits, bodies = append(visits, v), append(bodies, v.bodies...)
		case <-time.After(2 * time.Millisecond):
			gathering = false
		}
	}
	w.widest[w.crashes] = max(w.widest[w.crashes], len(bodies))
	if slices.Contains(bodies, "poison") {
		return false
	}
	for _, body := range bodies {
		w.handled[body] = true
	}
	for _, v := range visits {
		close(v.leave)
	}
	return true
}

func bodiesOf[T any](batch []T, body func(T) []byte) (bodies []string) {
	for _, one := range batch {
		bodies = append(bodies, string(body(one)))
	}
	return bodies
}

func deliveryBody(d *millrace.Delivery) []byte { return d.Body }

// Their errors are those of the crash.
func workers(name string, opts options) consumer {
	return func(ctx context.Context, b *millrace.Broker, handle func(...string)) {
		q, err := b.Queue(name)
		if err != nil { // another consumer has met the poison already
			return
		}
		_ = q.Consume(ctx, func(_ context.Context, d *millrace.Delivery) error {
			handle(string(d.Body))
			return nil
		}, opts)
	}
}

func batches(opts millrace.BatchOptions) consumer {
	return func(ctx context.Context, b *millrace.Broker, handle func(...string)) {
		_ = kit.Must(b.Queue("q")).ConsumeBatch(ctx, func(_ context.Context, ds []*millrace.Delivery) error {
			handle(bodiesOf(ds, deliveryBody)...)
			return nil
		}, opts)
	}
}

func pulls(ctx context.Context, b *millrace.Broker, handle func(...string)) {
	for q, err := b.Queue("q"); err == nil; {
		var ds []*millrace.Delivery
		if ds, err = q.ReceiveBatch(ctx, 10); err != nil {
			return
		}
		handle(bodiesOf(ds, deliveryBody)...)
		for _, d := range ds {
			_ = d.Ack()
		}
	}
}

func groupBatches(opts millrace.BatchOptions) consumer {
	return func(ctx context.Context, b *millrace.Broker, handle func(...string)) {
		_ = kit.Must(b.Group("g")).ConsumeBatch(ctx, func(_ context.Context, records []millrace.Record) error {
			handle(bodiesOf(records, func(r millrace.Record) []byte { return r.Body })...)
			return nil
		}, opts)
	}
}

func groupWorkers(ctx context.Context, b *millrace.Broker, handle func(...string)) {
	_ = kit.Must(b.Group("g")).Consume(ctx, func(_ context.Context, r millrace.Record) error {
		handle(string(r.Body))
		return nil
	}, options{Workers: 4})
}

// outlive restarts the consumers until so many messages are handled, and one is in a dead queue.
func (w *ward) outlive(healthy int, deadQueue string, consumers ...consumer) millrace.Browsed {
	w.T.Helper()
	declare(w.Broker, deadQueue, config{})
	for w.live(func() bool {
		dead := info(w.queue(deadQueue)).Ready
		return dead > 1 || dead == 1 && len(w.handled) == healthy
	}, consumers...) && w.crashes < 20 {
	}
	letters := browse(w.T, w.queue(deadQueue))
	kit.WantBodies(w.T, bodiesOf(letters, func(m millrace.Browsed) []byte { return m.Body }), "poison")
	return letters[0]
}

func TestAMessageThatKillsTheProcessTakesNoOtherWithIt(t *testing.T) {
	const healthy = 60
	for name, consumers := range map[string][]consumer{
		"workers":    {workers("q", options{Workers: 32})},
		"batches":    {batches(millrace.BatchOptions{MaxCount: 40})},
		"read ahead": {batches(millrace.BatchOptions{ConsumeOptions: options{Workers: 2}, MaxCount: 4, ReadAhead: true})},
		"pulls":      {pulls, pulls, pulls},
	} {
		for _, attempts := range []int{2, 3, 10} {
			t.Run(fmt.Sprint(name, " ", attempts), func(t *testing.T) {
				t.Parallel()
				w := newWard(t)
				q := declare(w.Broker, "q", config{Retry: millrace.RetryPolicy{MaxAttempts: attempts}})
				publish(t, q, slices.Insert(kit.Numbered("m", healthy), 20, "poison")...)
				kit.WantEqual(t, history(w.outlive(healthy, "q.dead", consumers...).Deaths), "q/exhausted/1")
				kit.WantEqual(t, w.crashes, attempts)
			})
		}
	}
}

func TestPoisonTakesNothingFromAnotherQueue(t *testing.T) {
	w := newWard(t)
	publish(t, declare(w.Broker, "q", config{}), "poison")
	publish(t, declare(w.Broker, "other", config{Retry: millrace.RetryPolicy{MaxAttempts: 2}}), kit.Numbered("m", 20)...)
	w.outlive(20, "q.dead", workers("q", options{}), workers("other", options{Workers: 4}))
	kit.WantEqual(t, info(w.queue("other")).DeadLettered, 0)
}

func TestARecordThatKillsTheProcessIsDeadLetteredWithItsPosition(t *testing.T) {
	for name, consume := range map[string]consumer{
		"workers": groupWorkers,
		"batches": groupBatches(millrace.BatchOptions{ConsumeOptions: options{Workers: 2}, MaxCount: 6, ReadAhead: true}),
	} {
		t.Run(name, func(t *testing.T) {
			w := newWard(t)
			topic := topicT(w.Broker, millrace.TopicConfig{Partitions: 4})
			kit.Must(w.DeclareGroup("g", millrace.GroupConfig{Topics: []string{"t"}, Retry: millrace.RetryPolicy{MaxAttempts: 3}}))
			publish(t, topic, slices.Insert(kit.Numbered("m", 39), 14, "poison")...)
			death := w.outlive(39, "g.dead", consume).Deaths[0]
			kit.WantEqual(t, death, millrace.Death{
				Queue: "g", Group: true, Reason: "exhausted", Cause: death.Cause, Count: 1, Time: death.Time, Topic: "t", Partition: 2, Offset: 3,
			})
			kit.WantEqual(t, w.crashes, 3)
		})
	}
}

// hold keeps n calls of the consumer at work, and ends the process meanwhile.
func (m *machine) hold(consume consumer, n int, end func()) (bodies []string) {
	m.T.Helper()
	ctx, cancel := context.WithCancel(m.T.Context())
	calls, b := make(chan []string, 100), m.Broker
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() {
		consume(ctx, b, func(bodies ...string) {
			calls <- bodies
			<-ctx.Done()
		})
	})
	kit.Eventually(m.T, fmt.Sprint(n, " handlers are at work"), func() bool { return len(calls) == n })
	for end(); len(calls) > 0; {
		bodies = append(bodies, <-calls...)
	}
	slices.Sort(bodies)
	return bodies
}

func TestOneKillSerialisesNothingAndTwoHoldUpNoOtherMessage(t *testing.T) {
	m := newMachine(t)
	publish(t, declare(m.Broker, "q", config{}), "a", "b", "c", "d", "e", "f")
	three := workers("q", options{Workers: 3})
	kit.WantBodies(t, m.hold(three, 3, m.crash), "a", "b", "c")
	kit.WantBodies(t, m.hold(three, 3, m.crash), "a", "b", "c")
	kit.WantBodies(t, m.hold(three, 3, m.Reopen), "a", "d", "e")

	// A long job keeps the next suspect out for a minute.
	five := workers("q", options{Workers: 5})
	kit.WantBodies(t, m.hold(five, 4, func() {
		m.Clock.Advance(time.Minute)
		kit.Eventually(t, "the next is in flight", func() bool { return info(m.queue("q")).InFlight == 5 })
		m.Reopen()
	})[:1], "a")
}

func TestAFailureClearsAMessageOfSuspicion(t *testing.T) {
	m := newMachine(t)
	publish(t, declare(m.Broker, "q", config{Retry: atOnce}), "a", "b")
	for range 3 {
		for _, d := range []*millrace.Delivery{take(t, m.queue("q"), "a"), take(t, m.queue("q"), "b")} {
			kit.Check(d.Nack(errBoom))
		}
		m.crash()
	}
	m.Reopen()
	kit.WantEqual(t, len(kit.Must(m.queue("q").ReceiveBatch(t.Context(), 2))), 2)
}

func TestForgivenCrashesAndCloseSpendNoAttempt(t *testing.T) {
	m, once := newMachine(t), millrace.RetryPolicy{MaxAttempts: 1}
	publish(t, declare(m.Broker, "q", config{Retry: once}), "a", "b")
	publish(t, topicT(m.Broker, millrace.TopicConfig{}), "a", "b")
	kit.Must(m.DeclareGroup("g", millrace.GroupConfig{Topics: []string{"t"}, Retry: once}))
	forgiving := millrace.BatchOptions{ConsumeOptions: options{ForgiveCrashes: true}}
	for range 3 {
		kit.WantBodies(t, m.hold(batches(forgiving), 1, m.crash), "a", "b")
		kit.WantBodies(t, m.hold(groupBatches(forgiving), 1, m.crash), "a", "b")
		kit.WantBodies(t, m.hold(groupBatches(millrace.BatchOptions{}), 1, m.Reopen), "a", "b")
	}

	// A failure still spends one.
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	kit.Check(m.queue("q").Consume(ctx, func(_ context.Context, d *millrace.Delivery) error {
		cancel()
		return fmt.Errorf("attempt %d", d.Attempt)
	}, forgiving.ConsumeOptions))
	kit.WantEqual(t, take(t, dead(m.queue("q")), "a").Deaths[0].Cause, "attempt 1")
}

func TestAGroupsFailuresCountAcrossRestarts(t *testing.T) {
	eachRestart(t, func(t *testing.T, m *machine, restart func()) {
		publish(t, topicT(m.Broker, millrace.TopicConfig{}), "bad")
		kit.Must(m.DeclareGroup("g", millrace.GroupConfig{Topics: []string{"t"}, Retry: millrace.RetryPolicy{MaxAttempts: 3}}))
		for attempt := 1; attempt <= 3; attempt++ {
			ctx, cancel := context.WithCancel(t.Context())
			kit.Check(kit.Must(m.Group("g")).Consume(ctx, func(context.Context, millrace.Record) error {
				cancel()
				return errBoom
			}, options{}))
			restart()
			kit.WantEqual(t, kit.Must(kit.Must(m.Group("g")).Info()).DeadLettered, int64(attempt/3))
		}
	})
}
