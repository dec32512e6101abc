package stream

import (
	"cmp"
	"fmt"
	"time"

	"github.com/millrace/millrace/stream/internal/calendar"
	"github.com/millrace/millrace/stream/internal/state"
)

// Window divides event time. Windows start at multiples of Hop since 1970 began, and
// include their start but not their end.
type Window struct {
	Name  string // identifies the step's state between runs; see [Job]
	Size  time.Duration
	Hop   time.Duration // from Size/1000 up to Size, which is the default: windows that do not overlap
	Grace time.Duration // how long after its end a window takes records; default 5 s; negative: none

	// Location makes windows start and end by the clocks of a time zone, in place of UTC.
	// A Size of 24 hours is then a day from midnight to midnight, though daylight saving
	// makes it 23 hours or 25. Size and Hop must be whole hours.
	Location *time.Location
}

// Windowed is the result for one key in one window or session.
type Windowed[A any] struct {
	Key   string    `json:"key"`
	Start time.Time `json:"start"`
	End   time.Time `json:"end"`
	Value A         `json:"value"`
}

// CountIn is [AggregateIn] that counts values.
func CountIn[T any](s *Stream[T], w Window) *Stream[Windowed[int64]] {
	return aggregateIn("CountIn", s, w, Int64(), func(n int64, _ T) int64 { return n + 1 }, plus)
}

// SumIn is [AggregateIn] that adds up a number from each value.
func SumIn[T any](s *Stream[T], w Window, amount func(T) int64) *Stream[Windowed[int64]] {
	s.job.require(amount != nil, "SumIn was given something that is nil")
	return aggregateIn("SumIn", s, w, Int64(), func(sum int64, v T) int64 { return sum + amount(v) }, plus)
}

func plus(a, b int64) int64 { return a + b }

// AggregateIn folds the values of each key in each window. When a window closes it
// returns one result for each key that had a value, in the order of the keys, and
// removes the window's state. A result's own time is the window's last instant.
//
// Add folds a value into an aggregate, starting from the zero A. That gives one
// aggregate for each batch, and merge combines two of those, the earlier first. The
// result must not depend on where batches end. Both may change their first argument.
//
// Where windows overlap, a value is added once, to the stretch of time between two
// window boundaries that it falls in. A window merges its stretches in order of time.
func AggregateIn[T, A any](s *Stream[T], w Window, codec Codec[A], add func(A, T) A, merge func(A, A) A) *Stream[Windowed[A]] {
	return aggregateIn("AggregateIn", s, w, codec, add, merge)
}

func aggregateIn[T, A any](function string, s *Stream[T], w Window, codec Codec[A], add func(A, T) A, merge func(A, A) A) *Stream[Windowed[A]] {
	w.Hop = cmp.Or(w.Hop, w.Size)
	s.job.require(0 < w.Size && w.Size <= maxSpan, "a Window needs a Size above zero, of ten years at most")
	s.job.require(0 < w.Hop && w.Hop <= w.Size && w.Size/w.Hop <= 1000, "a Window's Hop must be from a thousandth of its Size up to its Size")
	shape := fmt.Sprintf("windows of %v every %v", w.Size, w.Hop)
	if w.Location == time.UTC {
		w.Location = nil
	} else if w.Location != nil {
		s.job.require(w.Size%time.Hour == 0 && w.Hop%time.Hour == 0, "a Window with a Location needs a Size and a Hop of whole hours")
		shape += fmt.Sprintf(" in %+q", w.Location)
	}
	base, results := addStep(s.lineage, stepSpec{name: w.Name, function: function, shape: shape, ownGrace: w.Grace, deferred: true})
	k := &windows[A]{
		step: base, size: int64(w.Size), hop: int64(w.Hop), calendar: calendar.Calendar{Zone: w.Location},
		codec: codec, merge: merge, out: &Stream[Windowed[A]]{lineage: results},
	}
	base.operator = k
	s.then(function, codec.complete() && add != nil && merge != nil, func(at label, v T) error {
		ends := k.windowsOf(at.time.UnixNano())
		if ends.first > ends.last {
			return nil
		}
		aggregate, err := k.partial(ends, at.key)
		if err == nil {
			*aggregate = add(*aggregate, v)
		}
		return err
	})
	return k.out
}

