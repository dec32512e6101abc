package recovery

import (
	"errors"
	"flag"
	"fmt"
	"iter"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/millrace/millrace"
	. "github.com/millrace/millrace/internal/kit"
)

var (
	flips = flag.Int("flips", 2, "how many bytes of each file to flip, one at a time")
	seed  = flag.Uint64("seed", 1, "chooses the bytes to flip, and the cases to run")
	all   = flag.Bool("all", false, "run every case of the sweeps, and not a sample")
)

// sampler returns a function that says whether to run the next case of a sweep.
func sampler(oneIn int) func() bool {
	random := rand.New(rand.NewPCG(*seed, 0))
	return func() bool { return *all || random.IntN(oneIn) == 0 }
}

// damages yields the ways to harm one file, each with a description.
func damages(name, contents, older string) iter.Seq2[string, func(*machine)] {
	return func(yield func(string, func(*machine)) bool) {
		ways := map[string]func(*machine){"deleted": func(m *machine) { Check(m.Remove(m.path(name))) }}
		if older != "" && older != contents {
			ways["older"] = func(m *machine) { m.write(name, older) }
		}
		// Most of some files is zeros that nothing reads.
		var used []int
		for at := range len(contents) {
			if strings.Trim(contents[at:min(at+8, len(contents))], "\x00") != "" {
				used = append(used, at)
			}
		}
		random := rand.New(rand.NewPCG(*seed, uint64(len(name))))
		for i := 0; i < *flips && len(used) > 0; i++ {
			at, mask := used[random.IntN(len(used))], byte(1+random.IntN(255))
			ways[fmt.Sprint("flipped at ", at)] = func(m *machine) { Check(m.FlipBits(m.path(name), int64(at), mask)) }
			if i%6 == 0 {
				ways[fmt.Sprint("cut at ", at)] = func(m *machine) { m.write(name, contents[:at]) }
				ways["emptied"] = func(m *machine) { m.write(name, "") }
			}
		}
		for _, how := range slices.Sorted(maps.Keys(ways)) {
			if !yield(how, ways[how]) {
				return
			}
		}
	}
}

// without returns the lines of a that b does not match, one for one.
func without(a, b []string) (rest []string) {
	left := map[string]int{}
	for _, line := range b {
		left[line]++
	}
	for _, line := range a {
		if left[line]--; left[line] < 0 {
			rest = append(rest, line)
		}
	}
	return rest
}

// consumeAt opens dir, and takes all that it holds.
func (m *machine) consumeAt(dir string) (lines []string, err error) {
	b, err := open(dir)
	if err != nil {
		return nil, err
	}
	lines, err = consume(b, m.clock)
	return lines, errors.Join(err, b.Close())
}

func TestDamageToAnyFileIsHarmlessOrReported(t *testing.T) {
	for _, killed := range []bool{false, true} {
		t.Run(fmt.Sprint("killed=", killed), func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			m.run(beginning)
			older := m.files()
			if end := func(b *millrace.Broker) { ending(b, m.clock) }; killed {
				m.runAndKill(t, end)
			} else {
				m.run(end)
			}
			whole, files := m.Clone(), m.files()
			want, chosen := Must(m.consumeAt(m.dir)), sampler(3)
			for _, name := range slices.Sorted(maps.Keys(files)) {
				for how, damage := range damages(name, files[name], older[name]) {
					if how != "older" && !chosen() {
						continue
					}
					t.Run(name+" "+how, func(t *testing.T) {
						m.boot(t, whole.Clone())
						damage(m)
						checkDamaged(t, m, files, want)
					})
				}
			}
		})
	}
}

func checkDamaged(t *testing.T, m *machine, whole map[string]string, want []string) {
	before := m.files()
	verified, verifyErr := millrace.Verify(t.Context(), m.dir, nil)
	if errors.Is(verifyErr, millrace.ErrConflict) && before["FORMAT"] != "millrace format 2\n" {
		return // the damage made it a later format, which is refused as such
	}
	if verifyErr != nil {
		WantErr(t, verifyErr, millrace.ErrCorrupt)
	}
	report := m.repair(t)
	if !maps.Equal(before, m.files()) {
		t.Fatal("Verify or Repair changed the directory")
	}
	WantEqual(t, len(report.Problems) > 0, len(verified.Problems) > 0)
	checkRepaired(t, report, Must(m.consumeAt(m.copyDir)), want)

	got, err := m.consumeAt(m.dir)
	if wrong := without(got, want); len(wrong) > 0 {
		t.Errorf("Open gives wrong data: %q", wrong)
	}
	if missing := without(want, got); len(missing) > 0 && err == nil {
		t.Errorf("Open silently loses %q", missing)
	}
	if err != nil && (verifyErr == nil || !strings.Contains(err.Error(), "damaged")) {
		t.Errorf("Verify says %v, and the broker says %v", verifyErr, err)
	}
	after := m.files()
	for name, contents := range before {
		// Draining a queue deletes its files, but nothing drains a topic.
		if ofTopic := !strings.Contains(whole[name], "job-"); strings.HasPrefix(name, "segments/") && (got == nil || ofTopic) && after[name] != contents {
			t.Errorf("%s has been changed or deleted", name)
		}
	}
}

// checkRepaired holds a report to its word.
func checkRepaired(t *testing.T, report millrace.Report, got, want []string) {
	t.Helper()
	missing, extra := without(want, got), without(got, want)
	if lost, exact := report.Lost(); exact && (int64(len(missing)) != lost || len(extra) > 0) {
		t.Errorf("the report is %v, but the copy lacks %q and adds %q", report.Problems, missing, extra)
	}
	// Whatever else is lost, a topic's intact segment files are not.
	for _, codec := range codecs {
		if !slices.ContainsFunc(got, func(line string) bool { return strings.Contains(line, ": "+codec+"-0") }) &&
			!slices.ContainsFunc(report.Problems, func(p millrace.Problem) bool { return strings.HasPrefix(p.File, "segments") }) {
			t.Errorf("the copy has nothing of topic %s after %v", codec, report.Problems)
		}
	}
}
