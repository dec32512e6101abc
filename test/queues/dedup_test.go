package queues_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

func withID(ids ...string) (msgs []message) {
	for _, id := range ids {
		msgs = append(msgs, message{ID: id, Key: id[:1], Body: []byte(id)})
	}
	return msgs
}

func TestAnIDIsFreeOnceItsMessageIsRemovedUnhandled(t *testing.T) {
	for name, remove := range map[string]func(*testing.T, *machine, *millrace.Queue){
		"cancelled": func(t *testing.T, m *machine, q *millrace.Queue) {
			send(t, q, message{ID: "job", DeliverAt: m.after(time.Minute)})
			kit.Check(q.Cancel(t.Context(), "job"))
		},
		"expired": func(t *testing.T, m *machine, q *millrace.Queue) {
			send(t, q, message{ID: "job", TTL: time.Minute})
			m.Clock.Advance(time.Minute)
		},
		"expired in a backoff": func(t *testing.T, m *machine, q *millrace.Queue) {
			send(t, q, message{ID: "job", TTL: time.Minute})
			kit.Check(take(t, q, "").Release(time.Hour))
			m.Clock.Advance(time.Minute)
		},
		"pushed out": func(t *testing.T, _ *machine, q *millrace.Queue) {
			send(t, q, message{ID: "job"}, message{Body: []byte("1")}, message{Body: []byte("2")})
			kit.WantBodies(t, kit.Drain(q), "1", "2")
		},
		"withdrawn": func(t *testing.T, _ *machine, q *millrace.Queue) {
			ctx, cancel := context.WithCancel(t.Context())
			asked := make(chan error)
			go func() { _, err := millrace.Request(ctx, q, message{ID: "job"}); asked <- err }()
			kit.Eventually(t, "it is stored", func() bool { return info(q).Ready == 1 })
			cancel()
			kit.WantErr(t, <-asked, context.Canceled)
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachRestart(t, func(t *testing.T, m *machine, restart func()) {
				q := declare(m.Broker, "q", config{DedupWindow: time.Hour, MaxLength: 2, Overflow: millrace.DropOldest, Durability: millrace.Written})
				send(t, q, withID("acked", "rejected")...)
				kit.Check(errors.Join(take(t, q, "acked").Ack(), take(t, q, "rejected").Reject(nil)))
				remove(t, m, q)
				wantEmpty(t, q)
				restart()
				send(t, m.queue("q"), withID("acked", "rejected", "job")...)
				kit.WantBodies(t, kit.Drain(m.queue("q")), "job")
			})
		})
	}
}

func TestACancelledRecordCanBeScheduledAgain(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		topic, later := topicT(b, millrace.TopicConfig{DedupWindow: time.Hour}), message{ID: "job", Body: []byte("job"), DeliverAt: time.Now().Add(time.Minute)}
		send(t, topic, later)
		kit.Check(topic.Cancel(t.Context(), "job"))
		send(t, topic, later, later)
		pass(time.Minute)
		kit.WantBodies(t, kit.Read(t, topic, millrace.ReadOptions{}), "job")
	})
}

func TestPurgeFreesTheIDsOfWhatItRemovesAndNoOthers(t *testing.T) {
	eachRestart(t, func(t *testing.T, m *machine, restart func()) {
		q := declare(m.Broker, "q", config{DedupWindow: time.Hour, OrderByKey: true})
		waiting, unread := kit.Numbered("b", 700), kit.Numbered("u", 700)
		send(t, q, withID(append([]string{"acked", "backoff", "held"}, waiting...)...)...)
		kit.Check(errors.Join(take(t, q, "acked").Ack(), take(t, q, "backoff").Release(time.Hour)))
		held := take(t, q, "held")
		wantEmpty(t, q) // which parks those that wait
		send(t, q, append(withID(unread...), message{ID: "scheduled", DeliverAt: m.after(time.Minute)})...)

		kit.WantEqual(t, kit.Must(q.Purge(t.Context())), 1402)
		wantStats(t, q, stats{InFlight: 1, Bytes: 4})
		kit.Check(held.Ack())
		restart()
		q = m.queue("q")
		send(t, q, withID(append(append([]string{"acked", "backoff", "held", "scheduled"}, waiting...), unread...)...)...)
		kit.WantEqual(t, [2]int64{int64(len(kit.Drain(q))), info(q).Duplicates}, [2]int64{1402, 2})
	})
}

func TestAnotherMessageWithTheSameIDDoesNotFreeIt(t *testing.T) {
	for name, other := range map[string]func(*testing.T, *millrace.Broker, *millrace.Queue){
		"older": func(t *testing.T, _ *millrace.Broker, q *millrace.Queue) {
			send(t, q, message{ID: "job", TTL: 90 * time.Minute})
		},
		"scheduled earlier": func(t *testing.T, _ *millrace.Broker, q *millrace.Queue) {
			send(t, q, message{ID: "job", DeliverAt: time.Now().Add(80 * time.Minute), TTL: time.Minute})
		},
		"a dead letter": func(t *testing.T, b *millrace.Broker, q *millrace.Queue) {
			send(t, declare(b, "first", config{DeadLetter: q}), message{ID: "job", TTL: time.Hour})
		},
	} {
		t.Run(name, func(t *testing.T) {
			kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
				q := declare(b, "q", config{DedupWindow: time.Hour})
				other(t, b, q)
				pass(time.Hour)
				send(t, q, message{ID: "job", Body: []byte("handled"), Priority: 1})
				kit.Check(take(t, q, "handled").Ack())
				pass(45 * time.Minute)
				kit.Must(q.Purge(t.Context()))
				send(t, q, withID("job")...)
				wantEmpty(t, q)
			})
		})
	}
}

func TestAnIDIsFreedHoweverLongItsMessageWaitedElsewhere(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		send(t, topicT(b, millrace.TopicConfig{}), withID("fed")...)
		pass(hours(2))
		q := declare(b, "q", config{DedupWindow: time.Hour, Source: fromT})
		send(t, q, message{ID: "scheduled", DeliverAt: time.Now().Add(time.Minute)})
		pass(2 * time.Minute)
		kit.WantEqual(t, kit.Must(q.Purge(t.Context())), 2)
		send(t, q, withID("fed", "scheduled")...)
		kit.WantBodies(t, kit.Drain(q), "fed", "scheduled")
	})
}

func TestPurgesAtTheSameTimeEachCountTheirOwn(t *testing.T) {
	q := declare(newMachine(t).Broker, "q", config{DedupWindow: time.Hour})
	send(t, q, withID(kit.Numbered("m", 5000)...)...)
	other := make(chan int64)
	go func() { other <- kit.Must(q.Purge(t.Context())) }()
	kit.WantEqual(t, kit.Must(q.Purge(t.Context()))+<-other, 5000)
}
