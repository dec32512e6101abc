package stream_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/stream"
)

// bubbleStart is where fake time begins.
var bubbleStart = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// newLivePlan returns input that is published as it happens, with lulls in which partitions
// go idle. Some of it comes from a clock that is fast. Unless it is to be within its grace,
// some is late, and then no partition may count as idle.
func newLivePlan(rng *rand.Rand, withinGrace bool) (plan, stream.Config) {
	p, now := newSteps(rng), bubbleStart.Unix()
	p.generate(rng, 300, func(e *event) {
		if now += rng.Int64N(2); rng.IntN(60) == 0 {
			now += rng.Int64N(60)
		}
		e.appended, e.time = now, now-rng.Int64N(p.grace+1)
		if chance := rng.IntN(20); chance == 0 {
			e.time = now + 45
		} else if chance == 1 && !withinGrace {
			e.time -= rng.Int64N(2 * p.size)
		}
	})
	if withinGrace {
		return p, stream.Config{}
	}
	return p, stream.Config{Idle: time.Hour}
}

// feed runs publish, with the jobs running if they are to be live. Some hours later it
// seals them in turn, and returns the output.
func (r *rig) feed(live bool, publish func(), jobs ...*stream.Job) []string {
	ctx, cancel := context.WithCancel(r.Context())
	var running sync.WaitGroup
	for _, j := range jobs {
		if live {
			running.Go(func() { kit.Check(j.Run(ctx)) })
		}
	}
	publish()
	synctest.Wait()
	cancel()
	running.Wait()
	time.Sleep(24 * time.Hour)
	for _, j := range jobs {
		kit.Check(j.Seal(r.Context(), time.Now()))
	}
	return kit.Read(r, r.out, millrace.ReadOptions{})
}

func (p plan) publishLive(ctx context.Context, topics [2]*millrace.Topic) func() {
	return func() {
		for _, e := range p.events {
			time.Sleep(time.Until(time.Unix(e.appended, 0)))
			e.publish(ctx, topics)
		}
	}
}

// inThree divides the plan's job: one job copies its input, and another counts what its left join gives.
func (p plan) inThree(r *rig, cfg stream.Config, topics [2]*millrace.Topic) []*stream.Job {
	first, last := stream.NewJob(r.broker, "first", cfg), stream.NewJob(r.broker, "last", cfg)
	copies, outers := p.declare(r.broker, "-copy"), r.topic("outers", 2)
	for i := range topics {
		stream.From(first, topics[i], stream.String()).To(copies[i], stream.String())
	}
	windowLines("outers", stream.CountIn(stream.From(last, outers, stream.String()), p.window())).To(r.out, stream.String())
	return []*stream.Job{first, p.describe(r.broker, cfg, copies, outers, func() {}), last}
}

func TestOutputDependsOnTheInputAlone(t *testing.T) {
	for seed := range uint64(6) {
		rng, withinGrace := rand.New(rand.NewPCG(seed, 1)), seed%3 > 0
		p, cfg := newLivePlan(rng, withinGrace)
		want := p.expected()
		run := func(name string, test func(*rig, [2]*millrace.Topic)) {
			cfg.BatchSize = 1 << rng.IntN(11)
			t.Run(fmt.Sprint("seed ", seed, " ", name), func(t *testing.T) { withRig(t, func(r *rig) { test(r, p.declare(r.broker, "")) }) })
		}
		run("live", func(r *rig, topics [2]*millrace.Topic) {
			wantLines(r, r.feed(true, p.publishLive(r.Context(), topics), p.describe(r.broker, cfg, topics, nil, func() {})), want)
		})
		run("backlog and replay", func(r *rig, topics [2]*millrace.Topic) {
			first := r.feed(false, p.publishLive(r.Context(), topics), p.describe(r.broker, cfg, topics, nil, func() {}))
			wantLines(r, first, want)

			// With other batches, even the order is the same.
			time.Sleep(365 * 24 * time.Hour)
			cfg.BatchSize = 1 + rng.IntN(100)
			again := p.describe(r.broker, cfg, topics, nil, func() {})
			kit.Check(again.Reset(r.Context(), millrace.Oldest()))
			kit.WantBodies(r, r.feed(false, func() {}, again)[len(first):], first...)
		})
		for _, live := range []bool{true, false} {
			if withinGrace {
				run(fmt.Sprint("split, live ", live), func(r *rig, topics [2]*millrace.Topic) {
					wantLines(r, r.feed(live, p.publishLive(r.Context(), topics), p.inThree(r, cfg, topics)...), want)
				})
			}
		}
	}
}

// liveAndFromABacklog runs a test both ways.
func liveAndFromABacklog(t *testing.T, test func(r *rig, live bool)) {
	for name, live := range map[string]bool{"live": true, "backlog": false} {
		t.Run(name, func(t *testing.T) { withRig(t, func(r *rig) { test(r, live) }) })
	}
}

// perMinute counts a topic's records by the minute, whatever their keys.
func (r *rig) perMinute(topic *millrace.Topic) *stream.Job {
	j := stream.NewJob(r.broker, "job", stream.Config{})
	counts := stream.CountIn(stream.From(j, topic, stream.String()).KeyBy(func(string) string { return "" }), stream.Window{Size: time.Minute})
	stream.Map(counts, func(w stream.Windowed[int64]) int64 { return w.Value }).To(r.out, stream.Int64())
	return j
}

