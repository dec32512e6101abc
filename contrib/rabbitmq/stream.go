package rabbitmq

import (
	"encoding/json"
	"fmt"
	"hash/crc32"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/internal/jsonl"
)

// offsetName is both the argument that says where to begin in a stream, and the header that
// says where a message is.
const offsetName = "x-stream-offset"

// place is a message of a stream.
type place struct {
	Offset int64
	Sum    uint32 // of its body, ID and timestamp
}

func placeOf(d *amqp.Delivery) (at place, inStream bool) {
	if at.Offset, inStream = d.Headers[offsetName].(int64); inStream {
		at.Sum = crc32.Update(crc32.ChecksumIEEE(d.Body), crc32.IEEETable, fmt.Append(nil, d.MessageId, d.Timestamp.Unix()))
	}
	return at, inStream
}

// cursor is a source's position in a stream.
//
// AMQP gives a stream no identity, and a consumer that asks for an offset past the end gets
// nothing until the stream has grown that far. So a stream that was made again is told by its
// messages. Each connection reads the oldest first, and then goes back to the last one that was
// read. If either is not as it was, the stream is a new one.
type cursor struct {
	Oldest, Last place
	seeking      bool  // the next delivery should be Last
	widestGap    int64 // on this connection
}

// advance makes a batch of a stream's deliveries. It is empty if the consumer had to move.
func (r *reader) advance(msgs []millrace.Message, marks []mark, prefetch int) (batch connect.Batch, err error) {
	c, first, last := r.stream, marks[0].place, marks[len(marks)-1]
	switch {
	case c == nil && r.stored != nil:
		if c = new(cursor); jsonl.Unmarshal(r.stored, c) != nil {
			return batch, connect.Fatal(fmt.Errorf("the stored position is not a RabbitMQ stream's: %w; give each Ingest a name of its own", millrace.ErrInvalid))
		}
		if first.Offset <= c.Oldest.Offset && first != c.Oldest {
			return batch, r.restart(prefetch)
		}
		c.Oldest, c.seeking, r.stream = first, true, c
		return batch, r.seek(prefetch, amqp.Table{offsetName: c.Last.Offset})
	case c == nil:
		c = &cursor{Oldest: first, Last: place{Offset: first.Offset - 1}}
	case c.seeking && first == c.Last:
		msgs = msgs[1:]
	case c.seeking && first.Offset <= c.Last.Offset:
		return batch, r.restart(prefetch)
	}
	// The offsets that other clients store in a stream leave small gaps too, so only a wider one is news.
	if gap := last.Offset - c.Last.Offset - int64(len(msgs)); gap > c.widestGap {
		c.widestGap = gap
		r.Logger.Warn("RabbitMQ skipped offsets, as it does when retention removes messages before millrace reads them", "stream", r.Queue, "offsets", gap)
	}
	c.Last, c.seeking, r.stream = last.place, false, c
	// A stream keeps what is acked. The ack only asks for more.
	if err := r.channel.Ack(last.tag, true); err != nil {
		return batch, err
	}
	batch.Messages = msgs
	batch.Position, err = json.Marshal(c)
	return batch, err
}

func (r *reader) restart(prefetch int) error {
	r.Logger.Warn("the RabbitMQ stream is a new one, and millrace reads it from its oldest message", "stream", r.Queue)
	r.stream, r.stored = nil, nil
	return r.seek(prefetch, amqp.Table{offsetName: "first"})
}

// seek replaces the consumer.
func (r *reader) seek(prefetch int, args amqp.Table) error {
	err := r.openChannel()
	if r.dismiss(); err != nil {
		return err
	}
	return r.consume(prefetch, args)
}
