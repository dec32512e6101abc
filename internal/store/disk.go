package store

import (
	"cmp"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble"

	"github.com/millrace/millrace/internal/turn"
	"github.com/millrace/millrace/internal/vfs"
)

// maxBatchBytes is below the size at which Pebble panics, on any platform.
const maxBatchBytes = 1 << 30

var errBatchTooLarge = errors.New("a write to the store may hold 1 GiB at most")

// disk is the Store that Pebble keeps. Pebble panics on any call after its
// Close, so every call passes the reader's gate.
type disk struct {
	reader
	db         *pebble.DB
	started    atomic.Pointer[pebble.DB] // db, for Pebble's own goroutines
	guard      *guard
	dir        string
	manifest   atomic.Pointer[string] // the path of the latest
	compacting atomic.Int32           // calls of Compact under way
	closing    chan struct{}
	closeOnce  sync.Once

	writing    sync.Mutex
	number     uint64 // of the last Write
	numberFile vfs.File
	room       int // of the largest batch lately; one that grows by doubling takes three times its size

	mu        sync.Mutex
	snapshots map[*snapshot]struct{}
}

func newDisk(fsys vfs.FS) *disk {
	g := newGuard(fsys)
	return &disk{
		reader:    reader{misreads: &g.misreads},
		guard:     g,
		closing:   make(chan struct{}),
		snapshots: map[*snapshot]struct{}{},
	}
}

func (d *disk) Write(fill func(Batch) error) error {
	if !d.gate.enter() {
		return ErrClosed
	}
	defer d.gate.leave()
	d.writing.Lock()
	defer d.writing.Unlock()
	if err := d.failure(); err != nil {
		return err
	}
	d.throttle()
	d.guard.retryRemovals()

	b := &batch{changes: d.db.NewBatchWithSize(d.room + d.room/8 + 4<<10), turn: turn.Turn{MaySleep: true}}
	defer func() { _ = b.changes.Close() }() // only recycles memory
	if err := fill(b); err != nil {
		return err
	}
	if b.err != nil {
		return b.err
	}
	d.number++
	d.room = min(max(b.changes.Len(), d.room-d.room/8), 16<<20)
	if err := d.flush(b.changes); err != nil {
		d.guard.fail(err)
	}
	return d.record()
}

// flush numbers the changes and waits until they are in tables. Whether those
// reached the disk, only the guard knows.
func (d *disk) flush(changes *pebble.Batch) error {
	if err := changes.Set([]byte(numberKey), encodeNumber(d.number), nil); err != nil {
		return err
	}
	d.guard.flushing.Store(true)
	defer d.guard.flushing.Store(false)
	if err := changes.Commit(pebble.NoSync); err != nil {
		return err
	}
	return d.db.Flush()
}

// record notes that all writes so far are durable, unless something has failed.
func (d *disk) record() error {
	if d.guard.change(func() error { return recordNumber(d.numberFile, d.number) }) {
		return nil
	}
	return d.failure()
}

func (d *disk) failure() error {
	if err := d.guard.err(); err != nil {
		return fmt.Errorf("store stopped writing: %w", err)
	}
	return nil
}

func (d *disk) Compact(from, to string) error {
	if !d.gate.enter() {
		return ErrClosed
	}
	defer d.gate.leave()
	if err := d.failure(); err != nil || from >= to {
		return err
	}
	d.compacting.Add(1)
	err := d.db.Compact([]byte(from), []byte(to), false)
	d.compacting.Add(-1)
	// Despite its name, this only waits for the deletions already queued.
	d.db.TestOnlyWaitForCleaning()
	d.awaitDeletions()
	if errors.Is(err, errAbandoned) {
		return cmp.Or(d.failure(), ErrClosed)
	}
	return cmp.Or(d.failure(), readError(err))
}

func (d *disk) DiskBytes() int64 { return d.guard.diskBytes() }

func (d *disk) Snapshot() (Snapshot, error) {
	if !d.gate.enter() {
		return nil, ErrClosed
	}
	defer d.gate.leave()
	s := &snapshot{store: d, reader: reader{source: d.db.NewSnapshot(), misreads: d.misreads}}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.snapshots[s] = struct{}{}
	return s, nil
}

// Close waits for the calls under way, and cuts compactions short. It does not
// repeat a latched failure: every Write that succeeded is durable.
func (d *disk) Close() (err error) {
	d.closeOnce.Do(func() {
		d.guard.closing.Store(true)
		close(d.closing)
		d.gate.shut()
		for s := d.anySnapshot(); s != nil; s = d.anySnapshot() {
			err = errors.Join(err, s.Close())
		}
		err = errors.Join(err, d.db.Close())
		d.guard.release()
		if d.numberFile != nil {
			err = errors.Join(err, d.numberFile.Close())
		}
	})
	return err
}

func (d *disk) anySnapshot() *snapshot {
	d.mu.Lock()
	defer d.mu.Unlock()
	for s := range d.snapshots {
		return s
	}
	return nil
}

type snapshot struct {
	reader
	store     *disk
	closeOnce sync.Once
}

func (s *snapshot) Close() (err error) {
	s.closeOnce.Do(func() {
		s.gate.shut()
		err = s.source.Close()
		s.store.mu.Lock()
		defer s.store.mu.Unlock()
		delete(s.store.snapshots, s)
	})
	return err
}

// batch keeps the first error that its changes meet.
type batch struct {
	changes *pebble.Batch
	err     error
	turn    turn.Turn
}

// fits reports whether the batch can take size more bytes.
func (b *batch) fits(size int) bool {
	if b.changes.Count()%256 == 255 {
		b.turn.YieldIfOver()
	}
	if b.err == nil && size > maxBatchBytes-b.changes.Len() {
		b.err = errBatchTooLarge
	}
	return b.err == nil
}

func (b *batch) Set(key string, value []byte) {
	if key >= keyLimit {
		b.err = errReservedKey
	}
	if b.fits(len(key) + len(value)) {
		b.err = b.changes.Set(readOnly(key), value, nil)
	}
}

func (b *batch) Delete(key string) {
	if key < keyLimit && b.fits(len(key)) {
		b.err = b.changes.Delete(readOnly(key), nil)
	}
}

func (b *batch) DeleteRange(from, to string) {
	if to = min(to, keyLimit); from < to && b.fits(len(from)+len(to)) {
		b.err = b.changes.DeleteRange(readOnly(from), readOnly(to), nil)
	}
}
