package main

import (
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// evict drops the files under dir from the page cache, and no others.
func evict(dir string) error {
	return filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		return evictFile(name)
	})
}

func evictFile(name string) (err error) {
	f, err := os.Open(name) //nolint:gosec // a file of this run
	if err != nil {
		return err
	}
	defer closeInto(&err, f)
	if err := f.Sync(); err != nil { // dirty pages would stay
		return err
	}
	return unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED) //nolint:gosec // a descriptor fits an int
}
