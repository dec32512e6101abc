package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/datadir"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/log"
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
	return Load(t, func(to *Copy) error {
		// Files wait for the disk and keys for a processor, so they are copied side by side.
		var copied atomic.Int64
		ctx, cancel := context.WithCancel(m.ctx)
		result := make(chan error, 1)
		var copier sync.WaitGroup
		defer copier.Wait()
		defer cancel()
		copier.Go(func() { result <- copyKeys(ctx, to, snapshot, &copied) })

		if err := m.step("copying messages", size, func() error {
			for _, s := range files {
				if err := copySegment(to, snapshot, s, m); err != nil {
					return err
				}
			}
			return nil
		}); err != nil {
			return err
		}
		return m.step("copying the checkpoint", 0, func() error { return m.await(result, &copied) })
	})
}

// keyBytesAtOnce is how much one scan copies. A scan keeps the broker's store from deleting files, and from closing.
const keyBytesAtOnce = 256 << 10

func copyKeys(ctx context.Context, to *Copy, snapshot *core.Snapshot, copied *atomic.Int64) error {
	for from, end := (keys.Key{}).Range(); from < end; runtime.Gosched() { // the broker may be waiting for a processor
		var failed error
		rest, size := end, 0
		err := snapshot.Scan(from, end, func(key, value []byte) bool {
			if size >= keyBytesAtOnce {
				rest = string(key)
				return false
			}
			failed, size = to.Set(key, value), size+len(key)+len(value)
			return failed == nil
		})
		if err = cmp.Or(err, failed, ctx.Err()); err != nil {
			return err
		}
		from = rest
		copied.Add(int64(size))
	}
	return nil
}

func copySegment(to *Copy, snapshot *core.Snapshot, s log.Segment, m *meter) error {
	from, err := snapshot.Open(s.FileName())
	if errors.Is(err, fs.ErrNotExist) {
		return nil // the check of the copy says what is lost
	} else if err != nil {
		return err
	}
	return errors.Join(to.WriteFile(s.FileName(), metered{io.NewSectionReader(from, 0, s.Bytes), m}), from.Close())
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
