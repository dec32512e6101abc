package millrace

import (
	"context"

	"github.com/millrace/millrace/internal/destination"
)

// Dead returns "<name>.dead", creating it if need be, with no cap on its name's
// length, its size or attempts. With a DeadLetter set, it holds only what that could
// not take.
func (q *Queue) Dead() (*Queue, error) { return q.dead() }

func (h *handle) dead() (*Queue, error) {
	n, err := h.entity.Dead(h.broker.refusal())
	if err != nil {
		return nil, err
	}
	return handleOf[Queue](h.broker, n), nil
}

// Redrive is called on a dead-letter queue. It moves the ready messages that match (nil:
// all) back to the queue each died in, attempts reset, and returns how many. One that
// died in a group, whose queue is gone, or whose ID is a pending job there again, stays.
//
// Each move is atomic, but the whole is not: if a queue is full it stops with
// [ErrFull], and the count says how far it got.
func (q *Queue) Redrive(ctx context.Context, match func(Message, []Death) bool) (int64, error) {
	if q.broker.isView {
		return 0, errView
	}
	if match == nil {
		return q.entity.Queue().Redrive(ctx, func(destination.Browsed) (bool, error) { return true, nil })
	}
	return q.entity.Queue().Redrive(ctx, matching(func(b Browsed) bool { return match(b.Message, b.Deaths) }))
}
