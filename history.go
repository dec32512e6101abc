package millrace

import (
	"context"

	"github.com/millrace/millrace/internal/spec"
)

// NoRecord is the last position of a key that has no records.
func NoRecord() Position { return Position(spec.NoPosition) }

// Last returns a key's newest record, or [ErrNotFound], at a cost that does not depend on its
// history. That may be a tombstone. Last, AppendIf and [Tx.Expect] are [ErrInvalid] without IndexKeys.
// If the topic has records from before it was indexed, they read those for a key with no later one.
func (t *Topic) Last(ctx context.Context, key string) (Record, error) {
	found, err := t.entity.Topic().Last(ctx, key)
	if err != nil {
		return Record{}, err
	}
	r := Record{Position: Position(found.Position), Topic: t.Name()}
	err = r.fill(found.Record, false)
	return r, err
}

// AppendIf appends msgs, which all have one key, if that key's newest record is still at last.
// Otherwise it returns [ErrConflict]. It sees every kind of publish, flushed yet or not.
func (t *Topic) AppendIf(ctx context.Context, last Position, msgs ...Message) ([]Position, error) {
	if t.broker.isView {
		return nil, errView
	}
	at := make([]Position, len(msgs))
	if err := t.entity.AppendIf(ctx, spec.Position(last), storedAll(msgs), func(i int, p spec.Position) { at[i] = Position(p) }); err != nil {
		return nil, err
	}
	return at, nil
}

// Erase removes all of a key's records, at once and durably, along with their dedup IDs and the key's
// scheduled messages. No reader sees them once it returns. Other records keep their offsets and times,
// and the holes are no [ErrGap]. Without IndexKeys it reads the whole topic. The bytes stay in the
// files until [Broker.Scrub].
func (t *Topic) Erase(ctx context.Context, key string) error {
	if t.broker.isView {
		return errView
	}
	return t.entity.Topic().Erase(ctx, key)
}

// Scrub returns once no file of the directory holds the body, key or value of anything that was erased,
// compacted away, trimmed, acked, purged or deleted before the call. Other work goes on meanwhile. It
// rewrites the checkpoint and each segment that holds some, and waits for any Backup that is under way.
//
// It cannot reach backups and other copies of the broker, copies of a record that queues still hold,
// or the blocks that the file system and the device keep for themselves. The ID of a message that was
// acked, trimmed or compacted earlier stays for its DedupWindow, and a finished job's ID, tenant, error and report for KeepFinished.
func (b *Broker) Scrub(ctx context.Context, progress func(Progress)) error {
	if b.isView {
		return errView
	}
	return b.engine.Scrub(ctx, func(step string, done, total int64) {
		if progress != nil {
			progress(Progress{step, done, total})
		}
	})
}
