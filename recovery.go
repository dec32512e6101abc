package millrace

import (
	"context"
	"time"

	"github.com/millrace/millrace/internal/audit"
	"github.com/millrace/millrace/internal/repair"
)

// Progress says how far long work has come. The function that takes it may be nil.
// It is called on the caller's goroutine, at both ends of each step and about ten
// times a second in between.
type Progress struct {
	Step        string // such as "copying messages"
	Done, Total int64  // in the step's own units; Total is zero while it is unknown
}

func forRepair(progress func(Progress)) func(repair.Progress) {
	if progress == nil {
		return nil
	}
	return func(p repair.Progress) { progress(Progress(p)) }
}

// Backup copies the broker to dir while publishers and consumers go on. The copy is
// the broker at one moment during the call, so it has all that was done before the
// call. It opens as it is. Messages in flight are ready again there, as after a crash.
//
// Dir must be new or empty, or the error is [ErrInvalid]. Until the copy is whole
// and durable, [Open] refuses it. The broker deletes no file meanwhile.
//
// The finished copy is read back. If messages in it are damaged, as they then are in
// the broker, the copy stays, and the error is [ErrCorrupt]. Its files may hold what has
// been deleted or erased since the last [Broker.Scrub].
//
// An InMemory broker can be backed up too, but not inside testing/synctest.
func (b *Broker) Backup(ctx context.Context, dir string, progress func(Progress)) error {
	return repair.Backup(ctx, b.engine.Core(), dir, forRepair(progress))
}

// Verify reads every block, key and journal entry of the broker in dir, and checks that
// they agree with each other. It changes nothing. A broker that is open is [ErrLocked].
//
// If the report has problems, the error is [ErrCorrupt]. After any other error the
// report is incomplete.
func Verify(ctx context.Context, dir string, progress func(Progress)) (Report, error) {
	return reportOf(repair.Verify(ctx, dir, forRepair(progress)))
}

// Repair makes a sound broker in the directory to, out of all that can be read in the
// directory from, which it leaves unchanged. The rules for to are those of [Broker.Backup].
//
// A nil error means that the new broker is whole and durable, not that nothing was
// lost: the report says what was. Where it cannot know whether a message had been
// acked, Repair keeps the message. Data whose declaration is lost goes to topics,
// queues and tables named "recovered-" and a number.
func Repair(ctx context.Context, from, to string, progress func(Progress)) (Report, error) {
	return reportOf(repair.Repair(ctx, from, to, forRepair(progress)))
}

// Report is what [Verify] or [Repair] found.
type Report struct {
	Messages int64 // that are intact, in all topics and queues
	Rows     int64 // that are intact, in all tables

	// TornBytes is the end of the journal that power loss tore before it was flushed.
	// That is no damage, and Open drops it too.
	TornBytes int64

	Problems []Problem
}

// Lost returns how many messages are known to be lost, and whether that is the whole
// of the harm.
func (r Report) Lost() (messages int64, exact bool) {
	exact = true
	for _, p := range r.Problems {
		messages, exact = messages+p.Lost, exact && !p.Uncertain
	}
	return messages, exact
}

// Problem is one piece of damage, or one consequence of it.
type Problem struct {
	Kind, Name string // such as "queue" and "emails"; empty if it is not about one of them
	File       string // within the directory; empty if it is not about one
	Detail     string

	Lost      int64 // messages; in a compacted topic, offsets
	Uncertain bool  // Lost does not tell all: more may be missing, out of date or repeated

	// In a topic, the offsets from First up to End are those that are lost.
	Partition  int
	First, End int64

	// The lost messages were appended between these two. Each is zero if it is not known.
	After, Before time.Time
}

// String describes the problem in one line.
func (p Problem) String() string { return audit.Problem(p).String() }

func reportOf(r audit.Report, err error) (Report, error) {
	report := Report{Messages: r.Messages, Rows: r.Rows, TornBytes: r.TornBytes}
	for _, p := range r.Problems {
		report.Problems = append(report.Problems, Problem(p))
	}
	return report, err
}
