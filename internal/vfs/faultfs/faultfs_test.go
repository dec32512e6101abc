package faultfs_test

import (
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/millrace/millrace/internal/vfs"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

func is(tb testing.TB, err, want error) {
	tb.Helper()
	if !errors.Is(err, want) {
		tb.Fatalf("error = %v, want %v", err, want)
	}
}

func write(file vfs.File, text string, off int64) error {
	_, err := file.WriteAt([]byte(text), off)
	return err
}

// start returns a disk that durably holds text in the file "f", and that file.
func start(tb testing.TB, text string) (*faultfs.FS, vfs.File) {
	tb.Helper()
	disk := faultfs.New(1)
	is(tb, vfs.WriteFile(disk, "f", []byte(text)), nil)
	return disk, open(tb, disk)
}

func open(tb testing.TB, disk *faultfs.FS) vfs.File {
	tb.Helper()
	file, err := disk.Open("f", vfs.Write)
	is(tb, err, nil)
	return file
}

func read(t *testing.T, disk *faultfs.FS) string {
	t.Helper()
	data, err := vfs.ReadFile(disk, "f")
	is(t, err, nil)
	return string(data)
}

func holds(t *testing.T, disk *faultfs.FS, want string) {
	t.Helper()
	if got := read(t, disk); got != want {
		t.Fatalf("the file holds %q, want %q", got, want)
	}
}

func failAll(disk *faultfs.FS, kind faultfs.Kind, err error) {
	disk.SetHook(func(op faultfs.Op) error {
		if op.Kind == kind {
			return err
		}
		return nil
	})
}

// outcomes checks that power cuts lead to all the wanted states and to no other.
func outcomes(t *testing.T, disk *faultfs.FS, describe func(*faultfs.FS) string, want ...string) {
	t.Helper()
	seen := map[string]bool{}
	for range 3000 {
		seen[describe(disk.PowerLoss())] = true
	}
	slices.Sort(want)
	if got := slices.Sorted(maps.Keys(seen)); !slices.Equal(got, want) {
		t.Fatalf("outcomes = %q, want %q", got, want)
	}
}

// runs describes each n bytes of "f" by the letter that fills them, or as "?".
func runs(t *testing.T, n int) func(*faultfs.FS) string {
	return func(disk *faultfs.FS) string {
		var letters []byte
		for run := range slices.Chunk([]byte(read(t, disk)), n) {
			if strings.Count(string(run), string(run[:1])) != n {
				run[0] = '?'
			}
			letters = append(letters, run[0])
		}
		return string(letters)
	}
}

func sector(letter string) string { return strings.Repeat(letter, 512) }

func TestKillKeepsWhatPowerLossCanStillTake(t *testing.T) {
	disk, file := start(t, "old")
	_, err := disk.Lock("lock")
	is(t, err, nil)
	is(t, write(file, "newer", 0), nil)
	next := disk.Kill()
	is(t, write(file, "late", 0), faultfs.ErrIO)
	is(t, file.Sync(), faultfs.ErrDead)
	is(t, disk.Remove("f"), faultfs.ErrDead)
	holds(t, next, "newer")
	_, err = next.Lock("lock")
	is(t, err, nil)

	holds(t, next.Clone().DropUnsynced(), "old")
	is(t, open(t, next).Sync(), nil)
	holds(t, next.DropUnsynced(), "newer")
	holds(t, disk.DropUnsynced(), "old")
}

func TestSectorsArriveIndependently(t *testing.T) {
	disk, file := start(t, sector("aaa"))
	is(t, errors.Join(write(file, sector("bb"), 0), write(file, sector("c"), 0)), nil)
	outcomes(t, disk, runs(t, 512),
		"aaa", "baa", "caa", "?aa", "aba", "bba", "cba", "?ba", "a?a", "b?a", "c?a", "??a")
}

func TestOnlyFragileFilesLoseSyncedBytes(t *testing.T) {
	disk, file := start(t, sector("a"))
	is(t, write(file, sector("b")[:256], 256), nil)
	outcomes(t, disk, runs(t, 256), "aa", "ab", "a?")
	disk.SetFragile(func(name string) bool { return name == "f" })
	outcomes(t, disk, runs(t, 256), "aa", "ab", "a?", "??")
}

func TestSizesArriveInOrder(t *testing.T) {
	disk, file := start(t, "abc")
	is(t, errors.Join(file.Truncate(1), file.Allocate(4)), nil)
	outcomes(t, disk, func(d *faultfs.FS) string { return read(t, d) }, "abc", "a", "a\x00\x00\x00")
}

func TestDirectoryOperationsNeedSyncDir(t *testing.T) {
	files := func(d *faultfs.FS) string { return strings.Join(d.Files("."), " ") }
	disk, _ := start(t, "")
	_, err := disk.Open("new", vfs.Create)
	is(t, errors.Join(err, disk.Rename("f", "g"), disk.Remove("g")), nil)
	outcomes(t, disk.Clone(), files, "f", "g", "", "f new", "g new", "new")
	is(t, disk.SyncDir("."), nil)
	outcomes(t, disk.Clone(), files, "new")

	is(t, errors.Join(disk.MkdirAll("d"), disk.Rename("new", "d/new"), disk.SyncDir("d")), nil)
	_, err = disk.Clone().DropUnsynced().Stat("d")
	is(t, err, fs.ErrNotExist)
	is(t, disk.SyncDir("."), nil)
	if got := disk.DropUnsynced().Files("d"); len(got) != 1 {
		t.Errorf("the directory holds %q, want the moved file", got)
	}
}

func TestMappedPagesAreStaleOrFresh(t *testing.T) {
	disk, file := start(t, strings.Repeat("a", 8192))
	memory, err := file.Map(8192)
	is(t, err, nil)
	disk.Freeze()
	copy(memory, strings.Repeat("b", 8192))
	is(t, file.Close(), faultfs.ErrDead)
	next := disk.Kill()
	clear(memory)
	if got := runs(t, 4096)(next); got != "bb" {
		t.Errorf("after Kill the pages are %q, want bb", got)
	}
	outcomes(t, next, runs(t, 4096), "aa", "ab", "ba", "bb")
}

func TestHaltKeepsOnlyEarlierStores(t *testing.T) {
	disk, file := start(t, strings.Repeat("a", 8192))
	memory, err := file.Map(8192)
	is(t, err, nil)
	copy(memory, strings.Repeat("b", 4096))
	disk.Halt()
	copy(memory, strings.Repeat("c", 8192))
	is(t, file.Close(), faultfs.ErrDead)
	if got := runs(t, 4096)(disk.Kill()); got != "ba" {
		t.Errorf("after Kill the pages are %q, want ba", got)
	}
}

func TestFailedSyncLosesDataUntilRewritten(t *testing.T) {
	disk, file := start(t, sector("aa"))
	is(t, write(file, sector("bb"), 0), nil)
	failAll(disk, faultfs.OpSync, faultfs.ErrIO)
	is(t, file.Sync(), faultfs.ErrIO)
	next := disk.Kill()
	file = open(t, next)
	is(t, errors.Join(write(file, sector("b"), 512), file.Sync()), nil)
	holds(t, next, sector("bb"))
	outcomes(t, next, runs(t, 512), "ab")
}

func TestSkippedFlushes(t *testing.T) {
	for kind, want := range map[faultfs.Kind]string{faultfs.OpSync: "", faultfs.OpSyncDir: "old"} {
		disk, _ := start(t, "old")
		failAll(disk, kind, faultfs.ErrSkip)
		is(t, vfs.WriteFile(disk, "f", []byte("new")), nil)
		holds(t, disk.DropUnsynced(), want)
	}
}

func TestStalledSyncCoversOnlyEarlierWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk, file := start(t, "aa")
		resume, done := make(chan struct{}), make(chan error)
		disk.SetHook(func(op faultfs.Op) error {
			if op.Kind == faultfs.OpSync {
				<-resume
			}
			return nil
		})
		is(t, write(file, "b", 0), nil)
		go func() { done <- file.Sync() }()
		synctest.Wait()
		is(t, write(file, "c", 1), nil)
		close(resume)
		is(t, <-done, nil)
		holds(t, disk.DropUnsynced(), "ba")
	})
}

