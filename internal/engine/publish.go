package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/queue"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/topic"
	"github.com/millrace/millrace/segment"
)

// Publish stores all of msgs, everywhere they route, or none.
func (n *Entity) Publish(ctx context.Context, msgs []segment.Message) error {
	b := n.engine.newBatch()
	err := b.publish(ctx, n, msgs, n.Writable)
	b.free()
	return err
}

// Append is Publish to a topic that reports positions. A nil partition is chosen as usual.
func (n *Entity) Append(ctx context.Context, partition *int, msgs []segment.Message, at func(i int, p spec.Position)) error {
	if partition == nil {
		return n.append(ctx, destination.AnyPartition, msgs, n.Writable, at)
	}
	return n.append(ctx, *partition, msgs, func() error { return cmp.Or(n.Writable(), n.Topic().CheckPartition(*partition)) }, at)
}

// AppendIf is Append of one key's messages, if that key's newest record is at a position.
func (n *Entity) AppendIf(ctx context.Context, last spec.Position, msgs []segment.Message, at func(i int, p spec.Position)) error {
	if len(msgs) == 0 || slices.ContainsFunc(msgs, func(m segment.Message) bool { return m.Key != msgs[0].Key }) {
		return fmt.Errorf("%w: AppendIf needs at least one message, and all with the same Key", errs.ErrInvalid)
	}
	expected := topic.Expectation{Topic: n.Topic(), Key: msgs[0].Key, Last: last}
	return n.append(ctx, destination.AnyPartition, msgs, func() error {
		if n.Writable() == nil {
			n.Topic().Prefetch(expected.Key)
		}
		if err := n.Writable(); err != nil {
			return err
		}
		return expected.Check(ctx)
	}, at)
}

func (n *Entity) append(ctx context.Context, partition int, msgs []segment.Message, check func() error, at func(i int, p spec.Position)) error {
	b := n.engine.newBatch()
	defer b.free()
	b.wantsPosition, b.partition = true, partition
	if err := b.publish(ctx, n, msgs, check); err != nil {
		return err
	}
	for i := 0; b.whole && i < len(msgs); i++ {
		at(i, spec.Position{Partition: b.first.Partition, Offset: b.first.Offset + int64(i)})
	}
	for i := 0; !b.whole && i < len(b.placements); i++ {
		at(b.placements[i].message, b.placements[i].at)
	}
	return nil
}

// AppendAt is Append at positions of the caller's choice, one for each message, and at times
// of appending, where those are not zero.
func (n *Entity) AppendAt(ctx context.Context, msgs []segment.Message, positions []spec.Position, times []int64) error {
	b := n.engine.newBatch()
	defer b.free()
	b.wantsPosition, b.mixed, b.positions, b.times = true, true, positions, times
	if err := b.publish(ctx, n, msgs, func() error { return cmp.Or(n.Writable(), n.Topic().CheckPositions(positions)) }); err != nil {
		return err
	}
	_ = n.View(func() error { // the records are stored, whatever has happened since
		n.Topic().Review() // they may be old already
		return nil
	})
	return nil
}

// Replace publishes a message to a queue in place of the pending job with its ID, if there is one.
func (n *Entity) Replace(ctx context.Context, m segment.Message) error {
	b := n.engine.newBatch()
	defer b.free()
	b.replaces, b.mixed = true, true
	return b.publish(ctx, n, []segment.Message{m}, func() (err error) {
		if err := n.Writable(); err != nil {
			return err
		}
		if b.replaced, err = n.Queue().FindJob(m.ID); err == nil && m.ID == "" {
			return fmt.Errorf("%w: Replace needs a message with an ID", errs.ErrInvalid)
		}
		b.acked = append(b.acked[:0], freed{n, b.replaced.Amount(), ""})
		return err
	})
}

// SkipTo moves the end of a topic's partition forward.
func (n *Entity) SkipTo(ctx context.Context, next spec.Position) error {
	return n.Change(ctx, func() error {
		err := n.Topic().CheckPositions([]spec.Position{next})
		if err == nil {
			n.Topic().SkipTo(next)
		}
		return err
	})
}

func (b *batch) publish(ctx context.Context, to *Entity, msgs []segment.Message, check func() error) error {
	c := b.core
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := b.add(to, msgs, false); err != nil {
		return err
	}
	c.Lock()
	if err := b.awaitRoom(ctx, check); err != nil {
		return c.Unlock(err)
	}
	required, err := b.commit()
	if err != nil {
		return c.Unlock(err)
	}
	return core.Unconfirmed(c.UnlockAndWait(ctx, required))
}

// awaitRoom returns once the batch is planned and there is room for it. Check runs
// first, and again after each wait. It expects the lock.
func (b *batch) awaitRoom(ctx context.Context, check func() error) error {
	err := b.tryUntilRoom(ctx, check)
	if b.waited {
		b.waited = false
		b.ticket.Leave()
	}
	return err
}

// A batch that fits, but is behind others that have waited, yields to them so many times before it
// joins their line. If each joined at once the line would never end, and every publish would park.
const maxYields = 8

