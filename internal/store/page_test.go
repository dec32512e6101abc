package store_test

import (
	"testing"

	"github.com/millrace/millrace/internal/store"
)

// Pages end at a count of small rows, and at a size of large ones.
func TestEachVisitsEveryRowOnceAcrossPages(t *testing.T) {
	for size, count := range map[int]int{1: 2 * 4096, 1 << 20: 9} {
		s := store.NewMemory()
		must(t, fillRows(s, 0, count, size, false))
		visited := 0
		must(t, store.Each(s, "", store.PrefixEnd(""), func(key string, value []byte) error {
			if key != numberedKey(visited, false) || len(value) != size {
				t.Fatalf("row %d is %q, with %d bytes", visited, key, len(value))
			}
			visited++
			return s.Write(func(b store.Batch) error { // a visitor may use the store
				b.Delete(key)
				return nil
			})
		}))
		if visited != count {
			t.Errorf("visited %d rows of %d", visited, count)
		}
	}
}
