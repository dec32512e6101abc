package store

import (
	"bytes"
	"cmp"
	"errors"
	"path/filepath"

	"github.com/cockroachdb/pebble/sstable"
)

// loadBytes is the size of the tables that Load makes.
const loadBytes = 4 << 20

// Load implements OnDisk. It makes the tables itself. Through Write each key would be copied to a
// batch, flushed, and then compacted, which takes three times as long.
func (d *disk) Load(fill func(set func(key, value []byte) error) error) error {
	l := loader{store: d}
	if err := fill(l.set); err != nil {
		if l.table != nil {
			_ = l.table.Close() // only ends its goroutine
		}
		return err
	}
	if err := l.finishTable(); err != nil {
		return err
	}
	return d.Write(func(Batch) error { return nil }) // so that a loss of those tables is noticed
}

// loader builds one table at a time, in memory.
type loader struct {
	store    *disk
	table    *sstable.Writer // nil between tables
	contents tableBuffer
	last     []byte // the table's latest key
}

func (l *loader) set(key, value []byte) error {
	if string(key) >= keyLimit {
		return errReservedKey
	}
	if len(l.contents) >= loadBytes || bytes.Compare(key, l.last) <= 0 {
		if err := l.finishTable(); err != nil {
			return err
		}
	}
	if l.table == nil {
		options := l.store.pebbleOptions(Options{}).EnsureDefaults()
		l.table = sstable.NewWriter(&l.contents, options.MakeWriterOptions(len(options.Levels)-1, options.FormatMajorVersion.MaxTableFormat()))
	}
	l.last = append(l.last[:0], key...)
	return l.table.Set(key, value)
}

func (l *loader) finishTable() error {
	if l.table == nil {
		return nil
	}
	err := l.table.Close()
	if err == nil {
		err = l.store.ingest(l.contents)
	}
	l.table, l.contents = nil, l.contents[:0]
	return err
}

// ingest durably adds a table. Pebble takes one only from a file, which it copies and then removes.
func (d *disk) ingest(table []byte) error {
	if !d.gate.enter() {
		return ErrClosed
	}
	defer d.gate.leave()
	d.writing.Lock()
	defer d.writing.Unlock()
	name := filepath.Join(d.dir, "loading")
	file, err := d.guard.Create(name)
	if err != nil {
		return err
	}
	_, err = file.Write(table)
	if err = cmp.Or(errors.Join(err, file.Close()), d.failure()); err == nil {
		err = d.db.Ingest([]string{name})
	}
	return cmp.Or(d.failure(), err)
}

// tableBuffer is what an sstable.Writer writes to.
type tableBuffer []byte

func (b *tableBuffer) Write(p []byte) error {
	*b = append(*b, p...)
	return nil
}

func (*tableBuffer) Finish() error { return nil }
func (*tableBuffer) Abort()        {}
