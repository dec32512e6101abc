package engine

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/datadir"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/internal/vfs"
)

// Follow applies the leader's next entry, as core.Core.Follow says.
func (e *Engine) Follow(ctx context.Context, payload []byte) error {
	return e.core.Follow(ctx, payload, e.Apply)
}

// Open opens or creates the broker that a config describes by its Dir and Options, and by
// its part in replication.
func Open(config core.Config) (e *Engine, err error) {
	if err := config.Options.Complete(); err != nil {
		return nil, err
	}
	switch config.Host = host.At(config.Dir); {
	case config.Replicated && (config.Options.InMemory || config.Options.ReadOnly):
		return nil, fmt.Errorf("%w: a replicated broker can be neither InMemory nor ReadOnly", errs.ErrInvalid)
	case config.Options.InMemory:
		config.Host.FS, config.Dir = vfs.NewMemory(), string(filepath.Separator)+"memory"
	case config.Dir == "":
		return nil, fmt.Errorf("%w: Open needs a directory, or Options.InMemory", errs.ErrInvalid)
	case config.Options.ReadOnly:
		config.Host.FS = vfs.NewOverlay(config.Host.FS)
	}
	if config.Dir, err = filepath.Abs(config.Dir); err != nil { // the process may change its working directory
		return nil, err
	}
	files, exists, err := openFiles(&config)
	if err == nil {
		e, err = Assemble(config)
	}
	if err == nil {
		e.core.Lock()
		err = e.begin(config, exists)
		if err = e.core.Unlock(err); err != nil {
			err = errors.Join(err, e.core.CloseFiles())
		}
	}
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", config.Dir, errors.Join(explainOpen(err), closeAll(files)))
	}
	e.files = files
	e.core.Start(e.cleaner.Run)
	return e, nil
}

func explainOpen(err error) error {
	if err = core.Classify(err); errors.Is(err, errs.ErrCorrupt) {
		return fmt.Errorf("%w; restore a backup, or salvage the rest with Repair", err)
	}
	return err
}

// lockPoll is how often Open tries the lock again, since no system waits for one with a timeout.
const lockPoll = 10 * time.Millisecond

// claim is datadir.Claim that waits for the lock.
func claim(config *core.Config) (lock io.Closer, exists bool, err error) {
	if config.Claimed {
		return io.NopCloser(nil), true, nil
	}
	for deadline := time.Now().Add(config.Options.LockWait); ; time.Sleep(min(lockPoll, time.Until(deadline))) {
		lock, exists, err = datadir.Claim(config.Host.FS, config.Dir, !config.Options.ReadOnly)
		if !errors.Is(err, errs.ErrLocked) || !time.Now().Before(deadline) {
			return lock, exists, err
		}
	}
}

// openFiles claims the directory, and fills in the config's Files and Store. Even with an
// error it returns what has to be closed, in order.
func openFiles(config *core.Config) (files []io.Closer, exists bool, err error) {
	opts := &config.Options
	lock, exists, err := claim(config)
	if err != nil {
		return nil, false, err
	}
	if config.Files, err = vfs.NewBudget(config.Host.FS, config.Dir, datadir.ReserveFile); err == nil {
		config.Files.Limit(opts.MaxDiskBytes)
		err = config.Files.MkdirAll(filepath.Join(config.Dir, datadir.Segments))
	}
	if err == nil && opts.InMemory {
		config.Store = store.NewMemory()
	} else if err == nil {
		config.Store, err = store.Open(config.Files, filepath.Join(config.Dir, datadir.State),
			store.Options{MemoryBytes: core.ShareOut(*opts, config.Host).StoreCache, Logger: opts.Logger, MustExist: exists})
	}
	if err != nil {
		return []io.Closer{lock}, false, err
	}
	return []io.Closer{config.Store, lock}, exists, nil
}

// begin recovers, and begins a new epoch of the journal with a checkpoint in the present
// format. That is all that a migration takes, since a checkpoint names its own format.
func (e *Engine) begin(config core.Config, exists bool) error {
	root, found, err := stored.ReadRoot(config.Store)
	if err == nil && !found && exists {
		err = fmt.Errorf("%w: it holds no checkpoint", store.ErrCorrupt)
	}
	if err == nil && found {
		err = e.recover(config, root)
	}
	if err == nil && found { // first, so that an older release refuses the directory and does not take it for damaged
		err = datadir.MarkFormat(config.Files, config.Dir)
	}
	if err == nil {
		err = e.core.Begin(func(yield func(*core.Entity) bool) {
			for _, n := range e.entities {
				if !yield(&n.Entity) {
					return
				}
			}
		})
	}
	if err == nil && !found { // last, since it says that there is a checkpoint
		err = datadir.MarkFormat(config.Files, config.Dir)
	}
	if err != nil {
		e.core.Abandon()
		return err
	}
	for _, n := range e.entities {
		n.owner.Resume()
	}
	return nil
}

// recover loads the last checkpoint and replays the journal after it. It changes
// nothing on disk.
func (e *Engine) recover(config core.Config, root stored.Root) error {
	latest, err := journal.ReadLatest(config.Files, config.Dir)
	if err == nil {
		err = root.CheckIsLatest(latest)
	}
	if err == nil {
		err = e.Load(root)
	}
	if err != nil || root.Closed {
		return err
	}
	if config.Replicated {
		return fmt.Errorf("%w: it was not closed; open and close it as a single broker first", errs.ErrConflict)
	}
	end, err := journal.Replay(config.Files, config.Dir, root.Mark, func(payload []byte) error {
		entry, err := op.Parse(payload, root.Format)
		if err != nil {
			return err
		}
		return e.core.Replay(entry, e.Apply)
	}, e.windows.AnyJournalled)
	if err != nil {
		return err
	}
	if end.Trimmed > 0 {
		e.core.Report(slog.LevelWarn, "millrace trimmed a torn tail, which was never flushed, from its journal",
			slog.String("dir", config.Dir), slog.Int64("bytes", end.Trimmed))
	}
	return e.RecoverWindows(end)
}
