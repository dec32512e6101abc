package journal_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

func TestCrashAtEveryOperation(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			for at, crashed := 1, true; crashed; at++ {
				o := newOwner(t, seed<<16+uint64(at))
				crashed = o.crash(seed, at)
				o.expect(o.fs.Kill(), o.appended)
				o.expect(o.fs.DropUnsynced(), o.flushed)
				for range 3 {
					o.expect(o.fs.PowerLoss(), o.flushed)
				}
			}
		})
	}
}

// Each epoch inherits files full of intact entries from those before it.
func TestCrashAfterCrash(t *testing.T) {
	for seed := range uint64(20) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			o, random := newOwner(t, seed), rand.New(rand.NewPCG(seed, 2))
			for range 25 {
				o.crash(random.Uint64N(4), 1+random.IntN([]int{14, 100}[random.IntN(2)]))
				next := o.fs.Kill()
				if random.IntN(2) == 0 {
					next, o.appended = o.fs.PowerLoss(), o.flushed
				}
				o.expect(next.Clone(), o.appended)
				o.fs = next
			}
		})
	}
}

func TestPowerLossAfterKilledOpen(t *testing.T) {
	for at := 1; at < 16; at++ {
		o := newOwner(t, 1)
		o.crash(0, at)
		o.fs = o.fs.Kill()
		o.must(errors.Join(o.open(smallRing), o.append(10), o.flush()))
		o.stop()
		o.expect(o.fs.DropUnsynced(), 1)
	}
}

// With entries of one size, a leftover lies exactly where the next would begin.
func TestLeftoversNeverRevive(t *testing.T) {
	o := newOwner(t, 1)
	for _, count := range []int{100, 40, 7, 0} {
		o.must(o.open(smallRing))
		for lap := range 5 {
			mark, err := o.j.Cut()
			o.mark, o.covered = mark, o.appended
			o.must(errors.Join(err, o.j.Release(1<<20)))
			for range count / (lap + 1) {
				o.must(o.append(512 - journal.HeaderSize))
			}
		}
		o.stop()
		o.fs = o.fs.Kill()
		if trimmed := o.expect(o.fs, o.appended); trimmed != 0 {
			t.Errorf("trimmed %d bytes after a kill", trimmed)
		}
	}
}

// An entry that wraps around the ring reaches its file in two writes. Until the
// second is done, the ring holds its only whole copy.
func TestKillBetweenTheHalvesOfAnEntry(t *testing.T) {
	o := newOwner(t, 1)
	o.must(errors.Join(o.open(4*smallRing), o.append(3*smallRing), o.flush())) // ends a sector short of a lap
	writes, halfway, appended := 0, make(chan struct{}), make(chan struct{})
	o.fs.SetHook(func(faultfs.Op) error {
		if writes++; writes == 2 {
			close(halfway)
			<-appended
			o.fs.Freeze()
		}
		return nil
	})
	o.must(o.append(smallRing)) // wakes the drainer
	<-halfway
	o.must(errors.Join(o.append(smallRing), o.append(smallRing), o.append(smallRing-100)))
	// The next entry needs the room of the first half. It may wait for the drainer.
	var last sync.WaitGroup
	last.Go(func() { _ = o.append(2000) })
	for range 100 {
		runtime.Gosched()
	}
	close(appended)
	last.Wait()
	o.stop()
	o.expect(o.fs.Kill(), o.appended)
}

func TestTornTailIsCounted(t *testing.T) {
	for _, size := range []int{100, 3 * smallRing} {
		o := newOwner(t, 1)
		o.must(errors.Join(o.open(smallRing), o.append(10), o.flush(), o.append(size)))
		o.stop()
		fs := o.fs.Kill()
		o.must(errors.Join(fs.FlipByte("/staging", 2*4096+50), fs.FlipByte("/journal.0", 4096+50)))
		if got, want := o.expect(fs, 1), int64(journal.HeaderSize+size); got != want {
			t.Errorf("trimmed %d bytes, want %d", got, want)
		}
	}
}

func TestDamageToFlushedEntries(t *testing.T) {
	o := newOwner(t, 1)
	o.must(o.open(smallRing))
	type span struct {
		file     string
		from, to int64
	}
	var spans []span
	file, start := "/journal.0", int64(0)
	for i := range 8 {
		if i == 4 {
			mark, err := o.j.Cut()
			o.must(err)
			file, start = "/journal.1", mark.Position
		}
		from := o.j.Head() - start
		o.must(o.append(2 * smallRing)) // too large to have a copy in the ring
		spans = append(spans, span{file, from, o.j.Head() - start})
		o.must(o.flush())
	}
	o.stop()
	for i, s := range spans {
		for _, at := range []int64{s.from, s.from + 3, s.from + 4, s.from + 8, s.to - 1} {
			disks := []*faultfs.FS{o.fs.Kill(), o.fs.DropUnsynced()}
			if i == len(spans)-1 {
				disks = disks[:1] // only the staging file witnesses the last flush
			}
			for _, fs := range disks {
				o.must(fs.FlipBits(s.file, at, 0x40))
				fs.SetHook(func(op faultfs.Op) error {
					if op.Kind.Mutates() {
						t.Errorf("Replay did a %s on %s", op.Kind, op.Name)
					}
					return nil
				})
				if got, trimmed, err := replay(fs, o.mark); !errors.Is(err, journal.ErrCorrupt) || trimmed != 0 || len(got) != i {
					t.Fatalf("byte %d of %s: %d entries, trimmed %d, %v; want %d and ErrCorrupt", at, s.file, len(got), trimmed, err, i)
				}
			}
		}
	}
	for _, name := range o.fs.Files(dir) {
		if name == dir+journal.LatestFile { // it holds no entries
			continue
		}
		fs := o.fs.Kill()
		o.must(fs.Remove(name))
		if _, _, err := replay(fs, o.mark); !errors.Is(err, journal.ErrCorrupt) {
			t.Errorf("without %s: %v, want ErrCorrupt", name, err)
		}
	}
}

