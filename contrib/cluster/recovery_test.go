package cluster_test

import (
	"context"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/contrib/cluster"
	. "github.com/millrace/millrace/internal/kit"
)

// flip changes a byte of the first file that matches a pattern.
func flip(pattern string, offset int) {
	name := Must(filepath.Glob(pattern))[0]
	f, b := Must(os.OpenFile(name, os.O_RDWR, 0)), []byte{0}
	Must(f.ReadAt(b, int64(offset)))
	Must(f.WriteAt([]byte{^b[0]}, int64(offset)))
	Check(f.Close())
}

// fill publishes enough that the log no longer begins where it did.
func (r *rig) fill(prefix string) []string {
	sent := bulk(prefix)
	for part := range slices.Chunk(sent, 4) {
		r.publish("a", part...)
	}
	return sent
}

func TestANodeCatchesUpByItself(t *testing.T) {
	t.Parallel()
	r := three(t)
	sent := r.fill("first")
	r.wantEverywhere(sent...)
	Check(r.take("c").Close())
	dir, old := r.dir("c"), r.dir("old")
	Check(os.CopyFS(old, os.DirFS(dir)))
	r.start("c")
	restore := func() { Check(errors.Join(os.RemoveAll(dir), os.CopyFS(dir, os.DirFS(old)))) }
	for _, tc := range []struct {
		name string
		harm func()
	}{
		{"long outdated", func() { sent = append(sent, r.fill("missed")...) }},
		{"restored from a backup", restore},
		{"empty", func() { Check(os.RemoveAll(dir)) }},
		{"log damaged", func() { flip(dir+"/current/log/*.log", 30) }},
		{"log missing", func() { Check(os.RemoveAll(dir + "/current/log")) }},
		{"checkpoint damaged", func() { flip(dir+"/current/broker/state/MANIFEST*", 20) }},
		{"broker unmarked", func() {
			Check(errors.Join(os.Remove(dir+"/current/broker/FORMAT"), os.Remove(dir+"/current/broker/millrace.lock")))
		}},
		{"broker missing", func() { Check(os.RemoveAll(dir + "/current/broker")) }},
		{"restored from a backup of a former self", restore},
	} {
		t.Log(tc.name)
		r.settle()
		Check(r.take("c").Close())
		tc.harm()
		r.start("c")
		r.publish("c", tc.name)
		sent = append(sent, tc.name)
		r.wantEverywhere(sent...)
	}
	r.settle()
	Eventually(t, "what was set aside is gone", func() bool { return len(Must(filepath.Glob(dir+"/retired"))) == 0 })
}

func TestALeaderThatMeetsDamageLosesNothing(t *testing.T) {
	t.Parallel()
	r := three(t)
	sent := bulk("")
	Check(r.node("a").Queue("work").Publish(t.Context(), Messages(sent...)...))
	leader := r.settle()
	r.onLeader(func(ctx context.Context, b *millrace.Broker) error { return b.Backup(ctx, r.dir("backup"), nil) }) // for its checkpoint
	flip(r.dir(leader)+"/current/broker/segments/*.seg", 1000)
	var got []string
	Eventually(t, "the queue is read", func() bool {
		return onBroker(r.node(r.settle()).Lead, Patience/30, func(ctx context.Context, b *millrace.Broker) error {
			q, err := b.Queue("work")
			for err == nil && len(got) < len(sent) {
				var d *millrace.Delivery
				if d, err = q.Receive(ctx); err == nil {
					got, err = append(got, string(d.Body)), errors.Join(d.Ack(), b.Sync(ctx))
				}
			}
			return err
		}) == nil
	})
	WantEqual(t, slices.Equal(got, sent), true)
	r.wantLogged("found a cluster node's broker damaged")
	r.settle()
}

