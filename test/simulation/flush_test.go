package simulation

import (
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace/internal/vfs/faultfs"
)

var (
	numbers  = regexp.MustCompile(`[0-9a-f]{16}|\d+|-backup\d+-\d+`)
	plumbing = regexp.MustCompile(`/internal/vfs[./]|/test/simulation\.|/store\.\(\*guard\)\.(change|syncDir)|errgroup|^runtime\.`)
)

// site names a flush by the function that asks for it and the kind of file.
func site(op faultfs.Op) string {
	callers := make([]uintptr, 32)
	frames := runtime.CallersFrames(callers[:runtime.Callers(1, callers)])
	frame, more := frames.Next()
	for more && plumbing.MatchString(frame.Function) {
		frame, more = frames.Next()
	}
	function := strings.NewReplacer("(*", "", ")", "").Replace(path.Base(frame.Function))
	function, _, _ = strings.Cut(function, ".func")
	_, file, _ := strings.Cut(filepath.ToSlash(op.Name), "/simulated")
	return function + " " + numbers.ReplaceAllString(file, "")
}

// soonAfterSkips stops the machine a few operations after a skipped flush, since some
// matter only until the next one.
func soonAfterSkips(s *simulation) {
	for life := range 3 {
		var f fault
		if !s.oneIn(3) {
			f = fault{mishap: halt, at: pick(s, 1, 2, 2, 3, 4, 8), skipped: pick(s, 1, 1, 1, 2, 3, 4)}
		}
		if life == 1 {
			s.liveBy((*simulation).backup, f, 1)
		} else {
			s.live(f, 12)
		}
	}
}

// testedAlone lists the flushes in making a new store, which the engine's own cover, one
// that matters only in a race, and one that matters only if older files are put back. The
// tests of packages store, vfs and recovery fail without them.
var testedAlone = []string{
	"store.disk.adopt /broker/state", "store.createNumberFile /broker/state.seq.tmp", "store.createNumberFile /broker",
	"store.guard.orderManifest /broker/state", "journal.Journal.Record /broker/journal.seq",
}

// seldom lists the flushes whose loss takes hundreds of crashes to show.
var seldom = []string{"datadir.Claim /broker", "datadir.Target.fill /broker", "store.recordNumber /broker/state.seq"}

// TestEveryFlushIsNeeded makes the disk ignore one flush of the code at a time, and
// expects the simulation to notice.
func TestEveryFlushIsNeeded(t *testing.T) {
	var mu sync.Mutex
	sites := map[string]bool{}
	if _, err := simulate(t.Context(), 1, 8, plan{script: soonAfterSkips, patience: patience, skips: func(op faultfs.Op) bool {
		mu.Lock()
		defer mu.Unlock()
		sites[site(op)] = true
		return false
	}}); err != nil {
		t.Fatal(err)
	}
	seeds := 300 // each search ends at its first failure
	if *thorough {
		seeds = 10_000
	}
	for _, skipped := range slices.Sorted(maps.Keys(sites)) {
		if slices.Contains(testedAlone, skipped) || slices.Contains(seldom, skipped) && !*thorough {
			continue
		}
		p := plan{script: soonAfterSkips, patience: time.Second, skips: func(op faultfs.Op) bool { return site(op) == skipped }}
		total, err := simulate(t.Context(), 1, seeds, p)
		if err == nil {
			t.Errorf("%d crashes did not miss the flush of %q", total.crashes(), skipped)
			continue
		}
		lines := strings.Split(err.Error(), "\n")
		t.Logf("without %q, within %d crashes: %.160s", skipped, total.crashes(), lines[len(lines)-1])
	}
}
