package faults

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

// stall holds up every flush until resume is called. Reached waits for the first.
func (m *machine) stall() (reached, resume func()) {
	arrived, gate := make(chan struct{}), make(chan struct{})
	arrive, resume := sync.OnceFunc(func() { close(arrived) }), sync.OnceFunc(func() { close(gate) })
	m.T.Cleanup(resume)
	m.Disk.SetHook(func(op faultfs.Op) error {
		if op.Kind == faultfs.OpSync {
			arrive()
			<-gate
		}
		return nil
	})
	return func() { kit.Check(call(m.T, func() error { <-arrived; return nil })()) }, resume
}

// briefly calls fn with a context that soon ends.
func briefly(t *testing.T, fn func(context.Context) error) error {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	return call(t, func() error { return fn(ctx) })()
}

func TestStalledFlushHoldsUpOnlyWhatNeedsIt(t *testing.T) {
	m := started(t, millrace.Options{})
	q, written := m.queue("synced", millrace.QueueConfig{}), m.queue("written", millrace.QueueConfig{Durability: millrace.Written})
	topic := m.topic("events", millrace.TopicConfig{})
	member := kit.Must(kit.Must(m.DeclareGroup("readers", millrace.GroupConfig{Topics: []string{"events"}})).Join())
	m.publish(q, "a", "b", "c")
	m.publish(topic, "a")
	reached, resume := m.stall()
	late := call(t, func() error { return q.Publish(t.Context(), kit.Messages("late")...) })
	reached()

	kit.Check(call(t, func() error {
		m.publish(written, "prompt")
		return errors.Join(
			kit.Must(written.TryReceive()).Ack(),
			kit.Must(q.TryReceive()).Ack(),
			kit.Must(q.TryReceive()).Release(time.Hour),
			kit.Must(q.TryReceive()).Reject(nil),
			member.Commit(t.Context(), kit.Must(member.Poll(t.Context(), 1))...),
		)
	})())
	resume()
	kit.Check(late())
	kit.WantBodies(t, kit.Drain(q), "late")
}

func TestStalledFlushShowsNothingEarly(t *testing.T) {
	m := started(t, millrace.Options{})
	q, topic, table := m.queue("jobs", millrace.QueueConfig{}), m.topic("events", millrace.TopicConfig{}), kit.Must(m.DeclareTable("rows"))
	member := kit.Must(kit.Must(m.DeclareGroup("readers", millrace.GroupConfig{Topics: []string{"events"}})).Join())
	_, resume := m.stall()
	for _, write := range []func(context.Context) error{
		func(ctx context.Context) error { return q.Publish(ctx, kit.Messages("job")...) },
		func(ctx context.Context) error { return topic.Publish(ctx, kit.Messages("event")...) },
		func(ctx context.Context) error {
			return m.Update(ctx, func(tx *millrace.Tx) error { return tx.Put(table, "key", []byte("value")) })
		},
		m.Sync,
	} {
		err := briefly(t, write)
		kit.WantErr(t, err, millrace.ErrOutcomeUnknown)
		kit.WantErr(t, err, context.DeadlineExceeded)
	}

	kit.WantErr(t, call(t, func() error { return second(q.TryReceive()) })(), millrace.ErrEmpty)
	kit.WantBodies(t, kit.Read(t, topic, millrace.ReadOptions{}))
	for _, read := range []func(context.Context) error{
		func(ctx context.Context) error { return second(q.Receive(ctx)) },
		func(ctx context.Context) error { return second(member.Poll(ctx, 1)) },
		func(ctx context.Context) error { return follow(ctx, topic) },
	} {
		kit.WantErr(t, briefly(t, read), context.DeadlineExceeded)
	}
	get := call(t, func() error { return second(table.Get("key")) })
	awaitBlocked(t, "Table).Get")

	resume()
	kit.Check(errors.Join(get(), m.Sync(t.Context())))
	kit.WantBodies(t, kit.Drain(q), "job")
	kit.WantBodies(t, kit.Read(t, topic, millrace.ReadOptions{}), "event")
}

func TestStalledFlushShowsAHandlerNothingEarly(t *testing.T) {
	m := started(t, millrace.Options{})
	q, durable := m.queue("jobs", millrace.QueueConfig{}), kit.Numbered("durable", 10)
	m.publish(q, durable...)
	reached, resume := m.stall()
	late := call(t, func() error { return q.Publish(t.Context(), kit.Messages(kit.Numbered("hidden", 10)...)...) })
	reached()
	kit.Check(kit.Must(q.Receive(t.Context())).Ack())
	var handled []string
	kit.Check(briefly(t, func(ctx context.Context) error {
		return q.Consume(ctx, func(_ context.Context, d *millrace.Delivery) error {
			handled = append(handled, string(d.Body))
			return nil
		}, millrace.ConsumeOptions{})
	}))
	kit.WantBodies(t, handled, durable[1:1+min(len(handled), 9)]...)
	resume()
	kit.Check(late())
}