func TestDamageDoesNotSpreadToANewCopy(t *testing.T) {
	t.Parallel()
	r := three(t)
	sent := r.fill("")
	leader := r.settle()
	r.onLeader(func(ctx context.Context, b *millrace.Broker) error { return b.Backup(ctx, r.dir("backup"), nil) })
	flip(r.dir(leader)+"/current/broker/segments/*.seg", 1000)
	wiped := r.others(leader)[0]
	r.kill(wiped)
	Check(os.RemoveAll(r.dir(wiped)))
	r.start(wiped)
	r.wantLogged("damaged while copying it")
	r.settle()
	r.wantEverywhere(sent...)
}

func TestWipedNodesNeitherFoundNorVote(t *testing.T) {
	t.Parallel()
	r := three(t)
	leader := r.settle()
	wiped, behind := r.others(leader)[0], r.others(leader)[1]
	r.kill(behind)
	r.publish(leader, "on two disks")
	r.kill(leader, wiped)
	Check(os.RemoveAll(r.dir(wiped)))

	// These two are a majority, and neither has the message.
	r.start(wiped, behind)
	WantErr(t, r.node(behind).Topic("log").Publish(t.Context(), Messages("refused")...), cluster.ErrNoQuorum)
	r.start(leader)
	r.settle()
	r.wantEverywhere("on two disks")

	r.kill("a", "b", "c")
	Check(errors.Join(os.RemoveAll(r.dir("a")), os.RemoveAll(r.dir("b"))))
	r.start("a", "b")
	r.wantStatus("a", `"c" is missing`)
	r.start("c")
	r.wantStatus("a", "whose leader has yet to take this node in")
	WantEqual(t, r.node("a").Status().Term, 0)

	// What is left becomes a single broker.
	WantErr(t, cluster.Detach(t.Context(), r.dir("c"), r.dir("single")), millrace.ErrLocked)
	r.kill("a", "c")
	WantErr(t, cluster.Detach(t.Context(), r.dir("a"), r.dir("single")), millrace.ErrNotFound)
	WantErr(t, cluster.Detach(t.Context(), r.dir("none"), r.dir("single")), millrace.ErrNotFound)
	Check(cluster.Detach(t.Context(), r.dir("c"), r.dir("single")))
	WantBodies(t, Must(bodies(t.Context(), Open(t, r.dir("single"), nil), "log")), "on two disks")
}

func TestASingleBrokerFoundsACluster(t *testing.T) {
	t.Parallel()
	r, sent := newRig(t, "a", "b", "c"), bulk("")
	for _, name := range []string{"b", "c", "d"} {
		b := Open(t, r.dir(name), nil)
		Check(Must(declared(b)).log.Publish(t.Context(), Messages(sent...)...))
		if name == "b" {
			_, err := cluster.Start(r.config(name, new(disk)))
			WantErr(t, err, millrace.ErrLocked)
		}
		Check(b.Close())
	}
	_, err := cluster.Start(r.config("d", new(disk))) // which has Join
	WantErr(t, err, millrace.ErrConflict)

	r.start("a", "b", "c")
	r.wantStatus("a", "each hold a single broker")
	r.kill("c")
	Check(cluster.Detach(t.Context(), r.dir("c"), r.dir("c again")))
	WantEqual(t, len(Must(bodies(t.Context(), Open(t, r.dir("c again"), nil), "log"))), len(sent))
	Check(os.RemoveAll(r.dir("c")))
	r.start("c")
	r.settle()
	r.publish("a", "more")
	r.wantEverywhere(append(sent, "more")...)

	// It is no longer a single broker's directory, and one that is cannot join.
	r.kill("b")
	_, err = millrace.Open(r.dir("b"), nil)
	WantErr(t, err, millrace.ErrInvalid)
	Check(errors.Join(os.RemoveAll(r.dir("b")), os.Rename(r.dir("d"), r.dir("b"))))
	r.start("b")
	r.wantStatus("b", "which a single broker cannot join")
	r.wantLogged("holds a single broker")
}

