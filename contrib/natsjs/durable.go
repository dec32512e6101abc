package natsjs

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/contrib/internal/bridge"
)

// durable reads through the caller's consumer, and acks.
type durable struct {
	*puller
	stream  string
	keeping sync.WaitGroup

	mu      sync.Mutex
	unacked [][]*nats.Msg // by batch
}

func openDurable(ctx context.Context, source SourceConfig, l *link, stream jetstream.Stream) (connect.Reader, error) {
	consumer, err := stream.Consumer(ctx, source.Consumer)
	if err != nil {
		return nil, err
	}
	info := consumer.CachedInfo()
	if info.Config.AckPolicy != jetstream.AckExplicitPolicy {
		return nil, connect.Fatal(bridge.Invalid("consumer %q needs AckExplicit, or a crash would lose messages", source.Consumer))
	}
	r := &durable{puller: newPuller(l, info, source.Server.Domain), stream: source.Stream}
	ackWait := slices.Min(append(info.Config.BackOff, info.Config.AckWait))
	r.keeping.Go(func() { r.keepAlive(max(ackWait/4, time.Millisecond)) })
	return r, nil
}

// keepAlive restarts the AckWait of each message in hand, until the connection ends.
func (r *durable) keepAlive(interval time.Duration) {
	for ticks := time.Tick(interval); ; {
		select {
		case <-r.live.Done():
			return
		case <-ticks:
		}
		r.mu.Lock()
		inHand := slices.Concat(r.unacked...)
		r.mu.Unlock()
		for _, msg := range inHand {
			_ = msg.InProgress() // it has been acked since, or the next Read meets the error
		}
	}
}

func (r *durable) Read(ctx context.Context, max int) (connect.Batch, error) {
	return r.batch(r.take(ctx, max))
}

// Drain is [connect.Prefetcher.Drain].
func (r *durable) Drain(ctx context.Context) (connect.Batch, error) { return r.batch(r.rest(ctx)) }

func (r *durable) batch(msgs []*nats.Msg, err error) (batch connect.Batch, _ error) {
	if err != nil || len(msgs) == 0 {
		return batch, err
	}
	batch.Messages = make([]millrace.Message, len(msgs))
	for i, msg := range msgs {
		meta, err := msg.Metadata()
		if err != nil {
			return batch, err
		}
		if batch.Messages[i] = decode(msg, meta.Timestamp); batch.Messages[i].ID == "" {
			batch.Messages[i].ID = fmt.Sprintf("%s/%d/%d", r.stream, meta.Sequence.Stream, meta.Timestamp.UnixNano())
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unacked = append(r.unacked, msgs)
	batch.Ack = func(ctx context.Context) error { return bridge.Await(ctx, func() error { return r.ack(msgs) }) }
	return batch, nil
}

func (r *durable) ack(msgs []*nats.Msg) error {
	for _, msg := range msgs {
		if err := msg.Ack(); err != nil {
			return err
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unacked = slices.DeleteFunc(r.unacked, func(batch []*nats.Msg) bool { return batch[0] == msgs[0] })
	return nil
}

// Close waits for the server to have read the last acks.
func (r *durable) Close() error {
	defer r.keeping.Wait()
	_ = r.conn.FlushTimeout(2 * time.Second) // an ack that is lost only repeats its message
	return r.link.Close()
}
