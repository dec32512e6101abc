package connect

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/jsonl"
)

// HeldTable is the table where Ingest holds the messages of a [Prefetcher] that the
// destination has no room for. They are acked at the source, and an Ingest of the same name
// moves them on before it reads more.
const HeldTable = "connect.held"

// holding is one Ingest's rows of HeldTable. A row's value is a message as a JSON line, and its
// key is
//
//	"<name>"/<run>/<number>
//
// The run is random, so that two Ingests of one name never overwrite each other's rows.
// The key "<name>" alone has a window: how many messages the next run may take at once.
type holding struct {
	broker    *millrace.Broker
	table     *millrace.Table // nil until a Prefetcher has been read
	name, run string          // the name is quoted
	added     uint64
	empty     bool
}

func findHolding(b *millrace.Broker, name string) (holding, error) {
	table, err := b.Table(HeldTable)
	h := holding{broker: b, table: table, name: strconv.Quote(name), run: rand.Text(), empty: err != nil}
	if errors.Is(err, millrace.ErrNotFound) {
		err = nil
	}
	return h, err
}

// add holds all of msgs, or none.
func (h *holding) add(ctx context.Context, msgs []millrace.Message) error {
	err := h.broker.Update(ctx, func(tx *millrace.Tx) (err error) {
		var line []byte
		for i := 0; i < len(msgs) && err == nil; i++ {
			h.added, line = h.added+1, jsonl.Append(line[:0], msgs[i])
			err = tx.Put(h.table, fmt.Sprintf("%s/%s/%016x", h.name, h.run, h.added), line)
		}
		return err
	})
	h.empty = h.empty && crowded(err)
	return err
}

// oldest returns up to max messages, or about 4 MiB, with their keys.
func (h *holding) oldest(ctx context.Context, max int) (msgs []millrace.Message, keys []string, _ error) {
	size := 0
	for row, err := range h.table.Scan(ctx, millrace.Range{Prefix: h.name + "/"}) {
		if err != nil {
			return nil, nil, err
		}
		m, err := jsonl.Parse(row.Value)
		if err != nil {
			return nil, nil, fmt.Errorf("row %s of table %q is not a message: %w", row.Key, HeldTable, err)
		}
		if msgs, keys, size = append(msgs, m), append(keys, row.Key), size+len(row.Value); len(msgs) == max || size >= 4<<20 {
			break
		}
	}
	h.empty = len(msgs) == 0
	return msgs, keys, nil
}

func (h *holding) remove(keys []string) step {
	return func(tx *millrace.Tx) (err error) {
		for i := 0; i < len(keys) && err == nil; i++ {
			err = tx.Delete(h.table, keys[i])
		}
		return err
	}
}

// leaveWindow stores a window, unless the disk is too full even for that. The next run's probe
// then fails, and it takes nothing.
func (h *holding) leaveWindow(ctx context.Context, n int) error {
	err := h.broker.Update(ctx, func(tx *millrace.Tx) error { return tx.Put(h.table, h.name, []byte(strconv.Itoa(n))) })
	if errors.Is(err, millrace.ErrFull) {
		return nil
	}
	return err
}

// takeWindow removes the window and returns it, or zero if there is none.
func (h *holding) takeWindow(ctx context.Context) (int, error) {
	value, err := h.table.Get(h.name)
	if errors.Is(err, millrace.ErrNotFound) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	n, _ := strconv.Atoi(string(value)) // anything else means no window
	return n, h.broker.Update(ctx, h.remove([]string{h.name}))
}

// probe declares the table, and returns ErrFull if the disk is full or nearly so. Nothing can
// be held then, so each run that took messages would give them back. Only a write tells: it
// makes the broker free what space it can, and meets a disk that others have filled.
func (h *holding) probe(ctx context.Context) (err error) {
	if h.table, err = h.broker.DeclareTable(HeldTable); err != nil {
		return err
	}
	info, err := h.broker.Info()
	if err != nil {
		return err
	}
	const key = "probe"
	size := int64(1 << 20)
	if info.MaxDiskBytes > 0 {
		size = min(size, info.MaxDiskBytes/64)
	}
	err = h.broker.Update(ctx, func(tx *millrace.Tx) error { return tx.Put(h.table, key, make([]byte, size)) })
	if err != nil && !errors.Is(err, millrace.ErrTooLarge) { // which says nothing of the disk
		return err
	}
	return h.broker.Update(ctx, h.remove([]string{key}))
}
