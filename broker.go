package millrace

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/spec"
)

// Broker is an open directory of topics, queues, exchanges, groups and tables.
type Broker struct {
	engine  *engine.Engine
	handles sync.Map // by entity, so that a name always gives the same pointer
	isView  bool     // it only reads an engine that another Broker may change
}

// Options configure [Open].
type Options struct {
	Durability Durability // default Synced

	// InMemory gives the same behaviour with no files, and ignores the directory.
	// It works inside testing/synctest.
	InMemory bool

	// ReadOnly opens an existing directory without changing it. Timers and retention
	// stand still, and a call that would publish, deliver or declare is ErrInvalid.
	ReadOnly bool

	MaxDiskBytes    int64 // every file together, at least 8 MiB; default: no limit
	MaxMemoryBytes  int64 // buffers and caches, not messages that callers hold; default 64 MiB
	MaxMessageBytes int   // the body, headers and other strings together; default 16 MiB
	MaxBatchBytes   int   // one Publish or Update; default 64 MiB, at most 256 MiB

	// LockWait is how long Open waits for another broker to let go of the directory, as the
	// old process does during a deploy; default: it does not wait.
	LockWait time.Duration

	Logger *slog.Logger // default slog.Default(); a healthy run logs nothing above Debug
}

// Durability says what a publish has survived by the time it returns. Zero inherits
// the broker's. A call waits for the strongest level that it touches, and consumers
// never see a message before it is that durable.
type Durability uint8

// The levels of durability.
const (
	Synced  Durability = iota + 1 // power loss: flushed to the device, or in a cluster to a majority's
	Written                       // a crash of this process, kill -9 included; flushed within a second
)

// Open opens or creates a broker in dir. Nil options mean the defaults.
//
// A directory that another broker holds for all of LockWait is [ErrLocked]. One that holds other files
// is [ErrInvalid], one from a newer release is [ErrConflict], and both are left as
// they were. Opening takes a bounded time, whatever the backlog.
func Open(dir string, opts *Options) (*Broker, error) {
	e, err := engine.Open(core.Config{Dir: dir, Options: opts.forEngine()})
	if err != nil {
		return nil, err
	}
	return &Broker{engine: e}, nil
}

func (o *Options) forEngine() spec.Options {
	if o == nil {
		return spec.Options{}
	}
	return spec.Options{
		Durability: spec.Durability(o.Durability), InMemory: o.InMemory, ReadOnly: o.ReadOnly,
		MaxDiskBytes: o.MaxDiskBytes, MaxMemoryBytes: o.MaxMemoryBytes,
		MaxMessageBytes: o.MaxMessageBytes, MaxBatchBytes: o.MaxBatchBytes, LockWait: o.LockWait, Logger: o.Logger,
	}
}

// Sync returns once everything done so far, acks included, would survive power loss.
func (b *Broker) Sync(ctx context.Context) error { return b.engine.Core().Sync(ctx) }

// Shutdown stops handing out messages, waits for running handlers until ctx ends,
// then closes. If ctx ends first, it returns ctx's error. A handler that calls it
// waits for itself: use Close there, or another goroutine.
func (b *Broker) Shutdown(ctx context.Context) error {
	if b.isView {
		return errView
	}
	return b.engine.Shutdown(ctx)
}

// Close wakes every blocked call with [ErrClosed], cancels running handlers without
// waiting for them, and makes everything durable. Unsettled messages spend no
// attempt. Calling it twice, or from a handler, is fine.
func (b *Broker) Close() error {
	if b.isView {
		return errView
	}
	return b.engine.Close()
}

// Done is closed when the broker stops: on Close, or after a write to the disk has
// failed. A failed broker stores nothing more, and must be closed and opened again.
func (b *Broker) Done() <-chan struct{} { return b.engine.Core().Done() }

// Err is the health check. It returns nil until Done is closed, and then
// [ErrClosed], or [ErrFailed] with the cause.
func (b *Broker) Err() error { return b.engine.Core().Err() }
