package stream

import (
	"slices"

	"github.com/millrace/millrace"
)

// Table is a [millrace.Table] whose values have a type. Its keys are those of a stream.
// A step sees at once what other steps have written, and what any transaction has.
type Table[V any] struct {
	job     *Job
	table   *millrace.Table
	rows    rowCache[V]
	written bool // by a step of the job
}

// cache is a Table of any type.
type cache interface {
	stored() *millrace.Table
	flush() error
	forget()
	reset(*millrace.Tx) error
}

// UseTable gives a job a table to read or write. Call it once for each table.
func UseTable[V any](j *Job, table *millrace.Table, codec Codec[V]) *Table[V] {
	j.require(table != nil && codec.complete(), "UseTable needs a table and a codec")
	j.require(!slices.ContainsFunc(j.tables, func(c cache) bool { return c.stored() == table }), "UseTable was given a table twice")
	t := &Table[V]{job: j, table: table, rows: newRowCache(&j.batch, codec)}
	j.tables = append(j.tables, t)
	return t
}

// Get returns the committed value of a key, or [millrace.ErrNotFound]. It is for the
// rest of the program, at any time; steps use [Lookup].
func (t *Table[V]) Get(key string) (v V, err error) {
	if t.table == nil || !t.rows.codec.complete() {
		return v, t.job.mistake
	}
	data, err := t.table.Get(key)
	if err != nil {
		return v, err
	}
	return decodeState(t.rows.codec, key, data)
}

// ToTable keeps the latest value of each key in a table.
func (s *Stream[T]) ToTable(t *Table[T]) {
	s.then("ToTable", t.usedBy(s.lineage, true), func(at label, v T) error {
		t.rows.set(at.key, &cell[T]{value: v, found: true, changed: true})
		return nil
	})
	s.onTombstone(func(at label) { t.rows.set(at.key, &cell[T]{changed: true}) })
}

// Lookup joins each value to the row of its key, as the table is when the value is
// processed. Where there is none, combine gets the zero V and false. The same job may
// fill the table: it takes records in order of time, and of two with the same time
// that were appended together, first the one that leads to a table.
func Lookup[T, V, U any](s *Stream[T], t *Table[V], combine func(v T, row V, found bool) U) *Stream[U] {
	out := &Stream[U]{lineage: s.lineage}
	s.then("Lookup", t.usedBy(s.lineage, false) && combine != nil, func(at label, v T) error {
		c, err := t.rows.get(t.table, at.key)
		if err != nil {
			return err
		}
		return out.emit(at, combine(v, c.value, c.found))
	})
	return out
}

// Aggregate folds the values of each key into its row, starting from the zero A, and
// returns the row after each value. Add may change the aggregate that it is given.
func Aggregate[T, A any](s *Stream[T], t *Table[A], add func(A, T) A) *Stream[A] {
	out := &Stream[A]{lineage: s.lineage}
	if out.keyedBy = nil; t != nil {
		out.codec = t.rows.codec
	}
	s.then("Aggregate or Count", t.usedBy(s.lineage, true) && add != nil, func(at label, v T) error {
		c, err := t.rows.get(t.table, at.key)
		if err != nil {
			return err
		}
		c.value, c.found, c.changed = add(c.value, v), true, true
		return out.emit(at, c.value)
	})
	return out
}

// Count is [Aggregate] that counts the values of each key.
func Count[T any](s *Stream[T], t *Table[int64]) *Stream[int64] {
	return Aggregate(s, t, func(n int64, _ T) int64 { return n + 1 })
}

// usedBy notes that a step uses the table, and reports whether there is one.
func (t *Table[V]) usedBy(from lineage, writes bool) bool {
	if t == nil || t.table == nil {
		return false
	}
	from.job.require(t.job == from.job, "a table belongs to another job")
	if writes {
		t.written = true
		from.endAt(t.table.Name())
		for _, s := range from.sources {
			s.fills = true
		}
	}
	return true
}

func (t *Table[V]) stored() *millrace.Table { return t.table }

func (t *Table[V]) flush() error { return t.rows.flush(t.table) }

func (t *Table[V]) forget() { t.rows.forget() }

func (t *Table[V]) reset(tx *millrace.Tx) error {
	if !t.written {
		return nil
	}
	return tx.Clear(t.table)
}
