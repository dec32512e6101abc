package faults

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

// A workload is one way to fill a disk, and to empty it again.
type workload struct {
	name  string
	add   func(*machine, []millrace.Message) error
	empty func(*machine) (removed int)
}

const fanOut = 8

var workloads = []workload{
	{"queue", toJobs(nil), ackJobs},
	{"purge", toJobs(nil), func(m *machine) int { return int(kit.Must(jobs(m).Purge(m.T.Context()))) }},
	{"dedup", toJobs(func(_ *machine, msg *millrace.Message) { msg.ID = msg.Key }), afterHours(ackJobs)},
	{"timers", toJobs(func(m *machine, msg *millrace.Message) {
		msg.DeliverAt = m.Now().Add(time.Hour)
	}), afterHours(ackJobs)},
	{"retries", toJobs(nil), func(m *machine) int {
		settleAll(jobs(m), func(d *millrace.Delivery) error { return d.Nack(nil) })
		return afterHours(ackJobs)(m)
	}},
	{"dead letters", toJobs(nil), untilEmpty(func(m *machine) int {
		settleAll(jobs(m), func(d *millrace.Delivery) error { return d.Reject(nil) })
		return settleAll(kit.Must(jobs(m).Dead()), (*millrace.Delivery).Ack)
	})},
	{"a tenth rejected", toJobs(nil), func(m *machine) (acked int) {
		seen := 0
		untilEmpty(func(m *machine) int { // with nobody consuming the dead letters
			return settleAll(jobs(m), func(d *millrace.Delivery) error {
				if seen++; seen%10 == 0 {
					return d.Reject(nil)
				}
				acked++
				return d.Ack()
			})
		})(m)
		return acked + settleAll(kit.Must(jobs(m).Dead()), (*millrace.Delivery).Ack)
	}},
	{"one key", toJobs(func(_ *machine, msg *millrace.Message) { msg.Key = "stuck" }), func(m *machine) int {
		first := kit.Must(jobs(m).TryReceive())
		kit.WantEqual(m.T, ackJobs(m), 0) // which sets all the others aside
		kit.Check(first.Ack())
		return 1 + ackJobs(m)
	}},
	{"fan-out", addToAll, func(m *machine) (removed int) {
		for _, name := range kit.Numbered("copy", fanOut) {
			removed += settleAll(kit.Must(m.Queue(name)), (*millrace.Delivery).Ack)
		}
		return removed / fanOut
	}},
	{"topic", func(m *machine, msgs []millrace.Message) error { return events(m).Publish(m.T.Context(), msgs...) }, commitEvents},
	{"table", addRows, deleteRows},
}

// batch returns messages that do not compress, and whose bodies can be checked.
func batch(first, count, size int) []millrace.Message {
	msgs := make([]millrace.Message, count)
	for i := range msgs {
		msgs[i] = millrace.Message{Key: fmt.Sprintf("%09d", first+i), Body: noise(uint64(first+i), size)}
	}
	return msgs
}

func noise(seed uint64, size int) []byte {
	body, random := binary.BigEndian.AppendUint64(make([]byte, 0, size+8), seed), rand.NewPCG(seed, 0)
	for len(body) < size {
		body = binary.BigEndian.AppendUint64(body, random.Uint64())
	}
	return body
}

func checkNoise(body []byte) {
	if string(body) != string(noise(binary.BigEndian.Uint64(body), len(body))) {
		panic("a body has changed")
	}
}

func jobs(m *machine) *millrace.Queue {
	return m.queue("jobs", millrace.QueueConfig{
		OrderByKey: true, DedupWindow: time.Hour, Retry: millrace.RetryPolicy{MinBackoff: time.Hour, MaxBackoff: time.Hour},
	})
}

func toJobs(adjust func(*machine, *millrace.Message)) func(*machine, []millrace.Message) error {
	return func(m *machine, msgs []millrace.Message) error {
		for i := 0; i < len(msgs) && adjust != nil; i++ {
			adjust(m, &msgs[i])
		}
		return jobs(m).Publish(m.T.Context(), msgs...)
	}
}

// settleAll settles messages until none is ready.
func settleAll(q *millrace.Queue, settle func(*millrace.Delivery) error) (settled int) {
	for ; ; settled++ {
		d, err := q.TryReceive()
		if errors.Is(err, millrace.ErrEmpty) {
			return settled
		}
		kit.Check(err)
		checkNoise(d.Body)
		kit.Check(settle(d))
	}
}

func ackJobs(m *machine) int { return settleAll(jobs(m), (*millrace.Delivery).Ack) }

func afterHours(empty func(*machine) int) func(*machine) int {
	return func(m *machine) int {
		m.Clock.Advance(2 * time.Hour)
		return untilEmpty(empty)(m)
	}
}

// untilEmpty repeats a pass, since a broker with no room moves messages a few at a time.
func untilEmpty(pass func(*machine) int) func(*machine) int {
	return func(m *machine) (removed int) {
		for left := int64(-1); left != 0; {
			kit.Eventually(m.T, "the queue shrinks", func() bool {
				before := left
				removed += pass(m)
				left = kit.Must(jobs(m).Stats()).Bytes
				return left != before
			})
		}
		return removed
	}
}

func addToAll(m *machine, msgs []millrace.Message) error {
	all := kit.Must(m.DeclareExchange("all", millrace.ExchangeConfig{Kind: millrace.FanoutExchange}))
	for _, name := range kit.Numbered("copy", fanOut) {
		kit.Check(all.Bind(m.queue(name, millrace.QueueConfig{}), millrace.Binding{}))
	}
	return all.Publish(m.T.Context(), msgs...)
}

func events(m *machine) *millrace.Topic {
	return m.topic("events", millrace.TopicConfig{Partitions: 4, Retention: millrace.Retention{DropRead: true}})
}

func commitEvents(m *machine) (committed int) {
	group := kit.Must(m.DeclareGroup("readers", millrace.GroupConfig{Topics: []string{"events"}}))
	member := kit.Must(group.Join())
	defer member.Close()
	for kit.Must(group.Lag()) > 0 {
		records := kit.Must(member.Poll(m.T.Context(), 100))
		for _, r := range records {
			checkNoise(r.Body)
		}
		kit.Check(member.Commit(m.T.Context(), records...))
		committed += len(records)
	}
	return committed
}

func addRows(m *machine, msgs []millrace.Message) error {
	table := kit.Must(m.DeclareTable("rows"))
	return m.Update(m.T.Context(), func(tx *millrace.Tx) (err error) {
		for _, msg := range msgs {
			err = errors.Join(err, tx.Put(table, msg.Key, msg.Body))
		}
		return err
	})
}

func deleteRows(m *machine) (deleted int) {
	table := kit.Must(m.Table("rows"))
	for row, err := range table.Scan(m.T.Context(), millrace.Range{}) {
		kit.Check(err)
		checkNoise(row.Value)
		kit.Check(m.Update(m.T.Context(), func(tx *millrace.Tx) error { return tx.Delete(table, row.Key) }))
		deleted++
	}
	return deleted
}
