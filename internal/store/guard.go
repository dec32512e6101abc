package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	pebblefs "github.com/cockroachdb/pebble/vfs"

	"github.com/millrace/millrace/internal/turn"
	"github.com/millrace/millrace/internal/vfs"
)

// errAbandoned ends a compaction whose result is of no more use.
var errAbandoned = errors.New("compaction abandoned")

// guard is the file system that Pebble sees, and on it writes do not fail:
// Pebble would exit the process, or retry for ever. The first failure is latched
// instead. From then on nothing on the disk changes, which leaves it as a crash
// would, and what Pebble writes stays in memory so that its reads still work.
type guard struct {
	fs vfs.FS

	misreads misreads
	failure  atomic.Pointer[error]
	creating atomic.Bool // a crash now wipes the store, so the order of entries is free
	flushing atomic.Bool // a Write is waiting for its tables
	closing  atomic.Bool

	finished atomic.Int64 // tables
	entered  atomic.Int64 // those of them whose entries in the directory are known to be durable

	retrying sync.Mutex // held by retryRemovals

	mu        sync.Mutex
	writers   map[string]*writeFile // those still open, or not wholly on the disk
	sizes     map[string]int64
	total     int64           // of sizes
	undeleted []string        // files that Pebble is done with, and that could not be deleted yet
	deleting  map[string]bool // those that Remove is at work on
	images    []*diskImage    // that are open
}

func newGuard(fsys vfs.FS) *guard {
	return &guard{fs: fsys, writers: map[string]*writeFile{}, sizes: map[string]int64{}, deleting: map[string]bool{}}
}

// fail latches err, unless there is an earlier failure.
func (g *guard) fail(err error) { g.failure.CompareAndSwap(nil, &err) }

// err returns the latched failure, if any.
func (g *guard) err() error {
	if err := g.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// change makes a change to the disk, unless one has failed, and reports whether it did.
func (g *guard) change(do func() error) bool {
	if g.err() != nil {
		return false
	}
	err := do()
	if err != nil {
		g.fail(err)
	}
	return err == nil
}

// stopping reports whether background work has become pointless.
func (g *guard) stopping() bool { return g.closing.Load() || g.err() != nil }

func (g *guard) syncDir(dir string) {
	finished := g.finished.Load()
	if !g.creating.Load() && g.change(func() error { return g.fs.SyncDir(dir) }) {
		g.entered.Store(finished)
	}
}

// orderManifest makes the entries of all finished tables durable if name is a MANIFEST,
// which may be about to name them. Pebble skips that sync if another of its jobs has
// begun one, and does not wait for it to end.
func (g *guard) orderManifest(name string) {
	if g.entered.Load() < g.finished.Load() && strings.HasPrefix(filepath.Base(name), "MANIFEST") {
		g.syncDir(filepath.Dir(name))
	}
}

// orderMarker makes earlier changes to the directory durable if name is one of
// Pebble's markers. Otherwise power loss could keep a new marker without the
// MANIFEST it names, or the removal of the old marker without the new one.
func (g *guard) orderMarker(name string) {
	if strings.HasPrefix(filepath.Base(name), "marker.") {
		g.syncDir(filepath.Dir(name))
	}
}

// resize notes the size of a file, and returns what it was.
func (g *guard) resize(name string, size int64) int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	old := g.sizes[name]
	g.total += size - old
	if g.sizes[name] = size; size == 0 {
		delete(g.sizes, name)
	}
	return old
}

func (g *guard) diskBytes() int64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.total
}

func (g *guard) forget(name string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(g.writers, name)
}

// release closes the files that Pebble leaves open when its Open fails.
func (g *guard) release() {
	g.mu.Lock()
	writers := g.writers
	g.writers = map[string]*writeFile{}
	g.mu.Unlock()
	for _, w := range writers {
		_ = w.Close() // never fails
	}
}

func isTable(name string) bool { return strings.HasSuffix(name, ".sst") }

// isLog is true of the empty write-ahead log that Pebble makes even with the
// log turned off. It is kept from the disk, where it would only cost syncs.
func isLog(name string) bool { return strings.HasSuffix(name, ".log") }

func (g *guard) Create(name string) (pebblefs.File, error) {
	if isLog(name) {
		return discardFile{}, nil
	}
	// The one error that Pebble is given. Unlike a flush, a compaction can take
	// it, and would otherwise fill memory or hold up Close.
	if isTable(name) && g.stopping() && !g.flushing.Load() {
		return nil, errAbandoned
	}
	g.orderMarker(name)
	w := &writeFile{guard: g, name: name, turn: turn.Turn{MaySleep: true}}
	g.change(func() error {
		file, err := g.fs.Open(name, vfs.Create)
		if err == nil {
			w.file = file
		}
		return err
	})
	g.mu.Lock()
	defer g.mu.Unlock()
	g.writers[name] = w
	return w, nil
}

