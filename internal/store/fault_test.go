package store_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/vfs"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

const (
	storyWrites  = 8
	storyChanges = 120
)

// states[n] is what the store holds after n writes of the story.
var states = func() []model {
	all := []model{{}}
	for seed := range uint64(storyWrites) {
		next := maps.Clone(all[seed])
		change(next, seed, storyChanges)
		all = append(all, next)
	}
	return all
}()

func small(mustExist bool) store.Options {
	return store.Options{MemoryBytes: 256 << 10, MustExist: mustExist}
}

// story makes a store, then writes, compacts and reopens it until something fails.
type story struct {
	made      bool // an Open has succeeded
	confirmed int  // writes
}

func (st *story) run(t *testing.T, fsys vfs.FS) error {
	for _, until := range []int{5, storyWrites} {
		s, err := store.Open(fsys, dir, small(st.made))
		if err != nil {
			return err
		}
		st.made = true
		if err := errors.Join(st.advance(t, s, until), s.Close()); err != nil {
			return err
		}
	}
	return nil
}

func (st *story) advance(t *testing.T, s store.Store, until int) (err error) {
	for err == nil && st.confirmed < until {
		if err = write(s, uint64(st.confirmed), storyChanges); err == nil {
			st.confirmed++
		} else if write(s, 99, 1) == nil || s.Compact("", end) == nil {
			t.Errorf("the store went on after %v", err)
		}
		if err == nil && st.confirmed == 2 {
			err = s.Compact("", end)
		}
	}
	got, readErr := contents(s)
	if readErr == nil && st.position(got) < 0 {
		t.Errorf("read a wrong state after %d writes and %v", st.confirmed, err)
	}
	return errors.Join(err, readErr)
}

// position returns how many writes got holds, or -1 unless it is all that were
// confirmed and at most one more.
func (st *story) position(got model) int {
	for n := st.confirmed; n <= min(st.confirmed+1, storyWrites); n++ {
		if maps.Equal(got, states[n]) {
			return n
		}
	}
	return -1
}

// reopen checks what fsys holds. What it finds counts as confirmed from then on.
func (st *story) reopen(t *testing.T, fsys vfs.FS, when string) {
	t.Helper()
	s, err := store.Open(fsys, dir, small(st.made))
	if err != nil {
		t.Fatalf("%s: %v", when, err)
	}
	got, err := contents(s)
	must(t, errors.Join(err, s.Close()))
	n := st.position(got)
	if n < 0 {
		t.Fatalf("%s: wrong state after %d confirmed writes", when, st.confirmed)
	}
	st.made, st.confirmed = true, n
}

// stride thins out the cases of an exhaustive test under -short.
func stride() int {
	if testing.Short() {
		return 7
	}
	return 1
}

func TestEveryOperationFails(t *testing.T) {
	for _, tc := range []struct {
		name    string
		cause   error
		strikes func(op faultfs.Op, at int) bool
	}{
		{"once", faultfs.ErrIO, func(op faultfs.Op, at int) bool { return op.Seq == at }},
		{"from then on", faultfs.ErrIO, func(op faultfs.Op, at int) bool { return op.Seq >= at }},
		{"disk full", vfs.ErrNoSpace, func(op faultfs.Op, at int) bool { return op.Seq >= at && op.Kind.Mutates() }},
	} {
		t.Run(tc.name, func(t *testing.T) {
			for at := 1; ; at += stride() {
				fsys, st := faultfs.New(uint64(at)), new(story)
				fsys.SetHook(func(op faultfs.Op) error {
					if tc.strikes(op, at) {
						return errors.Join(tc.cause, faultfs.ErrShortWrite)
					}
					return nil
				})
				err := st.run(t, fsys)
				if err != nil && (!errors.Is(err, tc.cause) || errors.Is(err, store.ErrCorrupt)) {
					t.Errorf("operation %d: got %v, want the cause alone", at, err)
				}
				when, next := fmt.Sprint("operation ", at), fsys.Kill()
				st.reopen(t, next, when)
				st.reopen(t, next.PowerLoss(), when+", then power loss")
				if fsys.Ops() < at {
					must(t, err)
					return
				}
			}
		})
	}
}

func cutPowerAt(fsys *faultfs.FS, at int) {
	fsys.SetHook(func(op faultfs.Op) error {
		if op.Seq >= at {
			fsys.Freeze()
		}
		return nil
	})
}

