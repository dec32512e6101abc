package core

import (
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/internal/wire"
)

// Owner is the topic, queue, group, exchange or table that an entity belongs to, as a
// checkpoint and recovery see it.
type Owner interface {
	// Logs yields the entity's logs.
	Logs(yield func(*Log) bool)

	// Log returns the log with an index, or nil if the entity can have none such.
	Log(index int) *Log

	// Configure applies the entity's spec, which has replaced old.
	Configure(old *spec.Spec)

	// Save fills in what only the owner knows of the entity's state, in memory that will not change, and
	// Restore reads it.
	Save(*stored.State)
	Restore(*stored.State) error

	// Apply replays an operation that only the owner knows, and reports whether it made
	// sense. If the operation is about a log, Log has returned that.
	Apply(*op.Op) bool

	// Resume rebuilds what is not stored, once recovery is complete.
	Resume()

	// AfterCheckpoint is called once a checkpoint has stored the entity, also in a follower.
	// It may call Log.Rewrite.
	AfterCheckpoint()
}

// NoLogs is embedded in an Owner that has no logs, and no operations of its own.
type NoLogs struct{}

// Logs implements Owner.
func (NoLogs) Logs(func(*Log) bool) {}

// Log implements Owner.
func (NoLogs) Log(int) *Log { return nil }

// Configure implements Owner.
func (NoLogs) Configure(*spec.Spec) {}

// Save implements Owner.
func (NoLogs) Save(*stored.State) {}

// Restore implements Owner.
func (NoLogs) Restore(s *stored.State) error {
	if len(s.Logs) > 0 {
		return wire.ErrMalformed
	}
	return nil
}

// Apply implements Owner.
func (NoLogs) Apply(*op.Op) bool { return false }

// Resume implements Owner.
func (NoLogs) Resume() {}

// AfterCheckpoint implements Owner.
func (NoLogs) AfterCheckpoint() {}
