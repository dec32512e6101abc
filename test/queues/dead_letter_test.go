package queues_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

func TestHistoryOverThreeQueues(t *testing.T) {
	eachRestart(t, func(t *testing.T, m *machine, restart func()) {
		third := declare(m.Broker, "q3", config{MaxLength: 1, Overflow: millrace.DropOldest, DeadLetter: declare(m.Broker, "end", config{})})
		second := declare(m.Broker, "q2", config{TTL: time.Hour, DeadLetter: third})
		publish(t, declare(m.Broker, "q1", config{DeadLetter: second}), "a")
		kit.Check(take(t, m.queue("q1"), "a").Reject(errBoom))
		restart()
		m.Clock.Advance(time.Hour)
		wantStats(t, m.queue("q3"), stats{Ready: 1, Bytes: 1})
		publish(t, m.queue("q3"), "b")
		restart()
		d := take(t, m.queue("end"), "a")
		kit.WantEqual(t, history(d.Deaths), "q3/overflow/1 q2/expired/1 q1/rejected/1")
		kit.WantEqual(t, d.Deaths[2].Cause, "boom")
	})
}

func TestADeadLetterReachesEveryKindOfDestination(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		topic := kit.Must(b.DeclareTopic("t", millrace.TopicConfig{DedupWindow: time.Hour}))
		out := declare(b, "out", config{DedupWindow: time.Hour})
		send(t, exchange(b, "both", millrace.FanoutExchange, topic, out), message{ID: "same", Body: []byte("first")})
		for _, to := range []millrace.Destination{topic, out, kit.Must(b.Exchange("both"))} {
			q := declare(b, "q", config{DeadLetter: to})
			send(t, q, message{ID: "same", Body: []byte(to.Name())})
			kit.Check(take(t, q, to.Name()).Reject(nil))
		}
		kit.WantBodies(t, kit.Read(t, topic, millrace.ReadOptions{}), "first", "t", "both")
		kit.WantBodies(t, kit.Drain(out), "first", "out", "both")
		kit.WantErr(t, errOf(b.Queue("q.dead")), millrace.ErrNotFound)
	})
}

func TestTheSafetyNetTakesWhatDeadLetterCannot(t *testing.T) {
	full := func(t *testing.T, b *millrace.Broker, o millrace.Overflow) millrace.Destination {
		q := declare(b, "full", config{MaxLength: 1, Overflow: o})
		publish(t, q, "filling")
		take(t, q, "filling")
		return q
	}
	for name, to := range map[string]func(*testing.T, *millrace.Broker) millrace.Destination{
		"none":        func(*testing.T, *millrace.Broker) millrace.Destination { return nil },
		"RejectNew":   func(t *testing.T, b *millrace.Broker) millrace.Destination { return full(t, b, millrace.RejectNew) },
		"WaitForRoom": func(t *testing.T, b *millrace.Broker) millrace.Destination { return full(t, b, millrace.WaitForRoom) },
		"DropOldest":  func(t *testing.T, b *millrace.Broker) millrace.Destination { return full(t, b, millrace.DropOldest) },
		"too small": func(_ *testing.T, b *millrace.Broker) millrace.Destination {
			return declare(b, "s", config{MaxBytes: 1})
		},
		"one of two full": func(t *testing.T, b *millrace.Broker) millrace.Destination {
			return exchange(b, "e", millrace.FanoutExchange, full(t, b, millrace.RejectNew), declare(b, "open", config{}))
		},
		"unbound": func(_ *testing.T, b *millrace.Broker) millrace.Destination {
			return kit.Must(b.DeclareExchange("e", millrace.ExchangeConfig{DropUnroutable: true}))
		},
		"needs a key": func(_ *testing.T, b *millrace.Broker) millrace.Destination {
			return kit.Must(b.DeclareTopic("t", millrace.TopicConfig{Compact: true}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
				q := declare(b, "q", config{DeadLetter: to(t, b)})
				publish(t, q, "letter")
				kit.Check(take(t, q, "letter").Reject(nil))
				kit.WantBodies(t, kit.Drain(dead(q)), "letter")
			})
		})
	}
}

func TestTheSafetyNetHasNoCaps(t *testing.T) {
	eachRestart(t, func(t *testing.T, m *machine, restart func()) {
		name := strings.Repeat("n", 255)
		q := declare(m.Broker, name, config{MaxLength: 1, Retry: millrace.RetryPolicy{MaxAttempts: 1}})
		for _, body := range []string{"a", "b"} {
			publish(t, q, body)
			kit.Check(take(t, q, body).Nack(nil))
		}
		restart()
		net := m.queue(name + ".dead")
		kit.WantEqual(t, dead(m.queue(name)), net)
		for range 30 {
			kit.Check(take(t, net, "a").Nack(millrace.RetryAfter(0, errBoom)))
		}
		kit.WantBodies(t, kit.Drain(net), "a", "b")
	})
}

func TestALongCauseIsCut(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{})
		publish(t, q, "a")
		kit.Check(take(t, q, "a").Reject(errors.New(strings.Repeat("界", 1<<20))))
		if cause := take(t, dead(q), "a").Deaths[0].Cause; len(cause) < 4000 || len(cause) > 4096 || !utf8.ValidString(cause) {
			t.Fatalf("the cause has %d bytes and ends %q", len(cause), cause[max(0, len(cause)-7):])
		}
	})
}

