//go:build linux

package main

import (
	"fmt"
	"slices"
	"sync"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

// conditionalAppends has writers go round their own keys, and remember each one's version.
func conditionalAppends() {
	n := 64 * scaled(8000)
	for _, c := range []struct {
		level   millrace.Durability
		name    string
		writers int
	}{{millrace.Synced, "Synced", 64}, {millrace.Written, "Written", 1}} {
		for _, count := range []int{1024, 64 * scaled(1000), 64 * scaled(4000), n} { // with n, each key is new
			keys := names(count)
			run := func(write func(*millrace.Topic, millrace.Position, millrace.Message) ([]millrace.Position, error)) rate {
				s := newSite()
				defer s.remove()
				topic := s.topic(millrace.TopicConfig{IndexKeys: true, Durability: c.level})
				versions := slices.Repeat([]millrace.Position{millrace.NoRecord()}, count)
				got := timed(n, func() {
					var wg sync.WaitGroup
					for w := range c.writers {
						wg.Go(func() {
							for i := w; i < n; i += c.writers {
								versions[i%count] = kit.Must(write(topic, versions[i%count], millrace.Message{Key: keys[i%count], Body: body}))[0]
							}
						})
					}
					wg.Wait()
				})
				expect("published", kit.Must(topic.Info()).Published, int64(n))
				expect("version", kit.Must(topic.Last(ctx, keys[0])).Position, versions[0])
				return got
			}
			compare(fmt.Sprintf("%d of AppendIf round %d keys, %d at a time at %s, against Append with IndexKeys", n, count, c.writers, c.name),
				run(appendIf), run(appendAnyway), 0.5)
		}
	}
}

// manyVersions goes twice round more keys than the cache of versions holds. They are all on the disk at first.
func manyVersions() {
	n, cfg := scaled(1_000_000), millrace.TopicConfig{IndexKeys: true}
	keys := names(n)
	run := func(write func(*millrace.Topic, millrace.Position, millrace.Message) ([]millrace.Position, error)) (rounds [2]rate) {
		s := newSite()
		defer s.remove()
		fill(s.topic(cfg), n, keyed(n))
		s.reopen()
		topic := s.topic(cfg)
		for round := range rounds {
			rounds[round] = timed(n, func() {
				for i, key := range keys {
					at := kit.Must(write(topic, millrace.Position{Offset: int64(round*n + i)}, millrace.Message{Key: key, Body: body}))
					expect("offset", at[0].Offset, int64((round+1)*n+i))
				}
			})
		}
		return rounds
	}
	got, plain := run(appendIf), run(appendAnyway)
	compare("AppendIf to each of 1 M stored keys after Open, at Written, against Append with IndexKeys", got[0], plain[0], 0.5)
	compare("The second time round", got[1], plain[1], 0.5)
}

func appendIf(t *millrace.Topic, last millrace.Position, m millrace.Message) ([]millrace.Position, error) {
	return t.AppendIf(ctx, last, m)
}

func appendAnyway(t *millrace.Topic, _ millrace.Position, m millrace.Message) ([]millrace.Position, error) {
	return t.Append(ctx, m)
}

func lastRecord() {
	run := func(history int) rate {
		s, cfg, n := newSite(), millrace.TopicConfig{IndexKeys: true}, scaled(20_000)
		defer s.remove()
		total := scaled(1_000_000)
		keys := max(total/history, 1)
		fill(s.topic(cfg), total, keyed(keys))
		s.reopen()
		topic, key := s.topic(cfg), scattered((total-1)%keys)
		return timed(n, func() {
			for range n {
				expect("offset", kit.Must(topic.Last(ctx, key)).Offset, int64(total-1))
			}
		})
	}
	compare("Last of a key with 1 M records, against one with 10", run(1_000_000), run(10), 0.7)
}
