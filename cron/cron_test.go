package cron_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/cron"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

// start runs entries until stop is called, which returns what Run did. A bubble's time begins at midnight in UTC.
func start(b *millrace.Broker, now func() time.Time, entries ...cron.Entry) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- cron.RunWithClock(ctx, b, now, entries) }()
	return func() error {
		cancel()
		return <-result
	}
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func runFor(d time.Duration, b *millrace.Broker, entries ...cron.Entry) {
	stop := start(b, time.Now, entries...)
	pass(d)
	kit.Check(stop())
}

// wantTicks takes all that q has ready, and compares the times of day.
func wantTicks(t *testing.T, q *millrace.Queue, want ...string) {
	t.Helper()
	var got []string
	for d, err := q.TryReceive(); !errors.Is(err, millrace.ErrEmpty); d, err = q.TryReceive() {
		kit.Check(kit.Must(d, err).Ack())
		got = append(got, d.Time.UTC().Format("15:04"))
	}
	kit.WantBodies(t, got, want...)
}

func queue(b *millrace.Broker, name string) *millrace.Queue {
	return kit.Must(b.DeclareQueue(name, millrace.QueueConfig{}))
}

// both returns two hourly entries, of which the second catches up.
func both(b *millrace.Broker) (latest, all *millrace.Queue, entries []cron.Entry) {
	latest, all = queue(b, "latest"), queue(b, "all")
	return latest, all, []cron.Entry{{Name: "latest", Spec: "@hourly", To: latest}, {Name: "all", Spec: "0 * * * *", To: all, CatchUp: true}}
}

func TestARowOfFormat2CarriesOn(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		_, all, entries := both(b)
		table := kit.Must(b.DeclareTable(cron.Table))
		kit.Check(b.Update(t.Context(), func(tx *millrace.Tx) error {
			return tx.Put(table, "all", []byte(`{"spec":"0 * * * *","location":"UTC","through":"1999-12-31T21:30:00Z"}`))
		}))
		runFor(time.Minute, b, entries...)
		wantTicks(t, all, "22:00", "23:00", "00:00")
	})
}

func TestDowntime(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		latest, all, entries := both(b)
		runFor(time.Hour-1, b, entries...)
		wantTicks(t, all)

		pass(2*time.Hour + time.Minute) // an entry that never ticked has missed some all the same
		runFor(time.Hour, b, entries...)
		runFor(time.Minute, b, entries...)
		wantTicks(t, latest, "03:00", "04:00")
		wantTicks(t, all, "01:00", "02:00", "03:00", "04:00")
	})
}

func TestTheMessage(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		topic := kit.Must(b.DeclareTopic("reports", millrace.TopicConfig{DedupWindow: 72 * time.Hour}))
		kit.Check(topic.Publish(t.Context(), millrace.Message{ID: "report@2000-01-01T03:30:00Z", Body: []byte("by hand")}))
		runFor(72*time.Hour, b, cron.Entry{
			Name: "report", Spec: " 0  9 * * *\r\n", Location: kit.Must(time.LoadLocation("Asia/Kolkata")), To: topic,
			Message: millrace.Message{ID: "report", Tenant: "acme", Body: []byte("by cron")},
		})
		var got []string
		for r, err := range topic.Read(t.Context(), millrace.ReadOptions{}) {
			got = append(got, kit.Must(r, err).ID+" "+r.Tenant+" "+string(r.Body))
		}
		kit.WantBodies(t, got, "report@2000-01-01T03:30:00Z  by hand", "report@2000-01-02T03:30:00Z acme by cron", "report@2000-01-03T03:30:00Z acme by cron")
	})
}

func TestAChangedScheduleHasMissedNothing(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := queue(b, "q")
		runFor(5*time.Hour, b, cron.Entry{Name: "e", Spec: "@daily", To: q, CatchUp: true})
		runFor(time.Hour, b, cron.Entry{Name: "e", Spec: "@hourly", To: q, CatchUp: true})
		wantTicks(t, q, "06:00")
	})
}

