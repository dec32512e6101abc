// Package kafka bridges millrace and Apache Kafka in both directions, through
// franz-go. Run a [Sink] with connect.ForwardQueue or connect.ForwardGroup, and a
// [Source] with connect.Ingest.
//
// A message's Key, Body, Headers and Time (to the millisecond) are the record's own, and
// a Tombstone is a null value. Its ID and other fields travel in "millrace-" headers.
package kafka

import (
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/contrib/internal/bridge"
)

func anyHeader(_, _ string) bool { return true }

// untimely reports whether a record's time would not arrive as it is. The client counts in 64
// bits of nanoseconds, which span the years 1678 to 2262, and to Kafka -1 ms means no time.
func untimely(r *kgo.Record) bool {
	t := r.Timestamp
	return !t.IsZero() && (t.Before(earliest) || t.After(latest) || t.UnixMilli() == -1)
}

var earliest, latest = time.UnixMilli(math.MinInt64 / 1_000_000), time.Unix(0, math.MaxInt64)

// encoder makes the records of one batch, whose keys and headers share two buffers.
type encoder struct {
	records  []kgo.Record
	pointers []*kgo.Record
	text     []byte
	headers  []kgo.RecordHeader
}

// encodeAll returns a record for each message, in the memory of the last batch.
func (e *encoder) encodeAll(topic string, msgs []millrace.Message) []*kgo.Record {
	e.records = slices.Grow(e.records[:0], len(msgs))[:len(msgs)]
	e.pointers, e.text, e.headers = e.pointers[:0], e.text[:0], e.headers[:0]
	clear(e.records)
	for i := range msgs {
		e.records[i].Topic, e.pointers = topic, append(e.pointers, &e.records[i])
		e.encode(&e.records[i], msgs[i])
	}
	return e.pointers
}

// bytes copies s. A full buffer is replaced and not grown, since records point into it.
func (e *encoder) bytes(s string) []byte {
	if e.text == nil || cap(e.text)-len(e.text) < len(s) {
		e.text = make([]byte, 0, max(len(s), 256, min(2*cap(e.text), 256<<10)))
	}
	start := len(e.text)
	e.text = append(e.text, s...)
	return e.text[start:len(e.text):len(e.text)]
}

func (e *encoder) encode(r *kgo.Record, m millrace.Message) {
	r.Timestamp, r.Value = m.Time, m.Body
	if m.Key != "" {
		r.Key = e.bytes(m.Key)
	}
	if m.Tombstone {
		r.Value = nil
	} else if r.Value == nil {
		r.Value = []byte{}
	}
	m.Key, m.Time, m.Tombstone = "", time.Time{}, false
	start := len(e.headers)
	bridge.Pack(&m, anyHeader, func(name, value string) {
		e.headers = append(e.headers, kgo.RecordHeader{Key: name, Value: e.bytes(value)})
	})
	r.Headers = e.headers[start:len(e.headers):len(e.headers)]
}

func decode(m *millrace.Message, r *kgo.Record) {
	m.Key, m.RoutingKey, m.Body, m.Time = string(r.Key), r.Topic, r.Value, r.Timestamp
	m.Tombstone = r.Value == nil && len(r.Key) > 0
	for _, h := range r.Headers {
		bridge.Unpack(m, h.Key, string(h.Value))
	}
}
