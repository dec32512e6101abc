package worker

import (
	"context"

	"github.com/millrace/millrace/internal/queue"
	"github.com/millrace/millrace/internal/spec"
)

// Queue hands q's messages to handle, one at a time, until ctx ends or the broker stops.
func Queue(ctx context.Context, q *queue.Queue, opts Options, handle func(context.Context, queue.Taken) error) error {
	if err := opts.complete(); err != nil {
		return err
	}
	return run(ctx, q.Entity, opts, func(p *pool, _ int) (err error) {
		var room [1]queue.Taken // on the stack, where the collector charges nothing for a store
		var done queue.Lease
		taken := room[:0]
		defer func() { _ = settle(taken, exited) }() // a message is still held only if the handler called runtime.Goexit
		for err == nil {
			room[0] = queue.Taken{} // or a worker that waits would keep a block in memory
			taken, err = q.Receive(p.taking, done, spec.Want{Count: 1, Handled: true}, room[:0])
			if done = (queue.Lease{}); err != nil {
				err = p.passOver(err)
			} else if o := p.call(1, func(ctx context.Context) error { return handle(ctx, taken[0]) }); o.err == nil {
				done = taken[0].Lease
			} else {
				err = settle(taken, o)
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
	return run(ctx, q.Entity, opts, func(p *pool, _ int) error {
		return (&batcher[queue.Taken]{pool: p, supply: queueSupply{q}, decode: decode}).work()
	})
}

type queueSupply struct{ *queue.Queue }

func (q queueSupply) take(ctx context.Context, want spec.Want, batch []queue.Taken) ([]queue.Taken, error) {
	return q.Receive(ctx, queue.Lease{}, want, batch)
}

func (queueSupply) size(t queue.Taken) int                    { return len(t.Record.Body()) }
func (queueSupply) alone() bool                               { return false }
func (queueSupply) current(batch []queue.Taken) []queue.Taken { return batch }
func (queueSupply) giveBack(batch []queue.Taken)              { _ = settle(batch, outcome{excused: true}) }
func (q queueSupply) giveBackEarly(batch []queue.Taken)       { q.giveBack(batch) }

func (q queueSupply) end(batch []queue.Taken, o outcome) (clean bool, err error) {
	if o.err != nil {
		return false, settle(batch, o)
	}
	return q.AckAll(batch)
}

// settle deals with the messages of a handler that failed, and returns the error if it
// ends the worker. One from a lease means that the handler settled that message itself,
// or that the broker has stopped.
func settle(batch []queue.Taken, o outcome) error {
	for _, t := range batch {
		switch {
		case o.excused:
			_ = t.Lease.Release(0)
		case o.failure.Permanent:
			_ = t.Lease.Reject(o.failure)
		default:
			_ = t.Lease.Nack(o.failure)
		}
	}
	if o.excused {
		return o.err
	}
	return nil
}