func TestTwoRunsShareAnEntry(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		e := cron.Entry{Name: "e", Spec: "@hourly", To: queue(b, "q")}
		stop := start(b, time.Now, e)
		runFor(2*time.Hour, b, e)
		wantTicks(t, queue(b, "q"), "01:00", "02:00")

		e.Spec = "30 * * * *"
		runFor(time.Hour, b, e)
		wantTicks(t, queue(b, "q"), "02:30")
		kit.WantErr(t, stop(), millrace.ErrConflict)
	})
}

func TestAFullDestination(t *testing.T) {
	for _, overflow := range []millrace.Overflow{millrace.RejectNew, millrace.WaitForRoom} {
		kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
			full, other := kit.Must(b.DeclareQueue("full", millrace.QueueConfig{MaxLength: 1, Overflow: overflow})), queue(b, "other")
			kit.Check(full.Publish(t.Context(), millrace.Message{}))
			stop := start(b, time.Now, cron.Entry{Name: "full", Spec: "* * * * *", To: full}, cron.Entry{Name: "other", Spec: "* * * * *", To: other})
			pass(3 * time.Minute)
			wantTicks(t, other, "00:01", "00:02", "00:03")
			for _, tick := range []string{"00:00", "00:01", "00:02", "00:03"} {
				d := kit.Must(full.TryReceive())
				kit.WantEqual(t, d.Time.UTC().Format("15:04"), tick)
				kit.Check(d.Ack())
				pass(2 * time.Second)
			}
			wantTicks(t, full)
			kit.Check(stop())
		})
	}
}

func TestASteppedClock(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		clock := host.NewClock()
		now := func() time.Time { return time.Unix(0, clock.Wall()) }
		latest, all, entries := both(b)
		stop := start(b, now, entries...)
		pass(time.Minute)

		clock.Step(3 * time.Hour)
		pass(time.Minute)
		wantTicks(t, latest, "03:00")
		wantTicks(t, all, "01:00", "02:00", "03:00")

		clock.Step(-2 * time.Hour)
		pass(time.Hour)
		kit.Check(stop())
		stop = start(b, now, entries...)
		pass(2 * time.Hour)
		wantTicks(t, latest, "04:00")
		wantTicks(t, all, "04:00")

		clock.Step(50 * 365 * 24 * time.Hour)
		pass(0)
		kit.Check(stop())
		stop = start(b, now, entries[0])
		pass(time.Minute)
		wantTicks(t, latest, "04:00")
		kit.Check(stop())
	})
}

func TestABadEntryStoresNothing(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q, unbound := queue(b, "q"), kit.Must(b.DeclareExchange("unbound", millrace.ExchangeConfig{}))
		foreign := queue(kit.Open(t, "", &millrace.Options{InMemory: true}), "q")
		refused := func(e cron.Entry, want error, cause string) {
			t.Helper()
			err := cron.Run(t.Context(), b, cron.Entry{Name: "good", Spec: "@hourly", To: q}, e)
			if !errors.Is(err, want) || !strings.Contains(err.Error(), cause) || !strings.Contains(err.Error(), `entry "`+e.Name) {
				t.Errorf("%+v: got %v, want %v about %q", e, err, want, cause)
			}
		}
		for spec, cause := range map[string]string{
			"": "empty", "* * * *": "5 fields", "0 * * * * *": "5 fields", "60 * * * *": "60", "0 0 * * funday": "funday", "*/0 * * * *": "step",
			"0 0 30 2 *": "ever comes", ", * * * *": "ever comes", "@manual": "ever comes", "@reboot": "@reboot",
			"@every 1d": `unit "d"`, "@every 10ms": "a second", "@every -1h": "a second", "CRON_TZ=UTC @daily": "Location",
		} {
			refused(cron.Entry{Name: "bad", Spec: spec, To: q}, millrace.ErrInvalid, cause)
		}
		refused(cron.Entry{Spec: "@daily", To: q}, millrace.ErrInvalid, "Name")
		refused(cron.Entry{Name: "good", Spec: "@daily", To: q}, millrace.ErrInvalid, "another entry")
		refused(cron.Entry{Name: "bad", Spec: "@daily"}, millrace.ErrInvalid, "destination")
		refused(cron.Entry{Name: "bad", Spec: "@daily", To: (*millrace.Queue)(nil)}, millrace.ErrInvalid, "nil")
		refused(cron.Entry{Name: "bad", Spec: "@daily", To: foreign}, millrace.ErrInvalid, "broker")
		refused(cron.Entry{Name: "bad", Spec: "@daily", To: unbound}, millrace.ErrUnroutable, "unbound")
		refused(cron.Entry{Name: "bad", Spec: "@daily", To: q, Message: millrace.Message{DeliverAt: time.Now()}}, millrace.ErrInvalid, "DeliverAt")
		refused(cron.Entry{Name: "bad", Spec: "@daily", To: q, Message: millrace.Message{Tenant: strings.Repeat("t", 256)}}, millrace.ErrTooLarge, "255")
		kit.WantEqual(t, len(kit.Must(b.Tables())), 0)
		kit.WantEqual(t, kit.Must(q.Info()).Published, 0)
	})
}

