package segment

import (
	"fmt"
	"time"

	"github.com/millrace/millrace/internal/wire"
)

var errRecord = fmt.Errorf("%w: malformed record", ErrCorrupt)

// Above this size a body gets memory of its own, so that a key kept by the
// caller does not keep the body too. Below it, one allocation serves both.
const sharedAllocation = 2 << 10

// Decode sets *m to the message, sharing no memory with r. It also sets *h,
// unless h is nil.
func (r Record) Decode(m *Message, h *History) error {
	reset(m, h)
	return r.Fill(m, h)
}

// Fill is Decode into values that are zero, which is faster for new memory. Only
// m.Time, m.Body and m.Headers may be set. That map is kept if the message has just those pairs, and is
// otherwise replaced, unchanged.
func (r Record) Fill(m *Message, h *History) error {
	if r.flags() == 0 {
		return r.fill(m, h, nil, clone(r[headerSize:]))
	} else if len(r) <= sharedAllocation {
		start := r.fieldsStart()
		content, body := clone(r[start:]), r.bodyStart()-start
		return r.fill(m, h, content[:body], content[body:])
	}
	return r.fill(m, h, clone(r.fields().Data), clone(r.Body()))
}

// ContentBytes is the size of the message's fields and body.
func (r Record) ContentBytes() int { return len(r) - r.fieldsStart() }

func (r Record) fieldsStart() int { return min(headerSize+4, r.bodyStart()) }

// FillUsing is Fill that keeps the message's bytes in room, if that has ContentBytes.
func (r Record) FillUsing(room []byte, m *Message, h *History) error {
	start := r.fieldsStart()
	if len(room) < len(r)-start {
		return r.Fill(m, h)
	}
	body, end := r.bodyStart()-start, copy(room, r[start:])
	return r.fill(m, h, room[:body], room[body:end:end])
}

// Borrow is Decode, except that m.Body shares memory with r.
func (r Record) Borrow(m *Message, h *History) error {
	reset(m, h)
	return r.FillBorrowing(m, h)
}

// FillBorrowing is to Borrow what Fill is to Decode.
func (r Record) FillBorrowing(m *Message, h *History) error {
	if r.flags() == 0 && len(r) > headerSize && m.Headers == nil { // a replay's usual case
		m.Time, m.Body = time.Unix(0, r.Appended()), r[headerSize:]
		return nil
	}
	return r.fill(m, h, clone(r.fields().Data), r.Body())
}

// View is Decode, except that the body and every string share memory with r,
// which must not change while they are in use.
func (r Record) View(m *Message, h *History) error {
	reset(m, h)
	return r.fill(m, h, r.fields().Data, r.Body())
}

func reset(m *Message, h *History) {
	*m = Message{}
	if h != nil {
		*h = History{}
	}
}

func (r Record) fill(m *Message, h *History, fields, body []byte) error {
	m.Time = time.Unix(0, r.Appended())
	if len(body) > 0 {
		m.Body = body
	} else {
		m.Body = nil
	}
	if m.Headers != nil && r.flags()&FlagHeaders == 0 {
		m.Headers = nil
	}
	if r.flags() == 0 {
		return nil
	}
	return r.viewFields(m, h, fields)
}

func (r Record) viewFields(m *Message, h *History, fields []byte) error {
	f := fieldReader{wire.Reader{Data: fields}, r.flags()}
	f.setText(&m.Key, FlagKey)
	f.setText(&m.RoutingKey, FlagRoutingKey)
	f.setText(&m.ID, FlagID)
	m.TTL, m.Priority = time.Duration(f.number(FlagTTL)), uint8(f.number(FlagPriority))
	f.setText(&m.Tenant, FlagTenant)
	m.Tombstone = r.IsTombstone()
	if f.has(FlagDeliverAt) {
		m.DeliverAt = f.time()
	}
	if f.has(FlagTime) {
		m.Time = f.time()
	}
	f.setText(&m.CorrelationID, FlagCorrelationID)
	f.setText(&m.ReplyTo, FlagReplyTo)
	if f.has(FlagHeaders) {
		m.Headers = f.headers(m.Headers)
	}
	if f.has(FlagHistory) && h != nil {
		f.history(h)
	}
	if h != nil {
		f.setText(&h.LastError, FlagLastError)
	}
	if f.Err() != nil || f.has(flagGap|unknownFlags) {
		return errRecord
	}
	return nil
}

// Envelope is the part of a message that decides where and when it goes.
type Envelope struct {
	Key, RoutingKey, ID string
	Tenant              string
	TTL                 time.Duration
	Priority            uint8
}

// Envelope reads those fields alone, without allocating. The strings share
// memory with r.
func (r Record) Envelope() (e Envelope) {
	if r.flags()&(FlagDeliverAt-1|FlagTenant) != 0 {
		f := r.fields()
		f.envelope(&e)
	}
	return e
}

// Key is that of the Envelope, and faster to read alone.
func (r Record) Key() string {
	f := r.fields()
	return f.text(FlagKey)
}

