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

func TestAnOldMessageDoesNotFreeTheIDOfALaterOne(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{DedupWindow: time.Hour})
		send(t, q, message{ID: "job", TTL: 90 * time.Minute})
		pass(time.Hour)
		send(t, q, message{ID: "job", Body: []byte("later"), Priority: 1})
		kit.Check(take(t, q, "later").Ack())
		pass(45 * time.Minute)
		send(t, q, withID("job")...)
		wantEmpty(t, q)
	})
}
