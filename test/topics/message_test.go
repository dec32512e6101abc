package topics

import (
	"bytes"
	"context"
	"maps"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

func wantMessage(t *testing.T, got, want millrace.Message) {
	t.Helper()
	rest := func(m millrace.Message) millrace.Message {
		m.Time, m.DeliverAt, m.Body, m.Headers = time.Time{}, time.Time{}, nil, nil
		return m
	}
	if !got.Time.Equal(want.Time) || !got.DeliverAt.Equal(want.DeliverAt) || !bytes.Equal(got.Body, want.Body) ||
		!maps.Equal(got.Headers, want.Headers) || !reflect.DeepEqual(rest(got), rest(want)) {
		t.Fatalf("got %.80v, want %.80v", got, want)
	}
}

func manyHeaders(n int) map[string]string {
	headers := map[string]string{}
	for _, name := range numbers(0, n) {
		headers[name] = "v" + name
	}
	return headers
}

func TestEveryFieldReadsBack(t *testing.T) {
	when := time.Date(1999, 12, 31, 23, 59, 59, 999_999_999, time.FixedZone("east", 3600))
	msgs := []millrace.Message{
		{
			Key: "\x00\xff", RoutingKey: "a.b", Body: []byte{0, 1, 2}, Headers: map[string]string{"": "", "\xff": "\x00"},
			ID: "id", Time: when, DeliverAt: when.Add(-1), TTL: 1000*time.Hour + 1, Priority: 255, Tombstone: true,
			CorrelationID: "c", ReplyTo: "r",
		},
		{Time: time.Unix(0, 0), DeliverAt: time.Unix(0, 0)},
		{Time: time.Time{}.Add(1), DeliverAt: time.Unix(-5, 7)},
		{Time: time.Date(9999, 1, 1, 0, 0, 0, 1, time.UTC), TTL: 1<<63 - 1},
		{Time: when, Key: strings.Repeat("k", 64<<10), ID: strings.Repeat("i", 64<<10), RoutingKey: strings.Repeat("r", 4<<10)},
		{Time: when, Headers: manyHeaders(1024), Body: noise(1, 300<<10)[0].Body},
	}
	everywhere(t, func(t *testing.T, r *rig) {
		r.declare(millrace.TopicConfig{IndexKeys: true, DedupWindow: time.Hour, Compression: millrace.LZ4})
		r.declareGroup(millrace.GroupConfig{})
		r.publish(msgs...)
		r.acrossRestarts(func() {
			m := r.join()
			defer m.Close()
			for _, got := range [][]millrace.Record{r.records(millrace.ReadOptions{}), r.take(m, len(msgs))} {
				kit.WantEqual(t, len(got), len(msgs))
				for i, record := range got {
					wantMessage(t, record.Message, msgs[i])
					kit.WantEqual(t, record.Position, at(0, int64(i)))
					kit.WantEqual(t, record.Topic, "t")
				}
			}
			n := 0
			for record, err := range r.topic().Read(r.ctx, millrace.ReadOptions{BorrowBody: true}) {
				wantMessage(t, kit.Must(record, err).Message, msgs[n])
				n++
			}
			kit.WantEqual(t, n, len(msgs))
		})
	})
}

func TestTimeDefaultsToNow(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		r.declare(millrace.TopicConfig{})
		msgs, now := kit.Messages("a"), time.Now()
		r.publish(msgs...)
		r.pass(time.Hour)
		wantMessage(t, r.records(millrace.ReadOptions{})[0].Message, millrace.Message{Body: []byte("a"), Time: now})
		kit.WantEqual(t, msgs[0].Time.IsZero(), true)
	})
}

func TestCallersOwnWhatTheyPassAndGet(t *testing.T) {
	fresh := func(i int) millrace.Message {
		n := strings.Repeat("x", i)
		return millrace.Message{Key: "k" + n, ID: "i" + n, Body: []byte("b" + n), Headers: map[string]string{"h": n}, Time: time.Unix(1, 0)}
	}
	spoil := func(m millrace.Message) {
		clear(m.Body[:cap(m.Body)])
		clear(m.Headers)
	}
	everywhere(t, func(t *testing.T, r *rig) {
		const n = 100
		producer := millrace.NewProducer(r.declare(millrace.TopicConfig{}), millrace.ProducerConfig{Linger: time.Hour})
		r.declareGroup(millrace.GroupConfig{})
		for i := range n {
			m := fresh(i)
			if i%2 == 0 {
				kit.Check(producer.Send(r.ctx, m))
			} else {
				r.publish(m)
			}
			spoil(m)
		}
		r.acrossRestarts(func() {
			m := r.join()
			defer m.Close()
			for range 2 {
				for i, record := range append(r.records(millrace.ReadOptions{}), r.take(m, n)...) {
					wantMessage(t, record.Message, fresh(i%n))
					spoil(record.Message)
				}
				kit.Check(m.Rewind())
			}
			// Only the body is borrowed.
			for i, record := range r.records(millrace.ReadOptions{BorrowBody: true}) {
				record.Body = fresh(i).Body
				wantMessage(t, record.Message, fresh(i))
			}
		})
	})
}

