// Package replica is what it takes to keep another copy of a broker. Applications use it
// through contrib/offsite and contrib/cluster.
//
// Every change to a broker is one entry of its journal, and entries are numbered in
// sequence. A copy begins as a [Snapshot], which [Install] puts in a directory, and then
// applies each later entry as a [Follower]. The entries come from a [Feed], or from a
// broker that [Lead] has opened.
package replica

import (
	"bytes"
	"context"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
)

// Format is the version of the entries and snapshots that this release makes and takes.
const Format = op.Format

var bridge = engine.GetBridge[millrace.Broker, millrace.Options]()

func coreOf(b *millrace.Broker) *core.Core { return bridge.Unwrap(b).Core() }

// Sequence returns the number of b's last entry, and of the last that its checkpoint
// holds. It also works once b has stopped.
func Sequence(b *millrace.Broker) (last, checkpointed uint64) {
	c := coreOf(b)
	c.Lock()
	last, checkpointed = c.Sequence(), c.CheckpointedSequence()
	_ = c.Unlock(nil) // the numbers hold after a failure too
	return last, checkpointed
}

// Opened returns the number of the last entry that b had when it was opened.
func Opened(b *millrace.Broker) uint64 { return coreOf(b).Opened() }

// IsDiskFull reports whether b has lately run out of disk space, so that an open Snapshot may be in its way.
func IsDiskFull(b *millrace.Broker) bool { return coreOf(b).Tight() }

// Checkpoint returns once b's checkpoint holds every entry so far.
func Checkpoint(ctx context.Context, b *millrace.Broker) error {
	c := coreOf(b)
	return c.View(func() error { return c.AwaitCheckpoint(ctx) })
}

func noteKey(name string) string { return keys.New(keys.Note).Tail(name) }

// Note returns the value that SetNote last stored under a name, or nil.
func Note(b *millrace.Broker, name string) (value []byte, err error) {
	c := coreOf(b)
	err = c.View(func() error {
		value, _, err = c.Keys().Get(noteKey(name))
		return core.Classify(err)
	})
	return bytes.Clone(value), err
}

// SetNote durably stores a small value in b, out of the application's sight. It is an entry
// like any other, so snapshots, followers and backups have it. Repair leaves it out.
func SetNote(ctx context.Context, b *millrace.Broker, name string, value []byte) error {
	if err := bridge.Refusal(b); err != nil {
		return err
	}
	c := coreOf(b)
	return c.Change(ctx, spec.Synced, func() error {
		c.Put(noteKey(name), bytes.Clone(value))
		return nil
	})
}
