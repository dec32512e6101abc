package engine

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/segment"
)

// Batch is messages on their way in. They are checked and encoded without the
// lock. Under it, plan works out their copies and store appends those.
type Batch struct {
	e       *Engine
	now     int64
	data    []byte // entryPrefix spare bytes, then the records
	parcels []parcel
	bytes   int     // as MaxBatchBytes counts them
	written int64   // the bytes that its transaction puts in tables
	acked   []freed // what its transaction acks

	partition int  // for every message, or anyPartition
	placed    bool // the caller wants the positions of its copies, so nothing may be scheduled
	strict    bool // a duplicate is an error
	mixed     bool // its messages differ in destination or priority, or one has a time of its own

	direct   bool // it needs no copies or loads (direct.go)
	diskFull bool // that is why it was refused
	routed   bool // targets are those of the first parcel, as they stand
	copies   []copied
	loads    []load
	dropped  []*Entity // exchanges that drop a message, once for each
	seen     map[sighted]int
	targets  []*Entity
	ids      []uint64
	running  []*stream
	credited int // how many of acked the loads allow for
}

// parcel is one message of a batch.
type parcel struct {
	to       *Entity
	from     int // where its record is in the shared bytes
	end      int
	body     int
	due      int64             // zero unless it is scheduled
	headers  map[string]string // only on the way to an exchange
	hasKey   bool
	hasID    bool
	priority uint8
}

// freed is a message that leaves a queue along with the batch.
type freed struct {
	queue *Entity
	bytes int64
}

const anyPartition = -1

// batches serves every engine. A pool for each would keep a closed engine in memory
// for two more collections, and a program that opens many would then grow without bound.
var batches sync.Pool

func (e *Engine) newBatch() *Batch { return e.newBatchAt(e.clock.Wall()) }

func (e *Engine) newBatchAt(now int64) *Batch {
	b, ok := batches.Get().(*Batch)
	if !ok {
		b = &Batch{data: make([]byte, entryPrefix, 512)}
	}
	b.e, b.now, b.partition = e, now, anyPartition
	return b
}

func (b *Batch) free() {
	if cap(b.data) > 4*maxScratch || cap(b.copies)+cap(b.parcels) > 32<<10 {
		return
	}
	b.data, b.parcels, b.bytes, b.placed, b.strict = b.data[:entryPrefix], b.parcels[:0], 0, false, false
	b.written, b.acked, b.mixed = 0, b.acked[:0], false
	batches.Put(b)
}

func (b *Batch) record(p *parcel) segment.Record {
	return b.data[entryPrefix+p.from : entryPrefix+p.end]
}

// add encodes messages. With keep, the batch outlives the caller's call.
func (b *Batch) add(to *Entity, msgs []segment.Message, keep bool) error {
	for i := range msgs {
		size, err := b.measure(&msgs[i])
		if err != nil {
			return fmt.Errorf("message %d of %d to %v: %w", i+1, len(msgs), to, err)
		}
		b.bytes += size
		if b.bytes > b.e.opts.MaxBatchBytes {
			return b.tooLarge()
		}
	}
	if len(b.parcels)+len(msgs) > maxBatchMessages {
		return fmt.Errorf("%w: one call can publish %d messages at most", errs.ErrTooLarge, maxBatchMessages)
	}
	had := len(b.parcels)
	b.parcels = slices.Grow(b.parcels, len(msgs))[:had+len(msgs)]
	for i := range msgs {
		m, p := &msgs[i], &b.parcels[had+i] // filled in place, which is measurably faster
		p.to, p.from, p.body, p.due, p.headers = to, len(b.data)-entryPrefix, len(m.Body), 0, nil
		p.hasKey, p.hasID, p.priority = m.Key != "", m.ID != "", m.Priority
		if !m.DeliverAt.IsZero() && unixNano(m.DeliverAt) > b.now {
			p.due = unixNano(m.DeliverAt)
			b.data = appendPinned(b.data, *m, b.now)
		} else {
			b.data = segment.AppendRecord(b.data, m, b.now, nil)
		}
		p.end = len(b.data) - entryPrefix
		if to.kind == KindExchange {
			p.headers = m.Headers
			if keep {
				p.headers = maps.Clone(m.Headers)
			}
		}
		b.mixed = b.mixed || p.due != 0 || m.TTL != 0 || p.priority != b.parcels[0].priority || to != b.parcels[0].to
	}
	return nil
}

// maxBatchMessages keeps an entry within the journal's limit however small they are.
const maxBatchMessages = 4 << 20

// appendPinned encodes a message whose time of appending will change, so its
// event time cannot be left to default to that.
func appendPinned(dst []byte, m segment.Message, now int64) []byte {
	if m.Time.IsZero() {
		m.Time = time.Unix(0, now)
	}
	return segment.AppendRecord(dst, &m, now, nil)
}

func (b *Batch) tooLarge() error {
	return fmt.Errorf("%w: one call stores more than the MaxBatchBytes of %d; split it, or raise that", errs.ErrTooLarge, b.e.opts.MaxBatchBytes)
}

// measure checks a message and returns its size.
func (b *Batch) measure(m *segment.Message) (int, error) {
	size := len(m.Body) + len(m.Key) + len(m.RoutingKey) + len(m.ID) + len(m.CorrelationID) + len(m.ReplyTo)
	if len(m.Headers) > maxHeaders {
		return 0, fmt.Errorf("%w: it has %d headers, and the limit is %d", errs.ErrTooLarge, len(m.Headers), maxHeaders)
	} else if len(m.Headers) > 0 {
		size += headerBytes(m.Headers)
	}
	switch limit := b.e.opts.MaxMessageBytes; {
	case size > limit:
		return 0, fmt.Errorf("%w: it has %d bytes, and MaxMessageBytes is %d", errs.ErrTooLarge, size, limit)
	case len(m.RoutingKey) > maxPatternBytes:
		return 0, fmt.Errorf("%w: its RoutingKey is over the limit of %d bytes", errs.ErrTooLarge, maxPatternBytes)
	case max(len(m.Key), len(m.ID)) > maxKeyBytes:
		return 0, fmt.Errorf("%w: its Key or ID is over the limit of %d bytes", errs.ErrTooLarge, maxKeyBytes)
	case m.TTL < 0:
		return 0, fmt.Errorf("%w: its TTL is negative", errs.ErrInvalid)
	case b.placed && !m.DeliverAt.IsZero() && unixNano(m.DeliverAt) > b.now:
		return 0, fmt.Errorf("%w: it has no position until its DeliverAt; use Publish", errs.ErrInvalid)
	}
	return size, nil
}

// restamp brings the records up to date after a wait, since TTL and retention run
// from the time of appending.
func (b *Batch) restamp() {
	b.now = b.e.clock.Wall()
	for i := range b.parcels {
		b.record(&b.parcels[i]).SetAppended(b.now)
	}
}
