package cluster_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/contrib/cluster"
	. "github.com/millrace/millrace/internal/kit"
)

func TestAWipedFounderFoundsNoSecondCluster(t *testing.T) {
	t.Parallel()
	for name, remedy := range map[string]func(*rig, *cluster.Config){
		"Join": func(_ *rig, cfg *cluster.Config) { cfg.Join = true },
		"Peers": func(r *rig, cfg *cluster.Config) {
			cfg.Peers = map[string]string{"a": r.address("a"), "b": r.address("b")}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r, ctx := newRig(t, "a"), t.Context()
			wantRemedy := func(err error) {
				t.Helper()
				WantErr(t, err, millrace.ErrConflict)
				WantEqual(t, strings.Contains(fmt.Sprint(err), "with the other nodes in Peers, or with Join"), true)
			}
			alone := r.config("a", new(disk))
			r.start("a", "b", "c")
			r.publish("a", "first")
			wantRemedy(r.node("a").Add(ctx, "b", r.address("b")))

			Check(r.take("a").Close())
			r.adjust = func(cfg *cluster.Config, _ *cluster.Seams) { remedy(r, cfg) }
			r.start("a")
			Check(r.node("a").Add(ctx, "b", r.address("b")))
			Check(r.node("a").Add(ctx, "c", r.address("c")))
			r.wantEverywhere("first")

			// The old setting cannot come back.
			Check(r.take("a").Close())
			_, err := cluster.Start(alone)
			wantRemedy(err)

			// Wiped, and with nobody to call it, the founder confirms nothing.
			r.kill("b", "c")
			Check(os.RemoveAll(r.dir("a")))
			r.start("a")
			WantErr(t, r.node("a").Topic("log").Publish(ctx, Messages("refused")...), cluster.ErrNoQuorum)
			WantEqual(t, r.node("a").Status().Term, 0)
			r.start("b", "c")
			r.wantEverywhere("first")
		})
	}
}

func TestPeersMayNameANodeAloneOnceTheOthersAreRemoved(t *testing.T) {
	t.Parallel()
	r := three(t)
	r.publish("a", "first")
	Check(r.node("a").Remove(t.Context(), "c"))
	r.kill("c")
	Check(r.take("a").Close())
	alone := r.config("a", new(disk))
	alone.Peers = map[string]string{"a": r.address("a")}
	_, err := cluster.Start(alone)
	WantErr(t, err, millrace.ErrConflict)

	// Once it is the only member, it may.
	r.start("a")
	Eventually(t, "b is removed", func() bool {
		return r.node("a").Remove(t.Context(), "b") == nil || len(r.node("a").Status().Nodes) == 1
	})
	r.kill("b")
	r.publish("a", "second")
	Check(r.take("a").Close())
	r.peers = alone.Peers
	r.start("a")
	r.wantEverywhere("first", "second")
}