func (b *batch) tryUntilRoom(ctx context.Context, check func() error) error {
	for c, refusals, yields := b.core, 0, 0; ; b.restamp() {
		if err := check(); err != nil {
			return err
		}
		if c.MemoryFull() {
			if err := c.AwaitMemoryToPublish(ctx); err != nil {
				return gaveUpWaiting(err)
			}
			continue
		}
		blocking, refusal := b.prepare()
		var again bool
		var err error
		switch undeclared := b.fullAndUndeclared(refusal); {
		case undeclared != nil: // expiry may make room
			again = true
			undeclared.AcceptSpec()
		case errors.Is(refusal, errBehind) && !b.waited && yields < maxYields:
			yields, again, err = yields+1, true, c.Unlocked(runtime.Gosched)
		case blocking != nil && !b.inTx:
			b.ticket.Join(blocking)
			b.waited, again, err = true, true, blocking.AwaitRoom(ctx)
		case b.diskFull:
			refusals++
			if again, err = c.AwaitReclaim(ctx, refusals); !again && err == nil {
				again, err = b.dropForDisk()
				refusals = 0
			}
		}
		if err != nil {
			return gaveUpWaiting(err)
		} else if !again {
			return refusal
		}
	}
}

// dropForDisk has a queue with DropOldest make room on the disk for the batch, and reports whether one has.
func (b *batch) dropForDisk() (dropped bool, err error) {
	for to := range b.destinations {
		if q := to.Queue(); q != nil {
			if dropped, err = q.DropForDisk(b.core.Shortfall(b.size() + b.rowBytes)); dropped || err != nil {
				break
			}
		}
	}
	return dropped, err
}

// fullAndUndeclared returns a queue that has no room for the batch, and awaits its declaration.
func (b *batch) fullAndUndeclared(refusal error) *queue.Queue {
	for i := 0; refusal != nil && i < len(b.totals); i++ {
		if t := &b.totals[i]; t.to.Queue() != nil && t.to.Queue().AwaitsDeclaration() {
			if full, _ := t.to.Queue().Admit(&t.Total); full {
				return t.to.Queue()
			}
		}
	}
	return nil
}

func gaveUpWaiting(err error) error {
	return fmt.Errorf("millrace: nothing was stored while waiting for room: %w", err)
}

// prepare plans the batch and checks every limit. With ErrFull it returns the queue that
// is full, if that has its publishers wait for room.
func (b *batch) prepare() (blocking *queue.Queue, err error) {
	b.whole, b.diskFull = b.planWhole(), false
	if !b.whole {
		err = b.plan(0)
	}
	b.routed = false
	if b.whole || err != nil {
		return nil, err
	}
	if blocking, err = b.admit(); err == nil {
		size := b.size() + b.rowBytes
		need := size + b.scheduledBytes()/2 // those are in the entry twice, so they take thrice their size
		if err = b.core.AdmitBytes(core.ToPublish, need); err != nil && b.consumes {
			err = b.core.AdmitBytes(b.margin(size), need)
		}
		b.diskFull = errors.Is(err, errs.ErrFull)
	}
	return blocking, err
}

// commit appends what has been planned, which nothing can refuse now, and commits the
// entry. It returns the journal position that the publisher must wait for, or zero.
func (b *batch) commit() (required int64, err error) {
	b.core.SetBatch(&b.data)
	if b.replaces {
		b.messages[0].to.Queue().RemoveJob(b.replaced, false)
	}
	if b.whole {
		b.storeWhole()
	} else {
		b.storePlacements()
	}
	return b.core.Commit()
}

func (b *batch) storePlacements() {
	for i := range b.placements {
		p := &b.placements[i]
		to, m := p.to, &b.messages[p.message]
		var timer destination.Timer
		b.core.RequireFlush(to.Synced())
		switch {
		case p.repeats != repeatsNone:
			b.answerDuplicate(p)
			continue
		case m.due != 0:
			timer = to.destination.Schedule(b.record(m), m.due)
		default:
			if b.positions != nil {
				b.partition = b.positions[p.message].Partition
				to.Topic().LeaveHole(b.positions[p.message])
				b.record(m).SetAppended(min(cmp.Or(b.times[p.message], b.now), b.now))
			}
			l := to.destination.Rules.Place(b.record(m), m.priority, b.partition)
			p.at = spec.Position{Partition: l.Index(), Offset: l.End()}
			if l.ExtendRun(m.from, m.end) {
				b.runs = append(b.runs, l)
			}
		}
		if m.hasID && to.Spec().TrackIDs {
			to.Queue().Track(b.record(m).ID(), p.at, timer)
		}
		if m.hasID && to.Spec().DedupWindow > 0 {
			at := p.at
			if m.due != 0 {
				at = destination.Stamped(m.due)
			}
			to.destination.RememberID(b.record(m).ID(), b.now, at)
		}
	}
	for _, l := range b.runs {
		l.EndRun()
	}
	b.runs = b.runs[:0]
	for _, exchange := range b.dropped {
		exchange.Add(spec.Unroutable, 1)
	}
	for i := range b.totals {
		b.totals[i].to.destination.Rules.Grew(b.now)
	}
}

// answerDuplicate gives a duplicate the position of the first, which may be hidden still.
func (b *batch) answerDuplicate(p *placement) {
	if p.repeats != repeatsStored {
		p.at = b.placements[p.repeats].at
	}
	p.to.Add(spec.Duplicates, 1)
	b.core.RequireFlush(b.core.HidesRecords())
}

// destinations yields the topics and queues that the batch was planned for.
func (b *batch) destinations(yield func(*Entity) bool) {
	if b.whole {
		slices.Values(b.targets)(yield)
		return
	}
	for i := 0; i < len(b.totals) && yield(b.totals[i].to); {
		i++
	}
}
