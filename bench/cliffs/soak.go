//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

// soak runs a mixed load at Synced, and compares the peaks of its last quarter with
// those of its second, by when every limit of retention has been reached.
func soak() {
	b := kit.Must(millrace.Open(*parent, nil))
	ctx, stop := context.WithTimeout(ctx, *soakFor)
	defer stop()
	var wg sync.WaitGroup
	events := startLoad(ctx, b, &wg)

	var peaks [4][4]int64
	for start := time.Now(); ctx.Err() == nil; time.Sleep(250 * time.Millisecond) {
		quarter := &peaks[min(int(4*time.Since(start) / *soakFor), 3)]
		for i, v := range []int64{status("VmRSS") >> 20, kit.Must(b.Info()).DiskBytes >> 20, int64(runtime.NumGoroutine()), int64(openFiles())} {
			quarter[i] = max(quarter[i], v)
		}
	}
	wg.Wait()
	published := kit.Must(events.Info()).Published
	for i, name := range []string{"resident MiB", "disk MiB", "goroutines", "open files"} {
		report(fmt.Sprintf("%v, %d messages: peak %s in each quarter", *soakFor, published, name),
			fmt.Sprint(peaks[0][i], peaks[1][i], peaks[2][i], peaks[3][i]), "flat", peaks[3][i] <= peaks[1][i]*11/10+4)
	}
	kit.Check(b.Close())
}

func startLoad(ctx context.Context, b *millrace.Broker, wg *sync.WaitGroup) *millrace.Topic {
	window := *soakFor / 20
	events := kit.Must(b.DeclareTopic("events", millrace.TopicConfig{
		Partitions: 8, Compression: millrace.Snappy, IndexKeys: true, Retention: millrace.Retention{MaxAge: window, MaxBytes: 256 << 20},
	}))
	state := kit.Must(b.DeclareTopic("state", millrace.TopicConfig{Compact: true}))
	dead := kit.Must(b.DeclareQueue("dead", millrace.QueueConfig{TTL: window}))
	jobs := kit.Must(b.DeclareQueue("jobs", millrace.QueueConfig{
		OrderByKey: true, DedupWindow: window, TTL: window, DeadLetter: dead,
		Retry: millrace.RetryPolicy{MaxAttempts: 3, MinBackoff: 10 * time.Millisecond},
	}))
	all := kit.Must(b.DeclareExchange("all", millrace.ExchangeConfig{Kind: millrace.FanoutExchange}))
	for _, to := range []millrace.Destination{events, state, jobs} {
		kit.Check(all.Bind(to, millrace.Binding{}))
	}
	group, table := kit.Must(b.DeclareGroup("latest", millrace.GroupConfig{Topics: []string{"events"}})), kit.Must(b.DeclareTable("latest"))

	wg.Go(func() {
		noise, failure := make([]byte, 2000), errors.New("no luck")
		kit.Must(rand.NewChaCha8([32]byte{}).Read(noise))
		wg.Go(func() {
			kit.Check(jobs.Consume(ctx, func(context.Context, *millrace.Delivery) error {
				return map[bool]error{true: failure}[rand.N(10) == 0]
			}, millrace.ConsumeOptions{Workers: 4}))
		})
		for sent := 0; ctx.Err() == nil; sent += 100 {
			fill(all, 100, func(i int) millrace.Message {
				m := millrace.Message{ID: scattered(sent + i), Key: scattered(rand.N(20_000)), Body: noise[rand.N(1000):][:20+rand.N(400)]}
				if i == 0 {
					m.DeliverAt = time.Now().Add(rand.N(window))
				}
				return m
			})
			time.Sleep(10 * time.Millisecond)
		}
	})
	wg.Go(func() {
		kit.Check(group.ConsumeBatch(ctx, func(ctx context.Context, records []millrace.Record) error {
			return b.Update(ctx, func(tx *millrace.Tx) (err error) {
				for _, r := range records {
					err = errors.Join(err, tx.Put(table, r.Key, []byte(r.ID)), tx.CommitOffset(r))
				}
				return err
			})
		}, millrace.BatchOptions{ConsumeOptions: millrace.ConsumeOptions{Workers: 2}}))
	})
	return events
}