func (g *guard) Open(name string, options ...pebblefs.OpenOption) (pebblefs.File, error) {
	g.mu.Lock()
	w := g.writers[name]
	g.mu.Unlock()
	r := &readFile{guard: g, name: name}
	if isTable(name) && slices.Contains(options, pebblefs.SequentialReadsOption) {
		r.turn = &turn.Turn{MaySleep: true}
	}
	if err := r.open(w); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

// readFailed notes a failed read of name, and returns the error to give Pebble.
func (g *guard) readFailed(name string, err error) error {
	switch {
	case !errors.Is(err, fs.ErrNotExist):
		return g.misread(name, &diskError{err})
	case isTable(name): // Pebble would treat fs.ErrNotExist as fatal
		return g.damaged(name, "is missing")
	default:
		return err
	}
}

func (g *guard) damaged(name, how string) error {
	return g.misread(name, fmt.Errorf("%w: %s %s", ErrCorrupt, name, how))
}

// misread latches err if Pebble might build on the read: a new MANIFEST on the
// old one, or a compaction's output on its input.
func (g *guard) misread(name string, err error) error {
	if !isTable(name) || g.misreads.note(err) {
		g.fail(err)
	}
	return err
}

// diskError is a read that failed, as opposed to one that found damage.
type diskError struct{ cause error }

func (e *diskError) Error() string { return e.cause.Error() }
func (e *diskError) Unwrap() error { return e.cause }

func (g *guard) OpenDir(name string) (pebblefs.File, error) {
	return dirFile{guard: g, name: name}, nil
}

func (g *guard) Remove(name string) error {
	if isLog(name) {
		return nil
	}
	g.orderMarker(name)
	g.forget(name)
	if g.err() != nil {
		return nil
	}
	g.mu.Lock()
	needed := slices.ContainsFunc(g.images, func(m *diskImage) bool { return m.needs(name) })
	g.deleting[name] = !needed
	g.mu.Unlock()
	gone := !needed && remove(g.fs, name) == nil
	if gone {
		g.resize(name, 0)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	// On Windows any program that has the file open prevents it. Pebble ignores what is left over.
	if delete(g.deleting, name); !gone {
		g.undeleted = append(g.undeleted, name)
	}
	return nil
}

// pin puts off deleting the files that an image needs.
func (g *guard) pin(m *diskImage) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.images = append(g.images, m)
}

// pinsScarceRoom reports whether a compaction would take from a full disk, and give nothing back.
func (g *guard) pinsScarceRoom() bool {
	budget, ok := g.fs.(*vfs.Budget)
	g.mu.Lock()
	defer g.mu.Unlock()
	return ok && len(g.images) > 0 && budget.Tight()
}

func (g *guard) unpin(m *diskImage) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.images = slices.DeleteFunc(g.images, func(o *diskImage) bool { return o == m })
}

// retryRemovals tries again to delete what could not be, and reports whether nothing is left.
func (g *guard) retryRemovals() bool {
	g.retrying.Lock()
	defer g.retrying.Unlock()
	g.mu.Lock()
	names := g.undeleted
	g.undeleted = nil
	g.mu.Unlock()
	for _, name := range names {
		_ = g.Remove(name) // never fails
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.undeleted) == 0
}

// remove removes name if it is there.
func remove(fsys vfs.FS, name string) error {
	if err := fsys.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (g *guard) Rename(from, to string) error {
	if g.change(func() error { return g.fs.Rename(from, to) }) {
		g.resize(to, g.resize(from, 0))
	}
	return nil
}

// List also takes stock of the directory. Pebble lists only while it opens.
func (g *guard) List(dir string) ([]string, error) {
	entries, err := g.fs.List(dir)
	if err != nil {
		return nil, g.readFailed(dir, err)
	}
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name
		g.resize(filepath.Join(dir, entry.Name), entry.Size)
	}
	return names, nil
}

// Stat answers from what List and the writes since have noted.
func (g *guard) Stat(name string) (os.FileInfo, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	size, found := g.sizes[name]
	if !found {
		return nil, fmt.Errorf("%w: %s is missing or empty", ErrCorrupt, name)
	}
	return fileInfo{name: name, size: size}, nil
}

// The store makes the directory, and its owner holds the lock.

func (*guard) MkdirAll(string, os.FileMode) error { return nil }
func (*guard) Lock(string) (io.Closer, error)     { return discardFile{}, nil }

func (*guard) PathBase(path string) string    { return filepath.Base(path) }
func (*guard) PathDir(path string) string     { return filepath.Dir(path) }
func (*guard) PathJoin(elem ...string) string { return filepath.Join(elem...) }

// Pebble does without these, or needs them only for features that are off.

func (*guard) Link(_, _ string) error { return errors.ErrUnsupported }
func (*guard) RemoveAll(string) error { return errors.ErrUnsupported }

func (*guard) ReuseForWrite(_, _ string) (pebblefs.File, error) {
	return nil, errors.ErrUnsupported
}

func (*guard) OpenReadWrite(string, ...pebblefs.OpenOption) (pebblefs.File, error) {
	return nil, errors.ErrUnsupported
}

func (*guard) GetDiskUsage(string) (pebblefs.DiskUsage, error) {
	return pebblefs.DiskUsage{}, pebblefs.ErrUnsupported
}
