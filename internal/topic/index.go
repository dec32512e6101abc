package topic

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/segment"
)

// The key index has one entry for each keyed record. It follows from the operations that append and
// compact those, so it has none of its own. In a topic with several partitions the value is the sum of
// their ends at the time, which orders a key's records across them as no clock can. Otherwise, and after
// Repair, it is empty.

func indexKey(space uint64, key string, partition int, offset int64) string {
	return keys.In(space, keys.Index).Text(key).Int(int64(partition)).Int(offset).String()
}

func positionIn[K string | []byte](entry K) spec.Position {
	return spec.Position{Partition: int(keys.UintAt(entry, len(entry)-16)), Offset: keys.LastInt(entry)}
}

// isTrimmed reports whether retention has removed a position.
func (t *Topic) isTrimmed(at spec.Position) bool {
	return uint(at.Partition) < uint(len(t.partitions)) && at.Offset < t.partitions[at.Partition].Start
}

// index adds the records that have been appended from an offset on.
func (p *Partition) index(offset int64, records []byte) {
	var serial []byte
	if t := p.topic; len(t.partitions) > 1 {
		if t.ends != 0 {
			t.ends += p.Next - offset
		} else {
			for _, each := range t.partitions {
				t.ends += each.Next
			}
		}
		serial = keys.Key{}.Int(t.ends)
	}
	for kv := p.topic.Core().DerivedKeys(); len(records) > 0; offset++ {
		var r segment.Record
		r, records = segment.Cut(records) // a gap is appended alone, so no record follows it
		if key := r.Envelope().Key; key != "" {
			kv.Set(indexKey(p.topic.Spec().IndexSpace, key, p.Index(), offset), serial)
			p.topic.known.Add(key)
			p.topic.newest.Update(key, spec.Position{Partition: p.Index(), Offset: offset})
		}
	}
}

// unindexing collects the entries of the records that a rewrite leaves out.
type unindexing struct {
	space     uint64
	partition int
	entries   []string

	key       string // of the first
	kept      bool   // a later record with that key stays
	scattered bool   // the entries are not adjacent in the index
}

func (u *unindexing) see(offset int64, r segment.Record, keep bool) {
	if keep {
		u.kept = u.kept || len(u.entries) > 0 && !u.scattered && r.Envelope().Key == u.key
		return
	}
	key := r.Envelope().Key
	if len(u.entries) == 0 {
		u.key = strings.Clone(key)
	}
	u.entries, u.scattered = append(u.entries, indexKey(u.space, key, u.partition, offset)), u.scattered || u.kept || key != u.key
}

// writeTo deletes a long history as one range, since a read of its key would step over each single
// deletion, under the lock.
func (u *unindexing) writeTo(b store.Batch) {
	if n := len(u.entries); n > core.StepsAtOnce && !u.scattered {
		b.DeleteRange(u.entries[0], u.entries[n-1]+"\x00")
		return
	}
	for _, entry := range u.entries {
		b.Delete(entry)
	}
}

// skipToKey moves a cursor to the first offset before limit that has a key and has not been removed, and
// reports whether there is one. It lets go of the lock to read the index. If the partition changes too much
// meanwhile, it leaves the cursor where it is, and reports false.
func (p *Partition) skipToKey(key string, cursor *log.Cursor, limit int64) (found bool, err error) {
	t, c, space, compactedTo := p.topic, p.topic.Core(), p.topic.Spec().IndexSpace, p.compactedTo
	left := store.Range{From: indexKey(space, key, p.Index(), cursor.Offset()), To: indexKey(space, key, p.Index(), limit)}
	var rows []store.Row
	for page := 1; len(rows) == 0 && !left.Empty(); page = min(4*page, core.StepsAtOnce) {
		view, removed := c.ViewKeys(left, page), p.removals
		failed := c.Unlocked(func() {
			rows, left, err = c.PageKeys(&view)
			rows = slices.DeleteFunc(rows, func(r store.Row) bool { return removed.has(keys.LastInt(r.Key)) })
		})
		if err = cmp.Or(failed, t.Usable(), err); err != nil {
			return false, p.Explain(err)
		}
		if space != t.Spec().IndexSpace || cursor.Offset() < p.Start || compactedTo != p.compactedTo {
			return false, nil
		}
	}
	if found = len(rows) > 0; found {
		limit = keys.LastInt(rows[0].Key)
	}
	cursor.MoveTo(limit)
	return found, nil
}

// lastWithKey returns the last offset in [from, to) that the index has for a key, and that has not
// been removed, or else from-1.
func (p *Partition) lastWithKey(key string, from, to int64) (int64, error) {
	at, found, err := p.topic.lastIndexed(key, spec.Position{Partition: p.Index(), Offset: from}, spec.Position{Partition: p.Index(), Offset: to}, false)
	if !found {
		return from - 1, err
	}
	return at.Offset, err
}

// lastIndexed returns the last position in [from, to) that the index has for a key, and whose record is still there.
// It may be told to let go of the lock while it reads the store.
func (t *Topic) lastIndexed(key string, from, to spec.Position, unlock bool) (at spec.Position, found bool, err error) {
	c, space := t.Core(), t.Spec().IndexSpace
	left := store.Range{From: indexKey(space, key, from.Partition, from.Offset), To: indexKey(space, key, to.Partition, to.Offset), Reverse: true}
	for !left.Empty() && err == nil {
		var rows []store.Row
		view := c.ViewKeys(left, 1)
		if page := func() { rows, left, err = c.PageKeys(&view) }; !unlock {
			page()
		} else if failed := c.Unlocked(page); failed != nil || t.Usable() != nil {
			return at, false, cmp.Or(failed, t.Usable())
		}
		if len(rows) == 0 {
			continue
		}
		if at = positionIn(rows[0].Key); t.holds(at) && !t.partitions[at.Partition].removals.has(at.Offset) {
			return at, true, err
		}
		left.To = indexKey(space, key, at.Partition, 0) // its earlier records have gone too
	}
	return at, false, err
}

// indexIsStale reports whether a good part of the index names removed records.
func (t *Topic) indexIsStale() bool {
	stale := t.Count(spec.Removed) - t.Count(spec.IndexPruned)
	return t.Spec().IndexKeys && stale > 0 && stale >= t.span()/2
}

// pruneIndex deletes the entries of records that retention has removed. It expects the lock.
func (t *Topic) pruneIndex(ctx context.Context) error {
	c, space, removed := t.Core(), t.Spec().IndexSpace, t.Count(spec.Removed)
	for from, to := keys.In(space, keys.Index).Range(); space == t.Spec().IndexSpace; {
		rows, next, err := store.Page(c.Keys(), from, to, core.StepsAtOnce)
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			t.SetCount(spec.IndexPruned, removed)
			break
		}
		for _, r := range rows {
			if t.isTrimmed(positionIn(r.Key)) {
				c.Delete(r.Key)
			}
		}
		from = next
		if err := t.Yield(ctx); err != nil {
			return err
		}
	}
	return nil
}
