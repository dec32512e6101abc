package group

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/topic"
)

// Member reads the partitions that it owns, for one goroutine. Its exported methods take
// the lock.
type Member struct {
	group      *Group
	id         int
	closed     bool
	partitions []*partition
	turn       int  // the index of the partition being read
	streak     int  // the records that it has given in a row
	alone      bool // the last Poll gave records that have been in a failed batch
	polling    core.Waitlist
	readers    map[*partition]*log.Reader // each reuses its memory for the next block
	window     prefetch
}

// A partition gives way to the member's next after this many records.
const recordsPerTurn = 32

var errMemberClosed = fmt.Errorf("%w: the member has left its group", errs.ErrClosed)

// number is m's ID, or zero for no member.
func (m *Member) number() int {
	if m == nil {
		return 0
	}
	return m.id
}

func (m *Member) usable() error {
	if m.closed {
		return cmp.Or(m.group.Core().Err(), errMemberClosed)
	}
	return m.group.Writable()
}

// view runs fn under the lock, if m can still be used.
func (m *Member) view(fn func() error) error {
	return m.group.Core().View(func() error {
		if err := m.usable(); err != nil {
			return err
		}
		m.closeWindow()
		return fn()
	})
}

// Poll commits done, unless that is zero or stale, and then appends at least one
// record to dst. Doing both at once saves a lock and a journal entry. The records
// are valid until a Poll with an empty dst.
func (m *Member) Poll(ctx context.Context, done Receipt, want *spec.Want, dst []Polled) ([]Polled, error) {
	err := ctx.Err()
	if err == nil && done.Assignment != nil {
		if r := m.window.commitAndTake(done); r != nil {
			dst = append(dst, Polled{})
			next := &dst[len(dst)-1] // filled in place, which is measurably faster
			next.Assignment, next.Offset, next.Record = done.Assignment, done.Offset+1, r
			return dst, nil
		}
	}
	c, start := m.group.Core(), len(dst)
	c.Lock()
	if m.closeWindow(); done.current() && c.Writable() == nil {
		done.Commit()
	}
	if start == 0 && want.Count > 1 {
		for _, r := range m.readers {
			r.Recycle()
		}
	}
	for steps := 1; err == nil; steps++ {
		if err = m.group.Consumable(); err != nil || m.closed {
			err = cmp.Or(m.usable(), err)
			break
		}
		m.group.balance()
		p := m.pick(len(dst) == 0, want)
		if m.group.HasPauses() {
			p = nil
		} else if p != nil && want.Ahead && m.losesPartition() {
			p = nil // a partition moves only while none of its records is out
		}
		if p == nil && want.NoWait {
			err = errs.ErrEmpty
		} else if p == nil {
			m.dropReaders()
			m.group.polling++
			err = c.Wait(ctx, &m.polling)
			m.group.polling--
		} else if dst, err = m.gather(p, want, dst); len(dst) > start {
			break
		} else if err == nil && (steps%16 == 0 || c.EntryIsLarge()) {
			err = c.Yield(ctx)
		}
	}
	if err = c.Unlock(err); err != nil {
		return dst[:start], err
	}
	return dst, nil
}

// pick returns the partition to read next, or nil. One that is on its way to another
// member is read last, so that it runs dry and can go. One whose record has failed
// only begins a batch, and shares it with no other.
func (m *Member) pick(beginning bool, want *spec.Want) (leaving *partition) {
	if m.turn >= len(m.partitions) {
		m.turn = 0
	}
	// With many partitions, each keeps its turn for a whole block, so that only one is in memory.
	if n := len(m.partitions); m.streak >= recordsPerTurn && n > 0 && (n <= topic.MaxLoadedCursors || !m.partitions[m.turn].Loaded()) {
		m.nextTurn()
	}
	for range m.partitions {
		if p := m.partitions[m.turn]; p.Unread() && (p.failed.end == 0 || p.mayRetry(beginning, want)) {
			if p.nextOwner == m {
				return p
			}
			leaving = p
		}
		m.nextTurn()
	}
	return leaving
}

func (m *Member) losesPartition() bool {
	return slices.ContainsFunc(m.partitions, func(p *partition) bool { return p.nextOwner != m })
}

func (m *Member) nextTurn() {
	m.turn, m.streak = m.turn+1, 0
	if m.turn >= len(m.partitions) {
		m.turn = 0
	}
}

