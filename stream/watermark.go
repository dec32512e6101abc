package stream

import (
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/stream/internal/state"
)

// Event times are Unix nanoseconds, kept far enough from the limits of an int64 that
// adding a few durations of up to maxSpan cannot overflow.
const (
	never    = state.Never
	forever  = state.Forever
	maxSpan  = 10 * 366 * 24 * time.Hour
	unusable = "not from the years 1900 to 2115"
)

var (
	firstTime = time.Date(1900, 1, 1, 0, 0, 0, 0, time.UTC)
	endOfTime = time.Date(2116, 1, 1, 0, 0, 0, 0, time.UTC)
)

func usable(t time.Time) bool { return !t.Before(firstTime) && t.Before(endOfTime) }

func timeAt(nanos int64) time.Time { return time.Unix(0, nanos).UTC() }

// clock is the event time of one partition.
type clock struct {
	time  int64     // the furthest progress of its records
	heard time.Time // by the wall clock, when it last gave a record; zero if not in this run
	moved bool      // since it was stored
}

func (c *clock) observe(s *stamp, now time.Time) {
	if s.event == never {
		return
	}
	if c.heard = now; s.progress() > c.time {
		c.time, c.moved = s.progress(), true
	}
}

// quietSince is the wall time since which a partition with no records counts as idle.
func (r *runner) quietSince() time.Time { return r.input.snapshot.Add(-r.config.Idle) }

// slowestClock returns the least clock among the partitions that feed timed steps, are
// not idle, and are chosen. With none it returns forever.
func (r *runner) slowestClock(chosen func(*partition) bool) int64 {
	slowest, since := int64(forever), r.quietSince()
	for _, p := range r.input.partitions {
		if p.source.timed && chosen(p) && (!p.drained() || p.heard.After(since) || r.input.opened.After(since)) {
			slowest = min(slowest, p.time)
		}
	}
	return slowest
}

// watermark returns how far event time has come once every held record has been taken,
// and whether every partition is idle.
func (r *runner) watermark() (t int64, idle bool) {
	if t = r.slowestClock(func(*partition) bool { return true }); t != forever {
		return t, false
	}
	if t = never; r.config.WallClock {
		t = r.quietSince().UnixNano()
	}
	for _, p := range r.input.partitions {
		if p.source.timed {
			t = max(t, p.time)
		}
	}
	return t, true
}

// advance tells the steps the watermark. It never moves one back.
func (r *runner) advance(watermark int64) {
	for _, s := range r.steps {
		s.cutoff = max(s.cutoff, watermark-s.grace)
	}
}

// patience is how long the job may wait for a record before time could move without one.
func (r *runner) patience() time.Duration {
	if len(r.steps) == 0 || r.idle && !r.config.WallClock {
		return 0
	}
	return min(max(r.config.Idle, 10*time.Millisecond), time.Second)
}

func (r *runner) loadClocks() error {
	b := &r.batch
	for _, p := range r.input.partitions {
		p.time, p.moved = never, false
	}
	for row, err := range b.Tx.Scan(b.Table, millrace.Range{Prefix: state.ClockRows}) {
		if err != nil {
			return err
		}
		index, badKey := state.NumberAfter(state.ClockRows, row.Key)
		numbers, badValue := state.ParseNumbers(row.Value)
		if badKey != nil || badValue != nil || len(numbers) != 1 || !state.Plausible(numbers[0]) {
			return state.ErrMalformed
		}
		if p := r.input.byName[partitionName{row.Key[len(state.ClockRows)+state.NumberSize:], int(index)}]; p != nil {
			p.time = numbers[0]
		}
	}
	return nil
}

func (r *runner) saveClocks() error {
	for _, p := range r.input.partitions {
		if p.moved {
			p.moved = false
			if err := r.batch.Put(state.RowKey(state.ClockRows, int64(p.index))+p.topic, state.AppendNumbers(nil, p.time)); err != nil {
				return err
			}
		}
	}
	return nil
}
