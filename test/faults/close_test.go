package faults

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

func TestCloseBeforeUseAndTwice(t *testing.T) {
	m := started(t, millrace.Options{})
	first, other := call(t, m.Close), call(t, m.Close)
	kit.Check(errors.Join(first(), other(), m.Close()))
	<-m.Done()
	kit.WantErr(t, m.Err(), millrace.ErrClosed)
	kit.WantErr(t, second(m.DeclareQueue("jobs", millrace.QueueConfig{})), millrace.ErrClosed)
	wantNoGoroutines(t)
}

func TestCloseWakesBlockedCalls(t *testing.T) {
	m := started(t, millrace.Options{})
	blocked := blockCalls(m)
	kit.Check(call(t, m.Close)())
	wantResults(t, blocked, millrace.ErrClosed)
	wantNoGoroutines(t)
	m.Open()
	kit.WantBodies(t, kit.Drain(kit.Must(m.Queue("full"))), "first")
}

func TestCloseFromAHandler(t *testing.T) {
	m := started(t, millrace.Options{})
	q := m.queue("jobs", millrace.QueueConfig{})
	m.publish(q, "last")
	closed := make(chan error, 1)
	kit.WantErr(t, call(t, func() error {
		return q.Consume(t.Context(), func(context.Context, *millrace.Delivery) error {
			closed <- m.Close()
			return nil
		}, millrace.ConsumeOptions{})
	})(), millrace.ErrClosed)
	kit.Check(call(t, func() error { return <-closed })())
	wantNoGoroutines(t)
	m.Open()
	kit.WantEqual(t, kit.Must(kit.Must(m.Queue("jobs")).TryReceive()).Attempt, 1)
}

func TestCloseFromATransaction(t *testing.T) {
	m := started(t, millrace.Options{})
	q := m.queue("jobs", millrace.QueueConfig{})
	kit.WantErr(t, call(t, func() error {
		return m.Update(t.Context(), func(tx *millrace.Tx) error { return errors.Join(tx.Publish(q, millrace.Message{}), m.Close()) })
	})(), millrace.ErrClosed)
	m.Open()
	kit.WantBodies(t, kit.Drain(kit.Must(m.Queue("jobs"))))
}

func TestCloseWaitsForAStalledFlush(t *testing.T) {
	m := started(t, millrace.Options{})
	q, blocked := m.queue("jobs", millrace.QueueConfig{}), blockCalls(m)
	reached, resume := m.stall()
	published := call(t, func() error { return q.Publish(t.Context(), kit.Messages("slow")...) })
	reached()
	closed := call(t, m.Close)
	wantResults(t, blocked, millrace.ErrClosed)
	resume()
	kit.Check(errors.Join(closed(), published()))
	wantNoGoroutines(t)
	m.Disk = m.Disk.DropUnsynced()
	m.Open()
	kit.WantBodies(t, kit.Drain(kit.Must(m.Queue("jobs"))), "slow")
}

// Publishers share flushes, so each must be told the truth about its own message.
func TestStoppingAmongPublishers(t *testing.T) {
	stops := map[string]func(*machine){"close": func(m *machine) { kit.Check(m.Close()) }, "power loss": func(m *machine) { m.Disk.Freeze() }}
	for name, stop := range stops {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, millrace.Options{})
			m.CheckpointBytes, m.BlockBytes = 32<<10, 256
			m.Open()
			for round := range 20 {
				outcomes := publishUntilStopped(m, round, stop)
				_ = m.Close() // it has been closed, or its disk is dead
				m.Disk = m.Disk.PowerLoss()
				m.Open()
				stored := map[string]int{}
				for _, body := range kit.Drain(jobs(m)) {
					stored[body]++
				}
				for body, err := range outcomes {
					if n := stored[body]; n > 1 || (n == 1) != (err == nil) && !errors.Is(err, millrace.ErrOutcomeUnknown) {
						t.Fatalf("publishing %s returned %v, and it is stored %d times", body, err, n)
					}
				}
			}
		})
	}
}

func publishUntilStopped(m *machine, round int, stop func(*machine)) map[string]error {
	var mu sync.Mutex
	var publishers sync.WaitGroup
	q, outcomes, enough := jobs(m), map[string]error{}, make(chan struct{})
	for publisher := range 8 {
		publishers.Go(func() {
			var err error
			for n := 0; err == nil; n++ {
				body := fmt.Sprint(round, publisher, n)
				err = q.Publish(m.T.Context(), kit.Messages(body)...)
				mu.Lock()
				if outcomes[body] = err; len(outcomes) == 1+round*10 {
					close(enough)
				}
				mu.Unlock()
			}
		})
	}
	<-enough
	stop(m)
	kit.Check(call(m.T, func() error { publishers.Wait(); return nil })())
	return outcomes
}
