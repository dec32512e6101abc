// Package core makes changes durable. It knows entities and their logs, and nothing
// of what a topic or a queue does with them.
//
// Every change follows one path. A call takes the lock, and makes its change through
// functions that each update memory and add an operation to the current entry. Commit
// appends that entry to the journal, so the change is atomic. Recovery, and a follower,
// call the same functions for the operations of entries that they read.
//
// This package alone touches the journal, flushes, makes checkpoints and accounts for
// the disk. The packages above it may ask for those, and wait for them.
//
// Here and in those packages a function expects the lock to be held, unless it takes a
// context or a function to run, or says that it takes the lock. The entry is empty
// whenever the lock is free, and the application's code never runs under it. Locks are
// taken in this order: the engine's transaction lock, the cleaner's lock or a queue's
// purging, Core.storing, a queue's loading, Core.mu, a prefetch window's mu.
package core

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/millrace/millrace/internal/alarm"
	"github.com/millrace/millrace/internal/datadir"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/turn"
	"github.com/millrace/millrace/internal/vfs"
	"github.com/millrace/millrace/internal/wire"
	"github.com/millrace/millrace/segment"
)

// Config is what a Core is made from. The caller closes the store, after the Core.
type Config struct {
	Dir     string
	Options spec.Options // complete
	Host    host.Host
	Files   *vfs.Budget
	Store   store.Store

	// BlockIndex is where the logs find their segments; default Store.
	BlockIndex store.Reader

	// Follower makes a copy that takes another broker's entries, and makes none itself.
	Follower bool
	// Replicated says that a log elsewhere holds the entries, so the journal stores nothing,
	// and Open goes on from the last checkpoint. A leader's flush is then a call of Replicate,
	// and its checkpoints hold only entries for which that has succeeded.
	Replicated bool
	Replicate  func(op.Batch) error

	// Claimed says that the caller holds the directory's lock, and has put a checkpoint there.
	Claimed bool
}

// Participant is whoever keeps the entities. Its methods are called under the lock.
type Participant interface {
	// BeforeSeal adds to the entry all that has happened without the lock. It comes
	// before each flush and each checkpoint.
	BeforeSeal()

	// BeforeReclaim touches the entities whose segments are worth copying down when the disk is full.
	BeforeReclaim()
	// Drain wakes every call that waits for messages or for room in a queue.
	Drain()
}

// Core is the durable state of one broker, and the lock that guards it.
type Core struct {
	config      Config
	sizes       Sizes
	passive     bool // it is read-only or a follower, so it makes no entries of its own
	participant Participant
	opened      uint64

	done       chan struct{} // closed on Close or a failure
	draining   chan struct{} // closed when no more messages are handed out
	stopped    atomic.Pointer[error]
	background sync.WaitGroup
	sleepers   *sync.Pool // a pointer, since the runtime keeps a pool's memory for two collections

	chime turn.Chime

	storing sync.Mutex // held by whoever writes to the store

	// A rewrite between checkpoints can drop records that the last one still has. So it holds
	// this, which comes before storing, and snapshots share it from before their checkpoint.
	rewriting sync.RWMutex

	_           cpu.CacheLinePad // handlers read the fields above without the lock
	mu          turn.Mutex
	_           cpu.CacheLinePad // and those who wait poll this line
	err         error            // why calls are refused: a failure, or ErrClosed
	refuses     bool             // it is passive, or err is set
	failure     error
	nextID      uint64 // entities and key spaces draw on the same numbers
	journal     *journal.Journal
	keys        *store.Buffer
	disk        *log.Disk
	entry       entry
	flusher     flusher
	scheduler   scheduler
	checkpoints checkpointer
	budget      budget
	workers     workers
	reports     reports
	watchers    Waitlist
	feeds       []*Feed
	ballast     []byte
}

