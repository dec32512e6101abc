package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace"
)

// Taking only what there is room for is not enough to keep a Prefetcher's messages safe.
// Their sizes and routes are unknown until they arrive, and other publishers compete for the
// room. So what was taken and does not fit is held in the broker, where waiting costs nothing.

// crowded reports whether a batch failed for want of room, now or for so many at once.
func crowded(err error) bool {
	return errors.Is(err, millrace.ErrFull) || errors.Is(err, millrace.ErrTooLarge)
}

var errCrowded = errors.New("the destination has no room for the batch")

// alone is the step of a commit that has nothing else to do, and must not block.
func alone(*millrace.Tx) error { return nil }

// prefetch reads while the destination has room, until something fails.
func (in *ingester) prefetch(running, finishing context.Context, p Prefetcher) error {
	for {
		if err := in.awaitRoom(running); err != nil {
			return err
		}
		window, err := in.held.takeWindow(running)
		if err != nil {
			return Fatal(err)
		}
		in.capacity = min(in.capacity, cmp.Or(window, in.capacity))
		batches := 0
		inHand, err := in.pump(running, finishing, p, func(batch Batch) error {
			if batch.Position != nil {
				return in.store(running, finishing, batch)
			}
			if batches++; window > 0 && batches > patience {
				return errCrowded // so that the next round has the full window
			}
			if err := in.commit(finishing, batch, alone); !crowded(err) {
				return Fatal(err)
			}
			return errCrowded
		})
		if !errors.Is(err, errCrowded) && running.Err() == nil {
			return err
		}
		if err := guarded(func() error {
			rest, err := p.Drain(finishing)
			inHand = append(inHand, rest)
			return err
		}); err != nil {
			return err
		}
		for _, batch := range inHand {
			if batch.Position != nil {
				return running.Err() // it can be read again at no cost
			}
			if err := in.unload(running, finishing, batch); err != nil {
				return err
			}
			if err := in.ack(finishing, batch); err != nil {
				return err
			}
		}
		if err := in.release(running, finishing); err != nil {
			return err
		}
	}
}

// unload stores a batch in the destination or else holds it. It waits only if the disk has
// no room for either.
func (in *ingester) unload(running, finishing context.Context, batch Batch) error {
	if err := in.store(running, finishing, Batch{Rejected: batch.Rejected}); err != nil || len(batch.Messages) == 0 {
		return err
	}
	if in.held.empty {
		if err := in.commit(finishing, Batch{Messages: batch.Messages}, alone); !crowded(err) {
			return Fatal(err)
		}
	}
	switch err := in.held.add(finishing, batch.Messages); {
	case !crowded(err):
		return Fatal(err)
	case errors.Is(err, millrace.ErrTooLarge) && len(batch.Messages) > 1:
		first, second := halve(Batch{Messages: batch.Messages})
		if err := in.unload(running, finishing, first); err != nil {
			return err
		}
		return in.unload(running, finishing, second)
	}
	// Holding smaller pieces could fill the disk so that none could be moved on. So the batch
	// waits in hand, and if the run ends meanwhile, the next takes fewer.
	if err := in.held.leaveWindow(finishing, max(len(batch.Messages)/8, 1)); err != nil {
		return Fatal(err)
	}
	if err := in.release(running, finishing); err != nil {
		return err
	}
	if err := in.storePieces(running, finishing, batch.Messages, func(_, _ int) step { return alone }); err != nil {
		return err
	}
	_, err := in.held.takeWindow(finishing)
	return Fatal(err)
}

// release moves all that is held to the destination, waiting for room until running ends.
func (in *ingester) release(running, finishing context.Context) error {
	for !in.held.empty && running.Err() == nil {
		msgs, keys, err := in.held.oldest(running, in.MaxCount)
		if err != nil {
			return Fatal(err)
		}
		if err := in.storePieces(running, finishing, msgs, func(from, to int) step { return in.held.remove(keys[from:to]) }); err != nil {
			return err
		}
	}
	return running.Err()
}

// storePieces stores msgs in pieces as large as there is room for, each with its own step.
func (in *ingester) storePieces(running, finishing context.Context, msgs []millrace.Message, with func(from, to int) step) error {
	for from, n, waits := 0, len(msgs), 0; from < len(msgs); {
		n = min(n, len(msgs)-from)
		switch err := in.commit(finishing, Batch{Messages: msgs[from : from+n]}, with(from, from+n)); {
		case err == nil:
			from, waits = from+n, 0
		case crowded(err) && n > 1:
			n /= 2
		case !errors.Is(err, millrace.ErrFull):
			return Fatal(err)
		case !in.waitForRoom(running, waits, err):
			return err
		default:
			n, waits = len(msgs), waits+1
		}
	}
	return nil
}

// awaitRoom returns once the destination is not known to be full.
func (in *ingester) awaitRoom(ctx context.Context) error {
	for waits := 0; ; waits++ {
		err := in.checkQueue()
		if err == nil && !in.probed {
			err = in.held.probe(ctx)
			in.probed = err == nil
		}
		if !errors.Is(err, millrace.ErrFull) {
			return Fatal(err)
		}
		if !in.waitForRoom(ctx, waits, err) {
			return err
		}
	}
}

// checkQueue returns ErrFull if the destination is a queue at its limit, and keeps each Read
// within the queue's MaxLength.
func (in *ingester) checkQueue() error {
	in.capacity = in.MaxCount
	q, ok := in.to.(*millrace.Queue)
	if !ok {
		return nil
	}
	cfg, err := q.Config()
	if err != nil || cfg.Overflow == millrace.DropOldest {
		return err
	}
	in.capacity = int(min(int64(in.MaxCount), cmp.Or(cfg.MaxLength, int64(in.MaxCount))))
	stats, err := q.Stats()
	if cfg.MaxLength > 0 && stats.Ready+stats.Delayed+stats.InFlight >= cfg.MaxLength || cfg.MaxBytes > 0 && stats.Bytes >= cfg.MaxBytes {
		return fmt.Errorf("%w: queue %q is at its limit", millrace.ErrFull, q.Name())
	}
	return err
}
