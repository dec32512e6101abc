package topics

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

func send(r *rig, p *millrace.Producer, bodies ...string) {
	for _, m := range kit.Messages(bodies...) {
		kit.Check(p.Send(r.ctx, m))
	}
}

// idleFlushes is the most that a broker makes of its own accord since a time.
func idleFlushes(since time.Time) int64 { return int64(time.Since(since)/(500*time.Millisecond)) + 2 }

func TestALingeringProducerSharesFlushes(t *testing.T) {
	r := onDisk(t, host.Host{}, millrace.Options{})
	p := millrace.NewProducer(r.declare(millrace.TopicConfig{}), millrace.ProducerConfig{Linger: time.Hour})
	began, before := time.Now(), kit.Must(r.Info()).Flushes
	for _, body := range numbers(0, 1000) {
		send(r, p, body)
		runtime.Gosched() // so that a flush which was asked for happens
	}
	if flushes := kit.Must(r.Info()).Flushes - before; flushes > idleFlushes(began) {
		t.Errorf("%d flushes", flushes)
	}
	kit.Check(p.Close())
	r.wantAll(numbers(0, 1000)...)
	kit.Check(p.Close())
	kit.WantErr(t, p.Send(r.ctx, millrace.Message{}), millrace.ErrClosed)
}

func TestLingerAndBatchBytesEachBringAFlush(t *testing.T) {
	for _, cfg := range []millrace.ProducerConfig{{}, {Linger: time.Millisecond}, {Linger: time.Hour, BatchBytes: 100}} {
		r := onDisk(t, host.Host{}, millrace.Options{})
		p := millrace.NewProducer(r.declare(millrace.TopicConfig{}), cfg)
		r.declareGroup(millrace.GroupConfig{})
		m, began, body := r.join(), time.Now(), strings.Repeat("x", 100)
		const rounds = 20
		for range rounds {
			send(r, p, body)
			r.wantPoll(m, body)
		}
		if rounds <= idleFlushes(began) {
			t.Errorf("%+v left its flushes to the broker", cfg)
		}
	}
}

func TestNobodySeesARecordBeforeItsFlush(t *testing.T) {
	r := onDisk(t, host.Host{}, millrace.Options{})
	topic := r.declare(millrace.TopicConfig{DedupWindow: time.Hour})
	r.declareGroup(millrace.GroupConfig{})
	stalled := make(chan struct{})
	resume := sync.OnceFunc(func() { close(stalled) })
	defer resume()
	r.Disk.SetHook(func(op faultfs.Op) error {
		if op.Kind == faultfs.OpSync && strings.Contains(op.Name, "journal") {
			<-stalled
		}
		return nil
	})
	kit.Check(millrace.NewProducer(topic, millrace.ProducerConfig{}).Send(r.ctx, withID("a")))
	m := r.join()
	r.wantIdle(m)
	r.wantAll()
	ctx, cancel := context.WithTimeout(r.ctx, 100*time.Millisecond)
	defer cancel()
	kit.WantErr(t, topic.Publish(ctx, withID("a")), context.DeadlineExceeded) // a repeat waits for the first
	resume()
	r.wantPoll(m, "a")
	r.wantAll("a")
}

func TestProducersFirstFailureSticks(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		p := millrace.NewProducer(r.declare(millrace.TopicConfig{Compact: true}), millrace.ProducerConfig{Linger: time.Hour})
		kit.Check(p.Send(r.ctx, keyed("a", "before")))
		for _, err := range []error{p.Send(r.ctx, keyed("", "no key")), p.Send(r.ctx, keyed("b", "after")), p.Flush(r.ctx), p.Close(), p.Close()} {
			kit.WantErr(t, err, millrace.ErrInvalid)
		}
		r.wantAll("before")
	})
}

func TestProducerRefusesBadArguments(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		topic := r.declare(millrace.TopicConfig{})
		for _, p := range []*millrace.Producer{
			millrace.NewProducer(nil, millrace.ProducerConfig{}),
			millrace.NewProducer((*millrace.Topic)(nil), millrace.ProducerConfig{}),
			millrace.NewProducer(topic, millrace.ProducerConfig{Linger: -1}),
			millrace.NewProducer(topic, millrace.ProducerConfig{BatchBytes: -1}),
		} {
			for _, err := range []error{p.Send(r.ctx, millrace.Message{}), p.Flush(r.ctx), p.Close()} {
				kit.WantErr(t, err, millrace.ErrInvalid)
			}
		}
	})
}

func TestWhatEachWayOfPublishingSurvives(t *testing.T) {
	kill, powerCut := (*faultfs.FS).Kill, (*faultfs.FS).DropUnsynced
	for name, tc := range map[string]struct {
		level   millrace.Durability
		publish func(*rig, *millrace.Producer)
		crash   func(*faultfs.FS) *faultfs.FS
	}{
		"Send":    {millrace.Synced, func(r *rig, p *millrace.Producer) { send(r, p, "a") }, kill},
		"Flush":   {millrace.Synced, func(r *rig, p *millrace.Producer) { send(r, p, "a"); kit.Check(p.Flush(r.ctx)) }, powerCut},
		"Written": {millrace.Written, func(r *rig, _ *millrace.Producer) { r.put(0, "a") }, kill},
		"Sync":    {millrace.Written, func(r *rig, _ *millrace.Producer) { r.put(0, "a"); kit.Check(r.Sync(r.ctx)) }, powerCut},
		"Synced":  {millrace.Synced, func(r *rig, _ *millrace.Producer) { r.put(0, "a") }, powerCut},
	} {
		t.Run(name, func(t *testing.T) {
			r := onDisk(t, small, millrace.Options{Durability: millrace.Written})
			tc.publish(r, millrace.NewProducer(r.declare(millrace.TopicConfig{Durability: tc.level}), millrace.ProducerConfig{Linger: time.Hour}))
			r.crash(tc.crash)
			r.wantAll("a")
		})
	}
}

