package engine

import (
	"cmp"
	"fmt"
	"log/slog"
	"math/bits"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/host"
)

// Durability numbers the levels as the root package does.
type Durability uint8

// The levels. Zero inherits.
const (
	Synced Durability = iota + 1
	Written
)

// Options are those of millrace.Options, which documents them.
type Options struct {
	Durability      Durability
	InMemory        bool
	ReadOnly        bool
	MaxDiskBytes    int64
	MaxMemoryBytes  int64
	MaxMessageBytes int
	MaxBatchBytes   int
	Logger          *slog.Logger
}

// The limits that no option changes.
const (
	maxNameBytes    = 255
	maxPatternBytes = 4 << 10  // a routing key, a binding's key or a filter's pattern
	maxKeyBytes     = 64 << 10 // a message's key or ID, or a table's key
	maxHeaders      = 1024
	maxPartitions   = 10_000
	maxBatchBytes   = 256 << 20
	minDiskBytes    = 8 << 20
	minMemoryBytes  = 1 << 20
)

func (o *Options) complete() error {
	switch {
	case o.Durability > Written:
		return fmt.Errorf("%w: Durability is %d; use Synced or Written", errs.ErrInvalid, o.Durability)
	case o.MaxDiskBytes != 0 && o.MaxDiskBytes < minDiskBytes:
		return fmt.Errorf("%w: MaxDiskBytes is %d; the least that works is %d", errs.ErrInvalid, o.MaxDiskBytes, minDiskBytes)
	case o.MaxMemoryBytes != 0 && o.MaxMemoryBytes < minMemoryBytes:
		return fmt.Errorf("%w: MaxMemoryBytes is %d; the least that works is %d", errs.ErrInvalid, o.MaxMemoryBytes, minMemoryBytes)
	case min(o.MaxMessageBytes, o.MaxBatchBytes) < 0 || max(o.MaxMessageBytes, o.MaxBatchBytes) > maxBatchBytes:
		return fmt.Errorf("%w: MaxMessageBytes and MaxBatchBytes must lie between 0 and %d", errs.ErrInvalid, maxBatchBytes)
	}
	o.Durability = cmp.Or(o.Durability, Synced)
	o.MaxMemoryBytes = cmp.Or(o.MaxMemoryBytes, 64<<20)
	o.MaxMessageBytes = cmp.Or(o.MaxMessageBytes, 16<<20)
	o.MaxBatchBytes = cmp.Or(o.MaxBatchBytes, max(64<<20, o.MaxMessageBytes))
	o.Logger = cmp.Or(o.Logger, slog.Default())
	return nil
}

// sizes is how the memory and the disk are shared out.
type sizes struct {
	checkpoint int64 // this much in memory or in the journal starts one; at twice this, publishers wait
	ring       int64
	block      int64
	segment    int64
	store      int64 // Pebble's cache; with cgo it is C memory, and glibc may keep as much for each thread
	blocks     int64 // blocks that queues have read; beyond it the oldest is let go
	lines      int64 // messages waiting for their key; beyond it they go to the store
	filters    int64 // dedup filters; beyond it look-ups read the store
	compaction int64 // the keys of one pass; beyond it there are more passes
}

func shareOut(o Options, h host.Host) sizes {
	memory := min(o.MaxMemoryBytes, 1<<40)
	s := sizes{
		checkpoint: min(memory*3/16, 64<<20), block: 64 << 10, segment: 32 << 20,
		store: memory / 16, blocks: memory / 8, lines: memory / 16, filters: memory * 9 / 32, compaction: memory * 3 / 16,
	}
	if o.InMemory {
		s.checkpoint, s.segment = min(s.checkpoint, 2<<20), 2<<20
	}
	if o.MaxDiskBytes > 0 {
		s.checkpoint, s.segment = min(s.checkpoint, o.MaxDiskBytes/64), min(s.segment, o.MaxDiskBytes/32)
		s.lines = min(s.lines, s.checkpoint)
	}
	s.checkpoint = cmp.Or(h.CheckpointBytes, s.checkpoint)
	s.block = cmp.Or(h.BlockBytes, s.block)
	s.segment = cmp.Or(h.SegmentBytes, s.segment)
	s.ring = min(max(int64(1)<<bits.Len64(uint64(s.checkpoint/8)), 16<<10), 2<<20)
	if o.InMemory {
		s.ring = 64 << 10
	}
	return s
}
