// Package log is the one kind of log behind both partitions and queues: a run
// of records, numbered by offset.
//
// The newest records are a tail of chunks in memory. A checkpoint moves them
// into segments. A segment is a file of blocks or, while it is short, a few
// blocks kept inline in the store, so that a quiet log costs no file.
//
// The owner's lock guards every Log and Disk.TailBytes. Bytes that a log has
// handed out never change, so readers use them without that lock.
package log

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/internal/wire"
	"github.com/millrace/millrace/segment"
)

// Shape says how a log's records are cut up and stored.
type Shape struct {
	BlockBytes   int
	SegmentBytes int64
	Codec        segment.Codec
}

// Log is one log. Offsets run from Start to Next.
type Log struct {
	ID    uint64
	Start int64 // the owner moves it up to remove records
	Next  int64
	Shape Shape

	// Shrunk is the share of their size that the records last stored took, or zero.
	Shrunk float64

	disk     *Disk
	latest   int64 // the greatest time of appending so far
	segments []Segment
	tail     []chunk
	stored   int64 // the bytes of all segments
	unstored int64 // the bytes of all chunks
	hint     int   // the size that the next chunk will probably reach
	aliasing aliasing
}

// Extent describes a stretch of a log.
type Extent struct {
	First, End int64
	Bytes      int64

	// Latest is the greatest time of appending in the log up to End. It never
	// falls from one extent to the next, even where the clock did.
	Latest int64
}

// Segment is a stored stretch of a log. A queue's may have holes.
type Segment struct {
	Extent
	ID     uint64
	Inline bool
}

func (s *Segment) layout(c *wire.Codec) {
	for _, n := range []*int64{&s.First, &s.End, &s.Bytes, &s.Latest} {
		wire.Int(c, n)
	}
	wire.Bool(c, &s.Inline)
}

type chunk struct {
	Extent
	data   []byte
	sealed bool

	shared *shared
	view   bool // of another log's chunk, from this index on
	from   int
}

const minChunk = 256

// Layout describes how a log's own state is stored.
func (l *Log) Layout(c *wire.Codec) {
	wire.Int(c, &l.Start)
	wire.Int(c, &l.Next)
	wire.Int(c, &l.latest)
}

// Append copies a record to the end of the log.
func (l *Log) Append(r segment.Record) {
	c := l.open()
	if c == nil || cap(c.data)-len(c.data) < len(r) {
		c = l.makeRoom(c, len(r))
	}
	c.data = append(c.data, r...)
	l.count(c, r)
}

// CutBlock splits a block's worth off a run of records. A record that is as large as a block
// stands alone, so that no reader holds it for the sake of a small one.
func CutBlock(records []byte, blockBytes int) (block, rest []byte) {
	for rest = records; len(rest) > 0 && len(records)-len(rest) < blockBytes; {
		r, after := segment.Cut(rest)
		if len(r) >= blockBytes && len(rest) < len(records) {
			break
		}
		rest = after
	}
	n := len(records) - len(rest)
	return records[:n:n], rest
}

// Adopt adds a block of records without copying them, so that many logs can
// share one copy. They must never change afterwards.
func (l *Log) Adopt(block []byte) {
	c := l.addChunk(nil)
	for rest := block; len(rest) > 0; {
		var r segment.Record
		r, rest = segment.Cut(rest)
		l.count(c, r)
	}
	c.data, c.sealed = block[:len(block):len(block)], true
	l.disk.TailBytes += int64(len(block))
}

func (l *Log) count(c *chunk, r segment.Record) {
	if r.IsGap() {
		l.Next += r.Span()
	} else {
		l.Next, l.latest = l.Next+1, max(l.latest, r.Appended())
	}
	l.unstored += int64(len(r))
	l.disk.Largest = max(l.disk.Largest, int64(len(r)))
	l.disk.UnstoredBytes += int64(len(r))
	c.End, c.Latest, c.Bytes = l.Next, l.latest, c.Bytes+int64(len(r))
}

