package core

import (
	"errors"

	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/vfs"
	"github.com/millrace/millrace/segment"
)

// BetweenCheckpoints is View with no checkpoint under way, and no snapshot being taken, until fn returns.
func (n *Entity) BetweenCheckpoints(fn func() error) error {
	n.core.rewriting.Lock()
	defer n.core.rewriting.Unlock()
	n.core.storing.Lock()
	defer n.core.storing.Unlock()
	return n.View(fn)
}

// Rewrite replaces adjacent segments with copies of the records to keep, and stores what
// more adds in the same batch. Only this copy of the log changes, so the records that go
// must be durably settled or compacted already. The caller may know that it keeps at most so
// many bytes.
//
// It is for BetweenCheckpoints and AfterCheckpoint, and lets go of the lock meanwhile.
// Damage, or a disk without room for the copy, leaves everything as it was; any other
// error stops the broker.
func (l *Log) Rewrite(segments []log.Segment, atMost int64, keep func(int64, segment.Record) bool, more func(store.Batch)) error {
	c := l.entity.core
	var size int64
	for _, s := range segments {
		size += s.Bytes
	}
	if _, err := c.Commit(); err != nil {
		return err
	}
	if err := c.admitCopy(min(size, atMost)); err != nil {
		return err
	}
	changes := []*log.Change{l.Log.Rewrite(segments, keep)}
	err := c.write(changes, func(b store.Batch) error {
		err := c.disk.Write(b, changes)
		if err == nil && more != nil {
			more(b)
		}
		return err
	}, nil)
	if !IsDamage(err) && !errors.Is(err, vfs.ErrNoSpace) {
		c.Fail(err)
	}
	if l.entity.deleted {
		l.entity.Touch() // so that the next checkpoint deletes the copy too
	}
	if c.failure != nil {
		return c.failure
	}
	c.reap()
	return Classify(err)
}
