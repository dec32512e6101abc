package core

import (
	"context"
	"path/filepath"

	"github.com/millrace/millrace/internal/datadir"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/vfs"
)

// Snapshot is a checkpoint that stays as it is: the whole state at one entry. The bytes
// of a segment that a checkpoint names never change, so it only keeps files from being
// deleted. Its methods are called without the lock.
type Snapshot struct {
	store.Reader
	core *Core
	keys store.Snapshot
}

// Snapshot returns one that holds everything so far. It takes the lock.
func (c *Core) Snapshot(ctx context.Context) (s *Snapshot, err error) {
	if err := c.View(func() error { return c.AwaitCheckpoint(ctx) }); err != nil {
		return nil, err
	}
	c.storing.Lock()
	defer c.storing.Unlock()
	err = c.View(func() error {
		keys, err := c.config.Store.Snapshot()
		if err == nil {
			c.checkpoints.snapshots++
			s = &Snapshot{Reader: keys, core: c, keys: keys}
		}
		return err
	})
	return s, err
}

// Open opens the file of one of the snapshot's segments, to read.
func (s *Snapshot) Open(segment log.Segment) (vfs.File, error) {
	config := &s.core.config
	return config.Files.Open(filepath.Join(config.Dir, datadir.Segments, segment.FileName()), vfs.Read)
}

// Close lets the broker delete files again.
func (s *Snapshot) Close() error {
	c, err := s.core, s.keys.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.checkpoints.snapshots--
	if c.checkpoints.snapshots == 0 && c.err == nil {
		c.requestCheckpoint() // it deletes the files that were held back
	}
	return err
}
