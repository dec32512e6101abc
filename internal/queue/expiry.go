package queue

import (
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/deadletter"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// Messages expire on time wherever they stand, without a timer each. One timer, a sweep,
// covers a run of this many offsets: it removes those that have expired, and sets
// itself for the next. A run that was consumed in time costs one key and no read.
const sweepOffsets = 256

// expiry returns when a record's time in q is up.
func (q *Queue) expiry(r segment.Record) int64 { return spec.Expiry(r, q.Spec().TTL) }

func (q *Queue) expired(r segment.Record) bool {
	return (q.Spec().TTL != 0 || r.HasTTL()) && q.expiry(r) <= q.Core().Clock().Wall()
}

// Fire implements destination.Rules.
func (q *Queue) Fire(t destination.Timer, now int64) (reads int, ok bool) {
	switch r := t.Record(); {
	case t.Kind() == destination.Sweep:
		index, run := t.Numbers()
		q.Core().Delete(t.Key)
		return q.log(int(index%maxLogs)).sweep(run, now), true
	case t.Kind() == destination.Retry && r != nil:
		q.Undelay(t)
		q.endBackoff(r, now)
		return 0, true
	}
	return 0, q.FireScheduled(t, now, true)
}

// watchExpiry makes sure of a sweep for when the record at an offset expires.
func (l *priorityLog) watchExpiry(offset int64, r segment.Record) {
	if l.queue.Spec().TTL != 0 || r.HasTTL() {
		l.sweepAt(offset/sweepOffsets, l.queue.expiry(r))
	}
}

func (l *priorityLog) sweepAt(run, at int64) {
	if at == spec.Never || run == l.sweepRun && l.sweepDue <= at {
		return
	}
	l.sweepRun, l.sweepDue = run, at
	l.queue.SetTimer(destination.Timer{Key: l.queue.TimerKey(at, destination.Sweep).Int(int64(l.Index())).Int(run).String()})
}

// sweep expires what is due in a run, and returns how many blocks it may have read.
// What is in flight is looked at when it comes back.
func (l *priorityLog) sweep(run, now int64) (reads int) {
	q, c, next := l.queue, l.queue.Core(), int64(spec.Never)
	if run == l.sweepRun {
		l.sweepDue = spec.Never
	}
	q.CloseWindow()
	for from, to := run*sweepOffsets, min((run+1)*sweepOffsets, l.Next); from < to && c.Failure() == nil; {
		refs, rest, err := l.scanRefs(from, to)
		if !core.IsDamage(err) { // which is left for a consumer to report
			c.Fail(err)
		}
		for _, r := range refs {
			if at := q.expiry(r.record); at > now {
				next = min(next, at)
			} else if r.refresh() {
				q.giveUp(r, deadletter.Expired, "")
			}
		}
		from, reads = rest, min(len(refs), 1)
	}
	l.sweepAt(run, next)
	return reads
}

// sweepAll looks at every message again, after the queue's TTL has been shortened.
func (q *Queue) sweepAll() {
	for _, l := range q.logs {
		from := l.Start
		if first, _ := l.parkedIn(0, l.Start, 1); len(first) > 0 { // a sweep reports the error
			from = first[0].offset
		}
		for run := from / sweepOffsets; run*sweepOffsets < l.Next; run++ {
			if q.Count(spec.Parked) > 0 || l.nextUnsettled(run*sweepOffsets) < min((run+1)*sweepOffsets, l.Next) {
				l.sweepAt(run, 0)
			}
		}
	}
}
