package connect_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/internal/connecttest"
	"github.com/millrace/millrace/internal/kit"
)

var (
	quiet   = slog.New(slog.DiscardHandler)
	errDown = errors.New("the far side is down")
	errBad  = errors.New("the far side does not like it")
)

// start runs fn until the returned function is called, which gives fn's result.
func start(t *testing.T, fn func(context.Context) error) (stop func() error) {
	ctx, cancel := context.WithCancel(t.Context())
	result := make(chan error, 1)
	go func() { result <- fn(ctx) }()
	return func() error {
		cancel()
		return <-result
	}
}

// numbered returns messages whose bodies count from 0, and those bodies.
func numbered(n, keys int) (msgs []millrace.Message, bodies []string) {
	for i := range n {
		bodies = append(bodies, strconv.Itoa(i))
		msgs = append(msgs, millrace.Message{Key: strconv.Itoa(i % keys), Body: []byte(bodies[i])})
	}
	return msgs, bodies
}

// outlet is a queue or a group, to be forwarded.
type outlet struct {
	millrace.Publisher
	forward func(context.Context, connect.Sink, connect.Options) error
	left    func() int64
	dead    func() (*millrace.Queue, error)
}

func (o outlet) start(t *testing.T, sink connect.SinkFunc, opts connect.Options) (stop func() error) {
	opts.Logger = quiet
	return start(t, func(ctx context.Context) error { return o.forward(ctx, sink, opts) })
}

// onBoth runs a test on a queue and on a group. Each allows one attempt, so any that is spent shows.
func onBoth(t *testing.T, parallel bool, test func(*testing.T, *millrace.Broker, outlet)) {
	once := millrace.RetryPolicy{MaxAttempts: 1}
	t.Run("queue", func(t *testing.T) {
		kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
			q := kit.Must(b.DeclareQueue("out", millrace.QueueConfig{Retry: once, OrderByKey: parallel}))
			test(t, b, outlet{q,
				func(ctx context.Context, s connect.Sink, o connect.Options) error {
					return connect.ForwardQueue(ctx, q, s, o)
				},
				func() int64 { s := kit.Must(q.Stats()); return s.Ready + s.Delayed + s.InFlight }, q.Dead})
		})
	})
	t.Run("group", func(t *testing.T) {
		kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
			topic := kit.Must(b.DeclareTopic("out", millrace.TopicConfig{Partitions: map[bool]int{true: 5}[parallel]}))
			g := kit.Must(b.DeclareGroup("out", millrace.GroupConfig{Topics: []string{"out"}, Retry: once}))
			test(t, b, outlet{topic,
				func(ctx context.Context, s connect.Sink, o connect.Options) error {
					return connect.ForwardGroup(ctx, g, s, o)
				},
				func() int64 { return kit.Must(g.Lag()) }, g.Dead})
		})
	})
}

// far is the far side of a sink.
type far struct {
	mu     sync.Mutex
	bodies []string
}

func (f *far) Send(_ context.Context, msgs []millrace.Message) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, m := range msgs {
		f.bodies = append(f.bodies, string(m.Body))
	}
	return nil
}

func TestOutageOfAMonth(t *testing.T) {
	onBoth(t, false, func(t *testing.T, _ *millrace.Broker, o outlet) {
		msgs, want := numbered(1000, 7)
		kit.Check(o.Publish(t.Context(), msgs...))
		var f far
		var tries []time.Time
		back := time.Now().Add(30 * 24 * time.Hour)
		sink := func(ctx context.Context, msgs []millrace.Message) error {
			kit.WantEqual(t, len(msgs), 10)
			if len(f.bodies) >= 300 && time.Now().Before(back) {
				tries = append(tries, time.Now())
				return errDown
			}
			return f.Send(ctx, msgs)
		}
		opts := connect.Options{MaxCount: 10, MaxBackoff: 6 * time.Hour}
		for range 3 { // restarts in the outage cost nothing either
			stop := o.start(t, sink, opts)
			time.Sleep(9 * 24 * time.Hour)
			began := time.Now()
			kit.Check(stop())
			kit.WantEqual(t, time.Since(began) < time.Millisecond, true)
			kit.WantEqual(t, o.left(), 700)
		}
		if first, last := tries[1].Sub(tries[0]), tries[30].Sub(tries[29]); first > time.Second || last < 4*time.Hour || last > 6*time.Hour {
			t.Fatalf("the backoff grew from %v to %v", first, last)
		}
		stop := o.start(t, sink, opts)
		time.Sleep(4 * 24 * time.Hour)
		kit.Check(stop())
		kit.WantBodies(t, f.bodies, want...)
		kit.WantEqual(t, o.left(), 0)
	})
}

