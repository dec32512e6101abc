package bridgetest

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/internal/connecttest"
	"github.com/millrace/millrace/internal/kit"
)

// FarSide is a broker that can be stopped, and started again on its data.
type FarSide struct {
	Stop, Start func()
	Sink        func() connect.Sink // a new one, as a restarted program would make
	Source      func() connect.Source

	// Stored counts the messages that it holds. It is set for a source that promises to
	// ingest each exactly once.
	Stored func() int
}

const (
	total = 12_000
	keys  = 7
)

// Outage sends a queue to the far side, and ingests it back from there at the same time.
// It stops the far side twice in the middle of both streams. The first time the
// connectors must recover by themselves, and the second the local broker restarts too.
// Every message must come back, and each key's in order.
func Outage(t *testing.T, far FarSide) {
	l := &loop{t: t, far: far, dir: t.TempDir()}
	l.start()
	for i := 0; i < total; i += 1000 {
		batch := make([]millrace.Message, 1000)
		for j := range batch {
			batch[j] = millrace.Message{ID: strconv.Itoa(i + j), Key: fmt.Sprint("key", (i+j)%keys), Body: make([]byte, 100)}
		}
		kit.Check(l.out.Publish(t.Context(), batch...))
	}

	l.interrupt(total / 6)
	far.Start()
	l.interrupt(total * 2 / 3)
	l.stop()
	l.start()
	far.Start()

	l.sent.limit.Store(10 * total)
	l.read.limit.Store(10 * total)
	connecttest.Eventually(t, "the queue to empty", func() bool { return empty(l.out) })
	var got []millrace.Message
	connecttest.Eventually(t, "every message to come back", func() bool {
		if n := Count(l.in); n > len(got) && n >= total {
			got = read(t, l.in)
		}
		return len(firsts(got)) == total && (far.Stored == nil || len(got) >= far.Stored())
	})
	if far.Stored != nil {
		kit.WantEqual(t, Count(l.in), far.Stored())
	}
	last := map[string]int{}
	for _, m := range firsts(got) {
		n := kit.Must(strconv.Atoi(m.ID))
		if n < last[m.Key] || m.Key != fmt.Sprint("key", n%keys) {
			t.Fatalf("message %d came with key %q, after message %d", n, m.Key, last[m.Key])
		}
		last[m.Key] = n
	}
	t.Logf("%d messages came back, with %d repeats", total, len(got)-total)
	l.stop()
}

// firsts leaves out repeats.
func firsts(msgs []millrace.Message) (first []millrace.Message) {
	seen := map[string]bool{}
	for _, m := range msgs {
		if !seen[m.ID] {
			seen[m.ID], first = true, append(first, m)
		}
	}
	return first
}

// loop is the local side.
type loop struct {
	t          *testing.T
	far        FarSide
	dir        string
	out        *millrace.Queue
	in         *millrace.Topic
	sent, read valve
	stop       func()
}

func (l *loop) start() {
	b := kit.Open(l.t, l.dir, nil)
	l.out = kit.Must(b.DeclareQueue("out", millrace.QueueConfig{}))
	l.in = kit.Must(b.DeclareTopic("in", millrace.TopicConfig{}))
	opts := Options(l.t)
	opts.MaxCount = 50
	sink, source := l.far.Sink(), l.far.Source()
	stopSink := connecttest.Run(l.t, func(ctx context.Context) error {
		return connect.ForwardQueue(ctx, l.out, connect.SinkFunc(func(ctx context.Context, msgs []millrace.Message) error {
			l.sent.wait(ctx)
			err := sink.Send(ctx, msgs)
			if err == nil {
				l.sent.passed.Add(int64(len(msgs)))
			}
			return err
		}), opts)
	})
	stopSource := connecttest.Run(l.t, func(ctx context.Context) error {
		return connect.Ingest(ctx, b, "far", slowSource{source, &l.read}, l.in, opts)
	})
	l.stop = func() {
		stopSink()
		stopSource()
		kit.Check(b.Close())
	}
}

// interrupt stops the far side once n messages have gone out and half as many have come
// back, with both streams flowing. It leaves them to fail for a while.
func (l *loop) interrupt(n int64) {
	l.sent.limit.Store(n)
	l.read.limit.Store(n / 2)
	connecttest.Eventually(l.t, "both streams to get under way", func() bool { return l.sent.passed.Load() >= n && l.read.passed.Load() >= n/2 })
	l.sent.limit.Add(total / 4)
	l.read.limit.Add(n / 4)
	connecttest.Eventually(l.t, "the sink to go on", func() bool { return l.sent.passed.Load() > n+100 })
	l.far.Stop()
	l.sent.limit.Add(100)
	time.Sleep(200 * time.Millisecond)
	if stored := Count(l.in); empty(l.out) || int64(stored) >= l.sent.passed.Load() {
		l.t.Fatalf("the outage missed a stream: %d were sent, and %d came back", l.sent.passed.Load(), stored)
	}
}

// valve holds a stream at a limit, so that it cannot finish before the far side stops.
type valve struct{ passed, limit atomic.Int64 }

func (v *valve) wait(ctx context.Context) {
	for v.passed.Load() >= v.limit.Load() && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
}

type slowSource struct {
	connect.Source
	*valve
}

func (s slowSource) Open(ctx context.Context, position []byte) (connect.Reader, error) {
	r, err := s.Source.Open(ctx, position)
	return slowReader{r, s.valve}, err
}

type slowReader struct {
	connect.Reader
	*valve
}

func (r slowReader) Read(ctx context.Context, max int) (connect.Batch, error) {
	r.wait(ctx)
	batch, err := r.Reader.Read(ctx, max)
	r.passed.Add(int64(len(batch.Messages)))
	return batch, err
}
