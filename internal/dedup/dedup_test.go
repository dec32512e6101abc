package dedup

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/wire"
)

// rig is a window over a store whose reads are counted, and can fail.
type rig struct {
	Window
	store.Store
	t      *testing.T
	kv     *store.Buffer
	spaces uint64
	gets   int
	broken error
}

func newRig(t *testing.T) *rig {
	r := &rig{Store: store.NewMemory(), t: t}
	r.kv = store.NewBuffer(r)
	return r
}

func (r *rig) Get(key string) ([]byte, bool, error) {
	if r.gets++; r.broken != nil {
		return nil, false, r.broken
	}
	return r.Store.Get(key)
}

func (r *rig) Scan(from, to string, visit func(key, value []byte) bool) error {
	if r.broken != nil {
		return r.broken
	}
	return r.Store.Scan(from, to, visit)
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) add(id string, s Entry, length, memory int64) {
	if capacity, due := r.Next(s.At, length, memory-r.Bytes()); due {
		r.spaces++
		r.Begin(r.spaces, s.At, capacity)
	}
	r.Add(r.kv, id, s)
}

func (r *rig) checkpoint() {
	r.check(r.Write(func(b store.Batch) error {
		r.kv.Freeze().WriteTo(b)
		return nil
	}))
	r.kv.Thaw()
}

func (r *rig) restart() {
	r.checkpoint()
	saved := wire.Encode(r.Layout)
	r.Window = Window{}
	r.check(wire.Decode(saved, r.Layout))
}

func (r *rig) warm() bool {
	worked, err := r.Warm(r.kv)
	r.check(err)
	return worked
}

func (r *rig) find(id string, after int64) (Entry, bool) {
	s, key, err := r.Find(r.kv, id, after)
	r.check(err)
	return s, key != ""
}

func TestWindowAgreesWithAMap(t *testing.T) {
	const length = 8000
	for _, memory := range []int64{0, 4 << 10, 1 << 20} {
		t.Run(fmt.Sprint("memory=", memory), func(t *testing.T) {
			r, random, seen := newRig(t), rand.New(rand.NewPCG(1, 2)), map[string]Entry{}
			for now := int64(length); now < 4*length; now++ {
				id := fmt.Sprint(random.IntN(length))
				want := seen[id]
				if got, found := r.find(id, now-length); found != (want.At > now-length) || found && got != want {
					t.Fatalf("at %d, Find(%s) = %v, %v; it was last added as %v", now, id, got, found, want)
				} else if !found {
					seen[id] = Entry{now, random.IntN(5) - 1, now * 3}
					r.add(id, seen[id], length, memory)
				}
				if !r.Empty() && r.Oldest(now) <= now-length {
					r.Forget(r.kv)
				}
				if n := random.IntN(3000); n == 0 {
					r.restart()
				} else if n < 10 {
					r.warm()
				}
				if r.Bytes() > memory || len(r.generations) > 8 {
					t.Fatalf("%d generations take %d bytes", len(r.generations), r.Bytes())
				}
			}
			for !r.Empty() {
				r.Forget(r.kv)
			}
			if r.checkpoint(); r.DiskBytes() != 0 {
				t.Errorf("an empty window leaves %d bytes in the store", r.DiskBytes())
			}
		})
	}
}

func TestNewIDsSeldomReadTheStoreOnceFiltersAreWarm(t *testing.T) {
	const n = 20_000
	r := newRig(t)
	for i := range n {
		r.add(fmt.Sprint(i), Entry{At: 1}, 100, 1<<20)
	}
	for _, prepare := range []func(){r.checkpoint, r.restart} {
		for prepare(); r.warm(); {
		}
		r.gets = 0
		for i := range n {
			r.find(fmt.Sprint("new", i), 0)
		}
		if r.gets > n/20 {
			t.Errorf("%d new IDs took %d reads", n, r.gets)
		}
	}
}

func TestAFailedReadIsNeverTakenForANewID(t *testing.T) {
	r := newRig(t)
	r.add("a", Entry{At: 1}, 100, 1<<20)
	r.restart()
	r.broken = errors.New("broken")
	if _, err := r.Warm(r.kv); !errors.Is(err, r.broken) {
		t.Errorf("Warm: %v", err)
	}
	if _, _, err := r.Find(r.kv, "a", 0); !errors.Is(err, r.broken) {
		t.Errorf("Find: %v", err)
	}
	r.broken = nil
	if _, found := r.find("a", 0); !found {
		t.Error("the ID is forgotten")
	}
}
