package stream

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/millrace/millrace"
)

// runner drives a job. It moves the watermark before each record, and emits all that this
// brings due before it takes the record. So the order of the output does not depend on
// where batches end, and what one step emits reaches later steps before they act on the
// same time.
type runner struct {
	*Job
	input   *input
	catalog catalog
	loaded  bool // memory agrees with the state table
	idle    bool // every partition is
	limit   int  // of a batch; it halves after a failure and doubles after a success
}

// The bounds of the wait for a full destination, and how long until it is logged.
const (
	minPause  = time.Millisecond
	maxPause  = time.Second
	longPause = 10 * time.Second
)

func newRunner(j *Job, group *millrace.ConsumerGroup) *runner {
	r := &runner{Job: j, limit: j.config.BatchSize}
	r.input = &input{group: group, sources: j.sources, size: j.config.BatchSize, log: j.config.Logger.With("job", j.name)}
	r.resetSteps()
	return r
}

func (r *runner) resetSteps() {
	for _, s := range r.steps {
		s.Due, s.DueStored = never, never
		s.reset()
	}
}

func (r *runner) stop() {
	r.input.close()
	r.finish(false)
	r.resetSteps()
	r.batch = batch{}
}

func (r *runner) follow(ctx context.Context) error {
	for {
		if err := r.settle(ctx); err != nil {
			return err
		}
		if err := r.takeBatch(ctx, r.patience()); err != nil {
			return err
		}
	}
}

func (r *runner) catchUp(ctx context.Context) error {
	ends := map[string][]millrace.PartitionInfo{}
	for _, s := range r.sources {
		info, err := s.topic.Info()
		if err != nil {
			return err
		}
		ends[s.topic.Name()] = info.Partitions
	}
	for {
		if err := r.settle(ctx); err != nil {
			return err
		}
		info, err := r.input.group.Info()
		if err != nil || !slices.ContainsFunc(info.Partitions, func(p millrace.GroupPartition) bool {
			return p.Lag > 0 && p.Partition < len(ends[p.Topic]) && p.Committed < ends[p.Topic][p.Partition].Next
		}) {
			return err
		}
		if err := r.takeBatch(ctx, fetchTime); err != nil {
			return err
		}
	}
}

func (r *runner) seal(ctx context.Context, until int64) error {
	if err := r.transact(ctx, func() error {
		for _, s := range r.steps {
			s.cutoff = max(s.cutoff, until)
		}
		return nil
	}); err != nil {
		return err
	}
	return r.settle(ctx)
}

// settle returns once the job has nothing to do but take input.
func (r *runner) settle(ctx context.Context) error {
	for !r.loaded || len(r.catalog.Removed) > 0 || nextToFire(r.steps) != nil ||
		slices.ContainsFunc(r.steps, func(s *step) bool { return s.needsUpkeep(s.cutoff) }) {
		if err := r.transact(ctx, func() error {
			if err := r.upkeep(); err != nil {
				return err
			}
			return r.fire()
		}); err != nil {
			return err
		}
	}
	return nil
}

// upkeep does the work that emits nothing, until the batch is full. No state expires
// while a step has output due, since that may still need it.
func (r *runner) upkeep() error {
	firing := nextToFire(r.steps) != nil
	for _, s := range r.steps {
		expired := s.cutoff
		if firing {
			expired = never
		}
		if !r.batch.Full() && s.needsUpkeep(expired) {
			if err := s.upkeep(expired); err != nil {
				return err
			}
		}
	}
	return r.catalog.deleteRemoved(&r.batch)
}

// fire emits what the watermark has passed, until the batch is full.
func (r *runner) fire() error {
	r.batch.record = nil
	for s := nextToFire(r.steps); s != nil && !r.batch.Full(); s = nextToFire(r.steps) {
		if err := s.fire(); err != nil {
			return err
		}
	}
	return nil
}

