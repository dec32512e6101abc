package cluster_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/admin"
	"github.com/millrace/millrace/contrib/cluster"
	. "github.com/millrace/millrace/internal/kit"
)

func TestAFollowerPublishesAsTheLeaderDoes(t *testing.T) {
	t.Parallel()
	r, ctx := three(t), t.Context()
	r.onLeader(func(_ context.Context, b *millrace.Broker) error {
		Must(b.DeclareQueue("small", millrace.QueueConfig{MaxLength: 1}))
		Must(b.DeclareQueue("waits", millrace.QueueConfig{MaxLength: 1, Overflow: millrace.WaitForRoom}))
		Must(b.DeclareExchange("unbound", millrace.ExchangeConfig{}))
		return nil
	})
	n := r.node(r.others(r.settle())[0])
	full := millrace.Message{
		Key: "k\x00", RoutingKey: "r", Body: []byte("body"), Headers: map[string]string{"h": "v"}, ID: "id", Tenant: "t",
		Time: time.Date(2400, 1, 1, 0, 0, 0, 1, time.UTC), TTL: time.Hour, Priority: 3, CorrelationID: "c", ReplyTo: "to",
	}
	large := millrace.Message{Body: bytes.Repeat([]byte("0123456789"), 600_000)}
	Check(errors.Join(n.Topic("log").Publish(ctx, full, large), n.Queue("small").Publish(ctx, full), n.Queue("waits").Publish(ctx, full)))
	r.wantEverywhere("body", string(large.Body))
	Check(onBroker(n.View, Patience, func(ctx context.Context, b *millrace.Broker) error {
		topic := Must(b.Topic("log"))
		for got, err := range topic.Read(ctx, millrace.ReadOptions{}) {
			Check(err)
			if got.Time = got.Time.UTC(); got.Offset == 0 && !reflect.DeepEqual(got.Message, full) || got.Offset == 1 && time.Since(got.Time) > time.Hour {
				t.Errorf("message %d has changed on its way; its time is %v", got.Offset, got.Time)
			}
		}
		WantErr(t, topic.Publish(ctx, full), millrace.ErrInvalid)
		return nil
	}))

	WantErr(t, n.Queue("none").Publish(ctx, full), millrace.ErrNotFound)
	WantErr(t, n.Queue("small").Publish(ctx, full), millrace.ErrFull)
	WantErr(t, n.Exchange("unbound").Publish(ctx, full), millrace.ErrUnroutable)
	WantErr(t, n.Topic("log").Publish(ctx, millrace.Message{TTL: -1}), millrace.ErrInvalid)
	WantErr(t, n.Topic("log").Publish(ctx, millrace.Message{Key: strings.Repeat("k", 1<<20)}), millrace.ErrTooLarge)
	WantErr(t, n.Topic("log").Publish(ctx, millrace.Message{Body: make([]byte, 257<<20)}), millrace.ErrTooLarge)
	brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	WantErr(t, n.Queue("waits").Publish(brief, full), context.DeadlineExceeded)
}

func TestARollingRestartFailsNoPublish(t *testing.T) {
	t.Parallel()
	r := newRig(t, "a", "b", "c")
	r.adjust = func(cfg *cluster.Config, _ *cluster.Seams) { cfg.ElectionTimeout = time.Second } // no election by chance
	r.start("a", "b", "c")
	var sent []string
	for range 3 {
		leader := r.settle()
		var (
			stop       atomic.Bool
			publishers sync.WaitGroup
		)
		via := r.node(r.others(leader)[0])
		publishers.Go(func() {
			for last := false; !last; {
				last, sent = stop.Load(), append(sent, fmt.Sprint(len(sent)))
				if err := via.Topic("log").Publish(t.Context(), Messages(sent[len(sent)-1])...); err != nil {
					t.Error(err)
				}
			}
		})
		closed := r.take(leader)
		Check(errors.Join(closed.Close(), closed.Close()))
		if got := via.Status().Leader; got == leader {
			t.Errorf("%s has closed without handing over", got)
		}
		WantErr(t, closed.Topic("log").Publish(t.Context()), millrace.ErrClosed)
		WantErr(t, closed.View(t.Context(), declare), millrace.ErrClosed)
		r.start(leader)
		stop.Store(true)
		publishers.Wait()
	}
	r.wantEverywhere(sent...)
}

func TestWithoutAQuorumCallsEnd(t *testing.T) {
	t.Parallel()
	r := three(t)
	leader := r.settle()
	r.onLeader(func(ctx context.Context, b *millrace.Broker) error {
		r.kill(r.others(leader)...)
		_, err := b.DeclareQueue("takes no context", millrace.QueueConfig{})
		WantErr(t, err, cluster.ErrNoQuorum)
		<-ctx.Done()
		return nil
	})
	err := r.node(leader).Topic("log").Publish(context.Background(), Messages("refused")...)
	WantErr(t, err, cluster.ErrNoQuorum)
	WantEqual(t, errors.Is(err, millrace.ErrOutcomeUnknown), false)
	WantEqual(t, strings.Contains(err.Error(), "1 of 3 voters answer"), true)
	WantErr(t, r.node(leader).Status().Err, cluster.ErrNoQuorum)
}

