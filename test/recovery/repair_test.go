package recovery

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace"
	. "github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

func (m *machine) openCopy(t *testing.T) *millrace.Broker { return Open(t, m.copyDir, nil) }

func TestRepairNamesTheOffsetsAndTimesOfALostFile(t *testing.T) {
	m, began := newMachine(t), time.Now()
	m.run(func(b *millrace.Broker) {
		Check(Must(b.DeclareTopic("m", millrace.TopicConfig{})).Publish(background, numbered("m", 0, 100)...))
	})
	const name = "segments/0000000000000002.seg"
	held := int64(strings.Count(m.files()[name], "m-0"))
	first := int64(strings.Count(m.files()["segments/0000000000000001.seg"], "m-0"))
	Check(m.Remove(m.path(name)))

	report := m.repair(t)
	WantEqual(t, len(report.Problems), 1)
	p := report.Problems[0]
	WantEqual(t, p, millrace.Problem{
		Kind: "topic", Name: "m", File: filepath.FromSlash(name), Detail: "the file is missing",
		Lost: held, First: first, End: first + held, After: p.After, Before: p.Before,
	})
	if p.After.Before(began) || p.Before.Before(p.After) {
		t.Errorf("lost between %v and %v", p.After, p.Before)
	}
	WantEqual(t, report.Messages, 100-held)
	WantEqual(t, Must(Must(m.openCopy(t).Topic("m")).Append(background, Messages("next")...))[0].Offset, 100)
}

func TestAKeyGoesOnWhenTheMessageWithItsTurnIsLost(t *testing.T) {
	m, big := newMachine(t), strings.Repeat(" ", 3000)
	m.run(func(b *millrace.Broker) {
		q := Must(b.DeclareQueue("q", millrace.QueueConfig{OrderByKey: true}))
		Check(q.Publish(background, keyed("k", "first"+big), keyed("k", "second"), keyed("k", "third"), keyed("l", "other")))
		taken := Must(q.ReceiveBatch(background, 2))
		Check(errors.Join(taken[0].Release(time.Hour), taken[1].Ack()))
		m.clock.Advance(2 * time.Hour)
		WantEqual(t, Must(q.Stats()).Ready, 3)
	})
	m.spoil(t, "segments/", "first")
	lost, exact := m.repair(t).Lost()
	WantEqual(t, fmt.Sprint(lost, exact), "1 true")
	WantBodies(t, Drain(Must(m.openCopy(t).Queue("q"))), "second", "third")
}

func TestALostMessageCanBePublishedAgainUnderItsID(t *testing.T) {
	m, message := newMachine(t), millrace.Message{ID: "1", Body: []byte("payment" + strings.Repeat(" ", 3000))}
	m.run(func(b *millrace.Broker) {
		Check(Must(b.DeclareQueue("q", millrace.QueueConfig{DedupWindow: time.Hour})).Publish(background, message))
	})
	m.spoil(t, "segments/", "payment")
	m.repair(t)
	q := Must(m.openCopy(t).Queue("q"))
	WantEqual(t, Must(q.Info()).Damaged, 1)
	Check(q.Publish(background, message))
	WantBodies(t, Drain(q), string(message.Body))
}

func TestRepairNeedsNoneOfPebblesBookkeeping(t *testing.T) {
	for _, prefix := range []string{"state/MANIFEST", "state/marker", "state.seq", "FORMAT"} {
		m := tellUntil(t, (*machine).tablesAreWhole)
		for name := range m.files() {
			if strings.HasPrefix(name, prefix) {
				Check(m.Remove(m.path(name)))
			}
		}
		report := m.repair(t)
		if lost, exact := report.Lost(); lost > 0 || !exact || len(report.Problems) == 0 {
			t.Fatalf("without %s: %v", prefix, report.Problems)
		}
		wantTheStory(t, m.copyDir, format2)
	}
}

// tables lists the checkpoint's tables, the latest last.
func (m *machine) tables() []string {
	return slices.DeleteFunc(m.Files(m.path("state")), func(name string) bool { return !strings.HasSuffix(name, ".sst") })
}

