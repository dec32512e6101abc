package parking

import (
	"strings"

	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/wire"
)

// Lock says, durably, which message owns a key.
type Lock struct {
	Owner       Position
	Preemptible bool // the owner has not been handed out since it got the lock
	parked      int64
	from        Rank // no parked message of the key comes before it
}

func (k *Lock) layout(c *wire.Codec) {
	wire.Int(c, &k.Owner.Log)
	wire.Int(c, &k.Owner.Offset)
	wire.Int(c, &k.from.Class)
	wire.Int(c, &k.from.Order)
	wire.Int(c, &k.parked)
	wire.Bool(c, &k.Preemptible)
}

// HasParked reports whether any message is parked behind the owner.
func (k *Lock) HasParked() bool { return k.parked != 0 }

func (k *Lock) noteParked(at Rank) {
	k.parked++
	if k.parked == 1 || at.Before(k.from) {
		k.from = at
	}
}

// maxCachedLocks bounds a queue's cache. Past it, each keyed message costs a read.
const maxCachedLocks = 16 << 10

func (p *Lot) lockRow(key string) string { return keys.In(p.entity.Space(), keys.KeyLock).Tail(key) }

// Lock returns a key's lock if that is in the store, or nil.
func (p *Lot) Lock(key string) *Lock {
	if key == "" || p.entity.Count(spec.StoredKeyLocks) == 0 {
		return nil
	}
	return p.find(key)
}

func (p *Lot) find(key string) *Lock {
	c := p.entity.Core()
	if !p.warm {
		p.warm = true
		p.Locks(p.cache)
	}
	if k := p.locks[key]; k != nil || int64(len(p.locks)) == p.entity.Count(spec.StoredKeyLocks) {
		return k
	}
	value, found, err := c.Keys().Get(p.lockRow(key))
	if c.Fail(err); !found {
		return nil
	}
	k := new(Lock)
	c.Fail(wire.Decode(value, k.layout))
	p.cache(key, k)
	return k
}

// Locks yields a copy of each lock. The loop may not use the store.
func (p *Lot) Locks(yield func(key string, k *Lock) bool) {
	if p.entity.Count(spec.StoredKeyLocks) == 0 {
		return
	}
	c := p.entity.Core()
	from, to := keys.In(p.entity.Space(), keys.KeyLock).Range()
	c.Fail(c.Keys().Scan(from, to, func(key, value []byte) bool {
		k := new(Lock)
		c.Fail(wire.Decode(value, k.layout))
		return yield(string(key[keys.SpaceSize:]), k)
	}))
}

// cache reports whether there was room.
func (p *Lot) cache(key string, k *Lock) bool {
	if len(p.locks) >= maxCachedLocks {
		return false
	}
	if p.locks == nil {
		p.locks = map[string]*Lock{}
	}
	p.locks[strings.Clone(key)] = k
	return true
}

// NewLock returns one for a key that has none. The caller saves it.
func (p *Lot) NewLock(key string) *Lock {
	k := new(Lock)
	p.warm = p.warm || p.entity.Count(spec.StoredKeyLocks) == 0
	p.entity.Add(spec.StoredKeyLocks, 1)
	p.cache(key, k)
	return k
}

// Save stores a key's lock.
func (p *Lot) Save(key string, k *Lock) { p.entity.Core().Put(p.lockRow(key), wire.Encode(k.layout)) }

// Delete removes a lock that has nothing parked behind it.
func (p *Lot) Delete(key string) {
	p.entity.Core().Delete(p.lockRow(key))
	p.entity.Add(spec.StoredKeyLocks, -1)
	delete(p.locks, key)
}
