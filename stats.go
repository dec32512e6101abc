package millrace

import (
	"slices"
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/spec"
)

// QueueStats is what a queue holds now. Ready includes messages that wait for their
// key. Bytes are those of bodies. Dropped is the total of Expired, Overflowed and
// Damaged in [QueueInfo].
type QueueStats struct{ Ready, Delayed, InFlight, Bytes, Dropped int64 }

// Stats returns what the queue holds now. It changes nothing, and reads nothing from
// the disk. If timers are due or a Source has new records, it waits for those first.
func (q *Queue) Stats() (stats QueueStats, err error) {
	err = q.entity.Stats(false, func(s *spec.Stats) { stats = queueStats(s) })
	return stats, err
}

func queueStats(s *spec.Stats) QueueStats {
	c := &s.Counts
	return QueueStats{
		Ready: s.Ready, Delayed: c[spec.Delayed] + s.Deferred, InFlight: s.InFlight, Bytes: c[spec.Bytes],
		Dropped: c[spec.Expired] + c[spec.Overflowed] + c[spec.Damaged],
	}
}

// QueueInfo is a queue's statistics in full. The counts run from its creation, and
// survive restarts.
type QueueInfo struct {
	QueueStats
	Oldest    time.Time  // when the oldest message that is ready or in flight became ready; zero with none
	SourceLag int64      // offsets of its Source that it has yet to take
	Source    []Position // the next that it will take in each partition of that

	AwaitingRoom int64 // of the Delayed, those that have been given up, and wait for disk space for their dead letter

	Paused  []Scope
	Busiest []TenantInfo // up to ten named tenants, the largest backlog first

	Published, Duplicates, Delivered, Acked, Retried int64
	DeadLettered, Redriven, Purged, Cancelled        int64

	Expired, Overflowed int64 // and dropped, for want of a DeadLetter
	Damaged             int64 // lost to damage on the disk
	Missed              int64 // removed from its Source before it took them
}

// TenantInfo is what a queue holds of one tenant. While a queue has over 256 tenants with messages,
// it may leave out the first three of each.
type TenantInfo struct {
	Tenant          string
	Ready, InFlight int64
}

// Info returns the queue's statistics in full.
func (q *Queue) Info() (info QueueInfo, err error) {
	err = q.entity.Stats(true, info.fill)
	return info, err
}

func (info *QueueInfo) fill(s *spec.Stats) {
	c := &s.Counts
	*info = QueueInfo{
		QueueStats: queueStats(s), AwaitingRoom: s.AwaitingRoom, Oldest: s.Oldest, SourceLag: totalLag(s),
		Published: c[spec.Published], Duplicates: c[spec.Duplicates], Delivered: c[spec.Delivered],
		Acked: c[spec.Acked], Retried: c[spec.Retried], DeadLettered: c[spec.DeadLettered],
		Redriven: c[spec.Redriven], Purged: c[spec.Purged], Cancelled: c[spec.Cancelled],
		Expired: c[spec.Expired], Overflowed: c[spec.Overflowed], Damaged: c[spec.Damaged], Missed: c[spec.Missed],
	}
	for _, p := range s.Partitions {
		info.Source = append(info.Source, Position{p.Partition, p.Committed})
	}
	for _, scope := range s.Paused {
		info.Paused = append(info.Paused, Scope(scope))
	}
	for _, t := range s.Busiest {
		info.Busiest = append(info.Busiest, TenantInfo(t))
	}
}

// TopicInfo is a topic's statistics. The counts run from its creation.
type TopicInfo struct {
	Partitions []PartitionInfo
	Bytes      int64 // as stored
	Scheduled  int64 // waiting for their DeliverAt

	Published, Duplicates, Cancelled int64
	Removed                          int64 // offsets, by retention
	Compacted                        int64 // records, by compaction
	Erased                           int64 // records
}

// PartitionInfo is the offsets that a partition spans.
type PartitionInfo struct {
	First, Next int64 // equal if it is empty
	Bytes       int64
}

// Info returns the topic's statistics.
func (t *Topic) Info() (info TopicInfo, err error) {
	err = t.entity.Stats(true, info.fill)
	return info, err
}

