package millrace

import (
	"cmp"
	"context"

	"github.com/millrace/millrace/internal/engine"
)

// Request publishes m and waits until a consumer answers it with [Delivery.Reply].
// It sets ReplyTo, and CorrelationID unless m has one. If ctx ends first, the request
// leaves the queues in which it still waits, and a late answer is dropped.
func Request(ctx context.Context, to Destination, m Message) (answer Message, err error) {
	n, err := entityOf(to)
	if err != nil {
		return Message{}, err
	}
	r, err := n.Request(ctx, *m.stored())
	if err == nil {
		_, err = decode(r, &answer)
	}
	return answer, err
}

// Reply sends m, with the request's CorrelationID, to the caller of [Request], or to
// the queue that ReplyTo names. It does not settle the delivery.
func (d *Delivery) Reply(ctx context.Context, m Message) error {
	q := d.lease.Queue()
	if q == nil || d.ReplyTo == "" {
		return invalid("the delivery has no ReplyTo, or is from no queue")
	}
	m.CorrelationID = cmp.Or(d.CorrelationID, m.CorrelationID)
	return engine.Of(q).Reply(ctx, d.ReplyTo, *m.stored())
}
