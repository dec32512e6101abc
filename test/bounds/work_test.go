package bounds_test

import (
	"context"
	"flag"
	"log/slog"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs"
	"github.com/millrace/millrace/replica"
)

var full = flag.Bool("full", false, "run the tests of work and memory at their full size, which takes gigabytes of disk")

func scaled(n int) int {
	if *full {
		return n
	}
	return n / 10
}

// metered is a machine on the real disk that counts what is read from its segments, and notes its
// largest journal entry.
type metered struct {
	*kit.Machine
	read, largestEntry atomic.Int64
}

type meteredFile struct {
	vfs.File
	read *atomic.Int64
}

type meteredFS struct {
	vfs.FS
	read *atomic.Int64
}

func (m meteredFS) Open(name string, mode vfs.Mode) (vfs.File, error) {
	f, err := m.FS.Open(name, mode)
	if err == nil && strings.HasSuffix(name, ".seg") {
		f = meteredFile{f, m.read}
	}
	return f, err
}

func (f meteredFile) ReadAt(p []byte, at int64) (int, error) {
	f.read.Add(int64(len(p)))
	return f.File.ReadAt(p, at)
}

func newMetered(t *testing.T) *metered {
	m := &metered{Machine: kit.NewMachine(t, host.Host{}, millrace.Options{Durability: millrace.Written})}
	m.Dir, m.Disk, m.FS = t.TempDir(), nil, meteredFS{vfs.OS(), &m.read}
	m.Tap = func(entry []byte) { m.largestEntry.Store(max(m.largestEntry.Load(), int64(len(entry)))) }
	m.Open()
	return m
}

// store puts everything in segments, and starts to count afresh.
func (m *metered) store() {
	kit.Check(replica.Checkpoint(m.T.Context(), m.Broker))
	m.read.Store(0)
	m.largestEntry.Store(0)
}

