package segment_test

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"runtime"
	"testing"
	"time"

	"github.com/millrace/millrace/segment"
)

const appended = 1_700_000_000_123_456_789

var (
	fullMessage = segment.Message{
		Key: "key\x00\xff", RoutingKey: "a.b", Body: []byte("body"), Headers: map[string]string{"": "x", "empty": "", "k": "v"},
		ID: "id", Time: time.Date(1066, 10, 14, 9, 0, 0, 1, time.FixedZone("IST", 19800)),
		DeliverAt: time.Date(9999, 12, 31, 23, 59, 59, 999999999, time.UTC),
		TTL:       math.MaxInt64, Priority: 255, Tombstone: true, CorrelationID: "correlation", Tenant: "acme", ReplyTo: "reply",
	}
	fullHistory = segment.History{Attempts: 300, LastError: "refused", Deaths: []segment.Death{
		{Queue: "q", Reason: "expired", Cause: "cause", Count: 2, Time: time.Unix(5, 6), RoutingKey: "old"}, {},
	}}
)

// Every subset of the fields, so that no field can disturb those after it.
func TestRecordRoundTrip(t *testing.T) {
	fields := reflect.TypeFor[segment.Message]().NumField()
	for subset := range 1 << (fields + 2) {
		var m segment.Message
		var h segment.History
		for i := range fields {
			if field := reflect.ValueOf(fullMessage).Field(i); field.IsZero() {
				t.Fatalf("field %d is not under test", i)
			} else if subset>>i&1 != 0 {
				reflect.ValueOf(&m).Elem().Field(i).Set(field)
			}
		}
		if subset>>fields&1 != 0 {
			h = fullHistory
		}
		if subset>>fields&2 != 0 {
			m.Body = bytes.Repeat(m.Body, 1000)
		}
		if len(m.Body) == 0 {
			m.Body = nil
		}
		checkRecord(t, m, h)
		bare := segment.AppendBare([]byte("x"), segment.AppendRecord(nil, &m, appended, &h))
		m.Body, m.Headers = nil, nil
		if want := segment.AppendRecord([]byte("x"), &m, appended, &h); !bytes.Equal(bare, want) {
			t.Fatalf("AppendBare = %q, want %q", bare, want)
		}
	}
}

func TestEachPartOfAHistoryIsStoredAlone(t *testing.T) {
	for _, h := range []segment.History{{Attempts: 3}, {Deaths: fullHistory.Deaths}, {LastError: "refused"}} {
		checkRecord(t, segment.Message{}, h)
		checkRecord(t, fullMessage, h)
	}
}

func checkRecord(t *testing.T, m segment.Message, h segment.History) {
	t.Helper()
	data := segment.AppendRecord([]byte("x"), &m, 1, &h)[1:]
	r, rest := segment.Cut(data)
	if r.SetAppended(appended); m.Time.IsZero() {
		m.Time = time.Unix(0, appended)
	}
	envelope := segment.Envelope{Key: m.Key, RoutingKey: m.RoutingKey, ID: m.ID, TTL: m.TTL, Priority: m.Priority, Tenant: m.Tenant}
	if len(rest) > 0 || r.Envelope() != envelope || r.Key() != m.Key || r.ID() != m.ID || r.Appended() != appended || r.Attempts() != h.Attempts ||
		r.IsTombstone() != m.Tombstone || r.HasTTL() != (m.TTL != 0) || r.IsGap() || r.Span() != 1 || !bytes.Equal(r.Body(), m.Body) ||
		!r.HasHeaders(m.Headers) || r.HasHeaders(map[string]string{"k": "v"}) != (m.Headers != nil) ||
		r.HasHeaders(map[string]string{"k": "w"}) || r.HasHeaders(map[string]string{"absent": ""}) {
		t.Fatalf("an accessor disagrees with %+v", m)
	}
	for name, decode := range map[string]func(segment.Record, *segment.Message, *segment.History) error{
		"View": segment.Record.View, "Borrow": segment.Record.Borrow, "Decode": segment.Record.Decode,
	} {
		got, gotHistory, own := fullMessage, fullHistory, bytes.Clone(r)
		err := decode(own, &got, &gotHistory)
		switch name { // overwrite what the result must not share
		case "Borrow":
			clear(own[:len(own)-len(m.Body)])
		case "Decode":
			clear(own)
		}
		if err != nil || !reflect.DeepEqual(got, m) || !reflect.DeepEqual(gotHistory, h) {
			t.Fatalf("%s = %+v, %+v, %v; want %+v, %+v", name, got, gotHistory, err, m, h)
		}
	}
}

func TestAccessorsDoNotAllocate(t *testing.T) {
	m := fullMessage
	m.Time = time.Date(2000, 1, 1, 0, 0, 0, 0, time.FixedZone("IST", 19800))
	r := segment.Record(segment.AppendRecord(nil, &m, appended, &fullHistory))
	if n := testing.AllocsPerRun(10, func() {
		if r.Envelope().ID != m.ID || !r.HasHeaders(m.Headers) || r.Attempts() != fullHistory.Attempts {
			t.Error("wrong answer")
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestWhatIsNoMessageDoesNotDecode(t *testing.T) {
	whole := segment.AppendRecord(nil, &fullMessage, appended, &fullHistory)
	records := []segment.Record{segment.AppendGap(nil, 3), nil, whole[:5], make([]byte, 13)}
	for n := range whole {
		r, _ := segment.Cut(whole[:n])
		records = append(records, r)
	}
	for _, r := range records {
		if err := r.Decode(new(segment.Message), nil); !errors.Is(err, segment.ErrCorrupt) {
			t.Errorf("Decode(%x) = %v, want ErrCorrupt", r, err)
		}
	}
}

// bounded fails if do allocates over a megabyte more than limit.
func bounded(t *testing.T, limit int, do func()) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	do()
	runtime.ReadMemStats(&after)
	if n := after.TotalAlloc - before.TotalAlloc; n > uint64(1<<20+limit) {
		t.Errorf("allocated %d bytes, want about %d at most", n, limit)
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(segment.AppendRecord(nil, &fullMessage, appended, &fullHistory))
	f.Add(segment.AppendGap(nil, 7))
	f.Add([]byte{})
	f.Fuzz(func(t *testing.T, data []byte) {
		var m segment.Message
		var h segment.History
		var err error
		r := segment.Record(data)
		bounded(t, 500*len(data), func() {
			segment.Cut(data)
			_, _, _, _ = r.Envelope(), r.Attempts(), r.HasHeaders(fullMessage.Headers), r.Span()
			err = r.Decode(&m, &h)
		})
		if err != nil {
			return
		}
		var again segment.Message
		r = segment.AppendRecord(nil, &m, r.Appended(), &h)
		if err := r.Decode(&again, &h); err != nil || again.Key != m.Key || !bytes.Equal(again.Body, m.Body) || !r.HasHeaders(m.Headers) {
			t.Errorf("%+v came back as %+v, %v", m, again, err)
		}
	})
}
