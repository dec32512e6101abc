package state

import (
	"github.com/tidwall/btree"
)

// Timers is a step's stored queue of things to do when its cutoff reaches a time. A batch
// writes the timers that it has set in sorted chunks, each under the time of its first. A
// chunk is read, and its row deleted, when that timer is next. So a timer costs no row
// of its own, and one that fires in the batch that set it costs no write.
type Timers struct {
	scope  *Scope
	held   *btree.BTreeG[Timer] // those that are in no row
	stored RowCursor
}

// Timer is one of them. Those that are due together fire in the order they were set.
type Timer struct {
	Due, serial int64
	Key         string
	Value       []byte
}

func (t Timer) before(other Timer) bool {
	return t.Due < other.Due || t.Due == other.Due && t.serial < other.serial
}

// A chunk that is partly fired is written again, so they are small.
const timerChunkBytes = 2 << 10

// NewTimers returns the timers of a step.
func NewTimers(s *Scope) Timers {
	return Timers{scope: s, held: btree.NewBTreeGOptions(Timer.before, btree.Options{NoLocks: true})}
}

// Set adds a timer. The value must last until the batch ends.
func (q *Timers) Set(due int64, key string, value []byte) {
	b := q.scope.Batch
	q.held.Load(Timer{due, b.nextSerial(), key, value})
	q.scope.Due = min(q.scope.Due, due)
	b.Bytes += CellBytes + len(key) + len(value)
}

// Take removes the next timer, if it is for the step's due time. If not, it moves that on.
func (q *Timers) Take() (t Timer, ok bool, err error) {
	s := q.scope
	if t, ok = q.held.Min(); !ok {
		t.Due = Forever
	}
	row, err := q.stored.Peek(s, timerRows, s.DueStored)
	if err != nil {
		return t, false, err
	}
	if row != nil {
		first, _, err := cutTimer(row.Value)
		if err != nil {
			return t, false, err
		}
		if first.before(t) {
			if t = first; t.Due <= s.Due {
				err = q.load(row.Key, row.Value)
			}
		}
		if err != nil {
			return t, false, err
		}
	}
	if t.Due > s.Due {
		s.Due = t.Due
		return t, false, nil
	}
	t, ok = q.held.PopMin()
	return t, ok, nil
}

func (q *Timers) load(key string, chunk []byte) error {
	b := q.scope.Batch
	for rest := chunk; len(rest) > 0; {
		t, after, err := cutTimer(rest)
		if err != nil {
			return err
		}
		q.held.Load(t)
		rest = after
	}
	b.Bytes += len(chunk)
	q.stored.Pop()
	return b.Delete(key)
}

func cutTimer(data []byte) (t Timer, rest []byte, err error) {
	p := Parser{Data: data}
	t = Timer{p.Number(), p.Number(), string(p.Field()), p.Field()}
	if p.Err != nil || !Plausible(t.Due) {
		return t, nil, ErrMalformed
	}
	return t, p.Data, nil
}

// Flush writes the timers that are in no row.
func (q *Timers) Flush() (err error) {
	var first Timer
	var chunk []byte
	left := q.held.Len()
	q.held.Scan(func(t Timer) bool {
		if len(chunk) == 0 {
			first = t
		}
		chunk = appendField(appendField(AppendNumbers(chunk, t.Due, t.serial), t.Key), t.Value)
		if left--; left == 0 || len(chunk) >= timerChunkBytes {
			err = q.scope.Batch.Put(RowKey(q.scope.Prefix+timerRows, first.Due, first.serial), chunk)
			chunk = chunk[:0]
		}
		return err == nil
	})
	return err
}

// Forget ends a batch, whether or not it was committed.
func (q *Timers) Forget() {
	q.held.Clear()
	q.stored = RowCursor{}
}
