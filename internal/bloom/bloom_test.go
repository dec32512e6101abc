package bloom_test

import (
	"strconv"
	"testing"

	"github.com/millrace/millrace/internal/bloom"
)

func TestAccuracyAtTenBitsAnID(t *testing.T) {
	const n = 200_000
	f := bloom.New(n * 10 / 8)
	for i := range n {
		f.Add(bloom.Of("order-" + strconv.Itoa(i)))
	}
	wrong := 0
	for i := range n {
		if !f.MayHave(bloom.Of("order-" + strconv.Itoa(i))) {
			t.Fatalf("lost ID %d", i)
		}
		if f.MayHave(bloom.Of("order-" + strconv.Itoa(n+i))) {
			wrong++
		}
	}
	// The hash is seeded at random, so the limit is many standard deviations above the expected 1.05%.
	if percent := 100 * float64(wrong) / n; percent > 1.3 {
		t.Errorf("%.2f%% false positives", percent)
	}
}

func TestSizes(t *testing.T) {
	for asked, want := range map[int]int{-1: 64, 0: 64, 64: 64, 65: 128, 4096: 4096} {
		f := bloom.New(asked)
		if f.Bytes() != want || f.MayHave(bloom.Of("")) {
			t.Errorf("New(%d) has %d bytes, want %d and no IDs", asked, f.Bytes(), want)
		}
	}
}

func TestDoesNotAllocate(t *testing.T) {
	f := bloom.New(1024)
	if n := testing.AllocsPerRun(100, func() { f.Add(bloom.Of("a")); f.MayHave(bloom.Of("b")) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkCheckThenAdd(b *testing.B) {
	f := bloom.New(1 << 20)
	ids := make([]string, 1<<16)
	for i := range ids {
		ids[i] = "order-" + strconv.Itoa(i)
	}
	for i := 0; b.Loop(); i++ {
		f.MayHave(bloom.Of(ids[i%len(ids)]))
		f.Add(bloom.Of(ids[i%len(ids)]))
	}
}