func TestStalledDiskHoldsPublishersBackAndLetsConsumersOn(t *testing.T) {
	m := started(t, millrace.Options{Durability: millrace.Written, MaxMemoryBytes: 1 << 20})
	q := jobs(m)
	m.stall()
	var err error
	accepted := -1
	for ; err == nil && accepted < 1000; accepted++ {
		err = briefly(t, func(ctx context.Context) error { return q.Publish(ctx, batch(accepted+1, 1, 1000)...) })
	}
	kit.WantErr(t, err, context.DeadlineExceeded)
	kit.WantEqual(t, errors.Is(err, millrace.ErrOutcomeUnknown), false)
	kit.Check(call(t, func() error {
		if acked := settleAll(q, (*millrace.Delivery).Ack); acked != accepted {
			t.Errorf("%d messages were acked of %d", acked, accepted)
		}
		return nil
	})())
}

func TestReadingHonoursItsContextInAStall(t *testing.T) {
	m := started(t, millrace.Options{})
	q := m.queue("jobs", millrace.QueueConfig{})
	dead := kit.Must(q.Dead())
	m.publish(q, "poison")
	m.stall()
	kit.Check(kit.Must(q.TryReceive()).Reject(nil)) // which hides it in dead until a flush
	kit.WantErr(t, briefly(t, func(ctx context.Context) error { return second(dead.Receive(ctx)) }), context.DeadlineExceeded)
	kit.WantErr(t, briefly(t, func(ctx context.Context) error {
		for _, err := range dead.Browse(ctx) {
			return err
		}
		return nil
	}), context.DeadlineExceeded)
}

func TestWrittenIsFlushedUnasked(t *testing.T) {
	m := started(t, millrace.Options{Durability: millrace.Written})
	q := m.queue("jobs", millrace.QueueConfig{})
	flush := func(change func()) {
		before := kit.Must(m.Info()).Flushes
		change()
		kit.Eventually(t, "the broker flushes", func() bool { return kit.Must(m.Info()).Flushes > before })
	}
	kit.Check(m.Sync(t.Context()))
	flush(func() { m.publish(q, "acked", "kept") })
	d := kit.Must(q.TryReceive())
	kit.Check(m.Sync(t.Context()))
	flush(func() { kit.Check(d.Ack()) })
	m.Crash((*faultfs.FS).DropUnsynced)
	kit.WantBodies(t, kit.Drain(kit.Must(m.Queue("jobs"))), "kept")
}

func TestSlowReadsOfABatchHoldUpNobodyElse(t *testing.T) {
	m := started(t, millrace.Options{})
	backlog := batch(0, 500, 1000)
	kit.Check(m.queue("jobs", millrace.QueueConfig{}).Publish(t.Context(), backlog...))
	m.Reopen()
	q, other := m.queue("jobs", millrace.QueueConfig{}), m.queue("other", millrace.QueueConfig{})
	reads := 0
	m.Disk.SetHook(func(op faultfs.Op) error {
		if op.Kind != faultfs.OpRead || !strings.Contains(op.Name, "segments") {
			return nil
		}
		reads++
		published := make(chan error, 1)
		go func() { published <- other.Publish(t.Context(), millrace.Message{}) }()
		select {
		case err := <-published:
			return err
		case <-time.After(kit.Patience):
			t.Errorf("a publish waits for read %d", reads)
			return faultfs.ErrIO
		}
	})
	kit.WantEqual(t, len(kit.Must(q.ReceiveBatch(t.Context(), len(backlog)))), len(backlog))
	kit.WantEqual(t, reads > 1, true)
}

func TestBatchesThatReadAtOnceShareNoMessage(t *testing.T) {
	m := newMachine(t, millrace.Options{})
	m.BlockBytes = 4 << 10
	m.Open()
	const count = 3000
	kit.Check(m.queue("jobs", millrace.QueueConfig{}).Publish(t.Context(), batch(0, count, 100)...))
	m.Reopen()
	q := m.queue("jobs", millrace.QueueConfig{})
	m.Disk.SetHook(func(faultfs.Op) error { runtime.Gosched(); return nil })
	ctx, stop := context.WithTimeout(t.Context(), kit.Patience)
	defer stop()
	var seen sync.Map
	var acked atomic.Int64
	var receivers sync.WaitGroup
	for range 4 {
		receivers.Go(func() {
			for ctx.Err() == nil {
				ds, _ := q.ReceiveBatch(ctx, 200)
				for i, d := range ds {
					if _, again := seen.LoadOrStore(d.Key, true); again || i > 0 && d.Key < ds[i-1].Key {
						t.Errorf("%s came twice, or out of order", d.Key)
					}
					if kit.Check(d.Ack()); acked.Add(1) == count {
						stop()
					}
				}
			}
		})
	}
	receivers.Wait()
	kit.WantEqual(t, acked.Load(), count)
}