// ID is that of the Envelope, and faster to read alone.
func (r Record) ID() string {
	f := r.fields()
	f.text(FlagKey)
	f.text(FlagRoutingKey)
	return f.text(FlagID)
}

// HasHeaders reports whether the message has all of these pairs. It does not
// allocate.
func (r Record) HasHeaders(want map[string]string) bool {
	if len(want) == 0 || r.flags()&FlagHeaders == 0 {
		return len(want) == 0
	}
	f := r.atHeaders()
	return f.matches(f.Count(), want) == len(want)
}

// Attempts returns the Attempts of the record's History, without allocating.
func (r Record) Attempts() int {
	if r.flags()&FlagHistory == 0 {
		return 0
	}
	f := r.atHeaders()
	f.skipHeaders()
	return int(f.Uint())
}

func (f *fieldReader) skipHeaders() {
	if f.has(FlagHeaders) {
		for range 2 * f.Count() {
			f.Bytes()
		}
	}
}

// ReplyTo returns that field alone. It shares memory with r.
func (r Record) ReplyTo() string {
	if r.flags()&FlagReplyTo == 0 {
		return ""
	}
	f := r.atReplyTo()
	return f.View()
}

func (r Record) atHeaders() fieldReader {
	f := r.atReplyTo()
	f.text(FlagReplyTo)
	return f
}

func (r Record) atReplyTo() fieldReader {
	f := r.fields()
	f.envelope(new(Envelope))
	for _, flag := range [...]uint16{FlagDeliverAt, FlagTime} {
		if f.has(flag) {
			f.timeParts()
		}
	}
	f.text(FlagCorrelationID)
	return f
}

type fieldReader struct {
	wire.Reader
	flags uint16
}

func (r Record) fields() fieldReader {
	end := r.bodyStart()
	return fieldReader{wire.Reader{Data: r[min(headerSize+4, end):end]}, r.flags()}
}

func (f *fieldReader) has(flag uint16) bool { return f.flags&flag != 0 }

func (f *fieldReader) text(flag uint16) (s string) {
	if f.flags&flag != 0 {
		s = f.View()
	}
	return s
}

// setText leaves s as it is if the field is absent, which spares the collector's write barrier.
func (f *fieldReader) setText(s *string, flag uint16) {
	if f.flags&flag != 0 {
		*s = f.View()
	}
}

func (f *fieldReader) number(flag uint16) (n uint64) {
	if f.flags&flag != 0 {
		n = f.Uint()
	}
	return n
}

func (f *fieldReader) envelope(e *Envelope) {
	e.Key, e.RoutingKey, e.ID = f.text(FlagKey), f.text(FlagRoutingKey), f.text(FlagID)
	e.TTL, e.Priority, e.Tenant = time.Duration(f.number(FlagTTL)), uint8(f.number(FlagPriority)), f.text(FlagTenant)
}

// headers reads the headers, and returns like in place of an equal map.
func (f *fieldReader) headers(like map[string]string) map[string]string {
	n := f.Count()
	if like != nil && n == len(like) {
		start := *f
		if f.matches(n, like) == n {
			return like
		}
		*f = start
	}
	headers := make(map[string]string, n)
	for range n {
		name := f.View()
		headers[name] = f.View()
	}
	return headers
}

// matches reads n headers, and counts those that want has too.
func (f *fieldReader) matches(n int, want map[string]string) (count int) {
	for range n {
		wanted, ok := want[f.View()]
		if f.View() == wanted && ok {
			count++
		}
	}
	return count
}

func (f *fieldReader) time() time.Time {
	t, fixed, offset, name := f.timeParts()
	if fixed {
		return t.In(time.FixedZone(name, offset))
	}
	return t
}

// timeParts reads a time without making its fixed zone, which would allocate.
func (f *fieldReader) timeParts() (t time.Time, fixed bool, offset int, name string) {
	t = time.Unix(f.Int(), int64(f.Uint()))
	switch f.Uint() {
	case localZone:
		return t, false, 0, ""
	case utcZone:
		return t.UTC(), false, 0, ""
	}
	return t, true, int(f.Int()), f.View()
}

func (f *fieldReader) history(h *History) {
	h.Attempts = int(f.Uint())
	for n := f.Count(); n > 0 && f.Err() == nil; n-- {
		d := Death{Queue: f.View(), Reason: f.View(), Cause: f.View(), RoutingKey: f.View()}
		count := f.Uint()
		d.Count, d.Time = int(count%hasPosition), f.time()
		if count >= hasPosition {
			d.Topic, d.Partition, d.Offset = f.View(), int(f.Int()), f.Int()
		}
		h.Deaths = append(h.Deaths, d)
	}
}

// clone is bytes.Clone in the form that the compiler turns into one allocation
// with no zeroing and no rounding, which is measurably faster for short bodies.
func clone(b []byte) []byte {
	if len(b) == 0 {
		return nil
	}
	c := make([]byte, len(b))
	copy(c, b)
	return c
}
