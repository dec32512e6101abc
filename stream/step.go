package stream

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/millrace/millrace/stream/internal/state"
)

// operator is what a kind of timed step does with its state.
type operator interface {
	// fire emits some of what falls due at the step's due time, or else moves that on.
	fire() error

	// upkeep does work on the state that emits nothing, until there is none or the batch
	// is full. State that is complete before the time expired may go.
	upkeep(expired int64) error
	needsUpkeep(expired int64) bool

	flush() error          // writes what the batch has left in memory
	finish(committed bool) // drops that; if not committed, memory goes back to before the batch
	reset()                // drops all that is in memory, between runs
}

// step is a step that keeps state until event time has passed it: a window, a session,
// a join or a Distinct.
type step struct {
	operator
	stepSpec
	state.Scope // the catalog sets its Prefix
	batch       *batch
	sources     []*source
	upstream    []*step  // all that feed it, however indirectly
	ends        []string // the destinations and tables that it feeds

	grace  int64 // its own, plus that of the steps before it
	cutoff int64 // all before this is complete; it is stored, so that a longer grace reopens nothing
}

// stepSpec is how a timed step was described.
type stepSpec struct {
	name     string
	function string // that made it, such as "CountIn"
	shape    string // all that gives its rows their meaning
	ownGrace time.Duration
	deferred bool // it emits values as the watermark moves, and not only as records come
}

const defaultGrace = 5 * time.Second

// addStep adds a timed step that takes values from in. It returns the step, whose operator
// the caller sets, and the lineage of its results.
func addStep(in lineage, spec stepSpec) (*step, lineage) {
	j, grace := in.job, max(cmp.Or(spec.ownGrace, defaultGrace), 0)
	j.require(grace <= maxSpan-in.delay, "a Grace, with those of the steps before it, can be ten years at most")
	j.require(len(spec.name) <= 255 && utf8.ValidString(spec.name), "a step's Name must be UTF-8, of up to 255 bytes")
	j.require(spec.name == "" || !slices.ContainsFunc(j.steps, func(s *step) bool { return s.name == spec.name }),
		fmt.Sprintf("two steps have the Name %q", spec.name))
	for _, s := range in.sources {
		s.timed = true
	}
	s := &step{stepSpec: spec, Scope: state.Scope{Batch: &j.batch.Batch}, batch: &j.batch, sources: in.sources, upstream: in.steps, grace: int64(in.delay + grace)}
	j.steps = append(j.steps, s)
	return s, lineage{job: j, sources: in.sources, steps: append(slices.Clip(in.steps), s), delay: in.delay + grace}
}

func describeStep(name, shape string) string {
	if name == "" {
		return shape
	}
	return fmt.Sprintf("%q (%s)", name, shape)
}

// complete returns the time before which the current value is late. What another step
// emits as the watermark moves never is, since later steps wait for it.
func (s *step) complete() int64 {
	if s.batch.record == nil {
		return math.MinInt64
	}
	return max(s.cutoff, s.batch.clock-s.grace)
}

// setAsideIfLate reports whether the current value, of time t, has been set aside.
func (s *step) setAsideIfLate(t int64) bool {
	complete := s.complete()
	if t < complete {
		s.batch.setAside(ReasonLate, fmt.Sprintf("%s takes nothing from before %v", s.function, timeAt(complete)))
	}
	return t < complete
}

// nextToFire returns the step whose output is the first that the watermark has passed, or
// nil. Of two at the same watermark it is the earlier, which may feed the other.
func nextToFire(steps []*step) (next *step) {
	for _, s := range steps {
		if s.Due <= s.cutoff && (next == nil || s.Due+s.grace < next.Due+next.grace) {
			next = s
		}
	}
	return next
}