func TestARekeyedBacklogStaysInOrderOfTime(t *testing.T) {
	liveAndFromABacklog(t, func(r *rig, live bool) {
		in, rekeyed := r.topic("four", 4), r.topic("rekeyed", 4)
		first := stream.NewJob(r.broker, "rekey", stream.Config{})
		stream.From(first, in, stream.String()).KeyBy(func(v string) string { return v }).To(rekeyed, stream.String())
		got := r.feed(live, func() {
			for i := range 3600 {
				kit.Check(in.Publish(r.Context(), keyed(fmt.Sprint(i%97), fmt.Sprint(i%13))))
				time.Sleep(time.Second)
			}
		}, first, r.perMinute(rekeyed))
		kit.WantBodies(r, got, slices.Repeat([]string{"60"}, 60)...)
		r.wantAside()
	})
}

func TestPartitionsThatWereFilledInTurnAreReadInOrderOfTime(t *testing.T) {
	withRig(t, func(r *rig) {
		j := stream.NewJob(r.broker, "job", stream.Config{BatchSize: 50})
		stream.FromTimed(j, r.in, stream.Int64(), func(s int64) time.Time { return time.Unix(s, 0) }).To(r.out, stream.Int64())
		var want []string
		for i := range 3000 {
			want = append(want, fmt.Sprint(i))
		}
		for partition := range 2 {
			for i, body := range want {
				if (i%10 == 0 || i > 2500) == (partition == 0) {
					r.add(partition, keyed("", body))
				}
			}
			time.Sleep(time.Hour)
		}
		kit.Check(j.CatchUp(r.Context()))
		r.wantOut(want...)
	})
}

func TestALookupInATableThatTheSameJobFills(t *testing.T) {
	liveAndFromABacklog(t, func(r *rig, live bool) {
		j, orders := r.job(stream.Config{})
		changes, prices := r.topic("prices", 3), stream.UseTable(j, kit.Must(r.broker.DeclareTable("prices")), stream.String())
		stream.Lookup(orders, prices, func(_, price string, _ bool) string { return price }).To(r.out, stream.String())
		stream.From(j, changes, stream.String()).ToTable(prices)
		var want []string
		got := r.feed(live, func() {
			for i := range 500 {
				change := keyed(fmt.Sprint(i%7), fmt.Sprint(i))
				if change.Tombstone = i%11 == 0; change.Tombstone {
					change.Body = nil
				}
				kit.Check(changes.Publish(r.Context(), change))
				time.Sleep(time.Duration(i%2) * time.Second) // half have the very same time
				kit.Check(r.in.Publish(r.Context(), keyed(change.Key, "")))
				time.Sleep(time.Second)
				want = append(want, string(change.Body))
			}
		}, j)
		kit.WantBodies(r, got, want...)
	})
}

func TestARecordHoursAheadIsSetAsideHoweverLateItIsRead(t *testing.T) {
	liveAndFromABacklog(t, func(r *rig, live bool) {
		got := r.feed(live, func() {
			for i := range 200 {
				if i == 23 {
					r.add(0, millrace.Message{Body: []byte("ahead"), Time: time.Now().Add(3 * time.Hour)})
				}
				r.add(0, keyed("", ""))
				time.Sleep(time.Second)
			}
		}, r.perMinute(r.in))
		kit.WantBodies(r, got, "60", "60", "60", "20")
		r.wantAside("bad-time ahead")
	})
}

func TestAFastClockMakesNoOtherRecordLate(t *testing.T) {
	for _, copied := range []bool{false, true} {
		liveAndFromABacklog(t, func(r *rig, live bool) {
			jobs := []*stream.Job{r.perMinute(r.in)}
			if copied {
				first, copies := stream.NewJob(r.broker, "copy", stream.Config{}), r.topic("copies", 1)
				stream.From(first, r.in, stream.Bytes()).To(copies, stream.Bytes())
				jobs = []*stream.Job{first, r.perMinute(copies)}
			}
			got := r.feed(live, func() {
				for range 600 {
					r.add(0, millrace.Message{Time: time.Now().Add(45 * time.Second)}, millrace.Message{})
					time.Sleep(time.Second)
				}
			}, jobs...)
			kit.WantBodies(r, got, slices.Concat([]string{"75"}, slices.Repeat([]string{"120"}, 9), []string{"45"})...)
			r.wantAside()
		})
	}
}

func TestSealRefusesTheFuture(t *testing.T) {
	withRig(t, func(r *rig) {
		j := r.perMinute(r.in)
		kit.WantErr(r, j.Seal(r.Context(), time.Now().AddDate(1, 0, 0)), millrace.ErrInvalid)
		r.add(0, keyed("", ""))
		kit.Check(j.Seal(r.Context(), time.Now().Add(time.Minute)))
		r.wantOut("1")
		r.wantAside()
	})
}

func TestAReplacedRowStaysGoneWhenItsReplacementExpires(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		changes := kit.Must(b.DeclareTopic("roles", millrace.TopicConfig{Compact: true}))
		kit.Check(changes.Publish(t.Context(), keyed("user", "admin"), millrace.Message{Key: "user", Body: []byte("guest"), TTL: time.Second}))
		time.Sleep(time.Second)
		j := stream.NewJob(b, "roles", stream.Config{})
		roles := stream.UseTable(j, kit.Must(b.DeclareTable("roles")), stream.String())
		stream.From(j, changes, stream.String()).ToTable(roles)
		kit.Check(j.CatchUp(t.Context()))
		_, err := roles.Get("user")
		kit.WantErr(t, err, millrace.ErrNotFound)
	})
}
