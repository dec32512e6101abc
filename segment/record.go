package segment

import (
	"encoding/binary"
	"time"

	"github.com/millrace/millrace/internal/wire"
)

// Message has the fields of a millrace.Message, which documents them.
type Message struct {
	Key        string
	RoutingKey string
	Body       []byte
	Headers    map[string]string

	ID        string
	Time      time.Time
	DeliverAt time.Time
	TTL       time.Duration
	Priority  uint8
	Tombstone bool

	CorrelationID, ReplyTo string

	Tenant string
}

// History is what a message carries from its earlier deliveries.
type History struct {
	Attempts  int     // spent in its present queue before this copy was made
	Deaths    []Death // newest first
	LastError string  // of the latest of those attempts to fail
}

// Death records the dead-letterings of a message from one queue for one reason.
type Death struct {
	Queue, Reason, Cause string
	Count                int
	Time                 time.Time
	RoutingKey           string // what the message had in that queue

	// Where the record lay, if a consumer group gave it up.
	Topic     string
	Partition int
	Offset    int64
}

// hasPosition is added to a Death's stored count if its topic, partition and offset follow.
const hasPosition = 1 << 40

// Record is one encoded message, or a gap where compaction removed some.
//
//	+----------+-----------+--------------+-----------------+--------+------+
//	| size u32 | flags u16 | appended i64 | field bytes u32 | fields | body |
//	+----------+-----------+--------------+-----------------+--------+------+
//	                                       \_ unless flags is zero _/
//
// The size counts the whole record. The flags say which fields follow, in the
// order of the flags, but that the tenant follows the priority. A gap is a bare header that holds, in place of the time,
// how many offsets it stands for. A record does not hold its own offset, so the
// same bytes serve every log that a message fans out to.
type Record []byte

const headerSize = 14

// The flags of a record. Each says that the message has the field of that name.
const (
	FlagKey = 1 << iota
	FlagRoutingKey
	FlagID
	FlagTTL
	FlagPriority
	FlagDeliverAt
	FlagTime
	FlagCorrelationID
	FlagReplyTo
	FlagHeaders
	FlagHistory
	FlagTombstone
	flagGap
	FlagTenant
	FlagLastError
	unknownFlags = 1<<16 - 1<<iota
)

// How a time's location is stored. Any other zone is its offset, then its name.
const (
	localZone = iota
	utcZone
	fixedZone
)

// malformed stands in for bytes that do not frame a record. It does not decode.
var malformed = Record{headerSize, 0, 0, 0, 0, 0x80, headerSize - 1: 0}

// AppendRecord encodes m, appended at a time in Unix nanoseconds. A zero m.Time
// decodes as that time. The history may be nil.
func AppendRecord(dst []byte, m *Message, appended int64, h *History) []byte {
	start := len(dst)
	dst = append(dst, make([]byte, headerSize+4)...)
	w := fieldWriter{out: dst}
	w.fields(m, h)
	if dst = w.out; w.flags == 0 {
		dst = dst[:start+headerSize]
	} else {
		binary.LittleEndian.PutUint32(dst[start+headerSize:], uint32(len(dst)-start-headerSize-4))
	}
	dst = append(dst, m.Body...)
	putHeader(dst[start:], w.flags, appended)
	return dst
}

// AppendBare encodes r without its body and headers.
func AppendBare(dst []byte, r Record) []byte {
	start := len(dst)
	if r.flags()&FlagHeaders == 0 && len(r) >= headerSize {
		dst = append(dst, r[:r.bodyStart()]...)
		binary.LittleEndian.PutUint32(dst[start:], uint32(len(dst)-start))
		return dst
	}
	dst = append(dst, r[:min(headerSize, len(r))]...)
	if flags := r.flags() &^ FlagHeaders; flags != 0 {
		all, f := r.fields().Data, r.atHeaders()
		before := all[:len(all)-len(f.Data)]
		f.skipHeaders()
		dst = binary.LittleEndian.AppendUint32(dst, uint32(len(before)+len(f.Data)))
		dst = append(append(dst, before...), f.Data...)
	}
	putHeader(dst[start:], r.flags()&^FlagHeaders, r.Appended())
	return dst
}

// AppendGap encodes a gap of n offsets.
func AppendGap(dst []byte, n int64) []byte {
	dst = append(dst, make([]byte, headerSize)...)
	putHeader(dst[len(dst)-headerSize:], flagGap, n)
	return dst
}

func putHeader(r []byte, flags uint16, value int64) {
	binary.LittleEndian.PutUint32(r, uint32(len(r)))
	binary.LittleEndian.PutUint16(r[4:], flags)
	binary.LittleEndian.PutUint64(r[6:], uint64(value))
}

type fieldWriter struct {
	out   []byte
	flags uint16
}

