package connect_test

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/internal/connecttest"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

// pusher is a Prefetcher's far side. It keeps a window of messages unacked, and counts the
// connections that closed with some.
type pusher struct {
	mu                  sync.Mutex
	msgs                []millrace.Message
	acked, read, pushed int
	window              int // zero while deliveries are stopped
	returns             int
}

func (p *pusher) put(msgs []millrace.Message) { p.msgs = append(p.msgs, msgs...) }

func (p *pusher) Open(context.Context, []byte) (connect.Reader, error) { return p, nil }

func (p *pusher) push() { p.pushed = max(p.pushed, min(p.acked+p.window, len(p.msgs))) }

func (p *pusher) take(max int) connect.Batch {
	from, to := p.read, min(p.read+max, p.pushed)
	p.read = to
	return connect.Batch{Messages: p.msgs[from:to], Ack: func(context.Context) error {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.acked = to
		p.push()
		return nil
	}}
}

func (p *pusher) Read(ctx context.Context, max int) (connect.Batch, error) {
	for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
		p.mu.Lock()
		p.window = max
		p.push()
		batch := p.take((max + 2) / 3)
		p.mu.Unlock()
		if len(batch.Messages) > 0 {
			return batch, nil
		}
	}
	return connect.Batch{}, ctx.Err()
}

func (p *pusher) Drain(context.Context) (connect.Batch, error) {
	p.window = 0
	return p.take(len(p.msgs)), nil
}

func (p *pusher) Close() error {
	if p.pushed > p.acked {
		p.returns++
	}
	p.read, p.pushed, p.window = p.acked, p.acked, 0
	return nil
}

func TestPrefetcherThroughAFullDestination(t *testing.T) {
	var p pusher
	connecttest.FullDestination(t, &p, p.put)
	kit.WantEqual(t, p.returns, 0)
}

// Runs end at random moments, and consumers take a random few in between.
func TestPrefetcherNeverGivesAMessageBack(t *testing.T) {
	for seed, cfg := range []millrace.QueueConfig{
		{MaxLength: 7}, {MaxLength: 7, Overflow: millrace.WaitForRoom}, {MaxBytes: 20}, {MaxBytes: 20, Overflow: millrace.WaitForRoom}, {},
	} {
		kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
			random, q := rand.New(rand.NewPCG(uint64(seed), 0)), kit.Must(b.DeclareQueue("q", cfg))
			msgs, want := numbered(200, 1)
			p := &pusher{msgs: msgs}
			var got []string
			for run := 0; len(got) < len(want) && run < 1000; run++ {
				stop := ingest(t, b, p, q)
				for range random.IntN(6) {
					time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
					if d, err := q.TryReceive(); err == nil {
						kit.Check(d.Ack())
						got = append(got, string(d.Body))
					}
				}
				kit.Check(stop())
				if cfg.MaxLength > 0 && p.acked > len(got)+2*int(cfg.MaxLength) {
					t.Fatalf("seed %d: %d were taken, and only %d consumed", seed, p.acked, len(got))
				}
			}
			kit.WantBodies(t, got, want...)
			kit.WantEqual(t, p.returns, 0)
		})
	}
}

func TestPrefetcherTakesNothingForAFullQueue(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q, p := kit.Must(b.DeclareQueue("q", millrace.QueueConfig{MaxLength: 1})), &pusher{msgs: kit.Messages("b")}
		kit.Check(q.Publish(t.Context(), kit.Messages("a")...))
		stop := ingest(t, b, p, q)
		time.Sleep(time.Minute)
		kit.Check(stop())
		kit.WantEqual(t, p.acked+p.returns, 0)
	})
}

func TestPrefetcherHoldsMoreThanOneTransactionTakes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := kit.Open(t, "", &millrace.Options{InMemory: true, MaxMessageBytes: 1000, MaxBatchBytes: 1000})
		q := kit.Must(b.DeclareQueue("q", millrace.QueueConfig{MaxBytes: 1000}))
		p := &pusher{msgs: kit.Messages(slices.Repeat([]string{strings.Repeat("x", 600)}, 10)...)}
		stop := ingest(t, b, p, q)
		time.Sleep(time.Minute)
		kit.Check(stop())
		kit.WantEqual(t, p.acked, 10)
	})
}

func TestPrefetcherHoldsAMessageOverTheBrokersLimit(t *testing.T) {
	dir, long := t.TempDir(), strings.Repeat("x", 2000)
	p := &pusher{msgs: kit.Messages("a", long, "b")}
	b := kit.Open(t, dir, &millrace.Options{MaxMessageBytes: 1000})
	q := kit.Must(b.DeclareQueue("q", millrace.QueueConfig{}))
	for range 3 {
		kit.WantErr(t, connect.Ingest(t.Context(), b, "in", p, q, connect.Options{}), millrace.ErrTooLarge)
	}
	kit.Check(b.Close())
	kit.WantEqual(t, p.returns, 0)

	b = kit.Open(t, dir, nil)
	q = kit.Must(b.Queue("q"))
	stop := ingest(t, b, p, q)
	connecttest.Eventually(t, "the held messages", func() bool { return kit.Must(q.Stats()).Ready == 3 })
	kit.Check(stop())
	kit.WantBodies(t, kit.Drain(q), "a", long, "b")
}

