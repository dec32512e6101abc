package queues_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

var fromT = millrace.Source{Topic: "t"}

func topicT(b *millrace.Broker, cfg millrace.TopicConfig) *millrace.Topic {
	return kit.Must(b.DeclareTopic("t", cfg))
}

func TestASourceFeedsEachRecordOnce(t *testing.T) {
	eachRestart(t, func(t *testing.T, m *machine, restart func()) {
		topic, keys := topicT(m.Broker, millrace.TopicConfig{Partitions: 3}), []string{"a", "b", "c", "d"}
		for _, key := range keys {
			send(t, topic, keyed(kit.Numbered(key, 400)...)...)
		}
		declare(m.Broker, "q", config{Source: fromT, OrderByKey: true, Retry: atOnce})
		got := map[string][]string{}
		for i := range 1600 {
			if i%250 == 0 {
				kit.Must(m.queue("q").TryReceive()) // left in flight
				restart()
			}
			d := kit.Must(m.queue("q").TryReceive())
			got[d.Key] = append(got[d.Key], string(d.Body))
			kit.Check(d.Ack())
		}
		wantEmpty(t, m.queue("q"))
		for _, key := range keys {
			kit.WantBodies(t, got[key], kit.Numbered(key, 400)...)
		}
	})
}

func TestASourceIsReadOnlyAsNeeded(t *testing.T) {
	for limit, most := range map[int64]int64{0: 600, 5: 5} {
		kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
			all := kit.Numbered("m", 5000)
			publish(t, topicT(b, millrace.TopicConfig{}), all...)
			q := declare(b, "q", config{Source: fromT, MaxLength: limit, Overflow: millrace.DropOldest})
			for range 10 {
				if s := info(q); s.Ready > most || s.Ready+s.SourceLag != 5000 {
					t.Fatalf("Info = %+v", s)
				}
				pass(time.Second)
			}
			kit.WantBodies(t, kit.Drain(q), all...)
		})
	}
}

func TestASourcesStartAndFilter(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		topic := topicT(b, millrace.TopicConfig{})
		send(t, topic, message{RoutingKey: "paid.eu", Body: []byte("before")})
		cfg := config{Source: millrace.Source{Topic: "t", From: millrace.Newest(), Filter: millrace.Filter{Pattern: "paid.*"}}}
		q := declare(b, "q", cfg)
		send(t, topic, make([]message, 3000)...)
		send(t, topic, message{RoutingKey: "paid.eu", Body: []byte("after")})
		declare(b, "q", cfg) // as every start of a program does
		kit.WantBodies(t, kit.Drain(q), "after")

		result := start(func() error { return errOf(q.Receive(t.Context())) })
		send(t, topic, message{RoutingKey: "other"})
		wantBlocked(t, result)
		kit.Check(topic.AddPartitions(t.Context(), 2))
		kit.Must(topic.AppendTo(t.Context(), 1, message{RoutingKey: "paid.us"}))
		wantReturned(t, result, nil)

		kit.WantErr(t, errOf(b.DeclareQueue("q", config{})), millrace.ErrConflict)
		kit.WantErr(t, errOf(b.DeclareQueue("p", config{Source: millrace.Source{Topic: "absent"}})), millrace.ErrNotFound)
		kit.WantErr(t, topic.Delete(), millrace.ErrConflict)
	})
}

func TestABlockedReceiverIsFedOnceThereIsRoom(t *testing.T) {
	for _, cfg := range []config{{Source: fromT, MaxLength: 1}, {Source: fromT, MaxBytes: 3}} {
		kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
			publish(t, topicT(b, millrace.TopicConfig{}), "aa", "larger than the limit")
			q := declare(b, "q", cfg)
			d := take(t, q, "aa")
			result := start(func() error { return errOf(q.Receive(t.Context())) })
			wantBlocked(t, result)
			kit.Check(d.Ack())
			wantReturned(t, result, nil)
		})
	}
}

func TestAStuckKeyDoesNotStopASource(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		send(t, topicT(b, millrace.TopicConfig{}), keyed(append(kit.Numbered("a", 2000), "b")...)...)
		q := declare(b, "q", config{Source: fromT, OrderByKey: true})
		d := take(t, q, "a0")
		kit.WantBodies(t, kit.Drain(q), "b")
		kit.Check(d.Release(0))
		kit.WantBodies(t, kit.Drain(q), kit.Numbered("a", 2000)...)
	})
}

