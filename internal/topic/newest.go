package topic

import (
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/versions"
)

// remember adds a key to the cache. That shares the memory of the dedup filters, and takes at most half.
func (t *Topic) remember(key string, at spec.Position) {
	c, before := t.Core(), t.newest.Bytes()
	if t.newest.IsZero() {
		t.newest = versions.New(c.Sizes().Filters / 2)
	}
	t.newest.Put(key, at, c.AddFilterBytes(0)-c.Sizes().Filters/2)
	c.AddFilterBytes(t.newest.Bytes() - before)
}

func (t *Topic) forgetNewest() {
	t.Core().AddFilterBytes(-t.newest.Bytes())
	t.newest = versions.Cache{}
}

// beingRead is the partition of a place in the cache that Prefetch is holding. Its offset tells one call from another.
const beingRead = -2

// cached returns a key's newest position, unless the cache has none that is in the log.
func (t *Topic) cached(key string) (at spec.Position, ok bool) {
	at, ok = t.newest.Get(key)
	return at, ok && (at == spec.NoPosition || t.holds(at))
}

// holds reports whether a position is between the start and the end of a partition.
func (t *Topic) holds(at spec.Position) bool {
	i := at.Partition
	return 0 <= i && i < len(t.partitions) && t.partitions[i].Start <= at.Offset && at.Offset < t.partitions[i].Next
}

// Prefetch brings a key's newest position into the cache, so that Expectation.Check need not read the
// store under the lock. It expects the lock, and lets go of it to read.
func (t *Topic) Prefetch(key string) {
	if _, cached := t.newest.Get(key); cached || t.checkIndexes(key) != nil || !t.known.MayHave(key) {
		return
	}
	t.fillKnown()
	t.prefetches++
	held := spec.Position{Partition: beingRead, Offset: t.prefetches}
	t.remember(key, held)
	all, err := t.candidates(key, true)
	switch at, _ := t.newest.Get(key); {
	case at != held: // an append or a removal has outdated what was read
	case err == nil && len(all) == 0:
		t.newest.Update(key, spec.NoPosition)
	case err == nil && len(all) == 1:
		t.newest.Update(key, all[0])
	default: // Check looks again, and reports any error
		t.newest.Forget(key)
	}
}

func (t *Topic) fillKnown() {
	if t.known.Fill(t.Core(), t.Spec().IndexSpace) != nil {
		t.known.Drop(t.Core()) // damage elsewhere in the index is no trouble of the key in hand
	}
}
