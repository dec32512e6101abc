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
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/internal/vfs"
)

// Backup copies a snapshot of a running broker to dir, and verifies the copy. A snapshot
// is the whole state at one entry, so the copy needs no journal.
func Backup(ctx context.Context, c *core.Core, dir string, progress func(Progress)) error {
	m := &meter{ctx: ctx, stopped: c.Err, report: progress}
	if err := cmp.Or(ctx.Err(), c.Err()); err != nil {
		return err
	}
	if err := datadir.Fill(dir, c.Dir(), func(t datadir.Target) error {
		snapshot, image, err := c.SnapshotWithImage(ctx)
		if err != nil {
			return err
		}
		if err = errors.Join(copyImage(t, snapshot, image, m), image.Close()); err == nil {
			err = copySegments(t, snapshot, m)
		}
		return errors.Join(err, snapshot.Close())
	}); err != nil {
		return fmt.Errorf("back up to %s: %w", dir, core.Classify(err))
	}
	m.stopped = nil
	report, err := examine(dir, m, func(x *examination) error {
		x.OnlyLosses = true
		return x.verify()
	})
	if err != nil {
		return fmt.Errorf("the backup in %s is made, but could not be checked: %w", dir, err)
	}
	for _, p := range report.Problems {
		if p.Lost > 0 || p.Uncertain {
			return fmt.Errorf("%w: the backup in %s is made, but did not read back whole; Verify it, and then the broker: %v", errs.ErrCorrupt, dir, p)
		}
	}
	return nil
}

func copyImage(t datadir.Target, snapshot *core.Snapshot, image store.Image, m *meter) error {
	return m.step("copying the checkpoint", 0, func() error {
		return image.CopyTo(t.FS, t.Path(datadir.State), func(b store.Batch) error {
			root, _, err := snapshot.Get(stored.RootKey)
			if err == nil {
				root, err = closedRoot(root)
			}
			b.Set(stored.RootKey, root)
			b.Delete(core.CopyKey)
			return err
		}, m.add)
	})
}

func copySegments(t datadir.Target, snapshot *core.Snapshot, m *meter) error {
	files, size, err := log.Files(snapshot)
	if err != nil {
		return err
	}
	return m.step("copying messages", size, func() (err error) {
		for i := 0; i < len(files) && err == nil; i++ {
			err = copySegment(t, snapshot, files[i], m)
		}
		return err
	})
}

func copySegment(t datadir.Target, snapshot *core.Snapshot, s log.Segment, m *meter) error {
	from, err := snapshot.Open(s.FileName())
	if errors.Is(err, fs.ErrNotExist) {
		return nil // the check of the copy says what is lost
	} else if err != nil {
		return err
	}
	return errors.Join(vfs.Copy(t.FS, t.Path(datadir.Segments, s.FileName()), metered{io.NewSectionReader(from, 0, s.Bytes), m}), from.Close())
}

// metered counts what is read as work done.
type metered struct {
	io.Reader
	meter *meter
}

func (r metered) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	return n, cmp.Or(r.meter.add(int64(n)), err)
}
