package simulation

// This file joins those of test/simulation, in the build that TestSimulation makes.

import (
	"context"
	"errors"
	"flag"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/contrib/offsite"
	"github.com/millrace/millrace/contrib/offsite/internal/faultbucket"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

var wipes = flag.Int("wipes", 0, "how many disks to lose")

const wipesPerSeed = 20

var counted struct{ wipes, syncs, snapshots, failures, deletes atomic.Int64 }

func TestWipes(t *testing.T) {
	first := max(*seed, 1)
	total, err := simulate(t.Context(), first, (*wipes+wipesPerSeed-1)/wipesPerSeed, plan{script: loseDisks, patience: patience})
	if err != nil {
		t.Fatal(err)
	}
	c := &counted
	t.Logf("%d wipes from seed %d, with %d calls of Sync, %d snapshots, %d objects deleted and %d failed attempts; %v",
		c.wipes.Load(), first, c.syncs.Load(), c.snapshots.Load(), c.deletes.Load(), c.failures.Load(), total)
}

// shipping is one seed's bucket, through the lives of many processes.
type shipping struct {
	*simulation
	store faultbucket.Store

	// The states that a restore may give: all since the shipper's last Sync, or none before its first.
	states []*model
	unseen [queues]int

	// Of the life under way.
	shipper *offsite.Shipper
	ended   chan error
}

// forgetAllBut is called in place of the simulation's own forgetting, when a change is on the disk.
func (s *simulation) forgetAllBut(next *model) {
	s.forgotten = append(s.forgotten, s.history[:len(s.history)-1]...)
	s.history = []*model{next}
}

func loseDisks(s *simulation) {
	o := &shipping{simulation: s}
	for lost := 0; lost < wipesPerSeed; {
		o.live()
		if len(o.states) > 0 && !s.oneIn(4) {
			o.wipe()
			lost++
		}
	}
}

// live runs a process that ships, until it is killed or closed. Its disk may fail too.
func (o *shipping) live() {
	var f fault
	if o.oneIn(4) {
		f = o.chooseFault()
	}
	var dead atomic.Bool
	left := 1 + o.IntN(30)
	o.shipper, o.forgotten = nil, nil
	o.liveBy(func(s *simulation) error {
		if o.shipper == nil {
			o.start(&dead)
		}
		if left--; left == 0 && !s.oneIn(8) {
			dead.Store(true) // the network goes a moment before the process
		} else if s.oneIn(8) {
			return o.syncShipper()
		}
		return s.step()
	}, f, left)
	if dead.Store(true); o.shipper == nil {
		return
	}
	err := <-o.ended
	o.require(!errors.Is(err, millrace.ErrConflict), "the bucket's only writer was refused: %v", err)
	status := o.shipper.Status()
	counted.snapshots.Add(status.Snapshots)
	counted.failures.Add(status.Failures)
	if len(o.states) > 0 {
		o.states = slices.Concat(o.states, o.forgotten, o.history)
	}
	for q, n := range o.doubts.unseen {
		o.unseen[q] = max(o.unseen[q], n)
	}
}

// start ships to a bucket that fails, loses answers, is slow, and has outages.
func (o *shipping) start(dead *atomic.Bool) {
	flakiness := pick(o.simulation, 0, 0.02, 0.2)
	var outage atomic.Int64
	bucket := o.store.Open(func(_ context.Context, r faultbucket.Request) error {
		chance := rand.Float64() / flakiness
		switch changes := r.Kind == faultbucket.Put || r.Kind == faultbucket.Delete; {
		case dead.Load():
			return faultbucket.ErrDown
		case !changes && chance < 0.1, changes && (outage.Add(-1) >= 0 || chance < 0.3):
			return faultbucket.ErrDown
		case changes && chance < 0.6:
			return faultbucket.ErrAnswerLost
		case chance < 0.65:
			outage.Store(5)
		case chance < 1:
			time.Sleep(rand.N(3 * time.Millisecond))
		case r.Kind == faultbucket.Delete:
			counted.deletes.Add(1)
		}
		return nil
	})
	o.shipper = offsite.New(o.Broker, bucket, offsite.Options{
		Every: pick(o.simulation, time.Microsecond, time.Millisecond, time.Hour), Keep: pick(o.simulation, time.Millisecond, time.Hour), Logger: kit.Quiet,
	})
	o.shipper.Shrink(pick(o.simulation, 2<<10, 1<<20, 1<<20), pick[int64](o.simulation, 2, 8, 100))
	o.shipper.SetGrace(20 * time.Millisecond)
	o.ended = make(chan error, 1)
	go func() { o.ended <- o.shipper.Run(o.ctx) }()
}

func (o *shipping) syncShipper() error {
	o.tracef("sync the shipper")
	ctx, cancel := context.WithCancel(o.ctx)
	defer cancel()
	faulted := o.faulted
	go func() { // a snapshot cannot be read from a disk that fails for good
		for ctx.Err() == nil && !faulted.Load() {
			time.Sleep(5 * time.Millisecond)
		}
		cancel()
	}()
	if err := o.shipper.Sync(ctx); err != nil {
		o.require(o.faulted.Load(), "Sync: %v", err)
		return o.halt()
	}
	counted.syncs.Add(1)
	err := o.did(nil, millrace.Synced, func(*model) {})
	o.states, o.forgotten, o.unseen = []*model{o.model()}, nil, [queues]int{}
	return err
}

// wipe replaces the disk with an empty one, and restores the broker there. The next life
// requires that it is in one of the states.
func (o *shipping) wipe() {
	o.checkScrubbed() // Scrub cleans this disk, and not what the bucket restores
	o.tracef("wipe and restore, to one of %d states", len(o.states))
	o.disk = faultfs.New(o.Uint64())
	o.disk.SetFragile(func(string) bool { return false })
	h := o.host
	h.FS = o.disk
	defer host.Mount(o.dir, h)()
	err := offsite.Restore(o.ctx, o.store.Open(nil), o.dir, time.Time{}, nil)
	o.require(err == nil, "Restore: %v", err)
	o.disk = o.disk.DropUnsynced()
	o.verify()
	o.history, o.written, o.backups, o.doubts = slices.Clone(o.states), 0, nil, doubts{unseen: o.unseen}
	counted.wipes.Add(1)
}
