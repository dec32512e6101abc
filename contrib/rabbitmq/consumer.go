package rabbitmq

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/contrib/internal/bridge"
)

// consumer is one basic.consume. Its inbox ends with io.EOF once it is cancelled or its
// channel closes.
type consumer struct {
	*bridge.Inbox[mark]
	tag     string
	stop    context.CancelFunc
	filling sync.WaitGroup
}

// mark says where a delivery was.
type mark struct {
	tag uint64
	place
	inStream bool
}

// subscribe starts a consumer, unless there is one. AMQP has no way to ask for a queue's type,
// but only a stream accepts an offset.
func (r *reader) subscribe(prefetch int) error {
	if r.consumer != nil {
		return nil
	}
	if !r.notStream {
		err := r.consume(prefetch, amqp.Table{offsetName: "first"})
		if !refused(err, amqp.PreconditionFailed, offsetName) && !refused(err, amqp.AccessRefused, inExclusiveUse) {
			return err
		}
		if err := r.openChannel(); err != nil {
			return err
		}
		r.notStream = true
	}
	for {
		if err := r.awaitSolitude(); err != nil {
			return err
		}
		err := r.consume(prefetch, nil)
		if !r.exclusive || !refused(err, amqp.AccessRefused, inExclusiveUse) {
			return err
		}
		// A queue with a single active consumer refuses an exclusive one even when it has no other.
		if err := r.openChannel(); err != nil {
			return err
		}
		r.exclusive = false
	}
}

const inExclusiveUse = "in exclusive use"

func refused(err error, code int, words string) bool {
	reason, ok := errors.AsType[*amqp.Error](err)
	return ok && reason.Code == code && strings.Contains(reason.Reason, words)
}

// awaitSolitude does the work of the exclusive flag, which a quorum queue ignores. It waits
// for half a second, since the source's own last consumer takes a moment to leave.
func (r *reader) awaitSolitude() error {
	for wait := time.Millisecond; !r.Shared; wait *= 2 {
		q, err := r.channel.QueueDeclarePassive(r.Queue, false, false, false, false, nil)
		if err != nil || q.Consumers == 0 {
			return err
		}
		if wait > time.Second/2 {
			return fmt.Errorf("queue %q has another consumer, which may be this source's last connection; to read beside others, set Shared", r.Queue)
		}
		time.Sleep(wait)
	}
	return nil
}

func (r *reader) consume(prefetch int, args amqp.Table) error {
	if err := r.channel.Qos(prefetch, 0, false); err != nil {
		return err
	}
	c := &consumer{Inbox: bridge.NewInbox[mark](), tag: "millrace-" + rand.Text()}
	deliveries, err := r.channel.Consume(r.Queue, c.tag, false, r.exclusive, false, false, args)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	r.consumer, c.stop = c, stop
	c.filling.Go(func() {
		for d := range deliveries {
			at, inStream := placeOf(&d)
			c.Put(ctx, decode(&d), mark{d.DeliveryTag, at, inStream})
		}
		c.Fail(io.EOF)
	})
	return nil
}

// rest returns all that a cancelled consumer has left.
func (c *consumer) rest(ctx context.Context) (msgs []millrace.Message, marks []mark, _ error) {
	for {
		more, theirs, err := c.Take(ctx, math.MaxInt)
		if errors.Is(err, io.EOF) {
			return msgs, marks, nil
		} else if err != nil {
			return nil, nil, err
		}
		msgs, marks = append(msgs, more...), append(marks, theirs...)
	}
}

// dismiss forgets the consumer, which has been cancelled or has lost its channel.
func (r *reader) dismiss() {
	if r.consumer != nil {
		r.consumer.stop()
		r.consumer.filling.Wait()
		r.consumer = nil
	}
}
