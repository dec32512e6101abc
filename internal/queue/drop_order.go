package queue

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/internal/backlog"
	"github.com/millrace/millrace/internal/spec"
)

// dropOrder gives a queue's ready messages in the order of dropping: the oldest of the lowest
// priority first. It looks at every log once, and holds only until the lock is let go.
type dropOrder struct {
	heads  []logHead // the next is the last
	sorted bool
}

type logHead struct {
	log  *backlog.Log
	time int64
}

func headOf(l *backlog.Log) logHead { return logHead{l, l.OldestTime(nil, false)} }

// outlasts is negative if a is dropped after b.
func (a logHead) outlasts(b logHead) int {
	x, y := a.log.Rank(0), b.log.Rank(0)
	return -cmp.Or(cmp.Compare(a.log.Priority(), b.log.Priority()), cmp.Compare(y.Class, x.Class), cmp.Compare(a.time, b.time), cmp.Compare(x.Order, y.Order))
}

// next returns the next to drop. It expects the one before to be gone.
func (o *dropOrder) next(q *Queue) (backlog.Ref, bool) {
	if len(q.AllLogs()) == 1 {
		return q.AllLogs()[0].OldestReady()
	}
	if len(o.heads) > 0 {
		o.sort()
		last := len(o.heads) - 1
		h := headOf(o.heads[last].log)
		at, _ := slices.BinarySearchFunc(o.heads[:last], h, logHead.outlasts)
		o.heads = slices.Insert(o.heads[:last], at, h)
		if r, ok := o.first(); ok {
			return r, true
		}
	}
	for _, l := range q.AllLogs() {
		if l.Start == l.Next && q.Count(spec.Parked) == 0 {
			continue
		}
		o.heads = append(o.heads, headOf(l))
		if n := len(o.heads) - 1; n > 0 && o.heads[n].outlasts(o.heads[n-1]) < 0 {
			o.heads[n], o.heads[n-1] = o.heads[n-1], o.heads[n]
		}
	}
	o.sorted = false // one drop is the usual case, and needs only the last in its place
	return o.first()
}

func (o *dropOrder) first() (backlog.Ref, bool) {
	for last := len(o.heads) - 1; last >= 0; last-- {
		if r, ok := o.heads[last].log.OldestReady(); ok {
			return r, true
		}
		o.sort()
		o.heads = o.heads[:last]
	}
	return backlog.Ref{}, false
}

// sort leaves the last head where it is.
func (o *dropOrder) sort() {
	if !o.sorted {
		slices.SortFunc(o.heads[:len(o.heads)-1], logHead.outlasts)
		o.sorted = true
	}
}
