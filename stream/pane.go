package stream

import (
	"cmp"
	"slices"
	"strings"

	"github.com/millrace/millrace/stream/internal/calendar"
	"github.com/millrace/millrace/stream/internal/state"
)

// windows is the operator of AggregateIn. It keeps values in panes, and reads no key's
// aggregate before a window closes.
type windows[A any] struct {
	*step
	calendar  calendar.Calendar
	size, hop int64
	codec     Codec[A]
	merge     func(A, A) A
	out       *Stream[Windowed[A]]

	panes  map[windowRange]*pane[A] // all that this batch has touched
	open   []*pane[A]               // those of them that are not used up, in order
	stored state.RowCursor          // over the panes in the table
	recent *pane[A]                 // the one that took the last value
	spare  partials[A]              // empty, for the next pane that takes a value

	crowded   []windowRange     // panes whose runs want merging; only a hint
	summaries map[int64]summary // by the start of their blocks
}

// windowRange is the ends of consecutive windows, in local time.
type windowRange struct{ first, last int64 }

func (r windowRange) compare(other windowRange) int {
	return cmp.Or(cmp.Compare(r.last, other.last), cmp.Compare(r.first, other.first))
}

// pane holds the values that count in the same windows. Those are the values between two
// window boundaries, less any that came too late for some of the windows.
type pane[A any] struct {
	windowRange
	runs state.SortedRuns
	partials[A]
}

// partials is what a batch has folded for each key of a pane.
type partials[A any] struct {
	index  map[string]int
	values []partial[A]
}

type partial[A any] struct {
	key   string
	value A
}

func (k *windows[A]) paneKey(r windowRange) string {
	if r.first == r.last {
		return state.RowKey(k.Prefix+state.DueRows, r.last)
	}
	return state.RowKey(k.Prefix+state.DueRows, r.last, r.first)
}

// parsePaneKey reverses paneKey.
func (k *windows[A]) parsePaneKey(key string) (r windowRange, err error) {
	prefix := k.Prefix + state.DueRows
	r.last, err = state.NumberAfter(prefix, key)
	if r.first = r.last; err == nil && len(key) > len(prefix)+state.NumberSize {
		r.first, err = state.NumberAfter(key[:len(prefix)+state.NumberSize], key)
	}
	if err != nil || !state.Plausible(r.last) || r.first > r.last || r.first < r.last-k.size {
		return r, state.ErrMalformed
	}
	return r, nil
}

// partial returns where the batch folds the values of a key, in a pane.
func (k *windows[A]) partial(r windowRange, key string) (*A, error) {
	p := k.recent
	if p == nil || p.windowRange != r {
		var err error
		if p, err = k.pane(r); err != nil {
			return nil, err
		}
		k.recent = p
	}
	if p.index == nil {
		if p.partials, k.spare = k.spare, (partials[A]{}); p.index == nil {
			p.index = map[string]int{}
		}
		k.Due = min(k.Due, k.calendar.Instant(r.first))
	}
	i, ok := p.index[key]
	if !ok {
		i, p.values = len(p.values), append(p.values, partial[A]{key: key})
		p.index[key] = i
		k.batch.Bytes += state.CellBytes + len(key)
	}
	return &p.values[i].value, nil
}

func (k *windows[A]) pane(r windowRange) (*pane[A], error) {
	if p := k.panes[r]; p != nil {
		return p, nil
	}
	data, err := k.batch.Get(k.paneKey(r))
	if err != nil {
		return nil, err
	}
	return k.addPane(r, data)
}

// addPane caches a pane, given its row or nil.
func (k *windows[A]) addPane(r windowRange, row []byte) (*pane[A], error) {
	p := &pane[A]{windowRange: r}
	if err := p.runs.Load(&k.Scope, row); err != nil {
		return nil, err
	}
	i, _ := slices.BinarySearchFunc(k.open, r, (*pane[A]).compare)
	k.panes[r], k.open = p, slices.Insert(k.open, i, p)
	return p, nil
}

// loadEarliest caches every pane of the earliest window that has any.
func (k *windows[A]) loadEarliest() error {
	for {
		row, err := k.stored.Peek(&k.Scope, state.DueRows, k.calendar.EarliestLocal(k.DueStored))
		if row == nil {
			return err
		}
		r, err := k.parsePaneKey(row.Key)
		if err != nil || len(k.open) > 0 && r.last >= k.open[0].last+k.size {
			return err
		}
		if k.panes[r] == nil {
			if _, err := k.addPane(r, row.Value); err != nil {
				return err
			}
		}
		k.stored.Pop()
	}
}

// panesOf returns the panes of the earliest window, oldest first.
func (k *windows[A]) panesOf(end int64) (panes []*pane[A]) {
	for _, p := range k.open {
		if p.last >= end+k.size {
			break
		} else if p.first <= end {
			panes = append(panes, p)
		}
	}
	return panes
}

// dropPanes forgets the panes whose last window has been emitted, and counts them.
func (k *windows[A]) dropPanes(end int64) (n int) {
	for ; len(k.open) > 0 && k.open[0].last <= end; n++ {
		k.open[0].runs.Drop()
		k.open = k.open[1:]
	}
	return n
}

// writeRun adds to a pane's runs what the batch has folded for it.
func (k *windows[A]) writeRun(p *pane[A]) error {
	if len(p.values) == 0 {
		return nil
	}
	slices.SortFunc(p.values, func(a, b partial[A]) int { return strings.Compare(a.key, b.key) })
	w := p.runs.Push()
	for i := range p.values {
		value, err := encode(k.batch, k.codec, p.values[i].value)
		if err == nil {
			err = w.Add([]byte(p.values[i].key), value)
		}
		if err != nil {
			return err
		}
	}
	// Clearing a map costs its capacity, so one that was mostly empty is not kept.
	if len(p.values) >= max(cap(p.values)/4, cap(k.spare.values)/2) {
		clear(p.index)
		clear(p.values)
		k.spare = partials[A]{p.index, p.values[:0]}
	}
	p.partials = partials[A]{}
	return w.Flush()
}

func (k *windows[A]) flush() error {
	for _, p := range k.open {
		if err := k.writeRun(p); err != nil {
			return err
		}
		if p.runs.Crowded() && !slices.Contains(k.crowded, p.windowRange) {
			k.crowded = append(k.crowded, p.windowRange)
		}
	}
	for r, p := range k.panes {
		if err := p.runs.Save(k.paneKey(r)); err != nil {
			return err
		}
	}
	return nil
}

func (k *windows[A]) needsUpkeep(int64) bool { return len(k.crowded) > 0 }

func (k *windows[A]) upkeep(int64) error {
	for len(k.crowded) > 0 && !k.batch.Full() {
		p, err := k.pane(k.crowded[0])
		if err != nil {
			return err
		}
		if !p.runs.Crowded() {
			k.crowded = k.crowded[1:]
		} else if err := p.runs.Compact(k.combine); err != nil {
			return err
		}
	}
	return nil
}

func (k *windows[A]) finish(committed bool) {
	if !committed {
		clear(k.summaries)
	}
	clear(k.panes)
	k.open, k.stored, k.recent = nil, state.RowCursor{}, nil
}

func (k *windows[A]) reset() {
	k.panes, k.spare, k.crowded = map[windowRange]*pane[A]{}, partials[A]{}, nil
	k.summaries = map[int64]summary{}
}
