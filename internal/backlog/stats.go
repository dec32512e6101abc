package backlog

import (
	"cmp"
	"slices"
	"time"

	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// maxBusiest is how many tenants Stats names.
const maxBusiest = 10

// busiest returns the tenants whose lanes hold the most.
func (b *Backlog) busiest(lent []Lent) []spec.TenantStats {
	if len(b.tenants) == 0 {
		return nil
	}
	ready := map[*tenant]int64{}
	for _, l := range b.logs {
		if t := l.lane.tenant; t != nil && t.name != "" {
			ready[t] += l.parked + l.Next - l.Start - l.settled.Count(l.Start, l.Next) - int64(len(l.deferred)+l.leased)
		}
	}
	inFlight := map[*tenant]int{}
	for _, m := range lent {
		if t := m.Log.lane.tenant; t != nil && t.name != "" {
			ready[t]--
		}
		if m.Record != nil {
			inFlight[b.tenants[m.Record.Envelope().Tenant]]++
		}
	}
	var all []spec.TenantStats
	for t, n := range ready {
		if s := (spec.TenantStats{Tenant: t.name, Ready: n + int64(len(t.held)), InFlight: int64(t.inFlight + inFlight[t])}); s.Ready+s.InFlight > 0 {
			all = append(all, s)
		}
	}
	slices.SortFunc(all, func(a, b spec.TenantStats) int {
		return cmp.Or(cmp.Compare(b.Ready, a.Ready), cmp.Compare(b.InFlight, a.InFlight), cmp.Compare(a.Tenant, b.Tenant))
	})
	return slices.Clone(all[:min(len(all), maxBusiest)])
}

// Lent is a Loan that a prefetch window has handed out. It has a Record only until it is acked.
type Lent struct {
	Loan
	AckedAt int64 // in a queue that tracks jobs
}

// Stats fills in how the messages stand. Detail may read a block for each log, and let go of the lock.
func (b *Backlog) Stats(s *spec.Stats, detail bool, lent func() []Lent) {
	s.Ready, s.InFlight = s.Ready+b.Ready().Count, s.InFlight+b.leased.Count
	s.Deferred, s.AwaitingRoom = b.deferred.Count, int64(b.letters.Len())
	if !detail {
		return
	}
	oldest, window := int64(spec.Never), lent()
	s.Paused, s.Busiest = b.Paused(), b.busiest(window)
	for i, l := range b.logs {
		if oldest = min(oldest, l.OldestTime(window, true)); i%logsAtOnce == logsAtOnce-1 {
			_ = b.Core().Unlocked(func() {}) // the caller's own unlocking reports a failure
			window = lent()
		}
	}
	if oldest != spec.Never {
		s.Oldest = time.Unix(0, oldest)
	}
}

// logsAtOnce is how many logs Stats may read a block of before it lets others have the lock.
const logsAtOnce = 128

// OldestTime returns when the log's oldest message that is ready, or if so asked in flight, became
// ready, or spec.Never. It is a statistic, so it leaves out what cannot be read.
func (l *Log) OldestTime(lent []Lent, inFlight bool) int64 {
	oldest, from := int64(spec.Never), l.Start
	if parked, _ := l.parkedIn(0, l.Next, 1); len(parked) > 0 {
		oldest = parked[0].Record.Appended()
	}
	m := l.oldest
	for m != nil && (l.deferred[m.offset] != nil || m.Token != 0 && !inFlight) {
		m, from = m.next, l.nextUnsettled(m.offset+1)
	}
	if m != nil {
		return min(oldest, m.Record.Appended())
	}
	for _, m := range lent {
		if m.Log == l && m.Record != nil {
			return min(oldest, m.Record.Appended())
		} else if m.Log == l {
			from = l.nextUnsettled(m.Offset + 1)
		}
	}
	for l.deferred[from] != nil {
		from = l.nextUnsettled(from + 1)
	}
	if l.headAt != from+1 {
		_ = l.Scan(from, l.Next, func(_ int64, r segment.Record) bool {
			l.headAt, l.headTime = from+1, r.Appended()
			return false
		})
	}
	if l.headAt == from+1 {
		return min(oldest, l.headTime)
	}
	return oldest
}
