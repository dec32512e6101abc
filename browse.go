package millrace

import (
	"cmp"
	"context"
	"iter"
	"time"

	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/segment"
)

// Browsed is a message that is looked at and not taken.
type Browsed struct {
	Message
	Attempts  int     // spent so far
	LastError string  // of its latest attempt to fail, up to 4 KiB
	Deaths    []Death // newest first
	InFlight  bool
	Due       time.Time // zero unless it is scheduled, or waiting out a backoff
	Appended  time.Time // when it was published, or else arrived or first became ready
	Cursor    string    // for BrowseFrom; safe in a URL
}

// Browse yields the queue's messages without taking any: by priority, and within that by tenant
// and age, and then the scheduled ones, soonest first. A message in a backoff may be among
// either. It is no snapshot, so a message that moves meanwhile may be missed or seen twice. After
// [ErrCorrupt] the loop may go on; any other error ends it.
func (q *Queue) Browse(ctx context.Context) iter.Seq2[Browsed, error] { return q.BrowseFrom(ctx, "") }

// BrowseFrom is Browse from the message that had a Cursor, or from the next if that has gone. Its
// cost does not depend on how many come before.
func (q *Queue) BrowseFrom(ctx context.Context, cursor string) iter.Seq2[Browsed, error] {
	return browse(ctx, cursor, q.entity.Queue().Browse)
}

// Scheduled yields the messages that wait for their DeliverAt, soonest first.
func (t *Topic) Scheduled(ctx context.Context) iter.Seq2[Browsed, error] {
	return browse(ctx, "", t.entity.Topic().BrowseDelayed)
}

// PurgeIf removes the messages that match, but for those in flight, and returns how many. It reads
// them all, in the order of Browse, and leaves the queue's Source alone.
func (q *Queue) PurgeIf(ctx context.Context, match func(Browsed) bool) (int64, error) {
	if q.broker.isView {
		return 0, errView
	}
	if match == nil {
		return 0, invalid("the function is nil")
	}
	return q.entity.Queue().PurgeIf(ctx, matching(match))
}

func matching(match func(Browsed) bool) func(destination.Browsed) (bool, error) {
	return func(s destination.Browsed) (bool, error) {
		b, err := browsed(s)
		return err == nil && match(b), err
	}
}

func browse(ctx context.Context, cursor string, each func(context.Context, string, func(destination.Browsed) bool) error) iter.Seq2[Browsed, error] {
	return func(yield func(Browsed, error) bool) {
		if err := each(ctx, cursor, func(s destination.Browsed) bool { return yield(browsed(s)) }); err != nil {
			yield(Browsed{}, err)
		}
	}
}

func browsed(s destination.Browsed) (Browsed, error) {
	if s.Err != nil {
		return Browsed{}, s.Err
	}
	b := Browsed{Attempts: s.Attempts, InFlight: s.InFlight, Due: s.Due, Appended: time.Unix(0, s.Record.Appended()), Cursor: s.Cursor}
	var h segment.History
	err := s.Record.Fill(b.stored(), &h)
	b.Deaths, b.LastError = deathsOf(&h), cmp.Or(s.Cause, h.LastError)
	return b, undecodable(err)
}