func TestABatchIsStoredWholeOrNotAtAll(t *testing.T) {
	r := onDisk(t, small, millrace.Options{MaxMessageBytes: 100 << 10, MaxBatchBytes: 200 << 10})
	topic := r.declare(millrace.TopicConfig{Partitions: 3, Compact: true, DedupWindow: time.Hour})
	good, large := millrace.Message{Key: "k", ID: "good", Body: []byte("good")}, keyed("k", strings.Repeat("x", 90<<10))
	for name, tc := range map[string]struct {
		bad  []millrace.Message
		want error
	}{
		"no key":       {kit.Messages("a"), millrace.ErrInvalid},
		"negative TTL": {[]millrace.Message{{Key: "k", TTL: -1}}, millrace.ErrInvalid},
		"scheduled":    {[]millrace.Message{{Key: "k", DeliverAt: r.Now().Add(time.Hour)}}, millrace.ErrInvalid},
		"body":         {[]millrace.Message{{Key: "k", Body: make([]byte, 100<<10)}}, millrace.ErrTooLarge},
		"key":          {[]millrace.Message{{Key: strings.Repeat("k", 64<<10+1)}}, millrace.ErrTooLarge},
		"routing key":  {[]millrace.Message{{Key: "k", RoutingKey: strings.Repeat("k", 4<<10+1)}}, millrace.ErrTooLarge},
		"headers":      {[]millrace.Message{{Key: "k", Headers: manyHeaders(1025)}}, millrace.ErrTooLarge},
		"batch":        {[]millrace.Message{large, large, large}, millrace.ErrTooLarge},
	} {
		t.Run(name, func(t *testing.T) {
			kit.WantErr(t, errorOf(topic.Append(r.ctx, append([]millrace.Message{good}, tc.bad...)...)), tc.want)
		})
	}
	ended, cancel := context.WithCancel(r.ctx)
	cancel()
	kit.WantErr(t, topic.Publish(ended, good), context.Canceled)
	kit.WantEqual(t, len(kit.Must(topic.Append(r.ctx))), 0)
	r.acrossRestarts(func() { r.wantAll() })
	r.publish(good) // no refusal has used up its ID
	r.wantAll("good")
}

func TestScheduledRecordsGetTheirOffsetWhenDue(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.declare(millrace.TopicConfig{})
		due := r.Now().Add(time.Hour)
		r.publish(
			millrace.Message{Body: []byte("later"), DeliverAt: due, TTL: time.Minute},
			millrace.Message{ID: "x", DeliverAt: due},
			millrace.Message{Body: []byte("now")},
		)
		kit.Check(r.topic().Cancel(r.ctx, "x"))
		kit.WantErr(t, r.topic().Cancel(r.ctx, "x"), millrace.ErrNotFound)
		r.acrossRestarts(func() {
			r.wantAll("now")
			kit.WantEqual(t, r.info().Scheduled, 1)
		})
		r.pass(time.Hour)
		r.acrossRestarts(func() { r.wantAll("now", "later") })
		r.wantRead(from(millrace.AtTime(due)), "later")
		r.pass(time.Minute)
		r.wantAll("now")
	})
}

func TestRecordsPastTheirTTLAreSkipped(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.declare(millrace.TopicConfig{})
		r.declareGroup(millrace.GroupConfig{})
		brief := millrace.Message{Body: []byte("brief"), TTL: time.Minute, Time: time.Unix(1, 0)}
		r.publish(brief, keyed("", "lasting"), brief)
		r.wantAll("brief", "lasting", "brief")
		r.pass(time.Minute)
		r.wantAll("lasting")
		m := r.join()
		kit.Check(m.Commit(r.ctx, r.wantPoll(m, "lasting")...))
		r.wantIdle(m)
		r.wantLag(0)
	})
}
