// Package faultfs is a seeded file system in memory that fails the way disks do.
//
// It keeps apart what a process can read and what has reached the disk. A test
// runs the engine on an FS, injects faults with [FS.SetHook] and
// [FS.SetCapacity], and then takes a successor: the file system as the next
// process finds it after [FS.Kill], [FS.PowerLoss] or [FS.DropUnsynced].
// Generations share their unchanged pages, so a successor is cheap.
//
// Stores to mapped memory cannot be intercepted. They are read when the mapping
// is closed or a successor is taken, and Sync does not cover them before that.
// So with a process still running, call [FS.Freeze], stop the process, and only
// then take the successor. It includes stores made after the Freeze, unless
// that was [FS.Halt].
//
// Absolute and relative names start from the same root, which always exists.
package faultfs

import (
	"math"
	"math/rand/v2"
	"sync"

	"github.com/millrace/millrace/internal/vfs"
)

// Unlimited is the capacity of a disk that never fills.
const Unlimited = math.MaxInt64

// FS is one generation of a simulated disk. It is safe for concurrent use.
type FS struct {
	mu       sync.Mutex // guards every inode and handle too
	random   *rand.Rand
	root     *inode
	moves    []move // directory operations that are not yet durable, oldest first
	clock    uint64 // stamps changes, so that a flush covers only those before it began
	used     int64
	capacity int64
	fragile  func(name string) bool
	hook     func(Op) error
	ops      int
	dead     bool
}

var _ vfs.FS = (*FS)(nil)

// New returns an empty disk. The same seed and calls give the same results.
func New(seed uint64) *FS {
	return &FS{random: newRandom(seed), root: newDir(), capacity: Unlimited}
}

func newRandom(seed uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, 0)) }

// SetCapacity limits the total size of the files, here and in successors. Growth
// past it goes as far as it can and fails with vfs.ErrNoSpace. A removed file
// holds its space until it is closed.
func (f *FS) SetCapacity(bytes int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.capacity = bytes
}

// Used returns how much of the capacity is taken.
func (f *FS) Used() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.used
}

// SetFragile chooses, here and in successors, the files in which a torn write
// can garble a whole sector, synced bytes included. In other files it garbles
// only bytes that were being changed, which a file that is appended to between
// flushes, such as Pebble's MANIFEST, depends on. fragile must not call the FS.
func (f *FS) SetFragile(fragile func(name string) bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.fragile = fragile
}

func (f *FS) tick() uint64 {
	f.clock++
	return f.clock
}

// reach returns the size closest to want that the disk has room for n to have.
func (f *FS) reach(n *inode, want int64) int64 {
	return n.size + min(want-n.size, max(0, f.capacity-f.used))
}

func (f *FS) resize(n *inode, size int64) {
	if size != n.size {
		f.used += size - n.size
		n.resize(size, f.tick())
	}
}

// release drops a name or a handle, and frees the file's space with the last.
func (f *FS) release(n *inode) {
	if n.references--; n.references == 0 {
		f.used -= n.size
	}
}
