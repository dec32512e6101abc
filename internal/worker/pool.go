// Package worker runs the caller's handlers for a Consume call: it keeps their
// goroutines and contexts, and settles each message by how its handler ended.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/spec"
)

// Options are those of millrace.BatchOptions, which documents them.
type Options struct {
	Workers        int
	Timeout, Grace time.Duration
	Limiter        interface{ Wait(context.Context) error }
	ForgiveCrashes bool

	MaxCount, MaxBytes int
	MaxWait            time.Duration
	ReadAhead          bool
}

const maxWorkers = 10_000

func (o *Options) complete() error {
	if min(o.Workers, o.MaxCount, o.MaxBytes) < 0 || min(o.Timeout, o.Grace, o.MaxWait) < 0 || o.Workers > maxWorkers {
		return fmt.Errorf("%w: no option of Consume may be negative, and the limit of Workers is %d", errs.ErrInvalid, maxWorkers)
	}
	o.Workers, o.Grace = cmp.Or(o.Workers, 1), cmp.Or(o.Grace, 30*time.Second)
	o.MaxCount, o.MaxBytes = cmp.Or(o.MaxCount, 256), cmp.Or(o.MaxBytes, 4<<20)
	o.ReadAhead = o.ReadAhead && o.Limiter == nil
	return nil
}

// pool is the workers of one Consume call.
type pool struct {
	Options
	from     *core.Entity
	core     *core.Core
	taking   context.Context // ends when no more messages are to be taken
	handling context.Context // ends when the handlers are to give up

	// stop ends taking. The first reason given is the result of Consume.
	stop context.CancelCauseFunc
}

var (
	errGoexit = errors.New("millrace: a handler called runtime.Goexit")
	errAsked  = errors.New("the caller's context has ended")
)

// run calls work in a goroutine for each worker. The first error stops the others.
func run(ctx context.Context, from *core.Entity, opts Options, work func(p *pool, worker int) error) error {
	broker := from.Core()
	taking, stopTaking := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stopTaking(nil)
	handling, stopHandling := context.WithCancel(context.WithoutCancel(ctx))
	defer stopHandling()
	p := &pool{Options: opts, from: from, core: broker, taking: either{taking, ctx}, handling: handling, stop: func(reason error) {
		if ctx.Err() != nil {
			reason = errAsked
		}
		stopTaking(reason)
	}}
	finished := make(chan struct{}, opts.Workers)
	broker.AddWorkers(opts.Workers)
	for i := range opts.Workers {
		go func() {
			err := errGoexit
			defer func() {
				p.stop(err)
				broker.AddWorkers(-1)
				finished <- struct{}{}
			}()
			err = work(p, i)
		}()
	}

	var grace <-chan time.Time
	ended, draining := ctx.Done(), broker.Draining()
	for left := opts.Workers; left > 0; {
		select {
		case <-finished:
			left--
			if grace == nil && !errors.Is(context.Cause(taking), errs.ErrClosed) { // Shutdown has its own deadline
				grace = time.After(opts.Grace)
			}
		case <-ended:
			p.stop(errAsked)
			ended = nil
			if grace == nil {
				grace = time.After(opts.Grace)
			}
		case <-draining:
			p.stop(cmp.Or(broker.Err(), errs.ErrClosed))
			draining = nil
		case <-grace:
			stopHandling()
		case <-broker.Done():
			p.stop(broker.Err())
			left = 0
		}
	}
	if reason := context.Cause(taking); !errors.Is(reason, errAsked) {
		return reason
	}
	return nil
}

// either is a context that reports the end of a second one without delay, so that
// not one more message is taken. Its maker cancels the first when the second ends.
type either struct {
	context.Context
	second context.Context
}

func (c either) Err() error {
	if c.second.Err() != nil {
		<-c.Done()
	}
	return c.Context.Err()
}

// outcome is how a handler has failed.
type outcome struct {
	err     error
	failure retry.Failure
	excused bool // it was stopped, or never started, through no fault of its messages
}

var exited = &outcome{err: errGoexit, failure: retry.Read(errGoexit)}

// call runs a handler. It returns nil if that has succeeded.
func (p *pool) call(handle func(context.Context) error) (o *outcome) {
	if err := p.core.Err(); err != nil {
		return &outcome{err: err, excused: true}
	}
	ctx, returned := p.handling, false
	if p.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, p.Timeout)
		defer cancel()
	}
	defer func() {
		if returned {
			return
		}
		if v := recover(); v != nil {
			o = p.failed(fmt.Errorf("handler panicked: %v", v))
			p.log("millrace recovered from a panic in a handler", o.err, slog.String("stack", string(debug.Stack())))
		}
	}()
	if err := handle(ctx); err != nil {
		o = p.failed(err)
	}
	returned = true
	return o
}

func (p *pool) failed(err error) *outcome {
	return &outcome{err: err, failure: retry.Read(err), excused: p.handling.Err() != nil}
}

func (p *pool) log(message string, err error, more ...slog.Attr) {
	more = append(more, slog.String(p.from.Kind().String(), p.from.Name()), slog.Any("error", err))
	p.core.Options().Logger.LogAttrs(context.Background(), slog.LevelError, message, more...)
}

// passOver logs an error that the next call goes on past, and returns any other.
func (p *pool) passOver(err error) error {
	if err == nil || !errs.Passing(err) {
		return err
	}
	p.log("millrace passed over messages", err)
	return nil
}

// want is what a worker asks for when it takes up to count messages.
func (p *pool) want(count int) spec.Want {
	return spec.Want{Count: count, Bytes: p.MaxBytes, Handled: true, Shared: p.Workers > 1, Forgiven: p.ForgiveCrashes, Limited: p.Limiter != nil}
}
