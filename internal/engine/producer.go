package engine

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/segment"
)

// Producer publishes without waiting for the flush. Each message is in the journal
// when Send returns, so the producer holds no buffer and needs no goroutine.
type Producer struct {
	to         *Entity
	linger     time.Duration
	batchBytes int

	err      error
	required int64 // the journal position of the last message that needs a flush
	pending  int   // bytes sent since a flush was last asked for
	timer    *time.Timer
}

var errProducerClosed = fmt.Errorf("%w: the producer has been closed", errs.ErrClosed)

// NewProducer returns a producer to n.
func (n *Entity) NewProducer(linger time.Duration, batchBytes int) *Producer {
	return &Producer{to: n, linger: linger, batchBytes: cmp.Or(batchBytes, 1<<20)}
}

// Send stores a message.
func (p *Producer) Send(ctx context.Context, msgs []segment.Message) error {
	b := p.to.engine.newBatch()
	defer b.free()
	err := ctx.Err()
	if err == nil {
		err = b.add(p.to, msgs, false)
	}
	b.core.Lock()
	if err == nil {
		err = b.awaitRoom(ctx, p.writable)
	}
	if err == nil {
		err = p.commit(b)
	}
	if p.err == nil {
		p.err = err
	}
	return b.core.Unlock(p.err)
}

func (p *Producer) writable() error {
	if p.err != nil {
		return p.err
	}
	return p.to.Writable()
}

func (p *Producer) commit(b *batch) error {
	required, err := b.commit()
	if required == 0 {
		return err
	}
	first := p.pending == 0
	p.required, p.pending = required, p.pending+b.bytes+1
	switch {
	case p.linger <= 0 || p.pending > p.batchBytes:
		p.requestFlush()
	case p.timer == nil:
		p.timer = time.AfterFunc(p.linger, p.endLinger)
	case first:
		p.timer.Reset(p.linger)
	}
	return nil
}

func (p *Producer) endLinger() {
	_ = p.to.Core().View(func() error { // a broker that has stopped has flushed, or never will
		p.requestFlush()
		return nil
	})
}

func (p *Producer) requestFlush() {
	p.to.Core().RequestFlush(p.required)
	p.pending = 0
}

// Flush returns once all that was sent is durable. With closing, nothing more can
// be sent. It returns the producer's first failure, if it has had one.
func (p *Producer) Flush(ctx context.Context, closing bool) error {
	c := p.to.Core()
	c.Lock()
	failed := p.err
	if p.timer != nil {
		p.timer.Stop()
	}
	p.pending = 0
	if closing && failed == nil {
		p.err = errProducerClosed
		p.to.engine.queues.WakePublishers() // a Send may be waiting for room
	} else if closing && failed == errProducerClosed { //nolint:errorlint // this very value
		failed = nil
	} else if failed == nil {
		failed = c.Err()
	}
	if err := core.Unconfirmed(c.UnlockAndWait(ctx, p.required)); failed == nil {
		return err
	}
	return failed
}