// windowsOf returns the windows that take the current value, of time t. It sets the
// record aside if it has missed any.
func (k *windows[A]) windowsOf(t int64) windowRange {
	local := k.calendar.Local(t)
	ends := windowRange{last: state.FloorTo(local, k.hop) + k.size}
	if ends.first = ends.last; k.hop < k.size {
		ends.first = k.endAfter(local)
	}
	if complete := k.complete(); t < complete {
		if open := k.endAfter(k.calendar.Local(complete)); open > ends.first {
			k.batch.setAside(ReasonLate, fmt.Sprintf("its window that ends at %v is past its grace", k.calendar.Time(min(open-k.hop, ends.last))))
			ends.first = open
		}
	}
	return ends
}

// endAfter returns the first end of a window that is later than a local time.
func (k *windows[A]) endAfter(local int64) int64 {
	return state.FloorTo(local-k.size, k.hop) + k.hop + k.size
}

// closing is how far overlapping windows have been emitted. Their panes outlive them,
// and so cannot tell.
type closing struct {
	end int64  // of the first window that is not wholly emitted
	key []byte // the first that it has left
}

func (k *windows[A]) loadClosing() (closing, error) {
	if k.hop == k.size {
		return closing{end: never}, nil
	}
	data, err := k.batch.Get(k.Prefix + state.ResumeRow)
	if err != nil || data == nil {
		return closing{end: never}, err
	}
	end, key, err := state.CutNumber(data)
	if err == nil && !state.Plausible(end) {
		err = state.ErrMalformed
	}
	return closing{end, key}, err
}

func (k *windows[A]) saveClosing(c closing, panesRemain bool) error {
	if k.hop == k.size {
		return nil
	} else if !panesRemain {
		return k.batch.Delete(k.Prefix + state.ResumeRow)
	}
	return k.batch.Put(k.Prefix+state.ResumeRow, append(state.AppendNumbers(nil, c.end), c.key...))
}

func (k *windows[A]) fire() error {
	c, err := k.loadClosing()
	if err == nil {
		err = k.loadEarliest()
	}
	if err != nil || len(k.open) == 0 {
		k.Due = forever
		return err
	}
	end := k.open[0].last
	for _, p := range k.open {
		if p.last > end+k.size {
			break
		}
		end = min(end, max(p.first, c.end))
	}
	if due := k.calendar.Instant(end); due > k.Due {
		k.Due = due
		return nil
	}
	if end != c.end {
		c = closing{end: end}
	}
	return k.close(c)
}

// close emits the results of a window, until the batch is full. It uses up the panes
// whose last window this is, and reads the others.
func (k *windows[A]) close(c closing) error {
	var m state.Merger
	panes := k.panesOf(c.end)
	for _, p := range panes {
		if ready, err := k.prepare(p, c.end); !ready {
			return err
		}
	}
	if err := k.addPanes(&m, panes, c); err != nil {
		return err
	}
	result, last := Windowed[A]{Start: k.calendar.Time(c.end - k.size), End: k.calendar.Time(c.end)}, timeAt(k.calendar.Instant(c.end)-1)
	next, finished, err := m.Run(k.batch.Full, func(key []byte, parts [][]byte) (err error) {
		result.Key = string(key)
		k.batch.takeResult(k.step, result.Key)
		if result.Value, err = k.fold(result.Key, parts); err != nil {
			return err
		}
		return k.out.emit(label{result.Key, last}, result)
	})
	if err != nil {
		return err
	} else if !finished {
		return k.saveClosing(closing{c.end, next}, true)
	}
	return k.saveClosing(closing{end: c.end + k.hop}, k.dropPanes(c.end) < len(panes))
}

// prepare writes out a pane for a window to read. One that later windows will read too
// is merged into one run first, which may fill the batch before it is ready.
func (k *windows[A]) prepare(p *pane[A], end int64) (ready bool, err error) {
	err = k.writeRun(p)
	for err == nil && p.last > end && p.runs.Len() > 1 {
		if err = p.runs.CompactAll(k.combine); k.batch.Full() {
			return false, err
		}
	}
	return err == nil, err
}

func (k *windows[A]) combine(key []byte, parts [][]byte) ([]byte, error) {
	k.batch.latest = subject{step: k.step, key: string(key)}
	total, err := k.fold(k.batch.latest.key, parts)
	if err != nil {
		return nil, err
	}
	return encode(k.batch, k.codec, total)
}

func (k *windows[A]) fold(key string, parts [][]byte) (total A, err error) {
	for i, part := range parts {
		a, err := decodeState(k.codec, key, part)
		if err != nil {
			return total, err
		}
		if i > 0 {
			a = k.merge(total, a)
		}
		total = a
	}
	return total, nil
}
