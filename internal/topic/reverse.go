package topic

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"slices"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/heap"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// Found is a record and where it lies. The record is read-only.
type Found struct {
	spec.Position
	Record segment.Record
}

// backward is what a Reader has yet to read of one partition, from its end.
type backward struct {
	*readRange         // the cursor stays at the first offset to read, and end comes down to it
	loaded     []Found // from end on, oldest first
	removed    removals
	erasures   int64
	ranked     bool // the node's key is that of the last loaded record
	node       heap.Node[*backward]
}

// reverseBytes bounds the records that a reverse read holds of all its partitions.
const reverseBytes = 8 << 20

// Backwards yields the reader's records newest first: each partition's in order, merged by layout and
// then by rank. After ErrGap or ErrCorrupt it can go on. It is called without the lock.
func (r *Reader) Backwards(ctx context.Context, yield func(Found, error) bool) {
	var newest heap.Heap[*backward]
	var later []*backward // their next records are of an earlier layout
	for i := range r.ranges {
		b := &backward{readRange: &r.ranges[i]}
		b.node.Value, later = b, append(later, b)
	}
	r.blocks.Prefetch, r.blocks.Reuse = false, len(r.ranges) == 1
	var layouts []int
	if err := r.topic.View(func() error {
		for layout := 0; layout < len(r.topic.partitions); {
			layouts, layout = append(layouts, layout), r.topic.layoutAfter(layout)
		}
		return nil
	}); err != nil {
		yield(Found{}, err)
		return
	}
	for _, earlier := range slices.Backward(layouts) {
		for _, b := range later {
			newest.Set(&b.node, math.MinInt64)
		}
		for first := newest.Min(); first != nil; first = newest.Min() {
			b := first.Value
			if len(b.loaded) > 0 && b.erasures != r.topic.erasures.Load() {
				b.end, b.loaded, b.ranked = b.loaded[len(b.loaded)-1].Offset+1, nil, false
			}
			if n := len(b.loaded) - 1; n >= 0 && (b.ranked || newest.Len() == 1) {
				found := b.loaded[n]
				if b.loaded, b.ranked = b.loaded[:n], false; !yield(found, nil) {
					return
				}
			} else if n >= 0 {
				rank, err := r.rank(b.loaded[n])
				if err != nil {
					yield(Found{}, err)
					return
				}
				b.ranked = true
				newest.Set(first, -rank)
			} else if more, err := r.loadBack(ctx, b, earlier); err != nil && (!yield(Found{}, err) || !errs.Passing(err)) {
				return
			} else if !more {
				newest.Remove(first)
			}
		}
	}
}

// rank orders the records of different partitions, the newest highest. That is by time of appending,
// except that one key's records go by the serial numbers in the index, as they do for Last.
func (r *Reader) rank(f Found) (rank int64, err error) {
	if r.opts.Key == "" {
		return f.Record.Appended(), nil
	}
	t, c := r.topic, r.topic.Core()
	var serial []byte
	err = t.View(func() (err error) {
		p := t.partitions[f.Partition]
		if !t.Spec().IndexKeys || f.Offset < p.indexedFrom {
			return nil
		}
		var found, unstored bool
		entry := indexKey(t.Spec().IndexSpace, r.opts.Key, f.Partition, f.Offset)
		if serial, found, unstored = c.UnstoredKey(entry); !unstored {
			failed := c.Unlocked(func() { serial, found, err = c.StoredKeys().Get(entry) })
			err = cmp.Or(failed, t.Usable(), p.Explain(err))
		}
		if !found { // it has just been removed, and must not hold back the rest of its partition
			serial = keys.Key{}.Int(math.MaxInt64)
		}
		return err
	})
	if len(serial) == 0 { // it is older than any record that has one
		return max(f.Record.Appended(), 0) - math.MaxInt64, err
	}
	return keys.LastInt(serial), err
}

// loadBack loads the wanted records of the block before b's end. It reports whether that has come down,
// which it does not once only records of an earlier layout, or none, are left.
func (r *Reader) loadBack(ctx context.Context, b *backward, earlier int) (more bool, err error) {
	var block log.Cursor
	var from int64
	p := b.partition
	if err := cmp.Or(ctx.Err(), r.topic.View(func() (err error) {
		from = max(b.cursor.Offset(), p.layoutEnd(earlier))
		if r.opts.Key != "" && r.topic.Spec().IndexKeys && b.end > max(from, p.indexedFrom, p.Start) {
			last, err := p.lastWithKey(r.opts.Key, max(from, p.indexedFrom, p.Start), b.end)
			if err != nil {
				return p.Explain(err)
			}
			b.end = last + 1
		}
		if more = b.end > from; !more {
			return nil
		}
		if b.end <= p.Start {
			gap := p.Gap(from)
			gap.End, b.end = b.end, from
			return gap
		}
		block.MoveTo(b.end - 1)
		err = p.Load(&block, b.end, &r.blocks)
		if damage, ok := errors.AsType[*log.Damage](err); ok {
			b.end = min(damage.First, b.end-1)
		}
		from, b.removed, b.erasures = max(from, p.Start), p.removals, r.topic.erasures.Load()
		return p.Explain(err)
	})); err != nil || !more || block.Offset() == b.end-1 && !block.Loaded() { // the last: its segment has been replaced
		return more, err
	}
	block = block.Rewound()
	b.end, r.current = max(from, min(block.Offset(), b.end-1)), b.readRange
	b.since, b.loaded = 0, b.loaded[:0]
	for offset, record := block.Next(); record != nil; offset, record = block.Next() {
		if offset >= from && !b.removed.has(offset) && r.wants(record) {
			if record = r.topic.present(record, r.compacted); record != nil {
				b.loaded = append(b.loaded, Found{spec.Position{Partition: p.Index(), Offset: offset}, record})
			}
		}
	}
	if quota := reverseBytes / len(r.ranges); int(block.Bytes()) > quota {
		b.keepNewest(quota)
	}
	return true, nil
}

// keepNewest lets go of b's block, and keeps copies of about so many bytes of its last records.
func (b *backward) keepNewest(size int) {
	at := len(b.loaded)
	for ; at > 0 && size > 0; size -= len(b.loaded[at].Record) {
		at--
		b.loaded[at].Record = bytes.Clone(b.loaded[at].Record)
	}
	if at > 0 {
		b.end = b.loaded[at].Offset
	}
	b.loaded = slices.Clone(b.loaded[at:])
}
