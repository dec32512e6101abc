// Package job keeps what a queue with TrackIDs knows of each ID: where its message is, what its handler
// has reported, and the history of those that have finished. It touches only those keys of the
// queue's key space.
package job

import (
	"cmp"
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
)

// Jobs is those of one queue.
type Jobs struct {
	*core.Entity
	common *Common

	// What has yet to be given to the store. Each copy of a broker does that when it sees fit.
	space  uint64 // that it belongs to
	recent recent
	open   part
	bytes  int64

	filter filter
	pass   pass
}

// Common is what the queues of one broker share. The zero value is ready.
type Common struct {
	recent  int // rows
	scratch []byte
	spare   endings // the largest that a queue has done with
}

// New returns those of a queue.
func New(n *core.Entity, common *Common) *Jobs { return &Jobs{Entity: n, common: common} }

const defaultKeep = 24 * time.Hour

// Keep is how long a finished job is known. It is negative for not at all.
func (j *Jobs) Keep() time.Duration { return cmp.Or(j.Spec().KeepFinished, defaultKeep) }

func (j *Jobs) isOld(finished, now int64) bool { return spec.Later(finished, j.Keep()) <= now }

func (j *Jobs) key(kind byte, id string) string { return keys.In(j.Space(), kind).Tail(id) }

func (j *Jobs) addBytes(change int64) {
	j.bytes += change
	j.Core().AddKeyBytes(change)
}

// followSpace forgets what is in memory if the queue's key space has been dropped.
func (j *Jobs) followSpace() {
	if j.space != j.Space() {
		j.forgetMemory()
	}
}

func (j *Jobs) forgetMemory() {
	j.addBytes(-j.bytes)
	j.common.recent -= j.recent.live
	if spare := &j.common.spare; cap(j.open.data) > cap(spare.data) {
		spare.data, spare.index = j.open.data[:0], j.open.index[:0]
	}
	j.space, j.recent, j.open.endings = j.Space(), recent{}, endings{}
}

// Save gives the store all that is in memory.
func (j *Jobs) Save() {
	j.followSpace()
	j.recent.each(func(id string, at Place) { j.store(id, Row{Place: at}, Begins) })
	j.storePart()
	j.forgetMemory()
}

// Destroy frees the memory of a queue that has been removed.
func (j *Jobs) Destroy() {
	j.forgetMemory()
	j.dropFilter()
}

// Apply makes the change that an operation on jobs stands for, and reports whether it made sense.
func (j *Jobs) Apply(o *op.Op) bool {
	switch o.Code {
	case op.SetJob:
		return j.applySet(o)
	case op.EndJob:
		return j.applyEnd(o.S[0])
	default:
		if o.N[1] <= j.Count(spec.HistoryPart) || o.N[1] > lastPart {
			return false
		}
		j.endPart(o.N[1])
		return true
	}
}