func TestFailureIsFinal(t *testing.T) {
	for _, tc := range []struct {
		name  string
		kind  faultfs.Kind
		fault error
		size  int
	}{
		{"sync", faultfs.OpSync, faultfs.ErrIO, 10},
		{"write", faultfs.OpWrite, faultfs.ErrNoSpace, 10},
		{"half of a large entry", faultfs.OpWrite, faultfs.ErrShortWrite, smallRing/2 + 1},
	} {
		t.Run(tc.name, func(t *testing.T) {
			o := newOwner(t, 1)
			o.must(errors.Join(o.open(smallRing), o.append(10), o.flush()))
			var failed atomic.Bool
			o.fs.SetHook(func(op faultfs.Op) error {
				if failed.Load() && op.Kind.Mutates() {
					t.Errorf("%s on %s after the failure", op.Kind, op.Name)
				}
				if op.Kind == tc.kind && !failed.Swap(true) {
					return tc.fault
				}
				return nil
			})
			_ = o.append(tc.size) // each may fail, but must survive a kill if it does not
			_ = o.append(10)
			first, second := o.flush(), o.flush()
			_, cut := o.j.Cut()
			for i, err := range []error{first, second, cut, o.j.Release(0)} {
				if !errors.Is(err, tc.fault) {
					t.Errorf("call %d: %v, want %v", i, err, tc.fault)
				}
			}
			o.stop()
			o.expect(o.fs.Kill(), o.appended)
			o.expect(o.fs.PowerLoss(), 1)
		})
	}
}

func TestRefusals(t *testing.T) {
	o := newOwner(t, 1)
	for _, ring := range []int64{-1, 0, 4096, 3 * 4096} {
		if o.open(ring) == nil {
			t.Fatalf("opened with a ring of %d bytes", ring)
		}
	}
	o.must(o.open(smallRing))
	if o.j.Append(make([]byte, journal.HeaderSize)) == nil {
		t.Error("appended an empty entry, which Replay would take for the end")
	}
	o.must(errors.Join(o.append(1), o.flush()))
	refused := errors.New("refused")
	if _, err := journal.Replay(o.fs, dir, o.mark, func([]byte) error { return refused }, noBitmap); !errors.Is(err, refused) {
		t.Errorf("Replay = %v, want the error of apply", err)
	}
}

func TestConcurrentFlushesAndCheckpoints(t *testing.T) {
	for seed := range uint64(20) {
		o := newOwner(t, seed)
		o.must(o.open(2 * smallRing))
		var mu sync.Mutex
		var workers sync.WaitGroup
		// repeat runs begin under the lock, and then what it returns without.
		repeat := func(begin func(count int) (finish func() error, err error)) {
			workers.Go(func() {
				for err := error(nil); !errors.Is(err, faultfs.ErrDead); {
					var finish func() error
					mu.Lock()
					finish, err = begin(o.appended)
					mu.Unlock()
					if err == nil {
						err = finish()
					}
					runtime.Gosched()
				}
			})
		}
		o.fs.SetHook(func(op faultfs.Op) error {
			if runtime.Gosched(); op.Seq == 200+10*int(seed) {
				o.fs.Freeze()
			}
			return nil
		})
		repeat(func(count int) (func() error, error) {
			return func() error { return nil }, o.append(1 + count*977%10000)
		})
		repeat(func(count int) (func() error, error) {
			position, err := o.j.Seal()
			return func() (err error) {
				if err = o.j.Flush(position); err == nil {
					o.flushed = count
				}
				return err
			}, err
		})
		repeat(func(count int) (func() error, error) {
			mark, err := o.j.Cut()
			return func() error {
				for range 8 { // storing the mark takes a while
					if _, err := o.fs.Stat(dir); err != nil {
						return err
					}
				}
				mu.Lock()
				o.mark, o.covered = mark, count
				mu.Unlock()
				return o.j.Release(int64(seed) << 10)
			}, err
		})
		workers.Wait()
		o.stop()
		o.expect(o.fs.Kill(), o.appended)
		o.expect(o.fs.DropUnsynced(), o.flushed)
		o.expect(o.fs.PowerLoss(), o.flushed)
	}
}
