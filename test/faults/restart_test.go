package faults

import (
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

func eachRestart(t *testing.T, test func(t *testing.T, m *machine, restart func())) {
	for name, restart := range restarts {
		t.Run(name, func(t *testing.T) {
			m := started(t, millrace.Options{})
			test(t, m, func() { restart(m) })
		})
	}
}

func TestGroupIsNeverAheadOfItsLog(t *testing.T) {
	m := started(t, millrace.Options{Durability: millrace.Written})
	m.Disk.SetFragile(func(name string) bool { return !strings.Contains(name, "MANIFEST") })
	declare := func() (*millrace.Topic, *millrace.ConsumerGroup) {
		return m.topic("events", millrace.TopicConfig{}), kit.Must(m.DeclareGroup("readers", millrace.GroupConfig{Topics: []string{"events"}}))
	}
	losses := 0
	for round := range 40 {
		topic, group := declare()
		member := kit.Must(group.Join())
		var end int64
		for i := range 20 {
			end = kit.Must(topic.Append(t.Context(), batch(i, 1, 1000)...))[0].Offset + 1
			kit.Check(member.Commit(t.Context(), kit.Must(member.Poll(t.Context(), 100))...))
			if i == round {
				kit.Check(m.Sync(t.Context()))
			}
		}
		m.Crash((*faultfs.FS).PowerLoss)
		topic, group = declare()
		next, committed := kit.Must(topic.Info()).Partitions[0].Next, kit.Must(group.Info()).Partitions[0].Committed
		if committed > next || committed < next-1 {
			t.Fatalf("the group has committed %d of a log that ends at %d", committed, next)
		}
		if next < end {
			losses++
		}
	}
	if losses == 0 {
		t.Error("no power loss took a record")
	}
}

func TestEmptiedTopicKeepsItsOffsets(t *testing.T) {
	eachRestart(t, func(t *testing.T, m *machine, restart func()) {
		cfg := millrace.TopicConfig{Retention: millrace.Retention{MaxAge: time.Hour}}
		for end := int64(200); end <= 600; end += 200 {
			topic := m.topic("events", cfg)
			kit.WantEqual(t, kit.Must(topic.Append(t.Context(), batch(0, 200, 1000)...))[0].Offset, end-200)
			restart() // which moves the records to a segment file
			m.Clock.Advance(2 * time.Hour)
			kit.WantBodies(t, kit.Read(t, m.topic("events", cfg), millrace.ReadOptions{}))
			kit.Eventually(t, "the segment files are gone", func() bool { return len(kit.Must(m.Disk.List(m.Dir+"/segments"))) == 0 })
			restart()
			kit.WantEqual(t, kit.Must(m.topic("events", cfg).Info()).Partitions[0], millrace.PartitionInfo{First: end, Next: end})
		}
	})
}

var awkwardNames = []string{"a/b", `a\b`, "..", ".", "a", "A", "a ", "CON", "nul.txt", "заказы", "é", "e\u0301", strings.Repeat("x", 255)}

func TestNamesComeBack(t *testing.T) {
	eachRestart(t, func(t *testing.T, m *machine, restart func()) {
		for _, name := range awkwardNames {
			m.publish(m.queue(name, millrace.QueueConfig{}), "queue "+name)
			m.publish(m.topic(name, millrace.TopicConfig{}), "topic "+name)
			kit.Must(m.DeclareGroup(name, millrace.GroupConfig{Topics: []string{name}}))
			exchange, table := kit.Must(m.DeclareExchange(name, millrace.ExchangeConfig{})), kit.Must(m.DeclareTable(name))
			kit.Check(exchange.Bind(kit.Must(m.Queue(name)), millrace.Binding{}))
			kit.Check(m.Update(t.Context(), func(tx *millrace.Tx) error { return tx.Put(table, "name", []byte(name)) }))
		}
		restart()
		restart() // from a checkpoint, where the first may have been from the journal
		for _, name := range awkwardNames {
			m.publish(kit.Must(m.Exchange(name)), "routed")
			kit.WantBodies(t, kit.Drain(kit.Must(m.Queue(name))), "queue "+name, "routed")
			kit.WantBodies(t, kit.Read(t, kit.Must(m.Topic(name)), millrace.ReadOptions{}), "topic "+name)
			kit.WantBodies(t, kit.Must(kit.Must(m.Group(name)).Config()).Topics, name)
			kit.WantEqual(t, string(kit.Must(kit.Must(m.Table(name)).Get("name"))), name)
		}
	})
}
