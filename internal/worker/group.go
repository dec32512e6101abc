package worker

import (
	"context"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/group"
	"github.com/millrace/millrace/internal/spec"
)

// Group hands g's records to handle, one at a time, until ctx ends, the broker stops,
// or a record fails for good and may not be skipped.
func Group(ctx context.Context, g *group.Group, opts Options, handle func(context.Context, *group.Polled) error) error {
	return runMembers(ctx, g, opts, func(p *pool, m *member) (err error) {
		var polled []group.Polled
		var done group.Receipt
		for want := p.want(1); err == nil; {
			polled, err = m.Poll(p.taking, done, &want, polled[:0])
			begun := err == nil
			if done = (group.Receipt{}); begun && want.Limited {
				begun, err = m.begin(polled)
			}
			if !begun {
				err = p.passOver(err)
			} else if o := p.call(func(ctx context.Context) error { return handle(ctx, &polled[0]) }); o == nil {
				done = polled[0].Receipt
			} else {
				_, err = m.end(polled, o)
			}
			if len(polled) > 0 {
				polled[0].Record = nil // or a worker that waits would keep a block in memory
			}
		}
		return err
	})
}

// GroupBatches is Group for a handler of batches.
func GroupBatches(ctx context.Context, g *group.Group, opts Options, decode Decoder[group.Polled]) error {
	return runMembers(ctx, g, opts, func(p *pool, m *member) error {
		return (&batcher[group.Polled]{pool: p, supply: m, decode: decode}).work()
	})
}

func runMembers(ctx context.Context, g *group.Group, opts Options, work func(*pool, *member) error) error {
	if err := opts.complete(); err != nil {
		return err
	}
	members, err := g.Join(opts.Workers)
	if err != nil {
		return err
	}
	return run(ctx, g.Entity, opts, func(p *pool, worker int) error {
		defer members[worker].Close()
		err := work(p, &member{Member: members[worker], group: g, pool: p})
		p.stop(err) // before another worker inherits the record that failed
		return err
	})
}

type member struct {
	*group.Member
	group *group.Group
	pool  *pool

	// The limiter has allowed this many records that expired meanwhile. The next take their turns.
	credit   int
	creditAt time.Time
}

// begin waits for the limiter. A partition's order is fixed, so holding its next records
// meanwhile keeps no other waiting.
func (m *member) begin(batch []group.Polled) (bool, error) {
	if m.pool.Limiter == nil {
		return true, nil
	}
	if time.Since(m.creditAt) > maxHold { // an idle spell saves up no burst
		m.credit = 0
	}
	if err := m.pool.awaitLimiter(len(batch) - m.credit); err != nil {
		return false, err // the member closes, which gives the batch back
	}
	begun, err := m.Begin(batch, m.pool.want(len(batch)))
	if m.credit, m.creditAt = max(m.credit, len(batch)), time.Now(); begun {
		m.credit = 0
	}
	return begun, err
}

func (m *member) take(ctx context.Context, want spec.Want, batch []group.Polled) ([]group.Polled, error) {
	return m.Poll(ctx, group.Receipt{}, &want, batch)
}

func (*member) size(p group.Polled) int                       { return len(p.Record.Body()) }
func (m *member) alone() bool                                 { return m.Alone() }
func (m *member) current(batch []group.Polled) []group.Polled { return m.Current(batch) }
func (m *member) giveBack([]group.Polled)                     { _ = m.Rewind() } // the next Poll meets its error
func (*member) giveBackEarly([]group.Polled)                  {}                 // a rewind could move a partition from under its handler

func (m *member) end(batch []group.Polled, o *outcome) (clean bool, err error) {
	switch {
	case o == nil:
		return true, m.Accept(batch)
	case o.excused, o == exited:
		return false, o.err
	}
	fatal, err := m.Fail(batch, o.failure)
	if fatal {
		err = fmt.Errorf("millrace: %v stopped at offset %d of topic %q, partition %d: %w",
			m.group, batch[0].Offset, batch[0].Assignment.Topic, batch[0].Assignment.Partition, o.err)
	}
	return false, err
}
