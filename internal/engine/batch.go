package engine

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/queue"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// batch is messages on their way in. They are checked and encoded without the lock.
// Under it, plan works out their placements and store appends those.
type batch struct {
	core     *core.Core
	now      int64
	data     []byte // op.Prefix spare bytes, then the records
	messages []pending
	bytes    int     // as MaxBatchBytes counts them
	rowBytes int64   // that its transaction puts in tables
	acked    []freed // by its transaction
	consumes bool    // its transaction acks or commits
	frees    int64   // the bytes that those let go of
	replaces bool    // its one message takes the place of the job with its ID
	replaced queue.Replaced
	waited   bool
	ticket   queue.Ticket // while it waits for room

	partition     int             // for every message, or destination.AnyPartition
	positions     []spec.Position // of each message, if the caller has chosen them
	times         []int64         // of appending, with those
	wantsPosition bool            // the caller wants its placements, so nothing may be scheduled
	inTx          bool            // a duplicate is an error, and nothing waits for room
	mixed         bool            // its messages may differ in destination, priority or tenant, or one needs a plan of its own

	// The plan.
	whole      bool          // it goes whole to each of targets, and has no placements or totals
	diskFull   bool          // that is why it was refused
	routed     bool          // targets are those of the first message, as they stand
	first      spec.Position // where the first message of a whole batch went, if it had one target
	placements []placement
	totals     []total
	dropped    []*Entity // the exchanges that drop a message, once for each
	firstWith  map[dedupID]int
	credited   int // how many of acked the totals allow for

	// Scratch.
	wholeTotal destination.Total
	targets    []*Entity
	ids        []uint64
	runs       []*core.Log // that have a run to end
}

// pending is one message of a batch.
type pending struct {
	to        *Entity
	from, end int // where its record is among the batch's
	body      int
	due       int64             // zero unless it is scheduled
	headers   map[string]string // only on the way to an exchange
	hasKey    bool
	hasID     bool
	hasTenant bool
	priority  uint8
}

// freed is a message that leaves a queue along with the batch.
type freed struct {
	queue  *Entity
	amount spec.Amount
	job    string // the ID that is free again, if it is tracked
}

// maxBatchMessages keeps an entry within the journal's limit however small they are.
const maxBatchMessages = 4 << 20

// batches serves every engine. A pool for each would keep a closed engine in memory
// for two more collections, and a program that opens many would then grow without bound.
var batches sync.Pool

func (e *Engine) newBatch() *batch { return e.newBatchAt(e.core.Clock().Wall()) }

func (e *Engine) newBatchAt(now int64) *batch {
	b, ok := batches.Get().(*batch)
	if !ok {
		b = &batch{data: make([]byte, op.Prefix, 512)}
	}
	b.core, b.now, b.partition = e.core, now, destination.AnyPartition
	return b
}

func (b *batch) free() {
	if cap(b.data) > 4<<20 || cap(b.placements)+cap(b.messages) > 32<<10 {
		return
	}
	b.data, b.messages, b.bytes, b.wantsPosition, b.inTx = b.data[:op.Prefix], b.messages[:0], 0, false, false
	b.rowBytes, b.acked, b.mixed, b.positions, b.times = 0, b.acked[:0], false, nil, nil
	if b.consumes || b.replaces {
		b.consumes, b.frees, b.replaces, b.replaced = false, 0, false, queue.Replaced{}
	}
	batches.Put(b)
}

func (b *batch) record(m *pending) segment.Record { return b.data[op.Prefix+m.from : op.Prefix+m.end] }

