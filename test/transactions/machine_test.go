package transactions

import (
	"context"
	"errors"
	"iter"
	"testing"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

// newMachine returns a machine on which checkpoints come often, with no broker yet.
func newMachine(t *testing.T, seed uint64, opts millrace.Options) *kit.Machine {
	m := kit.NewMachine(t, host.Host{CheckpointBytes: 16 << 10, BlockBytes: 1 << 10, SegmentBytes: 8 << 10}, opts)
	m.Disk = faultfs.New(seed)
	return m
}

func put(b *millrace.Broker, table *millrace.Table, key, value string) error {
	return b.Update(context.Background(), func(tx *millrace.Tx) error { return tx.Put(table, key, []byte(value)) })
}

const missing = "(missing)"

// text takes the results of a Get.
func text(value []byte, err error) string {
	if errors.Is(err, millrace.ErrNotFound) {
		return missing
	}
	kit.Check(err)
	return string(value)
}

// listed returns "key=value" for each row.
func listed(rows iter.Seq2[millrace.Row, error]) (all []string) {
	for row, err := range rows {
		kit.Check(err)
		all = append(all, row.Key+"="+string(row.Value))
	}
	return all
}

func scanError(rows iter.Seq2[millrace.Row, error]) (last error) {
	for _, err := range rows {
		last = err
	}
	return last
}
