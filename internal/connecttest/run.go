// Package connecttest holds the tests that every source and sink must pass, and what they
// need to run a connector against a real far side.
package connecttest

import (
	"context"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// Run starts a connector, which must return nil. Stop, or the end of the test, ends it
// and waits for it.
func Run(t testing.TB, connector func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		if err := connector(ctx); err != nil {
			t.Errorf("the connector ended with: %v", err)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// Eventually waits for something that a real server does in its own time.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(2 * time.Millisecond) {
		if t.Failed() || time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Log keeps what is logged. It is safe for concurrent use.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

// Logger returns a logger that writes to l.
func (l *Log) Logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

// Write implements io.Writer.
func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

// String returns all that has been logged.
func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Count returns how often some words have been logged.
func (l *Log) Count(words string) int { return strings.Count(l.String(), words) }

// Await waits until some words have been logged.
func (l *Log) Await(t testing.TB, words string) {
	t.Helper()
	Eventually(t, strconv.Quote(words)+" in the log", func() bool { return l.Count(words) > 0 })
}
