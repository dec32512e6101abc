package offsite_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/millrace/millrace/internal/kit"
)

var (
	wipes = flag.Int("wipes", 40, "how many disks the simulation loses")
	seed  = flag.Uint64("seed", 1, "the simulation's first seed")
)

// TestSimulation puts a shipper under the root module's crash simulation, with its workloads
// and its model, and adds the loss of the disk to its crashes. That simulation is a package of
// tests, which nothing can import, so it is built together with testdata/simulation.
func TestSimulation(t *testing.T) {
	here := Must(os.Getwd())
	overlay := map[string]string{filepath.Join(here, "export.go"): filepath.Join(here, "export_test.go")}
	for _, path := range Must(filepath.Glob(filepath.Join(here, "../../test/simulation/*_test.go"))) {
		overlay[filepath.Join(here, "testdata/simulation", filepath.Base(path))] = path
	}

	// The simulation forgets the states that its disk is past, but the bucket may not be.
	life := filepath.Join(here, "testdata/simulation/life_test.go")
	source := string(Must(os.ReadFile(overlay[life])))
	for old, edited := range map[string]string{
		"type simulation struct {":   "type simulation struct { forgotten []*model",
		"s.history = []*model{next}": "s.forgetAllBut(next)",
	} {
		if strings.Count(source, old) != 1 {
			t.Fatalf("%s no longer has the line %q", overlay[life], old)
		}
		source = strings.Replace(source, old, edited, 1)
	}
	overlay[life] = filepath.Join(t.TempDir(), "life_test.go")
	Check(os.WriteFile(overlay[life], []byte(source), 0o600))
	config := filepath.Join(t.TempDir(), "overlay.json")
	Check(os.WriteFile(config, Must(json.Marshal(struct{ Replace map[string]string }{overlay})), 0o600))

	out, err := exec.CommandContext(t.Context(), "go", "test", "-overlay", config, "-vet=off", "-count=1", "-v", "-run=^TestWipes$",
		"-timeout="+flag.Lookup("test.timeout").Value.String(), "./testdata/simulation", fmt.Sprint("-wipes=", *wipes), fmt.Sprint("-seed=", *seed)).CombinedOutput()
	if t.Logf("%s", out); err != nil || !strings.Contains(string(out), "--- PASS: TestWipes") {
		t.Fatal("the simulation failed:", err)
	}
}
