package millrace

import (
	"cmp"
	"context"
	"iter"
	"time"
)

// Threshold is a level to be told of, as a fraction of a limit.
type Threshold struct {
	High float64 // default 0.95
	Low  float64 // what it must fall back to; default nine tenths of High
}

// Crossing says that a level has reached High, or fallen back to Low.
type Crossing struct {
	Above bool
	Fill  float64
}

// Watch yields a Crossing each time the queue fills to a threshold of its MaxLength or
// MaxBytes, and each time it falls back. It begins with one if the queue is that full
// already. It looks ten times a second while the broker is busy, and ends with an
// error, such as ctx's.
func (q *Queue) Watch(ctx context.Context, t Threshold) iter.Seq2[Crossing, error] {
	return q.broker.watch(ctx, t, func() (float64, error) {
		c, err := q.Config()
		if err == nil && c.MaxLength == 0 && c.MaxBytes == 0 {
			return 0, invalid("Watch needs a queue with a MaxLength or MaxBytes")
		}
		s, err := q.Stats()
		return max(fraction(s.Ready+s.Delayed+s.InFlight, c.MaxLength), fraction(s.Bytes, c.MaxBytes)), err
	})
}

// WatchDisk is [Queue.Watch] for the DiskFill of [BrokerInfo].
func (b *Broker) WatchDisk(ctx context.Context, t Threshold) iter.Seq2[Crossing, error] {
	return b.watch(ctx, t, func() (float64, error) {
		info, err := b.Info()
		if err == nil && info.MaxDiskBytes == 0 {
			err = invalid("WatchDisk needs Options.MaxDiskBytes")
		}
		return info.DiskFill, err
	})
}

func (b *Broker) watch(ctx context.Context, t Threshold, measure func() (float64, error)) iter.Seq2[Crossing, error] {
	high := cmp.Or(t.High, 0.95)
	low := cmp.Or(t.Low, 0.9*high)
	return func(yield func(Crossing, error) bool) {
		var err error
		if !(0 < low && low < high && high <= 1) { // this form refuses NaN too
			err = invalid("a Threshold needs 0 < Low < High <= 1")
		}
		for above, version := false, int64(-1); err == nil; {
			var fill float64
			if version, err = b.engine.Core().AwaitChange(ctx, version); err == nil {
				fill, err = measure()
			}
			if err != nil {
				break
			}
			if above && fill <= low || !above && fill >= high {
				above = !above
				if !yield(Crossing{above, fill}, nil) {
					return
				}
			}
			select {
			case <-time.After(100 * time.Millisecond):
			case <-b.Done():
			case <-ctx.Done():
				err = ctx.Err()
			}
		}
		yield(Crossing{}, err)
	}
}
