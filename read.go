package millrace

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/topic"
	"github.com/millrace/millrace/segment"
)

// ReadOptions say what [Topic.Read] yields.
type ReadOptions struct {
	From       Start
	Partitions []int  // default: all
	Key        string // only this key's records
	Filter     Filter
	Follow     bool   // wait for new records at the end
	Reverse    bool   // newest first, from the end back to From, with partitions merged by time, or for an indexed Key by arrival; not with Follow
	CaughtUp   func() // called once, on reaching the end as it stood when Read began
	BorrowBody bool   // faster: Body is read-only, and valid until the next record
}

// Filter selects records. Its zero value passes everything.
type Filter struct {
	Pattern string            // on the routing key, as in a topic exchange
	Headers map[string]string // all must be there
}

// Start is where to begin in a topic. Its zero value is [Oldest].
type Start struct{ at spec.Start }

// Oldest begins at the first record that each partition still holds.
func Oldest() Start { return Start{} }

// Newest begins after the last record, with whatever is appended next.
func Newest() Start { return Start{spec.Start{Kind: spec.Newest}} }

// AtOffset begins at one offset in every partition read. It gives [ErrGap] if that
// has been removed. A group cannot be ahead of its log, so it stops at the end.
func AtOffset(offset int64) Start { return Start{spec.Start{Kind: spec.AtOffset, Value: offset}} }

// AtPositions begins at an offset in each of some partitions. A Read starts other
// partitions at their oldest; a Seek leaves them.
func AtPositions(at ...Position) Start {
	positions := make([]spec.Position, len(at))
	for i, p := range at {
		positions[i] = spec.Position(p)
	}
	return Start{spec.Start{Kind: spec.AtPositions, Positions: positions}}
}

// AtTime begins at the first record appended at or after t.
func AtTime(t time.Time) Start { return Start{spec.Start{Kind: spec.AtTime, Value: spec.UnixNano(t)}} }

// Read yields each partition's records in order, up to the end as it stood when
// Read was called, or for as long as ctx lasts with Follow. It skips records past their
// TTL, as groups do, and covers every transaction before it. If compaction replaces records ahead of the reader, the end
// moves on to include what replaced them, so that no key is missed.
//
// After [ErrGap] or [ErrCorrupt] the loop may go on. Any other error is the last
// thing yielded, and that includes ctx's. A second loop over the result reads afresh.
func (t *Topic) Read(ctx context.Context, opts ReadOptions) iter.Seq2[Record, error] {
	wanted := topic.ReadOptions{
		From: opts.From.at, Partitions: slices.Clone(opts.Partitions), Key: opts.Key, Follow: opts.Follow, Reverse: opts.Reverse,
		Filter: spec.Filter{Pattern: opts.Filter.Pattern, Headers: maps.Clone(opts.Filter.Headers)},
	}
	first, refused := t.entity.Topic().NewReader(ctx, wanted)
	var looped atomic.Bool
	return func(yield func(Record, error) bool) {
		r, err := first, refused
		if looped.Swap(true) {
			r, err = t.entity.Topic().NewReader(ctx, wanted)
		}
		if err != nil {
			yield(Record{}, err)
			return
		}
		defer r.Close()
		if opts.Reverse {
			t.yieldBackwards(ctx, r, opts.BorrowBody, yield)
			return
		}
		for {
			switch step, err := r.Advance(ctx); {
			case err != nil:
				if !yield(Record{}, err) || !errs.Passing(err) {
					return
				}
			case step == topic.End:
				return
			case step == topic.CaughtUp:
				if opts.CaughtUp != nil {
					opts.CaughtUp()
				}
			case !t.yieldBlock(ctx, r, opts.BorrowBody, yield):
				return
			}
		}
	}
}

func (t *Topic) yieldBlock(ctx context.Context, r *topic.Reader, borrow bool, yield func(Record, error) bool) bool {
	record := Record{Position: Position{Partition: r.Partition()}, Topic: t.Name()}
	for ctx.Err() == nil {
		offset, stored := r.Next()
		if stored == nil {
			break
		}
		var err error
		if record.Offset, record.appended = offset, stored.Appended(); borrow {
			err = stored.FillBorrowing(record.stored(), nil)
		} else {
			err = stored.Fill(record.stored(), nil)
		}
		if err != nil {
			err = undecodable(err)
		}
		if !yield(record, err) {
			return false
		}
		if !stored.HasOnly(0) { // one with no fields leaves nothing behind
			record.Message = Message{}
		}
	}
	return true
}

func (t *Topic) yieldBackwards(ctx context.Context, r *topic.Reader, borrow bool, yield func(Record, error) bool) {
	r.Backwards(ctx, func(found topic.Found, err error) bool {
		if ended := ctx.Err(); ended != nil || err != nil {
			return yield(Record{}, cmp.Or(ended, err)) && ended == nil
		}
		record := Record{Position: Position(found.Position), Topic: t.Name()}
		err = record.fill(found.Record, borrow)
		return yield(record, err)
	})
}

// fill gives r its message and its time of appending.
func (r *Record) fill(stored segment.Record, borrow bool) error {
	if r.appended = stored.Appended(); borrow {
		return undecodable(stored.Borrow(r.stored(), nil))
	}
	return undecodable(stored.Decode(r.stored(), nil))
}

func undecodable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrCorrupt, err)
}
