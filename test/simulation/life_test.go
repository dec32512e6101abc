package simulation

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

// simulation is one seed's machine, through the lives of many processes.
type simulation struct {
	*rand.Rand
	plan
	seed     uint64
	ctx      context.Context
	dir      string
	host     host.Host
	disk     *faultfs.FS
	options  millrace.Options
	settings settings
	origin   time.Time
	now      time.Duration
	sent     []*sent
	trace    []string
	totals   totals
	lives    int
	leases   int
	opened   bool
	declared bool

	// The states since the last that was promised to survive power loss. A kill
	// spares those up to written. Any after that are of calls with no known outcome.
	history  []*model
	written  int
	backups  []backupCopy
	doubts   doubts
	scrubbed []*sent // that no file may hold any more

	follower *follower // nil unless the plan asks for one

	// Of the life under way.
	world
	held      []lease
	consumers [queues]*queueConsumer
	running   []func() // each ends a Consume call, once the process is dead
	mishap    mishap
	faulted   *atomic.Bool
}

// plan is what a test asks of each seed.
type plan struct {
	script   func(*simulation)
	patience time.Duration         // for the broker's background work to show
	skips    func(faultfs.Op) bool // flushes that the disk only pretends to do
	followed bool                  // a follower is to equal the broker
}

var mounts atomic.Int64

func newSimulation(ctx context.Context, seed uint64, p plan) *simulation {
	s := &simulation{Rand: rand.New(rand.NewPCG(seed, 1)), plan: p, seed: seed, ctx: ctx, disk: faultfs.New(seed), history: []*model{newModel()}}
	s.dir, s.origin = kit.Must(filepath.Abs(fmt.Sprint("/simulated", mounts.Add(1), "/broker"))), time.Now()
	s.host = host.Host{
		Clock:           host.NewClock(),
		CheckpointBytes: pick[int64](s, 16<<10, 48<<10, 256<<10),
		BlockBytes:      pick[int64](s, 256, 1<<10, 4<<10, 16<<10),
		SegmentBytes:    pick[int64](s, 1<<10, 4<<10, 32<<10),
	}
	// Pebble appends to its MANIFEST, and so trusts the disk with the sector's synced bytes.
	s.disk.SetFragile(func(name string) bool { return !strings.Contains(name, "MANIFEST") })
	s.settings.broker = pick(s, millrace.Synced, millrace.Written)
	s.settings.noFastPaths = s.oneIn(6)
	s.host.NoFastPaths = s.settings.noFastPaths
	s.settings.crowded = s.oneIn(12)
	mixed := s.oneIn(2)
	for p := range places {
		if s.settings.compression[p] = pick(s, millrace.NoCompression, millrace.NoCompression, millrace.Snappy); mixed {
			s.settings.durability[p] = pick(s, 0, millrace.Synced, millrace.Written)
		}
	}
	s.options = millrace.Options{Durability: s.settings.broker, MaxMemoryBytes: 1 << 20, Logger: slog.New(slog.DiscardHandler)}
	return s
}

func pick[T any](s *simulation, choices ...T) T { return choices[s.IntN(len(choices))] }

func (s *simulation) oneIn(n int) bool { return s.IntN(n) == 0 }

func (s *simulation) tracef(format string, args ...any) {
	s.trace = append(s.trace, fmt.Sprintf(format, args...))
}

// violation is a broken promise. It ends the seed by a panic.
type violation struct{ error }

func (s *simulation) require(holds bool, format string, args ...any) {
	if !holds {
		panic(violation{fmt.Errorf(format, args...)})
	}
}