func TestHookSeesAndStopsOperations(t *testing.T) {
	disk, file := start(t, "")
	failAll(disk, faultfs.OpWrite, faultfs.ErrShortWrite)
	is(t, write(file, "abcd", 0), faultfs.ErrShortWrite)
	want := faultfs.Op{Seq: disk.Ops() + 1, Kind: faultfs.OpWrite, Name: "f", Offset: 1, Size: 3}
	disk.SetHook(func(op faultfs.Op) error {
		if op != want {
			t.Errorf("the hook saw %+v, want %+v", op, want)
		}
		disk.Freeze()
		return nil
	})
	is(t, write(file, "xyz", 1), faultfs.ErrDead)
	holds(t, disk.Kill(), "ab")
}

func TestDiskFillsAndEmpties(t *testing.T) {
	disk, _ := start(t, "abc")
	disk.SetCapacity(5)
	disk = disk.PowerLoss()
	file := open(t, disk)
	is(t, write(file, "defg", 3), vfs.ErrNoSpace)
	is(t, write(file, "A", 0), nil)
	holds(t, disk, "Abcde")
	is(t, errors.Join(file.Truncate(2), disk.Remove("f")), nil)
	is(t, vfs.WriteFile(disk, "g", []byte("1234")), vfs.ErrNoSpace)
	is(t, file.Close(), nil)
	is(t, vfs.WriteFile(disk, "g", []byte("12345")), nil)
}

func TestFlipsStayInTheirClone(t *testing.T) {
	disk, _ := start(t, "abc")
	clone := disk.Clone()
	is(t, errors.Join(clone.FlipByte("f", 0), clone.FlipBits("f", 1, 0x20)), nil)
	is(t, clone.FlipByte("f", 3), fs.ErrInvalid)
	holds(t, clone, "\x9eBc")
	holds(t, clone.PowerLoss(), "\x9eBc")
	holds(t, disk, "abc")
}

func TestSeedDecidesTheOutcome(t *testing.T) {
	history := func(seed uint64) (states []string) {
		disk := faultfs.New(seed)
		for range 20 {
			failAll(disk, faultfs.OpSync, faultfs.ErrSkip)
			for _, name := range []string{"e", "f", "g"} {
				is(t, vfs.WriteFile(disk, name, []byte(sector("abcd"))), nil)
			}
			disk = disk.PowerLoss()
			states = append(states, read(t, disk))
		}
		return states
	}
	if first := history(1); !slices.Equal(first, history(1)) || slices.Equal(first, history(2)) {
		t.Error("the history does not follow the seed")
	}
}

func BenchmarkPowerLoss(b *testing.B) {
	disk, _ := start(b, strings.Repeat("a", 1<<20))
	text := strings.Repeat("b", 16<<10)
	for b.Loop() {
		is(b, write(open(b, disk), text, 100), nil)
		disk = disk.PowerLoss()
	}
}