func TestASharedProducerKeepsEachSendersOrder(t *testing.T) {
	everywhere(t, func(_ *testing.T, r *rig) {
		p := millrace.NewProducer(r.declare(millrace.TopicConfig{Partitions: 2}), millrace.ProducerConfig{Linger: time.Millisecond})
		var senders sync.WaitGroup
		for _, key := range numbers(0, 4) {
			senders.Go(func() {
				for _, body := range numbers(0, 2000) {
					kit.Check(p.Send(r.ctx, keyed(key, body)))
				}
			})
		}
		senders.Wait()
		kit.Check(p.Close())
		for _, key := range numbers(0, 4) {
			r.wantRead(millrace.ReadOptions{Key: key}, numbers(0, 2000)...)
		}
	})
}

func withID(id string) millrace.Message { return millrace.Message{ID: id, Body: []byte(id)} }

func TestADuplicateGetsItsFirstPositionWithinTheWindow(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		topic := r.declare(millrace.TopicConfig{Partitions: 2, DedupWindow: time.Hour})
		got := kit.Must(topic.AppendTo(r.ctx, 1, withID(""), withID("a"), withID("a"), withID("")))
		kit.WantEqual(t, [4]millrace.Position(got), [4]millrace.Position{at(1, 0), at(1, 1), at(1, 1), at(1, 2)})
		r.pass(59 * time.Minute)
		r.acrossRestarts(func() { kit.WantEqual(t, kit.Must(r.topic().AppendTo(r.ctx, 0, withID("a")))[0], at(1, 1)) })
		kit.WantEqual(t, r.info().Duplicates, 4)
		r.pass(time.Minute) // repeats have not prolonged the window
		r.acrossRestarts(func() { kit.WantEqual(t, kit.Must(r.topic().AppendTo(r.ctx, 0, withID("a")))[0], at(0, 0)) })

		r.declare(millrace.TopicConfig{})
		kit.WantEqual(t, kit.Must(r.topic().AppendTo(r.ctx, 0, withID("a")))[0], at(0, 1))
	})
}

func TestDedupOutlivesTheRecords(t *testing.T) {
	r := onDisk(t, host.Host{}, millrace.Options{})
	r.declare(millrace.TopicConfig{DedupWindow: 24 * time.Hour, Retention: millrace.Retention{MaxAge: time.Minute}})
	const n = 2500
	publishAll := func() {
		for first := 0; first < n; first += 500 {
			var msgs []millrace.Message
			for _, id := range numbers(first, first+500) {
				msgs = append(msgs, withID(id))
			}
			for i, p := range kit.Must(r.topic().Append(r.ctx, msgs...)) {
				kit.WantEqual(t, p, at(0, int64(first+i)))
			}
		}
	}
	publishAll()
	r.pass(time.Hour)
	r.acrossRestarts(publishAll)
	r.wantAll()
}

func TestRacingDuplicatesAreStoredOnce(t *testing.T) {
	everywhere(t, func(_ *testing.T, r *rig) {
		r.declare(millrace.TopicConfig{DedupWindow: time.Hour})
		var publishers sync.WaitGroup
		for range 4 {
			publishers.Go(func() {
				for i, id := range numbers(0, 100) {
					r.publish(withID(id))
					if next := r.info().Partitions[0].Next; next <= int64(i) {
						r.t.Errorf("the publish of %s returned when %d records could be read", id, next)
					}
				}
			})
		}
		publishers.Wait()
		r.wantAll(numbers(0, 100)...)
	})
}

func TestCompressionShrinksSinglePublishesAndCanChange(t *testing.T) {
	r := onDisk(t, host.Host{}, millrace.Options{Durability: millrace.Written})
	var want []string
	for _, codec := range []millrace.Compression{millrace.Snappy, millrace.NoCompression, millrace.LZ4, millrace.Gzip} {
		r.declare(millrace.TopicConfig{Compression: codec})
		before, raw := r.segmentBytes(), int64(0)
		for i := range 3000 {
			body := fmt.Sprintf(`{"event":"page_view","user":%d,"path":"/products/%d","agent":"Mozilla/5.0 (X11; Linux x86_64)"}`, i%977, i)
			want, raw = append(want, body), raw+int64(len(body))
			r.put(0, body)
		}
		r.reopen()
		if grew := r.segmentBytes() - before; grew <= 0 || (codec == millrace.NoCompression) != (grew > raw*45/100) {
			t.Errorf("compression %d stored %d bytes as %d", codec, raw, grew)
		}
		incompressible := noise(1, 100<<10)
		r.publish(incompressible...)
		want = append(want, string(incompressible[0].Body))
		r.reopen()
	}
	r.wantAll(want...)
}
