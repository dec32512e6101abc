package group

import (
	"slices"
	"time"

	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/topic"
	"github.com/millrace/millrace/internal/window"
	"github.com/millrace/millrace/internal/wire"
)

// A group stores nothing for each record. It journals how far its handlers have been
// given each partition, and at Open whatever of that is uncommitted has been through a crash.

// failures is how a partition's first uncommitted records have fared. It is a row of the
// group's key space until they are committed.
type failures struct {
	end int64 // all of it is about records before this offset; zero if there is nothing

	offset      int64
	count       int     // of the errors that the record at offset has met, alone or first in a batch
	cause       string  // of the latest of those errors
	since       int64   // when the first was
	reason      string  // why it has been given up, if its dead letter waits for room
	singlyUntil int64   // records before this go one at a time, to find which spoils a batch
	crashes     []crash // with distinct ends
	aloneUntil  int64   // the record before this has been through a crash in quarantine
}

// crash says that handlers held the uncommitted records before end at a number of crashes.
type crash struct {
	end   int64
	count int
}

func (f *failures) layout(c *wire.Codec) {
	wire.Int(c, &f.end)
	wire.Int(c, &f.offset)
	wire.Int(c, &f.count)
	wire.String(c, &f.cause)
	wire.Int(c, &f.since)
	wire.String(c, &f.reason)
	wire.Int(c, &f.singlyUntil)
	wire.Int(c, &f.aloneUntil)
	wire.Slice(c, &f.crashes, func(c *wire.Codec, k *crash) {
		wire.Int(c, &k.end)
		wire.Int(c, &k.count)
	})
}

// of returns what has ended the attempts of the first record at or after an offset.
func (f *failures) of(offset int64) (errors, crashes int) {
	for _, k := range f.crashes {
		if offset < k.end {
			crashes += k.count
		}
	}
	if offset <= f.offset {
		errors = f.count
	}
	return errors, crashes
}

// failure describes the error that holds the partition up, if one does.
func (p *partition) failure() *spec.Failure {
	f := &p.failed
	if f.since == 0 || f.offset < p.Committed() {
		return nil
	}
	_, crashes := f.of(f.offset)
	return &spec.Failure{Offset: f.offset, Attempts: max(f.count+crashes, 1), Cause: f.cause, Since: time.Unix(0, f.since)}
}

func (p *partition) failuresRow() string {
	return keys.In(p.group.Space(), keys.Failures).Uint(p.Partition().ID).String()
}

func (p *partition) setFailures(f failures) {
	if c := p.group.Core(); f.end > 0 {
		c.Put(p.failuresRow(), wire.Encode(f.layout))
	} else if p.failed.end > 0 {
		c.Delete(p.failuresRow())
	}
	p.failed = f
}

func (p *partition) forgetCommittedFailures() {
	if _, crashes := p.failed.of(p.Committed()); crashes == 0 || p.Committed() >= p.handedOut {
		p.leaveQuarantine()
	}
	if p.Committed() >= p.failed.end {
		p.backoff.Stop()
		p.setFailures(failures{})
	}
}

func (p *partition) leaveQuarantine() {
	p.pass.Leave()
	p.pass = nil
}

// countsCrashes reports whether a crash is to spend an attempt of the records asked for.
func countsCrashes(want *spec.Want) bool { return want.Handled && !want.Forgiven }

// deliver journals that handlers hold the uncommitted records before end, and counts some
// deliveries.
func (p *partition) deliver(end, deliveries int64) {
	g := p.group
	g.Core().Entry().Add4(op.Deliver, int64(g.ID()), int64(p.Partition().ID), end-p.Committed(), deliveries)
	g.AddDerived(spec.Delivered, deliveries)
	p.handled = end
}

// Apply replays an operation that only a group has, for one of its cursors.
func Apply(c *topic.Cursor, o *op.Op) {
	switch p := partitionOf(c); o.Code {
	case op.OpenGroupWindow:
		p.group.windows.Opened(p, window.Journalled{Began: o.N[2], Line: o.N[3]})
	case op.CloseGroupWindow:
		p.group.windows.Closed(p)
	default:
		p.deliver(c.Committed()+o.N[2], o.N[3])
	}
}

// RestoreHandled gives a group's cursor the end that a checkpoint has stored.
func RestoreHandled(c *topic.Cursor, end int64) { partitionOf(c).handled = end }

// endHandling notes that no handler holds a record of p any more.
func (p *partition) endHandling() {
	p.leaveQuarantine()
	if p.handled > p.Committed() && p.group.Writable() == nil {
		p.deliver(p.Committed(), 0)
	}
}

// RefundAttempts makes sure that closing the broker does not count as a crash.
func (g *Group) RefundAttempts() {
	for c := range g.Subscriber.Cursors {
		partitionOf(c).endHandling()
	}
}

// resumeAttempts loads the failures, and adds the crash that has just ended, if one has.
func (g *Group) resumeAttempts() {
	c, stored := g.Core(), map[string][]byte{}
	c.Fail(keys.In(g.Space(), keys.Failures).Each(c.Keys(), func(key string, value []byte) error {
		stored[key] = value
		return nil
	}))
	for cursor := range g.Subscriber.Cursors {
		p := partitionOf(cursor)
		if len(stored) > 0 && stored[p.failuresRow()] != nil {
			c.Fail(wire.Decode(stored[p.failuresRow()], p.failed.layout))
		}
		if p.handled > p.Committed() && g.Writable() == nil {
			p.addCrash()
			p.endHandling()
		}
	}
}

func (p *partition) addCrash() {
	f := p.failed
	if p.risk(&spec.Want{Handled: true}).Alone() {
		f.aloneUntil = p.handled
	}
	f.crashes = slices.DeleteFunc(f.crashes, func(k crash) bool { return k.end <= p.Committed() })
	if i := slices.IndexFunc(f.crashes, func(k crash) bool { return k.end == p.handled }); i >= 0 {
		f.crashes[i].count++
	} else {
		f.crashes = append(f.crashes, crash{p.handled, 1})
	}
	f.end = max(f.end, p.handled)
	p.setFailures(f)
}