func TestNodesAreAddedAndRemoved(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, "a"), t.Context()
	r.start("a")
	r.settle()
	sent := r.fill("")
	Check(r.take("a").Close())
	r.peers = nil // so that every node has Join
	r.start("a")
	r.settle()
	WantErr(t, r.node("a").Remove(ctx, "a"), millrace.ErrConflict)
	WantErr(t, r.node("a").Remove(ctx, "z"), millrace.ErrNotFound)
	WantErr(t, r.node("a").Add(ctx, "b", "nowhere"), millrace.ErrInvalid)
	WantEqual(t, r.node("a").Add(ctx, "b", r.address("b")) != nil, true) // it does not run yet
	r.start("b", "c", "d")
	WantEqual(t, strings.Contains(r.node("a").Add(ctx, "b", r.address("c")).Error(), `has reached node "c"`), true)
	Check(r.node("a").Add(ctx, "b", r.address("b")))
	Check(r.node("b").Add(ctx, "c", r.address("c")))
	Check(r.node("c").Add(ctx, "d", r.address("d")))
	Check(r.node("c").Add(ctx, "d", r.address("d")))
	r.wantEverywhere(sent...)

	// The founder is wiped, and comes back to the same cluster.
	r.kill("a")
	r.publish("b", "without a")
	Check(os.RemoveAll(r.dir("a")))
	r.start("a")
	r.wantEverywhere(append(sent, "without a")...)

	leader := r.settle()
	Check(r.node(leader).Remove(ctx, leader))
	r.wantLogged("has been removed")
	r.kill(leader)

	// A node moves to another address with its data, and one that is down is removed.
	moved := r.others(r.settle())[0]
	r.kill(moved)
	r.mu.Lock()
	delete(r.addresses, moved)
	r.mu.Unlock()
	r.start(moved)
	Check(r.node(r.others(moved)[0]).Add(ctx, moved, r.address(moved)))
	r.wantStatus(moved, r.address(moved))
	r.settle()
	r.kill(moved)
	survivor := r.running()[0]
	Check(r.node(survivor).Remove(ctx, moved))
	r.publish(survivor, "last")
	r.wantEverywhere(append(sent, "without a", "last")...)
	WantEqual(t, len(r.node(r.settle()).Status().Nodes), 2)
}

var backlog = flag.Int("backlog", 0, "the MiB that TestALargeBacklogIsCopiedInFlatMemory stores")

func TestALargeBacklogIsCopiedInFlatMemory(t *testing.T) {
	if *backlog == 0 {
		t.Skip("it needs -backlog, and the process to itself")
	}
	r, ctx := newRig(t, "a", "b", "c"), t.Context()
	r.adjust = func(cfg *cluster.Config, seams *cluster.Seams) {
		*seams, cfg.ElectionTimeout = cluster.Seams{}, 0
	}
	r.start("a", "b", "c")
	leader := r.settle()
	wiped, mebibyte := r.others(leader)[0], millrace.Message{Body: make([]byte, 1<<20)}
	for messages := range slices.Chunk(slices.Repeat([]millrace.Message{mebibyte}, *backlog), 64) {
		Check(r.node(wiped).Topic("log").Publish(ctx, messages...))
	}
	r.kill(wiped)
	Check(os.RemoveAll(r.dir(wiped)))
	liveHeap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc >> 20)
	}
	time.Sleep(5 * time.Second) // for the checkpoints of those batches
	before, peak, stored := liveHeap(), 0, *backlog
	for r.start(wiped); !healthy(r.node(wiped).Status(), 3); stored++ {
		Check(r.node(leader).Topic("log").Publish(ctx, mebibyte))
		peak = max(peak, liveHeap())
	}
	if t.Logf("the heap went from %d to at most %d MiB, while %d more were published", before, peak, stored-*backlog); peak > before+256 {
		t.Error("that is more than three brokers may take")
	}
	r.publish(wiped, "")
	Eventually(t, "the copy is whole", func() bool {
		return onBroker(r.node(wiped).View, Patience, func(_ context.Context, b *millrace.Broker) error {
			if Must(Must(b.Topic("log")).Info()).Partitions[0].Next != int64(stored+1) {
				return errDone
			}
			return nil
		}) == nil
	})
}
