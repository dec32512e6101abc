package state

import (
	"cmp"
	"hash/maphash"
	"slices"
	"sort"

	"github.com/millrace/millrace"
)

// WindowStore keeps values by key and time, and finds those near a time. It is the state
// of a join or a Distinct.
//
// Values are appended to a log, whose chunks are rows of the state table, and a hash index
// in memory finds them there. So most cost no row and no scan of their own, and they expire
// a chunk at a time. The index is rebuilt from the log when the job starts, and so the log
// Has a bound. Beyond that its oldest values are spilled to a row each: see spill.go.
type WindowStore struct {
	scope     *Scope
	span      int64 // how far either way a search reaches
	retention int64
	scale     int // the job's BatchSize, by which memory is bounded
	seed      maphash.Seed

	storeState
	committed storeState // as of the last commit
	index     hashIndex  // its old entries leave only on a commit, so that a batch can be undone
	open      []byte     // the last chunk, until it is written

	cache      map[int64][]byte // chunks, by serial
	cacheOrder []int64
	cacheBytes int
	matches    []match // scratch for Near
}

// storeState is the part of a WindowStore that a failed batch puts back.
type storeState struct {
	chunks      []logChunk // oldest first
	first, next int64      // the numbers of the log's entries
	logBytes    int64
	loaded      bool  // the index covers the whole log
	loadFrom    int64 // until then, the serial to go on from

	partlySpilled bool  // the oldest chunk is, and the resume row says how far
	rowsDue       int64 // no spilled value expires before this
	rowsLatest    int64 // and none has a later time than this
}

type logChunk struct {
	serial int64
	first  int64 // the number of its first entry
	latest int64 // of its entries' times
	bytes  int64
}

// logEntry is a stored value. The side tells apart the two inputs of a join.
type logEntry struct {
	time       int64
	side       byte
	key, value []byte
}

type match struct{ time, number int64 }

// The bounds are for each record of the BatchSize. With its default they come to 32 MiB of
// index, or two million values; a log of 256 MiB; and 8 MiB of it cached.
const (
	logChunkBytes = 8 << 10

	indexBytesPerRecord = 4 << 10
	logBytesPerRecord   = 32 << 10
	cacheBytesPerRecord = 1 << 10
	maxScale            = 1 << 16

	indexEntryBytes = 16
	logChunkCost    = 32
)

// NewWindowStore returns a step's store. Call Reset before the first batch of each run.
func NewWindowStore(s *Scope, span, retention int64, batchSize int) *WindowStore {
	return &WindowStore{scope: s, span: span, retention: retention, scale: min(batchSize, maxScale), seed: maphash.MakeSeed()}
}

// period returns the start of the stretch of time that t is hashed under. A search covers
// two at most, and so meets few values that are out of its reach, however many a key has.
func (w *WindowStore) period(t int64) int64 { return FloorTo(t, 4*w.span) }

func mixHash(keyHash uint64, side byte, period int64) uint32 {
	const odd = 0x9e3779b97f4a7c15
	h := (keyHash + uint64(side) + uint64(period)*odd) * odd
	return uint32((h ^ h>>32) * odd >> 32)
}

// Add stores a copy of a value.
func (w *WindowStore) Add(side byte, key string, t int64, value []byte) error {
	b := w.scope.Batch
	if w.open == nil {
		w.open = make([]byte, 0, logChunkBytes+logChunkBytes/8)
		w.chunks = append(w.chunks, logChunk{serial: b.nextSerial(), first: w.next, latest: Never})
	}
	offset := len(w.open)
	w.open = appendField(appendField(append(AppendNumbers(w.open, t), side), key), value)
	w.indexEntry(maphash.String(w.seed, key), side, t, offset, len(w.open)-offset)
	if b.Bytes += len(w.open) - offset; len(w.open) < logChunkBytes {
		return nil
	}
	return w.Flush()
}

// indexEntry takes account of an entry at the end of the last chunk.
func (w *WindowStore) indexEntry(keyHash uint64, side byte, t int64, offset, size int) {
	c := &w.chunks[len(w.chunks)-1]
	c.latest, c.bytes, w.logBytes, w.next = max(c.latest, t), c.bytes+int64(size), w.logBytes+int64(size), w.next+1
	w.index.add(mixHash(keyHash, side, w.period(t)), uint32(offset))
}