// New returns a Core that holds no entity yet. It writes nothing, and runs no goroutine
// until Start.
func New(config Config, p Participant) (*Core, error) {
	signal := func() chan struct{} { return make(chan struct{}, 1) }
	c := &Core{
		config: config, sizes: ShareOut(config.Options, config.Host), participant: p,
		passive:  config.Options.ReadOnly || config.Follower,
		sleepers: new(sync.Pool), done: signal(), draining: signal(), keys: store.NewBuffer(config.Store),
	}
	c.mu.Init()
	c.refuses = c.passive
	c.flusher.wake, c.scheduler.wake, c.checkpoints.wake = signal(), signal(), signal()
	c.scheduler.alarms = alarm.NewSet(c.Clock(), func() { Signal(c.scheduler.wake) })
	c.flusher.ended.L = &c.mu
	if config.Replicate != nil {
		c.flusher.outgoing = c.NewFeed(math.MaxInt)
	}
	c.flusher.ticker = time.AfterFunc(time.Hour, c.tick)
	c.flusher.ticker.Stop()
	c.entry.reset()
	var err error
	c.disk, err = log.OpenDisk(config.Files, filepath.Join(config.Dir, datadir.Segments), cmp.Or(config.BlockIndex, store.Reader(config.Store)))
	return c, err
}

// Dir is the broker's directory. It needs no lock, nor do Options, Sizes and Clock.
func (c *Core) Dir() string { return c.config.Dir }

// Options are the broker's options, which the caller may not change.
func (c *Core) Options() *spec.Options { return &c.config.Options }

// Sizes says how memory and disk are shared out. The caller may not change it.
func (c *Core) Sizes() *Sizes { return &c.sizes }

// Clock is the broker's clock.
func (c *Core) Clock() *host.Clock { return c.config.Host.Clock }

// FastPaths reports whether fast paths may be taken. Only tests turn them off.
func (c *Core) FastPaths() bool { return !c.config.Host.NoFastPaths }

// Done is closed once the broker has closed or failed.
func (c *Core) Done() <-chan struct{} { return c.done }

// Err returns nil until Done is closed, and then the reason. It needs no lock.
func (c *Core) Err() error {
	if reason := c.stopped.Load(); reason != nil {
		return *reason
	}
	return nil
}

var (
	errReadOnly = fmt.Errorf("%w: the broker was opened with Options.ReadOnly", errs.ErrInvalid)
	errFollower = fmt.Errorf("%w: the broker is a follower, and only its leader makes changes", errs.ErrInvalid)
)

// Writable returns why nothing can be changed, if so.
func (c *Core) Writable() error {
	switch {
	case c.err != nil || !c.passive:
		return c.err
	case c.config.Follower:
		return errFollower
	}
	return errReadOnly
}

// Fail stops the broker for good, unless err is nil. Memory may be ahead of the disk by
// half a change, so nothing is written from here on.
func (c *Core) Fail(err error) {
	if err == nil || c.failure != nil {
		return
	}
	c.failure = fmt.Errorf("%w: %w; close the broker, mend the cause and open it again", errs.ErrFailed, Classify(err))
	c.Report(slog.LevelError, "millrace stopped after a storage failure", slog.Any("error", err))
	c.stop(c.failure)
	c.flusher.ended.Broadcast()
}

// Abort is Fail for a replicated broker that is no longer the leader.
func (c *Core) Abort(reason error) {
	if c.failure == nil {
		c.failure = aborted{reason}
		c.stop(c.failure)
		c.flusher.ended.Broadcast()
	}
}

// aborted is ErrFailed, but does not blame the storage.
type aborted struct{ error }

func (a aborted) Unwrap() []error { return []error{errs.ErrFailed, a.error} }

// Failure returns what Fail has stopped the broker with, or nil.
func (c *Core) Failure() error { return c.failure }

// Classify adds the sentinel that callers look for to an error from a package below.
func Classify(err error) error {
	switch {
	case errors.Is(err, store.ErrClosed):
		return errs.ErrClosed
	case errors.Is(err, vfs.ErrNoSpace):
		return fmt.Errorf("%w: %w", errs.ErrFull, err)
	case errors.Is(err, store.ErrCorrupt), errors.Is(err, journal.ErrCorrupt), errors.Is(err, segment.ErrCorrupt),
		errors.Is(err, wire.ErrMalformed), IsDamage(err):
		return fmt.Errorf("%w: %w", errs.ErrCorrupt, err)
	}
	return err
}
