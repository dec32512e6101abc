package spec

import (
	"cmp"
	"fmt"
	"log/slog"
	"time"

	"github.com/millrace/millrace/internal/errs"
)

// Durability is what a change has survived when its call returns, numbered as in the
// root package.
type Durability uint8

// The levels. Zero inherits the broker's.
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
	LockWait        time.Duration
	Logger          *slog.Logger
}

// The limits that no option changes.
const (
	MaxPatternBytes = 4 << 10  // a routing key, a binding's key or a filter's pattern
	MaxKeyBytes     = 64 << 10 // a message's key or ID, or a table's key
	MaxTenantBytes  = 255
	MaxHeaders      = 1024
	MaxPartitions   = 10_000

	maxNameBytes   = 255
	maxBatchBytes  = 256 << 20
	minDiskBytes   = 8 << 20
	minMemoryBytes = 1 << 20
)

// Complete checks the options, and fills in the defaults.
func (o *Options) Complete() error {
	switch {
	case o.Durability > Written:
		return fmt.Errorf("%w: Durability is %d; use Synced or Written", errs.ErrInvalid, o.Durability)
	case o.LockWait < 0:
		return fmt.Errorf("%w: LockWait is negative", errs.ErrInvalid)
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

// Want says what one call of a consumer asks a queue or a group for.
type Want struct {
	Count   int
	Bytes   int  // stop once the bodies reach this; zero for a bound that suits memory
	NoWait  bool // return ErrEmpty in place of waiting
	Handled bool // the messages are for a handler, whose lease never runs out
	Ahead   bool // the consumer is still at work on earlier ones

	Shared   bool // other workers take from the same place, so no order holds among them
	Forgiven bool // a crash while they are in flight spends no attempt
	Limited  bool // they wait for a rate limiter: a queue only shows them, and a group awaits Begin
}

// OnePlain reports whether w asks for one message and nothing special, as a prefetch window gives.
func (w *Want) OnePlain() bool {
	return w.Count == 1 && !w.Ahead && !w.Forgiven && !w.Limited
}

// MaxBytes is Bytes, or its default.
func (w *Want) MaxBytes() int {
	if w.Bytes == 0 {
		return 8 << 20
	}
	return w.Bytes
}
