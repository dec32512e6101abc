package stream

import (
	"bytes"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/stream/internal/state"
)

// catalog is the stored list of a job's timed steps, which says whose rows are whose.
type catalog struct {
	Format  int          `json:"format"`
	Steps   []storedStep `json:"steps"`
	Removed []int64      `json:"removed,omitempty"` // the IDs of steps whose rows are yet to be deleted

	removedUpTo string // the key at which that goes on
	progress    []byte // the progress row, as stored
}

type storedStep struct {
	ID     int64  `json:"id"`
	Name   string `json:"name,omitempty"`
	Shape  string `json:"shape"`
	Wiring string `json:"wiring"` // empty in format 1

	cutoff int64
}

const (
	stateFormat   = 2
	format1Prefix = "format 1, " // then the shapes; a step's ID is its place in that list
)

// wiring tells apart steps of one shape that have no Name.
func (s *step) wiring() string {
	var topics []string
	for _, from := range s.sources {
		topics = append(topics, from.topic.Name())
	}
	slices.Sort(topics)
	return fmt.Sprintf("%s from %q after %d steps to %q", s.function, topics, len(s.upstream), slices.Compact(slices.Sorted(slices.Values(s.ends))))
}

// checkTwins refuses steps whose state could change places unnoticed.
func checkTwins(steps []*step) error {
	for i, s := range steps {
		if s.name == "" && slices.ContainsFunc(steps[:i], func(o *step) bool { return o.name == "" && o.shape == s.shape && o.wiring() == s.wiring() }) {
			return fmt.Errorf("%w: two steps are both %s, %s, so their state cannot be told apart; give each a Name", millrace.ErrInvalid, s.shape, s.wiring())
		}
	}
	return nil
}

func parseCatalog(data []byte) (c catalog, err error) {
	if shapes, ok := strings.CutPrefix(string(data), format1Prefix); ok {
		for i, shape := range strings.Split(shapes, ", ") {
			c.Steps = append(c.Steps, storedStep{ID: int64(i), Shape: shape})
		}
	} else if data != nil && (json.Unmarshal(data, &c) != nil || c.Format < stateFormat) {
		return c, state.ErrMalformed
	} else if c.Format > stateFormat {
		return c, fmt.Errorf("%w: its state is in format %d, from a newer release", millrace.ErrConflict, c.Format)
	}
	return c, nil
}

// load gives each step its rows and its cutoff, and stores the list if that has changed.
func (c *catalog) load(b *batch, steps []*step, log *slog.Logger) error {
	data, err := b.Get(state.CatalogRow)
	if err != nil || data == nil && len(steps) == 0 {
		return err
	}
	if *c, err = parseCatalog(data); err != nil {
		return err
	} else if err := c.loadProgress(b); err != nil {
		return err
	}
	claims, err := c.match(steps)
	if err != nil {
		return err
	}
	c.adopt(steps, claims, log)
	return c.save(b, data)
}

func (c *catalog) loadProgress(b *batch) (err error) {
	if c.progress, err = b.Get(state.ProgressRow); err != nil {
		return err
	}
	numbers, err := state.ParseNumbers(c.progress)
	if err != nil || len(numbers) != 1+len(c.Steps) && len(numbers)+len(c.Steps) > 0 {
		return state.ErrMalformed
	}
	if b.Serial = 0; len(numbers) > 0 {
		b.Serial = numbers[0]
	}
	for i := range c.Steps {
		if c.Steps[i].cutoff = numbers[1+i]; !state.Plausible(numbers[1+i]) {
			return state.ErrMalformed
		}
	}
	return nil
}

