// Package rabbitmq bridges millrace and RabbitMQ in both directions, through
// amqp091-go. Run a [Sink] with connect.ForwardQueue or connect.ForwardGroup, and a
// [Source] with connect.Ingest. Neither declares anything on the server.
//
// A message's Body, Headers, ID, CorrelationID, ReplyTo and Priority are AMQP's own. Its
// Key and other fields travel in "millrace-" headers.
package rabbitmq

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/millrace/millrace/contrib/internal/bridge"
)

// Server says how to connect: its fields are the arguments of [amqp.DialConfig]. A
// bridge makes connections of its own, and makes them again after a failure, so
// Config.Recovery is not used.
type Server struct {
	URL    string
	Config amqp.Config
}

func (s Server) check() error {
	_, err := amqp.ParseURI(s.URL)
	if err == nil {
		return nil
	}
	if _, ok := errors.AsType[*url.Error](err); ok {
		// Its text would repeat the password.
		return bridge.Invalid("the RabbitMQ URL does not parse; percent-encode any punctuation in the password")
	}
	return bridge.Invalid("the RabbitMQ URL: %v", err)
}

// link is a connection with one channel.
type link struct {
	conn    *amqp.Connection
	channel *amqp.Channel
	closing chan *amqp.Error
}

// open connects, and calls prepare on the new link.
func (s Server) open(prepare func(*link) error) (*link, error) {
	// The client writes to what it is given, and wipes a password once it has used it.
	cfg := s.Config
	cfg.Recovery, cfg.Properties, cfg.TLSClientConfig = nil, maps.Clone(cfg.Properties), cfg.TLSClientConfig.Clone()
	cfg.SASL = slices.Clone(cfg.SASL)
	for i, auth := range cfg.SASL {
		switch auth := auth.(type) {
		case *amqp.PlainAuth:
			cfg.SASL[i] = new(*auth)
		case *amqp.AMQPlainAuth:
			cfg.SASL[i] = new(*auth)
		}
	}
	conn, err := amqp.DialConfig(s.URL, cfg)
	if err != nil {
		return nil, fmt.Errorf("connecting to RabbitMQ: %w", err)
	}
	l := &link{conn: conn}
	if err = l.openChannel(); err == nil {
		err = prepare(l)
	}
	if err != nil {
		return nil, errors.Join(err, l.Close())
	}
	return l, nil
}

// openChannel replaces the channel, which the server closes whenever it refuses something.
func (l *link) openChannel() error {
	if l.channel != nil {
		_ = l.channel.Close() // the server may have closed it
	}
	channel, err := l.conn.Channel()
	if err == nil {
		l.channel, l.closing = channel, channel.NotifyClose(make(chan *amqp.Error, 1))
	}
	return err
}

// cause returns why the channel was closed, or otherwise if it was not. It is called once.
func (l *link) cause(otherwise error) error {
	if l.channel.IsClosed() {
		select {
		case reason := <-l.closing:
			if reason != nil {
				return reason
			}
		case <-time.After(time.Second):
		}
	}
	return otherwise
}

// Close also interrupts a write that the server has stopped reading.
func (l *link) Close() error {
	if err := l.conn.CloseDeadline(time.Now().Add(2 * time.Second)); !errors.Is(err, amqp.ErrClosed) {
		return err
	}
	return nil
}