// add encodes messages. With keep, the batch outlives the caller's call.
func (b *batch) add(to *Entity, msgs []segment.Message, keep bool) error {
	for i := range msgs {
		size, err := b.measure(&msgs[i])
		if err != nil {
			return fmt.Errorf("message %d of %d to %v: %w", i+1, len(msgs), to, err)
		}
		b.bytes += size
		if b.bytes > b.core.Options().MaxBatchBytes {
			return b.tooLarge()
		}
	}
	if len(b.messages)+len(msgs) > maxBatchMessages {
		return fmt.Errorf("%w: one call can publish %d messages at most", errs.ErrTooLarge, maxBatchMessages)
	}
	had, data, now, mixed := len(b.messages), b.data, b.now, b.mixed
	all := slices.Grow(b.messages, len(msgs))[:had+len(msgs)]
	for i := range msgs {
		m, p, from := &msgs[i], &all[had+i], len(data) // filled in place, which is measurably faster
		if p.due = 0; b.isScheduled(m) {
			p.due, mixed = spec.UnixNano(m.DeliverAt), true
			data = appendScheduled(data, *m, now)
		} else {
			data = segment.AppendRecord(data, m, now, nil)
		}
		p.to, p.from, p.end, p.body, p.headers = to, from-op.Prefix, len(data)-op.Prefix, len(m.Body), nil
		p.hasKey, p.hasID, p.hasTenant, p.priority = m.Key != "", m.ID != "", m.Tenant != "", m.Priority
		if to.Kind() == spec.Exchange {
			p.headers = m.Headers
			if keep {
				p.headers = maps.Clone(m.Headers)
			}
		}
		first := &all[0]
		mixed = mixed || !segment.Record(data[from:]).HasOnly(wholeFlags) ||
			p != first && (m.Priority != first.priority || to != first.to || m.Tenant != "" || first.hasTenant)
	}
	b.messages, b.data, b.mixed = all, data, mixed
	return nil
}

func (b *batch) isScheduled(m *segment.Message) bool {
	return !m.DeliverAt.IsZero() && spec.UnixNano(m.DeliverAt) > b.now
}

// appendScheduled encodes a message whose time of appending will change, so its
// event time cannot be left to default to that.
func appendScheduled(dst []byte, m segment.Message, now int64) []byte {
	if m.Time.IsZero() {
		m.Time = time.Unix(0, now)
	}
	return segment.AppendRecord(dst, &m, now, nil)
}

func (b *batch) tooLarge() error {
	return fmt.Errorf("%w: one call stores more than the MaxBatchBytes of %d; split it, or raise that", errs.ErrTooLarge, b.core.Options().MaxBatchBytes)
}

// measure checks a message and returns its size.
func (b *batch) measure(m *segment.Message) (int, error) {
	size := len(m.Body) + len(m.Key) + len(m.RoutingKey) + len(m.ID) + len(m.CorrelationID) + len(m.ReplyTo) + len(m.Tenant)
	if len(m.Headers) > spec.MaxHeaders {
		return 0, fmt.Errorf("%w: it has %d headers, and the limit is %d", errs.ErrTooLarge, len(m.Headers), spec.MaxHeaders)
	} else if len(m.Headers) > 0 {
		size += spec.HeaderBytes(m.Headers)
	}
	switch limit := b.core.Options().MaxMessageBytes; {
	case size > limit:
		return 0, fmt.Errorf("%w: it has %d bytes, and MaxMessageBytes is %d", errs.ErrTooLarge, size, limit)
	case len(m.RoutingKey) > spec.MaxPatternBytes:
		return 0, fmt.Errorf("%w: its RoutingKey is over the limit of %d bytes", errs.ErrTooLarge, spec.MaxPatternBytes)
	case max(len(m.Key), len(m.ID)) > spec.MaxKeyBytes:
		return 0, fmt.Errorf("%w: its Key or ID is over the limit of %d bytes", errs.ErrTooLarge, spec.MaxKeyBytes)
	case len(m.Tenant) > spec.MaxTenantBytes:
		return 0, fmt.Errorf("%w: its Tenant has %d bytes, and the limit is %d", errs.ErrTooLarge, len(m.Tenant), spec.MaxTenantBytes)
	case m.TTL < 0:
		return 0, fmt.Errorf("%w: its TTL is negative", errs.ErrInvalid)
	case b.wantsPosition && b.isScheduled(m):
		return 0, fmt.Errorf("%w: it has no position until its DeliverAt; use Publish", errs.ErrInvalid)
	}
	return size, nil
}

// restamp brings the records up to date after a wait, since TTL and retention run
// from the time of appending.
func (b *batch) restamp() {
	b.now = b.core.Clock().Wall()
	for i := range b.messages {
		b.record(&b.messages[i]).SetAppended(b.now)
	}
}
