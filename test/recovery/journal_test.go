package recovery

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace"
	. "github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

func wantProblem(t *testing.T, report millrace.Report, text string) {
	t.Helper()
	if !slices.ContainsFunc(report.Problems, func(p millrace.Problem) bool { return strings.Contains(p.String(), text) }) {
		t.Fatalf("%v does not say %q", report.Problems, text)
	}
}

// Without "two", an ack of offset 2 must not fall on "four", which nobody has seen.
func TestWhatFollowsDamageInTheJournalKeepsItsOffsets(t *testing.T) {
	m := newMachine(t)
	m.runAndKill(t, func(b *millrace.Broker) {
		q := Must(b.DeclareQueue("q", millrace.QueueConfig{}))
		put(b, "t", "row", "before")
		for _, body := range []string{"<one>", "<two>", "<three>", "<four>"} {
			Check(q.Publish(background, Messages(body)...))
		}
		Check(Must(q.ReceiveBatch(background, 3))[2].Ack())
		put(b, "t", "row", "after")
		late := Must(b.DeclareTopic("late", millrace.TopicConfig{}))
		Check(late.Publish(background, keyed("", "now"), millrace.Message{Body: []byte("scheduled"), DeliverAt: farOff}))
	})
	m.spoil(t, "", "<two>")
	_, err := open(m.dir)
	WantErr(t, err, millrace.ErrCorrupt)

	report := m.repair(t)
	lost, exact := report.Lost()
	WantEqual(t, fmt.Sprint(lost, exact), "1 false") // nothing tells what else the lost entry did
	wantProblem(t, report, "entries lost: 1,")
	wantProblem(t, report, `queue "q": 1 lost`)
	WantBodies(t, Must(m.consumeAt(m.copyDir)), "topic late 0/0: now", "topic late, later: scheduled",
		`table t: "row"=after`, "queue q: <one>", "queue q: <four>")
}

// A job keeps a sum in a table, and commits its offset along with it.
func TestATableStaysInStepWithItsOffsetsWhenACommitIsLost(t *testing.T) {
	m := newMachine(t)
	m.runAndKill(t, func(b *millrace.Broker) {
		Check(Must(b.DeclareTopic("in", millrace.TopicConfig{})).Publish(background, Messages("a", "b", "c")...))
		sums, member := Must(b.DeclareTable("sums")), Must(Must(b.DeclareGroup("job", millrace.GroupConfig{Topics: []string{"in"}})).Join())
		for i, r := range Must(member.Poll(background, 3)) {
			Check(b.Update(background, func(tx *millrace.Tx) error {
				return errors.Join(tx.Put(sums, "sum", fmt.Appendf(nil, "<after %d>", i+1)), tx.CommitOffset(r))
			}))
		}
		put(b, "other", "row", "kept")
	})
	m.spoil(t, "", "<after 2>")
	wantProblem(t, m.repair(t), "entries that build on a lost commit: 1;")
	WantBodies(t, Must(m.consumeAt(m.copyDir)), "topic in 0/0: a", "topic in 0/1: b", "topic in 0/2: c",
		`table other: "row"=kept`, `table recovered-3: "sum"=<after 3>`, `table sums: "sum"=<after 1>`)
	WantEqual(t, Must(Must(m.openCopy(t).Group("job")).Info()).Partitions[0].Committed, 1)
}

// The handler's window begins where a lost seek has put the group, so its bits say nothing of the records
// after the offset that survives.
func TestAGroupSkipsNothingWhenTheSeekBeforeItsWindowIsLost(t *testing.T) {
	m := newMachine(t)
	var killed *faultfs.FS
	m.run(func(b *millrace.Broker) {
		Check(Must(b.DeclareTopic("in", millrace.TopicConfig{})).Publish(background, Messages(Numbered("m", 40)...)...))
		g, notes := Must(b.DeclareGroup("g", millrace.GroupConfig{Topics: []string{"in"}, From: millrace.AtOffset(20)})), Must(b.DeclareTable("notes"))
		Check(b.Update(background, func(tx *millrace.Tx) error {
			return errors.Join(tx.Put(notes, "note", []byte("<again>")), tx.Seek(g, millrace.Oldest()))
		}))
		Check(b.Sync(background))
		ctx, stop := context.WithCancel(background)
		defer stop()
		Check(g.Consume(ctx, func(_ context.Context, r millrace.Record) error {
			if r.Offset == 5 {
				killed = m.Clone()
				stop()
			}
			return nil
		}, millrace.ConsumeOptions{}))
	})
	m.boot(t, killed)
	m.spoil(t, "", "<again>")
	wantProblem(t, m.repair(t), "entries lost: 1,")
	WantEqual(t, Must(Must(m.openCopy(t).Group("g")).Info()).Partitions[0].Committed, 20)
}

