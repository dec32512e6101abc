package stream

import (
	"math"
	"slices"

	"github.com/millrace/millrace/stream/internal/state"
)

// summary is a block of consecutive panes merged into one run, in memory. Many overlapping
// windows hold the whole block, and each then reads that run in place of the panes. With n
// panes to a window and blocks of √n, a result takes about 2√n merges and not n.
//
// It is only a cache. A pane no longer changes once its first window is closing.
type summary struct {
	panes []windowRange
	run   []byte // nil if it would be too large
}

const (
	minBlock     = 3
	summaryBytes = 16 << 20 // for all of a step's together
)

// blockPanes returns how many hops make a block.
func (k *windows[A]) blockPanes() int64 { return int64(math.Sqrt(float64(k.size / k.hop))) }

// addPanes gives a merger the panes of the window that is closing, oldest first.
func (k *windows[A]) addPanes(m *state.Merger, panes []*pane[A], c closing) error {
	width := k.blockPanes() * k.hop
	for len(panes) > 0 {
		start, n := state.FloorTo(panes[0].last, width), 1
		for n < len(panes) && panes[n].last < start+width {
			n++
		}
		var run []byte
		var err error
		if start <= c.end { // it is losing its panes
			delete(k.summaries, start)
		} else if start+width <= c.end+k.size && n >= minBlock {
			run, err = k.summarize(start, panes[:n])
		}
		if run != nil {
			err = m.AddBytes(run, c.key)
		}
		for _, p := range panes[:n] {
			if err == nil && run == nil {
				err = m.Add(&p.runs, p.last == c.end, c.key)
			}
		}
		if err != nil {
			return err
		}
		panes = panes[n:]
	}
	return nil
}

// summarize returns the run for a block, or nil. It is made again if the block has gained a
// pane, of values that came too late for its first windows.
func (k *windows[A]) summarize(start int64, panes []*pane[A]) (run []byte, err error) {
	s := k.summaries[start]
	if slices.EqualFunc(s.panes, panes, func(r windowRange, p *pane[A]) bool { return r == p.windowRange }) {
		return s.run, nil
	}
	var m state.Merger
	s = summary{}
	for _, p := range panes {
		if err := m.Add(&p.runs, false, nil); err != nil {
			return nil, err
		}
		s.panes = append(s.panes, p.windowRange)
	}
	s.run, err = m.Bytes(summaryBytes/int(k.blockPanes()+2), k.combine)
	k.summaries[start] = s
	return s.run, err
}