func wantAtMost(t *testing.T, what string, got, limit int64) {
	t.Helper()
	if t.Logf("%s: %d bytes", what, got); got > limit {
		t.Errorf("%s is over %d bytes", what, limit)
	}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // pools last for two
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestABacklogExpiresInSmallSteps(t *testing.T) {
	m, count, body := newMetered(t), scaled(4100), make([]byte, 257<<10)
	declare := func() (q, dead *millrace.Queue) {
		dead = kit.Must(m.DeclareQueue("dead", millrace.QueueConfig{}))
		return kit.Must(m.DeclareQueue("q", millrace.QueueConfig{TTL: time.Hour, DeadLetter: dead})), dead
	}
	q, _ := declare()
	for range count {
		kit.Check(q.Publish(t.Context(), millrace.Message{Body: body}))
	}
	m.store()
	kit.Check(m.Close())
	m.Clock.Advance(2 * time.Hour)
	m.Open()
	_, dead := declare()
	var peak int64
	kit.Eventually(t, "all are dead letters", func() bool {
		peak = max(peak, kit.Must(m.Info()).MemoryBytes)
		return kit.Must(dead.Stats()).Ready == int64(count)
	})
	wantAtMost(t, "the largest entry", m.largestEntry.Load(), 3<<20)
	wantAtMost(t, "the memory", peak, 64<<20)
}

func TestExpiryReadsEachMessageOnce(t *testing.T) {
	m, count, body := newMetered(t), scaled(500), make([]byte, 256<<10)
	q := kit.Must(m.DeclareQueue("q", millrace.QueueConfig{TTL: time.Duration(count) * time.Minute}))
	for range count {
		kit.Check(q.Publish(t.Context(), millrace.Message{Body: body}))
		m.Clock.Advance(time.Minute - time.Second/10)
	}
	m.store()
	for kit.Must(q.Stats()).Ready > 0 {
		m.Clock.Advance(time.Minute)
	}
	wantAtMost(t, "the reading", m.read.Load(), int64(count*len(body))*11/10)
}

func TestABlockedKeysBacklogIsNeitherReadNorCopied(t *testing.T) {
	m, count := newMetered(t), scaled(1_000_000)
	q := kit.Must(m.DeclareQueue("q", millrace.QueueConfig{OrderByKey: true}))
	for range count / 1000 {
		kit.Check(q.Publish(t.Context(), slices.Repeat([]millrace.Message{{Key: "busy", Body: make([]byte, 100)}}, 1000)...))
	}
	kit.Check(q.Publish(t.Context(), millrace.Message{Key: "other"}))
	m.Reopen()
	m.store()
	q = kit.Must(m.Queue("q"))
	kit.WantEqual(t, kit.Must(q.TryReceive()).Key+kit.Must(q.TryReceive()).Key, "busyother")
	wantAtMost(t, "the reading", m.read.Load(), 256<<10)
	wantAtMost(t, "the largest entry", m.largestEntry.Load(), 100)
}

func TestLargeMessagesThatAreNextTakeNoMemory(t *testing.T) {
	m, count, before := newMetered(t), max(scaled(40), 6), liveHeap()
	pair := func() []millrace.Message {
		return []millrace.Message{{Body: []byte("small")}, {Body: make([]byte, 16<<20)}}
	}
	topic := kit.Must(m.DeclareTopic("t", millrace.TopicConfig{Partitions: count}))
	for i := range count {
		q := kit.Must(m.DeclareQueue(strconv.Itoa(i), millrace.QueueConfig{}))
		kit.Check(q.Publish(t.Context(), pair()...))
		kit.Check(kit.Must(q.TryReceive()).Ack())
		kit.Must(topic.AppendTo(t.Context(), i, pair()...))
	}
	m.store()
	g := kit.Must(m.DeclareGroup("g", millrace.GroupConfig{Topics: []string{"t"}}))
	var members []*millrace.Member
	for range count {
		members = append(members, kit.Must(g.Join()))
	}
	for _, member := range members {
		kit.Check(member.Commit(t.Context(), kit.Must(member.Poll(t.Context(), 1))...))
	}
	reported := kit.Must(m.Info()).MemoryBytes
	wantAtMost(t, "the heap", liveHeap()-before, reported+8<<20)
	wantAtMost(t, "the memory reported", reported, 16<<20)

	// Nor do they once they have been handed out, and wait for another attempt.
	for i := range count {
		kit.Check(kit.Must(kit.Must(m.Queue(strconv.Itoa(i))).TryReceive()).Nack(nil))
		kit.Must(members[i].Poll(t.Context(), 1))
	}
	wantAtMost(t, "the heap after that", liveHeap()-before, kit.Must(m.Info()).MemoryBytes+8<<20)
	runtime.KeepAlive(members)
}

func TestABrokerAtRestLetsGoOfItsBallast(t *testing.T) {
	const ballast = 8 << 20
	ctx, b := t.Context(), kit.Open(t, t.TempDir(), &millrace.Options{Durability: millrace.Written})
	q, m := kit.Must(b.DeclareQueue("q", millrace.QueueConfig{})), millrace.Message{Body: make([]byte, 10_000)}
	for kit.Must(b.Info()).Checkpoints == 0 {
		kit.Check(q.Publish(ctx, m))
		kit.Check(kit.Must(q.Receive(ctx)).Ack())
	}
	kit.WantEqual(t, kit.Must(b.Info()).MemoryBytes >= ballast, true)
	kit.Eventually(t, "the ballast has gone", func() bool { return kit.Must(b.Info()).MemoryBytes < ballast })
}

func TestPublishersGetRoomInTheOrderThatTheyCame(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := kit.Must(b.DeclareQueue("q", millrace.QueueConfig{MaxLength: 100, Overflow: millrace.WaitForRoom}))
		kit.Check(q.Publish(t.Context(), kit.Messages(kit.Numbered("old", 100)...)...))
		impatient, giveUp := context.WithCancel(t.Context())
		defer giveUp()
		go func() { _ = q.Publish(impatient, kit.Messages(kit.Numbered("never", 100)...)...) }()
		for _, bodies := range [][]string{kit.Numbered("batch", 50), {"first"}, {"second"}} {
			synctest.Wait()
			go func() { kit.Check(q.Publish(t.Context(), kit.Messages(bodies...)...)) }()
		}
		var got []string
		for i := range 152 {
			if synctest.Wait(); i == 60 {
				giveUp()
			}
			d := kit.Must(q.TryReceive())
			kit.Check(d.Ack())
			got = append(got, string(d.Body))
		}
		kit.WantBodies(t, got, slices.Concat(kit.Numbered("old", 100), kit.Numbered("batch", 50), []string{"first", "second"})...)
	})
}

func TestAnUpdateInsideAnUpdateIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged strings.Builder
		b := kit.Open(t, "", &millrace.Options{InMemory: true, Logger: slog.New(slog.NewTextHandler(&logged, nil))})
		nothing := func(*millrace.Tx) error { return nil }
		kit.Check(b.Update(t.Context(), func(*millrace.Tx) error {
			go func() { kit.Check(b.Update(t.Context(), nothing)) }() // it only waits its turn
			time.Sleep(time.Minute)
			kit.WantEqual(t, logged.String(), "")
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			kit.WantErr(t, b.Update(ctx, nothing), context.DeadlineExceeded)
			return nil
		}))
		synctest.Wait()
		kit.WantEqual(t, strings.Count(logged.String(), "Update was called inside an Update"), 1)
	})
}
