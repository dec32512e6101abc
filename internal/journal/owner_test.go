package journal_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

const (
	dir       = "/"
	smallRing = 8 << 10
)

// owner uses a journal as the engine does, and remembers what it was promised.
// Its mark stands for a checkpoint that is stored elsewhere.
type owner struct {
	t  testing.TB
	fs *faultfs.FS
	j  *journal.Journal

	mark    journal.Mark // the zero Mark before the first checkpoint
	covered int          // entries that come before the mark

	entries           [][]byte // all that were offered in this epoch
	appended, flushed int
}

func newOwner(t testing.TB, seed uint64) *owner {
	o := &owner{t: t, fs: faultfs.New(seed)}
	o.fs.SetFragile(func(string) bool { return true })
	t.Cleanup(o.stop)
	return o
}

func (o *owner) must(err error) {
	o.t.Helper()
	if err != nil {
		o.t.Fatal(err)
	}
}

func (o *owner) open(ring int64) error {
	j, mark, err := journal.Open(o.fs, dir, ring)
	if err != nil {
		return err
	}
	*o = owner{t: o.t, fs: o.fs, j: j, mark: mark}
	return j.Begin(mark)
}

func (o *owner) append(size int) error {
	stamp := fmt.Appendf(nil, "%d/%x ", len(o.entries), o.mark.Epoch)
	payload := bytes.Repeat(stamp, size/len(stamp)+1)[:size]
	o.entries = append(o.entries, payload)
	err := o.j.Append(append(make([]byte, journal.HeaderSize), payload...))
	if err == nil {
		o.appended = len(o.entries)
	}
	return err
}

func (o *owner) flush() error {
	position, err := o.j.Seal()
	if err == nil {
		err = o.j.Flush(position)
	}
	if err == nil {
		o.flushed = o.appended
	}
	return err
}

// stop ends the process, so that a successor of its disk can be taken.
func (o *owner) stop() {
	if o.fs.Freeze(); o.j != nil {
		_ = o.j.Close() // fails, as the disk is frozen
		o.j = nil
	}
}

func noBitmap() bool { return false }

func replay(fs *faultfs.FS, mark journal.Mark) (got [][]byte, trimmed int64, err error) {
	end, err := journal.Replay(fs, dir, mark, func(payload []byte) error {
		got = append(got, bytes.Clone(payload))
		return nil
	}, noBitmap)
	for line := range journal.BitmapLines {
		if err == nil && end.Bits(line, mark.Position) != (journal.Bits{}) {
			err = errors.New("a bitmap that was never begun has bits")
		}
	}
	return got, end.Trimmed, err
}

// expect checks that fs replays what follows the mark, in order, with nothing
// else, and at least as far as entry number least.
func (o *owner) expect(fs *faultfs.FS, least int) (trimmed int64) {
	o.t.Helper()
	if o.mark == (journal.Mark{}) {
		return 0
	}
	got, trimmed, err := replay(fs, o.mark)
	want := o.entries[o.covered:]
	switch {
	case err != nil:
		o.t.Fatalf("Replay: %v", err)
	case len(got) > len(want) || !slices.EqualFunc(got, want[:len(got)], bytes.Equal):
		o.t.Fatalf("the %d entries replayed are no prefix of the %d appended", len(got), len(want))
	case o.covered+len(got) < least:
		o.t.Fatalf("replayed up to entry %d, want at least %d", o.covered+len(got), least)
	}
	return trimmed
}

// run opens an epoch and takes random steps until the first error. Flushes and
// checkpoints come in two halves, so that other steps fall between them.
func (o *owner) run(seed uint64) error {
	random := rand.New(rand.NewPCG(seed, 1))
	ring := smallRing << random.IntN(3)
	var flush, checkpoint func() error
	err := o.open(int64(ring))
	for step := 0; step < 80 && err == nil; step++ {
		switch n, count := random.IntN(20), o.appended; {
		case n < 12:
			err = o.append(1 + random.IntN([]int{30, 30, 3000, 3000, ring / 2, 2 * ring}[n/2]))
		case n < 17 && flush != nil:
			err, flush = flush(), nil
		case n < 17:
			var position int64
			position, err = o.j.Seal()
			flush = func() (err error) {
				if err = o.j.Flush(position); err == nil {
					o.flushed = count
				}
				return err
			}
		case checkpoint != nil:
			err, checkpoint = checkpoint(), nil
		default:
			var mark journal.Mark
			mark, err = o.j.Cut()
			checkpoint = func() error {
				o.mark, o.covered = mark, count
				return o.j.Release(random.Int64N(3) * random.Int64N(40<<10))
			}
		}
	}
	return err
}

// crash runs until the machine stops at an operation, and reports whether it did.
func (o *owner) crash(seed uint64, at int) bool {
	fs := o.fs
	fs.SetHook(func(op faultfs.Op) error {
		if op.Seq == at {
			fs.Freeze()
		}
		return nil
	})
	err := o.run(seed)
	if err != nil && !errors.Is(err, faultfs.ErrDead) {
		o.t.Fatal(err)
	}
	o.stop()
	return err != nil
}
