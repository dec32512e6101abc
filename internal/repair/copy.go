package repair

import (
	"fmt"
	"io"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/datadir"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/internal/vfs"
	"github.com/millrace/millrace/internal/wire"
)

// Copy is a new directory that takes the files and keys of a snapshot.
type Copy struct {
	target datadir.Target
	store  func(key, value []byte) error
}

// Load has load fill a directory with a snapshot.
func Load(t datadir.Target, load func(*Copy) error) error {
	return t.WithStore(func(kv store.OnDisk) error {
		return kv.Load(func(set func(key, value []byte) error) error {
			return load(&Copy{target: t, store: set})
		})
	})
}

// WriteFile stores a segment's file, durably.
func (c *Copy) WriteFile(name string, contents io.Reader) error {
	if !log.IsFileName(name) {
		return fmt.Errorf("%w: %.300q is not the name of a segment", errs.ErrInvalid, name)
	}
	return vfs.Copy(c.target.FS, c.target.Path(datadir.Segments, name), contents)
}

// Set stores a key of the checkpoint.
func (c *Copy) Set(key, value []byte) (err error) {
	switch string(key) {
	case core.CopyKey:
		return nil
	case stored.RootKey:
		if value, err = closedRoot(value); err != nil {
			return err
		}
	}
	return c.store(key, value)
}

// closedRoot marks a checkpoint's root as closed, since no journal comes with a copy.
func closedRoot(value []byte) ([]byte, error) {
	var root stored.Root
	err := wire.Decode(value, root.Layout)
	root.Closed = true
	return wire.Encode(root.Layout), err
}
