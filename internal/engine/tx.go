package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/segment"
)

// Tx gathers a transaction's changes. Nothing happens until its function has
// returned; then all is checked again and applied under the lock, as one entry.
// Each call also checks at once, so that the function can act on the answer.
type Tx struct {
	*changes // nil once the transaction has ended
	e        *Engine
	rests    int64 // the journal position on which what it has read rests
}

// changes is what the running transaction has gathered. The next one reuses it.
type changes struct {
	batch  *Batch
	leases []Lease
	acked  map[Lease]bool // the leases, past the first few
	firsts []Mark         // the first of each claim
	marks  []Mark         // the furthest of each claim
	seeks  []seek
	drafts []*draft
	spare  *draft
}

func (c *changes) reset() {
	c.batch.free()
	if len(c.drafts) > 0 && len(c.drafts[0].rows) <= 8 {
		c.spare = c.drafts[0]
		clear(c.spare.rows)
	}
	clear(c.drafts)
	c.leases, c.firsts, c.marks, c.drafts = c.leases[:0], c.firsts[:0], c.marks[:0], c.drafts[:0]
	c.batch, c.acked, c.seeks = nil, nil, nil
}

type seek struct {
	group *Group
	topic string
	to    Start
}

var errTxEnded = fmt.Errorf("%w: a Tx can be used only until its function returns (%w)", errs.ErrClosed, errs.ErrInvalid)

// Update runs fn with tx, which is zero, and applies all that it did or none.
func (e *Engine) Update(ctx context.Context, tx *Tx, fn func() error) error {
	if err := e.acquire(ctx, e.turn); err != nil {
		return fmt.Errorf("millrace: Update did not get its turn among transactions: %w", err)
	}
	mustSync, err := tx.runAndLock(ctx, e, fn)
	if err != nil {
		// Its error may tell of what it read, which must not come undone.
		_ = e.commit()
		_ = e.leaveAwaiting(ctx, tx.rests)
		return err
	}
	if mustSync {
		tx.rests = e.flusher.head
	}
	return e.leaveFlushed(ctx, tx.rests)
}

// runAndLock has the turn, and gives it up. Unless fn panics, it returns with the lock held.
func (tx *Tx) runAndLock(ctx context.Context, e *Engine, fn func() error) (mustSync bool, err error) {
	tx.e, tx.changes = e, &e.changes
	tx.batch = e.newBatchAt(0) // its first Publish reads the clock
	tx.batch.strict = true
	defer func() {
		tx.reset()
		tx.changes = nil
		<-e.turn
	}()
	if err = e.Err(); err == nil {
		err = fn()
	}
	if err == nil {
		err = ctx.Err()
	}
	if len(tx.batch.parcels) > 0 {
		tx.batch.restamp()
	}
	e.mu.Lock()
	if err != nil {
		return false, err
	}
	return tx.commit(ctx)
}

func (tx *Tx) commit(ctx context.Context) (mustSync bool, err error) {
	e, b := tx.e, tx.batch
	if len(b.parcels)+len(tx.leases)+len(tx.marks)+len(tx.seeks)+len(tx.drafts) == 0 {
		return false, e.err
	}
	var moves []move
	if err := b.await(ctx, func() (err error) {
		moves, err = tx.check()
		return err
	}); err != nil {
		return false, err
	}
	n := &e.entry
	for _, l := range tx.leases {
		n.mustSync = n.mustSync || l.queue.synced
		l.item.finish(Acked)
	}
	for _, k := range tx.marks {
		n.mustSync = n.mustSync || k.Claim.slot.part.owner.synced
		k.commit()
	}
	for _, d := range tx.drafts {
		n.mustSync = n.mustSync || d.table.synced
		d.apply()
	}
	n.mustSync = n.mustSync || len(moves) > 0 && !e.opts.InMemory && e.opts.Durability == Synced
	applySeek(moves)
	b.store()
	mustSync, err = e.commitEntry(true)
	for _, d := range tx.drafts {
		if mustSync {
			d.table.awaited = e.flusher.head
		}
	}
	return mustSync, err
}

