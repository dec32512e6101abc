package core

import (
	"context"
	"crypto/rand"
	"errors"
	"path/filepath"
	"slices"

	"github.com/millrace/millrace/internal/datadir"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/vfs"
)

// Snapshot is a checkpoint that stays as it is: the whole state at one entry. The bytes
// of a segment that a checkpoint names never change, so it only keeps files from being
// deleted. Its methods are called without the lock.
type Snapshot struct {
	store.Reader
	core        *Core
	keys        store.Snapshot
	nextSegment uint64 // it names no segment from this one on
	withImage   bool
}

// CopyKey holds a random name for this directory's segments, once there has been a snapshot.
// It belongs to no other copy of the broker, so it is not journalled, and a backup leaves it out.
const CopyKey = string(keys.Copy)

// Snapshot returns one that holds everything so far. It takes the lock.
func (c *Core) Snapshot(ctx context.Context) (*Snapshot, error) { return c.snapshot(ctx, nil) }

// SnapshotWithImage also returns the store as the snapshot has it. The caller closes both.
func (c *Core) SnapshotWithImage(ctx context.Context) (s *Snapshot, image store.Image, err error) {
	if s, err = c.snapshot(ctx, &image); err != nil && image != nil {
		err = errors.Join(err, image.Close())
	}
	return s, image, err
}

func (c *Core) hasImage() bool {
	return slices.ContainsFunc(c.checkpoints.snapshots, func(s *Snapshot) bool { return s.withImage })
}

func (c *Core) snapshot(ctx context.Context, image *store.Image) (s *Snapshot, err error) {
	c.rewriting.RLock()
	defer c.rewriting.RUnlock()
	if err := c.View(func() error {
		_, named, err := c.keys.Get(CopyKey)
		if err != nil {
			return Classify(err)
		} else if !named {
			c.keys.Set(CopyKey, []byte(rand.Text()))
		}
		return c.AwaitCheckpoint(ctx)
	}); err != nil {
		return nil, err
	}
	c.storing.Lock()
	defer c.storing.Unlock()
	if image != nil {
		if *image, err = c.config.Store.Image(); err != nil {
			return nil, err
		}
	}
	err = c.View(func() error {
		view, err := c.config.Store.Snapshot()
		if err == nil {
			s = &Snapshot{Reader: view, core: c, keys: view, nextSegment: c.disk.NextSegment(), withImage: image != nil}
			c.checkpoints.snapshots = append(c.checkpoints.snapshots, s)
		}
		return err
	})
	return s, err
}

// Open opens the file of one of the snapshot's segments, to read.
func (s *Snapshot) Open(name string) (vfs.File, error) {
	config := &s.core.config
	return config.Files.Open(filepath.Join(config.Dir, datadir.Segments, name), vfs.Read)
}

// Close lets the broker delete files again.
func (s *Snapshot) Close() error {
	c, err := s.core, s.keys.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	c.checkpoints.snapshots = slices.DeleteFunc(c.checkpoints.snapshots, func(o *Snapshot) bool { return o == s })
	if c.err == nil {
		c.requestCheckpoint() // it deletes the files that were held back
	}
	return err
}
