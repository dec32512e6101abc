// Package queues_test holds queues, deliveries and exchanges to their promises,
// through the public API.
package queues_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

type (
	config  = millrace.QueueConfig
	message = millrace.Message
	scope   = millrace.Scope
	stats   = millrace.QueueStats
)

var (
	errBoom = errors.New("boom")
	atOnce  = millrace.RetryPolicy{MinBackoff: -1}
	hourly  = millrace.RetryPolicy{MinBackoff: time.Hour, MaxBackoff: time.Hour}
)

func declare(b *millrace.Broker, name string, cfg config) *millrace.Queue {
	return kit.Must(b.DeclareQueue(name, cfg))
}

func exchange(b *millrace.Broker, name string, kind millrace.ExchangeKind, to ...millrace.Destination) *millrace.Exchange {
	e := kit.Must(b.DeclareExchange(name, millrace.ExchangeConfig{Kind: kind}))
	for _, d := range to {
		kit.Check(e.Bind(d, millrace.Binding{}))
	}
	return e
}

func publish(t testing.TB, to millrace.Publisher, bodies ...string) {
	t.Helper()
	send(t, to, kit.Messages(bodies...)...)
}

func send(t testing.TB, to millrace.Publisher, msgs ...message) {
	t.Helper()
	if err := to.Publish(t.Context(), msgs...); err != nil {
		t.Fatal(err)
	}
}

// keyed returns a message for each body, whose key is the body's first letter.
func keyed(bodies ...string) []message {
	msgs := kit.Messages(bodies...)
	for i, body := range bodies {
		msgs[i].Key = body[:1]
	}
	return msgs
}

// take receives the next message, which must have this body.
func take(t testing.TB, q *millrace.Queue, body string) *millrace.Delivery {
	t.Helper()
	d, err := q.TryReceive()
	if err != nil {
		t.Fatalf("want %q from %s: %v", body, q.Name(), err)
	}
	kit.WantEqual(t, string(d.Body), body)
	return d
}

func wantEmpty(t testing.TB, q *millrace.Queue) {
	t.Helper()
	d, err := q.TryReceive()
	if err == nil {
		t.Fatalf("%s handed out %q, want nothing", q.Name(), d.Body)
	}
	kit.WantErr(t, err, millrace.ErrEmpty)
}

func wantStats(t testing.TB, q *millrace.Queue, want stats) {
	t.Helper()
	kit.WantEqual(t, kit.Must(q.Stats()), want)
}

func wantText(t testing.TB, got, part string) {
	t.Helper()
	if !strings.Contains(got, part) {
		t.Fatalf("%.300q does not mention %q", got, part)
	}
}

func dead(q *millrace.Queue) *millrace.Queue { return kit.Must(q.Dead()) }

func info(q *millrace.Queue) millrace.QueueInfo { return kit.Must(q.Info()) }

func browse(t testing.TB, q *millrace.Queue) (all []millrace.Browsed) {
	for m, err := range q.Browse(t.Context()) {
		all = append(all, kit.Must(m, err))
	}
	return all
}

// history spells deaths as "queue/reason/count", newest first.
func history(deaths []millrace.Death) string {
	var parts []string
	for _, d := range deaths {
		parts = append(parts, fmt.Sprintf("%s/%s/%d", d.Queue, d.Reason, d.Count))
	}
	return strings.Join(parts, " ")
}

// pass lets fake time go by, and whatever that wakes run.
func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// start runs a call that blocks, in a bubble, until it does.
func start(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	synctest.Wait()
	return result
}

func wantBlocked(t testing.TB, result <-chan error) {
	t.Helper()
	synctest.Wait()
	select {
	case err := <-result:
		t.Fatalf("the call returned %v, want it still blocked", err)
	default:
	}
}

// wantReturned fails unless the call has returned want, with no more time passing.
func wantReturned(t testing.TB, result <-chan error, want error) {
	t.Helper()
	synctest.Wait()
	select {
	case err := <-result:
		kit.WantErr(t, err, want)
	default:
		t.Fatalf("the call is still blocked, want %v", want)
	}
}

// machine is a broker on a simulated disk, with sizes so small that messages are
// always moving between memory, the journal, segments and the store.
type machine struct{ *kit.Machine }

func newMachine(t testing.TB) *machine {
	sizes := host.Host{CheckpointBytes: 32 << 10, BlockBytes: 2 << 10, SegmentBytes: 16 << 10}
	m := &machine{kit.NewMachine(t, sizes, millrace.Options{MaxMemoryBytes: 1 << 20})}
	m.Open()
	return m
}

func (m *machine) queue(name string) *millrace.Queue { return kit.Must(m.Queue(name)) }

func (m *machine) after(d time.Duration) time.Time { return m.Now().Add(d) }

// wantSound closes the broker, and has Verify check its directory.
func (m *machine) wantSound() millrace.Report {
	m.T.Helper()
	kit.Check(m.Close())
	report, err := millrace.Verify(m.T.Context(), m.Dir, nil)
	if err != nil {
		m.T.Fatal(err, report.Problems)
	}
	return report
}

// reopenOnAFullDisk leaves the broker no room to move a message.
func (m *machine) reopenOnAFullDisk() {
	kit.Check(m.Close())
	kit.Check(m.Disk.Remove(filepath.Join(m.Dir, "reserve")))
	m.Disk.SetCapacity(m.Disk.Used() + 100<<10)
	m.Open()
}

func (m *machine) crash() { m.Crash((*faultfs.FS).Kill) }

// eachRestart runs a test once with clean restarts, and once with crashes.
func eachRestart(t *testing.T, test func(t *testing.T, m *machine, restart func())) {
	t.Run("reopen", func(t *testing.T) {
		m := newMachine(t)
		test(t, m, m.Reopen)
	})
	t.Run("crash", func(t *testing.T) {
		m := newMachine(t)
		test(t, m, m.crash)
	})
}
