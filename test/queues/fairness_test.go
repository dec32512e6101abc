package queues_test

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

// fewHundred is how many deliveries one tenant's backlog may put ahead of another's message.
const fewHundred = 300

// of returns n messages of a tenant, whose bodies count from 0, and applies each change to them.
func of(tenant string, n int, changes ...func(i int, m *message)) []message {
	msgs := kit.Messages(kit.Numbered("", n)...)
	for i := range msgs {
		msgs[i].Tenant = tenant
		for _, change := range changes {
			change(i, &msgs[i])
		}
	}
	return msgs
}

func withKeys(n int) func(int, *message) {
	return func(i int, m *message) { m.Key = strconv.Itoa(i % n) }
}

// crowd gives each of 256 tenants a lane, and a message that stays there until the queue is purged.
// The tenants that come later begin in the shared lane.
func crowd(t *testing.T, q *millrace.Queue) {
	var msgs []message
	for _, name := range kit.Numbered("crowd", 256) {
		kit.Check(q.Pause(t.Context(), scope{Tenant: name}))
		msgs = append(msgs, of(name, 1)...)
	}
	send(t, q, msgs...)
}

func aloneAndInACrowd(t *testing.T, test func(t *testing.T, prepare func(*testing.T, *millrace.Queue))) {
	t.Run("alone", func(t *testing.T) { test(t, func(*testing.T, *millrace.Queue) {}) })
	t.Run("in a crowd", func(t *testing.T) { test(t, crowd) })
}

// wantServedSoon settles other tenants' messages until it has acked one of this tenant.
func wantServedSoon(t *testing.T, q *millrace.Queue, tenant string, settle func(*millrace.Delivery) error) {
	t.Helper()
	for range fewHundred {
		d := kit.Must(q.TryReceive())
		if d.Tenant == tenant {
			kit.Check(d.Ack())
			return
		}
		kit.Check(settle(d))
	}
	t.Fatalf("%s still waits after %d deliveries", tenant, fewHundred)
}

var ack = (*millrace.Delivery).Ack

func nack(d *millrace.Delivery) error { return d.Nack(errBoom) }

func TestABacklogHardlyDelaysAnotherTenant(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg    config
		big    string
		change func(int, *message)
		settle func(*millrace.Delivery) error
	}{
		"plain":        {config{}, "big", withKeys(1), ack},
		"of no tenant": {config{}, "", withKeys(1), ack},
		"priority":     {config{}, "big", func(_ int, m *message) { m.Priority = 9 }, ack},
		"one key":      {config{OrderByKey: true}, "big", withKeys(1), ack},
		"many keys":    {config{OrderByKey: true}, "big", withKeys(500), ack},
		"TTL":          {config{TTL: time.Hour}, "big", withKeys(1), ack},
		"retries":      {config{Retry: millrace.RetryPolicy{MaxAttempts: -1, MinBackoff: -1}}, "big", withKeys(1), nack},
		"dead letters": {config{Retry: millrace.RetryPolicy{MaxAttempts: 1}}, "big", withKeys(1), nack},
	} {
		t.Run(name, func(t *testing.T) {
			aloneAndInACrowd(t, func(t *testing.T, prepare func(*testing.T, *millrace.Queue)) {
				m := newMachine(t)
				q := declare(m.Broker, "q", tc.cfg)
				prepare(t, q)
				send(t, q, of(tc.big, 2*fewHundred, tc.change)...)
				for i, restart := range []func(){func() {}, m.crash, m.Reopen} {
					small := fmt.Sprint("small", i)
					send(t, q, of(small, 2, tc.change)...)
					restart()
					q = declare(m.Broker, "q", tc.cfg)
					wantServedSoon(t, q, small, tc.settle)
					wantServedSoon(t, q, small, tc.settle)
				}
				m.wantSound()
			})
		})
	}
}

func TestAStormFromTheTimersHardlyDelaysAnotherTenant(t *testing.T) {
	aloneAndInACrowd(t, func(t *testing.T, prepare func(*testing.T, *millrace.Queue)) {
		m := newMachine(t)
		q := declare(m.Broker, "q", config{Retry: hourly})
		prepare(t, q)
		ready := info(q).Ready + 4*fewHundred
		send(t, q, of("retrying", 2*fewHundred)...)
		for range 2 * fewHundred {
			kit.Check(nack(kit.Must(q.TryReceive())))
		}
		send(t, q, of("scheduled", 2*fewHundred, func(_ int, msg *message) { msg.DeliverAt = m.after(time.Hour) })...)
		m.Reopen() // the lane that has emptied is unbound by now
		q = m.queue("q")
		m.Clock.Advance(time.Hour)
		kit.Eventually(t, "all are due", func() bool { return kit.Must(q.Stats()).Ready == ready })
		send(t, q, of("small", 1)...)
		wantServedSoon(t, q, "small", ack)
	})
}