// tellUntil tells the story until the kill leaves the tables as wanted. How far Pebble
// has got with merging them is a matter of timing.
func tellUntil(t *testing.T, wanted func(*machine) bool) *machine {
	for range 50 {
		if m := tell(t, true); wanted(m) {
			return m
		}
	}
	t.Fatal("the tables were never as the test needs them")
	return nil
}

// tablesAreWhole reports whether each ends with Pebble's magic number. Only the MANIFEST
// tells a table that was being written from one that has been cut short.
func (m *machine) tablesAreWhole() bool {
	return !slices.ContainsFunc(m.tables(), func(name string) bool {
		return !strings.HasSuffix(string(Must(vfs.ReadFile(m.FS, name))), "\xf0\x9f\xaa\xb3")
	})
}

// beginningIsApart reports whether the latest table holds no declaration.
func (m *machine) beginningIsApart() bool {
	tables := m.tables()
	return m.tablesAreWhole() && len(tables) > 1 && Must(m.Stat(tables[len(tables)-1])).Size < 1200
}

func TestRepairKeepsTheMessagesOfLostDeclarations(t *testing.T) {
	m := tellUntil(t, (*machine).beginningIsApart)
	tables := m.tables()
	for _, name := range tables[:len(tables)-1] {
		Check(m.Remove(name))
	}
	m.repair(t)
	b := m.openCopy(t)
	WantBodies(t, Read(t, Must(b.Topic("recovered-2")), millrace.ReadOptions{}), bodies(numbered("plain", 0, 45))...)
	WantEqual(t, Must(Must(b.Queue("fed")).Config()).Source.Topic, "")
	WantBodies(t, Drain(Must(b.Queue("ordered"))), "l1")
	m.clock.Step(untilAllIsDue) // the backoff of k1 is kept
	WantBodies(t, Drain(Must(b.Queue("ordered"))), "k1", "k2", "k3")
}

func TestDamageToATableOfRowsIsNamedByItsKeys(t *testing.T) {
	m := newMachine(t)
	m.run(beginning)
	m.run(func(b *millrace.Broker) {
		var pairs []string
		for i := range 2000 {
			pairs = append(pairs, fmt.Sprintf("row %04d", i), fmt.Sprint(uint64(i)*0x9E3779B97F4A7C15))
		}
		put(b, "big", pairs...)
	})
	m.runAndKill(t, func(b *millrace.Broker) { ending(b, m.clock) })
	want := Must(m.cloneAndConsume(t))
	for name, contents := range m.files() {
		if strings.HasSuffix(name, ".sst") && len(contents) > 20<<10 {
			Check(m.FlipByte(m.path(name), int64(len(contents)/2)))
		}
	}
	report := m.repair(t)
	got := Must(m.consumeAt(m.copyDir))
	missing := without(want, got)
	if len(missing) == 0 || len(missing) > 200 || len(without(got, want)) > 0 {
		t.Fatalf("%d lines are missing, and %q added", len(missing), without(got, want))
	}
	var first, last int
	Must(fmt.Sscanf(missing[0], `table big: "row %d`, &first))
	Must(fmt.Sscanf(missing[len(missing)-1], `table big: "row %d`, &last))
	named := fmt.Sprintf(`table "big": rows from "row %04d" to "row %04d"`, first-1, last+1)
	if !slices.ContainsFunc(report.Problems, func(p millrace.Problem) bool { return strings.HasPrefix(p.String(), named) }) {
		t.Fatalf("%v does not say %s", report.Problems, named)
	}
}

func TestABackupOfADamagedBrokerSaysSo(t *testing.T) {
	m := tell(t, false)
	m.spoil(t, "segments/", "plain-010")
	m.run(func(b *millrace.Broker) { WantErr(t, b.Backup(background, m.copyDir, nil), millrace.ErrCorrupt) })
	_, told := readAll(Must(m.openCopy(t).Topic("plain")), millrace.ReadOptions{})
	WantEqual(t, told, 1)
}

