package connect

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect/internal/pause"
	"github.com/millrace/millrace/internal/jsonl"
)

// errBatchTooLarge ends a session, for the source to be read again in smaller batches.
// A position covers a whole batch, so part of one cannot be stored.
var errBatchTooLarge = errors.New("the batch does not fit in one transaction")

// unfit reports whether a publish failed for what was in it.
func unfit(err error) bool {
	return errors.Is(err, millrace.ErrTooLarge) || errors.Is(err, millrace.ErrInvalid) || errors.Is(err, millrace.ErrUnroutable)
}

// store commits a batch. It waits for room until running ends.
func (in *ingester) store(running, finishing context.Context, batch Batch) error {
	var move step
	if batch.Position != nil {
		move = func(tx *millrace.Tx) error { return in.move(tx, batch.Position) }
	}
	for size, waits := batch.size(), 0; ; waits++ {
		err := in.commit(finishing, batch, move)
		switch {
		case err == nil:
			if move != nil {
				in.position = batch.Position
			}
			return nil
		case errors.Is(err, millrace.ErrFull) && in.outgrowsDisk(batch) && in.shrink(size):
			return errBatchTooLarge
		case errors.Is(err, millrace.ErrFull):
			if !in.waitForRoom(running, waits, err) {
				return err
			}
		case !errors.Is(err, millrace.ErrTooLarge) || size < 2:
			return Fatal(err)
		case batch.Position == nil:
			first, second := halve(batch)
			if err := in.store(running, finishing, first); err != nil {
				return err
			}
			return in.store(running, finishing, second)
		case in.shrink(size):
			return errBatchTooLarge
		default:
			return Fatal(fmt.Errorf("the source gave %d messages when asked for one: %w", size, err))
		}
	}
}

// waitForRoom waits after a destination was found full, for the time counted from 0. It is
// false if ctx ended. Busy consumers make room within moments, so the first waits are below
// MinBackoff, and are not logged.
func (in *ingester) waitForRoom(ctx context.Context, waits int, full error) bool {
	const brief = 6
	if waits < brief {
		return pause.For(ctx, in.MinBackoff>>(brief-waits)) == nil
	}
	return in.backOff(ctx, waits-brief+1, full)
}

// outgrowsDisk reports whether a batch with a position is so large a share of MaxDiskBytes
// that it might not fit even when the broker is empty.
func (in *ingester) outgrowsDisk(b Batch) bool {
	info, err := in.broker.Info()
	if err != nil || info.MaxDiskBytes == 0 || b.Position == nil || b.size() < 2 {
		return false
	}
	const overhead = 64 // roughly, of a message's other fields
	size := overhead * b.size()
	for _, m := range b.Messages {
		size += len(m.Body)
	}
	for _, r := range b.Rejected {
		size += len(r.Message.Body)
	}
	return int64(size) > info.MaxDiskBytes/64
}

func (b Batch) size() int { return len(b.Messages) + len(b.Rejected) }

func halve(b Batch) (first, second Batch) {
	m, r := (len(b.Messages)+1)/2, len(b.Rejected)/2
	return Batch{Messages: b.Messages[:m], Rejected: b.Rejected[:r]}, Batch{Messages: b.Messages[m:], Rejected: b.Rejected[r:]}
}

// step is a part of a transaction.
type step func(*millrace.Tx) error

// commit makes one try at storing a batch together with a step, all or nothing. Only without
// a step can it block on a queue that has publishers wait for room.
func (in *ingester) commit(ctx context.Context, batch Batch, with step) error {
	size := batch.size()
	if size == 0 && with == nil {
		return nil
	}
	if len(batch.Rejected) == 0 {
		var err error
		if with == nil {
			err = in.to.Publish(ctx, batch.Messages...)
		} else {
			err = in.update(ctx, with, func(tx *millrace.Tx) error { return tx.Publish(in.to, batch.Messages...) })
		}
		if !errors.Is(err, millrace.ErrDuplicate) && !atFault(err, size) {
			return err
		}
	}
	for {
		var dead []Rejected
		err := in.update(ctx, with, func(tx *millrace.Tx) (err error) {
			dead, err = in.publishEach(tx, batch, size)
			return err
		})
		switch {
		case errors.Is(err, errNoDeadQueue):
			if err := in.declareDead(); err != nil {
				return err
			}
		case errors.Is(err, millrace.ErrDuplicate): // published by another since it was checked
		default:
			if err == nil && len(dead) > 0 {
				in.logDead(len(dead), dead[0].Err)
			}
			return err
		}
	}
}

// atFault reports whether an error can be blamed on a message, in a batch of that size.
// ErrTooLarge may come of the others in the batch.
func atFault(err error, size int) bool {
	return unfit(err) && (size == 1 || !errors.Is(err, millrace.ErrTooLarge))
}

// update runs first, unless it is nil, and then publish, in one transaction.
func (in *ingester) update(ctx context.Context, first, publish step) error {
	return in.broker.Update(ctx, func(tx *millrace.Tx) error {
		if first != nil {
			if err := first(tx); err != nil {
				return err
			}
		}
		return publish(tx)
	})
}

// move stores a position, unless the last one has been changed from outside.
func (in *ingester) move(tx *millrace.Tx, position []byte) error {
	stored, err := in.stored(tx)
	if err != nil {
		return err
	}
	if !bytes.Equal(stored, in.position) {
		return fmt.Errorf("%w: something else moved the position of %q; give each Ingest a name of its own", millrace.ErrConflict, in.name)
	}
	return tx.Put(in.positions, in.name, position)
}

var errNoDeadQueue = errors.New("the dead-letter queue has yet to be declared")

// publishEach passes over duplicates, and returns what it dead-lettered.
func (in *ingester) publishEach(tx *millrace.Tx, batch Batch, size int) (dead []Rejected, err error) {
	dead = append(dead, batch.Rejected...)
	for _, m := range batch.Messages {
		switch err := tx.Publish(in.to, m); {
		case atFault(err, size):
			dead = append(dead, Rejected{m, err})
		case err != nil && !errors.Is(err, millrace.ErrDuplicate):
			return nil, err
		}
	}
	if len(dead) > 0 && in.dead == nil {
		return nil, errNoDeadQueue
	}
	for _, r := range dead {
		cause := cmp.Or(r.Err, errors.New("the source rejected it"))
		err := tx.Publish(in.dead, deadLetter(r.Message, cause))
		if atFault(err, size) || errors.Is(err, millrace.ErrDuplicate) {
			// No queue takes such fields, so they travel in the body.
			line := millrace.Message{Body: jsonl.Append(nil, r.Message)}
			err = tx.Publish(in.dead, deadLetter(line, fmt.Errorf("the body is the whole message as JSON, since: %w", cause)))
		}
		if err != nil {
			return nil, fmt.Errorf("dead-lettering a message (%w): %w", cause, err)
		}
	}
	return dead, nil
}

func (in *ingester) declareDead() (err error) {
	name := in.name + ".dead"
	if in.dead, err = in.broker.Queue(name); errors.Is(err, millrace.ErrNotFound) {
		in.dead, err = in.broker.DeclareQueue(name, millrace.QueueConfig{Retry: millrace.RetryPolicy{MaxAttempts: -1}})
	}
	return err
}
