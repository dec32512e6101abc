// Package topic keeps partitions, and readers' places in them. It touches a topic's
// logs and key index, and the committed offsets of its subscriptions. It knows a group
// or a queue only as a Subscriber to wake.
package topic

import (
	"cmp"
	"fmt"
	"sync/atomic"

	"github.com/millrace/millrace/internal/alarm"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/log"
	partitioner "github.com/millrace/millrace/internal/partition"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/internal/versions"
	"github.com/millrace/millrace/segment"
)

// Topic is a log in partitions.
type Topic struct {
	destination.Destination
	partitions    []*Partition
	nextKeyless   int             // the partition for the next message with no key
	subscriptions []*Subscription // of the groups and queues that read it now
	tailing       core.Waitlist   // the Readers that wait for new records
	allowsWindows bool

	newest     versions.Cache // a cache of the key index, for the keys that have been asked for
	prefetches int64
	known      versions.Known
	ends       int64           // the sum of the partitions' Next, or zero until the key index needs it
	erasures   atomic.Int64    // so that a Reader notices one without the lock
	erasing    map[string]bool // the keys for which Erase is under way
	erased     core.Waitlist   // the calls that wait for one of those

	size, added int64 // its bytes when last measured, and those appended since
	heldBack    bool  // retention is waiting for a reader
	retention   alarm.Alarm

	cleaner     *Cleaner
	cleaning    alarm.Alarm
	queued      bool // the cleaner has yet to come to it
	cleaningDue bool // and is to look for new work then, besides carrying out removals

	reopened bool  // the cleaner has not looked at it since Open
	dueSince int64 // the least spec.TombstonesDue of the records since the last compaction began
}

// Partition is one log of a topic.
type Partition struct {
	core.Log
	topic *Topic

	start       atomic.Int64 // a copy of Start, for readers without the lock
	oldest      int64        // when the record at Start was appended; zero if unknown
	misdated    misdated     // what retention need not read again
	indexedFrom int64        // the key index has the records from here on
	layouts     []stored.LayoutEnd

	compactedTo int64    // records before this offset may have replaced older ones
	removals    removals // that have been journalled and not yet carried out
}

// New makes n a topic. Configure gives it partitions.
func New(n *core.Entity, cleaner *Cleaner) *Topic {
	t := &Topic{cleaner: cleaner, erasing: map[string]bool{}}
	t.Init(n, t)
	t.retention.Init(n.Core().Alarms(), t.applyRetention)
	t.cleaning.Init(n.Core().Alarms(), t.considerCleaning)
	return t
}

// Configure applies the entity's spec, which has replaced old.
func (t *Topic) Configure(old *spec.Spec) {
	shape := t.shape()
	t.forgetNewest()
	t.known.Drop(t.Core())
	t.ends = 0
	for _, p := range t.partitions {
		if p.Shape = shape; t.Spec().IndexSpace != old.IndexSpace {
			p.indexedFrom = p.Next
		}
	}
	for len(t.partitions) < t.Spec().Partitions {
		p := &Partition{topic: t}
		p.Init(t.Entity, len(t.partitions), p, shape)
		t.partitions = append(t.partitions, p)
	}
	for _, sub := range t.subscriptions {
		sub.grow()
	}
	t.allowsWindows = t.Core().FastPaths() && windowsHandle(t.Spec())
}

// shape keeps segments small enough for retention to be exact, and blocks small
// enough for a read by key to be cheap.
func (t *Topic) shape() log.Shape {
	s, shape := t.Spec(), t.Shape()
	if s.MaxBytes > 0 {
		shape.SegmentBytes = min(shape.SegmentBytes, max(s.MaxBytes/16/int64(s.Partitions), 4<<10))
	}
	if s.IndexKeys {
		shape.BlockBytes = min(shape.BlockBytes, 16<<10)
	}
	shape.BlockBytes = int(min(int64(shape.BlockBytes), shape.SegmentBytes))
	return shape
}

// Redeclared applies a spec that the application has just declared to the records.
func (t *Topic) Redeclared(old *spec.Spec) {
	t.Destination.Redeclared(old)
	if t.tombstoneAge() < cmp.Or(old.TombstoneAge, defaultTombstoneAge) && t.Count(spec.TombstonesDue) != 0 {
		t.SetCount(spec.TombstonesDue, 1) // at once
	}
	t.Review()
}

// Review implements destination.Rules.
func (t *Topic) Review() {
	t.size, t.added = 0, 0
	for _, p := range t.partitions {
		t.size += p.storedBytes()
	}
	if s := t.Spec(); s.MaxAge > 0 || s.MaxBytes > 0 || s.DropRead {
		t.retention.Set(0)
	}
	t.cleanLater(t.Core().Clock().Wall())
}

// WakeAll makes every Reader that waits look again.
func (t *Topic) WakeAll() { t.tailing.WakeAll() }

// Destroy lets go of a topic whose entity has been removed.
func (t *Topic) Destroy() {
	t.Destination.Destroy()
	t.retention.Stop()
	t.cleaning.Stop()
	t.forgetNewest()
	t.known.Drop(t.Core())
}

// Readers yields the groups and queues that read the topic now.
func (t *Topic) Readers(yield func(*core.Entity) bool) {
	for _, sub := range t.subscriptions {
		if !yield(sub.reader) {
			return
		}
	}
}

