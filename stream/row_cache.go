package stream

import (
	"errors"
	"fmt"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/stream/internal/state"
)

// rowCache holds the rows of a table that a batch has touched, so that each is decoded
// once and encoded once, however many values change it.
type rowCache[V any] struct {
	batch *batch
	codec Codec[V]
	cells map[string]*cell[V]
}

type cell[V any] struct {
	value          V
	found, changed bool
}

func newRowCache[V any](b *batch, codec Codec[V]) rowCache[V] {
	return rowCache[V]{batch: b, codec: codec, cells: map[string]*cell[V]{}}
}

func (r *rowCache[V]) get(table *millrace.Table, key string) (*cell[V], error) {
	if c := r.cells[key]; c != nil {
		return c, nil
	}
	c := new(cell[V])
	data, err := r.batch.Tx.Get(table, key)
	if c.found = err == nil; c.found {
		c.value, err = decodeState(r.codec, key, data)
	} else if errors.Is(err, millrace.ErrNotFound) {
		err = nil
	}
	if err != nil {
		return nil, fmt.Errorf("table %q: %w", table.Name(), err)
	}
	r.batch.Bytes += len(data)
	r.set(key, c)
	return c, nil
}

func (r *rowCache[V]) set(key string, c *cell[V]) {
	r.cells[key] = c
	r.batch.Bytes += state.CellBytes + len(key)
}

func (r *rowCache[V]) flush(table *millrace.Table) error {
	b := r.batch
	for key, c := range r.cells {
		var data []byte
		var err error
		if c.changed && !c.found {
			err = b.Tx.Delete(table, key)
		} else if c.changed {
			if data, err = encode(b, r.codec, c.value); err == nil {
				err = b.Tx.Put(table, key, data)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *rowCache[V]) forget() { clear(r.cells) }
