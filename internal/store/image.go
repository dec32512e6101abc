package store

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"path/filepath"
	"strings"

	"github.com/millrace/millrace/internal/vfs"
)

// Image is a Store as it was after one Write, held so that it can be copied whole.
type Image interface {
	// CopyTo makes a store in dir, which is new, and then writes what amend gives to that. It reports the
	// bytes that it copies, and gives up if that returns an error. The caller syncs the parent of dir.
	CopyTo(fsys vfs.FS, dir string, amend func(Batch) error, copied func(bytes int64) error) error
	Close() error
}

// diskImage is Pebble's files as a kill would have left them. Copying those takes a twentieth of the time
// that copying each key does.
type diskImage struct {
	store  *disk
	number uint64
	small  map[string][]byte // the markers and the manifests, by name
	tables map[string]int64  // their sizes, by path; nil until they are known. The guard's lock covers it.
}

func (d *disk) Image() (Image, error) {
	if !d.gate.enter() {
		return nil, ErrClosed
	}
	defer d.gate.leave()
	d.writing.Lock()
	defer d.writing.Unlock()
	m := &diskImage{store: d, number: d.number, small: map[string][]byte{}}
	d.guard.pin(m)
	if err := cmp.Or(m.take(), d.failure()); err != nil {
		return nil, errors.Join(err, m.Close())
	}
	return m, nil
}

// take notes each kind of file before the kind that it names, since compactions go on.
func (m *diskImage) take() error {
	g, dir := m.store.guard, m.store.dir
	for _, kind := range []string{"marker.", "MANIFEST"} {
		files, err := g.fs.List(dir)
		if err != nil {
			return err
		}
		for _, f := range files {
			if !strings.HasPrefix(f.Name, kind) {
				continue
			}
			contents, err := vfs.ReadFile(g.fs, filepath.Join(dir, f.Name))
			if err == nil {
				m.small[f.Name] = contents
			} else if !errors.Is(err, fs.ErrNotExist) { // its deletion began before the pin
				return err
			}
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	m.tables = map[string]int64{}
	for name, size := range g.sizes {
		if isTable(name) && g.writers[name] == nil && !g.deleting[name] {
			m.tables[name] = size
		}
	}
	return nil
}

// needs reports whether a file must stay for the image's sake. It expects the guard's lock.
func (m *diskImage) needs(name string) bool { return m.tables == nil || m.tables[name] > 0 }

func (m *diskImage) CopyTo(fsys vfs.FS, dir string, amend func(Batch) error, copied func(int64) error) error {
	err := fsys.MkdirAll(dir)
	for name, contents := range m.small {
		if err == nil {
			err = writeUnsynced(fsys, filepath.Join(dir, name), contents)
		}
	}
	for name, size := range m.tables {
		if err == nil {
			err = cmp.Or(m.copyTable(fsys, dir, name, size), copied(size))
		}
	}
	if err == nil {
		err = createNumberFile(fsys, dir+numberSuffix, m.number)
	}
	if err != nil {
		return err
	}
	d, err := open(fsys, dir, Options{MemoryBytes: 1 << 20, Logger: slog.New(slog.DiscardHandler), MustExist: true, brief: true})
	if err != nil {
		return err
	}
	return errors.Join(d.Write(amend), d.Close())
}

// writeUnsynced is enough for what Pebble's Open writes anew, which also syncs the directory.
func writeUnsynced(fsys vfs.FS, name string, contents []byte) error {
	file, err := fsys.Open(name, vfs.Create)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(contents, 0)
	return errors.Join(err, file.Close())
}

func (m *diskImage) copyTable(fsys vfs.FS, dir, name string, size int64) error {
	from, err := m.store.guard.fs.Open(name, vfs.Read)
	if err != nil {
		return err
	}
	return errors.Join(vfs.Copy(fsys, filepath.Join(dir, filepath.Base(name)), io.NewSectionReader(from, 0, size)), from.Close())
}

func (m *diskImage) Close() error {
	m.store.guard.unpin(m)
	if d := m.store; d.gate.enter() { // or else the next Open deletes them
		defer d.gate.leave()
		d.guard.retryRemovals()
	}
	return nil
}

// memoryImage has no files, so it is copied key by key.
type memoryImage struct{ Snapshot }

func (m *memory) Image() (Image, error) {
	s, err := m.Snapshot()
	if err != nil {
		return nil, err
	}
	return memoryImage{s}, nil
}

func (m memoryImage) CopyTo(fsys vfs.FS, dir string, amend func(Batch) error, copied func(int64) error) error {
	to, err := Open(fsys, dir, Options{})
	if err != nil {
		return err
	}
	err = to.Load(func(set func(key, value []byte) error) error {
		return Each(m, "", keyLimit, func(key string, value []byte) error {
			return cmp.Or(set(readOnly(key), value), copied(int64(len(key)+len(value))))
		})
	})
	if err == nil {
		err = to.Write(amend)
	}
	return errors.Join(err, to.Close())
}
