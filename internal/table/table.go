// Package table reads a table's rows, and gathers a transaction's changes to them. It
// touches only the row keys of a table's key space.
package table

import (
	"context"
	"fmt"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/store"
)

// Table is an ordered map of keys to values. Its methods take the lock.
type Table struct{ *core.Entity }

// RowKey is where a row is in the store.
func RowKey(space uint64, key string) string { return keys.In(space, keys.Row).Tail(key) }

// missingKey is an ErrNotFound that costs little until someone reads it.
type missingKey struct {
	table Table
	key   string
}

func (m *missingKey) Error() string {
	return fmt.Sprintf("%v: %v has no key %.300q", errs.ErrNotFound, m.table, m.key)
}

func (*missingKey) Unwrap() error { return errs.ErrNotFound }

// get returns a copy of a row, and reads the store without the lock. It also returns the
// journal position that must be flushed for the answer to be durable.
func (t Table) get(key string) (value []byte, required int64, err error) {
	for c := t.Core(); ; {
		var space uint64
		var full string
		var found, known bool
		if err := t.View(func() error {
			space, full, required = t.Space(), RowKey(t.Space(), key), t.Required()
			value, found, known = c.UnstoredKey(full)
			return nil
		}); err != nil {
			return nil, 0, err
		}
		if !known {
			if value, found, err = c.StoredKeys().Get(full); err != nil {
				return nil, 0, fmt.Errorf("millrace: cannot read %v: %w", t, core.Classify(err))
			}
		}
		if found {
			return append([]byte{}, value...), required, nil
		}
		cleared := false // between the two looks
		if !known {
			err = t.View(func() error {
				cleared = t.Space() != space
				return nil
			})
		}
		if err != nil {
			return nil, 0, err
		} else if !cleared {
			return nil, required, &missingKey{t, key}
		}
	}
}

func (t Table) awaitFlush(ctx context.Context, required int64) error {
	if required == 0 {
		return nil
	}
	t.Core().Lock()
	return t.Core().UnlockAndWait(ctx, required)
}

// Get returns a row, once the last write to the table is durable.
func (t Table) Get(key string) ([]byte, error) {
	value, required, err := t.get(key)
	if err := t.awaitFlush(context.Background(), required); err != nil {
		return nil, err
	}
	return value, err
}

// page returns the next few rows with a prefix from a key on, and the key at which the
// next page begins.
func (t Table) page(prefix, from string) (rows []store.Row, next string, required int64, err error) {
	err = t.View(func() error {
		end := keys.Key(RowKey(t.Space(), prefix)).End()
		rows, next, err = store.Page(t.Core().Keys(), RowKey(t.Space(), max(from, prefix)), end, core.StepsAtOnce)
		required = t.Required()
		return core.Classify(err)
	})
	if len(rows) == 0 {
		return nil, from, required, err
	}
	for i := range rows {
		rows[i].Key = rows[i].Key[keys.SpaceSize:]
	}
	return rows, next[keys.SpaceSize:], required, err
}

// Scan yields the rows with a prefix in order, from a key on.
func (t Table) Scan(ctx context.Context, prefix, from string, yield func(key string, value []byte) bool) error {
	for ctx.Err() == nil {
		rows, next, required, err := t.page(prefix, from)
		if err == nil {
			err = t.awaitFlush(ctx, required)
		}
		if err != nil || len(rows) == 0 {
			return err
		}
		for _, r := range rows {
			if !yield(r.Key, r.Value) {
				return nil
			}
		}
		from = next
	}
	return ctx.Err()
}
