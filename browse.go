package millrace

import (
	"context"
	"iter"
	"time"

	"github.com/millrace/millrace/internal/destination"
)

// Browsed is a message that is looked at and not taken.
type Browsed struct {
	Message
	Attempts int     // spent so far
	Deaths   []Death // newest first
	InFlight bool
	Due      time.Time // zero unless it is scheduled, or waiting out a backoff
}

// Browse yields the queue's messages without taking any: those ready or in flight by
// priority and age, and then the delayed, soonest first. It is no snapshot, so a
// message that moves meanwhile may be missed or seen twice. After [ErrCorrupt] the
// loop may go on; any other error ends it.
func (q *Queue) Browse(ctx context.Context) iter.Seq2[Browsed, error] {
	return browse(ctx, q.entity.Queue().Browse)
}

// Scheduled yields the messages that wait for their DeliverAt, soonest first.
func (t *Topic) Scheduled(ctx context.Context) iter.Seq2[Browsed, error] {
	return browse(ctx, t.entity.Topic().BrowseDelayed)
}

func browse(ctx context.Context, each func(context.Context, func(destination.Browsed) bool) error) iter.Seq2[Browsed, error] {
	return func(yield func(Browsed, error) bool) {
		if err := each(ctx, func(s destination.Browsed) bool {
			if s.Err != nil {
				return yield(Browsed{}, s.Err)
			}
			b := Browsed{Attempts: s.Attempts, InFlight: s.InFlight, Due: s.Due}
			var err error
			b.Deaths, err = decode(s.Record, &b.Message)
			return yield(b, err)
		}); err != nil {
			yield(Browsed{}, err)
		}
	}
}
