package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/internal/queue"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/table"
	"github.com/millrace/millrace/internal/topic"
	"github.com/millrace/millrace/segment"
)

// Tx gathers a transaction's changes. Nothing happens until its function has
// returned; then all is checked again and applied under the lock, as one entry.
// Each call also checks at once, so that the function can act on the answer.
type Tx struct {
	// Refusal, if set, is the error of a transaction that would change something.
	Refusal error

	*changes // nil once the transaction has ended
	engine   *Engine
	required int64 // the journal position that must be flushed before Update returns
}

// changes is what the running transaction has gathered. The next one reuses it.
type changes struct {
	batch    *batch
	leases   []queue.Lease
	acked    map[queue.Lease]bool // the leases, past the first few
	firsts   []group.Receipt      // the first of each assignment
	receipts []group.Receipt      // the furthest of each assignment
	seeks    []seek
	expected []topic.Expectation
	writes   table.Writes
}

func (c *changes) reset() {
	c.batch.free()
	c.writes.Reset()
	c.leases, c.firsts, c.receipts = c.leases[:0], c.firsts[:0], c.receipts[:0]
	c.batch, c.acked, c.seeks, c.expected = nil, nil, nil, nil
}

type seek struct {
	group *group.Group
	topic string
	to    spec.Start
}

var errTxEnded = fmt.Errorf("%w: a Tx can be used only until its function returns (%w)", errs.ErrClosed, errs.ErrInvalid)

// Update runs fn with tx, which is unused, and applies all that it did or none.
func (e *Engine) Update(ctx context.Context, tx *Tx, fn func() error) error {
	c := e.core
	if err := e.awaitTurn(ctx); err != nil {
		return fmt.Errorf("millrace: Update did not get its turn among transactions: %w", err)
	}
	if err := tx.runAndLock(ctx, e, fn); err != nil {
		// Its error may tell of what it read, which must not come undone.
		_, _ = c.Commit()
		_ = c.UnlockAndWait(ctx, tx.required)
		return err
	}
	return core.Unconfirmed(c.UnlockAndWait(ctx, tx.required))
}

// awaitTurn takes the transaction lock. An Update inside an Update would wait for ever, and Go
// cannot tell cheaply which goroutine holds a lock. So a call that has waited long looks at its own stack.
func (e *Engine) awaitTurn(ctx context.Context) error {
	c := e.core
	acquired, err := c.AcquireSoon(ctx, e.txLock)
	if acquired || err != nil {
		return err
	}
	if insideUpdate() {
		c.Options().Logger.LogAttrs(ctx, slog.LevelError, "millrace: Update was called inside an Update, and is waiting for its turn. "+
			"On one broker that blocks every transaction until its context ends; use the outer Tx.", slog.String("stack", string(debug.Stack())))
	}
	return c.Acquire(ctx, e.txLock)
}

func insideUpdate() bool {
	callers := make([]uintptr, 1024)
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
	for {
		if frame, more := frames.Next(); !more || strings.HasSuffix(frame.Function, "engine.(*Tx).runAndLock") {
			return more
		}
	}
}

// runAndLock holds the transaction lock, and gives it up. Unless fn panics, it returns
// with the core's lock held.
func (tx *Tx) runAndLock(ctx context.Context, e *Engine, fn func() error) (err error) {
	tx.engine, tx.changes = e, &e.changes
	tx.batch = e.newBatchAt(0) // its first Publish reads the clock
	tx.batch.inTx = true
	defer func() {
		tx.required = max(tx.required, tx.writes.Required)
		tx.reset()
		tx.changes = nil
		e.txLock.Release()
	}()
	if err = e.core.Err(); err == nil {
		err = fn()
	}
	if err == nil {
		err = ctx.Err()
	}
	if len(tx.batch.messages) > 0 {
		tx.batch.restamp()
	}
	e.core.Lock()
	if err != nil {
		return err
	}
	return tx.commit(ctx)
}

func (tx *Tx) commit(ctx context.Context) error {
	c, b := tx.engine.core, tx.batch
	if len(b.messages)+len(tx.leases)+len(tx.receipts)+len(tx.seeks)+len(tx.expected) == 0 && tx.writes.Empty() {
		return c.Err()
	} else if tx.Refusal != nil {
		return tx.Refusal
	}
	for _, r := range tx.receipts {
		b.consumes, b.frees = true, b.frees+r.Frees()
	}
	var moves []group.Move
	if err := b.awaitRoom(ctx, func() (err error) {
		moves, err = tx.check(ctx)
		return err
	}); err != nil {
		return err
	}
	for _, l := range tx.leases {
		c.RequireFlush(l.Queue().Synced())
		l.AckChecked()
	}
	for _, r := range tx.receipts {
		c.RequireFlush(r.Synced())
		r.Commit()
	}
	tx.writes.Apply()
	for _, m := range moves {
		c.RequireFlush(c.Options().Durability == spec.Synced && !c.Options().InMemory)
		m.Apply()
	}
	required, err := b.commit()
	tx.writes.Require(required)
	for to := range b.destinations {
		to.NoteTransaction(required)
	}
	tx.required = max(tx.required, required)
	return err
}

