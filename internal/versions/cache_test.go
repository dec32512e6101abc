package versions

import (
	"math"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/millrace/millrace/internal/spec"
)

func TestACacheNeverGivesAnOutdatedPosition(t *testing.T) {
	const limit = 300 << 10
	r, c, model := rand.New(rand.NewPCG(1, 2)), New(limit), map[string]spec.Position{}
	hits := 0
	for i := range 400_000 {
		key, at := strconv.Itoa(r.IntN(1<<r.IntN(17))), spec.Position{Partition: r.IntN(spec.MaxPartitions), Offset: r.Int64N(1 << r.IntN(63))}
		switch r.IntN(8) {
		case 0:
			c.Forget(key)
			delete(model, key)
		case 1:
			c.Update(key, at)
			model[key] = at
		case 2:
			at = spec.NoPosition
			fallthrough
		case 3, 4:
			c.Put(key, at, limit>>(i/50_000%2*8)-c.Bytes()) // the room comes and goes
			model[key] = at
		}
		got, ok := c.Get(key)
		if want, known := model[key]; ok && (!known || got != want) || c.Bytes() > limit {
			t.Fatalf("step %d: %q is at %v, want %v, in %d bytes", i, key, got, want, c.Bytes())
		} else if ok {
			hits++
		}
	}
	if hits < 100_000 || c.Bytes() > limit>>7 {
		t.Errorf("%d hits, and %d bytes after shrinking", hits, c.Bytes())
	}
}

func TestPositionsAtTheLimits(t *testing.T) {
	for at, fits := range map[spec.Position]bool{
		{}:              true,
		spec.NoPosition: true,
		{Partition: -2}: true,
		{Partition: spec.MaxPartitions, Offset: 1<<offsetBits - 2}: true,
		{Offset: 1<<offsetBits - 1}:                                false,
		{Offset: math.MaxInt64}:                                    false,
	} {
		c := New(0)
		c.Put("k", spec.Position{Offset: 7}, 0)
		c.Update("k", at)
		if got, ok := c.Get("k"); ok != fits || ok && got != at {
			t.Errorf("%v comes back as %v, %v", at, got, ok)
		}
	}
}

func TestAScanRoundTheKeysHitsAsManyAsFit(t *testing.T) {
	const limit, slots = 512 << 10, 512 << 10 / slotBytes
	c := New(limit)
	round := func(prefix string, keys int) (hits float64) {
		for i := range keys {
			if _, ok := c.Get(prefix + strconv.Itoa(i)); ok {
				hits++
			} else {
				c.Put(prefix+strconv.Itoa(i), spec.Position{}, limit-c.Bytes())
			}
		}
		return hits / float64(keys)
	}
	for _, tc := range []struct {
		prefix       string
		keys, rounds int
		want         float64
	}{
		{"a", slots / 2, 1, 0.995},
		{"a", slots * 2, 3, 0.38},
		{"a", slots * 4, 3, 0.14},
		{"other keys take over", slots / 4, 20, 0.9},
	} {
		for range tc.rounds {
			round(tc.prefix, tc.keys)
		}
		if got := round(tc.prefix, tc.keys); got < tc.want {
			t.Errorf("%+v: the share of hits is %.2f", tc, got)
		}
	}
}

func TestNewKeysReplaceThoseThatAreNoLongerUsed(t *testing.T) {
	const limit, slots = 512 << 10, 512 << 10 / slotBytes
	c, hits := New(limit), 0
	for i := range 4 * slots {
		c.Put(strconv.Itoa(i), spec.NoPosition, limit-c.Bytes())
		if _, ok := c.Get(strconv.Itoa(i - slots/8)); ok && i >= 3*slots {
			hits++
		}
	}
	if hits < slots*8/10 {
		t.Errorf("%d of %d recent keys are found", hits, slots)
	}
}
