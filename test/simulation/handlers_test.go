package simulation

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

// call is one call of a handler, which waits to be told its result.
type call[T any] struct {
	ctx    context.Context
	batch  []T
	result chan error
}

// handlers is a running Consume or ConsumeBatch.
type handlers[T any] struct {
	calls     chan call[T]
	cancel    context.CancelFunc
	stopping  <-chan struct{} // closed once a worker has ended; nil until the first call
	dismissed chan struct{}   // closed to fail every call
	done      chan struct{}   // closed when Consume has returned err
	err       error
}

// source is a queue or a group.
type source[T any] interface {
	Consume(context.Context, func(context.Context, T) error, millrace.ConsumeOptions) error
	ConsumeBatch(context.Context, func(context.Context, []T) error, millrace.BatchOptions) error
}

var (
	errRefused  = errors.New("the handler refuses")
	errRejected = millrace.Permanent(errors.New("the handler rejects"))
	errPanic    = errors.New("the handler panics")
)

// startHandlers runs Consume, or ConsumeBatch if maxCount is not zero.
func startHandlers[T any](ctx context.Context, from source[T], workers, maxCount int, forgiven bool) *handlers[T] {
	h := &handlers[T]{calls: make(chan call[T], workers), dismissed: make(chan struct{}), done: make(chan struct{})}
	ctx, h.cancel = context.WithCancel(ctx)
	// With no grace, the handlers' context tells at once that a worker has met an error.
	opts := millrace.ConsumeOptions{Workers: workers, Grace: time.Nanosecond, ForgiveCrashes: forgiven}
	go func() {
		defer close(h.done)
		if maxCount > 0 {
			h.err = from.ConsumeBatch(ctx, h.handle, millrace.BatchOptions{ConsumeOptions: opts, MaxCount: maxCount})
		} else {
			h.err = from.Consume(ctx, func(ctx context.Context, one T) error { return h.handle(ctx, []T{one}) }, opts)
		}
	}()
	return h
}

func (h *handlers[T]) handle(ctx context.Context, batch []T) error {
	c := call[T]{ctx, batch, make(chan error, 1)}
	select {
	case h.calls <- c:
	case <-h.dismissed:
	}
	select {
	case err := <-c.result:
		if errors.Is(err, errPanic) {
			panic(err)
		}
		return err
	case <-h.dismissed:
		return errRefused
	}
}

// dismiss ends Consume, whatever its handlers are doing.
func (h *handlers[T]) dismiss() {
	h.cancel()
	select {
	case <-h.dismissed:
	default:
		close(h.dismissed)
	}
	<-h.done
}

func (s *simulation) dismissHandlers() {
	for _, dismiss := range s.running {
		dismiss()
	}
	s.running, s.consumers = nil, [queues]*queueConsumer{}
}

// await returns the next count calls. If a fault keeps one from coming, nothing tells
// how far its worker got, so await halts the machine.
func (h *handlers[T]) await(s *simulation, count int) (calls []call[T], err error) {
	const interval = 2 * time.Millisecond
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for waited := time.Duration(0); len(calls) < count; {
		select {
		case c := <-h.calls:
			calls, h.stopping = append(calls, c), c.ctx.Done()
			s.totals.handled += len(c.batch)
		case <-h.stopping:
			return nil, h.interrupted(s)
		case <-h.done:
			return nil, h.interrupted(s)
		case <-ticker.C:
			if s.isLowOnDisk() { // the queue may be waiting for room
				return nil, errors.Join(s.halt(), faultfs.ErrNoSpace)
			}
			waited += interval
			s.require(waited < s.patience, "%d workers were given nothing, though messages are ready", count-len(calls))
		}
	}
	return calls, nil
}

func (h *handlers[T]) interrupted(s *simulation) error {
	halted := s.halt()
	h.dismiss()
	s.require(h.err != nil, "Consume stopped unasked, with no error")
	return errors.Join(halted, h.err)
}

// finish ends Consume in good order: its context ends, and then the calls under way succeed.
func (h *handlers[T]) finish(s *simulation, calls ...call[T]) error {
	h.cancel()
	for _, c := range calls {
		c.result <- nil
	}
	<-h.done
	if err := cmp.Or(h.err, s.Err()); err != nil {
		return errors.Join(s.halt(), err)
	}
	s.require(len(h.calls) == 0, "a handler was called after its context had ended")
	return nil
}
