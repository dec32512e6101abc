package simulation

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
)

var scripts = flag.Int("scripts", 40, "how many seeded scripts to run with and without the fast paths")

// A model allows whatever the API does. This test is stricter: a direct publish and a
// prefetch window may change nothing that a caller can see.
func TestFastPathsChangeNoResult(t *testing.T) {
	first := max(*seed, 1)
	for seed := first; seed < first+uint64(kit.Sample(*scripts)); seed++ {
		fast, slow := transcribe(t, seed, false), transcribe(t, seed, true)
		for i := range min(len(fast), len(slow)) {
			if fast[i] != slow[i] {
				t.Fatalf("-seed %d, after\n%s\n   with the fast paths: %s\nwithout the fast paths: %s",
					seed, strings.Join(fast[max(0, i-*traced):i], "\n"), fast[i], slow[i])
			}
		}
		kit.WantEqual(t, len(fast), len(slow))
	}
}

// script makes seeded calls in fake time, and writes down their results. It lets the
// broker come to rest after each, so that no result depends on scheduling.
type script struct {
	*rand.Rand
	ctx        context.Context
	queues     []*millrace.Queue
	topics     []*millrace.Topic
	exchanges  []*millrace.Exchange
	workers    []*scriptWorker
	kept       []*millrace.Delivery
	serial     int
	tenants    int // how many there are
	transcript []string
}

// scriptWorker is a Consume with one worker. Its call is zero while it waits for a message.
type scriptWorker struct {
	*handlers[*millrace.Delivery]
	call[*millrace.Delivery]
	queue *millrace.Queue
}

func transcribe(t *testing.T, seed uint64, noFastPaths bool) (transcript []string) {
	dir := fmt.Sprint("/scripted", mounts.Add(1))
	synctest.Test(t, func(t *testing.T) {
		defer host.Mount(dir, host.Host{NoFastPaths: noFastPaths})()
		s := &script{Rand: rand.New(rand.NewPCG(seed, 2)), ctx: t.Context()}
		s.tenants = choose(s, 0, 0, 1, 2, 5, 30, 300)
		s.declare(kit.Open(t, dir, &millrace.Options{
			InMemory: true, Durability: choose(s, millrace.Written, millrace.Written, millrace.Synced),
			MaxMessageBytes: 1 << 10, Logger: slog.New(slog.DiscardHandler),
		}))
		for range 150 {
			choose(s, s.publish, s.publish, s.publish, s.publish, s.handle, s.handle, s.handle, s.startWorker, s.receive, s.settleKept, s.other, s.byID)()
			s.rest()
		}
		s.stopWorkers(func(*scriptWorker) bool { return true })
		s.noteContents()
		transcript = s.transcript
	})
	return transcript
}

func choose[T any](s *script, choices ...T) T { return choices[s.IntN(len(choices))] }

func (s *script) notef(format string, args ...any) {
	s.transcript = append(s.transcript, fmt.Sprintf(format, args...))
}

// declare makes destinations that can take the fast paths, and one for each rule that
// a fast path must not skip.
func (s *script) declare(b *millrace.Broker) {
	deadLetters := kit.Must(b.DeclareQueue("dead", millrace.QueueConfig{}))
	for i, cfg := range []millrace.TopicConfig{
		{}, {Partitions: 3}, {DedupWindow: time.Minute}, {Compact: true}, {IndexKeys: true},
		{Retention: millrace.Retention{MaxAge: time.Minute}}, {Retention: millrace.Retention{MaxBytes: 16, KeepUnread: true}},
	} {
		s.topics = append(s.topics, kit.Must(b.DeclareTopic(fmt.Sprint("topic", i), cfg)))
	}
	for i, cfg := range []millrace.QueueConfig{
		{TrackIDs: s.IntN(2) == 0}, {TrackIDs: s.IntN(2) == 0}, {Durability: millrace.Synced}, {TTL: time.Minute}, {DedupWindow: time.Minute}, {OrderByKey: true},
		{MaxLength: 30}, {MaxBytes: 300, Overflow: millrace.DropOldest}, {Source: millrace.Source{Topic: "topic0"}},
	} {
		cfg.Retry, cfg.DeadLetter = millrace.RetryPolicy{MaxAttempts: 3, MinBackoff: time.Second, MaxBackoff: time.Second}, deadLetters
		s.queues = append(s.queues, kit.Must(b.DeclareQueue(fmt.Sprint("queue", i), cfg)))
	}
	s.queues = append(s.queues, deadLetters)
	for i, kind := range []millrace.ExchangeKind{millrace.FanoutExchange, millrace.DirectExchange} {
		x := kit.Must(b.DeclareExchange(fmt.Sprint("exchange", i), millrace.ExchangeConfig{Kind: kind}))
		for _, to := range []millrace.Destination{s.queues[0], choose(s, s.queues...), choose(s, s.topics...)} {
			kit.Check(x.Bind(to, millrace.Binding{Key: choose(s, keys[:2]...)}))
		}
		s.exchanges = append(s.exchanges, x)
	}
}

