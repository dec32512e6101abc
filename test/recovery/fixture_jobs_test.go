package recovery

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace"
	. "github.com/millrace/millrace/internal/kit"
)

// jobsStory leaves tenants, a busy key, pauses, a backoff in its log, and jobs in every state.
func jobsStory(b *millrace.Broker) {
	people := Must(b.DeclareTopic("people", millrace.TopicConfig{IndexKeys: true}))
	Check(errors.Join(people.Publish(background, keyed("a", "a1"), keyed("b", "b1"), keyed("a", "a2")), people.SkipTo(background, millrace.Position{Offset: 9})))
	defer func() { Check(people.Erase(background, "a")) }() // last, since the cleaner then makes a checkpoint

	waiting := Must(b.DeclareQueue("waiting", millrace.QueueConfig{OrderByKey: true}))
	Check(waiting.Publish(background, slices.Repeat([]millrace.Message{{Tenant: "a", Key: "k"}}, 200)...))
	Must(waiting.ReceiveBatch(background, 2)) // so that the later ones are parked

	turns := Must(b.DeclareQueue("turns", millrace.QueueConfig{TrackIDs: true, KeepFinished: century}))
	for _, id := range []string{"a1", "a2", "a3", "b1", "b2", "b3"} {
		Check(turns.Publish(background, millrace.Message{Tenant: id[:1], ID: id, Body: []byte(id)}))
	}
	defer func() { // in a prefetch window that stays open
		Check(errors.Join(Must(turns.Receive(background)).Ack(), Must(turns.Receive(background)).Ack()))
	}()

	q := Must(b.DeclareQueue("jobs", millrace.QueueConfig{
		TrackIDs: true, KeepFinished: century, OrderByKey: true, PerTenant: millrace.TenantLimits{MaxInFlight: 7, PerSecond: 1e9 + 0.5},
	}))
	job := func(tenant, id string, size int) millrace.Message {
		return millrace.Message{Tenant: tenant, ID: id, Body: []byte(id + strings.Repeat(" ", size))}
	}
	for _, j := range []struct {
		id     string
		size   int
		settle func(*millrace.Delivery) error
	}{
		{"done", 0, func(d *millrace.Delivery) error { return errors.Join(d.Report([]byte("result")), d.Ack()) }},
		{"dead", 0, func(d *millrace.Delivery) error { return d.Reject(errors.New("bad")) }},
		{"small", 0, func(d *millrace.Delivery) error { return d.Nack(millrace.RetryAfter(century, errors.New("busy"))) }},
		{"large", 5000, func(d *millrace.Delivery) error { return d.Nack(millrace.RetryAfter(century, errors.New("slow"))) }},
	} {
		Check(q.Publish(background, job("a", j.id, j.size)))
		Check(j.settle(Must(q.Receive(background))))
	}
	Check(q.Publish(background, job("b", "paused", 0), job("a", "cancelled", 0)))
	Check(errors.Join(q.Cancel(background, "cancelled"), q.Pause(background, millrace.Scope{Tenant: "b"})))
	Check(q.Publish(background, slices.Repeat([]millrace.Message{keyed("hot", "hot")}, 400)...))
	Check(errors.Join(q.Publish(background, keyed("cold", "cold")), q.Pause(background, millrace.Scope{Key: "hot"})))
}

func TestStoredJobsTenantsAndPausesStillHold(t *testing.T) {
	for _, name := range []string{"jobs closed", "jobs killed"} {
		dir, repaired := copyFixture(t, format2, strings.ReplaceAll(name, " ", "-"), func() *machine {
			m := newMachine(t)
			m.rig.Options.MaxMemoryBytes = 1 << 20
			if name == "jobs killed" {
				m.runAndKill(t, jobsStory)
			} else {
				m.run(jobsStory)
			}
			return m
		}), t.TempDir()
		WantEqual(t, len(Must(millrace.Repair(t.Context(), dir, repaired, nil)).Problems), 0)
		for _, dir := range []string{dir, repaired} {
			b := Open(t, dir, nil)
			WantBodies(t, Read(t, Must(b.Topic("people")), millrace.ReadOptions{}), "b1")
			WantEqual(t, Must(Must(b.Queue("waiting")).Info()).Busiest[0].Ready, 200)
			WantEqual(t, len(Drain(Must(b.Queue("waiting")))), 200)
			WantEqual(t, Must(Must(b.Queue("turns")).Lookup(background, "b1")).State, millrace.JobDone)
			WantBodies(t, Drain(Must(b.Queue("turns"))), "a2", "b2", "a3", "b3")
			q := Must(b.Queue("jobs"))
			WantEqual(t, Must(q.Config()).PerTenant, millrace.TenantLimits{MaxInFlight: 7, PerSecond: 1e9 + 0.5})
			for id, want := range map[string]string{
				"done": "done 1  result", "dead": "dead 1 bad ", "small": "delayed 1 busy ", "large": "delayed 1 slow ",
				"paused": "ready 0  ", "cancelled": "cancelled 0  ",
			} {
				j := Must(q.Lookup(background, id))
				WantEqual(t, fmt.Sprintf("%v %d %s %s", j.State, j.Attempts, j.LastError, j.Report), want)
			}
			WantBodies(t, Drain(q), "cold")
			Check(errors.Join(q.Resume(background, millrace.Scope{Tenant: "b"}), q.RunNow(background, "large")))
			WantEqual(t, len(Drain(q)), 2)
			Check(q.Resume(background, millrace.Scope{Key: "hot"}))
			WantEqual(t, len(Drain(q)), 400)
		}
	}
}
