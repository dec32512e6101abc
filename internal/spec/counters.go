package spec

import "time"

// Counter names one of an entity's durable numbers. They are stored by position,
// so a new one goes last.
type Counter int

// The counters.
const (
	// What a destination holds now. Length and Bytes include the delayed, and are
	// kept by queues alone. Bytes are those of bodies.
	Length Counter = iota
	Bytes
	Delayed
	DelayedBytes

	// What has happened, ever.
	Published
	Duplicates
	Unroutable
	Delivered
	Acked
	Retried
	DeadLettered
	Expired    // and dropped
	Overflowed // and dropped
	Purged
	Cancelled
	Redriven
	Damaged   // lost with their block
	Missed    // removed from a topic before this reader came to them
	Removed   // by retention
	Compacted // by compaction

	// The engine's own bookkeeping, which no statistic shows.
	Moved           // messages that went elsewhere in the same queue
	TimerSerial     // the last serial number given to a timer
	StoredKeyLocks  // ordering keys whose lock is in the store
	Parked          // messages in the store that wait for those locks
	CompactedUpTo   // the records appended when the last compaction began
	TombstonesDue   // when tombstones next call for a compaction, or zero
	IndexPruned     // Removed, when the key index was last pruned
	Repartitionings // the times that partitions were added
	Erased          // records
	Skipped         // offsets that never had a record
	Untracked       // 1 while a queue with TrackIDs may hold a message with an ID that its job row does not name
	JobsDue         // when the rows of finished jobs are next looked through, or zero
	HistoryFrom     // the first generation of finished jobs that counts
	HistoryPart     // the latest part of their history, or zero
	counters
)

// Counts holds every Counter.
type Counts [counters]int64

// Valid reports whether c, which may have been read from the disk, is a counter.
func (c Counter) Valid() bool { return 0 <= c && c < counters }

// Amount is a number of messages, and the bytes of their bodies.
type Amount struct{ Count, Bytes int64 }

// One is the amount of one message.
func One(bytes int64) Amount { return Amount{1, bytes} }

// Plus returns a + b.
func (a Amount) Plus(b Amount) Amount { return Amount{a.Count + b.Count, a.Bytes + b.Bytes} }

// Minus returns a - b.
func (a Amount) Minus(b Amount) Amount { return Amount{a.Count - b.Count, a.Bytes - b.Bytes} }

// Stats is how an entity stands. Each kind fills what applies to it.
type Stats struct {
	Counts                 Counts
	Ready, InFlight        int64
	Members                int
	Deferred, AwaitingRoom int64 // wait in their logs for a time or for room, and of those the dead letters

	// These are filled only when details are asked for.
	Oldest     time.Time
	Paused     []Scope
	Busiest    []TenantStats
	Partitions []PartitionStats // a topic's, or those that a group or a queue reads
}

// TenantStats is millrace.TenantInfo, which documents it.
type TenantStats struct {
	Tenant          string
	Ready, InFlight int64
}

// PartitionStats is how one partition stands, and a reader in it.
type PartitionStats struct {
	Topic          string
	Partition      int
	First, Next    int64
	Bytes          int64
	Committed, Lag int64
	Member         int
	Failure        *Failure
}

// Failure is millrace.Failure, which documents it.
type Failure struct {
	Offset   int64
	Attempts int
	Cause    string
	Since    time.Time
}
