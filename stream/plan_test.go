package stream_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/stream"
)

// event is a record of the input. Times are in seconds.
type event struct {
	topic, partition int
	key, name        string
	time, appended   int64
	clock            int64 // of its partition, once it has been read
}

func (e event) publish(ctx context.Context, topics [2]*millrace.Topic) {
	m := millrace.Message{Key: e.key, RoutingKey: fmt.Sprint(e.partition), Body: []byte(e.name), Time: time.Unix(e.time, 0)}
	kit.Must(topics[e.topic].AppendTo(ctx, e.partition, m))
}

// within is its key within its partition, where the order of records is defined.
func (e event) within() string { return fmt.Sprint(e.key, "/", e.partition) }

// plan is a random job with every kind of timed step, and input for it.
type plan struct {
	size, hop, grace, span, gap int64
	partitions, keys            int
	events                      []event
}

func newSteps(rng *rand.Rand) plan {
	p := plan{size: 1 + rng.Int64N(200), grace: 1 + rng.Int64N(20), span: 1 + rng.Int64N(8), gap: 1 + rng.Int64N(30)}
	p.hop = []int64{p.size, 1 + rng.Int64N(p.size), 1 + p.size/(10+rng.Int64N(20))}[rng.IntN(3)]
	p.hop = max(p.hop, p.size/30)
	p.partitions, p.keys = 1+rng.IntN(3), 1+rng.IntN(1<<rng.IntN(7))
	return p
}

// newPlan returns input from long ago, in which partitions run at different times, and
// some records are beyond the grace.
func newPlan(rng *rand.Rand) plan {
	p, now := newSteps(rng), int64(-100)
	p.generate(rng, 800, func(e *event) {
		now += rng.Int64N(2)
		e.time, e.appended = now-40*int64(e.partition+e.topic)-rng.Int64N(p.grace+3), 1<<40
		if rng.IntN(30) == 0 {
			e.time -= rng.Int64N(2 * p.size)
		}
	})
	return p
}

// generate adds events, to which date gives their times.
func (p *plan) generate(rng *rand.Rand, n int, date func(*event)) {
	clocks := map[[2]int]int64{}
	for i := range n {
		e := event{topic: rng.IntN(2), partition: rng.IntN(p.partitions), key: fmt.Sprint("k", rng.IntN(p.keys)), name: fmt.Sprint(i, " ")}
		date(&e)
		e.clock = min(e.time, e.appended)
		if clock, ok := clocks[[2]int{e.topic, e.partition}]; ok {
			e.clock = max(clock, e.clock)
		}
		clocks[[2]int{e.topic, e.partition}] = e.clock
		p.events = append(p.events, e)
	}
}

func (p plan) onTime(e event) bool { return e.time >= e.clock-p.grace }

func (p plan) starts(t int64) (starts []int64) {
	for start := t - p.size + 1; start <= t; start++ {
		if start%p.hop == 0 {
			starts = append(starts, start)
		}
	}
	return starts
}

// expected works out the job's output in memory, by brute force. A late record is its own line.
func (p plan) expected() (lines []string) {
	var left []event
	totals := map[string]int{}
	for _, e := range p.events {
		if !p.onTime(e) {
			lines = append(lines, e.name)
		}
		if e.topic == 0 {
			left, totals[e.key] = append(left, e), totals[e.key]+1
			lines = append(lines, fmt.Sprint("total ", e.key, " ", totals[e.key]))
		}
	}
	return slices.Concat(lines, p.expectedWindows(left), p.expectedJoins(left), p.expectedDistinct(left),
		p.expectedSessions(left, event.within, func(names []string) string { return strings.Join(names, "") }),
		p.expectedSessions(left, func(e event) string { return e.key }, func(names []string) string { return fmt.Sprint(len(names)) }))
}

func (p plan) expectedWindows(left []event) (lines []string) {
	open := func(e event) []int64 {
		return slices.DeleteFunc(p.starts(e.time), func(start int64) bool { return start+p.size+p.grace <= e.clock })
	}
	// A window takes values in the order of their last windows, then of their first, and then as they came.
	left = slices.DeleteFunc(slices.Clone(left), func(e event) bool { return len(open(e)) == 0 })
	slices.SortStableFunc(left, func(a, b event) int {
		as, bs := open(a), open(b)
		return cmp.Or(cmp.Compare(as[len(as)-1], bs[len(bs)-1]), cmp.Compare(as[0], bs[0]))
	})
	windows := map[string]string{}
	for _, e := range left {
		for _, start := range open(e) {
			windows[fmt.Sprint("window ", e.within(), " ", start, " ")] += e.name
		}
	}
	for id, names := range windows {
		lines = append(lines, id+names)
	}
	return lines
}

func (p plan) expectedJoins(left []event) (lines []string) {
	counts := map[string]int{}
	count := func(what, key string, t int64) {
		for _, start := range p.starts(t) {
			counts[fmt.Sprint(what, key, " ", start, " ")]++
		}
	}
	for _, e := range left {
		alone := p.onTime(e)
		for _, o := range p.events {
			if o.topic == 1 && e.key == o.key && p.onTime(e) && p.onTime(o) && max(e.time-o.time, o.time-e.time) <= p.span {
				lines, alone = append(lines, "pair "+e.name+o.name, "outer "+e.name+o.name+"true"), false
				count("pairs ", e.key, max(e.time, o.time))
				count("outers ", e.key, max(e.time, o.time))
			}
		}
		if alone {
			lines = append(lines, "outer "+e.name+"false")
			count("outers ", e.key, e.time+p.span)
		}
	}
	for id, n := range counts {
		lines = append(lines, fmt.Sprint(id, n))
	}
	return lines
}

