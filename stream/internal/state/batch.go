// Package state holds the structures that a stream job keeps in its state table: sorted runs,
// timers, and values by key and time. They deal in bytes, and know nothing of streams.
//
// Each works within a [Batch], and stops when that is full. So no backlog makes a
// transaction or the memory grow with it.
package state

import (
	"errors"
	"math"

	"github.com/millrace/millrace"
)

// Batch is a job's transaction in progress, and how much it has taken on.
type Batch struct {
	Tx     *millrace.Tx
	Table  *millrace.Table
	Serial int64 // the last number given out to name a row; the progress row holds it
	Work   int   // records taken, results emitted and rows expired
	Bytes  int   // a rough count of output and state
	limit  int   // of Work
}

// A batch ends on reaching bytesPerRecord for each record of its limit, or MaxBytes.
// One record can take it past that, since all that comes of a record is atomic.
const (
	bytesPerRecord = 1 << 10
	MaxBytes       = 4 << 20
	CellBytes      = 64 // the least that a cached value is taken to cost
)

// Begin starts a batch, with a limit on its Work.
func (b *Batch) Begin(tx *millrace.Tx, limit int) { b.Tx, b.limit, b.Work, b.Bytes = tx, limit, 0, 0 }

// Full reports whether the batch should take on nothing more.
func (b *Batch) Full() bool {
	return b.Work >= b.limit || b.Bytes >= min(b.limit*bytesPerRecord, MaxBytes)
}

func (b *Batch) nextSerial() int64 {
	b.Serial++
	return b.Serial
}

// Get returns a row, or nil.
func (b *Batch) Get(key string) ([]byte, error) {
	data, err := b.Tx.Get(b.Table, key)
	if errors.Is(err, millrace.ErrNotFound) {
		return nil, nil
	}
	return data, err
}

// Put sets a row, and counts its bytes.
func (b *Batch) Put(key string, value []byte) error {
	b.Bytes += len(key) + len(value)
	return b.Tx.Put(b.Table, key, value)
}

// Delete removes a row.
func (b *Batch) Delete(key string) error { return b.Tx.Delete(b.Table, key) }

// Scope is one step's part of the state table.
type Scope struct {
	Batch  *Batch
	Prefix string // of its rows

	// The step has nothing to emit before its cutoff reaches Due. Scans start at DueStored,
	// which is Due as of the last commit, and so pass over the rows that were deleted.
	Due, DueStored int64
}

// Times are Unix nanoseconds. These two are before and after all others.
const (
	Never   = -1 << 62
	Forever = math.MaxInt64
)

// Plausible reports whether a stored time is one to which decades can be added without overflow.
func Plausible(t int64) bool { return Never <= t && t <= 3<<61 }

// FloorTo rounds t down to a multiple of unit.
func FloorTo(t, unit int64) int64 {
	rest := t % unit
	if rest < 0 {
		rest += unit
	}
	return t - rest
}