// takeBatch waits up to patience for records, or without end if that is zero. It
// processes some, and moves the watermark.
func (r *runner) takeBatch(ctx context.Context, patience time.Duration) error {
	var taken int
	err := r.input.fill(ctx, patience)
	if err == nil {
		err = r.transact(ctx, func() (err error) {
			if taken, err = r.process(); err != nil {
				return err
			}
			return r.input.commit(r.batch.Tx, taken)
		})
	}
	if errors.Is(err, millrace.ErrStale) { // a seek, or new partitions
		r.input.close()
		r.loaded, r.idle = false, false
		return r.input.open(ctx)
	} else if err == nil {
		r.input.release(taken)
	}
	return err
}

// process passes the records that are held through the steps, until the batch is full.
func (r *runner) process() (taken int, err error) {
	// Every partition with records left is at least as far as the next record, which is
	// the earliest of their heads. Only those that are drained can be further behind.
	b, drained := &r.batch, r.slowestClock((*partition).drained)
	r.idle = false
	for i, e := range r.input.held {
		p, at := e.from, &e.stamps[e.index]
		if p.source.timed {
			r.advance(min(at.progress(), drained))
		}
		if err := r.fire(); err != nil || b.Full() {
			return i, err
		}
		if p.source.timed {
			if p.observe(at, b.now); e.last {
				drained = min(drained, p.time)
			}
		}
		b.takeRecord(e.record(), p.time, at.bound)
		if err := e.take(e.index); err != nil {
			return i, err
		}
	}
	var watermark int64
	watermark, r.idle = r.watermark()
	r.advance(watermark)
	if err := r.fire(); err != nil {
		return 0, err
	}
	return len(r.input.held), r.upkeep()
}

// transact commits work. After a failure it tries less, which gets as far as the
// record at fault and fits a batch to the room there is. If even the least finds a
// destination full, it waits.
func (r *runner) transact(ctx context.Context, work func() error) error {
	for pause, waited := minPause, time.Duration(0); ; {
		err := r.broker.Update(ctx, func(tx *millrace.Tx) error { return r.attempt(tx, work) })
		if r.finish(err == nil); err == nil {
			r.limit = min(2*r.limit, r.config.BatchSize)
			return nil
		}
		r.loaded = false
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case r.broker.Err() != nil, errors.Is(err, millrace.ErrStale), errors.Is(err, millrace.ErrOutcomeUnknown):
			return err
		case r.limit > 1:
			r.limit = max(min(r.limit, r.batch.Work)/2, 1)
			continue
		case !errors.Is(err, millrace.ErrFull):
			return r.batch.latest.explain(err)
		}
		if waited < longPause && waited+pause >= longPause {
			r.input.log.Warn("millrace: a job is waiting for room", "cause", err)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		case <-r.broker.Done():
		}
		pause, waited = min(2*pause, maxPause), waited+pause
	}
}

func (r *runner) attempt(tx *millrace.Tx, work func() error) (err error) {
	defer recoverInto(&err)
	b := &r.batch
	b.begin(tx, r.limit)
	if !r.loaded {
		if err := errors.Join(r.catalog.load(b, r.steps, r.input.log), r.loadClocks()); err != nil {
			return err
		}
		r.loaded, b.Bytes = true, 0 // the least batch must still have room for a record
	}
	if err := work(); err != nil {
		return err
	}
	for _, s := range r.steps {
		if err := s.flush(); err != nil {
			return err
		}
	}
	for _, t := range r.tables {
		if err := t.flush(); err != nil {
			return err
		}
	}
	if err := errors.Join(r.saveClocks(), r.catalog.saveProgress(b, r.steps)); err != nil {
		return err
	}
	return b.publish()
}

// recoverInto, deferred, turns a panic in one of the program's functions into an error.
func recoverInto(err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("panic: %v\n\n%s", cause, debug.Stack())
	}
}

// finish drops what the steps have cached of a batch.
func (r *runner) finish(committed bool) {
	r.batch.end()
	for _, s := range r.steps {
		if s.finish(committed); committed {
			s.DueStored = s.Due
		} else {
			s.Due = s.DueStored
		}
	}
	for _, t := range r.tables {
		t.forget()
	}
}
