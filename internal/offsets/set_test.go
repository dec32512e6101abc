package offsets_test

import (
	"bytes"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/millrace/millrace/internal/offsets"
)

// model is a set whose members all lie in a window that starts at base.
type model struct {
	base    int64
	present []bool
}

func (m model) next(from int, present bool) int64 {
	if i := slices.Index(m.present[from:], present); i >= 0 {
		return m.base + int64(from+i)
	}
	if present {
		return math.MaxInt64
	}
	return m.base + int64(len(m.present))
}

func (m model) count(from, to int) (n int64) {
	for _, present := range m.present[from:to] {
		if present {
			n++
		}
	}
	return n
}

// change adds a range, or a series of single offsets, to both m and s.
func (m model) change(t *testing.T, rng *rand.Rand, s *offsets.Set) {
	from := max(0, rng.IntN(len(m.present))-1000)
	to := min(len(m.present), from+rng.IntN(1<<rng.IntN(15)))
	stride := rng.IntN(4)
	if stride == 0 {
		s.AddRange(m.base+int64(from), m.base+int64(to))
	}
	for i := from; i < to; i += max(stride, 1) {
		if stride > 0 && s.Add(m.base+int64(i)) == m.present[i] {
			t.Fatalf("Add(base+%d) = %v", i, m.present[i])
		}
		m.present[i] = true
	}
}

func (m model) check(t *testing.T, rng *rand.Rand, s *offsets.Set) {
	for _, i := range []int{0, rng.IntN(len(m.present)), rng.IntN(len(m.present))} {
		j := i + rng.IntN(len(m.present)-i+1)
		at := m.base + int64(i)
		got := [...]int64{s.NextAbsent(at), s.NextPresent(at), s.Count(at, m.base+int64(j))}
		want := [...]int64{m.next(i, false), m.next(i, true), m.count(i, j)}
		if got != want || s.Has(at) != m.present[i] {
			t.Fatalf("at %d: next absent, next present and count are %v, want %v; Has = %v", at, got, want, s.Has(at))
		}
		if part := s.Slice(at, m.base+int64(j)); part.Count(0, math.MaxInt64) != want[2] || part.Count(at, m.base+int64(j)) != want[2] {
			t.Fatalf("the slice at %d has %d members, want %d", at, part.Count(0, math.MaxInt64), want[2])
		}
	}
}

func TestSetAgreesWithModel(t *testing.T) {
	const window = 70_000
	for seed, base := range slices.Repeat([]int64{0, 0, 1<<19 - window/2, 1<<40 + 77, math.MaxInt64 - window}, 2) {
		t.Logf("seed %d", seed)
		rng := rand.New(rand.NewPCG(uint64(seed), 0))
		m := model{base: base, present: make([]bool, window)}
		var s offsets.Set
		for step := range 200 {
			m.change(t, rng, &s)
			m.check(t, rng, &s)
			if step%20 == 19 {
				s = reloaded(t, &s)
				m.check(t, rng, &s)
			}
		}
		for i, want := range m.present {
			if s.Has(base+int64(i)) != want {
				t.Fatalf("Has(base+%d) = %v", i, !want)
			}
		}
	}
}

func reloaded(t *testing.T, s *offsets.Set) offsets.Set {
	t.Helper()
	data := s.AppendBinary(nil)
	parsed, err := offsets.Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	if parsed.Count(0, math.MaxInt64) != s.Count(0, math.MaxInt64) || !bytes.Equal(parsed.AppendBinary(nil), data) {
		t.Fatal("the set changed on being stored")
	}
	return parsed
}

func TestLimits(t *testing.T) {
	var s offsets.Set
	if s.Add(-1) || s.Add(math.MaxInt64) || s.Has(0) || s.NextAbsent(-5) != 0 || s.NextPresent(-5) != math.MaxInt64 {
		t.Error("the empty set took or reported an offset")
	}
	s.AddRange(math.MinInt64, math.MaxInt64)
	s = reloaded(t, &s)
	if s.Has(-1) || s.Has(math.MaxInt64) || s.NextAbsent(0) != math.MaxInt64 || s.Count(-9, math.MaxInt64) != math.MaxInt64 {
		t.Error("the full set does not end at its limits")
	}
}

func TestSpace(t *testing.T) {
	const n = 500_000
	for _, tc := range []struct {
		name           string
		offset         func(i int64) int64
		memory, stored int
	}{
		{"prefix", func(i int64) int64 { return i }, 16 << 10, 4},
		{"behind a hole", func(i int64) int64 { return i + 1 }, 16 << 10, 4},
		{"descending", func(i int64) int64 { return n - i }, 16 << 10, 4},
		{"alternating, in scattered order", func(i int64) int64 { return i * 7919 % n * 2 }, 2 * n / 8 * 12 / 10, 2 * n / 8 * 102 / 100},
	} {
		var before, after runtime.MemStats
		var s offsets.Set
		runtime.GC()
		runtime.ReadMemStats(&before)
		for i := range int64(n) {
			s.Add(tc.offset(i))
		}
		runtime.ReadMemStats(&after)
		memory, stored := int(after.TotalAlloc-before.TotalAlloc), len(s.AppendBinary(nil))
		if count := s.Count(0, math.MaxInt64); count != n || memory > tc.memory || stored > tc.stored {
			t.Errorf("%s: %d offsets allocated %d bytes and are stored in %d", tc.name, count, memory, stored)
		}
	}
}

func TestStoredFormat(t *testing.T) {
	var s offsets.Set
	s.AddRange(0, 300)
	s.Add(305)
	for offset := int64(2048); offset < 4096; offset += 2 {
		s.Add(offset)
	}
	want := append([]byte("prefix\x00\xac\x02\x05\x01\xce\x0d\x00"), bytes.Repeat([]byte{0x55}, 256)...)
	if got := s.AppendBinary([]byte("prefix")); !bytes.Equal(got, want) {
		t.Errorf("stored as %x, want %x", got, want)
	}
}

var malformed = map[string]string{
	"no length":       "\x05",
	"cut number":      "\x00\x80",
	"short bitmap":    "\x00\x00\xff",
	"overlong number": "\x00\xff\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
	"past the end":    "\x01\xff\xff\xff\xff\xff\xff\xff\xff\x7f",
}

func TestParseRefuses(t *testing.T) {
	for name, data := range malformed {
		if _, err := offsets.Parse([]byte(data)); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte{})
	f.Add(append([]byte{0, 9, 3, 0}, bytes.Repeat([]byte{0x5b}, 256)...))
	for _, data := range malformed {
		f.Add([]byte(data))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if s, err := offsets.Parse(data); err == nil {
			reloaded(t, &s)
		}
	})
}

func BenchmarkAdd(b *testing.B) {
	for name, offset := range map[string]func(int64) int64{
		"ascending":        func(i int64) int64 { return i },
		"nearly ascending": func(i int64) int64 { return i ^ 5 },
		"behind a hole":    func(i int64) int64 { return i + 1 },
		"scattered":        func(i int64) int64 { return i * 7919 % 10_000_000 * 2 },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			var s offsets.Set
			for i := int64(0); b.Loop(); i++ {
				s.Add(offset(i))
			}
		})
	}
}

func BenchmarkNextAbsent(b *testing.B) {
	var s offsets.Set
	s.AddRange(0, 1_000_000)
	s.Add(1_000_100)
	for name, from := range map[string]int64{"in the prefix": 5, "among holes": 1_000_050, "past the end": 2_000_000} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				s.NextAbsent(from)
			}
		})
	}
}
