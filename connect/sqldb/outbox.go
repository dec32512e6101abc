package sqldb

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/connect/internal/pause"
	"github.com/millrace/millrace/internal/jsonl"
)

// Outbox is a table of messages that are published if, and only if, the transaction that
// added them commits. As a source it takes whatever rows have been committed, oldest first,
// and deletes them once they are stored. An outbox is for one Ingest.
//
// It is exactly once, through any crash, provided that the database's commits are durable.
// It misses no row when transactions commit out of order, and an open transaction holds up
// no other's rows. A row that is not a message is dead-lettered.
type Outbox struct {
	Table
	Poll time.Duration // between looks at an empty table; default 200 ms
}

// Create makes the table, unless it exists. Its column "message" holds a JSON object such
// as {"key":"order-7","body":"paid"}, so a trigger or another language can add rows too.
func (o Outbox) Create(ctx context.Context) error {
	if err := o.check(); err != nil {
		return err
	}
	columns := "id INTEGER PRIMARY KEY, nonce INTEGER NOT NULL DEFAULT (random())"
	if o.Dialect == PostgreSQL {
		columns = "id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, nonce bigint NOT NULL DEFAULT random() * 2 ^ 52"
	}
	_, err := o.DB.ExecContext(ctx, fmt.Sprintf("CREATE TABLE IF NOT EXISTS %s (%s, message text NOT NULL)", o.quoted(), columns))
	return err
}

// Add adds messages, with all of their fields, as part of tx.
func (o Outbox) Add(ctx context.Context, tx *sql.Tx, msgs ...millrace.Message) error {
	if err := o.check(); err != nil {
		return err
	}
	if tx == nil {
		return invalid("the transaction is nil")
	}
	for chunk := range slices.Chunk(msgs, rowsPerInsert(1)) {
		lines := make([]any, len(chunk))
		for i, m := range chunk {
			lines[i] = string(bytes.TrimSpace(jsonl.Append(nil, m)))
		}
		if _, err := tx.ExecContext(ctx, o.insert([]string{"message"}, len(chunk)), lines...); err != nil {
			return err
		}
	}
	return nil
}

// taken is an outbox's position: the rows of the last batch stored, which may not have been
// deleted yet. IDs come again once a table is emptied or made anew, so the random nonces
// are what keeps an old position from deleting new rows.
type taken struct{ IDs, Nonces []int64 }

// Open implements [connect.Source].
func (o Outbox) Open(ctx context.Context, position []byte) (connect.Reader, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	if o.Poll = cmp.Or(o.Poll, defaultPoll); o.Poll < 0 {
		return nil, invalid("Poll is negative")
	}
	r := &draining{Outbox: o, deleted: make(chan struct{}, 1)}
	var last taken
	if position != nil && jsonl.Unmarshal(position, &last) != nil {
		return nil, errForeignPosition
	}
	return r, r.delete(ctx, last)
}

type draining struct {
	Outbox
	deleted chan struct{} // holds a token when no row that has been read is left in the table
}

func (r *draining) delete(ctx context.Context, rows taken) error {
	if len(rows.IDs) > 0 {
		decimal := func(n int64) string { return strconv.FormatInt(n, 10) }
		statement := fmt.Sprintf("DELETE FROM %s WHERE id IN (%s) AND nonce IN (%s)", r.quoted(), list(rows.IDs, decimal), list(rows.Nonces, decimal))
		if _, err := r.DB.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	r.deleted <- struct{}{}
	return nil
}

func (r *draining) Read(ctx context.Context, max int) (connect.Batch, error) {
	select {
	case <-r.deleted:
	case <-ctx.Done():
		return connect.Batch{}, ctx.Err()
	}
	for {
		batch, rows, err := r.take(ctx, max)
		if err == nil && len(rows.IDs) > 0 {
			batch.Ack = func(ctx context.Context) error { return r.delete(ctx, rows) }
			batch.Position, err = json.Marshal(rows)
			return batch, err
		}
		if err == nil {
			err = pause.For(ctx, r.Poll)
		}
		if err != nil {
			return connect.Batch{}, err
		}
	}
}

func (r *draining) take(ctx context.Context, max int) (batch connect.Batch, rows taken, err error) {
	var size int
	query := fmt.Sprintf("SELECT id, nonce, message FROM %s ORDER BY id LIMIT %d", r.quoted(), max)
	err = r.each(ctx, query, nil, func(row *sql.Rows) (bool, error) {
		var id, nonce int64
		var line []byte
		if err := row.Scan(&id, &nonce, &line); err != nil {
			return false, err
		}
		if m, err := jsonl.Parse(line); err != nil {
			batch.Rejected = append(batch.Rejected, connect.Rejected{
				Message: millrace.Message{Body: line},
				Err:     fmt.Errorf("row %d of %s is not a message: %w", id, r.quoted(), err),
			})
		} else {
			batch.Messages = append(batch.Messages, m)
		}
		rows.IDs, rows.Nonces, size = append(rows.IDs, id), append(rows.Nonces, nonce), size+len(line)
		return size < maxBatchBytes, nil
	})
	return batch, rows, err
}

func (r *draining) Close() error { return nil }
