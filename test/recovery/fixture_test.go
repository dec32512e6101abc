package recovery

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/millrace/millrace"
	. "github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

// A directory in testdata holds what the release with that format left on disk. It is
// never written again.
//
//	closed, killed    the story, as tell leaves it, and in contents.txt as describe does
//	handling          200 messages, and a kill in the handler of the 151st
//	full-*.zip        in format 1; see fullFixture
//	compacting        from format 2 on: a compaction that only the journal knows of
//	crashing          from format 2 on: two kills in a group's handler, with a limit of three attempts
//	following         from format 2 on: 300 records, and a kill in a group's handler at the 251st
//	jobs-*            from format 2 on: tenants, pauses, jobs by ID and an erasure
//	damaged           from format 2 on: a lost message that only the journal has given up
const (
	format1 = "testdata/format1"
	format2 = "testdata/format2"
)

// tell leaves the story on a machine: all in a checkpoint, or its ending in the journal alone.
func tell(t testing.TB, killed bool) *machine {
	m := newMachine(t)
	m.run(beginning)
	if end := func(b *millrace.Broker) { ending(b, m.clock) }; killed {
		m.runAndKill(t, end)
	} else {
		m.run(end)
	}
	return m
}

// copyFixture returns a directory that holds a fixture. One that is new is what write leaves.
func copyFixture(t *testing.T, format, name string, write func() *machine) string {
	fixture, dir := filepath.Join(format, name), t.TempDir()
	if IsNewFixture(fixture) {
		for file, contents := range write().files() {
			file = filepath.Join(fixture, file)
			Check(errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(contents), 0o644)))
		}
	}
	Check(os.CopyFS(dir, os.DirFS(fixture)))
	return dir
}

func TestEveryFormatOpens(t *testing.T) {
	for _, format := range []string{format1, format2} {
		for _, name := range []string{"closed", "killed"} {
			t.Run(filepath.Base(format)+" "+name, func(t *testing.T) {
				dir, repaired := copyFixture(t, format, name, func() *machine { return tell(t, name == "killed") }), t.TempDir()
				Must(millrace.Verify(t.Context(), dir, nil))
				WantEqual(t, len(Must(millrace.Repair(t.Context(), dir, repaired, nil)).Problems), 0)
				wantTheStory(t, dir, format)
				wantTheStory(t, repaired, format)
			})
		}
	}
}

// killInAHandler has a handler work through 200 messages, and is killed at the 151st.
func killInAHandler(t *testing.T) *machine {
	m := newMachine(t)
	b := Must(open(m.dir))
	q := Must(b.DeclareQueue("q", millrace.QueueConfig{}))
	Check(q.Publish(t.Context(), numbered("m", 0, 200)...))
	_ = q.Consume(t.Context(), func(_ context.Context, d *millrace.Delivery) error {
		if string(d.Body) == string(numbered("m", 150, 151)[0].Body) {
			m.boot(t, m.Kill())
			_ = b.Close() // its disk is gone
		}
		return nil
	}, millrace.ConsumeOptions{})
	return m
}

func TestEveryFormatKeepsWhatAHandlerHadDone(t *testing.T) {
	for _, format := range []string{format1, format2} {
		wantWhatTheHandlerLeft(t, copyFixture(t, format, "handling", func() *machine { return killInAHandler(t) }))
	}
}

// killWhileCompacting kills a broker that has decided what to remove, and rewritten nothing.
func killWhileCompacting(t *testing.T) *machine {
	m := newMachine(t)
	m.run(func(b *millrace.Broker) {
		Check(Must(b.DeclareTopic("t", millrace.TopicConfig{Compact: true})).Publish(background, keyed("a", "a1"), keyed("b", "b1"), keyed("a", "a2")))
	})
	var decided atomic.Bool
	m.rig.MayFail, m.rig.Tap = true, func(payload []byte) {
		entry := Must(op.Parse(payload, op.Format))
		Check(entry.Each(new(op.Op), func(o *op.Op) bool { return o.Code != op.Compact || !decided.Swap(true) }))
	}
	m.rig.Watch = func(disk *faultfs.FS) {
		if decided.Load() {
			disk.Halt()
		}
	}
	WantErr(t, Must(m.rig.Open().Topic("t")).Compact(background), millrace.ErrFailed)
	m.rig.Stop((*faultfs.FS).Kill)
	m.boot(t, m.rig.Disk)
	return m
}

func TestAJournalledCompactionIsCarriedOut(t *testing.T) {
	dir := copyFixture(t, format2, "compacting", func() *machine { return killWhileCompacting(t) })
	b := Open(t, dir, &millrace.Options{ReadOnly: true})
	WantBodies(t, Read(t, Must(b.Topic("t")), millrace.ReadOptions{}), "b1", "a2")
}

