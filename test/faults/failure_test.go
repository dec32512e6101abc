package faults

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

// blockCalls starts one of each call that waits, and returns their results.
func blockCalls(m *machine) map[string]func() error {
	t, ctx := m.T, m.T.Context()
	empty, silent := m.queue("empty", millrace.QueueConfig{}), m.topic("silent", millrace.TopicConfig{})
	full := m.queue("full", millrace.QueueConfig{MaxLength: 1, Overflow: millrace.WaitForRoom})
	group := kit.Must(m.DeclareGroup("idle", millrace.GroupConfig{Topics: []string{"silent"}}))
	unanswered, member := m.queue("unanswered", millrace.QueueConfig{}), kit.Must(group.Join())
	m.publish(full, "first")
	results := map[string]func() error{}
	for name, fn := range map[string]func() error{
		"Queue).Receive": func() error { return second(empty.Receive(ctx)) },
		"Queue).Publish": func() error { return full.Publish(ctx, millrace.Message{}) },
		"Member).Poll":   func() error { return second(member.Poll(ctx, 1)) },
		".Request":       func() error { return second(millrace.Request(ctx, unanswered, millrace.Message{})) },
		"Queue).Consume": func() error {
			return empty.Consume(ctx, func(context.Context, *millrace.Delivery) error { return nil }, millrace.ConsumeOptions{})
		},
		"ConsumerGroup).Consume": func() error {
			return group.Consume(ctx, func(context.Context, millrace.Record) error { return nil }, millrace.ConsumeOptions{})
		},
		"faults.follow": func() error { return follow(ctx, silent) },
	} {
		results[name] = call(t, fn)
		awaitBlocked(t, name)
	}
	kit.Check(m.Sync(ctx))
	return results
}

func second[T any](_ T, err error) error { return err }

func follow(ctx context.Context, topic *millrace.Topic) error {
	for _, err := range topic.Read(ctx, millrace.ReadOptions{Follow: true}) {
		return err
	}
	return nil
}

func wantResults(t *testing.T, results map[string]func() error, want error) {
	t.Helper()
	for name, result := range results {
		if err := result(); !errors.Is(err, want) {
			t.Errorf("%s returned %v, want %v", name, err, want)
		}
	}
}

const entries = `journal\.[01]`

func TestBrokerFailsSafe(t *testing.T) {
	for _, file := range []string{entries, `\.seg`, `\.sst`, "MANIFEST", `state\.seq`, `journal\.seq`} {
		for _, kind := range []faultfs.Kind{faultfs.OpWrite, faultfs.OpSync} {
			t.Run(fmt.Sprint(kind, " ", file), func(t *testing.T) { failOnce(t, kind, file) })
		}
	}
}

// failOnce fails one operation. The disk is sound afterwards, and the broker must not trust it.
func failOnce(t *testing.T, kind faultfs.Kind, file string) {
	m := newMachine(t, millrace.Options{})
	m.CheckpointBytes, m.BlockBytes = 32<<10, 1<<10
	m.Open()
	q := m.queue("jobs", millrace.QueueConfig{})
	m.publish(q, "in flight")
	held, blocked := kit.Must(q.TryReceive()), blockCalls(m)
	var hits atomic.Int32
	name := regexp.MustCompile(file)
	m.Disk.SetHook(func(op faultfs.Op) error {
		if op.Kind == kind && name.MatchString(strings.TrimPrefix(op.Name, m.Dir)) && hits.Add(1) == 1 {
			return faultfs.ErrIO
		}
		return nil
	})
	var err error
	confirmed := -1
	for ; err == nil && confirmed < 10_000; confirmed++ {
		err = q.Publish(t.Context(), batch(confirmed+1, 1, 1000)...)
	}
	unknown := errors.Is(err, millrace.ErrOutcomeUnknown)
	if !unknown && file == entries {
		t.Fatalf("after %d publishes, one whose entry was not flushed gave %v", confirmed, err)
	}
	kit.Check(call(t, func() error { <-m.Done(); return nil })())
	wantResults(t, blocked, millrace.ErrFailed)
	later := q.Publish(t.Context(), millrace.Message{})
	kit.WantEqual(t, errors.Is(later, millrace.ErrOutcomeUnknown), false)
	for _, err := range []error{err, later, m.Err(), held.Ack(), m.Sync(t.Context()), second(q.TryReceive()), m.Close()} {
		kit.WantErr(t, err, millrace.ErrFailed)
		kit.WantErr(t, err, faultfs.ErrIO)
	}
	wantNoGoroutines(t)
	if kind == faultfs.OpSync && file == entries {
		kit.WantEqual(t, hits.Load(), 1) // a failed flush is never tried again
	}

	// What a failed flush left readable must be durable once it has been shown.
	m.Open()
	shown := kit.Must(kit.Must(m.Queue("jobs")).Stats()).Ready
	m.Crash((*faultfs.FS).DropUnsynced)
	bodies := kit.Drain(kit.Must(m.Queue("jobs")))
	kit.WantEqual(t, int64(len(bodies)), shown)
	if extra := len(bodies) - 1 - confirmed; extra != 0 && (extra != 1 || !unknown) {
		t.Fatalf("%d publishes were confirmed before %v, and %d came back", confirmed, err, len(bodies)-1)
	}
	for i, body := range bodies[1:] {
		kit.WantEqual(t, body, string(noise(uint64(i), 1000)))
	}
}

func TestFailedReadStopsNothing(t *testing.T) {
	m := newMachine(t, millrace.Options{})
	m.BlockBytes = 1 << 10
	m.Open()
	kit.Check(jobs(m).Publish(t.Context(), batch(0, 100, 1000)...))
	m.Reopen()
	m.Disk.SetHook(func(op faultfs.Op) error {
		if op.Kind == faultfs.OpRead && strings.HasSuffix(op.Name, ".seg") {
			return faultfs.ErrIO
		}
		return nil
	})
	kit.WantErr(t, second(jobs(m).TryReceive()), faultfs.ErrIO)
	kit.Check(m.Err())
	m.Disk.SetHook(nil)
	kit.WantEqual(t, ackJobs(m), 100)
}
