// Package natsjs bridges millrace and NATS JetStream in both directions. Run a [Sink]
// with connect.ForwardQueue or connect.ForwardGroup, and a [Source] with
// connect.Ingest. Neither creates a stream.
//
// A message's Body and Headers are NATS's own. Its ID, Key and other fields travel in
// "millrace-" headers, and its subject and ID together make its Nats-Msg-Id.
package natsjs

import (
	"context"
	"fmt"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace/contrib/internal/bridge"
)

// Server says how to connect: URL and Options are the arguments of [nats.Connect].
//
// A bridge makes connections of its own, and makes them again after a failure. It turns
// the client's reconnection off, since that would send what it has buffered ahead of
// what the old connection lost.
type Server struct {
	URL     string
	Options []nats.Option
	Domain  string // of JetStream, if it has one
}

func (s Server) check() error {
	if s.URL == "" {
		return bridge.Invalid("the NATS server needs a URL")
	}
	options := nats.GetDefaultOptions()
	for _, apply := range s.Options {
		if apply == nil {
			continue
		}
		if err := apply(&options); err != nil {
			return bridge.Invalid("the NATS options: %v", err)
		}
	}
	return nil
}

// link is one connection.
type link struct {
	conn *nats.Conn
	js   jetstream.JetStream
	live context.Context // ends with the connection
	end  context.CancelFunc
}

func (s Server) open() (*link, error) {
	l := &link{}
	l.live, l.end = context.WithCancel(context.Background())
	conn, err := nats.Connect(s.URL, slices.Concat(s.Options, []nats.Option{func(o *nats.Options) error {
		theirs := o.ClosedCB
		o.AllowReconnect, o.RetryOnFailedConnect = false, false
		o.ClosedCB = func(conn *nats.Conn) {
			if l.end(); theirs != nil {
				theirs(conn)
			}
		}
		return nil
	}})...)
	if err != nil {
		return nil, fmt.Errorf("connecting to NATS: %w", err)
	}
	if l.conn = conn; s.Domain == "" {
		l.js, err = jetstream.New(conn)
	} else {
		l.js, err = jetstream.NewWithDomain(conn, s.Domain)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return l, nil
}

// explain adds what the server last said, such as that a permission is missing.
func (l *link) explain(err error) error {
	if last := l.conn.LastError(); last != nil {
		return fmt.Errorf("%w; the connection's last error was: %w", err, last)
	}
	return err
}

func (l *link) Close() error {
	l.end()
	l.conn.Close()
	return nil
}
