package recovery

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	. "github.com/millrace/millrace/internal/kit"
)

// The story uses every feature that leaves something on the disk. Nothing in it
// falls due before 2100, so a directory that holds it reads the same on any day.

const (
	century       = 100 * 365 * 24 * time.Hour
	untilAllIsDue = century / 5 * 4 // and nothing has expired
)

var (
	background = context.Background()
	farOff     = time.Date(2100, 1, 2, 3, 4, 5, 6, time.UTC)

	everyField = millrace.Message{
		Key: "\xff\x00key", RoutingKey: "eu.order", Body: []byte("every field \xfe"), Headers: map[string]string{"a": "1", "b": ""},
		ID: "id-1", Time: time.Date(1969, 7, 20, 20, 17, 0, 1, time.FixedZone("CDT", -5*3600)),
		DeliverAt: time.Unix(1, 0).UTC(), TTL: century, Priority: 7, CorrelationID: "c-1", ReplyTo: "replies",
	}
	codecs = []string{millrace.NoCompression: "plain", millrace.Snappy: "snappy", millrace.LZ4: "lz4", millrace.Gzip: "gzip"}
)

// numbered returns messages whose bodies are a name, a number and padding.
func numbered(name string, from, to int) (msgs []millrace.Message) {
	for i := from; i < to; i++ {
		msgs = append(msgs, millrace.Message{Body: fmt.Appendf(nil, "%s-%03d%s", name, i, strings.Repeat(" ", 60))})
	}
	return msgs
}

func keyed(key, body string) millrace.Message { return millrace.Message{Key: key, Body: []byte(body)} }

func put(b *millrace.Broker, table string, pairs ...string) {
	t := Must(b.DeclareTable(table))
	Check(b.Update(background, func(tx *millrace.Tx) (err error) {
		for i := 0; i < len(pairs); i += 2 {
			err = errors.Join(err, tx.Put(t, pairs[i], []byte(pairs[i+1])))
		}
		return err
	}))
}

// beginning fills segment files, and compacts one topic.
func beginning(b *millrace.Broker) {
	for codec, name := range codecs {
		t := Must(b.DeclareTopic(name, millrace.TopicConfig{Compression: millrace.Compression(codec)}))
		Check(t.Publish(background, numbered(name, 0, 40)...))
	}
	jobs := Must(b.DeclareQueue("jobs", millrace.QueueConfig{
		Retry:      millrace.RetryPolicy{MaxAttempts: 5, MinBackoff: -1},
		AckTimeout: time.Hour, TTL: century, MaxLength: 1000, MaxBytes: 1 << 20, Overflow: millrace.WaitForRoom,
	}))
	Check(jobs.Publish(background, numbered("job", 0, 60)...))
	latest := Must(b.DeclareTopic("latest", millrace.TopicConfig{Compact: true, TombstoneAge: century, IndexKeys: true}))
	Check(latest.Publish(background, keyed("a", "a1"), keyed("b", "b1"), keyed("a", "a2"), millrace.Message{Key: "b", Tombstone: true}))
	Check(latest.Compact(background))
	put(b, "prices", "apple", "1", "pear", "2", "\x00\xff", "")
}

// ending makes every kind of journal entry, and no checkpoint.
func ending(b *millrace.Broker, clock *host.Clock) {
	endingOfQueues(b, clock)
	endingOfTopics(b)
	endingOfRoutes(b)
	put(b, "cleared", "row", "gone")
	prices, cleared := Must(b.Table("prices")), Must(b.Table("cleared"))
	Check(b.Update(background, func(tx *millrace.Tx) error {
		return errors.Join(tx.Clear(cleared), tx.Delete(prices, "apple"), tx.Put(prices, "plum", []byte("3")))
	}))
}

func endingOfQueues(b *millrace.Broker, clock *host.Clock) {
	jobs := Must(b.Queue("jobs"))
	taken := Must(jobs.ReceiveBatch(background, 4))
	Check(errors.Join(taken[1].Ack(), taken[2].Reject(errors.New("no such user")), taken[3].Ack(), taken[0].Nack(nil)))
	Check(jobs.Publish(background, everyField, millrace.Message{ID: "later", Body: []byte("scheduled job"), DeliverAt: farOff}))

	ordered := Must(b.DeclareQueue("ordered", millrace.QueueConfig{OrderByKey: true, Compression: millrace.LZ4, Durability: millrace.Synced}))
	Check(ordered.Publish(background, keyed("k", "k1"), keyed("k", "k2"), keyed("k", "k3"), keyed("l", "l1")))
	taken = Must(ordered.ReceiveBatch(background, 2))
	Check(errors.Join(taken[0].Nack(millrace.RetryAfter(century/4*3, errors.New("busy"))), taken[1].Release(0)))

	brief := Must(b.DeclareQueue("brief", millrace.QueueConfig{DedupWindow: time.Minute}))
	Check(brief.Publish(background, millrace.Message{ID: "forgotten", Body: []byte("purged")}))
	clock.Advance(2 * time.Minute)
	Must(brief.Purge(background))
	Must(brief.Stats()) // waits for what is due
	Check(Must(b.DeclareQueue("deleted", millrace.QueueConfig{})).Delete())
}

