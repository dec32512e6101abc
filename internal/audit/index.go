package audit

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/keys"
)

// Sum stands for a set of an index's entries, whatever their order. Comparing two takes one
// scan of the index, in place of a look-up for each record.
type Sum struct {
	count  int64
	hashes uint64
}

var sumSeed = maphash.MakeSeed()

// Add adds an entry that is not in the set yet.
func (s *Sum) Add(entry []byte) {
	s.count, s.hashes = s.count+1, s.hashes+maphash.Bytes(sumSeed, entry)
}

// CheckKeyIndex compares a topic's key index with the entries that walk finds its records to call
// for. It scans the index meanwhile, on another goroutine, and passes over the entries that are stale.
// Walk is given nil if there is no comparison.
func (a *Audit) CheckKeyIndex(stale func(entry []byte) bool, walk func(want *Sum) error) error {
	if a.OnlyLosses {
		return walk(nil)
	}
	var (
		want, got Sum
		unwanted  atomic.Bool
		scanner   sync.WaitGroup
	)
	defer scanner.Wait()
	defer unwanted.Store(true)
	scanned := make(chan error, 1)
	scanner.Go(func() {
		var sum Sum // not got, which may share a cache line with want
		from, to := keys.In(a.Source.Spec().IndexSpace, keys.Index).Range()
		err := a.Source.Core().Keys().Scan(from, to, func(entry, _ []byte) bool {
			if !stale(entry) {
				sum.Add(entry)
			}
			return !unwanted.Load()
		})
		got = sum
		scanned <- err
	})
	err := walk(&want)
	for ; err == nil && !a.Explained(); err = a.Advance(0) {
		select {
		case err := <-scanned:
			if err == nil && got != want {
				a.Note(About(a.Source, "its key index names %d records, which are not the %d with a key that it holds", got.count, want.count))
			}
			return err
		case <-time.After(100 * time.Millisecond):
		}
	}
	return err
}
