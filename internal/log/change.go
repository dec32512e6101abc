package log

import (
	"cmp"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/segment"
)

// Change is one log's part of a checkpoint. It is planned under the lock,
// written without it, and installed under it once the checkpoint is durable.
type Change struct {
	// ReadSoon keeps what is written in the page cache.
	ReadSoon bool

	log   *Log
	shape Shape

	dropped  []Segment // nothing in them is wanted
	replaced []Segment // copied into what is written, ahead of the chunks
	keep     func(offset int64, r segment.Record) bool
	chunks   []chunk
	extend   Segment // the segment to go on with, if any
	inline   bool

	written        []Segment
	plain, encoded int64 // bytes
}

// maxInline is how much a log keeps inline: about 64 KiB, since more is worth a file's
// sync. It differs between logs, or those that fill at one pace, as a topic's partitions
// do, would all need their files in the same checkpoint, and hold publishers up.
func (l *Log) maxInline() int64 { return min(int64(40+l.ID%7*8)<<10, l.Shape.SegmentBytes) }

// SegmentTarget is the size at which a segment ends now. Space is freed a segment at a time, so
// while the broker holds little, as it does on a small disk, its segments are small too.
func (l *Log) SegmentTarget() int64 {
	return min(l.Shape.SegmentBytes, max((l.disk.SegmentBytes+l.disk.UnstoredBytes)/8, 2<<20))
}

func (l *Log) newChange() *Change {
	c := &Change{log: l, shape: l.Shape}
	c.shape.SegmentBytes = l.SegmentTarget()
	return c
}

// Plan returns the change that stores the tail and drops whatever dead says is
// no longer wanted. Records before floor are on their way out, so a segment
// that holds some is not extended: it would never be free to delete.
func (l *Log) Plan(floor int64, dead func(Extent) bool) *Change {
	l.Seal()
	l.dropChunks(func(c chunk) bool { return dead(c.Extent) })
	c := l.newChange()
	c.chunks = slices.Clone(l.tail)
	l.segments = slices.DeleteFunc(l.segments, func(s Segment) bool {
		if !dead(s.Extent) {
			return false
		}
		c.dropped, l.stored = append(c.dropped, s), l.stored-s.Bytes
		l.disk.SegmentBytes -= s.Bytes
		return true
	})
	if len(c.chunks) == 0 {
		return c
	}
	rest, size := l.segments, l.unstored
	if n := len(rest); n > 0 && rest[n-1].Inline {
		c.extend, rest, size = rest[n-1], rest[:n-1], size+rest[n-1].Bytes
	}
	c.inline = size < l.maxInline()
	if c.inline {
		return c
	}
	if c.extend.Inline {
		c.replaced, c.extend = []Segment{c.extend}, Segment{}
	}
	if n := len(rest); n > 0 && !rest[n-1].Inline && rest[n-1].First >= floor && segment.Align(rest[n-1].Bytes) < c.shape.SegmentBytes {
		c.extend = rest[n-1]
	}
	return c
}

// Rewrite returns the change that replaces adjacent segments with copies of the
// records that keep accepts. Offsets stay as they are. The list may be out of
// date: what has been dropped since stays so, and what has been added is kept.
func (l *Log) Rewrite(segments []Segment, keep func(offset int64, r segment.Record) bool) *Change {
	c := l.newChange()
	if len(segments) == 0 {
		return c
	}
	first, end := segments[0].First, segments[len(segments)-1].End
	for _, s := range l.segments {
		if s.End > first && s.First < end {
			c.replaced = append(c.replaced, s)
		}
	}
	c.keep = func(offset int64, r segment.Record) bool { return offset < first || offset >= end || keep(offset, r) }
	return c
}

// parallelSyncs is how many segment files are open and syncing at once.
const parallelSyncs = 16

// Write writes and syncs the files of the changes, and adds their index to b.
func (d *Disk) Write(b store.Batch, changes []*Change) error {
	gone := slices.Clone(d.retired)
	for _, id := range d.retired {
		b.Delete(keys.New(keys.Retired).Uint(id).String())
	}
	for _, c := range changes {
		for _, s := range c.dropped {
			b.Delete(c.key(s))
			gone = append(gone, s.ID)
		}
	}
	deleteBlocks(b, gone)
	var syncs errgroup.Group
	syncs.SetLimit(parallelSyncs)
	firstID := d.nextID
	var err error
	for _, c := range changes {
		if err = d.write(b, c, &syncs); err != nil {
			break
		}
	}
	if err = errors.Join(err, syncs.Wait()); err == nil && d.nextID != firstID {
		b.Set(keys.New(keys.NextSegment).String(), keys.Key{}.Uint(d.nextID))
		err = d.fs.SyncDir(d.dir)
	}
	if err == nil {
		d.retired = nil
	}
	for id := firstID; err != nil && id < d.nextID; id++ {
		d.obsolete = append(d.obsolete, id)
	}
	return err
}

// deleteBlocks deletes the index of segments. A range is costly to Pebble, so those in a row share one.
func deleteBlocks(b store.Batch, segments []uint64) {
	slices.Sort(segments)
	for first, i := 0, 0; i < len(segments); i++ {
		if end := segments[i] + 1; i == len(segments)-1 || segments[i+1] != end {
			b.DeleteRange(keys.New(keys.Block).Uint(segments[first]).String(), keys.New(keys.Block).Uint(end).String())
			first = i + 1
		}
	}
}

func (d *Disk) write(b store.Batch, c *Change, syncs *errgroup.Group) error {
	w := writer{disk: d, change: c, batch: b, syncs: syncs, segment: c.extend, out: d.buffers.out}
	w.pending.Records = d.buffers.pending
	for _, s := range c.replaced {
		// Readers may use its index until Install, so that goes one Write later.
		b.Delete(c.key(s))
		b.Set(keys.New(keys.Retired).Uint(s.ID).String(), nil)
		if err := Each(c.log, s, w.add); err != nil {
			return w.finish(err)
		}
	}
	for _, k := range c.chunks {
		if err := w.add(segment.Block{First: k.First, End: k.End, Latest: k.Latest, Records: k.data}); err != nil {
			return w.finish(err)
		}
	}
	return w.finish(nil)
}

func (c *Change) key(s Segment) string {
	return keys.New(keys.Segment).Uint(c.log.ID).Uint(s.ID).String()
}

// Install points the log at what was written, and frees the chunks.
func (c *Change) Install() {
	l, d := c.log, c.log.disk
	for _, s := range slices.Concat(c.dropped, c.replaced) {
		if !s.Inline {
			d.obsolete = append(d.obsolete, s.ID)
		}
	}
	for _, s := range c.replaced {
		d.retired = append(d.retired, s.ID)
	}
	if len(c.written) == 0 {
		return
	}
	// Block headers can outweigh a few records, but not the many whose size this foretells.
	l.Shrunk = min(float64(c.encoded)/float64(max(c.plain, 1)), 1)
	l.segments = slices.DeleteFunc(l.segments, func(s Segment) bool {
		return s.ID == c.extend.ID || slices.Contains(c.replaced, s)
	})
	i, _ := slices.BinarySearchFunc(l.segments, c.written[0], func(a, b Segment) int { return cmp.Compare(a.First, b.First) })
	d.SegmentBytes -= l.stored
	l.segments, l.stored = slices.Insert(l.segments, i, c.written...), 0
	for _, s := range l.segments {
		l.stored += s.Bytes
	}
	d.SegmentBytes += l.stored
	end := c.written[len(c.written)-1].End
	l.dropChunks(func(k chunk) bool { return k.End <= end })
}