func endingOfTopics(b *millrace.Broker) {
	Check(Must(b.Topic("plain")).Publish(background, numbered("plain", 40, 45)...))
	events := Must(b.DeclareTopic("events", millrace.TopicConfig{
		DedupWindow: century, Retention: millrace.Retention{MaxAge: century, MaxBytes: 1 << 20, KeepUnread: true, DropRead: true},
	}))
	audit := Must(b.DeclareGroup("audit", millrace.GroupConfig{
		Topics: []string{"events"}, Filter: millrace.Filter{Pattern: "#"}, DeadLetter: Must(b.Queue("jobs")),
	}))
	Check(events.Publish(background, keyed("x", "read"), keyed("x", "unread")))
	member := Must(audit.Join())
	Check(errors.Join(member.Commit(background, Must(member.Poll(background, 1))...), member.Close()))
	Check(events.AddPartitions(background, 1))
	Must(events.AppendTo(background, 1, everyField))
	Check(events.Publish(background, millrace.Message{ID: "later", Body: []byte("scheduled event"), DeliverAt: farOff}))
	fed := Must(b.DeclareQueue("fed", millrace.QueueConfig{
		Source: millrace.Source{Topic: "latest", From: millrace.AtOffset(3), Filter: millrace.Filter{Headers: map[string]string{"a": "1"}}},
	}))
	Must(fed.Info()) // waits until it has caught up with its source
}

func endingOfRoutes(b *millrace.Broker) {
	jobs, events := Must(b.Queue("jobs")), Must(b.Topic("events"))
	fanout := Must(b.DeclareExchange("fanout", millrace.ExchangeConfig{Kind: millrace.FanoutExchange}))
	direct := Must(b.DeclareExchange("direct", millrace.ExchangeConfig{DropUnroutable: true}))
	topic := Must(b.DeclareExchange("topic", millrace.ExchangeConfig{Kind: millrace.TopicExchange, Alternate: direct}))
	headers := Must(b.DeclareExchange("headers", millrace.ExchangeConfig{Kind: millrace.HeadersExchange}))
	Check(errors.Join(
		fanout.Bind(topic, millrace.Binding{}),
		topic.Bind(events, millrace.Binding{Key: "eu.*"}),
		direct.Bind(jobs, millrace.Binding{Key: "kept"}),
		direct.Bind(jobs, millrace.Binding{Key: "removed"}),
		direct.Unbind(jobs, millrace.Binding{Key: "removed"}),
		headers.Bind(jobs, millrace.Binding{Headers: map[string]string{"a": "1", "b": "2"}, MatchAny: true}),
		direct.Publish(background, millrace.Message{RoutingKey: "nowhere"}),
	))
}

// consume takes all that b holds, as a line for each message and row. It returns
// the errors that it met on the way too.
func consume(b *millrace.Broker, clock *host.Clock) (lines []string, problems error) {
	line := func(err error, format string, args ...any) bool {
		if problems = errors.Join(problems, err); err == nil {
			lines = append(lines, fmt.Sprintf(format, args...))
		}
		return err == nil
	}
	topics, err1 := b.Topics()
	queues, err2 := b.Queues()
	tables, err3 := b.Tables()
	problems = errors.Join(err1, err2, err3)
	for _, t := range topics {
		for r, err := range t.Read(background, millrace.ReadOptions{}) {
			line(err, "topic %s %d/%d: %s", t.Name(), r.Partition, r.Offset, r.Body)
		}
		for m, err := range t.Scheduled(background) {
			line(err, "topic %s, later: %s", t.Name(), m.Body)
		}
	}
	for _, t := range tables {
		for row, err := range t.Scan(background, millrace.Range{}) {
			line(err, "table %s: %q=%s", t.Name(), row.Key, row.Value)
		}
	}
	drain := func(q *millrace.Queue) {
		for {
			d, err := q.TryReceive()
			if errors.Is(err, millrace.ErrEmpty) {
				return
			} else if err == nil {
				line(d.Ack(), "queue %s: %s", q.Name(), d.Body)
			} else if line(err, ""); !errors.Is(err, millrace.ErrCorrupt) || b.Err() != nil {
				return
			}
		}
	}
	defer clock.Step(-untilAllIsDue)
	for _, step := range []time.Duration{0, untilAllIsDue} {
		clock.Step(step)
		for _, q := range queues {
			drain(q)
		}
	}
	return lines, problems
}
