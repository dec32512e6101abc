// Package connect moves messages between a broker and the world outside it.
//
// [ForwardQueue] and [ForwardGroup] send to a [Sink], and ack or commit only what
// the far side has confirmed. [Ingest] reads from a [Source], and stores each batch
// together with the source's position. All three work in batches, retry with backoff
// through an outage of any length, and hold a few batches in memory whatever the
// backlog.
//
// A connector sorts its errors into three kinds:
//
//   - Any error is an outage, unless it is marked. The work is tried again.
//   - [millrace.Permanent] says that the far side will never take a message. It is
//     dead-lettered, and the rest go on.
//   - [Fatal] says that nothing can work until a person steps in. The run ends.
package connect

import (
	"context"
	"errors"
	"fmt"

	"github.com/millrace/millrace"
)

// Sink is where messages go.
type Sink interface {
	// Send returns nil once the far side has confirmed all of msgs, which it should
	// store in order, at least within a key. It returns soon after ctx ends, and connects
	// again by itself if need be. It neither keeps the slice nor changes msgs, which may
	// share a Headers map: to add a header, clone the map.
	//
	// An [Errors] gives each message's own outcome. Any other error applies to all of
	// them, and if it is Permanent the batch is sent again in halves, to find the
	// messages at fault. Calls overlap only if Options.Workers is above 1.
	Send(ctx context.Context, msgs []millrace.Message) error
}

// SinkFunc makes a Sink of a function.
type SinkFunc func(ctx context.Context, msgs []millrace.Message) error

// Send calls f.
func (f SinkFunc) Send(ctx context.Context, msgs []millrace.Message) error { return f(ctx, msgs) }

// Errors is the outcome of each message of a Send, by index: nil if it was confirmed.
// A message that is to be tried again takes the later ones of its key with it, even
// if they were confirmed, so that the last to arrive is the newest.
type Errors []error

// Error counts the failures, and gives the first.
func (e Errors) Error() string {
	var failed int
	var first error
	for _, err := range e {
		if err != nil {
			if failed++; first == nil {
				first = err
			}
		}
	}
	return fmt.Sprintf("%d of %d messages failed, the first with: %v", failed, len(e), first)
}

// Source is where messages come from.
type Source interface {
	// Open starts to read just after a position: the last that was stored, or nil if
	// none has been. After any failure the Reader is closed and Open is called again,
	// so what was read and not stored must then come again. Ctx lasts until just before
	// the Reader is closed, or the run is told to stop.
	Open(ctx context.Context, position []byte) (Reader, error)
}

// Reader is one connection to a Source.
type Reader interface {
	// Read waits until it has something, and returns up to max messages, and no more
	// than a few MiB unless one is larger. It returns soon after ctx ends. With an error
	// the batch is ignored.
	//
	// The next Read runs while a batch is being stored and acked, so a batch must not
	// share memory that the Reader goes on to change.
	Read(ctx context.Context, max int) (Batch, error)

	// Close is called once, when no Read or Ack is running.
	Close() error
}

// Prefetcher is a Reader whose far side limits how often it delivers a message, so that
// whatever is left unacked at Close comes a step nearer to being dropped.
//
// Ingest leaves nothing unacked with one. It starts to read only when the destination has
// room. When the destination fills up or the run ends, it calls Drain, stores all that is in
// hand, in [HeldTable] if need be, and acks it.
type Prefetcher interface {
	Reader

	// Drain stops deliveries, and returns those that have arrived and that no Read has
	// returned. It is never called during a Read. Deliveries begin with the first Read,
	// and again with the first after a Drain, and no more than its max should be on their way.
	Drain(ctx context.Context) (Batch, error)
}

// Batch is what one Read gives. Batches are stored in order. Any field may be empty.
type Batch struct {
	Messages []millrace.Message
	Rejected []Rejected // go to the dead-letter queue

	// Position is where to go on from. It is stored in one transaction with the
	// messages, so each is stored exactly once. Nil leaves the position as it was.
	Position []byte

	// Ack, if set, tells the far side. It is called once the batch would survive power
	// loss, whatever the destination's durability. Acks run one at a time, in order. A
	// crash can come between the storing and the Ack.
	Ack func(ctx context.Context) error
}

// Rejected is something that a source could not make a proper message of.
type Rejected struct {
	Message millrace.Message // as much as there is, such as the raw bytes for a body
	Err     error
}

// ErrorHeader holds the cause on a message that ForwardGroup or Ingest dead-lettered.
// ForwardQueue rejects the delivery, so there the cause is among its Deaths.
const ErrorHeader = "millrace-error"

type fatal struct{ error }

func (f *fatal) Unwrap() error { return f.error }

// Fatal marks an error of a Sink, Source or Reader as one that ends the run, which
// returns it. Nothing is lost. It returns nil for nil.
func Fatal(err error) error {
	if err == nil {
		return nil
	}
	return &fatal{err}
}

func isFatal(err error) bool { return errors.As(err, new(*fatal)) }

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", millrace.ErrInvalid, fmt.Sprintf(format, args...))
}
