package audit

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/store"
)

// Report is millrace.Report, which documents it.
type Report struct {
	Messages, Rows int64
	TornBytes      int64
	Problems       []Problem
}

// Problem is millrace.Problem, which documents it.
type Problem struct {
	Kind, Name string
	File       string
	Detail     string

	Lost      int64
	Uncertain bool

	Partition     int
	First, End    int64
	After, Before time.Time
}

// About begins a Problem of an entity.
func About(n *core.Entity, format string, args ...any) Problem {
	return Problem{Kind: n.Kind().String(), Name: n.Name(), Detail: fmt.Sprintf(format, args...)}
}

// Doubt is About for a Problem whose harm cannot be counted.
func Doubt(n *core.Entity, format string, args ...any) Problem {
	p := About(n, format, args...)
	p.Uncertain = true
	return p
}

func (p Problem) String() string {
	var parts []string
	if p.Kind != "" {
		parts = append(parts, fmt.Sprintf("%s %q", p.Kind, p.Name))
	}
	if p.First < p.End {
		parts = append(parts, fmt.Sprintf("partition %d, offsets %d to %d", p.Partition, p.First, p.End-1))
	}
	if p.Lost > 0 {
		lost := fmt.Sprintf("%d lost", p.Lost)
		if !p.After.IsZero() {
			lost += ", since " + p.After.UTC().Format(time.RFC3339Nano)
		}
		if !p.Before.IsZero() {
			lost += ", until " + p.Before.UTC().Format(time.RFC3339Nano)
		}
		parts = append(parts, lost)
	}
	if p.File != "" {
		parts = append(parts, p.File)
	}
	return strings.Join(append(parts, p.Detail), ": ")
}

// Findings is what is known so far of a directory that is being examined.
type Findings struct {
	Report Report
	Dir    string

	Gaps       []store.Gap      // what the store has lost
	Orphans    *log.Orphans     // the blocks, in place of their index, if that is in doubt
	StoredEnds map[uint64]int64 // with Orphans, where each log ended before the journal

	// Salvaged says that entries were applied after a gap in the journal, or to a state
	// that is in doubt. Counters and indexes then need not agree with the messages.
	Salvaged bool

	// OnlyLosses leaves out the costly checks that cannot find a message lost.
	OnlyLosses bool

	// Advance counts work done. It returns an error if the rest is not wanted.
	Advance func(offsets int64) error
}

// Note adds a problem to the report, with file names relative to the directory.
func (f *Findings) Note(p Problem) {
	inside := strings.NewReplacer(f.Dir+string(filepath.Separator), "", "\n", " ")
	p.File, p.Detail = inside.Replace(p.File), inside.Replace(p.Detail)
	f.Report.Problems = append(f.Report.Problems, p)
}

// Doubts reports whether the store may have lost a change to a key under any of these.
func (f *Findings) Doubts(prefixes ...keys.Key) bool {
	return slices.ContainsFunc(prefixes, func(prefix keys.Key) bool {
		from, to := prefix.Range()
		return slices.ContainsFunc(f.Gaps, func(g store.Gap) bool { return g.From < to && from <= g.To })
	})
}
