package queues_test

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

var rushes = flag.Int("rushes", 2, "how many histories TestKeysKeepTheirOrderAsLanesComeAndGo tries")

// rush is a history with too many messages for TestModel, in which keys and tenants get lanes of
// their own and lose them. It follows only the order of each key.
type rush struct {
	t    *testing.T
	rand *rand.Rand
	m    *machine
	q    *millrace.Queue
	cfg  config

	serial   int
	lines    map[scope][]int // the messages that each key has left
	held     []*millrace.Delivery
	paused   []scope
	skipped  int64 // by DropOldest
	dropping bool
}

func TestKeysKeepTheirOrderAsLanesComeAndGo(t *testing.T) {
	for seed := range kit.Sample(*rushes) {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			r := &rush{t: t, rand: rand.New(rand.NewPCG(uint64(seed), 1)), m: newMachine(t), lines: map[scope][]int{}, dropping: seed%3 == 1}
			r.cfg = config{OrderByKey: true, TrackIDs: seed%2 == 1, AckTimeout: hours(1000), Retry: hourly}
			r.cfg.Retry.MaxAttempts, r.cfg.PerTenant.MaxInFlight = -1, pick(r.rand, 0, 2)
			if r.dropping {
				r.cfg.MaxLength, r.cfg.Overflow = 900, millrace.DropOldest
			}
			r.q = declare(r.m.Broker, "q", r.cfg)
			for range 60 {
				pick(r.rand, r.burst, r.burst, r.trickle, r.work, r.work, r.work, r.work, r.advance, r.restart, r.pause, r.purge)()
			}
			r.restart()
			r.m.wantSound()
			r.m.Open()
			r.q = r.m.queue("q")
			r.finish()
		})
	}
}

func (r *rush) busyKey() scope {
	return scope{Tenant: pick(r.rand, "", "a", "b", "t290"), Key: pick(r.rand, "k", "l")}
}

func (r *rush) publish(n int, key func(int) scope) {
	msgs := make([]message, n)
	for i := range msgs {
		r.serial++
		s, id := key(i), strconv.Itoa(r.serial)
		msgs[i] = message{Tenant: s.Tenant, Key: s.Key, ID: id, Body: make([]byte, pick(r.rand, 0, 0, 0, 200))}
		r.lines[s] = append(r.lines[s], r.serial)
	}
	send(r.t, r.q, msgs...)
}

func (r *rush) burst() {
	s := r.busyKey()
	r.publish(pick(r.rand, 3, 100, 330), func(int) scope { return s })
}

func (r *rush) trickle() {
	r.publish(300, func(i int) scope { return scope{Tenant: fmt.Sprint("t", i), Key: "k"} })
}

func (r *rush) receive() bool {
	d, err := r.q.TryReceive()
	if errors.Is(err, millrace.ErrEmpty) {
		return false
	}
	kit.Check(err)
	s := scope{Tenant: d.Tenant, Key: d.Key}
	at := slices.Index(r.lines[s], kit.Must(strconv.Atoi(d.ID)))
	switch {
	case at < 0 || at > 0 && !r.dropping:
		r.t.Fatalf("got %s of %v, which has left %v", d.ID, s, r.lines[s])
	case slices.ContainsFunc(r.held, func(o *millrace.Delivery) bool { return o.Tenant == s.Tenant && o.Key == s.Key }):
		r.t.Fatalf("got %s of %v while another is in flight", d.ID, s)
	case slices.Contains(r.paused, s) || slices.Contains(r.paused, scope{Tenant: s.Tenant}):
		r.t.Fatalf("got %s of %v, which is paused", d.ID, s)
	}
	r.lines[s], r.skipped, r.held = r.lines[s][at:], r.skipped+int64(at), append(r.held, d)
	return true
}

func (r *rush) settle(how int) {
	i := r.rand.IntN(len(r.held))
	d := r.held[i]
	switch r.held = slices.Delete(r.held, i, i+1); how {
	case 0:
		kit.Check(d.Nack(errBoom))
	case 1, 2, 3:
		kit.Check(d.Release(0))
	default:
		kit.Check(d.Ack())
		s := scope{Tenant: d.Tenant, Key: d.Key}
		r.lines[s] = r.lines[s][1:]
	}
}

func (r *rush) work() {
	for range r.rand.IntN(600) {
		if !r.receive() && len(r.held) > 0 || len(r.held) > 5 {
			r.settle(r.rand.IntN(80))
		}
	}
}

func (r *rush) advance() {
	r.m.Clock.Advance(time.Hour)
	kit.Eventually(r.t, "the backoffs end", func() bool { return kit.Must(r.q.Stats()).Delayed == 0 })
}