func TestPurgePassesOverTheSource(t *testing.T) {
	for _, pattern := range []string{"", "#"} {
		t.Run(fmt.Sprintf("filter %q", pattern), func(t *testing.T) {
			eachRestart(t, func(t *testing.T, m *machine, restart func()) {
				publish(t, topicT(m.Broker, millrace.TopicConfig{}), kit.Numbered("m", 2000)...)
				q := declare(m.Broker, "q", config{Source: millrace.Source{Topic: "t", Filter: millrace.Filter{Pattern: pattern}}})
				take(t, q, "m0")
				kit.WantEqual(t, kit.Must(q.Purge(t.Context())), 1999)
				restart()
				publish(t, kit.Must(m.Topic("t")), "new")
				kit.WantBodies(t, kit.Drain(m.queue("q")), "m0", "new")
			})
		})
	}
}

func TestASourceAndRetention(t *testing.T) {
	for _, keep := range []bool{false, true} {
		t.Run(fmt.Sprint("KeepUnread=", keep), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := kit.Open(t, "", &millrace.Options{InMemory: true, Logger: kit.Quiet})
				topic := topicT(b, millrace.TopicConfig{Retention: millrace.Retention{MaxAge: time.Hour, KeepUnread: keep}})
				q, old := declare(b, "q", config{Source: fromT, MaxLength: 1}), kit.Numbered("m", 10)
				publish(t, q, "in the way")
				publish(t, topic, old...)
				pass(hours(5))
				publish(t, topic, "new")
				if !keep {
					old = nil
				}
				kit.WantBodies(t, kit.Drain(q), slices.Concat([]string{"in the way"}, old, []string{"new"})...)
				kit.WantEqual(t, info(q).Missed, int64(10-len(old)))
			})
		})
	}
}

func TestARecordsTTLRunsFromWhenItWasAppended(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		topic, out := topicT(b, millrace.TopicConfig{}), declare(b, "out", config{})
		q := declare(b, "q", config{Source: fromT, TTL: time.Hour, DeadLetter: out})
		send(t, topic, message{Body: []byte("own"), TTL: time.Second}, message{Body: []byte("held")}, message{Body: []byte("the queue's")})
		pass(time.Hour - time.Minute)
		take(t, q, "held")
		kit.WantEqual(t, history(take(t, out, "own").Deaths), "q/expired/1")
		wantStats(t, q, stats{InFlight: 1, Ready: 1, Bytes: 15})
		pass(time.Minute)
		kit.WantBodies(t, kit.Drain(out), "the queue's")
	})
}

func TestASourceKeepsAKeysOrderAcrossAddedPartitions(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		topic := topicT(b, millrace.TopicConfig{Partitions: 4})
		for version := range 3 {
			for _, key := range kit.Numbered("k", 400) {
				send(t, topic, message{Key: key, Body: fmt.Append(nil, version)})
			}
			kit.Check(topic.AddPartitions(t.Context(), 2))
		}
		got := kit.Drain(declare(b, "q", config{Source: fromT}))
		kit.WantEqual(t, len(got) == 1200 && slices.IsSorted(got), true)
	})
}

func TestACompactedSourceGivesAnExpiredRecordAsATombstone(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		send(t, topicT(b, millrace.TopicConfig{Compact: true}), message{Key: "role", Body: []byte("admin")}, message{Key: "role", Body: []byte("guest"), TTL: time.Second})
		pass(time.Second)
		q := declare(b, "q", config{Source: fromT})
		take(t, q, "admin")
		kit.WantEqual(t, take(t, q, "").Tombstone, true)
	})
}

func TestAQueueTakesFromItsSourceOnceTheDiskHasRoom(t *testing.T) {
	m := newMachine(t)
	send(t, topicT(m.Broker, millrace.TopicConfig{}), message{Body: make([]byte, 1<<20)})
	m.Reopen()
	var refused atomic.Bool
	m.Disk.SetHook(func(op faultfs.Op) error {
		if op.Kind.Mutates() && filepath.Base(op.Name) == "reserve" && !refused.Swap(true) {
			return faultfs.ErrNoSpace
		}
		return nil
	})
	q := declare(m.Broker, "q", config{Source: fromT})
	kit.Eventually(t, "the record is ready", func() bool { return info(q).Ready == 1 })
	kit.WantEqual(t, refused.Load(), true)
}
