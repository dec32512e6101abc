package recovery

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/millrace/millrace"
	. "github.com/millrace/millrace/internal/kit"
)

// The fixtures were written by the release that had format 1, and are what its users
// have on disk. They are never written again.
//
//	closed, killed    the story, as tell leaves it
//	handling          200 messages, and a kill in the handler of the 151st
//	full-*.zip        see fullFixture
const fixtures = "testdata/format1"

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

func TestFormat1StillOpens(t *testing.T) {
	for _, name := range []string{"closed", "killed"} {
		t.Run(name, func(t *testing.T) {
			dir, repaired := t.TempDir(), t.TempDir()
			Check(os.CopyFS(dir, os.DirFS(filepath.Join(fixtures, name))))
			Must(millrace.Verify(t.Context(), dir, nil))
			WantEqual(t, len(Must(millrace.Repair(t.Context(), dir, repaired, nil)).Problems), 0)
			wantTheStory(t, dir)
			wantTheStory(t, repaired)
		})
	}
}

func TestFormat1KeepsWhatAHandlerHadDone(t *testing.T) {
	dir := t.TempDir()
	Check(os.CopyFS(dir, os.DirFS(filepath.Join(fixtures, "handling"))))
	wantWhatTheHandlerLeft(t, dir)
}

func wantWhatTheHandlerLeft(t *testing.T, dir string) {
	t.Helper()
	q := Must(Open(t, dir, nil).Queue("q"))
	first := Must(q.TryReceive())
	WantEqual(t, first.Attempt, 2)
	WantBodies(t, append([]string{string(first.Body)}, Drain(q)...), bodies(numbered("m", 150, 200))...)
}

// wantContents compares a read-only broker with contents.txt, and closes it.
func wantContents(t *testing.T, b *millrace.Broker) {
	t.Helper()
	defer b.Close()
	got, want := strings.Split(describe(b), "\n"), strings.Split(string(Must(os.ReadFile(fixtures+"/contents.txt"))), "\n")
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("line %d of contents.txt:\n got %s\nwant %s", i+1, got[i], want[i])
		}
	}
	WantEqual(t, len(got), len(want))
}

func wantTheStory(t *testing.T, dir string) {
	t.Helper()
	wantContents(t, Must(millrace.Open(dir, &millrace.Options{ReadOnly: true})))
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

// set prints the exported fields of a struct that are not zero, so that adding a
// field to the API leaves the description as it is.
func set(v reflect.Value) (s string) {
	for field, value := range v.Fields() {
		if !field.IsExported() || value.IsZero() {
			continue
		}
		if to, ok := value.Interface().(millrace.Destination); ok {
			s += fmt.Sprintf(" %s=%s", field.Name, to.Name())
		} else if value.Kind() == reflect.Struct {
			s += set(value)
		} else {
			s += fmt.Sprintf(" %s=%v", field.Name, value)
		}
	}
	return s
}

// describe lists all that b holds, and takes nothing.
func describe(b *millrace.Broker) string {
	out := new(strings.Builder)
	for _, t := range Must(b.Topics()) {
		info := Must(t.Info())
		info.Bytes, info.Partitions = 0, nil // they depend on the compressor
		fmt.Fprintf(out, "topic %s:%s;%s\n", t.Name(), set(reflect.ValueOf(Must(t.Config()))), set(reflect.ValueOf(info)))
		for r, err := range t.Read(background, millrace.ReadOptions{}) {
			fmt.Fprintf(out, "  %d/%d %s\n", r.Partition, r.Offset, summary(Must(r, err).Message))
		}
		for m, err := range t.Scheduled(background) {
			fmt.Fprintf(out, "  at %v %s\n", m.Due.UTC(), summary(Must(m, err).Message))
		}
	}
	for _, q := range Must(b.Queues()) {
		fmt.Fprintf(out, "queue %s:%s;%s\n", q.Name(), set(reflect.ValueOf(Must(q.Config()))), set(reflect.ValueOf(Must(q.Info()))))
		for m, err := range q.Browse(background) {
			fmt.Fprintf(out, "  %s attempts=%d delayed=%v\n", summary(Must(m, err).Message), m.Attempts, !m.Due.IsZero())
			for _, death := range m.Deaths {
				fmt.Fprintf(out, "    died:%s\n", set(reflect.ValueOf(death)))
			}
		}
	}
	for _, g := range Must(b.Groups()) {
		fmt.Fprintf(out, "group %s:%s\n", g.Name(), set(reflect.ValueOf(Must(g.Config()))))
		for _, p := range Must(g.Info()).Partitions {
			fmt.Fprintf(out, " %s\n", set(reflect.ValueOf(p)))
		}
	}
	for _, e := range Must(b.Exchanges()) {
		fmt.Fprintf(out, "exchange %s:%s;%s\n", e.Name(), set(reflect.ValueOf(Must(e.Config()))), set(reflect.ValueOf(Must(e.Info()))))
		for _, route := range Must(e.Routes()) {
			fmt.Fprintf(out, " %s\n", set(reflect.ValueOf(route)))
		}
	}
	for _, t := range Must(b.Tables()) {
		fmt.Fprintf(out, "table %s:\n", t.Name())
		for row, err := range t.Scan(background, millrace.Range{}) {
			fmt.Fprintf(out, "  %q=%q\n", Must(row, err).Key, row.Value)
		}
	}
	return out.String()
}

func summary(m millrace.Message) string {
	s := fmt.Sprintf("%q", strings.TrimSpace(string(m.Body)))
	if m.Key != "" {
		s += fmt.Sprintf(" key=%q", m.Key)
	}
	if m.Tombstone {
		s += " tombstone"
	}
	return s
}