func TestEndings(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		e := cron.Entry{Name: "e", Spec: "@hourly", To: queue(b, "q")}
		time.AfterFunc(time.Minute, func() { kit.Check(queue(b, "q").Delete()) })
		kit.WantErr(t, cron.Run(t.Context(), b, e), millrace.ErrNotFound)

		e.To = queue(b, "q")
		runFor(time.Minute, b, e)
		wantTicks(t, queue(b, "q"), "01:00")

		time.AfterFunc(time.Minute, func() { kit.Check(b.Close()) })
		kit.WantErr(t, cron.Run(t.Context(), b, e), millrace.ErrClosed)
	})
}

// Each life of the process begins five ticks behind, and is cut off at some file operation.
func TestCrashes(t *testing.T) {
	for _, durability := range []millrace.Durability{millrace.Synced, millrace.Written} {
		const lives, missed = 12, 5
		random := rand.New(rand.NewPCG(uint64(durability), 18))
		m := kit.NewMachine(t, host.Host{CheckpointBytes: 4 << 10}, millrace.Options{Durability: durability})
		var fuse atomic.Int64
		m.Watch = func(disk *faultfs.FS) {
			if fuse.Add(-1) == 0 {
				disk.Halt()
			}
		}
		m.Open()
		origin, due := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), 0
		topic := func() *millrace.Topic { return kit.Must(m.DeclareTopic("ticks", millrace.TopicConfig{})) }
		live := func(operations int64) {
			to, now := topic(), origin.Add(time.Duration(due)*time.Minute)
			fuse.Store(operations)
			stop := start(m.Broker, func() time.Time { return now }, cron.Entry{Name: "e", Spec: "* * * * *", To: to, CatchUp: true})
			kit.Eventually(t, "the entry catches up, or the machine stops", func() bool {
				table, err := m.Table(cron.Table)
				if err == nil {
					_, err = table.Get("e")
				}
				info, _ := to.Info()
				return m.Disk.Frozen() || err == nil && info.Published == int64(due)
			})
			if err := stop(); err != nil && !m.Disk.Frozen() {
				t.Fatal(err)
			}
			fuse.Store(0)
		}
		live(0)
		kit.Check(m.Sync(t.Context()))
		for range lives {
			due += missed
			live(1 + random.Int64N(3*missed))
			m.Crash([]kit.Successor{(*faultfs.FS).Kill, (*faultfs.FS).PowerLoss, (*faultfs.FS).DropUnsynced}[random.IntN(3)])
		}
		live(0)
		seen := 0
		for r, err := range topic().Read(t.Context(), millrace.ReadOptions{}) {
			seen++
			kit.WantEqual(t, kit.Must(r, err).Time.Sub(origin), time.Duration(seen)*time.Minute)
		}
		kit.WantEqual(t, seen, lives*missed)
	}
}
