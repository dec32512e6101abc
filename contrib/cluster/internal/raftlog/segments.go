package raftlog

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/millrace/millrace/contrib/cluster/internal/durable"
)

const (
	segmentPattern = "%016x.log"
	spareName      = "spare" // the file that will be the next segment

	// maxUsed old segments wait to be the spare, which saves filling new files with zeros.
	maxUsed = 3
)

func usedName(i int) string { return fmt.Sprintf("used.%d", i) }

func segmentName(number uint64) string { return fmt.Sprintf(segmentPattern, number) }

func (l *Log) path(name string) string { return filepath.Join(l.dir, name) }

// Prepare makes sure that the next segment has its space on the disk, so that no write
// waits for that. Its failure does the log no harm.
func (l *Log) Prepare() error {
	l.sparing.Lock()
	defer l.sparing.Unlock()
	return l.prepare()
}

func (l *Log) prepare() error {
	if l.hasSpare {
		return nil
	}
	for i := range maxUsed {
		if l.hasSpare = os.Rename(l.path(usedName(i)), l.path(spareName)) == nil; l.hasSpare {
			return nil
		}
	}
	f, err := l.opts.OpenFile(l.path(spareName))
	if err != nil {
		return err
	}
	err = errors.Join(writeZeros(f, 0, l.opts.SegmentBytes), f.Sync(), f.Close())
	l.hasSpare = err == nil
	return err
}

// writeZeros writes a page at a time. The page cache keeps a large write in one piece, and
// would write all of that piece again for each small record.
func writeZeros(f File, from, end int) (err error) {
	var page [4096]byte
	for n := 0; from < end && err == nil; from += n {
		n, err = f.WriteAt(page[:min(len(page)-from%len(page), end-from)], int64(from))
	}
	return err
}

// roll begins a segment. It has its name only once its summary is durable, and the old one
// then gets its end record, by which Open notices if the new one goes missing.
func (l *Log) roll() {
	old := &l.tail
	if old.flush(); old.err != nil {
		return
	}
	s, next := l.summary, tail{segment: &segment{number: 1}, state: old.state}
	if s.State, s.Previous = old.state, old.written; old.segment != nil {
		next.number = old.number + 1
	}
	next.add(kindSummary, s.encode(), nil)
	if old.err = l.takeSpare(&next); old.err != nil {
		return
	}
	if old.segment != nil {
		old.add(kindEnd, nil, nil)
		old.flush()
	}
	next.buffer, next.err = old.buffer, old.err
	l.tail = next
	l.mu.Lock()
	defer l.mu.Unlock()
	l.segments = append(l.segments, next.segment)
}

// takeSpare flushes a new tail to the spare file, and makes that its segment.
func (l *Log) takeSpare(t *tail) (err error) {
	l.sparing.Lock()
	defer l.sparing.Unlock()
	if err := l.prepare(); err != nil {
		return err
	}
	l.hasSpare = false
	if t.File, err = l.opts.OpenFile(l.path(spareName)); err != nil {
		return err
	}
	t.flush()
	name := l.path(segmentName(t.number))
	if err := errors.Join(t.err, t.Close()); err != nil { // Windows renames no open file
		return err
	}
	if err := durable.Rename(l.path(spareName), name); err != nil {
		return err
	}
	t.File, err = l.opts.OpenFile(name)
	return err
}

// Fence begins a segment that holds no old bytes, and returns the index of the last entry.
// Once the base has reached that, no file holds anything that was written before the call.
// A log that is opened again has forgotten the fence.
func (l *Log) Fence() (last uint64, err error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	if err := l.wipeSpares(); err != nil {
		return 0, err
	}
	l.fence = l.tail.number + 1
	if len(l.slots) == 0 { // the base has reached it already
		l.mu.Lock()
		l.summary.Oldest = l.fence
		l.mu.Unlock()
	}
	if l.roll(); l.tail.err != nil {
		return 0, l.tail.err
	}
	return l.last(), l.release()
}

// wipeSpares leaves one spare, full of zeros.
func (l *Log) wipeSpares() error {
	l.sparing.Lock()
	defer l.sparing.Unlock()
	for i := range maxUsed {
		if err := os.RemoveAll(l.path(usedName(i))); err != nil {
			return err
		}
	}
	l.hasSpare = false
	return l.prepare()
}

// release gives up the segments that are no longer needed.
func (l *Log) release() error {
	for l.segments[0].number < l.summary.Oldest {
		l.mu.Lock()
		s := l.segments[0]
		l.segments = l.segments[1:]
		l.mu.Unlock()
		if err := errors.Join(s.Close(), l.recycle(s.number)); err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) recycle(number uint64) error {
	name := l.path(segmentName(number))
	if number < l.fence {
		return os.Remove(name)
	}
	l.sparing.Lock()
	defer l.sparing.Unlock()
	if l.hasSpare {
		for i := range maxUsed {
			if _, err := os.Stat(l.path(usedName(i))); errors.Is(err, os.ErrNotExist) {
				return os.Rename(name, l.path(usedName(i)))
			}
		}
		return os.Remove(name)
	}
	err := os.Rename(name, l.path(spareName))
	l.hasSpare = err == nil
	return err
}