func (info *TopicInfo) fill(s *spec.Stats) {
	c := &s.Counts
	*info = TopicInfo{
		Scheduled: c[spec.Delayed], Published: c[spec.Published], Duplicates: c[spec.Duplicates],
		Cancelled: c[spec.Cancelled], Removed: c[spec.Removed], Compacted: c[spec.Compacted], Erased: c[spec.Erased],
	}
	info.Partitions = slices.Grow(info.Partitions, len(s.Partitions))
	for _, p := range s.Partitions {
		info.Partitions, info.Bytes = append(info.Partitions, PartitionInfo{p.First, p.Next, p.Bytes}), info.Bytes+p.Bytes
	}
}

// GroupInfo is a consumer group's statistics. The counts run from its creation.
type GroupInfo struct {
	Members    int
	Paused     bool
	Lag        int64
	Partitions []GroupPartition // by topic, then partition

	Delivered, Retried, DeadLettered int64
	Missed                           int64 // offsets that retention removed before they were read
	Damaged                          int64 // offsets lost to damage on the disk
}

// GroupPartition is where a group stands in one partition.
type GroupPartition struct {
	Topic     string
	Partition int
	Committed int64 // the offset that a new member would start at
	Lag       int64
	Member    int // its owner, numbered in order of joining; 0 for none

	Failure *Failure // what holds it up, or has stopped Consume; nil if nothing does
}

// Failure is a record that a group's handler has failed on, and that is not committed yet. For
// a batch it is the first record of the partition. It survives a restart.
type Failure struct {
	Offset   int64
	Attempts int
	Cause    string    // the handler's last error, up to 4 KiB
	Since    time.Time // of the first failure
}

// Info returns the group's statistics.
func (g *ConsumerGroup) Info() (info GroupInfo, err error) {
	err = g.entity.Stats(true, info.fill)
	return info, err
}

func (info *GroupInfo) fill(s *spec.Stats) {
	c := &s.Counts
	*info = GroupInfo{
		Members: s.Members, Paused: len(s.Paused) > 0, Lag: totalLag(s), Delivered: c[spec.Delivered], Retried: c[spec.Retried],
		DeadLettered: c[spec.DeadLettered], Missed: c[spec.Missed], Damaged: c[spec.Damaged],
	}
	info.Partitions = slices.Grow(info.Partitions, len(s.Partitions))
	for _, p := range s.Partitions {
		info.Partitions = append(info.Partitions, GroupPartition{p.Topic, p.Partition, p.Committed, p.Lag, p.Member, (*Failure)(p.Failure)})
	}
}

func totalLag(s *spec.Stats) (lag int64) {
	for _, p := range s.Partitions {
		lag += p.Lag
	}
	return lag
}

// ExchangeInfo is an exchange's statistics.
type ExchangeInfo struct {
	Dropped int64 // unroutable, with DropUnroutable set
}

// Info returns the exchange's statistics.
func (e *Exchange) Info() (info ExchangeInfo, err error) {
	err = e.entity.Stats(false, func(s *spec.Stats) { info.Dropped = s.Counts[spec.Unroutable] })
	return info, err
}

// BrokerInfo is what a broker takes of its machine. The counts run from Open.
type BrokerInfo struct {
	DiskBytes, MaxDiskBytes     int64   // every file together, and the option
	DiskFill                    float64 // publishers get ErrFull as it nears 1; zero without MaxDiskBytes
	MemoryBytes, MaxMemoryBytes int64   // an estimate of buffers and caches, and the option
	Checkpoints                 int64

	Flushes      int64
	FlushTime    time.Duration // of all together
	FlushBuckets []FlushBucket
}

// FlushBucket counts the flushes that took no longer than UpTo.
type FlushBucket struct {
	UpTo  time.Duration
	Count int64
}

// Info returns the broker's statistics.
func (b *Broker) Info() (BrokerInfo, error) {
	u, err := b.engine.Usage()
	opts := b.engine.Core().Options()
	info := BrokerInfo{
		DiskBytes: u.DiskBytes, MaxDiskBytes: opts.MaxDiskBytes, DiskFill: fraction(u.DiskNeeded, opts.MaxDiskBytes),
		MemoryBytes: u.MemoryBytes, MaxMemoryBytes: opts.MaxMemoryBytes,
		Checkpoints: u.Checkpoints, Flushes: u.Flushes.Count, FlushTime: u.Flushes.Total,
	}
	for i, bound := range core.FlushBounds {
		info.FlushBuckets = append(info.FlushBuckets, FlushBucket{bound, u.Flushes.Within[i]})
	}
	return info, err
}

// fraction is zero where there is no limit.
func fraction(n, limit int64) float64 {
	if limit == 0 {
		return 0
	}
	return float64(n) / float64(limit)
}
