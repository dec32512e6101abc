package log

import (
	"sort"

	"github.com/millrace/millrace/segment"
)

// Cursor walks a log one block at a time. Log.Fill or Reader.Load gives it a
// block, and Next takes records from that block without any lock.
type Cursor struct {
	offset int64 // of the next record
	first  int64 // of the block
	end    int64 // where the block, or the limit, stops it
	data   []byte
	at     int   // the index in data of the record at offset
	chunk  int64 // the first offset, plus one, of the chunk that at refers to
}

// Offset is where the cursor stands.
func (c *Cursor) Offset() int64 { return c.offset }

// Loaded reports whether the cursor has more of its block left.
func (c *Cursor) Loaded() bool { return c.offset < c.end }

// Left is how many offsets its block has left.
func (c *Cursor) Left() int64 { return max(c.end-c.offset, 0) }

// Bytes is the memory of the block that the cursor holds.
func (c *Cursor) Bytes() int64 { return int64(cap(c.data)) }

// MoveTo moves the cursor. It keeps its block if that lies ahead in it.
func (c *Cursor) MoveTo(offset int64) {
	if offset < c.offset || offset > max(c.end, c.offset) {
		*c = Cursor{offset: offset}
	}
	for c.offset < offset {
		c.step()
	}
}

// Rewound returns a cursor at the start of c's block, which is loaded.
func (c *Cursor) Rewound() Cursor {
	return Cursor{offset: c.first, first: c.first, end: c.end, data: c.data}
}

// Unload lets go of the block's memory.
func (c *Cursor) Unload() { c.data, c.end = nil, 0 }

// Next returns the next message of the block, or nil at its end.
func (c *Cursor) Next() (offset int64, r segment.Record) {
	for c.offset < c.end {
		offset = c.offset
		r = c.step()
		if !r.IsGap() {
			return offset, r
		}
	}
	return c.offset, nil
}

// Peek returns the next record of the block, which may be a gap, or nil at its end.
func (c *Cursor) Peek() (r segment.Record) {
	if c.offset < c.end {
		r, _ = segment.Cut(c.data[c.at:])
	}
	return r
}

// Pass moves past the message that Peek has returned.
func (c *Cursor) Pass(r segment.Record) { c.at, c.offset = c.at+len(r), c.offset+1 }

func (c *Cursor) step() segment.Record {
	r, rest := segment.Cut(c.data[c.at:])
	c.at = len(c.data) - len(rest)
	c.offset += r.Span()
	return r
}

// enter gives the cursor a block that ends after its offset.
func (c *Cursor) enter(first, end int64, data []byte, limit int64) {
	want := c.offset
	*c = Cursor{offset: first, first: first, end: end, data: data}
	c.MoveTo(max(want, first))
	c.end = min(end, limit)
}

// Fill gives c the records from its offset up to limit, as far as one chunk
// holds them. If they are not in memory it returns their segment instead, for
// Reader.Load. Where the log has a hole, it moves c past it.
func (l *Log) Fill(c *Cursor, limit int64) (in Segment, stored bool) {
	if n := len(l.segments); n > 0 && c.offset < l.segments[n-1].End {
		return l.segments[sort.Search(n, func(i int) bool { return l.segments[i].End > c.offset })], true
	}
	i := sort.Search(len(l.tail), func(i int) bool { return l.tail[i].End > c.offset })
	if i == len(l.tail) {
		// A cursor that has caught up keeps its place in the chunk, which may grow.
		c.Unload()
		c.MoveTo(max(c.offset, limit))
		return Segment{}, false
	}
	if k := &l.tail[i]; c.chunk == k.First+1 {
		c.data, c.end = k.data, min(k.End, limit) // the chunk has grown
	} else {
		c.enter(k.First, k.End, k.data, limit)
		c.chunk = k.First + 1
	}
	return Segment{}, false
}
