package worker

import (
	"context"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/spec"
)

// Decoder readies a batch for the caller's handler, and returns the call of that handler.
// An error counts as the handler's own.
type Decoder[T any] func(batch []T) (Call, error)

// Call runs a handler on its batch.
type Call func(context.Context) error

func (d Decoder[T]) call(batch []T) Call {
	handle, err := d(batch)
	if err != nil {
		return func(context.Context) error { return err }
	}
	return handle
}

// supply is where one worker's batches come from: a queue, or a member of a group.
type supply[T any] interface {
	// take appends at least one message to batch.
	take(ctx context.Context, want spec.Want, batch []T) ([]T, error)
	size(T) int

	// alone reports whether nothing is to be taken after the last take, until that has ended.
	alone() bool

	// current removes the messages that are no longer the worker's.
	current(batch []T) []T

	// begin is the last step before the handler. If it returns false, the batch has been given back.
	begin(batch []T) (bool, error)

	// end settles a batch, and reports whether all of it is done with.
	end(batch []T, o *outcome) (clean bool, err error)

	// giveBack undoes a take, after the batch before it has ended. giveBackEarly does so
	// before then if it can, and giveBack follows it.
	giveBack(batch []T)
	giveBackEarly(batch []T)
}

// loaded is a batch, and the call of its handler.
type loaded[T any] struct {
	batch  []T
	handle Call
	full   bool
}

// batcher is one worker of ConsumeBatch.
type batcher[T any] struct {
	*pool
	supply supply[T]
	decode Decoder[T]

	now, next loaded[T]
	smooth    bool // the last batch was done with, and quickly
}

// A batch that is read ahead is held for this long at most. Meanwhile nothing can
// expire or purge it, and a crash costs it an attempt.
const maxHold = 100 * time.Millisecond

func (b *batcher[T]) work() (err error) {
	defer func() {
		_, _ = b.supply.end(b.now.batch, exited) // it is empty, unless the handler called runtime.Goexit
		b.supply.giveBack(b.next.batch)
	}()
	for err == nil {
		b.now, b.next = b.next, b.now
		if len(b.now.batch) == 0 {
			err = b.passOver(b.load(&b.now, b.want(b.MaxCount)))
		}
		if len(b.now.batch) == 0 {
			continue
		}
		var begun bool
		if begun, err = b.supply.begin(b.now.batch); !begun {
			b.now.empty()
			continue
		}
		began := time.Now()
		b.smooth, err = b.supply.end(b.now.batch, b.handleNow())
		b.smooth = b.smooth && time.Since(began) < maxHold
		b.now.empty()
		if n := len(b.next.batch); n > 0 && (!b.smooth || b.taking.Err() != nil || len(b.supply.current(b.next.batch)) < n) {
			b.supply.giveBack(b.next.batch)
			b.next.empty()
		}
	}
	return err
}

func (l *loaded[T]) empty() {
	clear(l.batch)
	*l = loaded[T]{batch: l.batch[:0]}
}

// handleNow runs the handler and meanwhile, in a backlog, loads the next batch. That
// may overwrite the records of this one, which end reads only for a batch of one.
func (b *batcher[T]) handleNow() *outcome {
	if b.ReadAhead && b.smooth && b.now.full && len(b.now.batch) > 1 && !b.supply.alone() {
		var loading sync.WaitGroup
		handled := make(chan struct{})
		defer loading.Wait()
		defer close(handled)
		loading.Go(func() { b.readAhead(handled) })
	}
	return b.call(b.now.handle)
}

func (b *batcher[T]) readAhead(handled <-chan struct{}) {
	want, overdue := b.want(b.MaxCount), time.After(maxHold)
	want.NoWait, want.Ahead = true, true
	_ = b.passOver(b.load(&b.next, want)) // the next take meets an error that persists
	select {
	case <-handled:
	case <-overdue:
		b.supply.giveBackEarly(b.next.batch)
	}
}

// load takes messages until the batch is full, or MaxWait has passed since the first.
func (b *batcher[T]) load(l *loaded[T], want spec.Want) (err error) {
	if l.batch, err = b.supply.take(b.taking, want, l.batch); err != nil {
		return err
	}
	ctx := b.taking
	if want.NoWait = want.NoWait || b.MaxWait == 0; !want.NoWait {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, b.MaxWait)
		defer cancel()
	}
	// An error that cuts the batch short and persists is met by the next.
	for counted := 0; err == nil && !b.supply.alone(); {
		for ; counted < len(l.batch); counted++ {
			want.Count, want.Bytes = want.Count-1, want.Bytes-b.supply.size(l.batch[counted])
		}
		if l.full = want.Count <= 0 || want.Bytes <= 0; l.full {
			break
		}
		l.batch, err = b.supply.take(ctx, want, l.batch)
		err = b.passOver(err)
	}
	if l.batch = b.supply.current(l.batch); len(l.batch) > 0 {
		l.handle = b.decode.call(l.batch)
	}
	return nil
}
