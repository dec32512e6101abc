package files

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"github.com/millrace/millrace/internal/vfs"
)

// spool is a sink's files. The unfinished one is ".<prefix>-<stamp>.<size>.tmp", where
// size is how much of it is confirmed: it is renamed after each flush. So whatever a crash
// leaves past that size is cut off unread, and need not be told from a good line.
//
// A compressed one ends in ".gz.tmp". Each flush adds a whole gzip member, so it too is valid
// when cut at that size.
type spool struct {
	disk        vfs.FS
	dir, prefix string
	perm        fs.FileMode
	gzip        bool
	deflater    *gzip.Writer // kept for its buffers

	known bool      // false after a failure, until the folder has been looked at again
	stamp time.Time // of the newest file
	size  int64     // of the unfinished file; zero if there is none
	text  int64     // its size before compression
	count int       // of its lines
}

const stampLayout = "20060102T150405.000000000Z"

var spoolName = regexp.MustCompile(`^\.?(.+)-(\d{8}T\d{6}\.\d{9}Z)\.(?:jsonl(?:\.gz)?|(\d{1,18})(\.gz)?\.tmp)$`)

func (s *spool) stem() string { return s.prefix + "-" + s.stamp.Format(stampLayout) }

func (s *spool) suffix() string {
	if s.gzip {
		return ".gz"
	}
	return ""
}

func (s *spool) unfinished(size int64) string {
	return filepath.Join(s.dir, fmt.Sprintf(".%s.%d%s.tmp", s.stem(), size, s.suffix()))
}

// recover publishes what a crash or a failure left unfinished.
func (s *spool) recover() error {
	if s.known {
		return nil
	}
	entries, err := s.disk.List(s.dir)
	if err != nil {
		return err
	}
	newest, configured := s.stamp, s.gzip
	defer func() { s.stamp, s.gzip, s.size, s.text, s.count = newest, configured, 0, 0, 0 }()
	for _, entry := range entries {
		parts := spoolName.FindStringSubmatch(entry.Name)
		if parts == nil || parts[1] != s.prefix {
			continue
		}
		if s.stamp, err = time.Parse(stampLayout, parts[2]); err != nil {
			continue // not one of ours
		}
		if s.stamp.After(newest) {
			newest = s.stamp
		}
		if parts[3] == "" {
			continue
		}
		s.size, _ = strconv.ParseInt(parts[3], 10, 64) // 18 digits always fit
		s.gzip = parts[4] != ""
		switch {
		case s.size == 0:
			err = s.disk.Remove(s.unfinished(0))
		case entry.Size < s.size:
			err = fmt.Errorf("%s has lost its end: it holds %d bytes; move it out of the folder", s.unfinished(s.size), entry.Size)
		default:
			err = s.finish()
		}
		if err != nil {
			return err
		}
	}
	err = s.disk.SyncDir(s.dir)
	s.known = err == nil
	return err
}

// append makes lines durable in the unfinished file, beginning one if need be.
func (s *spool) append(lines []byte, count int) error {
	mode := vfs.Write
	if s.size == 0 {
		// Names keep their order even if the clock steps back.
		mode, s.stamp = vfs.Create, s.stamp.Add(1)
		if now := time.Now().UTC(); now.After(s.stamp) {
			s.stamp = now
		}
	}
	if s.text += int64(len(lines)); s.gzip {
		lines = s.compress(lines)
	}
	size := s.size + int64(len(lines))
	err := s.change(mode, s.unfinished(size), func(f vfs.File) error {
		_, err := f.WriteAt(lines, s.size)
		return err
	})
	s.known, s.size, s.count = err == nil, size, s.count+count
	return err
}

func (s *spool) compress(lines []byte) []byte {
	var member bytes.Buffer
	if s.deflater == nil {
		s.deflater = gzip.NewWriter(nil)
	}
	s.deflater.Reset(&member)
	_, _ = s.deflater.Write(lines) // a Buffer returns no error
	_ = s.deflater.Close()
	return member.Bytes()
}

// publish gives the unfinished file, if there is one, its final name.
func (s *spool) publish() error {
	if s.size == 0 {
		return nil
	}
	err := s.finish()
	s.known, s.size, s.text, s.count = err == nil, 0, 0, 0
	return err
}

func (s *spool) finish() error {
	return s.change(vfs.Write, filepath.Join(s.dir, s.stem()+".jsonl"+s.suffix()), func(f vfs.File) error {
		if s.perm != 0 {
			if err := os.Chmod(s.unfinished(s.size), s.perm|0o600); err != nil {
				return err
			}
		}
		return f.Truncate(s.size)
	})
}

// change edits the unfinished file, flushes it, and renames it durably.
func (s *spool) change(mode vfs.Mode, to string, edit func(vfs.File) error) error {
	name := s.unfinished(s.size)
	f, err := s.disk.Open(name, mode)
	if err != nil {
		return err
	}
	if err = edit(f); err == nil {
		err = f.Sync()
	}
	if err := errors.Join(err, f.Close()); err != nil {
		return err
	}
	if err := s.disk.Rename(name, to); err != nil {
		return err
	}
	return s.disk.SyncDir(s.dir)
}
