package queues_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

func wantNoJob(t *testing.T, q *millrace.Queue, id string) {
	t.Helper()
	kit.WantErr(t, errOf(q.Lookup(t.Context(), id)), millrace.ErrNotFound)
}

// So many jobs fill more than one generation of the history.
func TestALongHistoryKnowsTheLastEndingOfEachID(t *testing.T) {
	if testing.Short() {
		t.Skip("it runs 300,000 jobs")
	}
	const rounds, each = 60, 5000
	m := newMachine(t)
	m.Options.MaxMemoryBytes, m.CheckpointBytes, m.BlockBytes, m.SegmentBytes = 0, 0, 0, 0
	m.Reopen()
	q := declare(m.Broker, "q", config{TrackIDs: true, KeepFinished: rounds * time.Hour})
	send(t, q, withID("again")...)
	kit.Check(take(t, q, "again").Reject(errBoom))
	for round := range rounds {
		send(t, q, withID(kit.Numbered(fmt.Sprint(round, "-"), each)...)...)
		kit.WantEqual(t, len(kit.Drain(q)), each)
		if round == rounds/2 {
			wantJob(t, q, "again", millrace.JobDead)
			send(t, q, withID("again")...)
			kit.Check(q.Cancel(t.Context(), "again"))
		}
		m.Clock.Advance(time.Hour / 2)
	}
	wantKnownFrom := func(first int) {
		t.Helper()
		for round := range rounds {
			if id := fmt.Sprint(round, "-", 1+round*80); round < first {
				wantNoJob(t, q, id)
			} else {
				kit.WantEqual(t, wantJob(t, q, id, millrace.JobDone).ID, id)
			}
		}
	}
	for range 2 {
		wantKnownFrom(0)
		wantJob(t, q, "again", millrace.JobCancelled)
		wantNoJob(t, q, "never")
		m.crash()
		q = m.queue("q")
	}
	m.Clock.Advance((rounds/2 + 28) * time.Hour)
	wantKnownFrom(57)
	wantNoJob(t, q, "again")
	m.wantSound()
}

func TestAJobThatEndsOnAFullDiskHidesItsEarlierEnding(t *testing.T) {
	eachRestart(t, func(t *testing.T, m *machine, restart func()) {
		q := declare(m.Broker, "q", config{TrackIDs: true})
		send(t, q, withID("a")...)
		kit.Check(take(t, q, "a").Reject(errBoom))
		send(t, q, withID("a")...)
		m.reopenOnAFullDisk()
		q = m.queue("q")
		kit.Check(take(t, q, "a").Ack())
		wantNoJob(t, q, "a")
		m.Disk.SetCapacity(faultfs.Unlimited)
		restart()
		wantNoJob(t, m.queue("q"), "a")
	})
}

func TestAHistoryThatWasTurnedOffDoesNotComeBack(t *testing.T) {
	eachRestart(t, func(t *testing.T, m *machine, restart func()) {
		q := declare(m.Broker, "q", config{TrackIDs: true})
		send(t, q, withID("a")...)
		kit.Check(take(t, q, "a").Reject(errBoom))
		declare(m.Broker, "q", config{TrackIDs: true, KeepFinished: -1})
		send(t, q, withID("a")...)
		kit.Check(take(t, q, "a").Ack())
		declare(m.Broker, "q", config{TrackIDs: true})
		send(t, q, withID("b")...)
		kit.Check(take(t, q, "b").Ack())
		restart()
		wantNoJob(t, m.queue("q"), "a")
		wantJob(t, m.queue("q"), "b", millrace.JobDone)
	})
}

// The window is still open at the crash, so only its ack bitmap says what became of the jobs.
func TestJobsOfTenantsThatWereAckedInAWindowStayDone(t *testing.T) {
	eachRestart(t, func(t *testing.T, m *machine, restart func()) {
		m.Options.MaxDiskBytes = 64 << 20
		m.Reopen()
		q := declare(m.Broker, "q", config{TrackIDs: true})
		order := strings.Fields("a1 b1 c1 a2 b2 c2 a3 b3 c3")
		for _, id := range slices.Sorted(slices.Values(order)) {
			send(t, q, message{Tenant: id[:1], ID: id, Body: []byte(id)})
		}
		for _, id := range order[:5] {
			if d := take(t, q, id); id != "c1" {
				kit.Check(d.Ack())
			}
		}
		wantJob(t, q, "c1", millrace.JobRunning)
		kit.WantEqual(t, fmt.Sprint(info(q).Busiest), "[{c 2 1} {a 1 0} {b 1 0}]")
		wantDone := func() {
			t.Helper()
			q = m.queue("q")
			for _, id := range []string{"a1", "b1", "a2", "b2"} {
				kit.WantEqual(t, wantJob(t, q, id, millrace.JobDone).Attempts, 1)
			}
			wantJob(t, q, "c2", millrace.JobReady)
		}
		wantDone()
		m.Options.ReadOnly = true
		restart()
		wantDone()
		m.Options.ReadOnly = false
		m.Reopen()
		wantDone()
		restart()
		wantDone()
		kit.WantBodies(t, slices.Sorted(slices.Values(kit.Drain(q))), "a3", "b3", "c1", "c2", "c3")
		m.wantSound()
	})
}
