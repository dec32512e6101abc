package repair

import (
	"errors"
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

// Copy is a new directory that takes the files and keys of a snapshot. One goroutine may give it the
// files while another gives it the keys.
type Copy struct {
	target datadir.Target
	store  func(key, value []byte) error
	buffer []byte
}

// Load has load fill a directory with a snapshot.
func Load(t datadir.Target, load func(*Copy) error) error {
	return t.WithStore(func(kv store.OnDisk) error {
		return kv.Load(func(set func(key, value []byte) error) error {
			return load(&Copy{target: t, store: set, buffer: make([]byte, 256<<10)})
		})
	})
}

// WriteFile stores a segment's file, durably.
func (c *Copy) WriteFile(name string, contents io.Reader) (err error) {
	if !log.IsFileName(name) {
		return fmt.Errorf("%w: %.300q is not the name of a segment", errs.ErrInvalid, name)
	}
	f, err := c.target.FS.Open(c.target.Path(datadir.Segments, name), vfs.Create)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	if _, err := io.CopyBuffer(io.NewOffsetWriter(f, 0), contents, c.buffer); err != nil {
		return err
	}
	return f.Sync()
}

// Set stores a key of the checkpoint. It marks the root as closed, since no journal comes with it.
func (c *Copy) Set(key, value []byte) error {
	switch string(key) {
	case core.CopyKey:
		return nil
	case stored.RootKey:
		var root stored.Root
		if err := wire.Decode(value, root.Layout); err != nil {
			return err
		}
		root.Closed = true
		value = wire.Encode(root.Layout)
	}
	return c.store(key, value)
}
