package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/queue"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/turn"
)

func (p *pool) awaitLimiter(messages int) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("%w: the Limiter panicked: %v", errs.ErrInvalid, v)
		}
	}()
	for i := 0; i < messages && err == nil; i++ {
		err = p.Limiter.Wait(p.taking)
	}
	return err
}

// throttle takes a queue's messages only when they can start, so that until then they
// keep their place, expire, and spend no attempt. One worker at a time waits for a message,
// then for the limiter, and then takes whichever is first by then.
type throttle struct {
	queue *queue.Queue
	turn  *turn.Semaphore
}

func newThrottle(q *queue.Queue) *throttle { return &throttle{q, turn.NewSemaphore()} }

// take appends a whole batch to one that is empty.
func (t *throttle) take(p *pool, want spec.Want, batch []queue.Taken) ([]queue.Taken, error) {
	if err := t.queue.Core().Acquire(p.taking, t.turn); err != nil {
		return batch, err
	}
	defer t.turn.Release()
	for {
		count, err := t.awaitBatch(p, want, batch)
		if err == nil {
			err = p.awaitLimiter(count)
		}
		if err != nil {
			return batch, err
		}
		allowed := want
		allowed.Count, allowed.NoWait, allowed.Limited = count, true, false
		if batch, err = t.queue.Receive(p.taking, queue.Lease{}, &allowed, batch); !errors.Is(err, errs.ErrEmpty) {
			return batch, err
		}
	}
}

// fillChecks is how often in MaxWait a throttle looks whether the batch has filled.
const fillChecks = 16

// awaitBatch waits until a batch could be taken, and returns how many messages it has.
func (t *throttle) awaitBatch(p *pool, want spec.Want, room []queue.Taken) (count int, err error) {
	for checks := 0; err == nil; checks++ {
		if room, err = t.queue.Receive(p.taking, queue.Lease{}, &want, room[:0]); err != nil {
			break
		}
		size, alone := 0, room[0].Alone
		for _, shown := range room {
			size += len(shown.Record.Body())
		}
		if clear(room); alone || p.MaxWait == 0 || checks == fillChecks || len(room) == want.Count || size >= want.Bytes {
			break
		}
		err = sleep(p.taking, p.MaxWait/fillChecks)
	}
	return len(room), err
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
