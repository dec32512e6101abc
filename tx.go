package millrace

import (
	"context"
	"iter"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/table"
)

// Update runs fn once, one transaction at a time, and applies all that it did or, on
// an error, a panic or a crash, none. A panic goes on to the caller. Concurrent Updates
// share flushes, and a slow one holds up no plain publish.
//
// Fn sees its own writes to tables, and writes only through tx. It must not call
// Update, which would wait for it, and log that. What tx accepted is checked again at the end, so
// Update too can return [ErrStale], [ErrDuplicate], [ErrConflict] or [ErrFull].
func (b *Broker) Update(ctx context.Context, fn func(*Tx) error) error {
	if fn == nil {
		return invalid("the function is nil")
	}
	tx := new(Tx)
	tx.tx.Refusal = b.refusal()
	return b.engine.Update(ctx, &tx.tx, func() error { return fn(tx) })
}

// Tx is a transaction, for one goroutine, until its function returns. A method that
// returns an error has added nothing, and the transaction can go on.
type Tx struct{ tx engine.Tx }

// Publish adds messages. It never waits for room, and a repeated ID is [ErrDuplicate].
func (tx *Tx) Publish(to Destination, msgs ...Message) error {
	n, err := entityOf(to)
	if err != nil {
		return err
	}
	return tx.tx.Publish(n, storedAll(msgs))
}

// Ack acks a delivery. It counts as the handler settling d.
func (tx *Tx) Ack(d *Delivery) error {
	if d == nil {
		return invalid("the delivery is nil")
	}
	return tx.tx.Ack(d.lease)
}

// CommitOffset moves the group that delivered r past it. It is [ErrStale] if r is
// already committed or was delivered before a Seek or a move of its partition, and
// [ErrInvalid] if no group delivered it.
func (tx *Tx) CommitOffset(r Record) error { return tx.tx.CommitOffset(r.receipt()) }

// Seek moves a group, as [ConsumerGroup.Seek] does. With Clear, it rebuilds a projection.
func (tx *Tx) Seek(g *ConsumerGroup, to Start) error {
	if g == nil {
		return invalid("the group is nil")
	}
	return tx.tx.Seek(g.entity, "", to.at)
}

// Expect makes the transaction depend on a key's newest record being at last, as [Topic.AppendIf]
// does. Otherwise it, or Update, returns [ErrConflict]. The transaction's own publishes do not count.
func (tx *Tx) Expect(t *Topic, key string, last Position) error {
	if t == nil {
		return invalid("the topic is nil")
	}
	return tx.tx.Expect(t.entity, key, spec.Position(last))
}

// Get returns the value of a key, or [ErrNotFound].
func (tx *Tx) Get(t *Table, key string) ([]byte, error) { return tx.tx.Get(t.table(), key) }

// Put sets the value of a key. A key takes up to 64 KiB.
func (tx *Tx) Put(t *Table, key string, value []byte) error {
	return tx.tx.Put(t.table(), key, append([]byte{}, value...))
}

// Delete removes a key, if it is there.
func (tx *Tx) Delete(t *Table, key string) error { return tx.tx.Put(t.table(), key, nil) }

// Clear removes every key, at a cost that does not depend on how many there are.
func (tx *Tx) Clear(t *Table) error { return tx.tx.Clear(t.table()) }

// Scan yields the rows in a range, in the order of their keys. The loop may change the
// table, but does not meet the keys that it adds. An error ends it.
func (tx *Tx) Scan(t *Table, r Range) iter.Seq2[Row, error] {
	return rows(func(visit func(string, []byte) bool) error { return tx.tx.Scan(t.table(), table.Range(r), visit) })
}
