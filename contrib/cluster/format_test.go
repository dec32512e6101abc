package cluster_test

import (
	"path/filepath"
	"testing"

	"github.com/millrace/millrace/contrib/cluster"
	. "github.com/millrace/millrace/internal/kit"
)

// The node lost its power with these messages in Raft's log alone.
func TestANodesDirectoryOfFormat2IsRead(t *testing.T) {
	t.Parallel()
	sent, single := Numbered("m", 20), filepath.Join(t.TempDir(), "single")
	dir := ZippedFixture(t, "testdata/format2.zip", func() string {
		r := three(t)
		r.publish("a", sent...)
		r.wantEverywhere(sent...)
		r.kill("a", "b", "c")
		return r.dir("a")
	})
	Check(cluster.Detach(t.Context(), dir, single))
	WantBodies(t, Must(bodies(t.Context(), Open(t, single, nil), "log")), sent...)
}
