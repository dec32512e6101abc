package journal

import (
	"cmp"
	"runtime"
	"runtime/debug"

	"github.com/millrace/millrace/internal/vfs"
)

// Small flushes write into zeros laid down ahead of them, since a flush that does not
// grow its file has no metadata to sync. With steps of this size, under one in a
// hundred does.
const (
	maxGrowth  = 1 << 20
	smallFlush = 64 << 10
)

var zeros [maxGrowth]byte

// IsBehind reports whether the ring is more than half full. It needs the owner's lock.
func (j *Journal) IsBehind() bool { return j.head-j.written.Load() > int64(len(j.ring)/2) }

// AwaitWrite lets the drainer run, and waits for the write that is under way. It is called without the
// owner's lock, by those who would otherwise fill the ring and then wait with it.
func (j *Journal) AwaitWrite() {
	runtime.Gosched()
	j.mu.Lock()
	j.mu.Unlock() //nolint:staticcheck // it only waits
}

// drain writes the ring out to the current file, up to a position.
func (j *Journal) drain(to int64) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.drainLocked(to)
	return j.err
}

func (j *Journal) drainLocked(to int64) {
	if from := j.written.Load(); from < to {
		first := j.ring[j.index(from):]
		first = first[:min(int64(len(first)), to-from)]
		j.write(first, j.ring[:to-from-int64(len(first))])
	}
}

// write continues the stream in the current file with whole entries, given in
// parts. It frees their room in the ring only when all parts are written:
// Replay needs each entry whole in one place or the other.
func (j *Journal) write(parts ...[]byte) {
	f := &j.files[j.current]
	at := j.written.Load() - f.start
	for _, part := range parts {
		if j.err == nil && len(part) > 0 {
			_, j.err = f.WriteAt(part, at)
			at += int64(len(part))
		}
	}
	if j.err == nil {
		f.size, f.dirty = max(f.size, at), true
		j.written.Store(f.start + at)
	}
}

// Flush returns once the stream up to a position that Seal gave would survive
// power loss. After one failure every later call fails: the kernel may have
// dropped the pages that it could not write, so a retry could only lie.
func (j *Journal) Flush(to int64) (err error) {
	dirty, err := j.prepareFlush(to)
	for _, f := range dirty {
		if f != nil && err == nil {
			err = f.Sync()
		}
	}
	if err != nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.err = err
		return err
	}
	j.flushed.Store(to)
	defer catchFault(&err, debug.SetPanicOnFault(true))
	putWitness(j.header[stagedWitness:], j.epoch, to)
	return nil
}

// prepareFlush writes out the stream and returns the files to sync.
func (j *Journal) prepareFlush(to int64) (dirty [2]vfs.File, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.drainLocked(to)
	f := &j.files[j.current]
	if small := to-j.flushed.Load() <= smallFlush; small && j.err == nil && j.written.Load()-f.start == f.size {
		n := min(f.size, maxGrowth, int64(len(j.ring)))
		_, j.err = f.WriteAt(zeros[:n], f.size)
		f.size += n
	}
	for i := range j.files {
		if f := &j.files[i]; f.dirty {
			dirty[i], f.dirty = f.File, false
		}
	}
	return dirty, j.err
}

// Release says that a checkpoint covers all before the last Cut, which then
// never needs flushing. It cuts each file back to keep bytes, where it can.
func (j *Journal) Release(keep int64) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.files[j.current^1].dirty = false
	for i := range j.files {
		f, size := &j.files[i], keep
		if uint8(i) == j.current {
			size = max(size, j.written.Load()-f.start)
		}
		if f.size > size && j.err == nil {
			f.size, j.err = size, f.Truncate(size)
		}
	}
	return j.err
}

// Wipe writes out the ring and clears it. It needs the owner's lock. It goes through the file, since
// Sync need not cover a mapping, and in writes that are too short to bypass the page cache.
func (j *Journal) Wipe() error {
	err := j.drain(j.head)
	for at, step := 0, min(len(j.ring), vfs.BulkBytes/2); at < len(j.ring) && err == nil; at += step {
		_, err = j.staging.WriteAt(zeros[:step], int64(sectorSize+at))
	}
	return err
}

// SyncFiles makes what Wipe and Release have done durable.
func (j *Journal) SyncFiles() error {
	err := cmp.Or(j.staging.Sync(), j.files[0].Sync(), j.files[1].Sync())
	j.mu.Lock()
	defer j.mu.Unlock()
	j.err = cmp.Or(j.err, err) // as after a failed Flush
	return err
}
