package worker

import (
	"context"
	"slices"

	"github.com/millrace/millrace/internal/job"
	"github.com/millrace/millrace/internal/queue"
	"github.com/millrace/millrace/internal/spec"
)

// Handler deals with one message of a queue.
type Handler func(context.Context, queue.Taken) error

// Queue hands q's messages to a handler of each worker's own, one at a time, until ctx ends or the
// broker stops.
func Queue(ctx context.Context, q *queue.Queue, opts Options, newHandler func() Handler) error {
	if err := opts.complete(); err != nil {
		return err
	}
	limited := newThrottle(q)
	return run(ctx, q.Entity, opts, func(p *pool, _ int) (err error) {
		var room [1]queue.Taken // on the stack, where the collector charges nothing for a store
		var done queue.Lease
		var jobs jobContext
		defer jobs.end()
		taken, want, handle := room[:0], p.want(1), newHandler()
		defer func() { _ = settle(q, taken, exited) }() // a message is still held only if the handler called runtime.Goexit
		for err == nil {
			room[0] = queue.Taken{} // or a worker that waits would keep a block in memory
			if want.Limited {
				_ = done.Ack() // it fails if there is none, or the handler has settled it
				taken, err = limited.take(p, want, nil)
			} else {
				taken, err = q.Receive(p.taking, done, &want, room[:0])
			}
			if done = (queue.Lease{}); err != nil {
				err = p.passOver(err)
			} else if o := p.call(func(ctx context.Context) error {
				if run := taken[0].Run; run != nil {
					ctx = jobs.context(ctx, run)
				}
				return handle(ctx, taken[0])
			}); o == nil {
				done = taken[0].Lease
			} else {
				err = settle(q, taken, o)
			}
		}
		return err
	})
}

// QueueBatches is Queue for a handler of batches.
func QueueBatches(ctx context.Context, q *queue.Queue, opts Options, decode Decoder[queue.Taken]) error {
	if err := opts.complete(); err != nil {
		return err
	}
	limited := newThrottle(q)
	return run(ctx, q.Entity, opts, func(p *pool, _ int) error {
		return (&batcher[queue.Taken]{pool: p, supply: &queueSupply{Queue: q, pool: p, limited: limited}, decode: interruptibleBatches(decode)}).work()
	})
}

// jobContext is one worker's context for its jobs. Making one costs as much as a delivery, so it serves
// one job after another until one of them is cancelled.
type jobContext struct {
	parent, ctx context.Context
	cancel      context.CancelCauseFunc
	last        *job.Run
}

func (j *jobContext) context(parent context.Context, run *job.Run) context.Context {
	if run == j.last && parent == j.parent {
		return j.ctx
	}
	if j.last == nil || !j.last.Disown() || parent != j.parent {
		j.end()
		j.parent = parent
		j.ctx, j.cancel = context.WithCancelCause(parent)
	}
	j.last = run
	run.OnCancel(j.cancel)
	return j.ctx
}

func (j *jobContext) end() {
	if j.cancel != nil {
		j.cancel(nil)
	}
}

// interruptible returns a context that also ends when one of the jobs is cancelled.
func interruptible(ctx context.Context, batch []queue.Taken) (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	for _, t := range batch {
		if t.Run != nil {
			t.Run.OnCancel(cancel)
		}
	}
	return ctx, cancel
}

func interruptibleBatches(decode Decoder[queue.Taken]) Decoder[queue.Taken] {
	return func(batch []queue.Taken) (Call, error) {
		handle, err := decode(batch)
		if err != nil || !slices.ContainsFunc(batch, func(t queue.Taken) bool { return t.Run != nil }) {
			return handle, err
		}
		return func(ctx context.Context) error {
			ctx, done := interruptible(ctx, batch)
			defer done(nil)
			return handle(ctx)
		}, nil
	}
}

type queueSupply struct {
	*queue.Queue
	pool     *pool
	limited  *throttle
	complete bool // nothing is to be added to the last take
}

func (q *queueSupply) take(ctx context.Context, want spec.Want, batch []queue.Taken) (_ []queue.Taken, err error) {
	if want.Limited {
		batch, err = q.limited.take(q.pool, want, batch)
	} else {
		batch, err = q.Receive(ctx, queue.Lease{}, &want, batch)
	}
	q.complete = want.Limited || len(batch) > 0 && batch[0].Alone
	return batch, err
}

func (*queueSupply) size(t queue.Taken) int            { return len(t.Record.Body()) }
func (q *queueSupply) alone() bool                     { return q.complete }
func (*queueSupply) begin([]queue.Taken) (bool, error) { return true, nil }
func (q *queueSupply) giveBack(batch []queue.Taken) {
	_ = settle(q.Queue, batch, &outcome{excused: true})
}
func (q *queueSupply) giveBackEarly(batch []queue.Taken) { q.giveBack(batch) }

// current leaves out the jobs that have been cancelled while their batch waited.
func (*queueSupply) current(batch []queue.Taken) []queue.Taken {
	return slices.DeleteFunc(batch, func(t queue.Taken) bool {
		if !t.Run.Cancelled() {
			return false
		}
		_ = t.Lease.Release(0) // it fails if it has been given back early, or the broker has stopped
		return true
	})
}

func (q *queueSupply) end(batch []queue.Taken, o *outcome) (clean bool, err error) {
	if o != nil {
		return false, settle(q.Queue, batch, o)
	}
	return q.AckAll(batch)
}

// settle deals with the messages of a handler that failed, and returns the error if it
// ends the worker. The others in the batch of a job that was cancelled spend no attempt.
func settle(q *queue.Queue, batch []queue.Taken, o *outcome) error {
	interrupted := slices.ContainsFunc(batch, func(t queue.Taken) bool { return t.Run.Cancelled() })
	if !o.excused && !interrupted {
		q.FailAll(batch, o.failure)
		return nil
	}
	for _, t := range batch {
		_ = t.Lease.Release(0) // it fails if the handler has settled it, or the broker has stopped
	}
	if !o.excused {
		return nil
	}
	return o.err
}
