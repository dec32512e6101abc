package log

import (
	"slices"
	"sync"

	"github.com/millrace/millrace/internal/vfs"
)

// openFiles keeps the segment files that were read last open, since opening one
// costs as much as reading a block from it.
type openFiles struct {
	mu     sync.Mutex
	recent []*openFile // the latest last
	closed bool
}

type openFile struct {
	vfs.File
	id    uint64
	users int // readers, and the list while it is there
}

const maxOpenFiles = 128

// readAt reads from a segment's file. It needs no lock.
func (d *Disk) readAt(s Segment, p []byte, at int64) (int, error) {
	o := &d.files
	f := o.take(s.ID)
	if f == nil {
		file, err := d.fs.Open(d.name(s), vfs.Read)
		if err != nil {
			return 0, err
		}
		f = o.add(s.ID, file)
	}
	n, err := f.ReadAt(p, at)
	o.mu.Lock()
	defer o.mu.Unlock()
	f.release()
	return n, err
}

func (o *openFiles) take(id uint64) *openFile {
	o.mu.Lock()
	defer o.mu.Unlock()
	for i, f := range slices.Backward(o.recent) {
		if f.id == id {
			f.users++
			o.recent = append(slices.Delete(o.recent, i, i+1), f)
			return f
		}
	}
	return nil
}

func (o *openFiles) add(id uint64, file vfs.File) *openFile {
	o.mu.Lock()
	defer o.mu.Unlock()
	f := &openFile{File: file, id: id, users: 1}
	if o.closed {
		return f
	}
	if len(o.recent) == maxOpenFiles {
		o.recent[0].release()
		o.recent = slices.Delete(o.recent, 0, 1)
	}
	f.users, o.recent = 2, append(o.recent, f)
	return f
}

func (f *openFile) release() {
	f.users--
	if f.users == 0 {
		_ = f.Close() // it was only read
	}
}

// forget closes every file once its readers are done.
func (o *openFiles) forget(forGood bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, f := range o.recent {
		f.release()
	}
	o.recent, o.closed = nil, o.closed || forGood
}

// Close closes the files that readers have left open.
func (d *Disk) Close() {
	d.helpers.Lock()
	defer d.helpers.Unlock()
	d.files.forget(true)
}
