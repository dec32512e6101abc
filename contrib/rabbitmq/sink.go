package rabbitmq

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/contrib/internal/bridge"
)

// SinkConfig configures a Sink.
type SinkConfig struct {
	Server     Server
	Exchange   string // default: the one that routes to the queue named by the routing key
	RoutingKey string // default: each message's own

	Logger *slog.Logger // told when RabbitMQ blocks publishers, and why; default slog.Default()
}

// Sink publishes to an exchange, at least once and in order. Messages are persistent,
// and one is confirmed when RabbitMQ has routed it and sent its publisher confirm.
//
// A message that is too large, or that no binding matches, is dead-lettered. A full
// queue or a missing exchange is an outage, and so is a missing queue where the
// configuration names one. It is safe for concurrent use.
type Sink struct{ pool bridge.Pool }

// window is how many messages await their confirms together. Each may be returned, and
// the client drops a return that finds no room, so it is also the room for those.
const window = 4096

// NewSink returns a sink, or ErrInvalid. It connects on the first Send.
func NewSink(cfg SinkConfig) (*Sink, error) {
	if err := cfg.Server.check(); err != nil {
		return nil, err
	}
	if max(len(cfg.Exchange), len(cfg.RoutingKey)) > maxShort {
		return nil, bridge.Invalid("an AMQP exchange or routing key takes at most %d bytes", maxShort)
	}
	return &Sink{bridge.Pool{Connect: func() (_ bridge.Session, err error) {
		p := &publisher{SinkConfig: cfg, returns: make(chan amqp.Return, window)}
		p.link, err = cfg.Server.open(func(l *link) error {
			go logAlarms(cmp.Or(cfg.Logger, slog.Default()), l.conn.NotifyBlocked(make(chan amqp.Blocking, 1)))
			l.channel.NotifyReturn(p.returns)
			return l.channel.Confirm(false)
		})
		return p, err
	}}}, nil
}

// logAlarms returns when the connection closes. An alarm does not fail the Send: RabbitMQ stops
// reading a blocked connection, and would keep each abandoned one, with its messages, until
// the alarm cleared.
func logAlarms(logger *slog.Logger, alarms <-chan amqp.Blocking) {
	for alarm := range alarms {
		if alarm.Active {
			logger.Warn("RabbitMQ has blocked publishers, and millrace waits", "reason", alarm.Reason)
		} else {
			logger.Info("RabbitMQ has unblocked publishers")
		}
	}
}

// Send is [connect.Sink.Send].
func (s *Sink) Send(ctx context.Context, msgs []millrace.Message) error {
	return s.pool.Send(ctx, msgs)
}

// Close closes the sink's connections.
func (s *Sink) Close() error { return s.pool.Close() }

type publisher struct {
	SinkConfig
	*link
	returns chan amqp.Return
}

var errUnconfirmed = errors.New("RabbitMQ did not confirm the message; its queue may be full")

func (p *publisher) Send(ctx context.Context, msgs []millrace.Message) error {
	outcomes := make(connect.Errors, len(msgs))
	for i := range outcomes {
		outcomes[i] = errUnconfirmed
	}
	for start := 0; start < len(msgs); start += window {
		end := min(start+window, len(msgs))
		if err := p.publish(ctx, msgs[start:end], outcomes[start:end]); err != nil {
			return explain(p.cause(err), msgs, outcomes)
		}
	}
	return bridge.Outcome(outcomes)
}

// publish sets the outcomes that it learns. It returns an error if any is left unconfirmed.
func (p *publisher) publish(ctx context.Context, msgs []millrace.Message, outcomes connect.Errors) (failure error) {
	confirms := make([]*amqp.DeferredConfirmation, len(msgs))
	for i := 0; i < len(msgs) && failure == nil; i++ {
		key := cmp.Or(p.RoutingKey, msgs[i].RoutingKey)
		switch publishing, frame := encode(msgs[i], key); {
		case len(key) > maxShort:
			outcomes[i] = millrace.Permanent(fmt.Errorf("the routing key has %d bytes, and AMQP takes %d", len(key), maxShort))
		case frame > p.conn.Config.FrameSize && p.conn.Config.FrameSize > 0:
			outcomes[i] = millrace.Permanent(fmt.Errorf("the headers need %d bytes, and a frame takes %d", frame, p.conn.Config.FrameSize))
		default:
			confirms[i], failure = p.channel.PublishWithDeferredConfirmWithContext(ctx, p.Exchange, key, true, false, publishing)
		}
	}
	for i, confirm := range confirms {
		if confirm == nil {
			continue
		}
		if acked, err := confirm.WaitContext(ctx); acked {
			outcomes[i] = nil
		} else {
			failure = cmp.Or(failure, err, errUnconfirmed)
		}
	}
	return cmp.Or(p.markReturns(msgs, confirms, outcomes), failure)
}

// markReturns takes back the confirms of what was not routed. A return comes before its
// confirm and in the order of publishing, but has no tag, so it is known by its content.
func (p *publisher) markReturns(msgs []millrace.Message, confirms []*amqp.DeferredConfirmation, outcomes connect.Errors) error {
	for i := 0; len(p.returns) > 0; i++ {
		r := <-p.returns
		for i < len(msgs) && (confirms[i] == nil || !p.same(r, msgs[i])) {
			i++
		}
		err := fmt.Errorf("RabbitMQ returned a message for exchange %q with routing key %q: %s", r.Exchange, r.RoutingKey, r.ReplyText)
		if i == len(msgs) {
			copy(outcomes, slices.Repeat(connect.Errors{err}, len(msgs)))
			return err
		}
		if outcomes[i] = err; p.Exchange != "" || p.RoutingKey == "" {
			outcomes[i] = millrace.Permanent(err)
		}
	}
	return nil
}

// same passes over the headers that a server may add, none of which it routes by.
func (p *publisher) same(r amqp.Return, m millrace.Message) bool {
	if r.RoutingKey != cmp.Or(p.RoutingKey, m.RoutingKey) || !bytes.Equal(r.Body, m.Body) {
		return false
	}
	sent, _ := encode(m, r.RoutingKey)
	for name, value := range sent.Headers {
		if got, ok := r.Headers[name].(string); !ok || got != value {
			return false
		}
	}
	for name, value := range r.Headers {
		if _, isText := value.(string); isText && sent.Headers[name] == nil && !strings.HasPrefix(name, "x-") {
			return false
		}
	}
	return r.MessageId == sent.MessageId && r.CorrelationId == sent.CorrelationId
}

var overLimit = regexp.MustCompile(`message size \d+ is larger than (?:configured )?max size (\d+)`)

// explain gives the unconfirmed messages their cause. RabbitMQ refuses a message by
// closing the channel, and does not say which.
func explain(cause error, msgs []millrace.Message, outcomes connect.Errors) error {
	limit := math.MaxInt
	if reason, ok := errors.AsType[*amqp.Error](cause); ok && reason.Code == amqp.PreconditionFailed {
		match := overLimit.FindStringSubmatch(reason.Reason)
		if match == nil {
			return millrace.Permanent(cause) // for the runner to find by halves
		}
		limit, _ = strconv.Atoi(match[1])
	}
	for i, outcome := range outcomes {
		if len(msgs[i].Body) > limit {
			outcomes[i] = millrace.Permanent(fmt.Errorf("the body has %d bytes, and RabbitMQ takes %d", len(msgs[i].Body), limit))
		} else if errors.Is(outcome, errUnconfirmed) {
			outcomes[i] = cause
		}
	}
	return outcomes
}
