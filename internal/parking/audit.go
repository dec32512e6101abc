package parking

import (
	"maps"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/audit"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/wire"
)

// Audit compares a queue's stored locks with the messages that are found.
type Audit struct {
	audit *audit.Audit
	lot   *Lot
	locks map[string]*foundLock
}

// foundLock is what an audit has found of one key's lock.
type foundLock struct {
	Lock             // with the parked messages as they were found
	counted    int64 // how many the store says there are
	ownerFound bool
}

// Audit begins one, by reading the locks.
func (p *Lot) Audit(a *audit.Audit) (*Audit, error) {
	x := &Audit{a, p, map[string]*foundLock{}}
	return x, a.Each(p.entity.Space(), keys.KeyLock, func(key string, value []byte) error {
		var k Lock
		if wire.Decode(value, k.layout) == nil {
			found := &foundLock{Lock: k, counted: k.parked}
			found.parked, x.locks[key[keys.SpaceSize:]] = 0, found
		}
		return nil
	})
}

// FoundParked is told of each parked message of a key.
func (x *Audit) FoundParked(key string, at Position, rank Rank) error {
	if x.locks[key] == nil {
		x.locks[strings.Clone(key)] = &foundLock{Lock: Lock{Owner: InBackoff}}
	}
	x.locks[key].noteParked(rank)
	return x.audit.IndexWith(x.lot.waiterRow(key, rank), waiterValue(at))
}

// Found is told of each other message. One that waits out a backoff owns its key, unless one in a log does.
func (x *Audit) Found(key string, at Position) {
	if k := x.locks[key]; k != nil && !k.ownerFound && (at == k.Owner || at == InBackoff) {
		k.Owner, k.ownerFound = at, true
	}
}

// Check notes the locks that do not match their messages.
func (x *Audit) Check() {
	var wrong int
	for _, k := range x.locks {
		if !k.ownerFound || k.parked != k.counted {
			wrong++
		}
	}
	a, found, counted := x.audit, int64(len(x.locks)), x.lot.entity.Count(spec.StoredKeyLocks)
	if (wrong > 0 || found != counted) && !a.Explained() {
		a.Note(audit.About(a.Source, "it counts %d keys whose messages wait, and has %d, of which %d do not match their messages", counted, found, wrong))
	}
}

// Restore stores the locks in a repair target, but has pass deal with each whose owner is lost.
func (x *Audit) Restore(target *Lot, pass func(key string, k *Lock)) error {
	target.entity.SetCount(spec.StoredKeyLocks, int64(len(x.locks)))
	for _, key := range slices.Sorted(maps.Keys(x.locks)) {
		if k := x.locks[key]; k.ownerFound {
			target.Save(key, &k.Lock)
		} else {
			pass(key, &k.Lock)
		}
		if err := x.audit.Advance(0); err != nil {
			return err
		}
	}
	return nil
}