func (r *rush) restart() {
	pick(r.rand, r.m.crash, r.m.Reopen)()
	r.q, r.held = declare(r.m.Broker, "q", r.cfg), nil
}

func (r *rush) pause() {
	if len(r.paused) > 0 && r.rand.IntN(2) == 0 {
		r.resume()
		return
	}
	s := r.busyKey()
	if s.Tenant != "" {
		s.Key = pick(r.rand, "", s.Key)
	}
	kit.Check(r.q.Pause(r.t.Context(), s))
	r.paused = append(r.paused, s)
}

func (r *rush) resume() {
	for _, s := range r.paused {
		kit.Check(r.q.Resume(r.t.Context(), s))
	}
	r.paused = nil
}

// purge removes all that is not in flight, or every third of that.
func (r *rush) purge() {
	every, removed := pick(r.rand, 1, 3, 3), int64(0)
	for s, line := range r.lines {
		r.lines[s] = slices.DeleteFunc(line, func(n int) bool {
			return n%every == 0 && !slices.ContainsFunc(r.held, func(d *millrace.Delivery) bool { return d.ID == strconv.Itoa(n) })
		})
		removed += int64(len(line) - len(r.lines[s]))
	}
	var purged int64
	if every == 1 {
		purged = kit.Must(r.q.Purge(r.t.Context()))
	} else {
		purged = kit.Must(r.q.PurgeIf(r.t.Context(), func(m millrace.Browsed) bool { return kit.Must(strconv.Atoi(m.ID))%every == 0 }))
	}
	if r.skipped += removed - purged; !r.dropping {
		kit.WantEqual(r.t, purged, removed)
	}
}

func (r *rush) finish() {
	r.resume()
	r.advance()
	for r.receive() {
		r.settle(-1)
	}
	for _, line := range r.lines {
		r.skipped += int64(len(line))
	}
	wantStats(r.t, r.q, stats{Dropped: r.skipped})
}

func TestLanesPassFromTenantToTenant(t *testing.T) {
	eachRestart(t, func(t *testing.T, m *machine, restart func()) {
		q := declare(m.Broker, "q", config{})
		for round := range 4 {
			names := kit.Numbered(fmt.Sprint("round", round, "/"), 150)
			for _, name := range names {
				send(t, q, of(name, 2, func(_ int, m *message) { m.Priority = uint8(round % 3) })...)
			}
			restart()
			q = m.queue("q")
			// The first 256 tenants that have messages are served strictly in turn.
			kit.WantBodies(t, kit.Drain(q), slices.Concat(slices.Repeat([]string{"0"}, 150), slices.Repeat([]string{"1"}, 150))...)
			kit.Check(m.Scrub(t.Context(), nil)) // which checkpoints, and so frees the lanes
		}
		m.wantSound()
	})
}

func TestPurgeIfReachesMessagesThatAreParked(t *testing.T) {
	m := newMachine(t)
	q := declare(m.Broker, "q", config{OrderByKey: true})
	send(t, q, padded(kit.Numbered("a", 200)...)...)
	first := take(t, q, "a0")
	wantEmpty(t, q)
	kit.Check(first.Ack())
	kit.WantEqual(t, kit.Must(q.PurgeIf(t.Context(), func(m millrace.Browsed) bool { return string(m.Body) != "a100" })), 198)
	kit.WantBodies(t, kit.Drain(q), "a100")
}

func TestRepairKeepsLanesPausesAndJobs(t *testing.T) {
	m := newMachine(t)
	cfg := config{OrderByKey: true, TrackIDs: true, Retry: hourly}
	q := declare(m.Broker, "q", cfg)
	crowd(t, q)
	send(t, q, of("a", 600, withKeys(1), withIDs)...)
	done := take(t, q, "0")
	kit.Check(done.Report([]byte("result")))
	kit.Check(done.Ack())
	failing := take(t, q, "1")
	wantEmpty(t, q)
	kit.Check(failing.Nack(errBoom))
	m.Stop((*faultfs.FS).Kill)

	repaired := m.Dir + "-repaired"
	m.Mount(m.Dir)
	m.Mount(repaired)
	report := kit.Must(millrace.Repair(t.Context(), m.Dir, repaired, nil))
	kit.WantEqual(t, fmt.Sprint(report.Messages, report.Problems), "855 []")
	m.Dir = repaired
	q = declare(m.Open(), "q", cfg)
	kit.WantEqual(t, len(info(q).Paused), 256)
	kit.WantEqual(t, string(wantJob(t, q, "0", millrace.JobDone).Report), "result")
	kit.WantEqual(t, wantJob(t, q, "1", millrace.JobDelayed).LastError, "boom")
	wantEmpty(t, q)
	kit.Check(q.RunNow(t.Context(), "1"))
	kit.WantBodies(t, kit.Drain(q), kit.Numbered("", 600)[1:]...)
	m.wantSound()
}

