//go:build linux

package main

import (
	"fmt"
	"os"
	"strconv"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

// tenfold compares the rate of some work at ten times a size with its rate at that size.
func tenfold(what string, size int, prepare func(s *site, n int) (work func())) {
	run := func(n int) rate {
		s := newSite()
		defer s.remove()
		return timed(n, prepare(s, n))
	}
	small := run(size)
	compare(what+", against a tenth as many", run(10*size), small, 0.7)
}

// compaction fills a topic with n keys, replaces two fifths of them, and returns the work of
// compacting that. Were it half, the cleaner would begin the work by itself.
func (s *site) compaction(n int) (work func()) {
	topic, replaced := s.topic(millrace.TopicConfig{Compact: true}), n*2/5
	fill(topic, n, keyed(n))
	kit.Check(topic.Compact(ctx))
	fill(topic, replaced, keyed(n))
	expect("compacted too soon", kit.Must(topic.Info()).Compacted, 0)
	return func() {
		kit.Check(topic.Compact(ctx))
		expect("compacted", kit.Must(topic.Info()).Compacted, int64(replaced))
	}
}

func tenfoldCompaction() { tenfold("Compacting 3 M keys", scaled(300_000), (*site).compaction) }

func tenfoldDeletes() {
	tenfold("Deleting 10,000 bound queues", scaled(1000), func(s *site, n int) func() {
		exchange := kit.Must(s.DeclareExchange("orders", millrace.ExchangeConfig{}))
		queues := make([]*millrace.Queue, n)
		for i := range queues {
			queues[i] = kit.Must(s.DeclareQueue(strconv.Itoa(i), millrace.QueueConfig{}))
			kit.Check(exchange.Bind(queues[i], millrace.Binding{Key: strconv.Itoa(i)}))
		}
		return func() {
			for _, q := range queues {
				kit.Check(q.Delete())
			}
			expect("queues left", len(kit.Must(s.Queues())), 0)
		}
	})
}

func indexedBackup() {
	n := scaled(1_000_000)
	run := func(cfg millrace.TopicConfig, history int) rate {
		s, to := newSite(), kit.Must(os.MkdirTemp(*parent, ""))
		defer s.remove()
		fill(s.topic(cfg), n, keyed(n/history))
		s.reopen()
		var got rate
		for range 3 { // the best counts, since memory that a virtual machine has left idle is slow at first
			kit.Check(os.RemoveAll(to))
			got = max(got, timed(n, func() { kit.Check(s.Backup(ctx, to, nil)) }))
		}
		copied := &site{dir: to}
		copied.open()
		defer copied.remove()
		expect("records of one key in the copy", count(kit.Must(copied.Topic("events")), scattered(0)), (n-1)/(n/history)+1)
		return got
	}
	for _, history := range []int{10, 1, n / 10} {
		compare(fmt.Sprintf("Backup with IndexKeys and %d keys, against without", n/history),
			run(millrace.TopicConfig{IndexKeys: true}, history), run(millrace.TopicConfig{}, history), 0.5)
	}
}

// count returns how many records of a key a topic has.
func count(topic *millrace.Topic, key string) (n int) {
	for _, err := range topic.Read(ctx, millrace.ReadOptions{Key: key}) {
		kit.Check(err)
		n++
	}
	return n
}