// queue favours the first, so that its windows get long. It leaves out the dead letters.
func (s *script) queue() *millrace.Queue {
	return choose(s, s.queues[0], choose(s, s.queues[:len(s.queues)-1]...))
}

func (s *script) messages() []millrace.Message {
	msgs, keyed := make([]millrace.Message, choose(s, 1, 1, 1, 3, 10, 25, 25, 130)), s.IntN(3) > 0
	feature, oneIn := s.IntN(12), choose(s, 1, 5) // a batch with one feature can still be direct
	for i := range msgs {
		s.serial++
		m := &msgs[i]
		if m.Body, m.RoutingKey = fmt.Appendf(nil, "%05d", s.serial), choose(s, keys[0], keys[0], keys[1], keys[2]); keyed {
			m.Key = choose(s, keys...)
		}
		if m.ID = string(m.Body); s.IntN(oneIn) > 0 {
			continue
		}
		switch feature {
		case 0:
			m.Priority = 1
		case 1, 2:
			m.TTL = 10 * time.Second
		case 3:
			m.DeliverAt = time.Now().Add(5 * time.Second)
		case 4, 5:
			m.ID = choose(s, keys...)
		case 6:
			m.Body = append(m.Body, make([]byte, choose(s, 0, 0, 0, 100, 2000))...)
		}
	}
	return msgs
}

func (s *script) publish() {
	msgs := s.messages()
	to := choose[millrace.Destination](s, s.queue(), s.queue(), choose(s, s.topics...), choose(s, s.exchanges...))
	q, isQueue := to.(*millrace.Queue)
	hasTenants := isQueue && s.tenants > 0 && !hasSource(q) // there, their turns depend on how far it has read
	for i := range msgs {
		if hasTenants && s.IntN(20) > 0 {
			msgs[i].Tenant = fmt.Sprint("tenant", choose(s, i%s.tenants, s.IntN(s.tenants)))
		}
	}
	switch {
	case !hasTenants && s.IntN(8) == 0:
		topic := choose(s, s.topics...)
		at, err := topic.Append(s.ctx, msgs...)
		s.notef("append to %s: %v, %v", topic.Name(), at, err)
	default:
		s.notef("publish %d to %s: %v", len(msgs), to.Name(), to.Publish(s.ctx, msgs...))
	}
}

// startWorker adds a worker to a queue. Those of one queue are alike, so it does not
// matter which of them wins a message.
func (s *script) startWorker() {
	q, maxCount, limit := s.queue(), 0, 3
	if q == s.queues[1] {
		maxCount, limit = choose(s, 1, 5), 1
	}
	for _, w := range s.workers {
		if w.queue == q {
			limit--
		}
	}
	if limit > 0 {
		s.workers = append(s.workers, &scriptWorker{handlers: startHandlers(s.ctx, q, 1, maxCount, false), queue: q})
	}
}

func (w *scriptWorker) String() string {
	text := w.queue.Name()
	for _, d := range w.batch {
		text += fmt.Sprintf(" %.5s/%d", d.Body, d.Attempt)
	}
	return text
}

// rest waits until the broker is idle, and notes the calls of handlers that have begun.
func (s *script) rest() {
	synctest.Wait()
	var begun []string
	for _, w := range s.workers {
		select {
		case w.call = <-w.calls:
			begun = append(begun, w.String())
		default:
		}
	}
	slices.SortFunc(s.workers, func(a, b *scriptWorker) int { return strings.Compare(a.String(), b.String()) })
	if slices.Sort(begun); len(begun) > 0 {
		s.notef("handlers are given %q", begun)
	}
}

// handle lets some handlers return, one after another.
func (s *script) handle() {
	calm := choose(s, 8, 40, 1000)
	for range choose(s, 1, 10, 30, 150) {
		busy := slices.DeleteFunc(slices.Clone(s.workers), func(w *scriptWorker) bool { return w.batch == nil })
		if len(busy) == 0 {
			return
		}
		w, result := choose(s, busy...), error(nil)
		switch s.IntN(calm) {
		case 0:
			result = choose(s, errRefused, errRejected, errPanic)
		case 1:
			s.kept = append(s.kept, w.batch[0])
			choose(s, s.settleKept, s.publish, s.noteInfo)()
			s.rest()
		}
		s.notef("the handler of %v returns %v", w, result)
		w.result <- result
		w.batch = nil
		s.rest()
	}
}

func (s *script) stopWorkers(which func(*scriptWorker) bool) {
	s.workers = slices.DeleteFunc(s.workers, func(w *scriptWorker) bool {
		if !which(w) {
			return false
		}
		w.cancel()
		if w.batch != nil {
			w.result <- nil
		}
		<-w.done
		s.notef("stop consuming %v: %v", w, w.err)
		return true
	})
}

