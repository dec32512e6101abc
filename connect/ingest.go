package connect

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/millrace/millrace"
)

// PositionsTable is the table that holds each source's position, under the name given
// to Ingest. To start a source afresh, delete its key while it is not running.
const PositionsTable = "connect.positions"

// Ingest publishes what a source reads to a destination of b's, in order.
//
// A batch's position is stored under name in the same transaction as its messages, so a
// source with positions is stored exactly once, through any crash. A source that only
// acks is stored at least once, and a DedupWindow on the destination drops the repeats
// that have an ID. While the destination is full, the source waits; see also [Prefetcher].
//
// A message that the destination will never take goes to the queue "<name>.dead", with
// the cause in [ErrorHeader]. One that is too large even for that ends the run.
//
// It returns nil once ctx has ended, or else a [Fatal] error or the broker's. If another
// Ingest moves the position of the same name, it returns [millrace.ErrConflict].
func Ingest(ctx context.Context, b *millrace.Broker, name string, from Source, to millrace.Destination, opts Options) error {
	if b == nil || from == nil || name == "" {
		return invalid("Ingest needs a broker, a name and a source")
	}
	if err := opts.complete(name); err != nil {
		return err
	}
	in := &ingester{Options: opts, broker: b, name: name, source: from, to: to, limit: opts.MaxCount, capacity: opts.MaxCount}
	if err := in.prepare(ctx); err != nil {
		return ignoreEnd(ctx, err)
	}
	running, stop := context.WithCancel(ctx)
	var watcher sync.WaitGroup
	defer watcher.Wait()
	defer stop()
	watcher.Go(func() {
		select {
		case <-b.Done():
			stop()
		case <-running.Done():
		}
	})
	for {
		err := in.session(running)
		switch {
		case ctx.Err() != nil:
			return nil
		case b.Err() != nil:
			return b.Err()
		case isFatal(err):
			return err
		case !errors.Is(err, errBatchTooLarge):
			in.failures++
			in.backOff(running, in.failures, err)
		}
	}
}

func ignoreEnd(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return nil
	}
	return err
}

// ingester is one call of Ingest.
type ingester struct {
	Options
	broker    *millrace.Broker
	name      string
	source    Source
	to        millrace.Destination
	positions *millrace.Table
	dead      *millrace.Queue // nil until it is needed
	held      holding

	position []byte // as stored
	failures int    // in a row
	capacity int    // the most that a Read asks for, however the limit grows
	probed   bool   // the disk has been found to have room

	mu     sync.Mutex
	limit  int // of a Read: MaxCount, unless a batch that size did not fit
	fitted int // batches since the limit last changed
}

// prepare checks the destination, and loads the position.
func (in *ingester) prepare(ctx context.Context) (err error) {
	if in.positions, err = in.broker.DeclareTable(PositionsTable); err != nil {
		return err
	}
	if in.held, err = findHolding(in.broker, in.name); err != nil {
		return err
	}
	return in.broker.Update(ctx, func(tx *millrace.Tx) error {
		if err := tx.Publish(in.to); err != nil {
			return err
		}
		in.position, err = in.stored(tx)
		return err
	})
}

func (in *ingester) stored(tx *millrace.Tx) ([]byte, error) {
	position, err := tx.Get(in.positions, in.name)
	if errors.Is(err, millrace.ErrNotFound) {
		return nil, nil
	}
	return position, err
}

// session opens the source and stores its batches until something fails.
func (in *ingester) session(running context.Context) (err error) {
	finishing, abandon := in.lingering(running)
	defer abandon()
	if err := in.release(running, finishing); err != nil {
		return err
	}
	// Open may act on the position as an Ack would.
	if err := in.broker.Sync(running); err != nil {
		return err
	}
	open, closing := context.WithCancel(running)
	defer closing()
	var r Reader
	if err := guarded(func() (err error) {
		r, err = in.source.Open(open, bytes.Clone(in.position))
		return err
	}); err != nil {
		return err
	}
	defer func() {
		closing()
		err = errors.Join(err, guarded(r.Close))
	}()
	if p, ok := r.(Prefetcher); ok {
		return in.prefetch(running, finishing, p)
	}
	_, err = in.pump(running, finishing, r, func(batch Batch) error { return in.store(running, finishing, batch) })
	return err
}

// pump stores and acks batches until something fails, and returns those that were read and
// not stored. It reads one ahead, so that the far side and the disk work at the same time.
func (in *ingester) pump(running, finishing context.Context, r Reader, store func(Batch) error) (unstored []Batch, err error) {
	reading, stopReading := context.WithCancel(running)
	defer stopReading()
	batches := make(chan Batch)
	var readErr error
	go func() {
		defer close(batches)
		readErr = guarded(func() error { return in.read(reading, r, batches) })
	}()
	for batch := range batches {
		if err = store(batch); err != nil {
			unstored = append(unstored, batch)
			break
		}
		if err = in.ack(finishing, batch); err != nil {
			break
		}
	}
	stopReading()
	for batch := range batches {
		unstored = append(unstored, batch)
	}
	return unstored, cmp.Or(err, readErr)
}

func (in *ingester) read(ctx context.Context, r Reader, batches chan<- Batch) error {
	for ctx.Err() == nil {
		batch, err := r.Read(ctx, in.readLimit())
		if err != nil {
			return err
		}
		batches <- batch
	}
	return ctx.Err()
}

// ack tells the far side of a stored batch. The far side may then forget it, so a
// destination that is only Written is flushed first.
func (in *ingester) ack(ctx context.Context, batch Batch) error {
	if batch.Ack != nil {
		if err := in.broker.Sync(ctx); err != nil {
			return err
		}
		if err := guarded(func() error { return batch.Ack(ctx) }); err != nil {
			return fmt.Errorf("acking a batch: %w", err)
		}
	}
	in.failures = 0
	return nil
}

// patience is how many batches must fit before a lowered limit is raised.
const patience = 64

// readLimit returns the size for the next batch. A limit that was lowered creeps back.
func (in *ingester) readLimit() int {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.fitted++; in.fitted > patience {
		in.limit, in.fitted = in.limit+min(in.limit, in.MaxCount-in.limit), 0
	}
	return min(in.limit, in.capacity)
}

// shrink lowers the limit below a batch of n. It is false if the limit can go no lower.
func (in *ingester) shrink(n int) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	was := in.limit
	in.limit, in.fitted = max(min(n, was)/2, 1), 0
	return was > 1
}
