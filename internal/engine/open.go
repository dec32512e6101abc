package engine

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/vfs"
	"github.com/millrace/millrace/internal/wire"
)

// Open opens or creates the broker in dir.
func Open(dir string, opts Options) (*Engine, error) {
	if err := opts.complete(); err != nil {
		return nil, err
	}
	h := host.At(dir)
	switch {
	case opts.InMemory:
		h.FS, dir = vfs.NewMemory(), string(filepath.Separator)+"memory"
	case dir == "":
		return nil, fmt.Errorf("%w: Open needs a directory, or Options.InMemory", errs.ErrInvalid)
	case opts.ReadOnly:
		h.FS = vfs.NewOverlay(h.FS)
	}
	dir, err := filepath.Abs(dir) // the process may change its working directory
	if err != nil {
		return nil, err
	}
	e := newEngine(dir, opts, h)
	e.mu.Lock()
	err = e.open(h.FS)
	e.mu.Unlock()
	if err != nil {
		return nil, fmt.Errorf("open %s: %w", dir, errors.Join(explainOpen(err), e.release()))
	}
	e.writeNotes()
	e.notes.live = true
	for _, run := range []func(){e.runFlusher, e.runKeeper, e.runCheckpointer, e.runCleaner} {
		e.background.Go(run)
	}
	return e, nil
}

func explainOpen(err error) error {
	if err = classify(err); errors.Is(err, errs.ErrCorrupt) {
		return fmt.Errorf("%w; restore a backup, or salvage the rest with Repair", err)
	}
	return err
}

func newEngine(dir string, opts Options, h host.Host) *Engine {
	signal := func() chan struct{} { return make(chan struct{}, 1) }
	e := &Engine{
		opts: opts, sizes: shareOut(opts, h), clock: h.Clock, dir: dir,
		sleepers: new(sync.Pool), done: signal(), draining: signal(), turn: signal(), cleaning: signal(),
	}
	e.flusher.wake, e.keeper.wake, e.checkpoints.wake, e.cleaner.wake = signal(), signal(), signal(), signal()
	e.flusher.ticker = time.AfterFunc(time.Hour, e.tick)
	e.flusher.ticker.Stop()
	e.stock.offers.unclosed = map[*lane]offered{}
	e.entry.reset()
	e.initCatalog()
	return e
}

// open recovers, and begins a new epoch of the journal with a checkpoint. So
// nothing is exposed that was only in the page cache, and no leftover of an
// older epoch can ever pass for an entry.
func (e *Engine) open(fsys vfs.FS) error {
	exists, err := e.openFiles(fsys)
	if err != nil {
		return err
	}
	if err := e.recover(exists); err != nil {
		return err
	}
	var logs []*log.Log
	for _, n := range e.checkpoints.dirty {
		if n.deleted {
			logs = n.appendLogs(logs)
		}
	}
	if err := e.disk.Tidy(e.appendLogs(logs)); err != nil {
		return err
	}
	var mark journal.Mark
	if e.journal, mark, err = journal.Open(e.fs, e.dir, e.sizes.ring); err != nil {
		return err
	}
	if _, _, err := e.storeState(meta{mark: mark, nextID: e.nextID}); err != nil {
		return err
	}
	if err := e.journal.Begin(mark); err != nil {
		return err
	}
	e.disk.Reap()
	if err := errors.Join(markFormat(e.fs, e.dir), e.restReserve()); err != nil {
		return err
	}
	for _, n := range e.entities {
		n.resume()
	}
	return e.commit()
}

func (e *Engine) openFiles(fsys vfs.FS) (exists bool, err error) {
	if e.lock, exists, err = claim(fsys, e.dir, !e.opts.ReadOnly); err != nil {
		return false, err
	}
	if e.fs, err = vfs.NewBudget(fsys, e.dir, reserveFile); err != nil {
		return false, err
	}
	e.fs.Limit(e.opts.MaxDiskBytes)
	segments := filepath.Join(e.dir, segmentsDir)
	if err := e.fs.MkdirAll(segments); err != nil {
		return false, err
	}
	if e.opts.InMemory {
		e.store = store.NewMemory()
	} else if e.store, err = store.Open(e.fs, filepath.Join(e.dir, stateDir),
		store.Options{MemoryBytes: e.sizes.store, Logger: e.opts.Logger, MustExist: exists}); err != nil {
		return false, err
	}
	e.kv = store.NewBuffer(e.store)
	e.disk, err = log.OpenDisk(e.fs, segments, e.store)
	return exists, err
}

// recover loads the last checkpoint and replays the journal after it. It changes
// nothing on disk.
func (e *Engine) recover(exists bool) error {
	m, found, err := e.loadMeta()
	if err == nil && !found && exists {
		err = fmt.Errorf("%w: it holds no checkpoint", store.ErrCorrupt)
	}
	if err != nil || !found {
		return err
	}
	if err := e.load(); err != nil || m.closed {
		return err
	}
	end, err := journal.Replay(e.fs, e.dir, m.mark, e.replay)
	if err != nil {
		return err
	}
	if end.Trimmed > 0 {
		e.note(slog.LevelWarn, "millrace trimmed a torn tail, which was never flushed, from its journal",
			slog.String("dir", e.dir), slog.Int64("bytes", end.Trimmed))
	}
	return e.redeemOffers(end)
}

func (e *Engine) loadMeta() (m meta, found bool, err error) {
	value, found, err := e.store.Get(keys.New(keys.Meta).String())
	if found {
		err = wire.Decode(value, m.layout)
		e.nextID = max(e.nextID, m.nextID)
	}
	return m, found, err
}

func (e *Engine) appendLogs(logs []*log.Log) []*log.Log {
	for _, n := range e.entities {
		logs = n.appendLogs(logs)
	}
	return logs
}

func (n *Entity) appendLogs(logs []*log.Log) []*log.Log {
	for s := range n.streams {
		logs = append(logs, &s.Log)
	}
	return logs
}

// resume rebuilds what is not stored: positions in memory, and alarms.
func (n *Entity) resume() {
	for s := range n.streams {
		s.visible = s.Next
	}
	for _, sub := range n.subs {
		for _, s := range sub.slots {
			s.rewind()
		}
	}
	if n.counts[timerSerial] > 0 {
		n.timers.latest.serial = n.counts[timerSerial]
		n.e.arm(&n.timers.alarm, 0)
	}
	if _, ok := n.dedup.Oldest(); ok {
		n.e.arm(&n.forgetting, 0)
	}
	switch {
	case n.queue != nil:
		n.queue.resume()
	case n.topic != nil:
		n.topic.review()
	}
}
