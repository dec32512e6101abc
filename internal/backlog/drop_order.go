package backlog

import (
	"cmp"
	"slices"

	"github.com/millrace/millrace/internal/spec"
)

// DropOrder gives a queue's ready messages in the order of dropping: the oldest of the lowest
// priority first. It looks at every log once, and holds only until the lock is let go.
type DropOrder struct {
	heads  []logHead // the next is the last
	sorted bool
}

type logHead struct {
	log  *Log
	time int64
}

func headOf(l *Log) logHead { return logHead{l, l.oldestTime(Lent{}, false)} }

// outlasts is negative if a is dropped after b.
func (a logHead) outlasts(b logHead) int {
	x, y := a.log.rank(0), b.log.rank(0)
	return -cmp.Or(cmp.Compare(a.log.Priority(), b.log.Priority()), cmp.Compare(y.class, x.class), cmp.Compare(a.time, b.time), cmp.Compare(x.order, y.order))
}

// Next returns the next to drop. It expects the one before to be gone.
func (o *DropOrder) Next(b *Backlog) (Ref, bool) {
	if len(b.logs) == 1 {
		return b.logs[0].oldestReady()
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
	for _, l := range b.logs {
		if l.Start == l.Next && b.Count(spec.Parked) == 0 {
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

func (o *DropOrder) first() (Ref, bool) {
	for last := len(o.heads) - 1; last >= 0; last-- {
		if r, ok := o.heads[last].log.oldestReady(); ok {
			return r, true
		}
		o.sort()
		o.heads = o.heads[:last]
	}
	return Ref{}, false
}

// sort leaves the last head where it is.
func (o *DropOrder) sort() {
	if !o.sorted {
		slices.SortFunc(o.heads[:len(o.heads)-1], logHead.outlasts)
		o.sorted = true
	}
}

// oldestReady may read the message that it returns. The caller removes it, or calls putBack.
func (l *Log) oldestReady() (Ref, bool) {
	b, m := l.backlog, l.oldest
	for m != nil && (m.Token != 0 || l.deferred[m.offset] != nil) {
		m = m.next
	}
	before := min(l.nextUnsettled(l.cursor.Offset()), l.Next)
	if m != nil {
		before = m.offset
	}
	parked, err := l.parkedIn(0, before, 1)
	b.Core().Fail(err)
	if len(parked) > 0 {
		return parked[0], true
	}
	if m != nil {
		return m.Ref(), true
	}
	for l.skipSettled(); m == nil && l.cursor.Offset() < l.Next && b.Core().Failure() == nil; l.skipSettled() {
		if !l.cursor.Loaded() {
			if err := l.load(nil); err != nil {
				b.PassOver(l.lose(err))
			}
		} else if m = l.Read(); m != nil && l.deferred[m.offset] != nil {
			m.ResumeDeferral()
			m = nil
		}
	}
	if m == nil {
		return Ref{}, false
	}
	r := m.Ref()
	r.justRead = true
	return r, true
}

// PutBack leaves in the queue a message that a DropOrder has returned.
func (r Ref) PutBack() {
	if r.justRead {
		r.Message.GiveBack()
	}
}
