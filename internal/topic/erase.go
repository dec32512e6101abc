package topic

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/offsets"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/segment"
)

// Erase removes a key's records, in one entry, and its scheduled messages. It takes the lock.
func (t *Topic) Erase(ctx context.Context, key string) error {
	if key == "" {
		return fmt.Errorf("%w: the key to erase is empty", errs.ErrInvalid)
	}
	if err := cmp.Or(t.View(t.Writable), t.eraseScheduled(ctx, key)); err != nil {
		return err
	}
	return t.Change(ctx, func() error {
		for t.erasing[key] { // two would each find, and count, the same records
			if err := cmp.Or(t.Core().Wait(ctx, &t.erased), t.Writable()); err != nil {
				return err
			}
		}
		t.erasing[key] = true
		defer t.erased.WakeAll()
		defer delete(t.erasing, key)
		ranges, err := t.search(ctx, key)
		for i := 0; i < len(ranges) && err == nil; i++ {
			err = ranges[i].findLast()
		}
		for i := 0; i < len(ranges) && err == nil; i++ {
			ranges[i].removeFound()
		}
		return err
	})
}

// search finds a key's records in each partition, except among the last few, which are in memory.
// It expects the lock, and lets go of it meanwhile.
func (t *Topic) search(ctx context.Context, key string) (ranges []*erasure, err error) {
	for round := 0; err == nil; round++ {
		for _, p := range t.partitions[len(ranges):] {
			ranges = append(ranges, &erasure{Partition: p, key: key})
		}
		unsearched, stored := int64(0), false
		for _, e := range ranges {
			e.from, e.to = max(e.to, e.Start), e.Next
			unsearched, stored = unsearched+e.to-e.from, stored || e.from < e.storedEnd()
		}
		if unsearched <= core.StepsAtOnce && !stored || round == maxErasureRounds {
			break
		}
		failed := t.Core().Unlocked(func() {
			for i := 0; i < len(ranges) && err == nil; i++ {
				err = ranges[i].find(ctx)
			}
		})
		err = cmp.Or(failed, err, t.Writable())
	}
	return ranges, err
}

// maxErasureRounds bounds how often Erase tries to catch up with publishers without the lock.
const maxErasureRounds = 16

func (t *Topic) eraseScheduled(ctx context.Context, key string) (failed error) {
	err := t.BrowseDelayed(ctx, "", func(b destination.Browsed) bool {
		if b.Record.Envelope().Key == key {
			failed = t.View(func() error {
				timer, found, err := t.TimerAt(b.Cursor)
				if found {
					t.Undelay(timer)
					t.FreeID(timer.Value)
					t.Add(spec.Cancelled, 1)
				}
				return err
			})
		}
		return failed == nil
	})
	return cmp.Or(failed, err)
}

// erasure is the search of one partition for a key's records.
type erasure struct {
	*Partition
	key      string
	from, to int64
	found    offsets.Set // by find
	encoded  []byte      // found, as it is journalled
	last     offsets.Set // by findLast
}

// see adds a record to a set if it is to go, and then returns its ID.
func (e *erasure) see(found *offsets.Set, offset int64, r segment.Record, removed removals) (id string) {
	if envelope := r.Envelope(); envelope.Key == e.key && !removed.has(offset) && found.Add(offset) {
		return envelope.ID
	}
	return ""
}

// findLast searches under the lock. A record that stayed might have been appended on condition of those that go.
func (e *erasure) findLast() error {
	return e.Explain(e.Scan(e.from, e.to, func(offset int64, r segment.Record) bool {
		if id := e.see(&e.last, offset, r, e.removals); id != "" {
			e.topic.ForgetID(id)
		}
		return true
	}))
}

func (e *erasure) removeFound() {
	for _, r := range []removal{{stored.Removal{Offsets: e.encoded}, &e.found}, {stored.Removal{Offsets: e.last.AppendBinary(nil)}, &e.last}} {
		if r.Partition, r.Examined = e.Index(), e.to; len(r.Offsets) > 0 {
			e.remove(op.Erase, &r)
		}
	}
}

// find is called without the lock.
func (e *erasure) find(ctx context.Context) error {
	var cursor log.Cursor
	t, reader := e.topic, log.Reader{Reuse: true}
	dense := false // the last block had several of the key's records, so the index would hardly skip the next
	for cursor.MoveTo(e.from); cursor.Offset() < e.to; cursor.Unload() {
		var removed removals
		if err := cmp.Or(ctx.Err(), t.View(func() error {
			cursor.MoveTo(max(cursor.Offset(), e.Start))
			if !dense && t.Spec().IndexKeys && cursor.Offset() >= e.indexedFrom {
				if found, err := e.skipToKey(e.key, &cursor, e.to); !found {
					return err
				}
			}
			if cursor.Offset() >= e.to {
				return nil
			}
			err := e.Load(&cursor, e.to, &reader)
			removed = e.removals
			return e.Explain(err)
		})); err != nil {
			return err
		}
		var ids []string
		first := cursor.Offset()
		for offset, r := cursor.Next(); r != nil; offset, r = cursor.Next() {
			if id := e.see(&e.found, offset, r, removed); id != "" {
				ids = append(ids, id)
			}
		}
		dense = e.found.Count(first, cursor.Offset()) > 1
		for some := range slices.Chunk(ids, core.StepsAtOnce) {
			if err := t.forgetIDs(some); err != nil {
				return err
			}
		}
	}
	e.encoded = e.found.AppendBinary(e.encoded[:0])
	return nil
}

// forgetIDs deletes dedup IDs, which may say as much as a key does. It takes the lock.
func (t *Topic) forgetIDs(ids []string) error {
	return t.View(func() error {
		for _, id := range ids {
			t.ForgetID(id)
		}
		return t.Core().AwaitMemory(context.Background())
	})
}

// Scrub takes what has been erased, compacted or trimmed out of the topic's segments and its key
// index. It takes the lock.
func (t *Topic) Scrub(ctx context.Context) error {
	var partitions []*Partition
	err := cmp.Or(t.carryOutRemovals(ctx), t.View(func() error {
		if partitions = t.partitions; t.Spec().IndexKeys && t.Count(spec.Removed) > t.Count(spec.IndexPruned) {
			return t.pruneIndex(ctx)
		}
		return nil
	}))
	for i := 0; i < len(partitions) && err == nil; i++ {
		p := partitions[i]
		err = p.ScrubSegments(ctx, func(s log.Segment) func(int64, segment.Record) bool {
			if start := p.Start; s.First < start {
				return func(offset int64, _ segment.Record) bool { return offset >= start }
			}
			return nil
		})
	}
	return err
}
