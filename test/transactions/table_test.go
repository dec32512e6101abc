package transactions

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

// model is what a table should hold.
type model map[string]string

func (m model) get(key string) string {
	if value, ok := m[key]; ok {
		return value
	}
	return missing
}

func (m model) scan(r millrace.Range) (all []string) {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if strings.HasPrefix(key, r.Prefix) && key >= r.From {
			all = append(all, key+"="+m[key])
		}
	}
	return all
}

// randomKey gives short keys of awkward bytes, the empty one included.
func randomKey(rng *rand.Rand, longest int) string {
	key := make([]byte, rng.IntN(longest+1))
	for i := range key {
		key[i] = "\x00ab\xfe\xff"[rng.IntN(5)]
	}
	return string(key)
}

func randomRange(rng *rand.Rand) millrace.Range {
	return millrace.Range{Prefix: randomKey(rng, 2), From: randomKey(rng, 2)}
}

func randomCall(t *testing.T, rng *rand.Rand, tx *millrace.Tx, table *millrace.Table, m model) {
	switch key, n := randomKey(rng, 6), rng.IntN(1000); {
	case n < 600:
		m[key] = strings.Repeat("v", rng.IntN(40))
		kit.Check(tx.Put(table, key, []byte(m[key])))
	case n < 750:
		delete(m, key)
		kit.Check(tx.Delete(table, key))
	case n < 980:
		kit.WantEqual(t, text(tx.Get(table, key)), m.get(key))
	case n < 999:
		r := randomRange(rng)
		kit.WantBodies(t, listed(tx.Scan(table, r)), m.scan(r)...)
	default:
		clear(m)
		kit.Check(tx.Clear(table))
	}
}

func TestTablesAgreeWithMaps(t *testing.T) {
	abandoned := errors.New("abandoned")
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			opts := millrace.Options{InMemory: seed == 0}
			rng, m := rand.New(rand.NewPCG(seed, 0)), newMachine(t, seed, opts)
			b := m.Open()
			defer func() { kit.Check(b.Close()) }()
			models := map[string]model{"a": {}, "aa": {}}
			for range 150 {
				name := "aa"[rng.IntN(2):]
				table, draft := kit.Must(b.DeclareTable(name)), maps.Clone(models[name])
				err := b.Update(t.Context(), func(tx *millrace.Tx) error {
					for range rng.IntN(120) {
						randomCall(t, rng, tx, table, draft)
					}
					if rng.IntN(5) == 0 {
						return abandoned
					}
					return nil
				})
				if !errors.Is(err, abandoned) {
					kit.Check(err)
					models[name] = draft
				}
				if rng.IntN(15) == 0 && !opts.InMemory {
					m.Stop((*faultfs.FS).PowerLoss)
					b = m.Open()
				}
				table, key := kit.Must(b.Table(name)), randomKey(rng, 3)
				kit.WantEqual(t, text(table.Get(key)), models[name].get(key))
				for _, r := range []millrace.Range{{}, randomRange(rng)} {
					kit.WantBodies(t, listed(table.Scan(t.Context(), r)), models[name].scan(r)...)
				}
			}
		})
	}
}

func fill(b *millrace.Broker, table *millrace.Table, from, to, size int) {
	kit.Check(b.Update(context.Background(), func(tx *millrace.Tx) error {
		for i := from; i < to; i++ {
			kit.Check(tx.Put(table, fmt.Sprintf("%06d", i), make([]byte, size)))
		}
		return nil
	}))
}

func TestAScanMayChangeItsTable(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		table := kit.Must(b.DeclareTable("table"))
		fill(b, table, 0, 1000, 0)
		kit.Check(b.Update(t.Context(), func(tx *millrace.Tx) error {
			next := 0
			for row, err := range tx.Scan(table, millrace.Range{}) {
				kit.Check(err)
				kit.WantEqual(t, row.Key, fmt.Sprintf("%06d", next))
				kit.Check(tx.Put(table, row.Key+"+", nil))
				kit.Check(tx.Delete(table, fmt.Sprintf("%06d", next+1)))
				next += 2
			}
			kit.WantEqual(t, next, 1000)
			met := 0
			for _, err := range tx.Scan(table, millrace.Range{}) {
				kit.Check(err)
				met++
				kit.Check(tx.Clear(table))
			}
			kit.WantEqual(t, met, 1)
			return nil
		}))
	})
}

func TestTransactionsGoOnDuringATableScanWhichHonoursItsContext(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		table := kit.Must(b.DeclareTable("table"))
		fill(b, table, 0, 1000, 0)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var last error
		for _, last = range table.Scan(ctx, millrace.Range{}) {
			kit.Check(put(b, table, "", "meanwhile"))
			cancel()
		}
		kit.WantErr(t, last, context.Canceled)
	})
}

func TestATableMayBeFarLargerThanMemory(t *testing.T) {
	const rows, size, memory = 20_000, 1 << 10, 1 << 20
	dir, opts := t.TempDir(), &millrace.Options{MaxMemoryBytes: memory, Durability: millrace.Written}
	b := kit.Open(t, dir, opts)
	table := kit.Must(b.DeclareTable("table"))
	for i := 0; i < rows; i += 100 {
		fill(b, table, i, i+100, size)
		if used := kit.Must(b.Info()).MemoryBytes; used > 2*memory {
			t.Fatalf("%d bytes are in memory after %d rows", used, i)
		}
	}
	kit.Check(b.Close())
	table = kit.Must(kit.Open(t, dir, opts).Table("table"))
	met := 0
	for row, err := range table.Scan(t.Context(), millrace.Range{}) {
		kit.Check(err)
		met += len(row.Value)
	}
	kit.WantEqual(t, met, rows*size)
}