// run follows the plan's script, and lives once more to check the last crash.
func (s *simulation) run() (err error) {
	defer func() {
		if v := recover(); v != nil {
			broken, ok := v.(violation)
			if !ok {
				panic(fmt.Sprintf("-seed %d panics:\n%s\n%v", s.seed, s.story(), v))
			}
			err = fmt.Errorf("%s\n%w", s.story(), broken.error)
		}
	}()
	if s.followed {
		s.follower = newFollower(s.seed, s.dir+"-follower")
		defer func() { err = errors.Join(err, s.follower.engine.Close()) }()
	}
	s.script(s)
	s.live(fault{}, 0)
	return nil
}

func (s *simulation) story() string {
	return strings.Join(s.trace[max(0, len(s.trace)-*traced):], "\n")
}

func (s *simulation) model() *model { return s.history[len(s.history)-1] }

// did notes a call that returned err, and what it promised if that is nil.
func (s *simulation) did(err error, level millrace.Durability, change func(*model)) error {
	if err != nil && !errors.Is(err, millrace.ErrOutcomeUnknown) {
		return err // it stored nothing
	}
	next := s.model().clone()
	change(next)
	next.runUntil(s.now)
	if s.history = append(s.history, next); err != nil {
		return err
	}
	if level == millrace.Synced {
		s.history = []*model{next}
	}
	s.written = len(s.history) - 1
	return nil
}

// didTogether notes the changes that several goroutines made at the same time, each
// in order. They are Written if err is nil, and otherwise of no known outcome.
func (s *simulation) didTogether(err error, sequences ...[]func(*model)) error {
	first := len(s.history) - 1
	for _, sequence := range sequences {
		for _, m := range s.history[first:] {
			for _, change := range sequence {
				m = m.clone()
				change(m)
				m.runUntil(s.now)
				s.history = append(s.history, m)
			}
		}
	}
	if err == nil {
		s.written = len(s.history) - 1
	}
	return err
}

// live runs one process from Open to its end.
func (s *simulation) live(f fault, steps int) { s.liveBy((*simulation).step, f, steps) }

func (s *simulation) liveBy(step func(*simulation) error, f fault, steps int) {
	s.mishap = ""
	s.disk.SetCapacity(faultfs.Unlimited)
	for _, c := range s.backups {
		s.checkBackup(c)
		s.totals.backups++
	}
	s.checkScrubbed()
	if s.opened && s.oneIn(8) {
		s.verify()
	}
	s.lives, s.backups, s.held, s.faulted = s.lives+1, nil, nil, new(atomic.Bool)
	s.tracef("life %d, with %+v", s.lives, f)
	s.disk.SetHook(f.hook(s.disk, s.faulted, s.skips))
	s.host.FS, s.mishap = s.disk, f.mishap
	h := s.host
	if s.follower != nil {
		h.Tap = s.follower.tap
	}
	defer host.Mount(s.dir, h)()
	b, err := millrace.Open(s.dir, &s.options)
	if err != nil {
		s.excuse(err)
		s.totals.inRecovery++
		s.crash()
		return
	}
	defer s.dismissHandlers()
	defer b.Close() // after a violation
	s.world, s.opened = world{Broker: b}, true
	err = s.recognise()
	recognised := err == nil
	if recognised {
		err = s.checkFollower()
	}
	for ; steps > 0 && err == nil; steps-- {
		if err = step(s); err != nil && b.Err() == nil && !endsLife(err) {
			s.excuse(err)
			err = nil
		}
	}
	if s.excuse(err); recognised && !errors.Is(err, errHalted) && s.oneIn(8) {
		s.close()
	} else {
		s.stop()
	}
	s.crash()
}

// errHalted is the result of a step that has stopped the machine.
var errHalted = errors.New("halted")

func (s *simulation) halt() error {
	s.disk.Halt()
	return errHalted
}

// endsLife reports whether err leaves the model unsure of the broker's state.
func endsLife(err error) bool {
	return errors.Is(err, errAdrift) || errors.Is(err, errHalted) || errors.Is(err, millrace.ErrOutcomeUnknown)
}

