// Package offsets keeps sets of log offsets, such as the messages that a queue has settled.
//
// A stretch that is wholly present or wholly absent takes next to no memory however long it is. Anywhere else an
// offset takes about a bit.
package offsets

import "math"

// Set is a set of offsets from 0 up to, but not including, math.MaxInt64. Arguments outside that span are never
// members, and ranges are cut to fit it. The zero value is empty. A Set may be moved but not copied, and only
// Add and AddRange change it.
type Set struct {
	floor int64 // the lowest absent offset
	end   int64 // one past the highest present offset

	// hot, unless nil, is the tree's page number hotIndex. It saves a descent when adds are close together.
	hot      *page
	hotIndex int64

	tree tree
}

// Add adds offset, and reports whether that changed the set.
func (s *Set) Add(offset int64) bool {
	if offset < s.floor || offset == math.MaxInt64 {
		return false
	}
	if s.hot == nil || offset>>pageShift != s.hotIndex {
		return s.addCold(offset)
	}
	word, bit := &s.hot[uint64(offset)%pageSize/64], uint64(1)<<(uint64(offset)%64)
	if *word&bit != 0 {
		return false
	}
	*word |= bit
	if *word == allOnes && s.hot.full() {
		s.AddRange(offset, offset+1) // lets the tree drop the page
		return true
	}
	s.added(offset, offset+1)
	return true
}

// addCold adds an offset that is not on the hot page, and makes its page the hot one.
func (s *Set) addCold(offset int64) bool {
	if s.heat(offset); s.hot != nil {
		return s.Add(offset)
	}
	if s.Has(offset) {
		return false
	}
	s.AddRange(offset, offset+1)
	s.heat(offset)
	return true
}

func (s *Set) heat(offset int64) {
	s.tree.cover(uint64(offset) + 1)
	s.hot, s.hotIndex = s.tree.leaf(uint64(offset)).page, offset>>pageShift
}

// AddRange adds the offsets in [from, to), at a cost that does not depend on how many they are.
func (s *Set) AddRange(from, to int64) {
	if from = max(from, s.floor); from >= to {
		return
	}
	s.hot = nil
	s.tree.cover(uint64(to))
	s.tree.fill(&s.tree.root, s.tree.shift(), uint64(from), uint64(to))
	s.added(from, to)
}

// added moves floor and end once the tree holds [from, to).
func (s *Set) added(from, to int64) {
	if to >= s.end {
		s.end = to
		if from == s.floor {
			s.floor = to
		}
	} else if from == s.floor {
		s.floor = s.next(to, false)
	}
}

// Has reports whether offset is present.
func (s *Set) Has(offset int64) bool {
	if offset < s.floor || offset >= s.end {
		return offset >= 0 && offset < s.floor
	}
	at := uint64(offset)
	n := s.tree.leaf(at)
	return n.full || n.page != nil && n.page[at%pageSize/64]>>(at%64)&1 != 0
}

// NextAbsent returns the lowest absent offset that is at least from.
func (s *Set) NextAbsent(from int64) int64 {
	if from > s.floor && from < s.end {
		return s.next(from, false)
	}
	return max(from, s.floor)
}

// NextPresent returns the lowest present offset that is at least from, or math.MaxInt64 if there is none.
func (s *Set) NextPresent(from int64) int64 {
	switch from = max(from, 0); {
	case from >= s.end:
		return math.MaxInt64
	case from < s.floor:
		return from
	}
	return s.next(from, true)
}

// next searches from an offset below s.end, so there is always an answer.
func (s *Set) next(from int64, present bool) int64 {
	if s.hot != nil && from>>pageShift == s.hotIndex {
		if at := s.hot.next(uint64(from)%pageSize, present); at < pageSize {
			return s.hotIndex<<pageShift + int64(at)
		}
	}
	return int64(s.tree.root.next(s.tree.shift(), uint64(from), present))
}

// Slice returns a new set of the members in [from, to).
func (s *Set) Slice(from, to int64) *Set {
	part := new(Set)
	for from = s.NextPresent(from); from < to; from = s.NextPresent(from) {
		end := min(s.NextAbsent(from), to)
		part.AddRange(from, end)
		from = end
	}
	return part
}

// Count returns how many of the offsets in [from, to) are present. It reads the partly filled pages in between.
func (s *Set) Count(from, to int64) int64 {
	from, to = max(from, 0), min(to, s.end)
	switch {
	case from >= to:
		return 0
	case to <= s.floor:
		return to - from
	}
	return int64(s.tree.root.count(s.tree.shift(), uint64(from), uint64(to)))
}
