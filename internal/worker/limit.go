package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/queue"
	"github.com/millrace/millrace/internal/spec"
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
	queue  *queue.Queue
	turn   core.Semaphore
	credit int // the messages that the limiter has allowed, and that were not free to be taken
}

func newThrottle(q *queue.Queue) *throttle { return &throttle{queue: q, turn: make(core.Semaphore, 1)} }

// take appends a whole batch to one that is empty.
func (t *throttle) take(p *pool, want spec.Want, batch []queue.Taken) ([]queue.Taken, error) {
	if err := t.queue.Core().Acquire(p.taking, t.turn); err != nil {
		return batch, err
	}
	defer t.turn.Release()
	for {
		count, err := t.awaitBatch(p, want, batch)
		if err == nil {
			err = p.awaitLimiter(count - t.credit)
		}
		if err != nil {
			return batch, err
		}
		allowed := want
		allowed.Count, allowed.NoWait, allowed.Limited = count, true, false
		batch, err = t.queue.Receive(p.taking, queue.Lease{}, allowed, batch)
		if t.credit = max(t.credit, count) - len(batch); !errors.Is(err, errs.ErrEmpty) {
			return batch, err
		}
	}
}

// fillChecks is how often in MaxWait a throttle looks whether the batch has filled.
const fillChecks = 16

// awaitBatch waits until a batch is there, and returns about how many messages it has.
func (t *throttle) awaitBatch(p *pool, want spec.Want, room []queue.Taken) (count int, err error) {
	want.NoWait = true
	first, err := t.queue.Receive(p.taking, queue.Lease{}, want, room)
	if errors.Is(err, errs.ErrEmpty) {
		if ready, _ := t.queue.Backlog(); ready.Count == 0 || want.Count == 1 {
			t.credit = 0 // an idle spell saves up no burst
		}
		want.NoWait = false
		first, err = t.queue.Receive(p.taking, queue.Lease{}, want, room)
	}
	defer clear(first)
	if err != nil || first[0].Alone || want.Count == 1 {
		return 1, err
	}
	for checks := 0; ; checks++ {
		ready, err := t.queue.Backlog()
		if err != nil || p.MaxWait == 0 || checks == fillChecks || ready.Count >= int64(want.Count) || ready.Bytes >= int64(want.Bytes) {
			return int(min(max(ready.Count, 1), int64(want.Count))), err
		}
		if err := sleep(p.taking, p.MaxWait/fillChecks); err != nil {
			return 0, err
		}
	}
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
