package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"sync"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/contrib/internal/bridge"
)

// SourceConfig configures a Source.
type SourceConfig struct {
	Server   Server
	Queue    string
	Prefetch int // the most messages that are unacked, and so in memory; default 2,048

	// Shared lets others consume the queue too, and gives up order. Without it the source
	// waits until the queue has no other consumer, so that it cannot overtake the messages
	// that RabbitMQ still holds for its last connection. A stream is always shared.
	Shared bool

	Logger *slog.Logger // told when a stream has lost messages, or is a new one; default slog.Default()
}

// Source consumes a classic or quorum queue, at least once and in order. It acks a message
// once that is stored. A DedupWindow on the destination drops the repeats that have an ID.
// It is a [connect.Prefetcher], so a full destination spends none of a delivery limit.
//
// It reads a stream from its oldest message, exactly once: the offset is stored with the messages.
type Source struct{ config SourceConfig }

// NewSource returns a source, or ErrInvalid. It does not connect.
func NewSource(cfg SourceConfig) (*Source, error) {
	if err := cfg.Server.check(); err != nil {
		return nil, err
	}
	if cfg.Queue == "" || len(cfg.Queue) > maxShort {
		return nil, bridge.Invalid("a RabbitMQ source needs a queue, with a name of up to %d bytes", maxShort)
	}
	if cfg.Prefetch < 0 || cfg.Prefetch > math.MaxUint16 {
		return nil, bridge.Invalid("Prefetch is %d, and AMQP takes 1 to %d", cfg.Prefetch, math.MaxUint16)
	}
	cfg.Prefetch, cfg.Logger = cmp.Or(cfg.Prefetch, 2048), cmp.Or(cfg.Logger, slog.Default())
	return &Source{cfg}, nil
}

// Open is [connect.Source.Open].
func (s *Source) Open(ctx context.Context, position []byte) (connect.Reader, error) {
	l, err := bridge.Dial(ctx, func() (*link, error) { return s.config.Server.open(func(*link) error { return nil }) })
	if err != nil {
		return nil, err
	}
	return &reader{SourceConfig: s.config, link: l, stored: position, exclusive: !s.config.Shared}, nil
}

type reader struct {
	SourceConfig
	*link

	// The client's calls heed no context, so one that is abandoned goes on in the background.
	// It holds mu meanwhile, and closing the link ends it.
	mu        sync.Mutex
	consumer  *consumer // nil before the first Read, and after a Drain
	notStream bool      // the queue has refused an offset
	exclusive bool      // the queue has yet to refuse an exclusive consumer
	stored    []byte    // the position, which only a stream has
	stream    *cursor   // nil until a delivery has shown that the queue is a stream
}

// call returns fn's batch, or ctx's error if that comes first.
func (r *reader) call(ctx context.Context, fn func() (connect.Batch, error)) (connect.Batch, error) {
	var batch connect.Batch
	if err := bridge.Await(ctx, func() (err error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if err = ctx.Err(); err == nil {
			batch, err = fn()
		}
		return err
	}); err != nil {
		return connect.Batch{}, err
	}
	return batch, nil
}

func (r *reader) Read(ctx context.Context, max int) (connect.Batch, error) {
	prefetch := min(r.Prefetch, max)
	if _, err := r.call(ctx, func() (connect.Batch, error) { return connect.Batch{}, r.subscribe(prefetch) }); err != nil {
		return connect.Batch{}, err
	}
	msgs, marks, err := r.consumer.Take(ctx, max)
	switch {
	case errors.Is(err, io.EOF):
		return connect.Batch{}, r.cause(fmt.Errorf("RabbitMQ cancelled the consumer of queue %q", r.Queue))
	case err != nil:
		return connect.Batch{}, err
	case r.isStream(marks):
		return r.call(ctx, func() (connect.Batch, error) { return r.advance(msgs, marks, prefetch) })
	}
	return r.acking(msgs, marks), nil
}

// isStream needs both signs. An old server accepts an offset for any queue, and a message that
// was moved out of a stream may keep its header.
func (r *reader) isStream(marks []mark) bool { return !r.notStream && marks[0].inStream }

func (r *reader) acking(msgs []millrace.Message, marks []mark) connect.Batch {
	channel, last := r.channel, marks[len(marks)-1].tag
	return connect.Batch{Messages: msgs, Ack: func(ctx context.Context) error {
		return bridge.Await(ctx, func() error { return channel.Ack(last, true) })
	}}
}

// Drain is [connect.Prefetcher.Drain]. A cancelled consumer keeps its deliveries, and can ack them.
func (r *reader) Drain(ctx context.Context) (connect.Batch, error) {
	return r.call(ctx, func() (connect.Batch, error) {
		if r.consumer == nil || r.stream != nil { // a stream counts no deliveries
			return connect.Batch{}, nil
		}
		if err := r.channel.Cancel(r.consumer.tag, false); err != nil {
			return connect.Batch{}, err
		}
		msgs, marks, err := r.consumer.rest(ctx)
		if r.dismiss(); err != nil || len(msgs) == 0 || r.isStream(marks) {
			return connect.Batch{}, err
		}
		return r.acking(msgs, marks), nil
	})
}

func (r *reader) Close() error {
	err := r.link.Close()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.dismiss()
	return err
}
