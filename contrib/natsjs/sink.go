package natsjs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/contrib/internal/bridge"
)

// SinkConfig configures a Sink.
type SinkConfig struct {
	Server Server

	// Subject is where messages go. If it ends in ".>", each message's RoutingKey takes
	// the place of the ">".
	Subject string

	AckTimeout time.Duration // how long the server may stay silent; default 30 s
}

// Sink publishes to a stream, at least once and in order. A message is confirmed when
// the stream has acked it. The stream's duplicate window drops the repeats that have an ID
// and go to the same subject.
//
// A message that is too large is dead-lettered, as is one whose RoutingKey makes a
// subject that is malformed or outside the streams. A full stream is an outage, and so
// is having no stream at all. It is safe for concurrent use.
type Sink struct {
	config SinkConfig
	pool   bridge.Pool

	// ahead holds the IDs that the stream took while an earlier message of their key
	// failed. They are sent again after it, and must not then be dropped as repeats.
	ahead sync.Map
}

// NewSink returns a sink, or ErrInvalid. It connects on the first Send.
func NewSink(cfg SinkConfig) (*Sink, error) {
	if err := cfg.Server.check(); err != nil {
		return nil, err
	}
	if !literal(strings.TrimSuffix(cfg.Subject, ".>")) {
		return nil, bridge.Invalid(`NATS subject %q must be dotted words, with no wildcard but a final ".>"`, cfg.Subject)
	}
	if cfg.AckTimeout < 0 {
		return nil, bridge.Invalid("AckTimeout is negative")
	}
	cfg.AckTimeout = cmp.Or(cfg.AckTimeout, 30*time.Second)
	s := &Sink{config: cfg}
	s.pool.Connect = func() (bridge.Session, error) {
		l, err := cfg.Server.open()
		return &publisher{link: l, sink: s}, err
	}
	return s, nil
}

// Send is [connect.Sink.Send].
func (s *Sink) Send(ctx context.Context, msgs []millrace.Message) error {
	return s.pool.Send(ctx, msgs)
}

// Close closes the sink's connections.
func (s *Sink) Close() error { return s.pool.Close() }

type publisher struct {
	*link
	sink       *Sink
	streamless bool // found so once, which is enough for a session that is about to end
	limits     limits
}

// window is how many messages await their acks together. The client stalls at 4,000.
const window = 3072

// The client's own retries would change the order.
var once = []jetstream.PublishOpt{jetstream.WithRetryAttempts(0)}

// refusal marks the error of a message that no stream will ever take.
type refusal struct{ error }

func (r refusal) Unwrap() error { return r.error }

func refuse(err error) error { return millrace.Permanent(refusal{err}) }

func retryable(err error) bool { return err != nil && !errors.As(err, new(refusal)) }

func (p *publisher) Send(ctx context.Context, msgs []millrace.Message) error {
	p.limits.refresh(ctx, p.link, p.sink.config.Subject)
	outcomes := make(connect.Errors, len(msgs))
	futures := make([]jetstream.PubAckFuture, len(msgs))
	silence := time.NewTimer(p.sink.config.AckTimeout)
	defer silence.Stop()
	var failure error // the first, after which no more are sent
	sent := 0
	for i := range msgs {
		for ; sent < min(i+window, len(msgs)) && failure == nil; sent++ {
			if futures[sent], outcomes[sent] = p.publish(msgs[sent]); retryable(outcomes[sent]) {
				failure = outcomes[sent]
			}
		}
		if i >= sent {
			outcomes[i] = failure
		} else if futures[i] != nil {
			if outcomes[i] = p.await(ctx, futures[i], silence); failure == nil && retryable(outcomes[i]) {
				failure = outcomes[i]
			}
		}
	}
	p.noteOrder(msgs, outcomes)
	return bridge.Outcome(outcomes)
}

func (p *publisher) publish(m millrace.Message) (jetstream.PubAckFuture, error) {
	subject := p.sink.config.Subject
	if stem, ok := strings.CutSuffix(subject, ".>"); ok {
		if subject = stem + "." + m.RoutingKey; !literal(subject) {
			return nil, refuse(fmt.Errorf("routing key %.100q does not make a NATS subject", m.RoutingKey))
		}
	}
	_, ahead := p.sink.ahead.Load(m.ID)
	msg := encode(m, subject, !ahead)
	if err := p.limits.check(msg); err != nil {
		return nil, refuse(err)
	}
	future, err := p.js.PublishMsgAsync(msg, once...)
	if errors.Is(err, nats.ErrMaxPayload) {
		return nil, refuse(err)
	}
	return future, err
}

// await returns the outcome of one message. A server that stays silent loses its connection.
func (p *publisher) await(ctx context.Context, future jetstream.PubAckFuture, silence *time.Timer) error {
	select {
	case <-future.Ok():
		return nil
	default:
	}
	silence.Reset(p.sink.config.AckTimeout)
	select {
	case <-future.Ok():
		return nil
	case err := <-future.Err():
		return p.judge(ctx, future.Msg().Subject, err)
	case <-p.live.Done():
		return p.explain(nats.ErrConnectionClosed)
	case <-silence.C:
		p.end()
		return p.explain(fmt.Errorf("NATS sent no ack for %v", p.sink.config.AckTimeout))
	}
}

// The server's codes for a message that is over a stream's limits.
const (
	messageTooLarge jetstream.ErrorCode = 10054
	headersTooLarge jetstream.ErrorCode = 10097
)

func (p *publisher) judge(ctx context.Context, subject string, err error) error {
	api, ok := errors.AsType[*jetstream.APIError](err)
	tooLarge := ok && (api.ErrorCode == messageTooLarge || api.ErrorCode == headersTooLarge)
	err = fmt.Errorf("publishing to %q: %w", subject, err)
	if tooLarge || errors.Is(err, jetstream.ErrNoStreamResponse) && p.stray(ctx, subject) {
		return refuse(err)
	}
	return err
}

// stray reports whether some of the sink's subjects have a stream, and this one has none.
func (p *publisher) stray(ctx context.Context, subject string) bool {
	if subject == p.sink.config.Subject || p.streamless {
		return false
	}
	if _, err := p.js.StreamNameBySubject(ctx, p.sink.config.Subject); err != nil {
		p.streamless = true
		return false
	}
	_, err := p.js.StreamNameBySubject(ctx, subject)
	return errors.Is(err, jetstream.ErrStreamNotFound)
}

// noteOrder keeps the sink's list of IDs that are ahead of their turn.
func (p *publisher) noteOrder(msgs []millrace.Message, outcomes connect.Errors) {
	behind := map[string]bool{} // by key
	for i, err := range outcomes {
		switch m := &msgs[i]; {
		case m.Key == "":
		case retryable(err):
			behind[m.Key] = true
		case err == nil && behind[m.Key]:
			p.sink.ahead.Store(m.ID, true)
		default:
			p.sink.ahead.Delete(m.ID)
		}
	}
}
