package repair

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"testing"

	"github.com/millrace/millrace/internal/datadir"
	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/internal/vfs"
	"github.com/millrace/millrace/internal/wire"
	"github.com/millrace/millrace/segment"
)

// fixture is the checkpoint and the journal of a committed directory.
type fixture struct {
	dir     string
	format  int
	rows    []row
	entries [][]byte
}

type row struct {
	key   string
	value []byte
}

func readFixture(t testing.TB, name string) fixture {
	f := fixture{dir: t.TempDir()} // reading locks the directory, and each fuzzing worker is a process of its own
	if err := os.CopyFS(f.dir, os.DirFS("../../test/recovery/testdata/"+name)); err != nil {
		t.Fatal(err)
	}
	read := func(x *examination) error {
		root, _, err := stored.ReadRoot(x.config.Store)
		if f.format = root.Format; err == nil && !root.Closed {
			_, err = journal.Replay(x.fs(), f.dir, root.Mark, func(payload []byte) error {
				f.entries = append(f.entries, bytes.Clone(payload))
				return nil
			}, func() bool { return false })
		}
		return errors.Join(err, keys.Key(nil).Each(x.config.Store, func(key string, value []byte) error {
			f.rows = append(f.rows, row{key, value})
			return nil
		}))
	}
	report, err := examine(f.dir, &meter{ctx: context.Background()}, func(x *examination) error {
		_, err := x.withStore(func() error { return read(x) })
		return err
	})
	if err != nil || len(report.Problems) > 0 {
		t.Fatal(err, report.Problems)
	}
	return f
}

// examination returns one of the fixture's segments and of these rows, not yet loaded.
func (f fixture) examination(t *testing.T, rows []row) *examination {
	x, err := newExamination(f.dir, &meter{ctx: t.Context()})
	x.config.Store = store.NewMemory()
	t.Cleanup(func() { _ = x.unload() })
	err = errors.Join(err, x.config.Store.Write(func(b store.Batch) error {
		for _, r := range rows {
			b.Set(r.key, r.value)
		}
		return nil
	}))
	if err == nil {
		x.config.Files, err = vfs.NewBudget(x.fs(), f.dir, datadir.ReserveFile)
	}
	if err != nil {
		t.Fatal(err)
	}
	return x
}

// goOn does with a loaded engine what Verify and Open do next. Errors are fine.
func goOn(x *examination) {
	if x.audit() != nil {
		return
	}
	for _, n := range x.source.Entities() {
		n.State()
		for l := range n.Owner().Logs {
			_ = l.Scan(l.Start, min(l.Next, l.Start+100), func(int64, segment.Record) bool { return true })
		}
		n.Owner().Resume()
	}
}

// bounded fails the test if work allocates more than its input could call for. The
// constant pays for the largest declaration: a topic of spec.MaxPartitions, with readers.
func bounded(t *testing.T, input []byte, work func()) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	if spent := after.TotalAlloc - before.TotalAlloc; spent > 64<<20+uint64(len(input))<<17 {
		t.Fatalf("%d bytes of input took %d of memory", len(input), spent)
	}
}

var mutants = flag.Int("mutants", 2, "how many changed copies of each fuzz seed to add")

// withMutants returns data, and copies with a number in it made small, huge or negative.
func withMutants(data []byte) [][]byte {
	all, random := [][]byte{data}, rand.New(rand.NewPCG(uint64(len(data)), uint64(*mutants)))
	for len(data) > 0 && len(all) <= *mutants {
		at := random.IntN(len(data))
		n := []int64{0, -1, random.Int64N(40), -random.Int64(), random.Int64(), math.MaxInt64}[random.IntN(6)]
		all = append(all, slices.Concat(data[:at], binary.AppendVarint(nil, n), data[at+1:]))
	}
	return all
}

// journals names the fixtures that have one, by format.
var journals = map[int][]string{
	1: {"format1/killed", "format1/handling"},
	2: {"format2/killed", "format2/handling", "format2/compacting", "format2/crashing", "format2/following", "format2/damaged", "format2/jobs-killed"},
}

func TestTheFixturesHoldEveryOperation(t *testing.T) {
	for format := 1; format <= op.Format; format++ {
		missing := map[op.Code]bool{}
		for code := op.Publish; code.Valid(format); code++ {
			missing[code] = true
		}
		delete(missing, op.Restart) // the checkpoint of Open takes it at once
		for _, name := range journals[format] {
			for _, payload := range readFixture(t, name).entries {
				entry, err := op.Parse(payload, format)
				if err := errors.Join(err, entry.Each(new(op.Op), func(o *op.Op) bool {
					delete(missing, o.Code)
					return true
				})); err != nil {
					t.Fatal(err)
				}
			}
		}
		if len(missing) > 0 {
			t.Errorf("no entry in format %d has the operations %v", format, slices.Sorted(maps.Keys(missing)))
		}
	}
}

// FuzzReplay puts any bytes in place of one entry of a fixture's journal, and
// replays it all, as Open does or as Repair does after damage.
func FuzzReplay(f *testing.F) {
	var all []fixture
	for _, name := range slices.Concat(journals[1], journals[2]) {
		all = append(all, readFixture(f, name))
		for i, entry := range all[len(all)-1].entries {
			for j, seed := range withMutants(entry) {
				f.Add(uint(len(all)-1), uint(i), seed, (i+j)%4 == 0)
			}
		}
	}
	f.Fuzz(func(t *testing.T, which, at uint, payload []byte, salvaged bool) {
		killed := all[which%uint(len(all))]
		x, entries := killed.examination(t, killed.rows), slices.Clone(killed.entries)
		if _, loaded, err := x.load(); !loaded {
			t.Fatal(err, x.Report)
		}
		entries[at%uint(len(entries))] = payload
		bounded(t, payload, func() {
			apply := func(entry op.Entry) error { return x.source.Core().Replay(entry, x.source.Apply) }
			if salvaged {
				apply = newSalvage(x, killed.format).entry
			}
			for _, payload := range entries {
				entry, err := op.Parse(payload, killed.format)
				if err == nil {
					err = apply(entry)
				}
				if err != nil && !errors.Is(err, wire.ErrMalformed) {
					t.Fatal(err)
				} else if err != nil && !salvaged {
					return
				}
			}
			goOn(x)
		})
	})
}

// FuzzCheckpoint puts any key and value in place of one row of a fixture's
// checkpoint: a declaration, an entity's state, an index entry, a timer and so on.
func FuzzCheckpoint(f *testing.F) {
	closed := readFixture(f, "format2/closed")
	for i, r := range closed.rows {
		for j, seed := range withMutants(r.value) {
			f.Add(uint(i), r.key, seed, (i+j)%4 == 0)
		}
	}
	f.Fuzz(func(t *testing.T, at uint, key string, value []byte, salvaged bool) {
		if key >= store.PrefixEnd("") {
			return
		}
		rows := slices.Clone(closed.rows)
		rows[at%uint(len(rows))] = row{key, value}
		x := closed.examination(t, rows)
		bounded(t, value, func() {
			var loaded bool
			var err error
			if salvaged {
				_, err = x.loadRemains(true)
				loaded = err == nil
			} else {
				_, loaded, err = x.load()
			}
			if err != nil {
				t.Fatal(err)
			}
			if loaded {
				goOn(x)
			}
		})
	})
}
