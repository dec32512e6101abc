package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path/filepath"

	"github.com/cockroachdb/pebble"

	"github.com/millrace/millrace/internal/vfs"
)

// Options configure Open. The zero value is ready to use.
type Options struct {
	// MemoryBytes bounds the block cache and the memtables together. A Write
	// also holds its own batch while it runs. The default is 4 MiB.
	MemoryBytes int64

	// Logger receives Pebble's messages at the Debug level. The default is none.
	Logger *slog.Logger

	// MustExist makes a missing or half-made store an ErrCorrupt. Without it,
	// such a store is wiped and made anew.
	MustExist bool

	brief bool // it is closed again at once, so it starts no compaction
}

// Open opens the Store that Pebble keeps in dir, with a file of its own at
// dir + ".seq". The caller must see to it that no one else has them open, and sync
// their directory first, in case their maker was killed before it did.
//
// If the store has lost a Write or a file, Open changes nothing and returns
// ErrCorrupt. Damage inside a table is an ErrCorrupt from the first call to meet
// it, which may be Open. A read that the disk fails returns the disk's error.
//
// After a write to the disk has failed, or a read during background work, the
// Store leaves the disk alone: Write and Compact return that first error until
// it is opened again. Reads go on, unless a compaction may have skipped a block
// that it could not read. A Write that failed may have been applied, as a whole.
func Open(fsys vfs.FS, dir string, opts Options) (OnDisk, error) {
	opts.MemoryBytes = cmp.Or(max(opts.MemoryBytes, 0), 4<<20)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	d, err := open(fsys, filepath.Clean(dir), opts)
	if err != nil {
		return nil, fmt.Errorf("open store %s: %w", dir, err)
	}
	return d, nil
}

func open(fsys vfs.FS, dir string, opts Options) (*disk, error) {
	recorded, err := readNumberFile(fsys, dir+numberSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w: %w", ErrCorrupt, err)
	}
	if err == nil {
		err = newDisk(fsys).verify(dir, opts, recorded, func() error { return nil })
	}
	fresh := errors.Is(err, ErrCorrupt) && recorded == 0 && !opts.MustExist
	if fresh {
		err = wipe(fsys, dir)
	}
	if err != nil {
		return nil, err
	}

	d := newDisk(fsys)
	d.guard.creating.Store(fresh)
	if err := d.start(dir, d.pebbleOptions(opts), opts.MemoryBytes); err != nil {
		return nil, err
	}
	if err := d.adopt(dir, fresh); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

// verify checks, without writing, that Pebble holds every recorded Write. If it
// does, look may use it before it is closed.
func (d *disk) verify(dir string, opts Options, recorded uint64, look func() error) (err error) {
	options := d.pebbleOptions(opts)
	options.ReadOnly = true
	if err := d.start(dir, options, opts.MemoryBytes); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	if format := d.db.FormatMajorVersion(); format != options.FormatMajorVersion {
		return fmt.Errorf("%w: it is marked as format %d, not %d", ErrCorrupt, format, options.FormatMajorVersion)
	}
	number, err := storedNumber(&d.reader)
	if err != nil {
		return err
	}
	if number < recorded {
		return fmt.Errorf("%w: it holds %d of the %d writes made to it", ErrCorrupt, number, recorded)
	}
	return look()
}

// wipe leaves dir empty. The number file goes first, and comes back last, so
// that a crash in between leaves a store that is plainly half made.
func wipe(fsys vfs.FS, dir string) error {
	if err := remove(fsys, dir+numberSuffix); err != nil {
		return err
	}
	if err := fsys.MkdirAll(dir); err != nil {
		return err
	}
	leftovers, err := fsys.List(dir)
	if err != nil {
		return err
	}
	for _, entry := range leftovers {
		if err := fsys.Remove(filepath.Join(dir, entry.Name)); err != nil {
			return err
		}
	}
	return nil
}

// start opens Pebble.
func (d *disk) start(dir string, options *pebble.Options, cacheBytes int64) (err error) {
	options.Cache = pebble.NewCache(cacheBytes) // Pebble charges its memtables to the cache
	defer options.Cache.Unref()
	if d.db, err = pebble.Open(dir, options); err != nil {
		err = cmp.Or(d.guard.err(), readError(err))
		d.guard.release()
		return err
	}
	d.source, d.dir = d.db, dir
	d.started.Store(d.db)
	return nil
}

// adopt makes the number file agree with Pebble, whose Open has rewritten and
// synced the MANIFEST.
func (d *disk) adopt(dir string, fresh bool) (err error) {
	g, name := d.guard, dir+numberSuffix
	if fresh {
		g.creating.Store(false)
		g.syncDir(dir)
		g.change(func() error { return createNumberFile(g.fs, name, 0) })
	}
	if err := g.err(); err != nil {
		return err
	}
	if d.number, err = storedNumber(&d.reader); err != nil {
		return err
	}
	file, err := g.fs.Open(name, vfs.Write)
	if err != nil {
		return err
	}
	d.numberFile = file
	g.resize(name, 2*slotBytes)
	if fresh {
		return nil
	}
	return d.record() // an earlier process may have been killed before that was durable
}