// gather reads p, and then whatever else is in memory, until want is met.
func (m *Member) gather(p *partition, want *spec.Want, dst []Polled) ([]Polled, error) {
	if err := m.load(p, len(dst) == 0); err != nil || p.owner != m || m.group.HasPauses() {
		return dst, err
	}
	count, bytes := want.Count, want.MaxBytes()
	if m.alone = false; p.failed.end > 0 {
		if p.giveUpIfFatal(want) || !p.mayRetry(len(dst) == 0, want) { // the lock may have been let go of
			return dst, nil
		}
		if m.alone = p.apart(want); p.Offset() < p.failed.singlyUntil || p.risk(want).Alone() {
			count = 1
		}
	}
	if want.Handled && want.OnePlain() && len(dst) == 0 {
		if first, ok := m.openWindow(p); ok {
			return append(dst, first), nil
		}
	}
	for range core.StepsAtOnce {
		before := len(dst)
		dst, bytes = p.handOut(dst, count, bytes, want)
		count, m.streak = count-(len(dst)-before), m.streak+max(len(dst)-before, 1)
		if m.alone {
			m.nextTurn()
		}
		if count == 0 || bytes <= 0 || m.alone {
			break
		}
		p = m.pick(false, want)
		if p == nil || !p.Ready() {
			break
		}
	}
	return dst, nil
}

// load readies a partition's cursor. With reuse, no earlier record is needed any more.
func (m *Member) load(p *partition, reuse bool) error {
	if p.Ready() {
		return nil
	}
	r := m.readers[p]
	if r == nil {
		if m.readers == nil || len(m.readers) > topic.MaxLoadedCursors {
			m.dropReaders()
			m.readers = map[*partition]*log.Reader{}
		}
		r = &log.Reader{Reuse: true, Prefetch: true}
	}
	r.Keep = !reuse
	delete(m.readers, p) // Close must not touch it while it reads without the lock
	err := cmp.Or(p.Load(r), m.usable())
	if p.owner != m || m.closed {
		r.Rest() // and not used again, since the new owner may have been given the block
		return err
	}
	m.readers[p] = r
	if errs.Passing(err) {
		p.commitSkipped()
	}
	return err
}

func (m *Member) dropReaders() {
	for _, r := range m.readers {
		r.Rest()
	}
	m.readers = nil
}

// Commit moves the group past all of the receipts, or none.
func (m *Member) Commit(ctx context.Context, receipts []Receipt) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return m.view(func() error {
		for _, r := range receipts {
			if err := r.check(m.group.Core()); err != nil {
				return err
			}
			if p := r.Assignment.of; p.group != m.group {
				return fmt.Errorf("%w: the record was delivered by %v, not %v", errs.ErrInvalid, p.group, m.group)
			} else if p.owner != m {
				return fmt.Errorf("%w: another member holds %v", errs.ErrStale, p.Partition())
			}
		}
		for _, r := range slices.Backward(receipts) {
			if r.current() {
				r.Commit()
			}
		}
		return nil
	})
}

// Accept commits those of a handler's records that can still be committed.
func (m *Member) Accept(batch []Polled) error {
	return m.view(func() error {
		for i, p := range batch {
			if (i+1 == len(batch) || batch[i+1].Assignment != p.Assignment) && p.current() {
				p.Commit()
			}
		}
		return nil
	})
}

// Begin is called when a handler is about to start on a batch that has waited for a rate
// limiter. If a record has expired meanwhile, it takes the batch back and returns false.
func (m *Member) Begin(batch []Polled, want spec.Want) (begun bool, err error) {
	err = m.view(func() error {
		now := m.group.Core().Clock().Wall()
		if m.group.HasPauses() || slices.ContainsFunc(batch, func(p Polled) bool { return !p.current() || spec.Expiry(p.Record, 0) <= now }) {
			m.rewind()
			return nil
		}
		for _, p := range batch {
			if of := p.Assignment.of; countsCrashes(&want) && of.handled < of.handedOut {
				of.deliver(of.handedOut, 0)
			}
		}
		begun = true
		return nil
	})
	return begun, err
}

// Current removes from a batch the records whose assignment has ended.
func (m *Member) Current(batch []Polled) []Polled {
	c := m.group.Core()
	c.Lock()
	batch = slices.DeleteFunc(batch, func(p Polled) bool { return !p.current() })
	_ = c.Unlock(nil) // the next Poll meets a failure
	return batch
}

// Rewind reads again from the committed offsets.
func (m *Member) Rewind() error {
	return m.view(func() error {
		m.rewind()
		return nil
	})
}

func (m *Member) rewind() {
	for _, p := range slices.Clone(m.partitions) {
		p.rewind()
		p.handOverIfFree()
	}
}

// Close gives the member's partitions to the others.
func (m *Member) Close() {
	g := m.group
	g.Core().Lock()
	if !m.closed {
		m.closeWindow()
		m.closed = true
		for _, p := range m.partitions {
			p.nextOwner = nil
			p.handOver()
		}
		m.partitions = nil
		m.dropReaders()
		g.members = slices.DeleteFunc(g.members, func(o *Member) bool { return o == m })
		g.membersChanged()
		m.polling.WakeAll()
	}
	_ = g.Core().Unlock(nil) // a failure is no reason to stay
}
