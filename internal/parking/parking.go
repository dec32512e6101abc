// Package parking keeps the messages that wait for their key in the store, and the locks of those keys.
// It touches only those rows of a queue's key space, and their two counters.
//
// A waiter that does not fit in memory is parked: settled in its log, and copied to the store under its
// position. A second row, in the order of delivery, finds it again.
package parking

import (
	"cmp"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// Position is where a message is, or was, in a queue.
type Position struct {
	Log    int
	Offset int64
}

// InBackoff is the position of a key's owner that is waiting out a backoff.
var InBackoff = Position{Log: -1}

// Rank is a message's place in the order of delivery, among those of its key or its tenant.
type Rank struct {
	Class int   // its priority, doubled, plus one in a redelivery log; the higher goes first
	Order int64 // the kind of its lane, and then its offset
}

// The number of classes, and of the bits of an Order that hold the offset.
const (
	Classes    = 512
	OffsetBits = 61
)

// Before reports whether r goes first.
func (r Rank) Before(o Rank) bool {
	return r.Class > o.Class || r.Class == o.Class && r.Order < o.Order
}

// Lot is the parked messages of one queue.
type Lot struct {
	entity *core.Entity
	locks  map[string]*Lock // a cache, complete while it is as long as spec.StoredKeyLocks
	warm   bool             // the cache has been filled from the store
}

// NewLot returns that of a queue, as its key space has it.
func NewLot(n *core.Entity) Lot { return Lot{entity: n} }

// Row is the key of a parked message.
func (p *Lot) Row(at Position) string {
	return keys.In(p.entity.Space(), keys.Parked).Int(int64(at.Log)).Int(at.Offset).String()
}

func (p *Lot) waiterRow(key string, r Rank) string {
	return keys.In(p.entity.Space(), keys.Waiter).Text(key).Int(int64(Classes - r.Class)).Int(r.Order).String()
}

// waiterValue names the log of a parked message, unless its rank does.
func waiterValue(at Position) []byte {
	if at.Log < Classes {
		return nil
	}
	return keys.Key{}.Int(int64(at.Log))
}

// Park stores a record behind the owner of a key, and takes ownership of it. The caller saves the lock.
func (p *Lot) Park(key string, k *Lock, at Position, rank Rank, r segment.Record) {
	c := p.entity.Core()
	c.Put(p.Row(at), r)
	c.Put(p.waiterRow(key, rank), waiterValue(at))
	p.entity.Add(spec.Parked, 1)
	k.noteParked(rank)
}

// Unpark reverses Park.
func (p *Lot) Unpark(key string, k *Lock, at Position, rank Rank) {
	c := p.entity.Core()
	c.Delete(p.Row(at))
	c.Delete(p.waiterRow(key, rank))
	p.entity.Add(spec.Parked, -1)
	k.parked--
}

// First finds the next message that is parked behind a lock, which has one.
func (p *Lot) First(key string, k *Lock) (at Position, rank Rank) {
	c := p.entity.Core()
	c.Fail(c.Keys().Scan(p.waiterRow(key, k.from), keys.In(p.entity.Space(), keys.Waiter).Text(key).End(), func(key, value []byte) bool {
		k.from = Rank{Classes - int(keys.UintAt(key, len(key)-16)), keys.LastInt(key)}
		at = Position{cmp.Or(int(keys.UintAt(value, 0)), k.from.Class), k.from.Order & (1<<OffsetBits - 1)}
		return false
	}))
	return at, k.from
}
