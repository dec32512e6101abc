// Package repair is Backup, Verify and Repair. Verify and Repair are the same examination
// of a closed directory, through an engine that is loaded behind an overlay and never
// started. So nothing here changes a broker: it writes only to a new directory.
//
//	examine.go  locks the directory and loads the last checkpoint
//	catalog.go  or makes a catalog of what is left of it
//	journal.go  replays the journal, and salvages what follows damage
//	audit.go    has each entity read all that it holds
//	repair.go   writes the copy
package repair

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"syscall"

	"github.com/millrace/millrace/internal/audit"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/datadir"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/internal/vfs"
	"github.com/millrace/millrace/internal/wire"
)

// examination is a look at one directory.
type examination struct {
	audit.Findings
	config core.Config // with no Store until one is open
	meter  *meter

	source *engine.Engine // nil until it is loaded
	target *engine.Engine // nil for Verify

	standIns map[*engine.Entity]bool // they hold data that has lost its declaration
	spareID  uint64                  // the last ID given to one
}

// Verify reads all of the closed broker in dir, and changes nothing.
func Verify(ctx context.Context, dir string, progress func(Progress)) (audit.Report, error) {
	report, err := examine(dir, &meter{ctx: ctx, report: progress}, (*examination).verify)
	switch n := len(report.Problems); {
	case err != nil:
		err = fmt.Errorf("verify %s: %w", dir, err)
	case n > 0:
		err = fmt.Errorf("%w: %s, problem 1 of %d: %v; restore a backup, or salvage the rest with Repair",
			errs.ErrCorrupt, dir, n, report.Problems[0])
	}
	return report, err
}

func (x *examination) verify() error {
	intact, err := x.withStore(func() error {
		root, loaded, err := x.load()
		if err != nil || !loaded {
			return err
		}
		if err := x.replay(root, false); err != nil {
			return err
		}
		return x.audit()
	})
	if err == nil && !intact {
		x.Report.Problems[len(x.Report.Problems)-1].Uncertain = true
		x.Note(audit.Problem{Detail: "nothing can be checked without the checkpoint; Repair tells what is left", Uncertain: true})
	}
	return err
}

// newExamination looks at dir through an overlay that keeps it unchanged.
func newExamination(dir string, m *meter) (*examination, error) {
	x := &examination{meter: m, standIns: map[*engine.Entity]bool{}}
	x.config = core.Config{Host: host.At(dir), Options: spec.Options{ReadOnly: true, Logger: slog.New(slog.DiscardHandler)}}
	x.config.Host.FS = vfs.NewOverlay(x.config.Host.FS)
	dir, err := filepath.Abs(dir)
	x.config.Dir, x.Dir, x.Advance = dir, dir, x.advance
	return x, errors.Join(err, x.config.Options.Complete())
}

// examine locks dir for the length of look.
func examine(dir string, m *meter, look func(*examination) error) (audit.Report, error) {
	if dir == "" {
		return audit.Report{}, fmt.Errorf("%w: the directory has no name", errs.ErrInvalid)
	}
	x, err := newExamination(dir, m)
	if err != nil {
		return audit.Report{}, err
	}
	lock, problem, err := datadir.ClaimDamaged(x.fs(), x.Dir)
	if err != nil {
		return audit.Report{}, core.Classify(err)
	}
	if problem != "" {
		x.Note(audit.Problem{File: datadir.FormatFile, Detail: problem})
	}
	if x.config.Files, err = vfs.NewBudget(x.fs(), x.Dir, datadir.ReserveFile); err == nil {
		err = look(x)
	}
	return x.Report, errors.Join(core.Classify(err), x.unload(), lock.Close())
}

func (x *examination) fs() vfs.FS { return x.config.Host.FS }

func (x *examination) path(name string) string { return filepath.Join(x.Dir, name) }

// withStore opens the checkpoint for the length of use, if every block of it is intact.
func (x *examination) withStore(use func() error) (intact bool, err error) {
	err = x.meter.step("checking the checkpoint", 0, func() error {
		return store.Check(x.fs(), x.path(datadir.State), x.meter.add)
	})
	if err == nil {
		x.config.Store, err = store.Open(x.fs(), x.path(datadir.State), store.Options{MustExist: true})
	}
	if store.Unreadable(err) {
		x.Note(audit.Problem{File: datadir.State, Detail: err.Error()})
		return false, nil
	} else if err != nil {
		return false, err
	}
	return true, errors.Join(use(), x.config.Store.Close())
}

// assemble replaces the source with an empty engine whose logs have this block index.
func (x *examination) assemble(blockIndex store.Reader) error {
	config, unloaded := x.config, x.unload()
	config.BlockIndex = blockIndex
	source, err := engine.Assemble(config)
	x.source = source
	return errors.Join(unloaded, err)
}

func (x *examination) unload() error {
	if x.source == nil {
		return nil
	}
	return x.source.Core().CloseFiles()
}

// latest returns what the journal knows of the latest checkpoint, or zero.
func (x *examination) latest() (journal.Latest, error) {
	latest, err := journal.ReadLatest(x.fs(), x.Dir)
	if errors.Is(err, syscall.EIO) { // a bad sector, which is as good as a torn write
		return latest, nil
	}
	return latest, err
}

// load builds the catalog as Open does, and reports whether that made sense.
func (x *examination) load() (root stored.Root, loaded bool, err error) {
	latest, err := x.latest()
	if err != nil {
		return root, false, err
	}
	root, found, err := stored.ReadRoot(x.config.Store)
	if err == nil && !found {
		err = fmt.Errorf("it holds no checkpoint: %w", wire.ErrMalformed)
	}
	var older error
	if err == nil {
		older = root.CheckIsLatest(latest)
		err = older
	}
	if err == nil {
		err = x.assemble(nil)
	}
	if err == nil {
		err = x.source.Load(root)
	}
	if older != nil || errors.Is(err, wire.ErrMalformed) {
		x.Note(audit.Problem{File: datadir.State, Detail: err.Error(), Uncertain: true})
		return root, false, nil
	}
	return root, err == nil, err
}