// excuse accepts an error only if it names a fault that has been injected.
func (s *simulation) excuse(err error) {
	if err == nil || err == errHalted { //nolint:errorlint // with no cause joined to it
		return
	}
	s.tracef("  error: %v", err)
	named := errors.Is(err, faultfs.ErrIO) || errors.Is(err, faultfs.ErrNoSpace)
	s.require(s.faulted.Load() && named && !errors.Is(err, millrace.ErrCorrupt), "no fault explains the error: %v", err)
}

// isLowOnDisk reports whether the broker may be holding messages back for want of disk space.
func (s *simulation) isLowOnDisk() bool {
	return (s.mishap == noSpace || s.mishap == diskFills) && s.faulted.Load()
}

// recognise finds the state that Open recovered among those that it was allowed to.
func (s *simulation) recognise() error {
	if !s.declared {
		err := s.declare(&s.settings)
		if err == nil {
			err = s.Sync(s.ctx)
		}
		s.declared = err == nil
		return err
	}
	if err := s.find(&s.settings); err != nil {
		return err
	}
	allowed := s.history[s.written:]
	m, back, err := s.match(&s.world, len(allowed), func(back int, v *view) *model {
		m := allowed[len(allowed)-1-back].clone()
		s.doubts.resolve(m, v)
		return s.restarted(m)
	})
	if err != nil {
		return err
	}
	if back > 0 {
		s.totals.rolledBack++
	}
	// Whatever a process has been shown after Open survives power loss.
	s.history, s.written, s.doubts = []*model{m}, 0, doubts{}
	return nil
}

// restarted changes m as a crash does, and returns it.
func (s *simulation) restarted(m *model) *model {
	m.dropLeases(false)
	m.runUntil(s.now)
	return m
}

// match returns the first of count states that the broker shows once its timers have
// caught up, and its index.
func (s *simulation) match(w *world, count int, state func(int, *view) *model) (*model, int, error) {
	for waited, pause := time.Duration(0), 100*time.Microsecond; ; waited, pause = waited+pause, 2*pause {
		v, err := s.look(w)
		if err != nil && !errors.Is(err, millrace.ErrGap) {
			return nil, 0, err
		}
		differences := []error{err}
		for i := 0; i < count && err == nil; i++ {
			m := state(i, v)
			difference := m.differ(v)
			if difference == nil {
				// A lost last Nack looks the same as one that survived, but for this.
				m.each(func(r ref, e *entry) { e.lingering = slices.Contains(v.lingering, r) })
				return m, i, nil
			}
			differences = append(differences, fmt.Errorf("%d changes back: %w", i, difference))
		}
		if s.isLowOnDisk() {
			return nil, 0, fmt.Errorf("timers may be waiting for room: %w", faultfs.ErrNoSpace) // the next life looks again
		}
		s.require(waited < s.patience, "the broker is in no state that it may be in:\n%w", errors.Join(differences...))
		time.Sleep(pause)
	}
}

// close ends the process in good order.
func (s *simulation) close() {
	s.tracef("close")
	s.totals.closes++
	err := s.Close()
	s.excuse(err)
	if err != nil {
		err = millrace.ErrOutcomeUnknown
	}
	_ = s.did(err, millrace.Synced, func(m *model) { m.dropLeases(true) })
}

// stop ends the process without warning. A goroutine cannot be killed, so the disk
// and its mappings go first, and a change that cannot be flushed makes the broker fail.
// Close then only lets go of it.
func (s *simulation) stop() {
	s.disk.Halt()
	if slices.ContainsFunc(s.consumers[:], func(c *queueConsumer) bool { return c != nil }) {
		s.totals.inHandlers++
	}
	_, err := s.DeclareQueue("last words", millrace.QueueConfig{MaxLength: int64(s.lives)})
	s.require(err != nil || s.Sync(s.ctx) != nil, "a dead disk confirmed a flush")
	s.require(errors.Is(s.Close(), millrace.ErrFailed), "Close hid a failure")
}