// check makes sure that all but the publishes can still be done.
func (tx *Tx) check() (moves []move, err error) {
	err = tx.e.writable()
	for _, l := range tx.leases {
		err = cmp.Or(err, l.check())
	}
	for _, k := range tx.marks {
		err = cmp.Or(err, k.checkFresh(tx.e))
	}
	for _, k := range tx.firsts {
		err = cmp.Or(err, k.checkFresh(tx.e))
	}
	for _, d := range tx.drafts {
		err = cmp.Or(err, d.table.usable())
	}
	for _, s := range tx.seeks {
		planned, refused := s.group.planSeek(s.topic, s.to)
		moves, err = append(moves, planned...), cmp.Or(err, s.group.usable(), refused)
	}
	return moves, err
}

// checkFresh is check that also refuses a record which is committed already.
func (k Mark) checkFresh(e *Engine) error {
	err := k.check(e)
	if err == nil && k.Offset < k.Claim.slot.committed {
		return errCommitted(k)
	}
	return err
}

func errCommitted(k Mark) error {
	return fmt.Errorf("%w: offset %d of %v is committed already", errs.ErrStale, k.Offset, &k.Claim.slot.part.stream)
}

// open returns why the transaction cannot touch n, if so.
func (tx *Tx) open(n *Entity) error {
	switch {
	case tx.changes == nil:
		return errTxEnded
	case n == nil || n.e != tx.e:
		return fmt.Errorf("%w: a Tx was given something that is nil, or not of its broker", errs.ErrInvalid)
	}
	return nil
}

// Publish adds messages, or on an error none of them.
func (tx *Tx) Publish(to *Entity, msgs []segment.Message) error {
	if err := tx.open(to); err != nil {
		return err
	}
	b := tx.batch
	if len(b.parcels) == 0 {
		b.restamp()
	}
	before := b.extent()
	err := b.add(to, msgs, true)
	if err == nil {
		err = to.view(func() error {
			err := b.plan(before.parcels)
			if errors.Is(err, errs.ErrDuplicate) && (to.synced || to.kind == KindExchange) {
				tx.rests = tx.e.flusher.head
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
		b.parcels, b.data, b.bytes = b.parcels[:before.parcels], b.data[:before.data], before.bytes
	}
	return err
}

// Ack adds an ack.
func (tx *Tx) Ack(l Lease) error {
	if l.queue == nil {
		return errNoLease
	}
	if err := tx.open(l.queue.Entity); err != nil {
		return err
	}
	return tx.e.view(func() error {
		if err := l.check(); err != nil {
			return err
		}
		if tx.hasAcked(l) {
			return errSettled
		}
		tx.addLease(l)
		tx.batch.acked = append(tx.batch.acked, freed{l.queue.Entity, l.item.body})
		return nil
	})
}

// manyLeases is how many a transaction searches one by one, before it makes a set.
const manyLeases = 16

func (tx *Tx) hasAcked(l Lease) bool {
	return tx.acked[l] || slices.Contains(tx.leases[:min(len(tx.leases), manyLeases)], l)
}

func (tx *Tx) addLease(l Lease) {
	if len(tx.leases) == manyLeases {
		tx.acked = map[Lease]bool{}
	}
	if len(tx.leases) >= manyLeases {
		tx.acked[l] = true
	}
	tx.leases = append(tx.leases, l)
}

// CommitOffset adds a commit.
func (tx *Tx) CommitOffset(k Mark) error {
	if tx.changes == nil {
		return errTxEnded
	}
	return tx.e.view(func() error {
		if err := k.checkFresh(tx.e); err != nil {
			return err
		}
		switch i := slices.IndexFunc(tx.marks, func(o Mark) bool { return o.Claim == k.Claim }); {
		case i < 0:
			tx.marks, tx.firsts = append(tx.marks, k), append(tx.firsts, k)
		case tx.marks[i].Offset >= k.Offset:
			return errCommitted(k)
		default:
			tx.marks[i] = k
		}
		return nil
	})
}

// Seek adds a seek, which comes after the transaction's commits.
func (tx *Tx) Seek(n *Entity, topic string, to Start) error {
	if err := tx.open(n); err != nil {
		return err
	}
	return n.view(func() error {
		_, err := n.group.planSeek(topic, to)
		if err == nil {
			tx.seeks = append(tx.seeks, seek{n.group, topic, to})
		}
		return err
	})
}
