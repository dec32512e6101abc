package group

import (
	"log/slog"

	"github.com/millrace/millrace/internal/deadletter"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/spec"
)

// failures is how a partition's first uncommitted record has fared. It is not stored.
type failures struct {
	offset      int64
	count       int
	singlyUntil int64 // records before this go one at a time, to find which spoils a batch
}

// Fail deals with records that a handler has failed on together. They are tried
// again in place, or dead-lettered. It reports whether the failure ends Consume.
func (m *Member) Fail(batch []Polled, f retry.Failure) (fatal bool, err error) {
	err = m.view(func() error {
		first := map[*Assignment]Polled{}
		for _, p := range batch {
			if _, ok := first[p.Assignment]; !ok && p.current() && p.Offset >= p.Assignment.of.Committed() {
				first[p.Assignment] = p
			}
		}
		for _, p := range first {
			fatal = m.group.fail(p, f, len(batch) == 1) || fatal
		}
		return nil
	})
	return fatal, err
}

func (g *Group) fail(polled Polled, f retry.Failure, alone bool) (fatal bool) {
	p, policy := polled.Assignment.of, g.Spec().Retry
	if p.failed.offset != polled.Offset {
		p.failed.offset, p.failed.count = polled.Offset, 0
	}
	p.failed.count++
	skips := policy.MaxAttempts != 0 || g.Spec().Fallback != 0
	final := f.Permanent || skips && policy.Exhausted(p.failed.count)
	switch {
	case final && skips && alone:
		reason := deadletter.Exhausted
		if f.Permanent {
			reason = deadletter.Rejected
		}
		g.Add(spec.DeadLettered, 1)
		g.deadLetters.SendDeadLetter(g.Entity, polled.Record, reason, f.Cause)
		polled.Commit()
		return false
	case final && skips:
		p.failed = failures{singlyUntil: p.handedOut}
	case !final:
		g.Add(spec.Retried, 1)
		// Nothing else would ever tell of a record that is retried for good.
		if n := p.failed.count; !skips && n >= 8 && n&(n-1) == 0 {
			g.Core().Report(slog.LevelWarn, "millrace: a failing record is holding up its partition", slog.String("group", g.Name()),
				slog.String("topic", polled.Assignment.Topic), slog.Int("partition", polled.Assignment.Partition),
				slog.Int64("offset", polled.Offset), slog.Int("attempts", n), slog.String("error", f.Cause))
		}
		if wait := policy.Wait(p.failed.count, f); wait > 0 {
			p.backoff.Set(spec.Later(g.Core().Clock().Wall(), wait))
		}
	}
	p.rewind()
	p.handOverIfFree()
	return final && !skips
}

// suspect reports whether the partition's next record has been in a batch that failed.
func (p *partition) suspect() bool {
	return p.failed.count > 0 && p.failed.offset >= p.Offset() || p.Offset() < p.failed.singlyUntil
}

// Alone reports whether nothing is to be added to what Poll last gave. It needs no lock.
func (m *Member) Alone() bool { return m.alone }