func TestALeaderWithAStalledDiskIsReplaced(t *testing.T) {
	t.Parallel()
	r := three(t)
	leader := r.settle()
	r.disks[leader].stalled.Lock()
	resume := sync.OnceFunc(r.disks[leader].stalled.Unlock)
	defer resume()
	WantErr(t, r.node(leader).Queue("work").Publish(context.Background(), Messages("unknown")...), cluster.ErrNoQuorum)
	r.publish(r.others(leader)[0], "after")
	resume()
	r.wantEverywhere("after")
}

func TestTheLogNeedsNoMoreOfAFullDisk(t *testing.T) {
	t.Parallel()
	r := three(t)
	sent := bulk("before")
	for _, body := range sent {
		r.publish("a", body)
	}
	for _, d := range r.disks {
		d.change(func() { d.full = true })
	}
	for _, body := range Numbered(strings.Repeat("y", 8<<10), 200) {
		r.publish("a", body)
		sent = append(sent, body)
	}
	r.wantEverywhere(sent...)
}

func TestAClusterAtItsDiskCapFailsOverAndDrains(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, "a", "b", "c"), t.Context()
	r.adjust = func(cfg *cluster.Config, _ *cluster.Seams) {
		cfg.Broker.MaxDiskBytes, cfg.ElectionTimeout = 8<<20, time.Second
	}
	r.start("a", "b", "c")
	leader, message, stored := r.settle(), millrace.Message{Body: make([]byte, 64<<10)}, 0
	var err error
	for ; err == nil; stored++ {
		err = r.node(leader).Queue("work").Publish(ctx, message)
	}
	WantErr(t, err, millrace.ErrFull)
	r.kill(leader)
	Check(os.RemoveAll(r.dir(leader)))
	r.start(leader)
	r.onLeader(func(_ context.Context, b *millrace.Broker) error {
		WantEqual(t, len(Drain(Must(b.Queue("work")))), stored-1)
		return nil
	})
	Eventually(t, "there is room again", func() bool { return r.node(leader).Queue("work").Publish(ctx, message) == nil })
	r.settle()
}

func TestLeadReturnsTheErrorOfItsFunction(t *testing.T) {
	t.Parallel()
	r := three(t)
	n := r.node(r.settle())
	WantErr(t, n.Lead(t.Context(), func(context.Context, *millrace.Broker) error { return errDone }), errDone)
	WantErr(t, n.Lead(t.Context(), nil), millrace.ErrInvalid)
	ctx, cancel := context.WithCancel(t.Context())
	Check(n.Lead(ctx, func(ctx context.Context, _ *millrace.Broker) error {
		cancel()
		return ctx.Err()
	}))
}

func TestViewChangesNothingOnAnyNode(t *testing.T) {
	t.Parallel()
	r := three(t)
	r.publish("a", "kept")
	r.wantEverywhere("kept")
	for _, name := range r.running() {
		Check(onBroker(r.node(name).View, Patience, func(ctx context.Context, b *millrace.Broker) error {
			WantErr(t, Must(b.Topic("log")).Publish(ctx, Messages("refused")...), millrace.ErrInvalid)
			WantErr(t, b.Close(), millrace.ErrInvalid)
			return nil
		}))
	}
	r.wantEverywhere("kept")
}

func TestRolesAndLagAreReported(t *testing.T) {
	t.Parallel()
	r := three(t)
	leader := r.settle()
	live, dead := r.others(leader)[0], r.others(leader)[1]
	r.kill(dead)
	want := fmt.Sprintf(`
		# HELP millrace_cluster_has_leader 1 if this node knows of a leader.
		# TYPE millrace_cluster_has_leader gauge
		millrace_cluster_has_leader 1
		# HELP millrace_cluster_node_lag_entries Committed entries of the Raft log that a node's broker lacks.
		# TYPE millrace_cluster_node_lag_entries gauge
		millrace_cluster_node_lag_entries{node=%[1]q} 0
		millrace_cluster_node_lag_entries{node=%[2]q} 0
		# HELP millrace_cluster_node_up 1 if a node answers and its broker runs.
		# TYPE millrace_cluster_node_up gauge
		millrace_cluster_node_up{node=%[1]q} 1
		millrace_cluster_node_up{node=%[2]q} 1
		millrace_cluster_node_up{node=%[3]q} 0
	`, leader, live, dead)
	collector := cluster.NewCollector(r.node(live))
	Eventually(t, "the series are as expected", func() bool {
		return testutil.CollectAndCompare(collector, strings.NewReader(want),
			"millrace_cluster_has_leader", "millrace_cluster_node_lag_entries", "millrace_cluster_node_up") == nil
	})
	WantEqual(t, len(Must(testutil.CollectAndLint(collector))), 0)

	// A node that hears the leader's reports but gets none of its entries lags.
	r.start(dead)
	leader = r.settle()
	slow := r.others(leader)[0]
	r.network.set(leader, slow, weather{loss: 100})
	r.publish(leader, "one")
	Eventually(t, "the dashboard shows the lag", func() bool {
		shown := map[string]admin.Node{}
		for _, n := range (admin.Options{Cluster: r.node(leader).Dashboard}).Cluster().Nodes {
			shown[n.ID] = n
		}
		return shown[leader].Role == admin.Leader && shown[leader].Self && shown[slow].Lag > 0
	})
}
