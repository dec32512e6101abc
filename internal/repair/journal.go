package repair

import (
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/audit"
	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/stored"
)

// replay applies the journal as Open does, up to any damage, and salvages the rest. If
// the checkpoint is stale it salvages all.
func (x *examination) replay(root stored.Root, stale bool) error {
	if root.Closed {
		return nil
	}
	s, broken := newSalvage(x, root.Format), stale
	var end journal.End
	err := x.meter.step("reading the journal", 0, func() (err error) {
		end, err = journal.Salvage(x.fs(), x.Dir, root.Mark, func(payload []byte) error {
			entry, err := op.Parse(payload, root.Format)
			switch {
			case err != nil:
			case broken:
				err = s.entry(entry)
			default:
				err = x.source.Core().Replay(entry, x.source.Apply)
			}
			if err != nil {
				broken = true
				x.Note(audit.Problem{File: "journal", Detail: err.Error(), Uncertain: true})
			}
			return x.meter.add(int64(len(payload)))
		}, func(f journal.Flaw) {
			broken = broken || f.Skipped
			x.Note(audit.Problem{File: f.File, Detail: f.Cause, Uncertain: f.Skipped || f.Unsure})
		})
		return err
	})
	if errors.Is(err, journal.ErrCorrupt) {
		x.Note(audit.Problem{File: "journal", Detail: err.Error(), Uncertain: true})
		return nil
	}
	if err == nil && (!broken || root.Format > 1) {
		if err := x.source.RecoverWindows(end); err != nil {
			x.Note(audit.Problem{File: "staging", Detail: "its acks cannot be applied, so messages may come again: " + err.Error(), Uncertain: true})
		}
	}
	x.Report.TornBytes, x.Salvaged = end.Trimmed, s.entries > 0
	s.report()
	return err
}

func (s *salvage) report() {
	note := func(format string, args ...any) {
		s.Note(audit.Problem{File: "journal", Detail: fmt.Sprintf(format, args...), Uncertain: true})
	}
	if s.missing > 0 {
		note("entries lost: %d, with whatever they acked, declared or put in tables", s.missing)
	}
	switch {
	case s.format == 1 && s.entries > 0:
		note("entries in format 1 that follow the damage: %d; their messages are kept, perhaps at other offsets, "+
			"and their acks and commits are undone, so messages may come again", s.entries)
	case s.heldBack > 0:
		note("entries that build on a lost commit: %d; their messages are kept, and their acks and commits are undone, "+
			"so that work is done again", s.heldBack)
	}
}
