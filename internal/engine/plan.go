package engine

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/queue"
	"github.com/millrace/millrace/internal/spec"
)

// placement is a message's arrival at one topic or queue.
type placement struct {
	to      *Entity
	message int
	repeats int // repeatsNone, repeatsStored, or the index of the placement with the same ID
	at      spec.Position
	largest int64 // of its total, before it was added
}

const (
	repeatsNone   = -1
	repeatsStored = -2
)

type dedupID struct {
	in *Entity
	id string
}

// total is what a batch adds to one destination.
type total struct {
	destination.Total
	to        *Entity
	runs, end int // how many stretches of adjacent records it takes, and where the last ends
}

func (b *batch) totalOf(to *Entity) *total {
	if to.total >= len(b.totals) || b.totals[to.total].to != to {
		to.total, b.totals = len(b.totals), append(b.totals, total{to: to})
	}
	return &b.totals[to.total]
}

// amountFor returns the part of t that a message counts in.
func (t *total) amountFor(m *pending) *spec.Amount {
	if m.due != 0 {
		return &t.Delayed
	}
	return &t.Ready
}

// plan routes the messages from the given one on. It changes nothing but the batch.
func (b *batch) plan(from int) error {
	if from == 0 {
		b.placements, b.totals, b.dropped, b.credited = b.placements[:0], b.totals[:0], b.dropped[:0], 0
		if len(b.firstWith) > 0 {
			b.firstWith = nil
		}
	}
	for i := range b.totals {
		b.totals[i].to.total = i // another batch may have been planned since
	}
	for i := from; i < len(b.messages); i++ {
		var err error
		switch to := b.messages[i].to; {
		case to.Deleted():
			err = to.Usable()
		case to.Kind() == spec.Exchange:
			err = b.route(i)
		default:
			err = b.place(i, to)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// savepoint is how far a batch has been filled and planned.
type savepoint struct{ messages, data, bytes, placements, dropped int }

func (b *batch) savepoint() savepoint {
	if len(b.messages) == 0 {
		return savepoint{data: len(b.data), bytes: b.bytes} // the plan is an earlier batch's
	}
	return savepoint{len(b.messages), len(b.data), b.bytes, len(b.placements), len(b.dropped)}
}

// unplan takes back what a transaction's batch has planned since a savepoint.
func (b *batch) unplan(s savepoint) {
	for _, p := range slices.Backward(b.placements[s.placements:]) {
		m, t := &b.messages[p.message], b.totalOf(p.to)
		t.RecordBytes, t.Largest = t.RecordBytes-int64(m.end-m.from), p.largest
		amount := t.amountFor(m)
		*amount = amount.Minus(spec.One(int64(m.body)))
		delete(b.firstWith, dedupID{p.to, b.record(m).ID()})
	}
	b.placements, b.dropped = b.placements[:s.placements], b.dropped[:s.dropped]
}

func (b *batch) route(i int) error {
	m := &b.messages[i]
	if !b.routed {
		b.findTargets(m)
	}
	if len(b.targets) == 0 {
		if !m.to.Spec().DropUnroutable {
			return m.to.unroutable(b.record(m).Envelope().RoutingKey)
		}
		b.dropped = append(b.dropped, m.to)
	}
	for _, to := range b.targets {
		if err := b.place(i, to); err != nil {
			return err
		}
	}
	return nil
}

func (b *batch) findTargets(m *pending) {
	b.targets = m.to.route(b.targets[:0], &b.ids, b.record(m).Envelope().RoutingKey, m.headers)
}

// place plans one placement of a message.
func (b *batch) place(i int, to *Entity) error {
	m, repeats, at := &b.messages[i], repeatsNone, spec.NoPosition
	if to.Spec().Compact {
		if err := to.destination.CheckKey(m.hasKey); err != nil {
			return err
		}
	}
	if m.hasID && to.Spec().Deduplicates() && b.positions == nil && !b.replaces {
		var err error
		if repeats, at, err = b.deduplicate(to, b.record(m).ID()); err != nil {
			return err
		}
	}
	b.placements = append(b.placements, placement{})
	t, p := b.totalOf(to), &b.placements[len(b.placements)-1] // filled in place, which is measurably faster
	p.to, p.message, p.repeats, p.at, p.largest = to, i, repeats, at, t.Largest
	if repeats != repeatsNone {
		return nil
	}
	if t.runs == 0 || t.end != m.from {
		t.runs++
	}
	t.RecordBytes, t.end = t.RecordBytes+int64(m.end-m.from), m.end
	if m.due == 0 {
		t.Largest = max(t.Largest, int64(m.body))
	}
	amount := t.amountFor(m)
	*amount = amount.Plus(spec.One(int64(m.body)))
	return nil
}

// deduplicate returns what the next placement repeats, and where a stored first one went.
func (b *batch) deduplicate(to *Entity, id string) (repeats int, at spec.Position, err error) {
	repeats, at = repeatsNone, spec.NoPosition
	find := to.destination.FindID
	if to.Spec().TrackIDs && slices.ContainsFunc(b.acked, func(f freed) bool { return f.queue == to && f.job == id }) {
		find = to.destination.FindRecentID
	}
	if first, ok := b.firstWith[dedupID{to, id}]; ok {
		repeats = first
	} else if stored, found, err := find(id, b.now); err != nil {
		return 0, at, fmt.Errorf("millrace: cannot look up the IDs of %v: %w", to, core.Classify(err))
	} else if found {
		repeats, at = repeatsStored, stored
	}
	switch {
	case repeats != repeatsNone && b.inTx:
		return 0, at, fmt.Errorf("%w: %v has %.300q as a pending job, or has seen it within its DedupWindow", errs.ErrDuplicate, to, id)
	case repeats == repeatsNone && (b.inTx || len(b.messages) > 1):
		if b.firstWith == nil {
			b.firstWith = make(map[dedupID]int, len(b.messages))
		}
		b.firstWith[dedupID{to, id}] = len(b.placements)
	}
	return repeats, at, nil
}

var errBehind = fmt.Errorf("%w: others have waited longer for room", errs.ErrFull)

// admit checks the totals against each destination's limits. With ErrFull it returns the
// queue that is full, if that has its publishers wait for room.
func (b *batch) admit() (blocking *queue.Queue, err error) {
	for _, f := range b.acked[b.credited:] {
		t := b.totalOf(f.queue)
		t.Freed = t.Freed.Plus(f.amount)
	}
	b.credited = len(b.acked)
	var unshared int64
	for i := range b.totals {
		t := &b.totals[i]
		if t.RecordBytes == 0 {
			continue
		}
		s := t.to.Spec()
		if t.Delayed.Count > 0 || len(b.messages) > 1 && (s.Partitions > 1 || t.RecordBytes < int64(t.runs)*b.core.Sizes().Block/2) {
			unshared += t.RecordBytes
		}
		if mayFit, refusal := t.to.destination.Rules.Admit(&t.Total); mayFit && s.Overflow == spec.WaitForRoom {
			blocking, err = t.to.Queue(), refusal
		} else if refusal != nil {
			return nil, refusal
		} else if s.Overflow == spec.WaitForRoom && !b.inTx && t.Freed.Count == 0 && b.ticket.IsBehind(t.to.Queue()) {
			blocking, err = t.to.Queue(), cmp.Or(err, errBehind)
		}
	}
	if unshared > int64(2*b.core.Options().MaxBatchBytes+len(b.data)) {
		return nil, fmt.Errorf("its destinations cannot share one copy, as they can of adjacent messages that are not scheduled, so %w", b.tooLarge())
	}
	return blocking, err
}

// size is what the placements take on disk.
func (b *batch) size() (n int64) {
	for i := range b.totals {
		n += b.totals[i].RecordBytes
	}
	return n
}

func (b *batch) scheduledBytes() (n int64) {
	for i := range b.totals {
		n += b.totals[i].Delayed.Bytes
	}
	return n
}

// margin is what a transaction that consumes must leave of the disk.
func (b *batch) margin(size int64) core.Margin {
	switch {
	case size <= b.frees:
		return core.ToFree
	case !b.core.Drained(b.rowBytes):
		return core.ToMove
	}
	return marginFor(b.destinations)
}
