// Package faults puts brokers through kills, full disks, I/O errors, stalls and
// wrong clocks, one story at a time. Package simulation mixes them at random.
package faults

import (
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

var levels = map[string]millrace.Durability{"Synced": millrace.Synced, "Written": millrace.Written}

type machine struct{ *kit.Machine }

// newMachine returns one with a simulated disk, and no broker yet.
func newMachine(t *testing.T, options millrace.Options) *machine {
	m := &machine{kit.NewMachine(t, host.Host{}, options)}
	m.MayFail = true // the tests that care close the broker themselves
	return m
}

// started returns a machine whose broker is open.
func started(t *testing.T, options millrace.Options) *machine {
	m := newMachine(t, options)
	m.Open()
	return m
}

// restarts are the ways from one process to the next.
var restarts = map[string]func(*machine){
	"close":      (*machine).Reopen,
	"kill":       func(m *machine) { m.Crash((*faultfs.FS).Kill) },
	"power loss": func(m *machine) { m.Crash((*faultfs.FS).PowerLoss) },
}

func (m *machine) queue(name string, cfg millrace.QueueConfig) *millrace.Queue {
	return kit.Must(m.DeclareQueue(name, cfg))
}

func (m *machine) topic(name string, cfg millrace.TopicConfig) *millrace.Topic {
	return kit.Must(m.DeclareTopic(name, cfg))
}

func (m *machine) publish(to millrace.Publisher, bodies ...string) {
	kit.Check(to.Publish(m.T.Context(), kit.Messages(bodies...)...))
}

// call runs fn in a goroutine, and returns a function that waits for its result.
func call(t testing.TB, fn func() error) (result func() error) {
	done := make(chan error, 1)
	go func() { done <- fn() }()
	return func() error {
		t.Helper()
		select {
		case err := <-done:
			return err
		case <-time.After(kit.Patience):
			t.Fatalf("a call hangs:\n%s", stacks())
			return nil
		}
	}
}

func stacks() string {
	all := make([]byte, 1<<20)
	return string(all[:runtime.Stack(all, true)])
}

// awaitBlocked returns once a goroutine is waiting on channels inside a function.
func awaitBlocked(t testing.TB, function string) {
	t.Helper()
	kit.Eventually(t, function+" blocks", func() bool {
		for stack := range strings.SplitSeq(stacks(), "\n\n") {
			state, _, _ := strings.Cut(stack, "\n")
			if strings.Contains(stack, function+"(") && (strings.Contains(state, "[select") || strings.Contains(state, "[chan")) {
				return true
			}
		}
		return false
	})
}

// wantNoGoroutines fails unless every goroutine of a broker ends. Its test cannot be parallel.
func wantNoGoroutines(t testing.TB) {
	t.Helper()
	kit.Eventually(t, "the broker's goroutines end", func() bool {
		all := strings.ReplaceAll(stacks(), "millrace/internal/kit", "") // which is where this one waits
		return !strings.Contains(all, "millrace/internal/") && !strings.Contains(all, "cockroachdb/pebble")
	})
}
