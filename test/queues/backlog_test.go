package queues_test

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

// Handlers that work through a backlog take a shorter way than other receivers. These
// tests hold that way to the same promises.

// job is a message of a backlog, as a test expects it to be.
type job struct {
	number, attempts int
	priority         uint8
	expires          time.Time
}

// handling is a handler that waits to be told its result.
type handling struct {
	job
	*millrace.Delivery
	result chan error
}

// backlog is a queue with handlers, beside what it should hold.
type backlog struct {
	*testing.T
	*rand.Rand
	broker  *millrace.Broker
	q       *millrace.Queue
	workers int
	started chan *handling

	ready                                []job
	running                              []*handling
	ended                                *millrace.Delivery
	published, delivered, acked, expired int
}

// next removes the job that is to be handed out next.
func (b *backlog) next() job {
	next := slices.MinFunc(b.ready, func(x, y job) int { return cmp.Or(cmp.Compare(y.priority, x.priority), x.number-y.number) })
	b.ready = slices.DeleteFunc(b.ready, func(j job) bool { return j == next })
	next.attempts++
	b.delivered++
	return next
}

// settleDown checks that each free worker has been given the right message.
func (b *backlog) settleDown() {
	synctest.Wait()
	b.expired += len(b.ready)
	b.ready = slices.DeleteFunc(b.ready, func(j job) bool { return !j.expires.IsZero() && !j.expires.After(time.Now()) })
	b.expired -= len(b.ready)
	var started []*handling
	for len(b.started) > 0 {
		started = append(started, <-b.started)
	}
	kit.WantEqual(b, len(started), min(b.workers-len(b.running), len(b.ready)))
	for range started {
		want := b.next()
		i := slices.IndexFunc(started, func(h *handling) bool { return string(h.Body) == strconv.Itoa(want.number) })
		if i < 0 || started[i].Attempt != want.attempts {
			b.Fatalf("no handler has %+v; one has %s, attempt %d", want, started[0].Body, started[0].Attempt)
		}
		started[i].job, b.running = want, append(b.running, started[i])
	}
}

func (b *backlog) publish(count int, priority uint8, ttl time.Duration) {
	msgs := make([]message, count)
	for i := range msgs {
		j := job{number: b.published, priority: priority}
		if ttl != 0 {
			j.expires = time.Now().Add(ttl)
		}
		msgs[i], b.ready = message{Body: []byte(strconv.Itoa(j.number)), Priority: priority, TTL: ttl}, append(b.ready, j)
		b.published++
	}
	send(b, b.q, msgs...)
}

// finish ends a handler, in one of the ways that one can end.
func (b *backlog) finish(way int) {
	i := b.IntN(len(b.running))
	h := b.running[i]
	b.running, b.ended = slices.Delete(b.running, i, i+1), h.Delivery
	var result error
	switch way {
	case 0:
		result, b.ready = errBoom, append(b.ready, h.job)
		b.acked--
	case 1:
		kit.Check(h.Ack())
	case 2:
		kit.Check(b.broker.Update(b.Context(), func(tx *millrace.Tx) error { return tx.Ack(h.Delivery) }))
	case 3:
		kit.Check(h.Extend(time.Second))
	}
	b.acked++
	h.result <- result
}

// disturb does one thing that must see, or come before, what the handlers have done.
func (b *backlog) disturb() {
	switch b.IntN(9) {
	case 0:
		b.publish(1+b.IntN(8), uint8(b.IntN(3)), 0)
	case 1:
		b.publish(1+b.IntN(8), 0, time.Duration(1+b.IntN(300))*time.Millisecond)
	case 2:
		time.Sleep(b.duration())
	case 3:
		got := info(b.q)
		kit.WantEqual(b, got.QueueStats, stats{Ready: int64(len(b.ready)), InFlight: int64(len(b.running)), Bytes: b.bytes(), Dropped: int64(b.expired)})
		kit.WantEqual(b, [2]int64{got.Delivered, got.Acked}, [2]int64{int64(b.delivered), int64(b.acked)})
	case 4:
		all := browse(b, b.q)
		kit.WantEqual(b, len(all), len(b.ready)+len(b.running))
		kit.WantEqual(b, len(slices.DeleteFunc(all, func(m millrace.Browsed) bool { return !m.InFlight })), len(b.running))
	case 5:
		if len(b.ready) > 0 {
			kit.Check(take(b, b.q, strconv.Itoa(b.next().number)).Ack())
			b.acked++
		}
	case 6:
		if b.ended != nil {
			kit.WantErr(b, b.ended.Nack(nil), millrace.ErrStale)
		}
	case 7:
		declare(b.broker, "q", config{AckTimeout: time.Hour + b.duration(), Retry: forEver})
	case 8:
		if b.IntN(4) == 0 {
			kit.WantEqual(b, kit.Must(b.q.Purge(b.Context())), int64(len(b.ready)))
			b.ready = nil
		}
	}
}

