package engine

import (
	"slices"

	"github.com/millrace/millrace/segment"
)

// order is the state of OrderByKey. A key that has a message out has either a
// line or a hold, never both.
//
// A line is in memory, and costs no write: its items are unsettled, so a restart
// reads them again in the same order. It cannot outlast its holder leaving the
// lane for a backoff, and it cannot outgrow its memory, or the disk that is set aside
// for it. In those cases it becomes a hold, which is in the store (hold.go).
type order struct {
	lines map[string]*line
	holds map[string]*hold // a cache, complete while it is as long as the holds counter
	warm  bool             // the cache has been filled from the store
}

// line is the item whose turn it is, and those of the same key behind it.
type line struct {
	key     string
	holder  *item
	waiting []*item // in order of delivery
	bytes   int64
}

// keyOf returns the key by which a record is ordered, if it is.
func (q *Queue) keyOf(r segment.Record) string {
	if !q.spec.OrderByKey {
		return ""
	}
	return r.Envelope().Key
}

func (it *item) weight() int64 { return int64(len(it.record)) + 128 }

// takeTurn reports whether it is the item's turn. If not, the item now waits.
func (it *item) takeTurn() bool {
	q := it.lane.queue
	key := q.keyOf(it.record)
	if key == "" || it.line != nil {
		return true
	}
	if ln := q.order.lines[key]; ln != nil {
		return ln.enter(it)
	}
	if h := q.hold(key); h != nil {
		if h.heldBy(it.lane, it.offset) || it.outrank(key, h) {
			return true
		}
		it.spot().park(key, h)
		q.saveHold(key, h)
		return false
	}
	if q.order.lines == nil {
		q.order.lines = map[string]*line{}
	}
	it.line = reuse(&q.e.stock.freeLines)
	it.line.key, it.line.holder, q.order.lines[key] = key, it, it.line
	return true
}

// enter adds an item to the line, and reports whether it has taken the turn. It
// does so from a holder of lower priority that has never been handed out.
func (ln *line) enter(it *item) bool {
	old := ln.holder
	if old.wasLeased || old.lane.isFront() || old.lane.index>>1 >= it.lane.index>>1 {
		ln.join(it)
		return false
	}
	old.lane.returned.Remove(&old.node)
	ln.holder, it.line = it, ln
	ln.join(old)
	return true
}

func (it *item) place() place { return place{it.lane.index, it.offset} }

func (ln *line) join(it *item) {
	e, at := it.lane.owner.e, len(ln.waiting)
	for at > 0 && it.place().before(ln.waiting[at-1].place()) {
		at--
	}
	it.line, ln.waiting = ln, slices.Insert(ln.waiting, at, it)
	ln.bytes, e.stock.lineBytes = ln.bytes+it.weight(), e.stock.lineBytes+it.weight()
	if ln.bytes > e.sizes.lines/2 || e.stock.lineBytes > e.sizes.lines || e.admitLeaving(toSetAside, 1) != nil {
		ln.holder.holdKey(ln.holder.place())
	}
}

func (ln *line) leave(at int) *item {
	it := ln.waiting[at]
	if at == 0 {
		ln.waiting = ln.waiting[1:]
	} else {
		ln.waiting = slices.Delete(ln.waiting, at, at+1)
	}
	ln.bytes -= it.weight()
	it.lane.owner.e.stock.lineBytes -= it.weight()
	return it
}

func (ln *line) dissolve() {
	q := ln.holder.lane.queue
	delete(q.order.lines, ln.key)
	ln.holder.line, *ln = nil, line{}
	recycle(&q.e.stock.freeLines, ln)
}

// endTurn lets the next message of the key go, as the item leaves for good.
func (it *item) endTurn() {
	switch ln := it.line; {
	case ln == nil:
		it.lane.endHold(it.offset, it.record)
	case ln.holder != it:
		ln.leave(slices.Index(ln.waiting, it))
	case len(ln.waiting) == 0:
		ln.dissolve()
	default:
		ln.holder = ln.leave(0)
		ln.holder.giveBack()
	}
}

// holdKey records in the store that the item's key is held from the given place.
// It is the item's turn.
func (it *item) holdKey(by place) {
	q := it.lane.queue
	key := q.keyOf(it.record)
	if key == "" {
		return
	}
	h := q.hold(key)
	if h == nil {
		h = q.newHold(key)
	}
	if ln := it.line; ln != nil {
		for len(ln.waiting) > 0 {
			ln.leave(0).spot().park(key, h)
		}
		ln.dissolve()
	}
	h.holder, h.fresh = by, by != whileDelayed && !it.wasLeased && !it.lane.isFront()
	q.saveHold(key, h)
}

// rekey makes a line's key share memory with its holder's present record.
func (it *item) rekey() {
	if ln := it.line; ln != nil && ln.holder == it {
		ln.key = it.record.Envelope().Key
		it.lane.queue.order.lines[ln.key] = ln
	}
}

// dropItems forgets every item that is not leased, or with all, every item. The
// keys of those that remain get lines with nothing behind them.
func (q *Queue) dropItems(all bool) {
	for _, ln := range q.order.lines {
		q.e.stock.lineBytes -= ln.bytes
	}
	q.order = order{warm: true}
	for _, l := range q.lanes {
		for it := l.oldest; it != nil; {
			next := it.next
			it.line = nil
			if all || it.ticket == 0 {
				it.discard()
			} else {
				it.takeTurn()
			}
			it = next
		}
	}
}