func TestPowerLossAtEveryOperation(t *testing.T) {
	for at := 1; ; at += stride() {
		fsys, st := faultfs.New(uint64(at)), story{}
		fsys.SetFragile(func(name string) bool { return strings.HasSuffix(name, ".seq") })
		cutPowerAt(fsys, at)
		err := st.run(t, fsys)
		again := fsys.PowerLoss()
		cutPowerAt(again, 1+at%60)
		if s, err := store.Open(again, dir, small(st.made)); err == nil {
			_ = s.Close() // fails if the power has gone
		}
		for i, next := range []*faultfs.FS{fsys.DropUnsynced(), fsys.PowerLoss(), fsys.PowerLoss(), again.PowerLoss()} {
			outcome := st
			outcome.reopen(t, next, fmt.Sprintf("operation %d, outcome %d", at, i))
		}
		if err == nil {
			return
		}
	}
}

// A compaction that is syncing the directory makes Pebble think that a Write need not.
func TestPowerLossWhileACompactionSyncsTheDirectory(t *testing.T) {
	fsys, st := faultfs.New(1), &story{made: true}
	s := open(t, fsys, dir, small(false))
	for ; st.confirmed < 2; st.confirmed++ {
		must(t, write(s, uint64(st.confirmed), storyChanges))
	}
	var tables, directories atomic.Int32
	stalled := make(chan chan struct{})
	fsys.SetHook(func(op faultfs.Op) error {
		if op.Kind == faultfs.OpSync && strings.HasSuffix(op.Name, ".sst") && tables.Add(1) <= 2 ||
			op.Kind == faultfs.OpSyncDir && directories.Add(1) == 1 {
			resume := make(chan struct{})
			stalled <- resume
			<-resume
		}
		return nil
	})
	compacted, written := make(chan error), make(chan error)
	go func() { compacted <- s.Compact("", end) }()
	compactionsTable := <-stalled
	go func() { written <- write(s, 2, storyChanges) }()
	writesTable := <-stalled
	close(compactionsTable)
	compactionsDirectory := <-stalled
	close(writesTable)
	must(t, <-written)
	st.confirmed++

	fsys.Freeze()
	close(compactionsDirectory)
	if err := errors.Join(<-compacted, s.Close()); !errors.Is(err, faultfs.ErrDead) {
		t.Errorf("the compaction ended with %v, want the power cut", err)
	}
	st.reopen(t, fsys.DropUnsynced(), "after the power cut")
}

func TestFullDiskIsLeftAloneAndStillReads(t *testing.T) {
	fsys := faultfs.New(1)
	s := open(t, fsys, dir, small(false))
	must(t, fillRows(s, 0, 100, 1000, false))
	fsys.SetCapacity(fsys.Used() + 200<<10)
	if err := fillRows(s, 100, 900, 1000, false); !errors.Is(err, vfs.ErrNoSpace) {
		t.Fatalf("Write = %v, want ErrNoSpace", err)
	}
	fsys.SetHook(func(op faultfs.Op) error {
		if op.Kind.Mutates() {
			t.Errorf("%s of %s after the failure", op.Kind, op.Name)
		}
		return nil
	})
	if got, err := contents(s); err != nil || len(got) != 100 && len(got) != 1000 {
		t.Errorf("read %d rows, %v", len(got), err)
	}
	if err := s.Compact("", end); !errors.Is(err, vfs.ErrNoSpace) {
		t.Errorf("Compact = %v, want ErrNoSpace", err)
	}
	must(t, s.Close())
}

// finished returns a disk on which the story has run to its end.
func finished(t *testing.T) *faultfs.FS {
	fsys := faultfs.New(1)
	must(t, new(story).run(t, fsys))
	return fsys
}

// rightOrCorrupt checks that a damaged store gives right data or ErrCorrupt.
func rightOrCorrupt(t *testing.T, fsys *faultfs.FS, damage string) {
	check := func(call string, right bool, err error) {
		if err == nil && !right || err != nil && !errors.Is(err, store.ErrCorrupt) {
			t.Fatalf("%s: %s is wrong, with error %v", damage, call, err)
		}
	}
	before, want := files(t, fsys), states[storyWrites]
	s, err := store.Open(fsys, dir, small(true))
	if err != nil {
		check("Open", false, err)
		// Damage inside a table may come to light after a new MANIFEST is written.
		if !strings.Contains(damage, ".sst flipped") && !maps.Equal(before, files(t, fsys)) {
			t.Fatalf("%s: a refused Open changed files", damage)
		}
		return
	}
	defer func() { must(t, s.Close()) }()
	for range 2 {
		got, err := contents(s)
		check("Scan", maps.Equal(got, want), err)
		for key, value := range got { // even a Scan that fails visits only what is right
			wantValue, found := want[key]
			check("a visit", found && value == wantValue, nil)
		}
		for _, key := range slices.Sorted(maps.Keys(states[4]))[:40] {
			value, found, err := s.Get(key)
			wantValue, wantFound := want[key]
			check("Get", string(value) == wantValue && found == wantFound, err)
		}
		check("Write", true, write(s, 0, 0))
		check("Compact", true, s.Compact("", end))
	}
}

