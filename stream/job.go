package stream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/stream/internal/state"
)

// Config configures a job. A zero field means the default stated.
type Config struct {
	From      millrace.Start // where to begin in a topic that is new to the job; default Oldest
	BatchSize int            // the most records in a transaction; default 8,192; a job never waits to fill one; its memory is in proportion

	DeadLetter millrace.Destination // for what is set aside; default the queue "<job>.dead"
	Late       millrace.Destination // for late records; default DeadLetter

	// Idle is how long a partition with nothing to read holds windows open. The default
	// is 10 seconds, counted afresh each time the job starts.
	Idle time.Duration

	// WallClock makes event time follow the wall clock, Idle behind it, while every
	// partition is idle. It suits records that are published as they happen.
	WallClock bool

	// MaxAhead is how much later than it was appended a record on its way to a timed step
	// may be dated. One beyond that is set aside. The default is a minute.
	MaxAhead time.Duration

	Logger *slog.Logger // told of full destinations, gaps and damage; default slog.Default()
}

// Job is a pipeline and its progress. Describe it from one goroutine, before it runs.
// A mistake in the description is [millrace.ErrInvalid] from the method that runs it.
//
// Its offsets are those of the consumer group that has its name, which it joins once for
// each partition. The state of its timed steps (windows, sessions, joins and Distinct) is
// in the table "<job>.state". It declares both.
//
// Between runs, timed steps may change their order and their grace, and all other steps
// may change freely. A timed step with a Name may also be added, or removed with its
// state, and one that has none may be given one. Any other change to them is
// [millrace.ErrConflict] until [Job.Reset]. Two that are alike in all but their functions
// must have names.
type Job struct {
	broker  *millrace.Broker
	name    string
	config  Config
	mistake error // the first in the description

	sources []*source
	steps   []*step // the timed ones, each after those that feed it
	tables  []cache
	ends    int

	running atomic.Bool
	batch   batch
}

// NewJob returns a job with no steps. It stores nothing yet.
func NewJob(broker *millrace.Broker, name string, config Config) *Job {
	j := &Job{broker: broker, name: name, config: config}
	c := &j.config
	j.require(broker != nil, "the broker is nil")
	j.require(c.BatchSize >= 0 && c.Idle >= 0 && c.MaxAhead >= 0, "BatchSize, Idle and MaxAhead cannot be negative")
	c.BatchSize = min(cmp.Or(c.BatchSize, 8192), 1<<20)
	c.Idle = cmp.Or(c.Idle, 10*time.Second)
	c.MaxAhead = cmp.Or(c.MaxAhead, time.Minute)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	return j
}

func (j *Job) require(ok bool, otherwise string) {
	if !ok && j.mistake == nil {
		j.mistake = fmt.Errorf("%w: %s", millrace.ErrInvalid, otherwise)
	}
}

// Run processes records until ctx ends, and then returns nil. It returns
// [millrace.ErrClosed] if the broker closes first, and [millrace.ErrConflict] if a job
// of the same name is running. After any return the job can be run again, and goes on
// from its last batch.
func (j *Job) Run(ctx context.Context) error {
	err := j.with(ctx, func(r *runner) error { return r.follow(ctx) })
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		return nil
	}
	return err
}

// CatchUp is Run that returns once it has processed all that its topics held when it
// began, or with ctx's error.
func (j *Job) CatchUp(ctx context.Context) error {
	return j.with(ctx, func(r *runner) error { return r.catchUp(ctx) })
}

// Seal is CatchUp that then declares the input complete up to a time. Windows that end
// by then close without waiting for their grace, and records for them are late from
// then on. A time more than [Config.MaxAhead] from now is [millrace.ErrInvalid].
func (j *Job) Seal(ctx context.Context, until time.Time) error {
	return j.with(ctx, func(r *runner) error {
		if !usable(until) {
			return fmt.Errorf("%w: cannot seal until %v, which is %s", millrace.ErrInvalid, until, unusable)
		} else if ahead := time.Until(until); ahead > j.config.MaxAhead {
			return fmt.Errorf("%w: cannot seal until %v, which is %v ahead: every record until then would be late", millrace.ErrInvalid, until, ahead.Round(time.Second))
		}
		if err := r.catchUp(ctx); err != nil {
			return err
		}
		return r.seal(ctx, until.UnixNano())
	})
}

// Reset makes the job start again from a place in its topics. In one transaction it
// forgets its timed steps and clocks, and empties each [Table] that it writes. What
// it has published stays, and is published again. The job must not be running.
func (j *Job) Reset(ctx context.Context, from millrace.Start) error {
	return j.with(ctx, func(r *runner) error {
		return j.broker.Update(ctx, func(tx *millrace.Tx) error {
			err := errors.Join(tx.Clear(j.batch.Table), tx.Seek(r.input.group, from))
			for _, t := range j.tables {
				err = errors.Join(err, t.reset(tx))
			}
			return err
		})
	})
}

// with calls work as the job's only runner.
func (j *Job) with(ctx context.Context, work func(*runner) error) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("job %q: %w", j.name, err)
		}
	}()
	if !j.running.CompareAndSwap(false, true) {
		return errRunning
	}
	defer j.running.Store(false)
	if j.mistake != nil {
		return j.mistake
	} else if j.ends == 0 {
		return fmt.Errorf("%w: no stream leads to a destination or a table", millrace.ErrInvalid)
	} else if err := checkTwins(j.steps); err != nil {
		return err
	}
	r, err := j.start()
	if err != nil {
		return err
	}
	defer r.stop()
	if err := r.input.open(ctx); err != nil {
		return err
	}
	return work(r)
}

// start declares what the job needs.
func (j *Job) start() (*runner, error) {
	var topics []string
	for _, s := range j.sources {
		topics = append(topics, s.topic.Name())
	}
	// Declaring would change the topics of a job that is running.
	if group, err := j.broker.Group(j.name); err == nil {
		if err := wantNoMembers(group); err != nil {
			return nil, err
		}
	}
	group, err := j.broker.DeclareGroup(j.name, millrace.GroupConfig{Topics: topics, From: j.config.From})
	if err != nil {
		return nil, err
	}
	table, err := j.broker.DeclareTable(j.name + ".state")
	if err != nil {
		return nil, err
	}
	dead := j.config.DeadLetter
	if isNil(dead) {
		if dead, err = group.Dead(); err != nil {
			return nil, err
		}
	}
	j.batch = batch{Batch: state.Batch{Table: table}, dead: dead, late: j.config.Late}
	if isNil(j.batch.late) {
		j.batch.late = dead
	}
	return newRunner(j, group), nil
}

func wantNoMembers(group *millrace.ConsumerGroup) error {
	info, err := group.Info()
	if err == nil && info.Members > 0 {
		return errRunning
	}
	return err
}