var forEver = millrace.RetryPolicy{MaxAttempts: -1, MinBackoff: -1}

func (b *backlog) duration() time.Duration { return time.Duration(b.IntN(600)) * time.Millisecond }

func (b *backlog) bytes() (n int64) {
	for _, j := range b.ready {
		n += int64(len(strconv.Itoa(j.number)))
	}
	for _, h := range b.running {
		n += int64(len(h.Body))
	}
	return n
}

func TestHandlersOfABacklogAgreeWithAModel(t *testing.T) {
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			kit.InBubble(t, func(t *testing.T, broker *millrace.Broker) {
				b := &backlog{T: t, Rand: rand.New(rand.NewPCG(seed, 0)), broker: broker, workers: 1 + int(seed), started: make(chan *handling, 16)}
				b.q = declare(broker, "q", config{Retry: forEver})
				consume(t, b.q, func(ctx context.Context, d *millrace.Delivery) error {
					h := &handling{Delivery: d, result: make(chan error)}
					b.started <- h
					select {
					case err := <-h.result:
						return err
					case <-ctx.Done():
						return ctx.Err()
					}
				}, options{Workers: b.workers})
				for range 4000 {
					switch {
					case len(b.running) == 0 || b.IntN(300) == 0:
						b.publish(1+b.IntN(300), 0, 0)
					case b.IntN(25) == 0:
						b.disturb()
					default:
						b.finish(b.IntN(150))
					}
					b.settleDown()
				}
			})
		})
	}
}

// killedAt has one handler copy each of 300 messages to another queue. It returns the
// directory as kill -9 would leave it in the handler of one of them.
func killedAt(t *testing.T, last int) (image string) {
	dir, image := t.TempDir(), t.TempDir()
	b := kit.Open(t, dir, &millrace.Options{Durability: millrace.Written})
	in, out := declare(b, "in", config{}), declare(b, "out", config{})
	publish(t, in, kit.Numbered("", 300)...)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	kit.Check(in.Consume(ctx, func(ctx context.Context, d *millrace.Delivery) error {
		if string(d.Body) == strconv.Itoa(last) {
			defer stop()
			return os.CopyFS(image, os.DirFS(dir))
		}
		return out.Publish(ctx, message{Body: fmt.Appendf(nil, "<%s>", d.Body)})
	}, options{}))
	return image
}

func TestAHandlersAcksAndAttemptsSurviveAKill(t *testing.T) {
	for _, last := range []int{0, 1, 15, 16, 111, 112, 113, 250} {
		image, repaired := killedAt(t, last), t.TempDir()
		kit.WantEqual(t, len(kit.Must(millrace.Repair(t.Context(), image, repaired, nil)).Problems), 0)
		for _, dir := range []string{image, repaired} {
			in := kit.Must(kit.Open(t, dir, nil).Queue("in"))
			kit.WantEqual(t, info(in).Acked, int64(last))
			kit.WantEqual(t, take(t, in, strconv.Itoa(last)).Attempt, 2)
			kit.WantEqual(t, take(t, in, strconv.Itoa(last+1)).Attempt, 1)
			kit.WantEqual(t, info(in).Ready, int64(298-last))
		}
	}
}

func TestPowerLossKeepsNoAckWithoutWhatItsHandlerPublished(t *testing.T) {
	image := killedAt(t, 50)
	name := filepath.Join(image, "staging")
	staging := kit.Must(os.ReadFile(name))
	clear(staging[bytes.Index(staging, []byte("<30>")):]) // the first pages reached the disk, and the rest did not
	kit.Check(os.WriteFile(name, staging, 0o600))

	b := kit.Open(t, image, &millrace.Options{Logger: kit.Quiet})
	left, copied := kit.Drain(kit.Must(b.Queue("in"))), kit.Drain(kit.Must(b.Queue("out")))
	for _, body := range kit.Numbered("", 300) {
		if !slices.Contains(left, body) && !slices.Contains(copied, "<"+body+">") {
			t.Fatalf("%s is in neither queue", body)
		}
	}
}