// match returns the step that each stored one has become, or nil for one that was removed.
func (c *catalog) match(steps []*step) ([]*step, error) {
	claims, free := make([]*step, len(c.Steps)), slices.Clone(steps)
	// Each rule gives a stored step the free step that fits, if just one does.
	for _, fits := range []func(old storedStep, s *step) bool{
		func(old storedStep, s *step) bool { return old.Name != "" && old.Name == s.name },
		func(old storedStep, s *step) bool { return old.mayBe(s) && old.Wiring == s.wiring() && s.name == "" },
		func(old storedStep, s *step) bool { return old.mayBe(s) && old.Wiring == s.wiring() },
		func(old storedStep, s *step) bool { return old.mayBe(s) && c.byElimination(old, s, claims, free) },
	} {
		for i, old := range c.Steps {
			if fit := filter(free, func(s *step) bool { return claims[i] == nil && fits(old, s) }); len(fit) == 1 {
				claims[i], free = fit[0], filter(free, func(s *step) bool { return s != fit[0] })
			}
		}
	}
	const remedy = "use Reset, or another job name"
	for i, old := range c.Steps {
		if s := claims[i]; s == nil && old.Name == "" {
			return nil, fmt.Errorf("%w: its state has %.300s with no Name, and no one step is clearly that now; %s", millrace.ErrConflict, old.Shape, remedy)
		} else if s != nil && s.shape != old.Shape {
			return nil, fmt.Errorf("%w: its step %q was %.300s, and is now %s; rename the step, or %s", millrace.ErrConflict, s.name, old.Shape, s.shape, remedy)
		}
	}
	if i := slices.IndexFunc(free, func(s *step) bool { return s.name == "" }); i >= 0 && len(c.Steps) > 0 {
		return nil, fmt.Errorf("%w: its state does not have %s; give the new step a Name, or %s", millrace.ErrConflict, free[i].shape, remedy)
	}
	return claims, nil
}

// mayBe is true of a step with a Name too, so that one can be named without losing its state.
func (old storedStep) mayBe(s *step) bool { return old.Name == "" && old.Shape == s.shape }

// byElimination reports whether s is all that old can be, though their wiring differs.
// Format 1 stored no wiring, and took its steps in order.
func (c *catalog) byElimination(old storedStep, s *step, claims, free []*step) bool {
	unclaimed := 0
	for i, other := range c.Steps {
		if claims[i] == nil && other.mayBe(s) {
			unclaimed++
		}
	}
	candidates := filter(free, old.mayBe)
	if len(candidates) > unclaimed { // so some are new, and new steps have names
		candidates = filter(candidates, func(s *step) bool { return s.name == "" })
	}
	return len(candidates) == unclaimed && candidates[0] == s && (unclaimed == 1 || old.Wiring == "")
}

func filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(v T) bool { return !keep(v) })
}

// adopt makes the catalog list the job's steps, in their order.
func (c *catalog) adopt(steps, claims []*step, log *slog.Logger) {
	before, nextID := c.Steps, slices.Max(append([]int64{-1}, c.Removed...))+1
	for i, old := range before {
		if nextID = max(nextID, old.ID+1); claims[i] == nil {
			log.Warn("millrace: a job no longer has a step, and deletes its state", "step", old.Name)
			c.Removed = append(c.Removed, old.ID)
		}
	}
	c.Format, c.Steps = stateFormat, nil
	for _, s := range steps {
		id := nextID
		if i := slices.Index(claims, s); i >= 0 {
			id, s.cutoff = before[i].ID, before[i].cutoff
		} else {
			nextID, s.cutoff = nextID+1, never
		}
		s.Prefix, c.Steps = state.StepPrefix(id), append(c.Steps, storedStep{ID: id, Name: s.name, Shape: s.shape, Wiring: s.wiring()})
		// A new step must emit nothing for a time that a later one has closed.
		for _, earlier := range s.upstream {
			earlier.cutoff = max(earlier.cutoff, s.cutoff)
		}
	}
}

func (c *catalog) save(b *batch, stored []byte) error {
	data, err := json.Marshal(c)
	if err != nil || bytes.Equal(data, stored) {
		return err
	}
	return b.Put(state.CatalogRow, data)
}

// saveProgress stores the serial and the cutoffs, if they have changed.
func (c *catalog) saveProgress(b *batch, steps []*step) error {
	progress := state.AppendNumbers(nil, b.Serial)
	for _, s := range steps {
		progress = state.AppendNumbers(progress, s.cutoff)
	}
	if c.Format == 0 || bytes.Equal(progress, c.progress) {
		return nil
	}
	c.progress = progress
	return b.Put(state.ProgressRow, progress)
}

// deleteRemoved deletes the rows of removed steps, until the batch is full.
func (c *catalog) deleteRemoved(b *batch) error {
	for len(c.Removed) > 0 && !b.Full() {
		for row, err := range b.Tx.Scan(b.Table, millrace.Range{Prefix: state.StepPrefix(c.Removed[0]), From: c.removedUpTo}) {
			if err == nil {
				err = b.Delete(row.Key)
			}
			if c.removedUpTo, b.Work, b.Bytes = row.Key, b.Work+1, b.Bytes+len(row.Key)+len(row.Value); err != nil || b.Full() {
				return err
			}
		}
		c.Removed, c.removedUpTo = c.Removed[1:], ""
		if err := c.save(b, nil); err != nil {
			return err
		}
	}
	return nil
}
