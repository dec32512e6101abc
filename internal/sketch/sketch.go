// Package sketch finds the names that have many messages waiting in a log, in bounded memory.
//
// It is like a Misra-Gries summary in buckets, but a name that finds its bucket full takes one from
// a single count there. If it took from each, five names that came in turn would never be found.
// A name is found if it has a fair share of its bucket's traffic. A mistake either way costs only
// fairness or speed.
package sketch

import "github.com/cespare/xxhash/v2"

// Sketch counts the names of one log. The zero value is empty.
type Sketch struct {
	buckets []bucket
	misses  int // since the buckets last grew
}

type bucket [4]counter

type counter struct {
	hash  uint64
	count int64
	since int64 // the offset at which it began to count
}

const minBuckets = 8

// Busy counts a message at the end of a log, whose unread offsets begin at cursor. It reports
// whether about threshold of them have that name, and then forgets it. It keeps about maxNames.
func (s *Sketch) Busy(name string, cursor, end, threshold int64, maxNames int) bool {
	if end-cursor < threshold/4 {
		return false
	}
	if s.buckets == nil || s.misses > len(s.buckets) && len(s.buckets)*len(bucket{}) < maxNames {
		s.grow()
	}
	c := s.find(xxhash.Sum64String(name), end)
	if c == nil {
		return false
	}
	if c.count++; c.count >= threshold && c.since < cursor { // some have been read
		c.count, c.since = c.count*(end-cursor)/(end-c.since), cursor
	}
	if c.count < threshold {
		return false
	}
	*c = counter{}
	return true
}

func (s *Sketch) find(hash uint64, end int64) (free *counter) {
	b := &s.buckets[hash%uint64(len(s.buckets))]
	for i := range b {
		if c := &b[i]; c.count == 0 {
			free = c
		} else if c.hash == hash {
			return c
		}
	}
	if free != nil {
		*free = counter{hash: hash, since: end}
		return free
	}
	s.misses++
	b[s.misses%len(b)].count--
	return nil
}

func (s *Sketch) grow() {
	old := s.buckets
	s.buckets, s.misses = make([]bucket, max(4*len(old), minBuckets)), 0
	for _, b := range old {
		for _, c := range b {
			if c.count > 0 {
				*s.find(c.hash, 0) = c // a bucket's counters only spread out
			}
		}
	}
}