func cutLogEntry(data []byte) (e logEntry, rest []byte, err error) {
	p := Parser{Data: data}
	e = logEntry{p.Number(), p.byte(), p.Field(), p.Field()}
	if p.Err != nil || !Plausible(e.time) {
		return e, nil, ErrMalformed
	}
	return e, p.Data, nil
}

// Flush writes the open chunk.
func (w *WindowStore) Flush() error {
	if w.open == nil {
		return nil
	}
	b, serial, data := w.scope.Batch, w.chunks[len(w.chunks)-1].serial, w.open
	if w.open = nil; len(data) < cap(data)/2 {
		data = slices.Clone(data)
	}
	w.remember(serial, data)
	return b.Tx.Put(b.Table, w.chunkKey(serial), data)
}

func (w *WindowStore) chunkKey(serial int64) string { return RowKey(w.scope.Prefix+logRows, serial) }

// remember caches a chunk, in place of those that were cached first.
func (w *WindowStore) remember(serial int64, data []byte) {
	for len(w.cacheOrder) > 0 && w.cacheBytes > w.scale*cacheBytesPerRecord {
		w.cacheBytes -= CellBytes + len(w.cache[w.cacheOrder[0]])
		delete(w.cache, w.cacheOrder[0])
		w.cacheOrder = w.cacheOrder[1:]
	}
	w.cache[serial], w.cacheOrder, w.cacheBytes = data, append(w.cacheOrder, serial), w.cacheBytes+CellBytes+len(data)
}

// entry reads an entry of the log.
func (w *WindowStore) entry(number int64) (e logEntry, err error) {
	i := sort.Search(len(w.chunks), func(i int) bool { return w.chunks[i].first > number }) - 1
	serial, data := w.chunks[i].serial, w.open
	if data == nil || i < len(w.chunks)-1 {
		if data = w.cache[serial]; data == nil {
			if data, err = w.scope.Batch.Get(w.chunkKey(serial)); err != nil {
				return e, err
			}
			w.remember(serial, data)
		}
	}
	e, _, err = cutLogEntry(data[min(int(w.index.offset(number)), len(data)):])
	return e, err
}

// Near visits the values of a key whose times are from one to another, which are two spans
// apart at most. It goes in order of time, and then of arrival, until visit returns false.
func (w *WindowStore) Near(side byte, key string, from, to int64, visit func(t int64, value []byte) (bool, error)) error {
	matches, err := w.search(side, key, from, to)
	more := true
	visitLogBefore := func(t int64) {
		for ; err == nil && more && len(matches) > 0 && matches[0].time < t; matches = matches[1:] {
			var e logEntry
			if e, err = w.entry(matches[0].number); err == nil {
				more, err = visit(e.time, e.value)
			}
		}
	}
	if err == nil && from <= w.rowsLatest {
		scanErr := w.scanSpilled(side, key, from, to, func(t int64, value []byte) bool {
			if visitLogBefore(t); err == nil && more {
				more, err = visit(t, value)
			}
			return err == nil && more
		})
		err = cmp.Or(err, scanErr)
	}
	visitLogBefore(Forever)
	return err
}

// Has reports whether Near would visit any value.
func (w *WindowStore) Has(side byte, key string, from, to int64) (found bool, err error) {
	err = w.Near(side, key, from, to, func(int64, []byte) (bool, error) {
		found = true
		return false, nil
	})
	return found, err
}

// search returns the entries of the log that Near is to visit.
func (w *WindowStore) search(side byte, key string, from, to int64) ([]match, error) {
	keyHash := maphash.String(w.seed, key)
	w.matches = w.matches[:0]
	for period := w.period(from); period <= to; period += 4 * w.span {
		for number := range w.index.find(mixHash(keyHash, side, period)) {
			if number < w.first {
				break
			}
			e, err := w.entry(number)
			if err != nil {
				return nil, err
			}
			if max(from, period) <= e.time && e.time <= min(to, period+4*w.span-1) && e.side == side && string(e.key) == key {
				w.matches = append(w.matches, match{e.time, number})
			}
		}
	}
	slices.SortFunc(w.matches, func(a, b match) int { return cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(a.number, b.number)) })
	return w.matches, nil
}

