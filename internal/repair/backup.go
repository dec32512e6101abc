package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/datadir"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/vfs"
	"github.com/millrace/millrace/internal/wire"
)

// Backup copies a snapshot of a running broker to dir, and verifies the copy. A snapshot
// is the whole state at one entry, so the copy needs no journal.
func Backup(ctx context.Context, c *core.Core, dir string, progress func(Progress)) error {
	m := &meter{ctx: ctx, stopped: c.Err, report: progress}
	if err := cmp.Or(ctx.Err(), c.Err()); err != nil {
		return err
	}
	if err := datadir.Fill(dir, c.Dir(), func(t datadir.Target) error {
		snapshot, err := c.Snapshot(ctx)
		if err != nil {
			return err
		}
		return errors.Join(copySnapshot(t, snapshot, m), snapshot.Close())
	}); err != nil {
		return fmt.Errorf("back up to %s: %w", dir, core.Classify(err))
	}
	m.stopped = nil
	report, err := examine(dir, m, (*examination).verify)
	if err != nil {
		return fmt.Errorf("the backup in %s is made, but could not be checked: %w", dir, err)
	}
	for _, p := range report.Problems {
		if p.Lost > 0 || p.Uncertain {
			return fmt.Errorf("%w: the backup in %s is made and opens, but did not read back whole; Verify it, and then the broker: %v", errs.ErrCorrupt, dir, p)
		}
	}
	return nil
}

func copySnapshot(t datadir.Target, snapshot *core.Snapshot, m *meter) error {
	files, size, err := log.Files(snapshot)
	if err != nil {
		return err
	}
	if err := m.step("copying messages", size, func() error {
		buffer := make([]byte, min(size+1, 1<<20))
		for _, s := range files {
			if err := copySegment(t, snapshot, s, buffer, m); err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		return err
	}
	return m.step("copying the checkpoint", 0, func() error {
		return t.WithStore(func(kv store.Store) error { return copyCheckpoint(kv, snapshot, m) })
	})
}

func copySegment(t datadir.Target, snapshot *core.Snapshot, s log.Segment, buffer []byte, m *meter) (err error) {
	from, err := snapshot.Open(s)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // the check of the copy says what is lost
	} else if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, from.Close()) }()
	to, err := t.FS.Open(t.Path(datadir.Segments, s.FileName()), vfs.Create)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, to.Close()) }()
	out := io.NewOffsetWriter(to, 0)
	for in := io.NewSectionReader(from, 0, s.Bytes); ; {
		n, err := io.CopyBuffer(out, io.LimitReader(in, int64(len(buffer))), buffer)
		if err = errors.Join(err, m.add(n)); err != nil {
			return err
		}
		if n == 0 {
			return to.Sync()
		}
	}
}

// copyCheckpoint copies every key, and marks the copy as closed.
func copyCheckpoint(to store.Store, from store.Reader, m *meter) error {
	loader := store.NewLoader(to)
	if err := (keys.Key{}).Each(from, func(key string, value []byte) error {
		if key == core.RootKey {
			var root core.Root
			if err := wire.Decode(value, root.Layout); err != nil {
				return err
			}
			root.Closed = true
			value = wire.Encode(root.Layout)
		}
		return errors.Join(loader.Set(key, value), m.add(int64(len(key)+len(value))))
	}); err != nil {
		return err
	}
	return loader.Flush()
}
