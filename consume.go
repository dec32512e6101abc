package millrace

import (
	"context"
	"time"

	"github.com/millrace/millrace/internal/queue"
	"github.com/millrace/millrace/internal/worker"
)

// ConsumeOptions say how handlers run.
type ConsumeOptions struct {
	Workers int                                      // handlers at once, and so the most messages held; default 1
	Timeout time.Duration                            // cancels one handler call; default none
	Grace   time.Duration                            // from ctx ending to the handlers' context ending; default 30 s
	Limiter interface{ Wait(context.Context) error } // such as a *rate.Limiter; asked once for each message, before a queue hands it out

	// ForgiveCrashes lets a crash of the process spend no attempt of the messages that
	// handlers hold. It is for a handler that only passes messages on, and may wait out an
	// outage. A message that kills the process then does so at every start.
	ForgiveCrashes bool

	// BorrowBody is faster. The Delivery and its Body, or a Record's Body, are then read-only, and
	// valid until the handler returns. For a batch it is the same as Borrow.
	BorrowBody bool
}

// BatchOptions say how batch handlers run. A batch is handed over once it reaches
// MaxCount or MaxBytes, or MaxWait after its first message.
type BatchOptions struct {
	ConsumeOptions
	MaxCount int           // default 256
	MaxBytes int           // of bodies, and the last may pass it; default 4 MiB
	MaxWait  time.Duration // default 0: take only what is ready

	// ReadAhead has each worker take its next batch of a backlog while its handler runs,
	// which is faster for a handler that waits briefly. A worker then holds two batches,
	// and a crash spends an attempt of both. Unless the handler accepts the first whole,
	// by returning nil within 100 ms, the second is given back unseen, so order holds.
	// It has no effect with a Limiter, or on a queue with DropOldest.
	ReadAhead bool

	// Borrow lends the handler its batch, which saves allocating much of it. The slice and
	// its elements are used again once the handler returns, though a Message copied out of
	// them stays valid. Messages may share one Headers map, so the handler must change none.
	Borrow bool
}

func (o ConsumeOptions) forWorker() worker.Options {
	return worker.Options{Workers: o.Workers, Timeout: o.Timeout, Grace: o.Grace, Limiter: o.Limiter, ForgiveCrashes: o.ForgiveCrashes}
}

func (o BatchOptions) forWorker() worker.Options {
	w := o.ConsumeOptions.forWorker()
	w.MaxCount, w.MaxBytes, w.MaxWait, w.ReadAhead = o.MaxCount, o.MaxBytes, o.MaxWait, o.ReadAhead
	return w
}

var errNoHandler = invalid("the handler is nil")

// Consume acks on nil, nacks on an error or a panic, and rejects on a [Permanent]
// error, unless h settled the delivery itself.
//
// When ctx ends it takes no more, waits for running handlers and returns nil; a
// handler that fails because shutdown cancelled it spends no attempt. It returns
// [ErrClosed] if the broker closes first. After Close, or once the broker has failed,
// it cancels running handlers and does not wait for them.
func (q *Queue) Consume(ctx context.Context, h func(context.Context, *Delivery) error, opts ConsumeOptions) error {
	if q.broker.isView {
		return errView
	}
	if h == nil {
		return errNoHandler
	}
	if opts.BorrowBody {
		return worker.Queue(ctx, q.entity.Queue(), opts.forWorker(), func() worker.Handler { return lendEach(h) })
	}
	return worker.Queue(ctx, q.entity.Queue(), opts.forWorker(), func() worker.Handler {
		return func(ctx context.Context, taken queue.Taken) error {
			d, err := newDelivery(&taken)
			if err != nil {
				return err
			}
			return h(ctx, d)
		}
	})
}

// ConsumeBatch is Consume for a handler that takes many messages at once. Its result
// applies to each delivery that it did not settle itself. Before a failure dead-letters
// any of several, they are handed over again one at a time, to find those that fail.
func (q *Queue) ConsumeBatch(ctx context.Context, h func(context.Context, []*Delivery) error, opts BatchOptions) error {
	if q.broker.isView {
		return errView
	}
	if h == nil {
		return errNoHandler
	}
	decoder := func(taken []queue.Taken) (worker.Call, error) {
		ds, err := newDeliveries(taken)
		return func(ctx context.Context) error { return h(ctx, ds) }, err
	}
	if opts.Borrow || opts.BorrowBody {
		decoder = lend[queue.Taken](func(ctx context.Context, ds []Delivery) error { return h(ctx, pointersTo(ds)) })
	}
	return worker.QueueBatches(ctx, q.entity.Queue(), opts.forWorker(), decoder)
}
