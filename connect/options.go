package connect

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"runtime/debug"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect/internal/pause"
	"github.com/millrace/millrace/internal/retry"
)

// Options say how a connector is run. A zero field means the default stated.
type Options struct {
	MaxCount int // messages in a batch; default 4,096

	// These concern a Sink alone.
	MaxBytes int           // of bodies in a batch, and the last may pass it; default 4 MiB
	MaxWait  time.Duration // for a batch to fill; default 0: take only what is ready
	Timeout  time.Duration // cancels one Send, which is then tried again; default none

	// Workers is how many Sends run at once; default 1, which keeps the order of the
	// whole queue. With more, order within a key holds for a group, and for a queue
	// that has OrderByKey.
	Workers int

	MinBackoff, MaxBackoff time.Duration // between tries; default 100 ms and 10 s
	Grace                  time.Duration // for the batch in hand to finish once ctx ends; default 5 s

	Logger *slog.Logger // told of each failure, stalled Send and dead letter; default slog.Default()
}

func (o *Options) complete(name string) error {
	if min(o.MaxCount, o.MaxBytes, o.Workers) < 0 || min(o.MaxWait, o.Timeout, o.MinBackoff, o.MaxBackoff, o.Grace) < 0 {
		return invalid("no option of a connector may be negative")
	}
	o.MaxCount, o.Grace = cmp.Or(o.MaxCount, 4096), cmp.Or(o.Grace, 5*time.Second)
	o.MaxBackoff = cmp.Or(o.MaxBackoff, max(10*time.Second, o.MinBackoff))
	o.MinBackoff = cmp.Or(o.MinBackoff, min(100*time.Millisecond, o.MaxBackoff))
	if o.MinBackoff > o.MaxBackoff {
		return invalid("MinBackoff %v is above MaxBackoff %v", o.MinBackoff, o.MaxBackoff)
	}
	o.Logger = cmp.Or(o.Logger, slog.Default()).With("connector", name)
	return nil
}

// backOff reports a failure, counted from 1, and waits. It is false if ctx ended.
func (o *Options) backOff(ctx context.Context, failures int, err error) bool {
	if ctx.Err() != nil {
		return false
	}
	wait := retry.Policy{MinBackoff: o.MinBackoff, MaxBackoff: o.MaxBackoff}.Wait(failures, retry.Read(err))
	o.Logger.Warn("millrace connector failed, and will try again", "error", err, "failures", failures, "wait", wait)
	return pause.For(ctx, wait) == nil
}

func (o *Options) logDead(count int, first error) {
	if count > 0 {
		o.Logger.Warn("millrace connector dead-lettered messages", "count", count, "error", first)
	}
}

// lingering returns a context that ends Grace after ctx does.
func (o *Options) lingering(ctx context.Context) (context.Context, context.CancelFunc) {
	late, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = pause.For(late, o.Grace)
		cancel()
	})
	return late, func() {
		stop()
		cancel()
	}
}

// guarded runs a connector's code, and makes a fatal error of a panic.
func guarded(fn func() error) (err error) {
	defer func() {
		if v := recover(); v != nil {
			err = Fatal(fmt.Errorf("connector panicked: %v\n%s", v, debug.Stack()))
		}
	}()
	return fn()
}

// deadLetter returns m with its cause, and with nothing that would hide or expire it.
func deadLetter(m millrace.Message, cause error) millrace.Message {
	headers := make(map[string]string, len(m.Headers)+1)
	maps.Copy(headers, m.Headers)
	headers[ErrorHeader] = retry.Read(cause).Cause
	m.Headers, m.TTL, m.DeliverAt = headers, 0, time.Time{}
	return m
}
