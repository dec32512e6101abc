package topic

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/segment"
)

func (t *Topic) checkIndexes(key string) error {
	switch {
	case !t.Spec().IndexKeys:
		return fmt.Errorf("%w: %v was not declared with IndexKeys", errs.ErrInvalid, t)
	case key == "":
		return fmt.Errorf("%w: the key is empty", errs.ErrInvalid)
	}
	return nil
}

// Last returns a key's newest record, once that is durable. It takes the lock.
func (t *Topic) Last(ctx context.Context, key string) (last Found, err error) {
	var indexed bool
	if err = t.View(func() error {
		if err := cmp.Or(ctx.Err(), t.checkIndexes(key), t.AwaitPresent(ctx)); err != nil {
			return err
		}
		last, err = t.newestIndexed(key)
		indexed = last.Record != nil || t.isAllIndexed()
		if err == nil && last.Record != nil && last.Offset >= t.partitions[last.Partition].Visible() {
			return t.Core().AwaitFlush(ctx, t.Core().Head())
		}
		return err
	}); err == nil && !indexed {
		last, err = t.newestByReading(ctx, key)
	}
	if err == nil && last.Record == nil {
		err = fmt.Errorf("%w: %v has no record with the key %.300q", errs.ErrNotFound, t, key)
	}
	return last, err
}

// isAllIndexed is false while the topic has records from before IndexKeys was declared.
func (t *Topic) isAllIndexed() bool {
	return !slices.ContainsFunc(t.partitions, func(p *Partition) bool { return p.indexedFrom > p.Start })
}

// newestByReading is called without the lock. It finds no record if there is none.
func (t *Topic) newestByReading(ctx context.Context, key string) (newest Found, err error) {
	r, err := t.NewReader(ctx, ReadOptions{Key: key, Reverse: true})
	if err == nil {
		r.Backwards(ctx, func(found Found, failed error) bool {
			newest, err = found, failed
			return errors.Is(failed, errs.ErrGap)
		})
	}
	if errors.Is(err, errs.ErrGap) {
		err = nil
	}
	return newest, err
}

// candidates returns the key's last position in each partition, by the index.
func (t *Topic) candidates(key string, unlock bool) (all []spec.Position, err error) {
	if at, cached := t.cached(key); cached && at == spec.NoPosition || !t.known.MayHave(key) {
		return nil, nil
	} else if cached && len(t.partitions) == 1 {
		return []spec.Position{at}, nil
	}
	for before := len(t.partitions); before > 0; {
		at, found, err := t.lastIndexed(key, spec.Position{}, spec.Position{Partition: before}, unlock)
		if !found || err != nil {
			return all, err
		}
		all, before = append(all, at), at.Partition
	}
	return all, nil
}

// newestIndexed returns the newest record that the index has for a key, flushed or not, or none.
func (t *Topic) newestIndexed(key string) (newest Found, err error) {
	all, err := t.candidates(key, false)
	var greatest []byte
	for i := 0; i < len(all) && err == nil; i++ {
		p := t.partitions[all[i].Partition]
		var found Found
		var serial []byte
		if found, err = p.presentFrom(key, all[i].Offset); found.Record != nil && len(all) > 1 {
			serial, _, err = t.Core().Keys().Get(indexKey(t.Spec().IndexSpace, key, p.Index(), found.Offset))
		}
		if order := bytes.Compare(serial, greatest); found.Record != nil && (newest.Record == nil || order > 0 || order == 0 && t.isNewer(found, newest)) {
			newest, greatest = found, serial
		}
		err = p.Explain(err)
	}
	return newest, core.Classify(err)
}

// presentFrom returns the key's record at an offset or, if that has expired, the last before it that has not.
func (p *Partition) presentFrom(key string, offset int64) (found Found, err error) {
	for offset >= p.Start && err == nil {
		err = p.Scan(offset, offset+1, func(_ int64, r segment.Record) bool {
			found = Found{spec.Position{Partition: p.Index(), Offset: offset}, p.topic.present(r, p.topic.Spec().Compact)}
			return false
		})
		if found.Record != nil || err != nil {
			break
		}
		offset, err = p.lastWithKey(key, p.Start, offset)
	}
	return found, err
}

func (t *Topic) isNewer(a, b Found) bool {
	layout := func(f Found) int {
		p := t.partitions[f.Partition]
		if i := slices.IndexFunc(p.layouts, func(l stored.LayoutEnd) bool { return f.Offset < l.End }); i >= 0 {
			return p.layouts[i].Partitions
		}
		return len(t.partitions)
	}
	return cmp.Or(cmp.Compare(layout(a), layout(b)), cmp.Compare(a.Record.Appended(), b.Record.Appended())) > 0
}

// Expectation is a condition on a key's newest record.
type Expectation struct {
	Topic *Topic
	Key   string
	Last  spec.Position

	unindexed *spec.Position // the newest from before the index, once that is known
}

// Check returns ErrConflict unless the condition holds. It expects the lock. In a topic that has
// records from before its index it may let go of that, the first time.
func (e *Expectation) Check(ctx context.Context) error {
	t := e.Topic
	if err := cmp.Or(t.Usable(), t.checkIndexes(e.Key)); err != nil {
		return err
	}
	at, err := t.newestPosition(e.Key, e.Last)
	switch {
	case err != nil:
		return err
	case at != spec.NoPosition || t.isAllIndexed():
	case e.unindexed == nil:
		var found Found
		if failed := t.Core().Unlocked(func() { found, err = t.newestByReading(ctx, e.Key) }); failed != nil || err != nil {
			return cmp.Or(failed, err)
		}
		if e.unindexed = &found.Position; found.Record == nil {
			found.Position = spec.NoPosition
		}
		return e.Check(ctx)
	case *e.unindexed != spec.NoPosition: // it may have gone since
		p := t.partitions[e.unindexed.Partition]
		found, err := p.presentFrom(e.Key, e.unindexed.Offset)
		if err != nil {
			return core.Classify(p.Explain(err))
		}
		if found.Record != nil && !p.removals.has(found.Offset) {
			at = found.Position
		}
	}
	if at != e.Last {
		return fmt.Errorf("%w: the key %.300q of %v is at %s, and was expected at %s; read it again", errs.ErrConflict, e.Key, t, version(at), version(e.Last))
	}
	return nil
}

func version(at spec.Position) string {
	if at == spec.NoPosition {
		return "no record"
	}
	return fmt.Sprintf("offset %d of partition %d", at.Offset, at.Partition)
}

// newestPosition is newestIndexed that reads no record if the index agrees with what is expected.
func (t *Topic) newestPosition(key string, expected spec.Position) (spec.Position, error) {
	at, cached := t.cached(key)
	if cached && at == expected {
		return at, nil
	}
	t.fillKnown()
	all, err := t.candidates(key, false)
	switch {
	case err != nil:
		return at, core.Classify(err)
	case len(all) == 0:
		at = spec.NoPosition
	case len(all) == 1 && all[0] == expected:
		at = expected
	default:
		found, err := t.newestIndexed(key)
		if found.Record == nil {
			return spec.NoPosition, err
		}
		return found.Position, err
	}
	t.remember(key, at)
	return at, nil
}