// check makes sure that all but the publishes can still be done.
func (tx *Tx) check(ctx context.Context) (moves []group.Move, err error) {
	c := tx.engine.core
	for i := 0; i < len(tx.expected) && err == nil; i++ {
		err = tx.expected[i].Check(ctx)
	}
	err = cmp.Or(err, c.Writable())
	for _, l := range tx.leases {
		err = cmp.Or(err, l.CheckForTx())
	}
	for _, r := range tx.receipts {
		err = cmp.Or(err, r.CheckUncommitted(c))
	}
	for _, r := range tx.firsts {
		err = cmp.Or(err, r.CheckUncommitted(c))
	}
	err = cmp.Or(err, tx.writes.Check())
	for _, s := range tx.seeks {
		planned, refused := s.group.PlanSeek(s.topic, s.to)
		moves, err = append(moves, planned...), cmp.Or(err, s.group.Usable(), refused)
	}
	return moves, err
}

var errForeign = fmt.Errorf("%w: a Tx was given something that is nil, or not of its broker", errs.ErrInvalid)

// mayTouch returns why the transaction cannot touch n, if so.
func (tx *Tx) mayTouch(n *Entity) error {
	switch {
	case tx.changes == nil:
		return errTxEnded
	case n == nil || n.engine != tx.engine:
		return errForeign
	}
	return nil
}

// Publish adds messages, or on an error none of them.
func (tx *Tx) Publish(to *Entity, msgs []segment.Message) error {
	if err := tx.mayTouch(to); err != nil {
		return err
	}
	b := tx.batch
	if len(b.messages) == 0 {
		b.restamp()
	}
	before := b.savepoint()
	err := b.add(to, msgs, true)
	if err == nil {
		err = to.View(func() error {
			err := b.plan(before.messages)
			if errors.Is(err, errs.ErrDuplicate) && (to.Synced() || to.Kind() == spec.Exchange) {
				tx.required = b.core.Head()
			}
			if err == nil {
				_, err = b.admit()
			}
			if err != nil {
				b.unplan(before)
			}
			return err
		})
	}
	if err != nil {
		b.messages, b.data, b.bytes = b.messages[:before.messages], b.data[:before.data], before.bytes
	}
	return err
}

// Ack adds an ack.
func (tx *Tx) Ack(l queue.Lease) error {
	e := tx.engine
	switch {
	case l.Queue() == nil:
		return queue.ErrNoLease
	case tx.changes == nil:
		return errTxEnded
	case l.Queue().Core() != e.core:
		return errForeign
	}
	return e.core.View(func() error {
		if err := l.CheckForTx(); err != nil {
			return err
		}
		if tx.hasAcked(l) {
			return queue.ErrSettled
		}
		tx.addLease(l)
		b := tx.batch
		amount, bytes := l.Frees()
		b.acked, b.consumes, b.frees = append(b.acked, freed{e.entities[l.Queue().ID()], amount, l.JobID()}), true, b.frees+bytes
		return nil
	})
}

// manyLeases is how many a transaction searches one by one, before it makes a set.
const manyLeases = 16

func (tx *Tx) hasAcked(l queue.Lease) bool {
	return tx.acked[l] || slices.Contains(tx.leases[:min(len(tx.leases), manyLeases)], l)
}

func (tx *Tx) addLease(l queue.Lease) {
	if len(tx.leases) == manyLeases {
		tx.acked = map[queue.Lease]bool{}
	}
	if len(tx.leases) >= manyLeases {
		tx.acked[l] = true
	}
	tx.leases = append(tx.leases, l)
}

// CommitOffset adds a commit.
func (tx *Tx) CommitOffset(r group.Receipt) error {
	if tx.changes == nil {
		return errTxEnded
	}
	return tx.engine.core.View(func() error {
		if err := r.CheckUncommitted(tx.engine.core); err != nil {
			return err
		}
		switch i := slices.IndexFunc(tx.receipts, func(o group.Receipt) bool { return o.Assignment == r.Assignment }); {
		case i < 0:
			tx.receipts, tx.firsts = append(tx.receipts, r), append(tx.firsts, r)
		case tx.receipts[i].Offset >= r.Offset:
			return r.ErrCommitted()
		default:
			tx.receipts[i] = r
		}
		return nil
	})
}

// Expect adds a condition on a key's newest record.
func (tx *Tx) Expect(n *Entity, key string, last spec.Position) error {
	if err := tx.mayTouch(n); err != nil {
		return err
	}
	return n.View(func() error {
		expected := topic.Expectation{Topic: n.Topic(), Key: key, Last: last}
		err := expected.Check(context.Background())
		if err == nil {
			tx.expected = append(tx.expected, expected)
		}
		if n.Synced() && n.Core().HidesRecords() { // the answer must not come undone
			tx.required = n.Core().Head()
		}
		return err
	})
}

// Seek adds a seek, which comes after the transaction's commits.
func (tx *Tx) Seek(n *Entity, topic string, to spec.Start) error {
	if err := tx.mayTouch(n); err != nil {
		return err
	}
	return n.View(func() error {
		_, err := n.Group().PlanSeek(topic, to)
		if err == nil {
			tx.seeks = append(tx.seeks, seek{n.Group(), topic, to})
		}
		return err
	})
}
