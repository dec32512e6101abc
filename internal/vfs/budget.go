package vfs

import (
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"
)

// Budget is an FS that knows how much a directory holds and keeps disk space in
// reserve for it. When an operation in the directory finds the disk full, Budget
// gives up part of the reserve and tries again, so the caller sees ErrNoSpace
// only once the reserve is gone. A failed Sync or SyncDir is never tried again:
// what it failed to write may already be lost.
//
// Names outside the directory pass straight through.
type Budget struct {
	base     FS
	dir      string
	ledger   ledger
	reserve  reserve
	limit    atomic.Int64
	shortage shortage // nil for most file systems

	claiming sync.Mutex   // held from a look at the limit until the bytes are counted
	claimed  atomic.Int64 // by the writes that are under way
}

// A shortage says by how much more bytes would pass what a file system can spare, given how many the
// directory holds. It is for one goroutine at a time.
type shortage func(held, more int64) int64

// NewBudget measures the files under dir, which need not exist yet. The reserve
// is the file reserveName in dir, taken as it is found. NewBudget writes nothing.
func NewBudget(base FS, dir, reserveName string) (*Budget, error) {
	b := &Budget{base: patient{base}, dir: filepath.Clean(dir)}
	if base == OS() {
		b.shortage = shortageIn(dir)
	}
	b.ledger.files = map[string]*account{}
	b.reserve.base, b.reserve.name = b.base, filepath.Join(dir, filepath.Base(reserveName))
	if err := b.measure(b.dir); err != nil {
		return nil, err
	}
	return b, nil
}

