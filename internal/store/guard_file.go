package store

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	pebblefs "github.com/cockroachdb/pebble/vfs"

	"github.com/millrace/millrace/internal/turn"
	"github.com/millrace/millrace/internal/vfs"
)

// writeBytes is how much a writeFile gathers before it goes to the disk. Pebble
// hands over 4 KiB at a time.
const writeBytes = 64 << 10

// discardFile keeps nothing. The other files embed it for the calls that Pebble
// does not make on them, or that are only hints.
type discardFile struct{}

func (discardFile) Close() error                       { return nil }
func (discardFile) Write(p []byte) (int, error)        { return len(p), nil }
func (discardFile) Sync() error                        { return nil }
func (discardFile) SyncData() error                    { return nil }
func (discardFile) SyncTo(int64) (bool, error)         { return false, nil }
func (discardFile) Preallocate(_, _ int64) error       { return nil }
func (discardFile) Prefetch(_, _ int64) error          { return nil }
func (discardFile) Fd() uintptr                        { return pebblefs.InvalidFd }
func (discardFile) Read([]byte) (int, error)           { return 0, errors.ErrUnsupported }
func (discardFile) ReadAt([]byte, int64) (int, error)  { return 0, errors.ErrUnsupported }
func (discardFile) WriteAt([]byte, int64) (int, error) { return 0, errors.ErrUnsupported }
func (discardFile) Stat() (os.FileInfo, error)         { return nil, errors.ErrUnsupported }

type dirFile struct {
	discardFile
	guard *guard
	name  string
}

func (d dirFile) Sync() error {
	d.guard.syncDir(d.name)
	return nil
}

// writeFile is a file that Pebble appends to, and reads only after closing it.
// Its contents are the first written bytes of the file on disk, then pending.
type writeFile struct {
	discardFile
	guard   *guard
	name    string
	file    vfs.File // nil if closed or never created
	written int64
	synced  int64
	pending []byte    // after a failure, it only grows
	turn    turn.Turn // of the flush or compaction that writes it
}

func (w *writeFile) Write(p []byte) (int, error) {
	if w.pending = append(w.pending, p...); len(w.pending) >= writeBytes {
		w.drain()
	}
	if isTable(w.name) { // Pebble holds its lock for some other files
		w.turn.YieldIfOver()
	}
	return len(p), nil
}

func (w *writeFile) drain() {
	w.guard.orderManifest(w.name)
	if len(w.pending) > 0 && w.guard.change(w.writePending) {
		w.written += int64(len(w.pending))
		w.pending = w.pending[:0]
		w.guard.resize(w.name, w.written)
	}
}

func (w *writeFile) writePending() error {
	_, err := w.file.WriteAt(w.pending, w.written)
	return err
}

func (w *writeFile) Sync() error {
	if w.drain(); w.synced < w.written && w.guard.change(w.file.Sync) {
		w.synced = w.written
	}
	return nil
}

func (w *writeFile) SyncData() error { return w.Sync() }

func (w *writeFile) Close() error {
	if w.file == nil {
		return nil
	}
	w.drain()
	if err := w.file.Close(); err != nil {
		w.guard.fail(err)
	}
	if isTable(w.name) {
		w.guard.finished.Add(1)
	}
	if w.file = nil; len(w.pending) == 0 {
		w.guard.forget(w.name)
	}
	return nil
}

// readFile reads onDisk bytes from the disk, then what a failure kept from it.
type readFile struct {
	discardFile
	guard    *guard
	name     string
	file     vfs.File
	onDisk   int64
	inMemory []byte
	position int64      // of Read
	turn     *turn.Turn // of the compaction that reads it, if one does; one of deleted keys writes nothing
}

// open readies r. The file's writer is nil unless part of the file is in memory.
func (r *readFile) open(w *writeFile) error {
	if w != nil {
		if r.onDisk, r.inMemory = w.written, w.pending; r.onDisk == 0 {
			return nil
		}
	}
	file, err := r.guard.fs.Open(r.name, vfs.Read)
	if err != nil {
		return r.guard.readFailed(r.name, err)
	}
	if r.file = file; w == nil {
		if r.onDisk, err = file.Size(); err != nil {
			return r.guard.readFailed(r.name, err)
		}
	}
	return nil
}

func (r *readFile) size() int64 { return r.onDisk + int64(len(r.inMemory)) }

// ReadAt takes a short file for damage. Pebble asks only for bytes that should
// be there, and might take io.EOF for the end of the data.
func (r *readFile) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 || offset > r.size()-int64(len(p)) {
		return 0, r.guard.damaged(r.name, "is cut short")
	}
	if r.turn != nil {
		r.turn.YieldIfOver()
	}
	n := int(min(int64(len(p)), max(0, r.onDisk-offset)))
	if n > 0 {
		switch got, err := r.file.ReadAt(p[:n], offset); {
		case got == n:
		case errors.Is(err, io.EOF):
			return 0, r.guard.damaged(r.name, "is cut short")
		default:
			return 0, r.guard.readFailed(r.name, cmp.Or(err, io.ErrNoProgress))
		}
	}
	copy(p[n:], r.inMemory[max(0, offset-r.onDisk):])
	if isTable(r.name) && !intact(p, offset+int64(len(p)) == r.size()) {
		return 0, r.guard.damaged(r.name, fmt.Sprint("has a bad block at byte ", offset))
	}
	return len(p), nil
}

func (r *readFile) Read(p []byte) (int, error) {
	left := r.size() - r.position
	if left == 0 {
		return 0, io.EOF
	}
	n, err := r.ReadAt(p[:min(int64(len(p)), left)], r.position)
	r.position += int64(n)
	return n, err
}

func (r *readFile) Stat() (os.FileInfo, error) { return fileInfo{name: r.name, size: r.size()}, nil }

func (r *readFile) Close() error {
	if r.file != nil {
		_ = r.file.Close() // a file that was only read has nothing to lose
	}
	return nil
}

type fileInfo struct {
	name string
	size int64
}

func (i fileInfo) Name() string     { return filepath.Base(i.name) }
func (i fileInfo) Size() int64      { return i.size }
func (fileInfo) Mode() os.FileMode  { return 0o600 }
func (fileInfo) ModTime() time.Time { return time.Time{} }
func (fileInfo) IsDir() bool        { return false }
func (fileInfo) Sys() any           { return nil }
