package vfs

import (
	"errors"
	"io"
	"math"
	"path/filepath"
)

// ReadFile returns the contents of the file name.
func ReadFile(fsys FS, name string) ([]byte, error) {
	file, err := fsys.Open(name, Read)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.NewSectionReader(file, 0, math.MaxInt64))
	return data, errors.Join(err, file.Close())
}

// WriteFile replaces the file name with data, by way of name+".tmp". A nil
// error means that the new contents survive power loss. After an error or a
// crash the file is whole, and either old or new.
func WriteFile(fsys FS, name string, data []byte) error {
	temp := name + ".tmp"
	file, err := fsys.Open(temp, Create)
	if err != nil {
		return err
	}
	if _, err = file.WriteAt(data, 0); err == nil {
		err = file.Sync()
	}
	if err = errors.Join(err, file.Close()); err == nil {
		err = fsys.Rename(temp, name)
	}
	if err != nil {
		_ = fsys.Remove(temp) // if it stays, the next call empties it
		return err
	}
	return fsys.SyncDir(filepath.Dir(name))
}

// Copy makes a file of contents, and syncs it. The caller syncs its directory.
func Copy(fsys FS, name string, contents io.Reader) (err error) {
	file, err := fsys.Open(name, Create)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if _, err := io.CopyBuffer(io.NewOffsetWriter(file, 0), contents, make([]byte, 256<<10)); err != nil {
		return err
	}
	return file.Sync()
}