func TestRefusedMessagesAreDeadLettered(t *testing.T) {
	bad := func(m millrace.Message) bool { return string(m.Body) == "3" || string(m.Body) == "41" }
	for name, refuse := range map[string]func(*far, []millrace.Message) error{
		"whole batch": func(*far, []millrace.Message) error { return millrace.Permanent(errBad) },
		"one by one": func(f *far, msgs []millrace.Message) error {
			outcomes := make(connect.Errors, len(msgs))
			for i, m := range msgs {
				if outcomes[i] = millrace.Permanent(errBad); !bad(m) {
					outcomes[i] = f.Send(t.Context(), msgs[i:i+1])
				}
			}
			return outcomes
		},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, false, func(t *testing.T, _ *millrace.Broker, o outlet) {
				msgs, want := numbered(100, 3)
				kit.Check(o.Publish(t.Context(), msgs...))
				var f far
				var calls int
				stop := o.start(t, func(ctx context.Context, msgs []millrace.Message) error {
					if calls++; calls == 9 { // an outage in the middle of the search
						return errDown
					}
					if slices.ContainsFunc(msgs, bad) {
						return refuse(&f, msgs)
					}
					return f.Send(ctx, msgs)
				}, connect.Options{})
				time.Sleep(time.Minute)
				kit.Check(stop())
				kit.WantBodies(t, f.bodies, slices.Concat(want[:3], want[4:41], want[42:])...)
				kit.WantEqual(t, o.left(), 0)
				dead := kit.Must(o.dead())
				for letter, err := range dead.Browse(t.Context()) {
					kit.Check(err)
					if cause := fmt.Sprint(letter.Deaths, letter.Headers[connect.ErrorHeader]); !strings.Contains(cause, errBad.Error()) {
						t.Errorf("the cause is %q", cause)
					}
				}
				kit.WantBodies(t, kit.Drain(dead), "3", "41")
			})
		})
	}
}

func TestGroupDeadLetterDestination(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		topic := kit.Must(b.DeclareTopic("t", millrace.TopicConfig{}))
		own := kit.Must(b.DeclareQueue("own", millrace.QueueConfig{MaxLength: 1, Overflow: millrace.WaitForRoom}))
		g := kit.Must(b.DeclareGroup("g", millrace.GroupConfig{Topics: []string{"t"}, DeadLetter: own}))
		kit.Check(topic.Publish(t.Context(), kit.Messages("fits", "overflows")...))
		refuse := connect.SinkFunc(func(context.Context, []millrace.Message) error { return millrace.Permanent(errBad) })
		stop := start(t, func(ctx context.Context) error {
			return connect.ForwardGroup(ctx, g, refuse, connect.Options{Logger: quiet})
		})
		time.Sleep(time.Minute)
		kit.Check(stop())
		kit.WantBodies(t, kit.Drain(own), "fits")
		kit.WantBodies(t, kit.Drain(kit.Must(g.Dead())), "overflows")
	})
}

// A far side that fails single messages still ends with the newest of each key.
func TestPartialFailuresLeaveTheNewestLast(t *testing.T) {
	for _, workers := range []int{1, 4} {
		onBoth(t, workers > 1, func(t *testing.T, _ *millrace.Broker, o outlet) {
			const n, keys = 600, 20
			msgs, _ := numbered(n, keys)
			kit.Check(o.Publish(t.Context(), msgs...))
			var mu sync.Mutex
			random, seen, last := rand.New(rand.NewPCG(1, 2)), map[string]bool{}, map[string]string{}
			stop := o.start(t, func(_ context.Context, msgs []millrace.Message) error {
				time.Sleep(time.Millisecond)
				mu.Lock()
				defer mu.Unlock()
				outcomes := make(connect.Errors, len(msgs))
				for i, m := range msgs {
					if outcomes[i] = errDown; random.IntN(3) > 0 {
						outcomes[i], seen[string(m.Body)], last[m.Key] = nil, true, string(m.Body)
					}
				}
				return outcomes
			}, connect.Options{Workers: workers, MaxCount: 50})
			time.Sleep(3 * time.Hour)
			kit.Check(stop())
			kit.WantEqual(t, len(seen), n)
			for _, m := range msgs[n-keys:] {
				kit.WantEqual(t, last[m.Key], string(m.Body))
			}
		})
	}
}

func TestBatchLimits(t *testing.T) {
	onBoth(t, false, func(t *testing.T, _ *millrace.Broker, o outlet) {
		var sizes []int
		stop := o.start(t, func(_ context.Context, msgs []millrace.Message) error {
			sizes = append(sizes, len(msgs))
			return nil
		}, connect.Options{MaxBytes: 12, MaxWait: time.Minute})
		for range 5 {
			kit.Check(o.Publish(t.Context(), kit.Messages("four")...))
			time.Sleep(time.Second)
		}
		time.Sleep(time.Minute)
		kit.Check(stop())
		kit.WantEqual(t, fmt.Sprint(sizes), "[3 2]")
	})
}

func TestStopInTheMiddleOfASend(t *testing.T) {
	for takes, left := range map[time.Duration]int64{3 * time.Second: 0, time.Hour: 1} {
		onBoth(t, false, func(t *testing.T, _ *millrace.Broker, o outlet) {
			kit.Check(o.Publish(t.Context(), kit.Messages("a")...))
			stop := o.start(t, func(ctx context.Context, _ []millrace.Message) error {
				select {
				case <-ctx.Done():
				case <-time.After(takes):
				}
				return ctx.Err()
			}, connect.Options{})
			synctest.Wait()
			began := time.Now()
			kit.Check(stop())
			kit.WantEqual(t, time.Since(began), min(takes, 5*time.Second))
			kit.WantEqual(t, o.left(), left)
		})
	}
}