// CheckPartition refuses a partition that the topic does not have.
func (t *Topic) CheckPartition(i int) error {
	if i < 0 || i >= len(t.partitions) {
		return fmt.Errorf("%w: %v has partitions 0 to %d, and no partition %d", errs.ErrInvalid, t, len(t.partitions)-1, i)
	}
	return nil
}

// TakesWholeBatches reports whether t has only settings under which it appends any batch
// for one partition as it is.
func (t *Topic) TakesWholeBatches() bool {
	s := t.Spec()
	return s.SetsOnly(spec.Spec{
		Durability: s.Durability, Codec: s.Codec, Partitions: s.Partitions, IndexKeys: s.IndexKeys, IndexSpace: s.IndexSpace,
		MaxAge: s.MaxAge, DropRead: s.DropRead, TombstoneAge: s.TombstoneAge,
		MaxBytes: s.MaxBytes, KeepUnread: s.KeepUnread && s.MaxBytes == 0, // together they refuse publishes
	})
}

// windowsHandle reports whether a topic has only settings under which it does nothing on a commit.
func windowsHandle(s *spec.Spec) bool {
	return s.SetsOnly(spec.Spec{
		Durability: s.Durability, Codec: s.Codec, Partitions: s.Partitions, IndexKeys: s.IndexKeys, IndexSpace: s.IndexSpace,
		MaxAge: s.MaxAge, MaxBytes: s.MaxBytes, Compact: s.Compact, TombstoneAge: s.TombstoneAge, DedupWindow: s.DedupWindow,
	})
}

// Place implements destination.Rules.
func (t *Topic) Place(r segment.Record, _ uint8, chosen int) *core.Log {
	if chosen != destination.AnyPartition || len(t.partitions) == 1 {
		return &t.partitions[max(chosen, 0)].Log
	}
	if key := r.Key(); key != "" {
		return &t.partitions[partitioner.ForKey(key, len(t.partitions))].Log
	}
	p := t.partitions[t.nextKeyless]
	t.nextKeyless++
	if t.nextKeyless == len(t.partitions) {
		t.nextKeyless = 0
	}
	return &p.Log
}

// Grew implements destination.Rules.
func (t *Topic) Grew(now int64) {
	s := t.Spec()
	if s.MaxAge > 0 {
		t.retention.Set(spec.Later(now, s.MaxAge))
	}
	if limit := s.MaxBytes; limit > 0 && t.size+t.added > limit && t.added > limit/32 {
		t.trimBytes(limit)
	}
	if s.Compact {
		t.cleanLater(now)
	}
}

// Fire implements destination.Rules. The record waits for a flush even if its timer was
// durable: an offset must not be seen, and then be given to another record after a crash.
func (t *Topic) Fire(timer destination.Timer, now int64) (read int64, ok bool) {
	return 0, t.FireScheduled(timer, now, false)
}

// Blocked implements destination.Rules.
func (t *Topic) Blocked() bool { return false }

// Waiting implements destination.Rules. What a topic keeps after it is read counts too, since
// reading that frees nothing.
func (t *Topic) Waiting() (bytes int64) {
	for i := 0; i < len(t.partitions) && t.Core().Drained(bytes); i++ {
		bytes += t.partitions[i].Bytes(t.partitions[i].Start)
	}
	return bytes
}

// Moved implements destination.Rules. A topic tracks no messages.
func (*Topic) Moved(segment.Record, *core.Log, bool) {}

// HasJob implements destination.Rules.
func (*Topic) HasJob(string) (bool, error) { return false, nil }

// Unscheduled implements destination.Rules.
func (*Topic) Unscheduled(destination.Timer) {}

// CountDelayed implements destination.Rules. A topic keeps no count of what it holds.
func (*Topic) CountDelayed(spec.Amount) {}

// RoomFreed implements destination.Rules. No publisher waits for room in a topic.
func (*Topic) RoomFreed() {}

// Stats fills in what is particular to a topic.
func (t *Topic) Stats(s *spec.Stats, detail bool) {
	for i := 0; detail && i < len(t.partitions); i++ {
		p := t.partitions[i]
		ps := p.stats()
		if ps.Bytes = p.storedBytes(); ps.Bytes == 0 && t.Spec().MaxBytes == 0 {
			ps.Bytes = p.Bytes(p.Start)
		}
		s.Partitions = append(s.Partitions, ps)
	}
}

func (p *Partition) stats() spec.PartitionStats {
	return spec.PartitionStats{Topic: p.topic.Name(), Partition: p.Index(), First: p.Start, Next: p.Visible()}
}

// Added implements core.LogOwner.
func (p *Partition) Added(first int64, records []byte) {
	p.topic.added += int64(len(records))
	if p.topic.Spec().IndexKeys {
		p.index(first, records)
	}
	if p.topic.Spec().Compact {
		p.topic.noteDeletions(records)
	}
}

// Shown implements core.LogOwner.
func (p *Partition) Shown() {
	p.topic.tailing.WakeAll()
	for _, sub := range p.topic.subscriptions {
		sub.idle = false
		sub.cursors[p.Index()].owner.Wake()
	}
}

func (p *Partition) String() string { return fmt.Sprintf("%v, partition %d", p.topic, p.Index()) }

// Gap returns the error for a reader whose next offset has been removed.
func (p *Partition) Gap(from int64) *errs.GapError {
	return &errs.GapError{Topic: p.topic.Name(), Partition: p.Index(), First: from, End: p.Start}
}
