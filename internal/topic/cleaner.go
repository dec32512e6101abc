package topic

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// Cleaner is the goroutine that compacts a broker's topics and sweeps their key indexes.
type Cleaner struct {
	core    *core.Core
	working core.Semaphore // held by the compaction that is running, its own or a caller's
	wake    chan struct{}
	queue   []*Topic
}

// NewCleaner returns a Cleaner that does nothing until Run.
func NewCleaner(c *core.Core) *Cleaner {
	return &Cleaner{core: c, working: make(core.Semaphore, 1), wake: make(chan struct{}, 1)}
}

// Run works until the broker stops. It takes the lock.
func (k *Cleaner) Run() {
	for c := k.core; !c.Options().ReadOnly; {
		select {
		case <-k.wake:
		case <-c.Done():
			return
		}
		c.Lock()
		queue := k.queue
		k.queue = nil
		_ = c.Unlock(nil) // each topic meets a failure for itself
		for _, t := range queue {
			if err := t.clean(); err != nil && !errors.Is(err, errs.ErrClosed) && !errors.Is(err, errs.ErrNotFound) {
				c.Lock()
				c.Report(slog.LevelError, "millrace could not compact a topic", slog.String("topic", t.Name()), slog.Any("error", err))
				_ = c.Unlock(nil)
			}
		}
	}
}

func (k *Cleaner) add(t *Topic) {
	if !t.queued {
		t.queued, k.queue = true, append(k.queue, t)
		core.Signal(k.wake)
	}
}

// cleaningDelay is how long changes gather before the cleaner looks at a topic.
const cleaningDelay = 5 * time.Second

func (t *Topic) cleanLater(now int64) {
	if t.Spec().Compact || t.Spec().IndexKeys {
		t.cleaning.Set(spec.Later(now, cleaningDelay))
	}
}

// appended is how many records have ever reached the partitions.
func (t *Topic) appended() int64 { return t.Count(spec.Published) - t.Count(spec.Delayed) }

// span is how many offsets the partitions cover.
func (t *Topic) span() (n int64) {
	for _, p := range t.partitions {
		n += p.Next - p.Start
	}
	return n
}

// wantsCompaction reports whether a third of the records are new since the last
// time, which keeps the work in proportion to what is published.
func (t *Topic) wantsCompaction(now int64) bool {
	fresh, held := t.appended()-t.Count(spec.CompactedUpTo), min(t.appended()-t.Count(spec.Compacted), t.span())
	due := t.Count(spec.TombstonesDue)
	return t.Spec().Compact && (fresh > 0 && fresh >= held/3 || due != 0 && due <= now)
}

// noteDeletions looks among new records for those that delete their key, now or later.
func (t *Topic) noteDeletions(records []byte) {
	for appended := t.appended() + 1; len(records) > 0; appended++ {
		var r segment.Record
		if r, records = segment.Cut(records); r.IsTombstone() || r.HasTTL() {
			t.lastDeletion = appended
		}
	}
}

func (t *Topic) tombstoneAge() time.Duration {
	return cmp.Or(t.Spec().TombstoneAge, defaultTombstoneAge)
}

func (t *Topic) considerCleaning(now int64) {
	if t.AwaitsDeclaration() {
		return
	}
	// However quiet the topic is, a deleted value goes by the time that its tombstone may.
	due, deadline := t.Count(spec.TombstonesDue), spec.Later(now, t.tombstoneAge())
	if t.Spec().Compact && min(t.lastDeletion, t.appended()) > t.Count(spec.CompactedUpTo) && (due == 0 || due > deadline) {
		t.SetCount(spec.TombstonesDue, deadline)
	}
	if t.wantsCompaction(now) || t.indexIsStale() {
		t.cleaningDue = true
		t.cleaner.add(t)
	} else if due := t.Count(spec.TombstonesDue); due != 0 {
		t.cleaning.Set(due)
	}
}

// clean is called without the lock.
func (t *Topic) clean() error {
	ctx, compact := context.Background(), false
	err := t.View(func() error {
		due := t.cleaningDue
		t.queued, t.cleaningDue, compact = false, false, due && t.wantsCompaction(t.Core().Clock().Wall())
		if due && t.indexIsStale() {
			return t.sweepIndex(ctx)
		}
		return nil
	})
	switch {
	case err != nil:
		return err
	case compact:
		return t.Compact(ctx)
	}
	return t.CarryOutRemovals(ctx)
}

// CarryOutRemovals returns once the records that compaction has given up so far have
// left the segments.
func (t *Topic) CarryOutRemovals(ctx context.Context) error {
	if err := t.Core().Acquire(ctx, t.cleaner.working); err != nil {
		return err
	}
	defer t.cleaner.working.Release()
	var partitions []*Partition
	err := t.View(func() error {
		partitions = t.partitions
		return nil
	})
	for i := 0; i < len(partitions) && err == nil; i++ {
		err = partitions[i].carryOutRemovals(ctx)
	}
	return err
}