func (w *fieldWriter) fields(m *Message, h *History) {
	w.text(FlagKey, m.Key)
	w.text(FlagRoutingKey, m.RoutingKey)
	w.text(FlagID, m.ID)
	w.number(FlagTTL, uint64(m.TTL))
	w.number(FlagPriority, uint64(m.Priority))
	w.text(FlagTenant, m.Tenant)
	if !m.DeliverAt.IsZero() {
		w.flags, w.out = w.flags|FlagDeliverAt, appendTime(w.out, m.DeliverAt)
	}
	if !m.Time.IsZero() {
		w.flags, w.out = w.flags|FlagTime, appendTime(w.out, m.Time)
	}
	w.text(FlagCorrelationID, m.CorrelationID)
	w.text(FlagReplyTo, m.ReplyTo)
	if len(m.Headers) > 0 {
		w.number(FlagHeaders, uint64(len(m.Headers)))
		for name, value := range m.Headers {
			w.out = wire.AppendBytes(wire.AppendBytes(w.out, name), value)
		}
	}
	if h != nil && (h.Attempts > 0 || len(h.Deaths) > 0) {
		w.flags, w.out = w.flags|FlagHistory, appendHistory(w.out, h)
	}
	if h != nil {
		w.text(FlagLastError, h.LastError)
	}
	if m.Tombstone {
		w.flags |= FlagTombstone
	}
}

func (w *fieldWriter) text(flag uint16, s string) {
	if s != "" {
		w.flags, w.out = w.flags|flag, wire.AppendBytes(w.out, s)
	}
}

func (w *fieldWriter) number(flag uint16, n uint64) {
	if n != 0 {
		w.flags, w.out = w.flags|flag, binary.AppendUvarint(w.out, n)
	}
}

func appendTime(dst []byte, t time.Time) []byte {
	dst = binary.AppendUvarint(binary.AppendVarint(dst, t.Unix()), uint64(t.Nanosecond()))
	switch t.Location() {
	case time.Local:
		return append(dst, localZone)
	case time.UTC:
		return append(dst, utcZone)
	}
	name, offset := t.Zone()
	return wire.AppendBytes(binary.AppendVarint(append(dst, fixedZone), int64(offset)), name)
}

func appendHistory(dst []byte, h *History) []byte {
	dst = binary.AppendUvarint(binary.AppendUvarint(dst, uint64(h.Attempts)), uint64(len(h.Deaths)))
	for _, d := range h.Deaths {
		for _, s := range [...]string{d.Queue, d.Reason, d.Cause, d.RoutingKey} {
			dst = wire.AppendBytes(dst, s)
		}
		count := uint64(d.Count) % hasPosition
		if d.Topic == "" {
			dst = appendTime(binary.AppendUvarint(dst, count), d.Time)
			continue
		}
		dst = appendTime(binary.AppendUvarint(dst, count+hasPosition), d.Time)
		dst = binary.AppendVarint(binary.AppendVarint(wire.AppendBytes(dst, d.Topic), int64(d.Partition)), d.Offset)
	}
	return dst
}

// Cut splits the first record from a run of them. Where the bytes do not frame
// a record, it returns one that fails to decode, and nothing after it.
func Cut(records []byte) (first Record, rest []byte) {
	if len(records) >= headerSize {
		if size := uint(binary.LittleEndian.Uint32(records)); size >= headerSize && size <= uint(len(records)) {
			return records[:size:size], records[size:]
		}
	}
	return malformed, nil
}

// flags makes a Record that is too short for its header one that does not decode.
func (r Record) flags() uint16 {
	if len(r) < headerSize {
		return unknownFlags
	}
	return binary.LittleEndian.Uint16(r[4:])
}

// Appended is when the record was appended, in Unix nanoseconds.
func (r Record) Appended() int64 {
	if len(r) < headerSize {
		return 0
	}
	return int64(binary.LittleEndian.Uint64(r[6:]))
}

// SetAppended changes the time of appending in place.
func (r Record) SetAppended(t int64) {
	if len(r) >= headerSize {
		binary.LittleEndian.PutUint64(r[6:], uint64(t))
	}
}

// IsGap reports whether the record stands for removed messages.
func (r Record) IsGap() bool { return r.flags() == flagGap }

// Span is how many offsets the record takes: one, unless it is a gap.
func (r Record) Span() int64 {
	if r.IsGap() {
		return max(r.Appended(), 1)
	}
	return 1
}

// IsTombstone reports whether the message deletes its key.
func (r Record) IsTombstone() bool { return r.flags()&FlagTombstone != 0 }

// HasTTL reports whether the message has a TTL of its own.
func (r Record) HasTTL() bool { return r.flags()&FlagTTL != 0 }

// HasOnly reports whether the record has no flag but these.
func (r Record) HasOnly(flags uint16) bool { return r.flags()&^flags == 0 }

// Body returns the message's body, which shares memory with r.
func (r Record) Body() []byte { return r[r.bodyStart():] }

func (r Record) bodyStart() int {
	if r.flags() == 0 || len(r) < headerSize+4 {
		return min(headerSize, len(r))
	}
	return int(min(headerSize+4+uint64(binary.LittleEndian.Uint32(r[headerSize:])), uint64(len(r))))
}