func TestDeadLettersAreFairInTheirQueueAndAfterARedrive(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{})
		for _, msgs := range [][]message{of("big", 2*fewHundred), of("small", 2)} {
			send(t, q, msgs...)
			for range msgs {
				kit.Check(kit.Must(q.TryReceive()).Reject(errBoom))
			}
		}
		wantServedSoon(t, dead(q), "small", ack)
		kit.Must(dead(q).Redrive(t.Context(), nil))
		wantServedSoon(t, q, "small", ack)
	})
}

// served notes whose messages handlers are given.
type served struct {
	mu      sync.Mutex
	tenants []string
}

func (s *served) note(ds ...*millrace.Delivery) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range ds {
		s.tenants = append(s.tenants, d.Tenant)
	}
}

func (s *served) all() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.tenants)
}

// serve acks n messages, and returns their tenants.
func serve(q *millrace.Queue, n int) (tenants []string) {
	for range n {
		d := kit.Must(q.TryReceive())
		kit.Check(d.Ack())
		tenants = append(tenants, d.Tenant)
	}
	return tenants
}

func counts(names []string) map[string]int {
	n := map[string]int{}
	for _, name := range names {
		n[name]++
	}
	return n
}

// eachConsumer runs a test in a bubble for each way to consume. Each handler call takes a millisecond.
func eachConsumer(t *testing.T, test func(t *testing.T, b *millrace.Broker, consume func(*millrace.Queue) *served)) {
	free := limiter(func(context.Context) error { return nil })
	for name, opts := range map[string]millrace.BatchOptions{
		"one worker":       {},
		"four workers":     {ConsumeOptions: options{Workers: 4}},
		"limiter":          {ConsumeOptions: options{Workers: 2, Limiter: free}},
		"batches":          {MaxCount: 50},
		"batches ahead":    {MaxCount: 50, ReadAhead: true},
		"batches, limiter": {MaxCount: 50, ConsumeOptions: options{Limiter: free}},
	} {
		t.Run(name, func(t *testing.T) {
			kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
				s := new(served)
				handle := func(ctx context.Context, ds []*millrace.Delivery) error {
					s.note(ds...)
					return working(time.Millisecond)(ctx, nil)
				}
				test(t, b, func(q *millrace.Queue) *served {
					start(func() error {
						if opts.MaxCount > 0 {
							return q.ConsumeBatch(t.Context(), handle, opts)
						}
						return q.Consume(t.Context(), func(ctx context.Context, d *millrace.Delivery) error {
							return handle(ctx, []*millrace.Delivery{d})
						}, opts.ConsumeOptions)
					})
					return s
				})
			})
		})
	}
}

// Messages with no tenant are the ones that a prefetch window takes.
func TestBusyTenantsGetEqualShares(t *testing.T) {
	eachConsumer(t, func(t *testing.T, b *millrace.Broker, consume func(*millrace.Queue) *served) {
		q := declare(b, "q", config{})
		send(t, q, of("", 1500)...)
		s := consume(q)
		pass(5 * time.Millisecond)
		send(t, q, slices.Concat(of("a", 600), of("b", 300))...)
		before := len(s.all())
		pass(time.Minute)
		wantStats(t, q, stats{})
		share := counts(s.all()[before:][:900])
		if min(share[""], share["a"], share["b"]) < 270 {
			t.Fatalf("the shares are %v", share)
		}
	})
}

func TestATenantWithBusyKeysGetsOneShare(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{OrderByKey: true})
		send(t, q, slices.Concat(of("keyed", 1600, withKeys(4)), of("plain", 1600))...)
		kit.WantEqual(t, counts(serve(q, 3000))["plain"], 1500)
	})
}

func TestManyBusyTenantsGetEqualShares(t *testing.T) {
	const tenants, each = 400, 24
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{})
		names := kit.Numbered("t", tenants)
		for _, name := range names {
			send(t, q, of(name, each)...)
		}
		share := counts(serve(q, tenants*each/2))
		for _, name := range names {
			if n := share[name]; n < each/4 || n > each*3/4 {
				t.Fatalf("%s has had %d deliveries, want about %d", name, n, each/2)
			}
		}
	})
}

func TestThousandsOfTenantsThatPublishInTurnEachGetATurn(t *testing.T) {
	if testing.Short() {
		t.Skip("it takes 400,000 messages")
	}
	const tenants, each, ahead = 4000, 100, 25
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{})
		names := kit.Numbered("t", tenants)
		round := of("", tenants, func(i int, m *message) { m.Tenant = names[i] })
		for range each {
			send(t, q, round...)
		}
		send(t, q, of("newcomer", 1)...)
		kit.WantEqual(t, counts(serve(q, tenants*ahead))["newcomer"], 1)
	})
}

func TestABacklogHardlyDelaysManyQuietTenants(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{})
		crowd(t, q)
		send(t, q, of("big", 2000)...)
		send(t, q, of("", 1000, func(i int, m *message) { m.Tenant = fmt.Sprint("quiet", i) })...)
		share := counts(serve(q, 1000+fewHundred/3))
		kit.WantEqual(t, len(share), 1001)
	})
}
