package engine

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/queue"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// replyPrefix begins the ReplyTo of a call to Request. The answer goes straight to
// that caller, and is not stored: the caller would not outlive a crash either.
const replyPrefix = "millrace.reply."

// Request publishes m and waits for its answer.
func (n *Entity) Request(ctx context.Context, m segment.Message) (segment.Record, error) {
	if m.ReplyTo != "" || !m.DeliverAt.IsZero() {
		return nil, fmt.Errorf("%w: a request cannot have its own ReplyTo or a DeliverAt", errs.ErrInvalid)
	}
	e, c, token, answer := n.engine, n.Core(), rand.Text(), make(chan segment.Record, 1)
	m.ReplyTo, m.CorrelationID = replyPrefix+token, cmp.Or(m.CorrelationID, token)
	b := e.newBatch()
	defer b.free()
	b.placements, b.wantsPosition = b.placements[:0], true
	c.Lock()
	e.requests[m.ReplyTo] = answer
	err := c.Unlock(nil)
	if err == nil {
		err = b.publish(ctx, n, []segment.Message{m}, n.Writable)
	}
	if err == nil {
		select {
		case r := <-answer:
			return r, nil
		case <-ctx.Done():
			err = ctx.Err()
		case <-c.Done():
			err = c.Err()
		}
	}
	c.Lock()
	delete(e.requests, m.ReplyTo)
	for _, p := range b.placements {
		if q := p.to.Queue(); q != nil && p.repeats == repeatsNone && p.at != spec.NoPosition && q.Writable() == nil {
			q.Withdraw(p.at, m.ReplyTo)
		}
	}
	return nil, c.Unlock(err)
}

// Reply answers the caller or the queue that replyTo names. An answer for a caller
// that has gone is dropped.
func (e *Engine) Reply(ctx context.Context, replyTo string, m segment.Message) error {
	if !strings.HasPrefix(replyTo, replyPrefix) {
		q, err := e.Lookup(spec.Queue, replyTo)
		if err != nil {
			return err
		}
		return q.Publish(ctx, []segment.Message{m})
	}
	b := batch{core: e.core}
	if _, err := b.measure(&m); err != nil {
		return fmt.Errorf("the reply: %w", err)
	}
	r := segment.AppendRecord(nil, &m, e.core.Clock().Wall(), nil)
	return e.core.View(func() error {
		if answer, ok := e.requests[replyTo]; ok {
			delete(e.requests, replyTo)
			answer <- r
		}
		return nil
	})
}

// Of returns the engine that a queue belongs to. It takes no lock.
func Of(q *queue.Queue) *Engine { return q.Catalog().(participant).Engine }