func TestACursorOutlastsItsLane(t *testing.T) {
	m := newMachine(t)
	q := declare(m.Broker, "q", config{})
	send(t, q, slices.Concat(of("a", 1), of("b", 1), of("c", 1))...)
	all := browse(t, q)
	kit.Must(q.PurgeIf(t.Context(), func(m millrace.Browsed) bool { return m.Tenant == all[1].Tenant }))
	kit.Check(m.Scrub(t.Context(), nil))
	for range 2 { // with the lane free, and then with a tenant of a higher priority in it
		var rest []string
		for m, err := range q.BrowseFrom(t.Context(), all[1].Cursor) {
			rest = append(rest, kit.Must(m, err).Tenant)
		}
		kit.WantBodies(t, rest, all[2].Tenant)
		send(t, q, message{Tenant: "d", Priority: 1})
	}
}

func TestABlockedBacklogIsNotRead(t *testing.T) {
	const backlog, size = 4000, 500
	for name, block := range map[string]func(*testing.T, *millrace.Queue){
		"behind its key": func(t *testing.T, q *millrace.Queue) { kit.Must(q.TryReceive()) },
		"paused key":     func(t *testing.T, q *millrace.Queue) { kit.Check(q.Pause(t.Context(), scope{Tenant: "a", Key: "0"})) },
		"paused tenant":  func(t *testing.T, q *millrace.Queue) { kit.Check(q.Pause(t.Context(), scope{Tenant: "a"})) },
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t)
			q := declare(m.Broker, "q", config{OrderByKey: true, Compression: millrace.NoCompression})
			send(t, q, of("a", backlog, withKeys(1), func(_ int, m *message) { m.Body = make([]byte, size) })...)
			m.Reopen()
			q = m.queue("q")
			var read atomic.Int64
			m.Disk.SetHook(func(op faultfs.Op) error {
				if op.Kind == faultfs.OpRead && strings.HasSuffix(op.Name, ".seg") {
					read.Add(op.Size)
				}
				return nil
			})
			block(t, q)
			send(t, q, of("b", 1)...)
			kit.WantBodies(t, kit.Drain(q), "0")
			blocked := read.Load()
			browse(t, q)
			if whole := read.Load() - blocked; blocked >= whole/3 {
				t.Fatalf("it has read %d bytes, of a backlog of %d", blocked, whole)
			}
		})
	}
}

// One batch puts a tenant's first messages in the shared lane, which is new, and the rest in its own.
func TestATenantThatGetsALaneWithinABatchKeepsItsOrderAfterACrash(t *testing.T) {
	const quiet, busy = 256, 40
	m := newMachine(t)
	msgs := make([]message, quiet+busy)
	for i := range msgs {
		msgs[i] = message{Tenant: fmt.Sprint("t", min(i, quiet)), ID: strconv.Itoa(i)}
	}
	send(t, declare(m.Broker, "q", config{}), msgs...)
	m.crash()
	q, next := m.queue("q"), quiet
	for range msgs {
		d := kit.Must(q.TryReceive())
		if d.Tenant == msgs[quiet].Tenant {
			if d.ID != strconv.Itoa(next) {
				t.Fatalf("got %s, want %d", d.ID, next)
			}
			next++
		}
		kit.Check(d.Ack())
	}
}

func TestALongKeyStaysLockedThroughABackoffOnAFullDisk(t *testing.T) {
	eachRestart(t, func(t *testing.T, m *machine, restart func()) {
		q, key := declare(m.Broker, "q", config{OrderByKey: true, Retry: hourly}), strings.Repeat("k", 2000)
		send(t, q, message{Key: key, Body: []byte("first")})
		m.reopenOnAFullDisk()
		kit.Check(take(t, m.queue("q"), "first").Nack(errBoom))
		m.Disk.SetCapacity(faultfs.Unlimited)
		restart()
		q = m.queue("q")
		send(t, q, message{Key: key, Priority: 1, Body: []byte("urgent")})
		kit.WantBodies(t, kit.Drain(q))
		m.Clock.Advance(time.Hour)
		kit.WantBodies(t, kit.Drain(q), "first", "urgent")
		m.wantSound()
	})
}
