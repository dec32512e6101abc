package state

import (
	"bytes"
	"cmp"
	"slices"
	"sort"
)

// Merger reads several runs together, in the order of their keys.
type Merger struct {
	readers []*runReader // those that are not at their end
	added   int
}

// Add adds runs, which are newer than those added before. If consume is set, what is read
// of them is deleted. If not, they stay as they are, and are read from a key on.
func (m *Merger) Add(of *SortedRuns, consume bool, from []byte) error {
	return m.add(of, of.runs, consume, from)
}

func (m *Merger) add(of *SortedRuns, runs []run, consume bool, from []byte) (err error) {
	of.changed = of.changed || consume
	for i := range runs {
		r := &runReader{of: of, run: &runs[i], consume: consume, age: m.added}
		if m.added++; consume {
			err = r.read()
		} else {
			place := runs[i]
			r.run = &place
			err = r.seek(from)
		}
		if err != nil {
			return err
		} else if r.chunk != nil {
			m.readers = append(m.readers, r)
		}
	}
	return nil
}

// AddBytes is Add for a run that Bytes returned, which stays as it is.
func (m *Merger) AddBytes(data, from []byte) error {
	r := &runReader{run: &run{end: 1}, chunk: bytes.Clone(data), age: m.added}
	err := r.seek(from)
	if m.added++; r.chunk != nil {
		m.readers = append(m.readers, r)
	}
	return err
}

// Bytes merges the runs into one in memory. It returns nil if that would pass a limit.
func (m *Merger) Bytes(limit int, combine Combine) (data []byte, err error) {
	_, _, err = m.Run(func() bool { return len(data) > limit }, combining(combine, func(key, value []byte) error {
		data = appendField(appendField(data, key), value)
		return nil
	}))
	if err != nil || len(data) > limit {
		return nil, err
	}
	return data, nil
}

// combining returns a visitor for Run that passes on one value for each key.
func combining(combine Combine, add func(key, value []byte) error) func([]byte, [][]byte) error {
	return func(key []byte, parts [][]byte) (err error) {
		value := parts[0]
		if len(parts) > 1 {
			if value, err = combine(key, parts); err != nil {
				return err
			}
		}
		return add(key, value)
	}
}

// Run visits the lowest key, with its parts oldest first, and goes on until full says to
// stop. Unless it has finished, it returns the next key.
func (m *Merger) Run(full func() bool, visit func(key []byte, parts [][]byte) error) (next []byte, finished bool, err error) {
	slices.SortFunc(m.readers, compareReaders)
	var parts [][]byte
	for taken := false; len(m.readers) > 0; taken = true {
		key := m.readers[0].key
		if taken && full() {
			return key, false, nil
		}
		for parts = parts[:0]; len(parts) < len(m.readers) && bytes.Equal(m.readers[len(parts)].key, key); {
			parts = append(parts, m.readers[len(parts)].value)
		}
		// Going backwards, readers that all have the same next key stay where they are.
		for i := len(parts) - 1; i >= 0; i-- {
			if err := m.readers[i].advance(); err != nil {
				return nil, false, err
			} else if m.readers[i].chunk == nil {
				m.readers = slices.Delete(m.readers, i, i+1)
			} else {
				SinkFirst(m.readers[i:], compareReaders)
			}
		}
		if err := visit(key, parts); err != nil {
			return nil, false, err
		}
	}
	return nil, true, nil
}

func compareReaders(a, b *runReader) int {
	if order := bytes.Compare(a.key, b.key); order != 0 {
		return order
	}
	return cmp.Compare(a.age, b.age)
}

// SinkFirst moves the first element to its place among the others, which are sorted.
func SinkFirst[T any](s []T, compare func(a, b T) int) {
	first := s[0]
	if len(s) == 1 || compare(first, s[1]) <= 0 {
		return
	}
	place, _ := slices.BinarySearchFunc(s[2:], first, compare)
	place++
	copy(s, s[1:place+1])
	s[place] = first
}

// runReader stands at the first entry of a run, and moves the run's start as it advances.
type runReader struct {
	of      *SortedRuns
	run     *run
	consume bool // it deletes the chunks that it has passed
	age     int  // its place among the runs of a merger

	chunk      []byte // nil at the end of the run
	key, value []byte
	next       int64 // where the entry ends in the chunk
}

func (r *runReader) read() (err error) {
	if r.chunk == nil {
		if r.run.first >= r.run.end {
			return nil
		}
		if r.chunk, err = r.of.scope.Batch.Get(r.of.chunkKey(r.run, r.run.first)); err != nil {
			return err
		} else if r.run.skip >= int64(len(r.chunk)) {
			return ErrMalformed
		}
	}
	key, rest, err := cutField(r.chunk[r.run.skip:])
	if err == nil {
		r.value, rest, err = cutField(rest)
	}
	r.key, r.next = key, int64(len(r.chunk)-len(rest))
	return err
}

func (r *runReader) advance() error {
	if r.run.skip = r.next; r.next == int64(len(r.chunk)) {
		if r.consume {
			if err := r.of.scope.Batch.Delete(r.of.chunkKey(r.run, r.run.first)); err != nil {
				return err
			}
		}
		r.chunk, r.run.first, r.run.skip = nil, r.run.first+1, 0
	}
	return r.read()
}

// seek moves a new reader to the first entry whose key is not less than one given.
func (r *runReader) seek(key []byte) (err error) {
	if len(key) > 0 && r.run.end > r.run.first {
		passed := sort.Search(int(r.run.end-r.run.first-1), func(i int) bool {
			probe := runReader{of: r.of, run: &run{id: r.run.id, first: r.run.first + 1 + int64(i), end: r.run.end}}
			err = cmp.Or(err, probe.read())
			return bytes.Compare(probe.key, key) > 0
		})
		if passed > 0 {
			r.run.first, r.run.skip = r.run.first+int64(passed), 0
		}
	}
	for err = cmp.Or(err, r.read()); err == nil && r.chunk != nil && bytes.Compare(r.key, key) < 0; {
		err = r.advance()
	}
	return err
}
