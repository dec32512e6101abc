package audit

import (
	"errors"
	"io"
	"io/fs"
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/segment"
)

// Log is one log to audit, and what its owner makes of the offsets in it.
type Log struct {
	Source *core.Log
	Target *core.Log // nil for Verify

	// Wanted counts the offsets in a range, at or after Start, that must be in a block.
	Wanted func(from, to int64) int64

	// Visit is called for each intact message at or after Start.
	Visit func(offset int64, r segment.Record) error

	// Lose is called for wanted offsets that no intact block holds. It completes p.
	Lose func(p *Problem, from, to int64)
}

// walk is an audit's way through one log.
type walk struct {
	Log
	audit *Audit

	at       int64 // all offsets before this one are accounted for
	latest   int64 // the greatest time of appending in the blocks so far
	appended int64 // the time of the last message
	open     []int // the indexes of the problems that no message has followed yet
}

// Log accounts for every offset of a log, and gives the repair target the intact blocks.
func (a *Audit) Log(l Log) error {
	w := walk{Log: l, audit: a, at: l.Source.Start}
	if id := l.Source.ID; a.Orphans != nil {
		if err := a.Orphans.Blocks(id, a.StoredEnds[id], w.block); err != nil {
			return err
		}
	}
	if err := l.Source.Blocks(w.block, w.damaged); err != nil {
		return err
	}
	w.missing(l.Source.Next)
	return nil
}

var errBadRecords = errors.New("a block holds records that make no sense")

func (w *walk) block(b segment.Block) error {
	if !w.wellFormed(b) {
		return w.damaged(&log.Damage{First: b.First, End: b.End, Cause: errBadRecords})
	}
	if b.End <= w.at {
		return w.audit.Advance(0)
	}
	w.missing(b.First)
	for offset, r := range b.All() {
		if err := w.message(offset, r); err != nil {
			return err
		}
	}
	done := b.End - w.at
	w.at, w.latest = b.End, max(w.latest, b.Latest)
	w.insert(b)
	return w.audit.Advance(done)
}

func (w *walk) wellFormed(b segment.Block) bool {
	left := b.End - b.First
	for rest := b.Records; len(rest) > 0; {
		var r segment.Record
		r, rest = segment.Cut(rest)
		if r.Span() > left || !r.IsGap() && !Decodes(r) {
			return false
		}
		left -= r.Span()
	}
	return left == 0 && b.End <= w.Source.Next
}

func (w *walk) insert(b segment.Block) {
	if w.Target != nil {
		b.Latest = w.latest
		w.Target.Insert(b)
		w.Target.Entity().Touch()
	}
}

func (w *walk) message(offset int64, r segment.Record) error {
	w.appended = r.Appended()
	if offset < w.at {
		return nil
	}
	for _, i := range w.open {
		w.audit.Report.Problems[i].Before = time.Unix(0, w.appended)
	}
	w.open = nil
	return w.Visit(offset, r)
}

func (w *walk) damaged(d *log.Damage) error {
	w.missing(min(d.First, w.Source.Next))
	done := w.at
	w.lose(min(d.End, w.Source.Next), d.File, causeOf(d))
	return w.audit.Advance(w.at - done)
}

func causeOf(d *log.Damage) string {
	switch {
	case errors.Is(d.Cause, io.EOF):
		return "the file is cut short"
	case errors.Is(d.Cause, fs.ErrNotExist):
		return "the file is missing"
	}
	return d.Cause.Error()
}

func (w *walk) wanted(end int64) int64 {
	if end <= w.at {
		return 0
	}
	return w.Wanted(w.at, end)
}

// missing accounts for the offsets up to end, which no block covers.
func (w *walk) missing(end int64) {
	if w.wanted(end) > 0 {
		w.lose(end, "", "no block or journal entry that holds them can be read")
	}
	w.at = max(w.at, end)
}

// lose reports the offsets from here to end. The repair target gets a gap in their place.
func (w *walk) lose(end int64, file, cause string) {
	a := w.audit
	p := About(a.Source, "%s", cause)
	p.File, p.Lost, p.Uncertain = file, w.wanted(end), a.Orphans != nil
	if p.Lost == 0 {
		p.Detail += "; none of its messages was still wanted"
		a.Note(p)
		w.at = max(w.at, end)
		return
	}
	w.Lose(&p, w.at, end)
	w.insert(segment.Block{First: w.at, End: end, Records: segment.AppendGap(nil, end-w.at)})
	if w.appended != 0 {
		p.After = time.Unix(0, w.appended)
	}
	a.Lost, w.at = a.Lost+p.Lost, end
	a.Note(p)
	w.merge()
}

// merge joins the latest problem to the one before, if no message lies between them.
func (w *walk) merge() {
	all := w.audit.Report.Problems
	last := len(all) - 1
	if n := len(w.open); n > 0 && w.open[n-1] == last-1 && all[last-1].File == all[last].File && all[last-1].End == all[last].First {
		all[last-1].End, all[last-1].Lost = all[last].End, all[last-1].Lost+all[last].Lost
		w.audit.Report.Problems = all[:last]
	} else {
		w.open = append(w.open, last)
	}
}