// measure enters every file under dir.
func (b *Budget) measure(dir string) error {
	entries, err := b.base.List(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, entry := range entries {
		if err := b.enter(filepath.Join(dir, entry.Name), entry); err != nil {
			return err
		}
	}
	return nil
}

func (b *Budget) enter(name string, info Info) error {
	switch {
	case info.IsDir:
		return b.measure(name)
	case name == b.reserve.name:
		b.reserve.size.Store(info.Size)
	default:
		b.ledger.set(b.ledger.account(name), info.Size)
	}
	return nil
}

// Used returns the total size of the files under the directory, without the reserve.
func (b *Budget) Used() int64 { return b.ledger.total.Load() }

// Reserved returns the size of the reserve.
func (b *Budget) Reserved() int64 { return b.reserve.size.Load() }

// Tight reports whether the disk has been found full since the reserve last grew.
func (b *Budget) Tight() bool { return b.reserve.tight.Load() }

// Reserve grows or shrinks the reserve to n bytes that the disk has set aside.
// If they do not fit it keeps what it had and returns ErrNoSpace. The reserve is
// not synced, so call Reserve after each NewBudget.
func (b *Budget) Reserve(n int64) error {
	b.claiming.Lock()
	defer b.claiming.Unlock()
	if more := n - b.Reserved(); more > 0 && b.excess(more) > 0 {
		return pathError("reserve", b.reserve.name, ErrNoSpace)
	}
	return b.reserve.set(n)
}

// Limit makes the reserve give way before it and the other files together would
// pass n bytes. Zero is no limit.
func (b *Budget) Limit(n int64) { b.limit.Store(n) }

// Leeway is what the reserve leaves free under the limit, for what grows without a claim.
const Leeway = minRelease

// excess is how far n more bytes would pass the limit, or what the file system can spare.
func (b *Budget) excess(n int64) (excess int64) {
	if limit := b.limit.Load(); limit > 0 {
		excess = b.claimed.Load() + b.Used() + b.Reserved() + n + Leeway - limit
	}
	if b.shortage != nil {
		excess = max(excess, b.shortage(b.Used()+b.Reserved(), b.claimed.Load()+n))
	}
	return excess
}

// claim counts n bytes that are about to be written, and has the reserve make room for them.
func (b *Budget) claim(n int64) (err error) {
	b.claiming.Lock()
	defer b.claiming.Unlock()
	if excess := b.excess(n); excess > 0 {
		_, err = b.reserve.release(excess, 0)
	}
	b.claimed.Add(n)
	return err
}

func (b *Budget) covers(name string) bool {
	relative, err := filepath.Rel(b.dir, name)
	return err == nil && filepath.IsLocal(relative)
}

// attempt runs an operation on name, with the reserve behind it if name is covered.
func (b *Budget) attempt(name string, op func() error) error {
	if !b.covers(name) {
		return op()
	}
	return b.reserve.attempt(func() (int64, error) { return 0, op() })
}

// Open implements FS.
func (b *Budget) Open(name string, mode Mode) (File, error) {
	if mode == Read || !b.covers(name) {
		return b.base.Open(name, mode)
	}
	var file File
	err := b.attempt(name, func() (err error) {
		file, err = b.base.Open(name, mode)
		return err
	})
	if err != nil {
		return nil, err
	}
	f := &budgetFile{File: file, budget: b, account: b.ledger.account(filepath.Clean(name))}
	if mode == Create {
		b.ledger.set(f.account, 0)
	}
	return f, nil
}

// Stat implements FS.
func (b *Budget) Stat(name string) (Info, error) { return b.base.Stat(name) }

// List implements FS.
func (b *Budget) List(dir string) ([]Info, error) { return b.base.List(dir) }

// SyncDir implements FS.
func (b *Budget) SyncDir(dir string) error { return b.base.SyncDir(dir) }

// MkdirAll implements FS.
func (b *Budget) MkdirAll(dir string) error {
	return b.attempt(dir, func() error { return b.base.MkdirAll(dir) })
}

// Lock implements FS.
func (b *Budget) Lock(name string) (lock io.Closer, err error) {
	err = b.attempt(name, func() error {
		lock, err = b.base.Lock(name)
		return err
	})
	return lock, err
}

// Remove implements FS.
func (b *Budget) Remove(name string) error {
	err := b.attempt(name, func() error { return b.base.Remove(name) })
	if err == nil {
		b.ledger.remove(filepath.Clean(name))
	}
	return err
}

// Rename implements FS.
func (b *Budget) Rename(from, to string) error {
	from, to = filepath.Clean(from), filepath.Clean(to)
	if err := b.attempt(to, func() error { return b.base.Rename(from, to) }); err != nil {
		return err
	}
	b.ledger.rename(from, to, b.covers(to))
	if b.covers(from) || !b.covers(to) {
		return nil
	}
	info, err := b.base.Stat(to)
	if err != nil {
		return err
	}
	return b.enter(to, info)
}

// budgetFile is a covered file that is open for writing.
type budgetFile struct {
	File
	budget  *Budget
	account *account
}

func (f *budgetFile) WriteAt(p []byte, off int64) (written int, err error) {
	if growth := off + int64(len(p)) - f.account.size.Load(); growth > 0 && (f.budget.limit.Load() > 0 || f.budget.shortage != nil) {
		defer f.budget.claimed.Add(-growth)
		if err := f.budget.claim(growth); err != nil {
			return 0, err
		}
	}
	err = f.budget.reserve.attempt(func() (int64, error) {
		n, err := f.File.WriteAt(p[written:], off+int64(written))
		written += n
		return int64(len(p) - written), err
	})
	if written > 0 {
		f.budget.ledger.grow(f.account, off+int64(written))
	}
	return written, f.recountAfter(err)
}

func (f *budgetFile) Truncate(size int64) error {
	return f.resize(size, f.File.Truncate, f.budget.ledger.set)
}

func (f *budgetFile) Allocate(size int64) error {
	return f.resize(size, f.File.Allocate, f.budget.ledger.grow)
}

func (f *budgetFile) resize(size int64, op func(int64) error, record func(*account, int64)) error {
	err := f.budget.reserve.attempt(func() (int64, error) {
		err := f.recountAfter(op(size))
		return size - f.account.size.Load(), err
	})
	if err == nil {
		record(f.account, size)
	}
	return err
}

// recountAfter returns err. An operation that failed may still have grown the
// file, by more than it admits to, so the file is then asked for its size.
func (f *budgetFile) recountAfter(err error) error {
	if err != nil {
		if size, sizeErr := f.Size(); sizeErr == nil {
			f.budget.ledger.grow(f.account, size)
		}
	}
	return err
}