// At each operation on the copy in turn, the power fails, or only that operation does.
func TestAnInterruptedCopyNeverOpensAsIfWhole(t *testing.T) {
	copiers := map[string]func(m *machine) error{
		"Backup": func(m *machine) error {
			b := Must(open(m.dir))
			defer b.Close()
			return b.Backup(background, m.copyDir, nil)
		},
		"Repair": func(m *machine) error {
			_, err := millrace.Repair(background, m.dir, m.copyDir, nil)
			return err
		},
	}
	for name, makeCopy := range copiers {
		for _, powerFails := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " powerFails=", powerFails), func(t *testing.T) {
				t.Parallel()
				m := tell(t, false)
				whole, chosen := m.Clone(), sampler(6)
				for n, reached := 0, true; reached; n++ {
					if !chosen() {
						continue
					}
					m.boot(t, whole.Clone())
					stop := m.failChange(n, powerFails)
					err := makeCopy(m)
					if reached = stop(); !reached {
						Check(err)
					}
					m.boot(t, m.PowerLoss())
					b, refused := millrace.Open(m.copyDir, &millrace.Options{ReadOnly: true})
					if refused == nil {
						wantContents(t, b, format2)
					} else if err == nil {
						t.Fatalf("change %d: the copy was confirmed, but %v", n, refused)
					} else if len(m.Files(m.copyDir)) > 1 { // more than the lock
						WantErr(t, refused, millrace.ErrInvalid)
					}
				}
			})
		}
	}
}

// failChange fails the nth change to the copy, and with forGood every operation after
// it. Stop ends that, and reports whether there were so many.
func (m *machine) failChange(n int, forGood bool) (stop func() (reached bool)) {
	var changes atomic.Int64
	m.SetHook(func(op faultfs.Op) error {
		reads := []faultfs.Kind{faultfs.OpRead, faultfs.OpStat, faultfs.OpList, faultfs.OpOpen}
		if strings.HasPrefix(op.Name, m.copyDir) && !slices.Contains(reads, op.Kind) && changes.Add(1) == int64(n)+1 ||
			forGood && changes.Load() > int64(n) {
			return faultfs.ErrIO
		}
		return nil
	})
	return func() bool {
		m.SetHook(nil)
		return changes.Load() > int64(n)
	}
}

func TestVerifyAndRepairRefuseWhatIsNotAClosedBroker(t *testing.T) {
	live, other, missing := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "missing")
	Open(t, live, nil)
	Check(os.WriteFile(filepath.Join(other, "notes.txt"), nil, 0o600))
	for dir, want := range map[string]error{live: millrace.ErrLocked, other: millrace.ErrInvalid, missing: millrace.ErrNotFound, "": millrace.ErrInvalid} {
		_, err := millrace.Verify(t.Context(), dir, nil)
		WantErr(t, err, want)
		_, err = millrace.Repair(t.Context(), dir, missing+"2", nil)
		WantErr(t, err, want)
	}
	WantEqual(t, len(Must(os.ReadDir(filepath.Dir(missing)))), 0)
}

func TestLongWorkReportsProgressAndCanBeCancelled(t *testing.T) {
	m := tell(t, true)
	var last millrace.Progress
	Must(millrace.Verify(t.Context(), m.dir, func(p millrace.Progress) {
		if p.Step == last.Step && p.Done < last.Done || p.Total > 0 && p.Done > p.Total {
			t.Errorf("%+v after %+v", p, last)
		}
		last = p
	}))
	if last.Done == 0 || last.Done != last.Total {
		t.Errorf("it ends at %+v", last)
	}
	ctx, cancel := context.WithCancel(t.Context())
	_, err := millrace.Repair(ctx, m.dir, m.copyDir, func(p millrace.Progress) {
		if p.Step == "copying messages" {
			cancel()
		}
	})
	WantErr(t, err, context.Canceled)
	_, err = open(m.copyDir)
	WantErr(t, err, millrace.ErrInvalid)
}
