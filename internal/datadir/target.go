package datadir

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/vfs"
)

// Target is the directory that Backup or Repair fills. It holds unfinishedFile
// from before its first byte of data until after its last is durable, and Open
// refuses it meanwhile.
type Target struct {
	host.Host
	Dir string
}

// Fill claims dir, which must be empty and outside source, and has fill
// make a broker there. If that fails, the space is given back and the mark stays.
func Fill(dir, source string, fill func(Target) error) (err error) {
	if dir == "" {
		return fmt.Errorf("%w: the directory to write to has no name", errs.ErrInvalid)
	}
	t := Target{Host: host.At(dir)}
	if t.Dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if within, err := filepath.Rel(source, t.Dir); err == nil && filepath.IsLocal(within) {
		return fmt.Errorf("%w: %s is part of the broker's own directory; choose one outside it", errs.ErrInvalid, t.Dir)
	}
	held, err := t.claim()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, held.Close()) }()
	if err := t.fill(fill); err != nil {
		_ = t.clear(t.Dir) // what stays is marked as unfinished
		return err
	}
	if err := t.FS.Remove(t.Path(unfinishedFile)); err != nil {
		return err
	}
	return t.FS.SyncDir(t.Dir)
}

// Path returns the full name of a file in the directory.
func (t Target) Path(names ...string) string { return filepath.Join(t.Dir, filepath.Join(names...)) }

func (t Target) claim() (io.Closer, error) {
	if err := t.checkEmpty(); err != nil {
		return nil, err
	}
	if err := create(t.FS, t.Dir); err != nil {
		return nil, err
	}
	held, err := lock(t.FS, t.Dir)
	if err != nil {
		return nil, err
	}
	if err := t.checkEmpty(); err != nil { // it may have been filled while we looked
		return nil, errors.Join(err, held.Close())
	}
	return held, nil
}

// holdsNoData is true of what may be in a directory that counts as empty.
func holdsNoData(entry vfs.Info) bool {
	return entry.Name == lockFile || entry.Name == unfinishedFile || slices.Contains(litter, entry.Name)
}

func (t Target) checkEmpty() error {
	if info, err := t.FS.Stat(t.Dir); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	} else if !info.IsDir {
		return fmt.Errorf("%w: %s is a file; choose a new or empty directory", errs.ErrInvalid, t.Dir)
	}
	entries, err := t.FS.List(t.Dir)
	entries = slices.DeleteFunc(entries, holdsNoData)
	if len(entries) > 0 {
		return fmt.Errorf("%w: %s is not empty: it holds %q; choose a new or empty directory", errs.ErrInvalid, t.Dir, entries[0].Name)
	}
	return err
}

func (t Target) fill(fill func(Target) error) error {
	mark, err := t.FS.Open(t.Path(unfinishedFile), vfs.Create)
	if err != nil {
		return err
	}
	if err := errors.Join(mark.Close(), t.FS.SyncDir(t.Dir)); err != nil {
		return err
	}
	if err := t.FS.MkdirAll(t.Path(Segments)); err != nil {
		return err
	}
	if err := fill(t); err != nil {
		return err
	}
	if err := t.FS.SyncDir(t.Path(Segments)); err != nil {
		return err
	}
	return MarkFormat(t.FS, t.Dir)
}

// WithStore makes the directory's store, and closes it after use.
func (t Target) WithStore(use func(store.OnDisk) error) error {
	kv, err := store.Open(t.FS, t.Path(State), store.Options{})
	if err != nil {
		return err
	}
	return errors.Join(use(kv), kv.Close())
}

// WithScratchStore makes a store in a subdirectory, and removes it after use.
func (t Target) WithScratchStore(use func(store.OnDisk) error) error {
	scratch := Target{t.Host, t.Path("salvage")}
	if err := scratch.WithStore(use); err != nil {
		return err
	}
	return cmp.Or(t.clear(scratch.Dir), t.FS.Remove(scratch.Dir))
}

// clear removes the data under dir.
func (t Target) clear(dir string) error {
	entries, err := t.FS.List(dir)
	for _, entry := range slices.DeleteFunc(entries, holdsNoData) {
		name := filepath.Join(dir, entry.Name)
		if entry.IsDir {
			err = errors.Join(err, t.clear(name))
		}
		err = errors.Join(err, t.FS.Remove(name))
	}
	return err
}