// Nothing can be held on a full disk, so the first run gives messages back. The rest take none.
func TestPrefetcherThroughAFullDisk(t *testing.T) {
	dir := t.TempDir()
	msgs, want := large(3000)
	p := &pusher{msgs: msgs}
	var log connecttest.Log
	for run := range 26 {
		b := kit.Open(t, dir, &millrace.Options{MaxDiskBytes: 8 << 20, Logger: quiet})
		q, full := kit.Must(b.DeclareQueue("q", millrace.QueueConfig{})), log.Count("MaxDiskBytes")
		stop := connecttest.Run(t, func(ctx context.Context) error {
			return connect.Ingest(ctx, b, "in", p, q, connect.Options{MaxCount: 90, MaxBackoff: 5 * time.Millisecond, Logger: log.Logger()})
		})
		connecttest.Eventually(t, "the disk to fill", func() bool { return log.Count("MaxDiskBytes") > full })
		for got := []string(nil); run == 25 && len(got) < len(want); {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			d := kit.Must(q.Receive(ctx))
			cancel()
			if kit.Check(d.Ack()); !slices.Contains(got, d.Key) {
				kit.WantEqual(t, d.Key, want[len(got)])
				got = append(got, d.Key)
			}
		}
		stop()
		kit.Check(b.Close())
	}
	if t.Logf("%d runs gave messages back", p.returns); p.returns > 10 {
		t.Fail()
	}
}

// large returns n numbered messages of 4 KiB, and their keys.
func large(n int) ([]millrace.Message, []string) {
	msgs, keys := numbered(n, n)
	for i := range msgs {
		msgs[i].Body = bytes.Repeat([]byte("x"), 4096)
	}
	return msgs, keys
}

// The disk has room to spare, but not for all that one run would take.
func TestPrefetcherWithAWindowLargerThanTheDisk(t *testing.T) {
	msgs, _ := large(3000)
	dir, p := t.TempDir(), &pusher{msgs: msgs}
	var log connecttest.Log
	for range 25 {
		b := kit.Open(t, dir, &millrace.Options{MaxDiskBytes: 8 << 20, Logger: quiet})
		q, full := kit.Must(b.DeclareQueue("q", millrace.QueueConfig{MaxBytes: 10_000})), log.Count("full")
		stop := connecttest.Run(t, func(ctx context.Context) error {
			return connect.Ingest(ctx, b, "in", p, q, connect.Options{MaxBackoff: 5 * time.Millisecond, Logger: log.Logger()})
		})
		connecttest.Eventually(t, "the queue to fill", func() bool { return log.Count("full") > full })
		stop()
		kit.Check(b.Close())
	}
	if t.Logf("%d runs gave messages back", p.returns); p.returns > 10 {
		t.Fail()
	}
}

func TestBatchWithAPositionLargerThanTheDisk(t *testing.T) {
	b := kit.Open(t, t.TempDir(), &millrace.Options{MaxDiskBytes: 8 << 20, Logger: quiet})
	q := kit.Must(b.DeclareQueue("q", millrace.QueueConfig{}))
	msgs, want := large(1000)
	defer connecttest.Run(t, func(ctx context.Context) error {
		return connect.Ingest(ctx, b, "in", &feed{msgs: msgs}, q, connect.Options{MaxBackoff: 5 * time.Millisecond, Logger: quiet})
	})()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for _, key := range want {
		d := kit.Must(q.Receive(ctx))
		kit.Check(d.Ack())
		kit.WantEqual(t, d.Key, key)
	}
}

func TestWrittenDestinationIsFlushedBeforeTheAck(t *testing.T) {
	for _, acking := range []bool{false, true} {
		dir, disk := filepath.Join(t.TempDir(), "data"), faultfs.New(1)
		t.Cleanup(host.Mount(dir, host.Host{FS: disk}))
		opts := &millrace.Options{Durability: millrace.Written, Logger: quiet}
		b := kit.Must(millrace.Open(dir, opts))
		calls, lost := 0, make(chan *faultfs.FS, 1)
		f := &feed{msgs: kit.Messages("a", "b"), acking: acking, fault: func() error {
			if calls++; calls == 3 { // after Open and Read
				lost <- disk.DropUnsynced()
			}
			return nil
		}}
		stop := ingest(t, b, f, kit.Must(b.DeclareQueue("q", millrace.QueueConfig{})))
		after := <-lost
		_ = errors.Join(stop(), b.Close()) // they have met the dead disk
		t.Cleanup(host.Mount(dir, host.Host{FS: after}))
		kit.WantBodies(t, kit.Drain(kit.Must(kit.Open(t, dir, opts).Queue("q"))), "a", "b")
	}
}