func TestTimeoutRetriesAHungSend(t *testing.T) {
	onBoth(t, false, func(t *testing.T, _ *millrace.Broker, o outlet) {
		kit.Check(o.Publish(t.Context(), kit.Messages("a")...))
		var calls int
		stop := o.start(t, func(ctx context.Context, _ []millrace.Message) error {
			if calls++; calls == 1 {
				<-ctx.Done()
			}
			return ctx.Err()
		}, connect.Options{Timeout: time.Second})
		time.Sleep(time.Minute)
		kit.Check(stop())
		kit.WantEqual(t, calls, 2)
		kit.WantEqual(t, o.left(), 0)
	})
}

func TestFatalErrorsEndTheRunAndLoseNothing(t *testing.T) {
	for cause, sink := range map[string]connect.SinkFunc{
		errBad.Error():     func(context.Context, []millrace.Message) error { return connect.Fatal(millrace.Permanent(errBad)) },
		errDown.Error():    func(context.Context, []millrace.Message) error { return connect.Errors{errBad, connect.Fatal(errDown)} },
		"panicked: oops":   func(context.Context, []millrace.Message) error { panic("oops") },
		"1 outcomes for 2": func(context.Context, []millrace.Message) error { return connect.Errors{nil} },
	} {
		onBoth(t, false, func(t *testing.T, _ *millrace.Broker, o outlet) {
			kit.Check(o.Publish(t.Context(), kit.Messages("a", "b")...))
			if err := o.forward(t.Context(), sink, connect.Options{}); err == nil || !strings.Contains(err.Error(), cause) {
				t.Fatalf("got %v, want %q", err, cause)
			}
			kit.WantEqual(t, o.left(), 2)
		})
	}
}

func TestClosingTheBrokerEndsTheSendFirst(t *testing.T) {
	onBoth(t, false, func(t *testing.T, b *millrace.Broker, o outlet) {
		kit.Check(o.Publish(t.Context(), kit.Messages("a")...))
		time.AfterFunc(time.Second, func() { kit.Check(b.Close()) })
		var ended bool
		kit.WantErr(t, o.forward(t.Context(), connect.SinkFunc(func(ctx context.Context, _ []millrace.Message) error {
			<-ctx.Done()
			time.Sleep(time.Second)
			ended = true
			return connect.Errors{ctx.Err()}
		}), connect.Options{}), millrace.ErrClosed)
		kit.WantEqual(t, ended, true)
	})
}

func hang(ctx context.Context, _ []millrace.Message) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestShutdownInAnOutage(t *testing.T) {
	for takes, sink := range map[time.Duration]connect.SinkFunc{
		0:               func(context.Context, []millrace.Message) error { return errDown },
		5 * time.Second: hang,
	} {
		onBoth(t, false, func(t *testing.T, b *millrace.Broker, o outlet) {
			kit.Check(o.Publish(t.Context(), kit.Messages("a")...))
			stop := o.start(t, sink, connect.Options{})
			time.Sleep(time.Minute)
			began := time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			kit.Check(b.Shutdown(ctx))
			kit.WantEqual(t, time.Since(began).Round(time.Millisecond), takes)
			synctest.Wait()
			kit.WantErr(t, stop(), millrace.ErrClosed)
		})
	}
}

func TestASendThatStallsIsLogged(t *testing.T) {
	onBoth(t, false, func(t *testing.T, _ *millrace.Broker, o outlet) {
		kit.Check(o.Publish(t.Context(), kit.Messages("a")...))
		var log connecttest.Log
		stop := start(t, func(ctx context.Context) error {
			return o.forward(ctx, connect.SinkFunc(hang), connect.Options{Logger: log.Logger()})
		})
		time.Sleep(90 * time.Second)
		kit.Check(stop())
		kit.WantEqual(t, log.Count("still waiting"), 2)
	})
}

func TestForwardRefusesBadArguments(t *testing.T) {
	kit.WantErr(t, connect.ForwardQueue(t.Context(), nil, new(far), connect.Options{}), millrace.ErrInvalid)
	kit.WantErr(t, connect.ForwardGroup(t.Context(), nil, new(far), connect.Options{}), millrace.ErrInvalid)
	onBoth(t, false, func(t *testing.T, _ *millrace.Broker, o outlet) {
		kit.WantErr(t, o.forward(t.Context(), nil, connect.Options{}), millrace.ErrInvalid)
		for _, opts := range []connect.Options{{MaxCount: -1}, {Grace: -1}, {MinBackoff: 2, MaxBackoff: 1}} {
			kit.WantErr(t, o.forward(t.Context(), new(far), opts), millrace.ErrInvalid)
		}
	})
}
