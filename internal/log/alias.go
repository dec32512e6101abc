package log

import "github.com/millrace/millrace/segment"

// The logs of a fan-out take the same records in step. Once one has been in step with
// another for a while, its chunks are only views of that other's, so the records are in memory
// once. A log that is seldom in step keeps copying, or it would have a chunk for each.

// aliasing records the log that this one has lately been in step with.
type aliasing struct {
	origin           *Log
	originNext, next int64 // of both logs, after the last run
	runs             int
}

const runsToAlias = 4

// shared is the memory behind a chunk and its views.
type shared struct {
	bytes  int64
	chunks int
}

// Alias adds a run of records that origin has just appended, from the given offset,
// without copying them. If it returns false, the caller appends them.
func (l *Log) Alias(origin *Log, first int64, records []byte) bool {
	a := &l.aliasing
	if a.origin != origin || a.originNext != first || a.next != l.Next {
		a.origin, a.runs = origin, 0
	}
	a.originNext, a.next, a.runs = origin.Next, l.Next+origin.Next-first, a.runs+1
	source := origin.open()
	if a.runs < runsToAlias || source == nil || source.view || source.First > first {
		return false
	}
	if source.shared == nil {
		source.shared = &shared{bytes: int64(cap(source.data)), chunks: 1}
	}
	end := len(source.data)
	c := l.open()
	if c == nil || !c.view || c.shared != source.shared || c.from+len(c.data) != end-len(records) {
		c = l.addChunk(nil)
		c.view, c.shared, c.from = true, source.shared, end-len(records)
		c.shared.chunks++
	}
	c.data = source.data[c.from:end:end]
	for len(records) > 0 {
		var r segment.Record
		r, records = segment.Cut(records)
		l.count(c, r)
	}
	return true
}

// free returns the memory that dropping c gives back.
func (c *chunk) free() int64 {
	if c.shared == nil {
		return int64(cap(c.data))
	}
	c.shared.chunks--
	if c.shared.chunks > 0 {
		return 0
	}
	return c.shared.bytes
}