func (s *script) receive() {
	q := s.queue()
	d, err := q.TryReceive()
	if s.notef("receive from %s: %v", q.Name(), err); err == nil {
		s.notef("got %.5s/%d", d.Body, d.Attempt)
		s.kept = append(s.kept, d)
	}
}

// settleKept settles the last delivery that was kept, which may be stale by now.
func (s *script) settleKept() {
	if len(s.kept) == 0 {
		return
	}
	d := s.kept[len(s.kept)-1]
	s.kept = s.kept[:len(s.kept)-1]
	settle := choose(s, d.Ack, d.Ack, func() error { return d.Nack(errRefused) }, func() error { return d.Reject(errRefused) },
		func() error { return d.Release(0) })
	s.notef("settle %.5s: %v", d.Body, settle())
}

// byID calls for a job that is recent, and so may be in a window.
func (s *script) byID() {
	q := s.queue()
	for range 20 {
		id := fmt.Sprintf("%05d", s.serial-s.IntN(choose(s, 10, 200, 1000)))
		j, err := q.Lookup(s.ctx, id)
		s.notef("look up %s in %s: %v/%d, %v, %q: %v", id, q.Name(), j.State, j.Attempts, j.Finished, j.LastError, err)
		switch m := (millrace.Message{ID: id, Body: []byte(id)}); s.IntN(40) {
		case 0:
			s.notef("cancel it: %v", q.Cancel(s.ctx, id))
		case 1:
			s.notef("replace it: %v", q.Replace(s.ctx, m))
		case 2:
			s.notef("publish it again: %v", q.Publish(s.ctx, m))
		}
		s.rest()
	}
}

func (s *script) other() {
	switch q := s.queue(); s.IntN(6) {
	case 0:
		purged, err := q.Purge(s.ctx)
		s.notef("purge %s: %d, %v", q.Name(), purged, err)
	case 1:
		s.noteInfo()
	case 2:
		s.stopWorkers(func(w *scriptWorker) bool { return w.batch == nil })
		s.stopWorkers(func(w *scriptWorker) bool { return w.queue == q })
	default:
		s.stopWorkers(func(w *scriptWorker) bool { return w.batch == nil }) // they would race with the timers
		time.Sleep(choose(s, 2*time.Second, 7*time.Second, 40*time.Second))
	}
}

// hasSource reports whether q is fed from a topic. How far ahead it reads is not
// promised, so only its deliveries and its totals are compared.
func hasSource(q *millrace.Queue) bool { return kit.Must(q.Config()).Source.Topic != "" }

func (s *script) noteInfo() {
	for _, q := range s.queues {
		info := kit.Must(q.Info())
		if hasSource(q) {
			info.Ready, info.Published, info.SourceLag, info.Bytes = info.Ready+info.SourceLag, info.Published+info.SourceLag, 0, 0
		}
		s.notef("%s: %+v", q.Name(), info)
	}
	for _, t := range s.topics {
		if kit.Must(t.Config()).Compact { // or it would race with the background compaction
			kit.Check(t.Compact(s.ctx))
		}
		info := kit.Must(t.Info())
		info.Bytes = 0 // stored sizes change whenever a checkpoint happens to run
		for i := range info.Partitions {
			info.Partitions[i].Bytes = 0
		}
		s.notef("%s: %+v", t.Name(), info)
	}
	for _, x := range s.exchanges {
		s.notef("%s: %+v", x.Name(), kit.Must(x.Info()))
	}
}

func (s *script) noteContents() {
	s.noteInfo()
	var from int
	for _, q := range slices.DeleteFunc(slices.Clone(s.queues), hasSource) {
		from = len(s.transcript)
		lines := map[string][]string{} // which lane a tenant has depends on when checkpoints have run
		for m, err := range q.Browse(s.ctx) {
			kit.Check(err)
			lines[m.Tenant] = append(lines[m.Tenant],
				fmt.Sprintf("%s holds %.5s/%d, in flight %v, due %v, %v", q.Name(), m.Body, m.Attempts, m.InFlight, m.Due, m.Deaths))
		}
		for _, tenant := range slices.Sorted(maps.Keys(lines)) {
			s.transcript = append(s.transcript, lines[tenant]...)
		}
	}
	slices.Sort(s.transcript[from:]) // of the dead letters, since timers of one instant fire in any order
	for _, t := range s.topics {
		for _, key := range []string{"", keys[0]} {
			for r, err := range t.Read(s.ctx, millrace.ReadOptions{Key: key}) {
				s.notef("%s holds %.5s at %v, from %v: %v", t.Name(), r.Body, r.Position, r.Time, err)
			}
		}
	}
}
