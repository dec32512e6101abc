package log

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/turn"
	"github.com/millrace/millrace/internal/vfs"
	"github.com/millrace/millrace/internal/wire"
	"github.com/millrace/millrace/segment"
)

// Disk is where all logs keep their segments: files in one directory, and an
// index in the store. Its methods that change something are called by one
// checkpoint at a time.
type Disk struct {
	// TailBytes is the memory that the tails of all logs take.
	TailBytes int64

	// UnstoredBytes is the size of their records, each counted for every log that has it.
	UnstoredBytes int64

	// SegmentBytes is the size of the segments of all logs.
	SegmentBytes int64
	// Largest is raised to the size of each record that is appended.
	Largest int64

	fs    vfs.FS
	dir   string
	store store.Reader
	files openFiles

	prefetchers atomic.Int32
	helpers     sync.RWMutex // each of theirs holds it for reading

	found    map[uint64][]Segment // by log, until NewLog claims them
	nextID   uint64
	retired  []uint64 // replaced segments whose index the next Write deletes
	obsolete []uint64 // segments whose files no checkpoint names any more
	turn     turn.Turn
	encoder  segment.Encoder
	buffers  buffers // each writer uses them in turn
}

// OpenDisk reads the list of segments. It changes nothing.
func OpenDisk(fsys vfs.FS, dir string, kv store.Reader) (*Disk, error) {
	d := &Disk{fs: fsys, dir: dir, store: kv, found: map[uint64][]Segment{}, nextID: 1}
	err := errors.Join(
		keys.New(keys.NextSegment).Each(kv, func(_ string, value []byte) error {
			d.nextID = keys.UintAt(value, 0)
			return nil
		}),
		keys.New(keys.Retired).Each(kv, func(key string, _ []byte) error {
			d.retired = append(d.retired, keys.UintAt(key, 1))
			return nil
		}),
		keys.New(keys.Segment).Each(kv, func(key string, value []byte) error {
			s := Segment{ID: keys.UintAt(key, 9)}
			err := wire.Decode(value, s.layout)
			d.found[keys.UintAt(key, 1)] = append(d.found[keys.UintAt(key, 1)], s)
			return err
		}))
	return d, err
}

// NewLog returns the log with this ID, and with its segments if it has any.
func (d *Disk) NewLog(id uint64, shape Shape) Log {
	l := Log{ID: id, Shape: shape, disk: d, segments: d.found[id]}
	delete(d.found, id)
	slices.SortFunc(l.segments, func(a, b Segment) int { return cmp.Compare(a.First, b.First) })
	for _, s := range l.segments {
		l.stored += s.Bytes
	}
	d.SegmentBytes += l.stored
	return l
}

const fileFormat = "%016x.seg"

// FileName is the name of the segment's file within the directory.
func (s Segment) FileName() string { return fmt.Sprintf(fileFormat, s.ID) }

// IsFileName reports whether FileName could have returned name.
func IsFileName(name string) bool {
	_, ok := fileID(name)
	return ok
}

// fileID undoes FileName. It refuses other names, such as that of a saved copy.
func fileID(name string) (id uint64, ok bool) {
	_, err := fmt.Sscanf(name, fileFormat, &id)
	return id, err == nil && name == Segment{ID: id}.FileName()
}

func (d *Disk) name(s Segment) string {
	if s.Inline {
		return "the checkpoint"
	}
	return filepath.Join(d.dir, s.FileName())
}

// Tidy removes what an unfinished checkpoint left: files that were never named,
// and bytes past the end of those that were. Files that were once named are left
// to Reap, which is safe once this process has made a checkpoint.
func (d *Disk) Tidy(logs []*Log) error {
	sizes := map[string]int64{}
	for _, l := range logs {
		for _, s := range l.segments {
			sizes[s.FileName()] = s.Bytes
		}
	}
	files, err := d.fs.List(d.dir)
	for _, f := range files {
		size, live := sizes[f.Name]
		if live && f.Size <= size {
			continue
		}
		name := filepath.Join(d.dir, f.Name)
		switch id, ours := fileID(f.Name); {
		case live:
			err = errors.Join(err, d.truncate(name, size))
		case ours && id >= d.nextID:
			err = errors.Join(err, d.fs.Remove(name))
		case ours:
			d.obsolete = append(d.obsolete, id)
		}
	}
	return err
}

func (d *Disk) truncate(name string, size int64) error {
	f, err := d.fs.Open(name, vfs.Write)
	if err != nil {
		return err
	}
	return errors.Join(f.Truncate(size), f.Close())
}

// NextSegment is the ID that the next new segment will get.
func (d *Disk) NextSegment() uint64 { return d.nextID }

// Unreaped reports whether Reap has left any file from before a segment ID.
func (d *Disk) Unreaped(before uint64) bool {
	return slices.ContainsFunc(d.obsolete, func(id uint64) bool { return id < before })
}

// SyncDir makes the deletions so far durable.
func (d *Disk) SyncDir() error { return d.fs.SyncDir(d.dir) }

// Reap deletes the files that installed changes made useless, from a segment ID on. One that
// cannot be deleted now, as on Windows while it is being read, is tried again next time.
func (d *Disk) Reap(from uint64) {
	if len(d.obsolete) == 0 {
		return
	}
	// Before, for Windows; and after, since an open file keeps its space.
	d.files.forget(false)
	defer d.files.forget(false)
	d.obsolete = slices.DeleteFunc(d.obsolete, func(id uint64) bool {
		if id < from {
			return false
		}
		err := d.fs.Remove(d.name(Segment{ID: id}))
		return err == nil || errors.Is(err, fs.ErrNotExist)
	})
}
