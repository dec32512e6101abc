package topic

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/turn"
	"github.com/millrace/millrace/segment"
)

// Cleaner is the goroutine that compacts a broker's topics and prunes their key indexes.
type Cleaner struct {
	core    *core.Core
	working *turn.Semaphore // held by the compaction that is running, its own or a caller's
	wake    chan struct{}
	queue   []*Topic
}

// NewCleaner returns a Cleaner that does nothing until Run.
func NewCleaner(c *core.Core) *Cleaner {
	return &Cleaner{core: c, working: turn.NewSemaphore(), wake: make(chan struct{}, 1)}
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
				if !t.Deleted() {
					t.cleaning.Set(spec.Later(c.Clock().Wall(), retryDelay))
				}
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

const (
	cleaningDelay = 5 * time.Second  // for changes to gather, before the cleaner looks at a topic
	retryDelay    = 10 * time.Minute // after it has failed, as on a full disk
)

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
// However quiet the topic is, it is compacted halfway through their TombstoneAge.
func (t *Topic) noteDeletions(records []byte) {
	for len(records) > 0 {
		var r segment.Record
		if r, records = segment.Cut(records); r.IsTombstone() || r.HasTTL() {
			at := max(spec.Later(r.Appended(), t.tombstoneAge()/2), 1)
			if due := t.Count(spec.TombstonesDue); due == 0 || at < due {
				t.AddDerived(spec.TombstonesDue, at-due)
			}
			t.dueSince = min(t.dueSince, at)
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
	// A tombstone may be dated ahead, and format 1 noted none until a compaction had met it.
	due, latest := t.Count(spec.TombstonesDue), spec.Later(now, t.tombstoneAge()/2)
	if t.Spec().Compact && t.appended() > t.Count(spec.CompactedUpTo) && (due > spec.Later(now, t.tombstoneAge()) || due == 0 && t.reopened) {
		t.SetCount(spec.TombstonesDue, latest)
	}
	t.reopened = false
	if t.wantsCompaction(now) || t.indexIsStale() || slices.ContainsFunc(t.partitions, func(p *Partition) bool { return len(p.removals) > 0 }) {
		t.cleaningDue = true
		t.cleaner.add(t)
	}
	if due := t.Count(spec.TombstonesDue); due > now {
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
			return t.pruneIndex(ctx)
		}
		return nil
	})
	switch {
	case err != nil:
		return err
	case compact:
		return t.compact(ctx, true)
	}
	return t.carryOutRemovals(ctx)
}

// carryOutRemovals returns once the records that compaction has given up so far have
// left the segments.
func (t *Topic) carryOutRemovals(ctx context.Context) error {
	if err := t.Core().Acquire(ctx, t.cleaner.working); err != nil {
		return err
	}
	defer t.cleaner.working.Release()
	var partitions []*Partition
	err := t.View(func() error {
		partitions = t.partitions
		return nil
	})
	if err != nil {
		return err
	}
	return carryOutAll(ctx, partitions)
}

// carryOutAll is Partition.carryOutRemovals for each of some partitions.
func carryOutAll(ctx context.Context, partitions []*Partition) (err error) {
	for i := 0; i < len(partitions) && err == nil; i++ {
		err = partitions[i].carryOutRemovals(ctx)
	}
	return err
}
