// Package engine is what spans entities: the catalog, routing, publishing, transactions,
// dead letters, and opening and closing. It changes a topic, a queue or a group only
// through that package's methods, and the disk only through package core.
//
// Methods of Engine, Entity, Producer and Tx take the lock, but for those of catalog.go
// and recover.go that say they are for recovery.
package engine

import (
	"context"
	"errors"
	"io"
	"sync"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/quarantine"
	"github.com/millrace/millrace/internal/queue"
	"github.com/millrace/millrace/internal/topic"
	"github.com/millrace/millrace/internal/turn"
	"github.com/millrace/millrace/internal/window"
	"github.com/millrace/millrace/segment"
)

// Engine is an open broker.
type Engine struct {
	core    *core.Core
	cleaner *topic.Cleaner

	files     []io.Closer // the store, and then the directory's lock
	closeOnce sync.Once

	txLock  *turn.Semaphore // held by the transaction that is running
	changes changes         // of that transaction

	// The core's lock guards these.
	catalog
	gate     *quarantine.Gate
	windows  *window.Set
	queues   *queue.Shared
	requests map[string]chan<- segment.Record // the callers of Request, by ReplyTo
}

// Assemble returns an engine that holds only the default exchange. It writes nothing, and
// runs no goroutine.
func Assemble(config core.Config) (e *Engine, err error) {
	e = &Engine{txLock: turn.NewSemaphore(), requests: map[string]chan<- segment.Record{}}
	if e.core, err = core.New(config, participant{e}); err != nil {
		return nil, err
	}
	e.cleaner, e.gate, e.windows = topic.NewCleaner(e.core), quarantine.NewGate(e.core), window.NewSet(e.core)
	e.queues = queue.NewShared(participant{e}, e.gate, e.windows)
	e.initCatalog()
	return e, nil
}

// Core is the engine's durable state.
func (e *Engine) Core() *core.Core { return e.core }

// participant is the engine as the packages below it call it, under the lock.
type participant struct{ *Engine }

func (p participant) BeforeSeal() { p.windows.CloseAll() }

func (p participant) BeforeReclaim() { p.queues.TouchWasteful() }

func (p participant) Drain() {
	p.windows.StopAll()
	for _, n := range p.entities {
		n.owner.WakeAll()
	}
}

// Usage returns what the broker takes of its machine now.
func (e *Engine) Usage() (u core.Usage, err error) {
	err = e.core.View(func() error {
		u = e.core.Usage()
		u.MemoryBytes += e.queues.BlockBytes()
		return nil
	})
	return u, err
}

// Shutdown stops handing out messages, waits for the workers, and closes.
func (e *Engine) Shutdown(ctx context.Context) error {
	return errors.Join(e.core.Drain(ctx), e.Close())
}

// Close makes everything durable and releases the directory. Only the first call
// reports an error.
func (e *Engine) Close() (err error) {
	e.closeOnce.Do(func() {
		err = errors.Join(e.core.Close(func() {
			for _, n := range e.entities {
				if q := n.Queue(); q != nil {
					q.RefundAttempts()
				} else if g := n.Group(); g != nil {
					g.RefundAttempts()
				}
			}
		}), closeAll(e.files))
	})
	return err
}

func closeAll(files []io.Closer) (err error) {
	for _, f := range files {
		err = errors.Join(err, f.Close())
	}
	return err
}
