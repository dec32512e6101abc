package state

import (
	"slices"
)

// SortedRuns is the stored state of one pane: runs of partial aggregates, oldest first,
// each sorted by key and stored in chunks. A batch adds a run. Runs of one level are merged
// into one of the next, so there are few, and reading them all takes a chunk of memory
// for each.
//
// A row for each key would be simpler, but once the keys outgrow the cache it costs a
// read of the disk for every record.
//
// A merge may span transactions. It moves the lowest keys from its sources to a target
// just before them, so at any point the runs hold each part once, and in order.
type SortedRuns struct {
	scope   *Scope
	runs    []run
	target  int  // the index of the run that a merge is filling
	merged  int  // how many runs after that are its sources; zero with no merge
	changed bool // since it was read from its row
}

type run struct {
	id, level  int64
	first, end int64 // the chunks that are left
	skip       int64 // the bytes of the first that have been taken
}

const (
	fanIn      = 8
	chunkBytes = 16 << 10
)

// Load reads the row that Save wrote. With nil there are no runs.
func (s *SortedRuns) Load(scope *Scope, row []byte) error {
	s.scope = scope
	if row == nil {
		return nil
	}
	n, err := ParseNumbers(row)
	if err != nil || len(n)%5 != 2 || slices.Min(n) < 0 || n[1] >= int64(len(n)/5)-n[0] {
		return ErrMalformed
	}
	s.target, s.merged = int(n[0]), int(n[1])
	for r := range slices.Chunk(n[2:], 5) {
		s.runs = append(s.runs, run{r[0], r[1], r[2], r[3], r[4]})
	}
	return nil
}

// Save stores the list of runs if it has changed, or deletes it if there are none.
func (s *SortedRuns) Save(key string) error {
	b := s.scope.Batch
	if !s.changed {
		return nil
	} else if len(s.runs) == 0 {
		return b.Delete(key)
	}
	data := AppendNumbers(nil, int64(s.target), int64(s.merged))
	for _, r := range s.runs {
		data = AppendNumbers(data, r.id, r.level, r.first, r.end, r.skip)
	}
	return b.Put(key, data)
}

func (s *SortedRuns) chunkKey(r *run, index int64) string {
	return RowKey(s.scope.Prefix+runRows, r.id, index)
}

// Push adds a run, for the caller to write.
func (s *SortedRuns) Push() *RunWriter {
	s.runs, s.changed = append(s.runs, run{id: s.scope.Batch.nextSerial()}), true
	return &RunWriter{of: s, run: &s.runs[len(s.runs)-1]}
}

// Len returns the number of runs.
func (s *SortedRuns) Len() int { return len(s.runs) }

// Drop forgets the runs, which a Merger has consumed.
func (s *SortedRuns) Drop() { s.runs, s.changed = nil, true }

// Crowded reports whether Compact has work.
func (s *SortedRuns) Crowded() bool { return len(s.runs) > 0 && (s.merged > 0 || s.crowd() >= 0) }

// crowd returns where fanIn runs of one level begin, or -1. Levels never rise along the list.
func (s *SortedRuns) crowd() int {
	for i := 0; i+fanIn <= len(s.runs); i++ {
		if s.runs[i].level == s.runs[i+fanIn-1].level {
			return i
		}
	}
	return -1
}

// Combine makes one value of the parts that a key has in several runs, oldest first.
type Combine func(key []byte, parts [][]byte) ([]byte, error)

// Compact merges runs of one level, until the batch is full.
func (s *SortedRuns) Compact(combine Combine) error { return s.compact(s.crowd(), fanIn, combine) }

// CompactAll works towards a single run, until the batch is full.
func (s *SortedRuns) CompactAll(combine Combine) error { return s.compact(0, len(s.runs), combine) }

// compact merges count runs from an index on. If a merge is under way, it goes on with that instead.
func (s *SortedRuns) compact(index, count int, combine Combine) error {
	if s.merged == 0 {
		s.target, s.merged = index, count
		s.runs = slices.Insert(s.runs, index, run{id: s.scope.Batch.nextSerial(), level: s.runs[index].level + 1})
	}
	var m Merger
	w, from := RunWriter{of: s, run: &s.runs[s.target]}, s.target+1
	if err := m.add(s, s.runs[from:from+s.merged], true, nil); err != nil {
		return err
	}
	_, finished, err := m.Run(s.scope.Batch.Full, combining(combine, w.Add))
	if err == nil {
		err = w.Flush()
	}
	if finished {
		s.runs, s.target, s.merged = slices.Delete(s.runs, from, from+s.merged), 0, 0
	}
	return err
}

// RunWriter appends to a run, in the order of keys.
type RunWriter struct {
	of    *SortedRuns
	run   *run
	chunk []byte
}

// Add appends an entry.
func (w *RunWriter) Add(key, value []byte) error {
	w.of.scope.Batch.Bytes += 1 + len(key) + len(value)
	if w.chunk = appendField(appendField(w.chunk, key), value); len(w.chunk) < chunkBytes {
		return nil
	}
	return w.Flush()
}

// Flush writes the last chunk.
func (w *RunWriter) Flush() error {
	if len(w.chunk) == 0 {
		return nil
	}
	b := w.of.scope.Batch
	err := b.Tx.Put(b.Table, w.of.chunkKey(w.run, w.run.end), w.chunk)
	w.run.end, w.chunk = w.run.end+1, w.chunk[:0]
	return err
}