// open returns the chunk that takes appends, or nil.
func (l *Log) open() *chunk {
	if n := len(l.tail); n > 0 && !l.tail[n-1].sealed {
		return &l.tail[n-1]
	}
	return nil
}

// makeRoom returns a chunk with space for n more bytes. Chunks begin small and
// double, so that thousands of quiet logs take little memory.
func (l *Log) makeRoom(c *chunk, n int) *chunk {
	if c == nil || c.view || len(c.data)+n > l.Shape.BlockBytes {
		l.Seal()
		return l.addChunk(make([]byte, 0, max(n, min(max(l.hint+l.hint/8, minChunk), l.Shape.BlockBytes))))
	}
	grown := make([]byte, len(c.data), min(2*(len(c.data)+n), l.Shape.BlockBytes))
	copy(grown, c.data)
	l.disk.TailBytes += int64(cap(grown) - cap(c.data))
	c.data = grown
	if c.shared != nil {
		c.shared.bytes = int64(cap(grown))
	}
	return c
}

func (l *Log) addChunk(data []byte) *chunk {
	l.Seal()
	l.disk.TailBytes += int64(cap(data))
	l.tail = append(l.tail, chunk{Extent: Extent{First: l.Next, End: l.Next}, data: data})
	return &l.tail[len(l.tail)-1]
}

// Seal has the next append begin a chunk.
func (l *Log) Seal() {
	if c := l.open(); c != nil {
		c.sealed, l.hint = true, len(c.data)
		if c.view {
			l.hint = 0
		}
	}
}

// Forget frees the chunks that lie wholly before an offset, sparing the one
// that takes appends. Records consumed this early never reach a segment.
func (l *Log) Forget(before int64) {
	if len(l.tail) > 0 && l.tail[0].End <= before && l.tail[0].sealed {
		l.dropChunks(func(c chunk) bool { return c.End <= before && c.sealed })
	}
}

func (l *Log) dropChunks(drop func(chunk) bool) {
	l.tail = slices.DeleteFunc(l.tail, func(c chunk) bool {
		if !drop(c) {
			return false
		}
		l.disk.TailBytes -= c.free()
		l.disk.UnstoredBytes -= c.Bytes
		l.unstored -= c.Bytes
		return true
	})
}

// Segments lists the stored segments, oldest first. The caller must copy it
// before letting go of the lock.
func (l *Log) Segments() []Segment { return l.segments }

// Holds reports whether a segment is still part of the log.
func (l *Log) Holds(id uint64) bool {
	return slices.ContainsFunc(l.segments, func(s Segment) bool { return s.ID == id })
}

// Unstored is the size of the records that are not yet in a segment.
func (l *Log) Unstored() int64 { return l.unstored }

// Bytes estimates the size of the records from an offset on. Within a segment
// or a chunk it takes records to be of equal size.
func (l *Log) Bytes(from int64) int64 {
	total := l.stored + l.unstored
	for e := range l.Extents {
		if e.End > from {
			return total - int64(float64(e.Bytes)*float64(max(from-e.First, 0))/float64(e.End-e.First))
		}
		total -= e.Bytes
	}
	return 0
}

// Extents yields the segments and then the chunks, oldest first.
func (l *Log) Extents(yield func(Extent) bool) {
	for _, s := range l.segments {
		if !yield(s.Extent) {
			return
		}
	}
	for _, c := range l.tail {
		if !yield(c.Extent) {
			return
		}
	}
}

// Since returns an offset before which nothing was appended at or after t.
// If that lies in a segment, it returns the segment too, for Disk.Since.
func (l *Log) Since(t int64) (offset int64, in Segment) {
	if i, _ := slices.BinarySearchFunc(l.segments, t, func(s Segment, t int64) int { return cmp.Compare(s.Latest, t) }); i < len(l.segments) {
		return l.segments[i].First, l.segments[i]
	}
	for _, c := range l.tail {
		if c.Latest >= t {
			return c.First, Segment{}
		}
	}
	return l.Next, Segment{}
}
