package millrace

import (
	"context"
	"time"
	"unsafe"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// Message is what is published. Every field reads back as it was given, times to
// the nanosecond. Key and ID take up to 64 KiB, RoutingKey 4 KiB, Tenant 255
// bytes, and Headers 1,024 pairs.
type Message struct {
	Key        string // picks the partition; the unit of order and of compaction; may be binary
	RoutingKey string // what exchanges and filters match
	Body       []byte
	Headers    map[string]string

	ID        string        // a repeat within the destination's DedupWindow stores nothing, and succeeds once the first is durable
	Time      time.Time     // event time, default now; retention and TTL never use it
	DeliverAt time.Time     // routed at once, hidden until then
	TTL       time.Duration // from when it is first ready; the shorter of this and the queue's; never fires in flight
	Priority  uint8         // queues deliver higher first, in order within a priority
	Tombstone bool          // deletes Key from a compacted topic; an empty Body does not

	CorrelationID, ReplyTo string

	// Tenant says whose message it is. Within a priority, a queue takes turns among the
	// tenants that have messages ready, and each tenant's go in order. Messages with no
	// tenant count as one tenant.
	Tenant string
}

// stored is m as the packages beneath know it. The compiler checks that the two
// types have the same fields.
func (m *Message) stored() *segment.Message { return (*segment.Message)(m) }

// storedAll is stored for a slice, without a copy.
func storedAll(msgs []Message) []segment.Message {
	return unsafe.Slice(unsafe.SliceData(msgs).stored(), len(msgs))
}

// Publisher is the interface for applications to depend on and to fake.
// Publish stores all of msgs, everywhere they route, or none.
type Publisher interface {
	Publish(ctx context.Context, msgs ...Message) error
}

// Destination is a [*Topic], [*Queue] or [*Exchange] of the same broker.
type Destination interface {
	Publisher
	Name() string
	destination() *handle // nil for a nil pointer
}

func entityOf(to Destination) (*engine.Entity, error) {
	if to == nil || to.destination() == nil {
		return nil, invalid("the destination is nil")
	}
	return to.destination().entity, to.destination().broker.refusal()
}

// own is entityOf for a destination that must be one of b's.
func (b *Broker) own(to Destination) (*engine.Entity, error) {
	n, err := entityOf(to)
	if err == nil && n.Engine() != b.engine {
		return nil, invalid(n.String() + " belongs to another broker")
	}
	return n, err
}

// destinationOf reverses entityOf.
func (b *Broker) destinationOf(n *engine.Entity) Destination {
	switch {
	case n == nil:
		return nil
	case n.Kind() == spec.Topic:
		return handleOf[Topic](b, n)
	case n.Kind() == spec.Queue:
		return handleOf[Queue](b, n)
	}
	return handleOf[Exchange](b, n)
}

// Compression applies to stored blocks, so it works as well for single publishes as
// for batches. A change applies to the blocks stored from then on.
type Compression uint8

// The kinds of compression.
const (
	NoCompression Compression = iota
	Snappy
	LZ4
	Gzip
)
