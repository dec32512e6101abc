// Package stored is the bytes of what a checkpoint holds besides records and keys: its root, and
// the state of each entity. It changes nothing.
package stored

import (
	"fmt"

	"github.com/millrace/millrace/internal/datadir"
	"github.com/millrace/millrace/internal/dedup"
	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/wire"
)

// Root is the row of a checkpoint that says where in the journal it stands.
type Root struct {
	Mark   journal.Mark
	NextID uint64
	Closed bool // no entry follows the mark

	Format   int    // of the entries that follow the mark
	Sequence uint64 // of the last entry before the mark; zero in format 1

	// What the disk budget must know at the next Open.
	Ceiling, Largest int64
}

// RootKey is where the Root is stored.
const RootKey = string(keys.Meta)

// Layout describes how a Root is stored.
func (r *Root) Layout(c *wire.Codec) {
	r.Mark.Layout(c)
	wire.Int(c, &r.NextID)
	wire.Bool(c, &r.Closed)
	if !c.More() {
		r.Format = 1
		return
	}
	wire.Int(c, &r.Format)
	wire.Int(c, &r.Sequence)
	wire.Int(c, &r.Ceiling)
	wire.Int(c, &r.Largest)
}

// ReadRoot returns the root of the checkpoint in a store, if there is one.
func ReadRoot(kv store.Reader) (r Root, found bool, err error) {
	value, found, err := kv.Get(RootKey)
	if found {
		err = wire.Decode(value, r.Layout)
	}
	return r, found, err
}

// CheckIsLatest refuses a checkpoint that is older than the journal knows of. Going on
// from it would lose what came later, and delete those segments as leftovers.
func (r *Root) CheckIsLatest(latest journal.Latest) error {
	if r.Sequence >= latest.Sequence {
		return nil
	}
	return fmt.Errorf("%w: %s is an older copy: it ends at entry %d, and %s says that a checkpoint reached entry %d",
		store.ErrCorrupt, datadir.State, r.Sequence, journal.LatestFile, latest.Sequence)
}

// State is what a checkpoint stores of an entity, besides its declaration and the keys
// in its key spaces. Each kind fills the parts that it has.
type State struct {
	Space         uint64
	IDs           dedup.Window
	Counts        []int64
	Logs          []LogState
	Subscriptions []SubscriptionState
	Removals      []Removal    // from format 2 on
	Handled       []Handled    // from format 2 on
	Paused        []spec.Scope // from format 2 on
}

// LogState is what a checkpoint stores of a log, besides its records.
type LogState struct {
	Index       int
	Offsets     []byte      // as log.Log lays them out
	IndexedFrom int64       // of a partition
	Settled     []byte      // of a queue's log, as offsets.Set lays them out
	Attempts    []Attempts  // of a queue's log
	Layouts     []LayoutEnd // of a partition, oldest first; from format 2 on
	Deferred    []Deferred  // of a queue's log; from format 2 on
	Lane        Lane        // of a queue's main log; from format 2 on
	Parked      int64       // of a queue's log in a bound lane; from format 2 on

	// From format 2 on, a queue's unsettled messages before this offset have spent one attempt, unless
	// Attempts says otherwise.
	TriedBefore int64
}

// Deferred is a message that waits in its log: until it is due or, if it has a reason to be
// dead-lettered, for room.
type Deferred struct {
	Offset, Due, Bytes int64
	Reason             string
}

// Lane says whose messages a queue puts in a log. The zero value is nobody's in particular.
type Lane struct {
	Kind, Priority uint8
	After          int64
	spec.Scope
}

// Attempts is how many a message has spent since it was appended.
type Attempts struct {
	Offset int64
	Spent  int    // or -1 if it has never been handed out
	Ended  int    // those up to the last that failed without a crash; from format 2 on
	Cause  string // of that failure; from format 2 on
}

// LayoutEnd says that a partition's records before End were appended while its topic had
// this many partitions, or fewer.
type LayoutEnd struct {
	Partitions int
	End        int64
}

// SubscriptionState is how far a reader has committed in each partition of a topic.
type SubscriptionState struct {
	Topic     uint64
	Committed []int64
}

// Handled says that a group's handlers hold the uncommitted records before End.
type Handled struct {
	Log uint64
	End int64
}

// Removal is offsets that compaction has given up, and that are still in segments.
type Removal struct {
	Partition int
	Examined  int64  // the records that replace them lie before this offset
	Offsets   []byte // as offsets.Set lays them out
}

// Layout describes how a State is stored.
func (s *State) Layout(c *wire.Codec) {
	wire.Int(c, &s.Space)
	s.IDs.Layout(c)
	wire.Slice(c, &s.Counts, wire.Int)
	wire.Slice(c, &s.Logs, func(c *wire.Codec, l *LogState) {
		wire.Int(c, &l.Index)
		wire.Bytes(c, &l.Offsets)
		wire.Int(c, &l.IndexedFrom)
		wire.Bytes(c, &l.Settled)
		wire.Slice(c, &l.Attempts, func(c *wire.Codec, a *Attempts) {
			wire.Int(c, &a.Offset)
			wire.Int(c, &a.Spent)
		})
	})
	wire.Slice(c, &s.Subscriptions, func(c *wire.Codec, s *SubscriptionState) {
		wire.Int(c, &s.Topic)
		wire.Slice(c, &s.Committed, wire.Int)
	})
	if !c.More() {
		return
	}
	wire.Slice(c, &s.Removals, func(c *wire.Codec, r *Removal) {
		wire.Int(c, &r.Partition)
		wire.Int(c, &r.Examined)
		wire.Bytes(c, &r.Offsets)
	})
	wire.Slice(c, &s.Handled, func(c *wire.Codec, h *Handled) {
		wire.Int(c, &h.Log)
		wire.Int(c, &h.End)
	})
	wire.Slice(c, &s.Paused, layoutScope)
	for i := range s.Logs {
		s.Logs[i].layoutSinceFormat2(c)
	}
}

func (l *LogState) layoutSinceFormat2(c *wire.Codec) {
	for i := range l.Attempts {
		wire.Int(c, &l.Attempts[i].Ended)
		wire.String(c, &l.Attempts[i].Cause)
	}
	wire.Slice(c, &l.Deferred, func(c *wire.Codec, d *Deferred) {
		wire.Int(c, &d.Offset)
		wire.Int(c, &d.Due)
		wire.Int(c, &d.Bytes)
		wire.String(c, &d.Reason)
	})
	wire.Int(c, &l.Parked)
	wire.Int(c, &l.TriedBefore)
	if wire.Int(c, &l.Lane.Kind); l.Lane.Kind != 0 {
		wire.Int(c, &l.Lane.Priority)
		wire.Int(c, &l.Lane.After)
		layoutScope(c, &l.Lane.Scope)
	}
	wire.Slice(c, &l.Layouts, func(c *wire.Codec, l *LayoutEnd) {
		wire.Int(c, &l.Partitions)
		wire.Int(c, &l.End)
	})
}

func layoutScope(c *wire.Codec, s *spec.Scope) {
	wire.String(c, &s.Tenant)
	wire.String(c, &s.Key)
}
