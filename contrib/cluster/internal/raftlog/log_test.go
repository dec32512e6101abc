package raftlog_test

import (
	"bytes"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/millrace/millrace/contrib/cluster/internal/raftlog"
	. "github.com/millrace/millrace/internal/kit"
)

// unflushed spares the tests the time of real flushes.
type unflushed struct{ raftlog.File }

func (unflushed) Sync() error { return nil }

var options = raftlog.Options{SegmentBytes: 1024, OpenFile: func(name string) (raftlog.File, error) {
	f, err := raftlog.OpenFile(name)
	return unflushed{f}, err
}}

func create(dir string) *raftlog.Log {
	l := Must(raftlog.Open(dir, options))
	Check(l.SetLabel([]byte("label")))
	return l
}

func entry(index, term uint64, size int) *pb.Entry {
	return &pb.Entry{Index: &index, Term: &term, Data: bytes.Repeat([]byte{byte(index + term)}, size)}
}

func holds(l *raftlog.Log, base uint64, want []*pb.Entry) bool {
	got := Must(l.Entries(Must(l.FirstIndex()), Must(l.LastIndex())+1, math.MaxUint64))
	same := l.Base().Index == base && len(got) == len(want) && string(l.Label()) == "label"
	for i := 0; same && i < len(got); i++ {
		same = got[i].GetIndex() == want[i].GetIndex() && Must(l.Term(got[i].GetIndex())) == want[i].GetTerm() && bytes.Equal(got[i].Data, want[i].Data)
	}
	return same
}

func TestAgainstAModel(t *testing.T) {
	for seed := range uint64(4) {
		dir, random := t.TempDir(), rand.New(rand.NewPCG(seed, 0))
		l := create(dir)
		var (
			base, term, commit uint64
			entries            []*pb.Entry
		)
		for step := range 300 {
			last := base + uint64(len(entries))
			switch dice := random.IntN(20); {
			case dice == 0:
				base, commit, entries = last+3, last+3, nil
				Check(l.Reset(raftlog.Base{Index: base, Term: term}))
			case dice < 3:
				cut := random.Uint64N(commit - base + 1)
				base, entries = base+cut, entries[cut:]
				Check(l.Compact(raftlog.Base{Index: base, Term: term}))
			case dice == 3:
				WantEqual(t, Must(l.Fence()), last)
			case dice < 6:
				Check(l.Close())
				l = Must(raftlog.Open(dir, options))
			default:
				if dice < 9 { // a new leader replaces what is not committed
					term, last = term+1, commit+random.Uint64N(last-commit+1)
				}
				var added []*pb.Entry
				for range 1 + random.IntN(4) {
					last++
					added = append(added, entry(last, term, random.IntN(200)))
				}
				entries, commit = append(entries[:added[0].GetIndex()-base-1], added...), min(last, commit+random.Uint64N(5))
				Check(l.Save(&pb.HardState{Term: &term, Vote: &term, Commit: &commit}, added))
			}
			if state := l.HardState(); !holds(l, base, entries) || state.GetCommit() != commit || state.GetVote() != term {
				t.Fatalf("seed %d, step %d: the log differs from its model", seed, step)
			}
		}
		Check(l.Close())
	}
}

// sample leaves a closed log of a few segments.
func sample(dir string, sealed bool) (entries []*pb.Entry, files []string) {
	l := create(dir)
	for i := range uint64(6) {
		entries = append(entries, entry(i+1, 1, 300))
		Check(l.Save(nil, entries[i:]))
	}
	if sealed {
		Check(l.Seal(false))
	}
	Check(l.Close())
	return entries, Must(filepath.Glob(filepath.Join(dir, "*.log")))
}

func TestDamageIsNeverTakenForATornWrite(t *testing.T) {
	dir := t.TempDir()
	entries, files := sample(dir, true)
	saved := map[string][]byte{}
	for _, name := range files {
		saved[name] = Must(os.ReadFile(name))
	}
	opens := func(what string) bool {
		l, err := raftlog.Open(dir, options)
		if err == nil && !holds(l, 0, entries) || err != nil && !errors.Is(err, raftlog.ErrDamaged) {
			t.Fatalf("%s: entries are lost, with the error %v", what, err)
		} else if err == nil {
			Check(l.Close())
		}
		for name, data := range saved {
			Check(os.WriteFile(name, data, 0o600))
		}
		return err == nil
	}
	for name, data := range saved {
		for at := 0; at < len(data); at += 13 {
			flipped := bytes.Clone(data)
			flipped[at] ^= 4
			Check(os.WriteFile(name, flipped, 0o600))
			opens("a flipped bit in " + name)
		}
		Check(os.Truncate(name, 400))
		WantEqual(t, opens(name+" cut short"), false)
		Check(os.Remove(name))
		WantEqual(t, opens(name+" deleted"), false)
	}
	WantEqual(t, opens("no harm"), true)
}

func TestATornWriteIsTrimmed(t *testing.T) {
	dir := t.TempDir()
	entries, files := sample(dir, false)
	name := files[len(files)-1]
	data := Must(os.ReadFile(name))
	data[bytes.Index(data, entries[5].Data)+100] = 0
	Check(os.WriteFile(name, data, 0o600))
	l := Must(raftlog.Open(dir, options))
	WantEqual(t, holds(l, 0, entries[:5]), true)
	Check(l.Close())
}

func FuzzOpen(f *testing.F) {
	dir := f.TempDir()
	l := create(dir)
	Check(errors.Join(l.Save(&pb.HardState{Term: new(uint64(1))}, []*pb.Entry{entry(1, 1, 9)}), l.Seal(false), l.Close()))
	name := Must(filepath.Glob(filepath.Join(dir, "*.log")))[0]
	f.Add(Must(os.ReadFile(name)))
	f.Fuzz(func(t *testing.T, data []byte) {
		Check(os.WriteFile(name, data, 0o600))
		l, err := raftlog.Open(dir, options)
		if err != nil {
			WantErr(t, err, raftlog.ErrDamaged)
			return
		}
		WantEqual(t, holds(l, 0, nil) || holds(l, 0, []*pb.Entry{entry(1, 1, 9)}), true)
		Check(l.Close())
	})
}

func TestNoFileKeepsWhatCameBeforeAFence(t *testing.T) {
	const secret = "erased"
	for _, dropped := range []uint64{0, 30, 40} { // of the 40 entries, before the fence
		dir, term := t.TempDir(), uint64(1)
		l := create(dir)
		save := func(from, to uint64, data []byte) {
			for index := from; index <= to; index++ {
				Check(l.Save(&pb.HardState{Term: &term, Commit: &index}, []*pb.Entry{{Index: new(index), Term: &term, Data: data}}))
			}
		}
		leaks := func() (n int) {
			for _, f := range Must(os.ReadDir(dir)) {
				n += bytes.Count(Must(os.ReadFile(filepath.Join(dir, f.Name()))), []byte(secret))
			}
			return n
		}
		save(1, 40, bytes.Repeat([]byte(secret), 30))
		Check(l.Compact(raftlog.Base{Index: dropped, Term: term}))
		WantEqual(t, leaks() > 0, true)
		WantEqual(t, Must(l.Fence()), 40)
		save(41, 50, make([]byte, 200))
		Check(l.Compact(raftlog.Base{Index: 40, Term: term}))
		WantEqual(t, leaks(), 0)
		Check(l.Close())
		l = Must(raftlog.Open(dir, options))
		WantEqual(t, len(Must(l.Entries(41, 51, math.MaxUint64))), 10)
		Check(l.Close())
	}
}