func (w *WindowStore) oldestExpired(expired int64) bool {
	return len(w.chunks) > 0 && w.chunks[0].latest+w.retention < expired
}

func (w *WindowStore) overBound() bool {
	index := (w.next-w.first)*indexEntryBytes + int64(len(w.chunks))*logChunkCost
	return index > int64(w.scale)*indexBytesPerRecord || w.logBytes > int64(w.scale)*logBytesPerRecord
}

// NeedsUpkeep reports whether Upkeep has work. While it has after a Reset, nothing else may be called.
func (w *WindowStore) NeedsUpkeep(expired int64) bool {
	return !w.loaded || w.rowsDue <= expired || w.oldestExpired(expired) || w.overBound()
}

// Upkeep loads, spills and expires values until the batch is full. A value goes once the
// time expired is more than the retention past it.
func (w *WindowStore) Upkeep(expired int64) error {
	b, err := w.scope.Batch, w.Flush()
	for err == nil && !b.Full() && w.NeedsUpkeep(expired) {
		switch {
		case w.rowsDue <= expired:
			err = w.expireSpilled(expired)
		case !w.loaded:
			err = w.load()
		case w.oldestExpired(expired):
			err = w.dropOldest()
		default:
			err = w.spill()
		}
	}
	return err
}

// load indexes more of the stored log: all that is left, or enough to fill any batch.
func (w *WindowStore) load() error {
	b, prefix := w.scope.Batch, w.scope.Prefix+logRows
	for row, err := range b.Tx.Scan(b.Table, millrace.Range{Prefix: prefix, From: w.chunkKey(w.loadFrom)}) {
		if err == nil {
			err = w.loadChunk(row)
		}
		if b.Bytes += CellBytes + len(row.Value); err != nil || b.Bytes >= MaxBytes {
			return err
		}
	}
	w.loaded = true
	return nil
}

func (w *WindowStore) loadChunk(row millrace.Row) error {
	serial, err := NumberAfter(w.scope.Prefix+logRows, row.Key)
	spilled := 0
	if err == nil && len(w.chunks) == 0 {
		spilled, err = w.spilledBytes(len(row.Value))
	}
	w.chunks, w.loadFrom = append(w.chunks, logChunk{serial: serial, first: w.next, latest: Never}), serial+1
	for data := row.Value[spilled:]; err == nil && len(data) > 0; {
		e, rest, malformed := cutLogEntry(data)
		w.indexEntry(maphash.Bytes(w.seed, e.key), e.side, e.time, len(row.Value)-len(data), len(data)-len(rest))
		data, err = rest, malformed
	}
	return err
}

// oldestEnd returns the number after those of the oldest chunk's entries.
func (w *WindowStore) oldestEnd() int64 {
	if len(w.chunks) > 1 {
		return w.chunks[1].first
	}
	return w.next
}

func (w *WindowStore) dropOldest() error {
	b, c := w.scope.Batch, w.chunks[0]
	w.first, w.chunks, w.logBytes = w.oldestEnd(), w.chunks[1:], w.logBytes-c.bytes
	b.Work++
	if w.partlySpilled {
		w.partlySpilled = false
		if err := b.Delete(w.scope.Prefix + ResumeRow); err != nil {
			return err
		}
	}
	return b.Delete(w.chunkKey(c.serial))
}

// Finish ends a batch. If that was not committed, it undoes the batch in memory.
func (w *WindowStore) Finish(committed bool) {
	if committed {
		w.committed = w.storeState
	} else {
		// The serials of chunks that were not committed are given out again.
		w.storeState, w.open = w.committed, nil
		w.cache, w.cacheOrder, w.cacheBytes = map[int64][]byte{}, nil, 0
	}
	w.index.keep(w.first, w.next)
}

// Reset drops all that is in memory.
func (w *WindowStore) Reset() {
	w.committed, w.index, w.matches = storeState{rowsDue: Never, rowsLatest: Forever}, hashIndex{}, nil
	w.Finish(false)
}
