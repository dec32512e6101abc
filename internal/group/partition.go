package group

import (
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/alarm"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/quarantine"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/topic"
	"github.com/millrace/millrace/segment"
)

// partition is one partition as its group reads it. It has an owner, which reads it now,
// and a next owner, which the last rebalance chose. It passes from one to the other when
// the owner holds no record of it that is uncommitted.
type partition struct {
	*topic.Cursor
	group *Group

	handedOut        int64 // the end of what has been handed out
	assignment       *Assignment
	owner, nextOwner *Member

	backoff alarm.Alarm // set while a failed record waits for its next attempt
	failed  failures
	handled int64            // handlers hold the uncommitted records before this offset
	pass    *quarantine.Pass // while one of those has been through a crash
}

// Assignment is one member's tenure of one partition. A handover or a seek ends it.
type Assignment struct {
	Topic     string
	Partition int

	of  *partition
	end int64 // of all that was handed out under it
}

// Receipt identifies a record that a group has handed out.
type Receipt struct {
	Assignment *Assignment
	Offset     int64
}

// Polled is a record that has been handed out. The record is read-only.
type Polled struct {
	Receipt
	Record segment.Record
}

func (g *Group) attach(c *topic.Cursor) topic.CursorOwner {
	p := &partition{Cursor: c, group: g}
	p.backoff.Init(g.Core().Alarms(), func(int64) { p.Wake() })
	return p
}

func partitionOf(c *topic.Cursor) *partition { return c.Owner().(*partition) }

// Wake has the partition's owner look again.
func (p *partition) Wake() {
	if p.owner != nil {
		p.owner.polling.WakeAll()
	}
}

// rewind takes back all that is handed out and uncommitted.
func (p *partition) rewind() {
	p.Rewind()
	p.handedOut = p.Committed()
	p.endHandling()
}

func (p *partition) handOverIfFree() {
	if p.owner != p.nextOwner && p.Committed() >= p.handedOut {
		p.handOver()
	}
}

func (p *partition) handOver() {
	if old := p.owner; old != nil && !old.closed {
		old.partitions = slices.DeleteFunc(old.partitions, func(o *partition) bool { return o == p })
	}
	p.rewind()
	p.Unload()
	p.owner, p.assignment = p.nextOwner, nil
	if p.owner != nil {
		p.owner.partitions = append(p.owner.partitions, p)
		p.Wake()
	}
}

// assign returns the present assignment, which begins when it is first needed.
func (p *partition) assign() *Assignment {
	if p.assignment == nil {
		p.assignment = &Assignment{Topic: p.Partition().Entity().Name(), Partition: p.Partition().Index(), of: p}
	}
	return p.assignment
}

// handOut appends records of the loaded block, and returns the bytes left to fill.
func (p *partition) handOut(dst []Polled, count, bytes int, want *spec.Want) ([]Polled, int) {
	p.assign()
	start, risk := len(dst), quarantine.None
	if p.failed.end > 0 {
		risk = p.risk(want)
	}
	for len(dst)-start < count && bytes > 0 {
		offset, r := p.Next()
		if r == nil {
			break
		}
		dst, bytes, p.handedOut = append(dst, Polled{}), bytes-len(r), offset+1
		polled := &dst[len(dst)-1] // filled in place, which is measurably faster
		polled.Assignment, polled.Offset, polled.Record = p.assignment, offset, r
	}
	if !p.Loaded() {
		p.Unload()
	}
	p.assignment.end = max(p.assignment.end, p.handedOut)
	switch given := int64(len(dst) - start); {
	case given == 0:
	case !countsCrashes(want) || want.Limited:
		p.group.Add(spec.Delivered, given)
	default:
		p.deliver(p.handedOut, given)
	}
	if risk != quarantine.None && len(dst) > start && p.pass == nil {
		p.pass = p.group.gate.Enter(risk, true)
	}
	if len(dst) == start {
		p.commitSkipped()
	}
	return dst, bytes
}

// commitSkipped commits what the reader has passed over, once nothing before it is
// uncommitted. Otherwise filtered records would count as lag and hold back retention.
func (p *partition) commitSkipped() {
	if p.Committed() >= p.handedOut {
		p.commit(p.Offset())
	}
}

func (p *partition) commit(offset int64) {
	p.Commit(offset)
	if p.failed.end > 0 {
		p.forgetCommittedFailures()
	}
	p.handOverIfFree()
}

// current reports whether the assignment under which r was handed out still stands.
func (r Receipt) current() bool {
	return r.Assignment != nil && r.Assignment.of.assignment == r.Assignment
}

// check returns why r cannot be committed in a broker, if so.
func (r Receipt) check(c *core.Core) error {
	if r.Assignment == nil || r.Assignment.of.group.Core() != c {
		return fmt.Errorf("%w: no group of this broker delivered the record", errs.ErrInvalid)
	}
	switch r.Assignment.of.CloseWindow(); {
	case !r.current():
		return fmt.Errorf("%w: %v was delivered before a seek, or before the partition moved", errs.ErrStale, r)
	case r.Offset < 0 || r.Offset >= r.Assignment.end:
		return fmt.Errorf("%w: %v has not been delivered", errs.ErrInvalid, r)
	}
	return nil
}

// CheckUncommitted returns why r cannot be committed in a broker, or has been already.
func (r Receipt) CheckUncommitted(c *core.Core) error {
	err := r.check(c)
	if err == nil && r.Offset < r.Assignment.of.Committed() {
		return r.ErrCommitted()
	}
	return err
}

// ErrCommitted is the error for committing r twice in transactions.
func (r Receipt) ErrCommitted() error {
	return fmt.Errorf("%w: %v is committed already", errs.ErrStale, r)
}

func (r Receipt) String() string {
	return fmt.Sprintf("offset %d of %v", r.Offset, r.Assignment.of.Partition())
}

// Synced reports whether r's topic asks a transaction to wait for a flush.
func (r Receipt) Synced() bool { return r.Assignment.of.Partition().Entity().Synced() }

// Frees returns about how many bytes committing r lets its topic drop.
func (r Receipt) Frees() int64 {
	c := r.Assignment.of.Cursor
	if p := c.Partition(); p.Entity().Spec().DropRead {
		return p.Bytes(c.Committed()) - p.Bytes(r.Offset+1)
	}
	return 0
}

// Commit moves the group past a receipt that has been checked, and never back.
func (r Receipt) Commit() {
	p, to := r.Assignment.of, r.Offset+1
	if to > p.Offset() { // it was handed out before a rewind
		p.MoveTo(to)
	}
	if to >= p.handedOut {
		to = p.Offset()
	}
	p.commit(to)
}