func TestDamageToEachFile(t *testing.T) {
	healthy := finished(t)
	for name, data := range files(t, healthy) {
		damaged := healthy.Clone()
		must(t, damaged.Remove(name))
		rightOrCorrupt(t, damaged, name+" deleted")

		// Footers and tails get every byte, and the rest a sample.
		for at := len(data) - 1; at >= 0; at -= stride() {
			if at < len(data)-60 && at%(len(data)/40+1) != 0 {
				continue
			}
			for _, mask := range []byte{0x06, 0x80} {
				damaged = healthy.Clone()
				must(t, damaged.FlipBits(name, int64(at), mask))
				rightOrCorrupt(t, damaged, fmt.Sprintf("%s flipped at %d", name, at))
			}
			damaged = healthy.Clone()
			must(t, vfs.WriteFile(damaged, name, []byte(data[:at])))
			rightOrCorrupt(t, damaged, fmt.Sprintf("%s cut at %d", name, at))
		}
	}
}

func TestOlderCopyIsRefused(t *testing.T) {
	fsys := finished(t)
	older := fsys.Clone()
	s := open(t, fsys, dir, small(true))
	must(t, errors.Join(write(s, 0, 1), s.Close()))
	must(t, vfs.WriteFile(older, dir+".seq", []byte(files(t, fsys)[dir+".seq"])))
	before := files(t, older)
	for _, mustExist := range []bool{true, false} {
		if _, err := store.Open(older, dir, small(mustExist)); !errors.Is(err, store.ErrCorrupt) {
			t.Errorf("Open with MustExist %v = %v, want ErrCorrupt", mustExist, err)
		}
	}
	if !maps.Equal(before, files(t, older)) {
		t.Error("a refused Open changed files")
	}
}

func TestHalfMadeStore(t *testing.T) {
	fsys := finished(t)
	must(t, fsys.Remove(dir+".seq"))
	if _, err := store.Open(fsys, dir, small(true)); !errors.Is(err, store.ErrCorrupt) {
		t.Errorf("Open with MustExist = %v, want ErrCorrupt", err)
	}
	holds(t, open(t, fsys, dir, small(false)), model{})
}

// Pebble retries background work without end. A retry opens or reads a table.
func TestBackgroundWorkGivesUpOnDamage(t *testing.T) {
	for name, offset := range map[string]func(size int) int{
		"data, met by a compaction":     func(int) int { return 10 },
		"footer, met by the statistics": func(size int) int { return size - 1 },
	} {
		t.Run(name, func(t *testing.T) {
			fsys := faultfs.New(1)
			s := open(t, fsys, dir, small(false))
			must(t, errors.Join(fillRows(s, 0, 1000, 100, true), s.Compact("", end)))
			tables := files(t, fsys)
			must(t, errors.Join(fillRows(s, 0, 1, 1, true), s.Close()))
			for name, data := range tables {
				if strings.HasSuffix(name, ".sst") {
					must(t, fsys.FlipByte(name, int64(offset(len(data)))))
				}
			}
			s, err := store.Open(fsys, dir, small(true))
			for i := 0; err == nil && i < 100; i++ {
				err = fillRows(s, 0, 1000, 1, true)
			}
			if !errors.Is(err, store.ErrCorrupt) {
				t.Fatalf("got %v, want ErrCorrupt", err)
			}
			if s == nil {
				return // the damage was met before Open returned
			}
			var operations atomic.Int64
			fsys.SetHook(func(faultfs.Op) error {
				operations.Add(1)
				return nil
			})
			time.Sleep(100 * time.Millisecond) // Pebble cannot run under fake time
			if n := operations.Load(); n > 200 {
				t.Errorf("%d file operations after the failure", n)
			}
			must(t, s.Close())
		})
	}
}