// consumeUntil runs the handler of group "g" once, and has it end the process or the call.
func consumeUntil(t *testing.T, b *millrace.Broker, end func()) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_ = Must(b.Group("g")).Consume(ctx, func(context.Context, millrace.Record) error {
		end()
		cancel()
		return errors.New("it fails")
	}, millrace.ConsumeOptions{})
}

func TestAGroupsStoredCrashesStillCount(t *testing.T) {
	b := Open(t, copyFixture(t, format2, "crashing", func() *machine {
		m := newMachine(t)
		m.run(func(b *millrace.Broker) {
			Check(Must(b.DeclareTopic("t", millrace.TopicConfig{})).Publish(background, Messages("poison")...))
			Must(b.DeclareGroup("g", millrace.GroupConfig{Topics: []string{"t"}, Retry: millrace.RetryPolicy{MaxAttempts: 3}}))
		})
		for range 2 {
			b := Must(open(m.dir))
			consumeUntil(t, b, func() { m.boot(t, m.Kill()) })
			_ = b.Close() // its disk is gone
		}
		return m
	}), nil)
	consumeUntil(t, b, func() {})
	WantBodies(t, Drain(Must(b.Queue("g.dead"))), "poison")
}

func TestAGroupKeepsWhatItsHandlerHadDone(t *testing.T) {
	b := Open(t, copyFixture(t, format2, "following", func() *machine {
		m := newMachine(t)
		b := Must(open(m.dir))
		Check(Must(b.DeclareTopic("t", millrace.TopicConfig{})).Publish(background, numbered("m", 0, 300)...))
		_ = Must(b.DeclareGroup("g", millrace.GroupConfig{Topics: []string{"t"}})).Consume(t.Context(), func(_ context.Context, r millrace.Record) error {
			if r.Offset == 250 {
				m.boot(t, m.Kill())
				_ = b.Close() // its disk is gone
			}
			return nil
		}, millrace.ConsumeOptions{})
		return m
	}), nil)
	info := Must(Must(b.Group("g")).Info())
	WantEqual(t, [2]int64{info.Lag, info.Delivered}, [2]int64{50, 251})
}

func TestAJournalledLossIsStillCounted(t *testing.T) {
	dir := copyFixture(t, format2, "damaged", func() *machine {
		m := newMachine(t)
		m.run(func(b *millrace.Broker) {
			Check(Must(b.DeclareQueue("q", millrace.QueueConfig{})).Publish(background, Messages("lost"+strings.Repeat(" ", 3000))...))
		})
		m.spoil(t, "segments/", "lost")
		m.runAndKill(t, func(b *millrace.Broker) {
			_, err := Must(b.Queue("q")).TryReceive()
			WantErr(t, err, millrace.ErrCorrupt)
		})
		return m
	})
	info := Must(Must(Open(t, dir, nil).Queue("q")).Info())
	WantEqual(t, [2]int64{info.Damaged, info.Ready}, [2]int64{1, 0})
}

func wantWhatTheHandlerLeft(t *testing.T, dir string) {
	t.Helper()
	q := Must(Open(t, dir, nil).Queue("q"))
	first := Must(q.TryReceive())
	WantEqual(t, first.Attempt, 2)
	WantBodies(t, append([]string{string(first.Body)}, Drain(q)...), bodies(numbered("m", 150, 200))...)
}

// wantContents compares a read-only broker with a format's contents.txt, and closes it.
func wantContents(t *testing.T, b *millrace.Broker, format string) {
	t.Helper()
	defer b.Close()
	got, want := strings.Split(describe(b), "\n"), strings.Split(string(Must(os.ReadFile(format+"/contents.txt"))), "\n")
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("line %d of contents.txt:\n got %s\nwant %s", i+1, got[i], want[i])
		}
	}
	WantEqual(t, len(got), len(want))
}

func wantTheStory(t *testing.T, dir, format string) {
	t.Helper()
	wantContents(t, Must(millrace.Open(dir, &millrace.Options{ReadOnly: true})), format)
	b := Open(t, dir, nil)
	d := Must(Must(b.Queue("jobs")).TryReceive())
	if !reflect.DeepEqual(d.Message, everyField) {
		t.Errorf("got %+v, want %+v", d.Message, everyField)
	}
	events := Must(b.Topic("events"))
	WantEqual(t, Must(events.AppendTo(t.Context(), 0, everyField))[0], millrace.Position{Partition: 1}) // a duplicate
	WantBodies(t, Read(t, Must(b.Topic("latest")), millrace.ReadOptions{Key: "a"}), "a2")
	Check(events.Cancel(t.Context(), "later"))
	WantBodies(t, Drain(Must(b.Queue("ordered"))), "l1")
}