func TestDeletedKeysStayDeletedWhenTheEntryThatAddedPartitionsIsLost(t *testing.T) {
	m, keys := newMachine(t), Numbered("k", 20)
	m.run(func(b *millrace.Broker) {
		topic := Must(b.DeclareTopic("<topic>", millrace.TopicConfig{Compact: true, TombstoneAge: time.Nanosecond}))
		for _, key := range keys {
			Check(topic.Publish(background, keyed(key, "old")))
		}
	})
	m.runAndKill(t, func(b *millrace.Broker) {
		topic := Must(b.Topic("<topic>"))
		Check(topic.AddPartitions(background, 1))
		for _, key := range keys {
			Check(topic.Publish(background, millrace.Message{Key: key, Tombstone: true}))
		}
	})
	m.spoil(t, "journal", "<topic>")
	m.spoil(t, "staging", "<topic>")
	wantProblem(t, m.repair(t), "entries lost: 1,")
	topic := Must(m.openCopy(t).Topic("<topic>"))
	Check(topic.Compact(background))
	for _, key := range keys {
		got := Read(t, topic, millrace.ReadOptions{Key: key})
		WantEqual(t, got[len(got)-1], "")
	}
}

// In format 1 an append names no offset, so no ack after the damage can be trusted.
func TestWhatFollowsDamageInAFormat1JournalIsNeverAcked(t *testing.T) {
	m := newMachine(t)
	m.boot(t, loadFixture("killed", m.dir))
	whole := Must(m.cloneAndConsume(t))
	m.spoil(t, "", "every field")
	wantProblem(t, m.repair(t), "entries in format 1 that follow the damage")
	got := Must(m.consumeAt(m.copyDir))
	WantBodies(t, without(whole, got), `table prices: "plum"=3`, "queue jobs: every field \xfe", "queue jobs: scheduled job")
	if !slices.Contains(got, "queue brief: purged") {
		t.Errorf("a purge after the damage was applied: %q", got)
	}
}

func TestRepairFindsEntriesAfterAnyDamageToTheJournal(t *testing.T) {
	m := newMachine(t)
	m.runAndKill(t, func(b *millrace.Broker) {
		topic := Must(b.DeclareTopic("m", millrace.TopicConfig{}))
		for i := range 900 { // several laps of the staging ring, which would mend the damage
			Check(topic.Publish(background, numbered("m", i, i+1)...))
			if i%400 == 0 {
				Check(b.Sync(background))
			}
		}
	})
	whole, journal := m.Clone(), m.files()["journal.0"]
	entry := strings.Index(journal, "m-100")
	places := []int{strings.Index(journal, "m-400") + 72} // near a seal
	for at := entry - 30; at < entry+70; at += 11 {
		places = append(places, at)
	}
	for _, at := range places {
		m.boot(t, whole.Clone())
		Check(m.FlipByte(m.path("journal.0"), int64(at)))
		if report := m.repair(t); report.Messages < 899 || len(report.Problems) == 0 {
			t.Fatalf("byte %d flipped: %+v", at, report)
		}
	}
}

func TestAnOlderStateIsRefused(t *testing.T) {
	for name, end := range map[string]Successor{"closed": nil, "killed": (*faultfs.FS).Kill, "power loss": (*faultfs.FS).DropUnsynced} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			isState := func(name string) bool { return strings.HasPrefix(name, "state") } // state.seq too
			m.run(func(b *millrace.Broker) {
				Check(Must(b.DeclareTopic("m", millrace.TopicConfig{})).Publish(background, numbered("m", 0, 50)...))
			})
			older := m.files()
			m.run(func(b *millrace.Broker) { Check(Must(b.Topic("m")).Publish(background, numbered("m", 50, 200)...)) })
			if end != nil {
				Check(Must(m.rig.Open().Topic("m")).Publish(background, numbered("m", 200, 201)...))
				Check(m.rig.Sync(background))
				m.rig.Stop(end)
				m.boot(t, m.rig.Disk)
			}
			want := Must(m.cloneAndConsume(t))
			for name := range m.files() {
				if isState(name) {
					Check(m.Remove(m.path(name)))
				}
			}
			for name, contents := range older {
				if isState(name) {
					m.write(name, contents)
				}
			}

			before := m.files()
			_, err := open(m.dir)
			if WantErr(t, err, millrace.ErrCorrupt); !strings.Contains(err.Error(), "older") {
				t.Errorf("%v does not name the cause", err)
			}
			after := m.files()
			for _, files := range []map[string]string{before, after} {
				maps.DeleteFunc(files, func(name, _ string) bool { return isState(name) }) // Pebble renews its own
			}
			if !maps.Equal(before, after) {
				t.Error("the refusal changed the segments or the journal")
			}
			wantProblem(t, m.repair(t), "older")
			WantBodies(t, Must(m.consumeAt(m.copyDir)), want...)
		})
	}
}