// expectedDistinct leaves out late records, which a join has set aside already.
func (p plan) expectedDistinct(left []event) (lines []string) {
	passed := map[string][]int64{}
	for _, e := range left {
		if p.onTime(e) && !slices.ContainsFunc(passed[e.within()], func(t int64) bool { return max(t-e.time, e.time-t) <= p.span }) {
			passed[e.within()], lines = append(passed[e.within()], e.time), append(lines, "first "+e.name)
		}
	}
	return lines
}

func (p plan) expectedSessions(left []event, keyOf func(event) string, fold func(names []string) string) (lines []string) {
	left = slices.DeleteFunc(slices.Clone(left), func(e event) bool { return !p.onTime(e) })
	slices.SortStableFunc(left, func(a, b event) int { return cmp.Or(cmp.Compare(keyOf(a), keyOf(b)), cmp.Compare(a.time, b.time)) })
	var names []string
	for i, e := range left {
		names = append(names, e.name)
		if i+1 == len(left) || keyOf(left[i+1]) != keyOf(e) || left[i+1].time > e.time+p.gap {
			lines = append(lines, fmt.Sprint("session ", keyOf(e), " ", left[i+1-len(names)].time, "..", e.time, " ", fold(names)))
			names = nil
		}
	}
	return lines
}

func (p plan) declare(b *millrace.Broker, suffix string) (topics [2]*millrace.Topic) {
	for i, name := range []string{"left", "right"} {
		topics[i] = kit.Must(b.DeclareTopic(name+suffix, millrace.TopicConfig{Partitions: p.partitions}))
	}
	return topics
}

func seconds(n int64) time.Duration { return time.Duration(n) * time.Second }

func (p plan) window() stream.Window {
	return stream.Window{Size: seconds(p.size), Hop: seconds(p.hop), Grace: seconds(p.grace)}
}

func windowLines[A any](what string, results *stream.Stream[stream.Windowed[A]]) *stream.Stream[string] {
	return stream.Map(results, func(w stream.Windowed[A]) string {
		return fmt.Sprint(what, " ", w.Key, " ", w.Start.Unix(), " ", w.Value)
	})
}

func sessionLines[A any](results *stream.Stream[stream.Windowed[A]]) *stream.Stream[string] {
	return stream.Map(results, func(w stream.Windowed[A]) string {
		return fmt.Sprint("session ", w.Key, " ", w.Start.Unix(), "..", w.End.Unix(), " ", w.Value)
	})
}

// describe builds the job. Tick is called for each line of output. If there is a topic
// to hand over to, the job leaves it to another to count the results of the left join.
func (p plan) describe(b *millrace.Broker, cfg stream.Config, topics [2]*millrace.Topic, handOver *millrace.Topic, tick func()) *stream.Job {
	out := kit.Must(b.DeclareTopic("out", millrace.TopicConfig{}))
	cfg.Late = out
	j := stream.NewJob(b, "job", cfg)
	emit := func(lines *stream.Stream[string]) {
		lines.Filter(func(string) bool { tick(); return true }).To(out, stream.String())
	}
	left, right := stream.From(j, topics[0], stream.String()), stream.From(j, topics[1], stream.String())

	totals := stream.Count(left, stream.UseTable(j, kit.Must(b.DeclareTable("totals")), stream.Int64()))
	emit(stream.Map(stream.Events(totals), func(e stream.Event[int64]) string { return fmt.Sprint("total ", e.Key, " ", e.Value) }))

	// Joining names shows that parts are merged in order.
	type named = stream.Event[string]
	within := func(e named) string { return e.Key + "/" + e.RoutingKey }
	addName, concat := func(all string, e named) string { return all + e.Value }, func(a, b string) string { return a + b }
	byPartition := stream.Events(left).KeyBy(within)
	emit(windowLines("window", stream.AggregateIn(byPartition, p.window(), stream.String(), addName, concat)))

	session := stream.Session{Name: "names", Gap: seconds(p.gap), Grace: seconds(p.grace)}
	emit(sessionLines(stream.SessionsIn(byPartition, session, stream.String(), addName, concat)))
	session.Name = "counts"
	emit(sessionLines(stream.SessionsIn(left, session, stream.Int64(), func(n int64, _ string) int64 { return n + 1 }, func(a, b int64) int64 { return a + b })))

	near, prompt := stream.Within{Span: seconds(p.span), Grace: seconds(p.grace)}, p.window()
	prompt.Grace = -1
	emit(stream.Map(stream.Events(left).Distinct(near, within), func(e named) string { return "first " + e.Value }))

	pairs := stream.Join(left, right, near, func(l, r string) string { return "pair " + l + r })
	emit(pairs)
	emit(windowLines("pairs", stream.CountIn(pairs, prompt)))

	outer := stream.LeftJoin(left, right, near, func(l, r string, found bool) string { return fmt.Sprint("outer ", l, r, found) })
	emit(outer)
	if prompt.Name = "outers"; handOver == nil {
		emit(windowLines("outers", stream.CountIn(outer, prompt)))
	} else {
		outer.To(handOver, stream.String())
	}
	return j
}

// wantLines compares lines in any order.
func wantLines(t testing.TB, got, want []string) {
	t.Helper()
	got, want = slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))
	for i := range min(len(got), len(want)) {
		kit.WantEqual(t, got[i], want[i])
	}
	kit.WantEqual(t, len(got), len(want))
}