// Each cycle must come to rest with its message in exactly one safety net.
func TestCyclesEnd(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg config
		h   handler
	}{
		"expired":   {cfg: config{TTL: time.Second}},
		"exhausted": {config{Retry: millrace.RetryPolicy{MaxAttempts: 2, MinBackoff: -1}}, returning(errBoom)},
		"timed out": {config{Retry: millrace.RetryPolicy{MaxAttempts: 1}}, working(time.Hour)},
		"rejected":  {config{}, returning(millrace.Permanent(errBoom))},
	} {
		for _, via := range []string{"itself", "another queue", "its source"} {
			if via == "its source" && tc.h == nil {
				continue // with no consumer, nothing is taken from a source
			}
			t.Run(name+" through "+via, func(t *testing.T) {
				kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
					in, ring := cycle(b, via, tc.cfg)
					publish(t, in, "a")
					for _, q := range ring {
						if tc.h != nil {
							consume(t, q, tc.h, options{Timeout: time.Second})
						}
					}
					pass(time.Hour)
					var parked []string
					for _, q := range ring {
						wantStats(t, q, stats{})
						parked = append(parked, kit.Drain(dead(q))...)
					}
					kit.WantBodies(t, parked, "a")
				})
			})
		}
	}
}

func cycle(b *millrace.Broker, via string, cfg config) (in millrace.Destination, ring []*millrace.Queue) {
	switch via {
	case "itself":
		in = declare(b, "q", cfg)
	case "another queue":
		cfg.DeadLetter = declare(b, "q", cfg)
		ring = append(ring, declare(b, "other", cfg))
		in = ring[0]
	case "its source":
		in, cfg.Source.Topic = kit.Must(b.DeclareTopic("t", millrace.TopicConfig{})), "t"
	}
	cfg.DeadLetter = in
	return in, append(ring, declare(b, "q", cfg))
}

func TestARingOfFullQueuesLosesNothing(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		in, ring := cycle(b, "another queue", config{MaxLength: 2, Overflow: millrace.DropOldest})
		for _, body := range kit.Numbered("m", 20) {
			publish(t, in, body)
		}
		seen := map[string]int{}
		for _, q := range ring {
			kit.WantEqual(t, info(q).Ready, 2)
			for _, body := range append(kit.Drain(q), kit.Drain(dead(q))...) {
				seen[body]++
			}
		}
		for _, body := range kit.Numbered("m", 20) {
			kit.WantEqual(t, seen[body], 1)
		}
	})
}

func TestRedriveSendsEachMessageHome(t *testing.T) {
	eachRestart(t, func(t *testing.T, m *machine, restart func()) {
		out := declare(m.Broker, "out", config{})
		for _, name := range []string{"p", "q", "gone"} {
			q := declare(m.Broker, name, config{DeadLetter: out, DeadLetterRoutingKey: "dead", DedupWindow: time.Hour})
			for _, body := range []string{name + "1", name + "2"} {
				send(t, q, message{ID: body, Body: []byte(body), RoutingKey: "own"})
				kit.Check(take(t, q, body).Reject(errors.New("cause " + body)))
			}
		}
		kit.Check(m.queue("gone").Delete())
		publish(t, out, "never died")
		held := take(t, out, "p1")
		kit.WantEqual(t, held.RoutingKey, "dead")
		kit.WantEqual(t, kit.Must(out.Redrive(t.Context(), func(m message, deaths []millrace.Death) bool {
			kit.Must(out.Stats()) // the function may use the broker
			return len(deaths) > 0 && deaths[0].Cause == "cause q2"
		})), 1)
		kit.WantEqual(t, kit.Must(out.Redrive(t.Context(), nil)), 2)
		restart()
		d := take(t, m.queue("p"), "p2")
		kit.WantEqual(t, fmt.Sprintln(d.Attempt, d.RoutingKey, history(d.Deaths)), "1 own p/rejected/1\n")
		kit.WantBodies(t, kit.Drain(m.queue("q")), "q2", "q1")
		kit.WantBodies(t, kit.Drain(m.queue("out")), "p1", "gone1", "gone2", "never died")
		kit.WantEqual(t, info(m.queue("out")).Redriven, 3)
	})
}

func TestRedriveStopsAtAFullQueue(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q, all := declare(b, "q", config{}), kit.Numbered("m", 1500)
		publish(t, q, all...)
		for _, body := range all {
			kit.Check(take(t, q, body).Reject(nil))
		}
		declare(b, "q", config{MaxLength: 1000, Overflow: millrace.WaitForRoom})
		n, err := dead(q).Redrive(t.Context(), nil)
		kit.WantErr(t, err, millrace.ErrFull)
		kit.WantEqual(t, n, 1000)
		kit.WantBodies(t, append(kit.Drain(q), kit.Drain(dead(q))...), all...)
	})
}

func TestRedriveEndsThoughMessagesDieAgain(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{})
		consume(t, q, returning(millrace.Permanent(errBoom)), options{Workers: 4})
		publish(t, q, kit.Numbered("m", 1500)...)
		pass(0)
		kit.WantEqual(t, kit.Must(dead(q).Redrive(t.Context(), nil)), 1500)
		pass(0)
		letters := browse(t, dead(q))
		kit.WantEqual(t, len(letters), 1500)
		for _, m := range letters {
			kit.WantEqual(t, history(m.Deaths), "q/rejected/2")
		}
	})
}

func TestACycleOfRejectionsGoesOnOnlyIfItWaits(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		in, ring := cycle(b, "itself", config{})
		q := ring[0]
		publish(t, in, "a")
		for range 100 {
			kit.Check(take(t, q, "a").Reject(nil))
		}
		kit.WantEqual(t, history(take(t, dead(q), "a").Deaths), "q/rejected/100")

		declare(b, "q", config{DeadLetter: declare(b, "wait", config{TTL: time.Second, DeadLetter: q})})
		publish(t, q, "b")
		for range 150 {
			kit.Check(take(t, q, "b").Reject(nil))
			pass(time.Second)
		}
		kit.WantEqual(t, history(take(t, q, "b").Deaths), "wait/expired/150 q/rejected/150")
	})
}
