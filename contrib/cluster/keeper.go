package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/contrib/cluster/internal/raftlog"
	"github.com/millrace/millrace/replica"
)

// keeper is the goroutine that owns the broker's directory. It opens a follower, promotes
// it when Raft has elected this node, and replaces it with another node's copy when it is
// damaged or too far behind. The node's lock guards these fields.
type keeper struct {
	wake    chan struct{}
	index   uint64      // of the last Raft entry that the follower has
	leading bool        // the broker is, or is becoming, the leader's
	hasLed  bool        // it was when Close began
	idle    bool        // it has stopped for Close
	offered *pb.Message // a snapshot that Raft will be given once the broker has reached it
	renewal *renewal    // that a Scrub waits for
	trouble error       // why there is no broker
}

var errCopying = errors.New("the node is taking a copy of the broker")

func (in *instance) runKeeper() {
	defer in.step(func() {
		if in.keeper.idle = true; in.leadership != nil {
			in.keeper.hasLed = true
			in.leadership.handOver()
		}
		in.broadcast()
	})
	ctx, cancel := context.WithCancel(in.ctx)
	defer cancel()
	in.group.Go(func() {
		_ = in.waitFor(ctx, func() bool { return in.leaving })
		cancel()
	})
	for ctx.Err() == nil {
		switch err := in.keep(ctx); {
		case errors.Is(err, raftlog.ErrDamaged):
			in.end(err)
		case err != nil && ctx.Err() == nil:
			in.update(func() { in.keeper.trouble = err })
			in.warn("millrace cannot run a cluster node's broker, and will try again", err)
			sleep(ctx, in.cfg.ElectionTimeout)
		}
	}
}

// keep takes the broker through one round: a copy if it needs one, following, and leading.
func (in *instance) keep(ctx context.Context) error {
	var offered *pb.Message
	if in.waitFor(ctx, func() bool {
		offered = in.keeper.offered
		return !in.restoring && (offered != nil || !in.blank())
	}) != nil {
		return nil
	}
	in.renew(ctx)
	if err := in.catchUp(ctx, offered); err != nil || offered != nil {
		return err
	}
	l, err := in.follow(ctx)
	if err == nil && l != nil {
		err = in.lead(l)
	}
	in.step(func() {
		if in.keeper.leading = false; l != nil && l == in.leadership && l.resigning {
			l.handOver()
		}
	})
	if errors.Is(err, millrace.ErrCorrupt) {
		in.update(func() { in.damage = err })
		in.warn("millrace found a cluster node's broker damaged, and will copy another node's", err)
		return nil
	}
	return err
}

// follow applies committed entries, until this node can lead or the follower must close.
func (in *instance) follow(ctx context.Context) (l *leadership, err error) {
	f, err := replica.Follow(in.dir.broker(), &in.cfg.Broker)
	if errors.Is(err, millrace.ErrInvalid) { // Start has checked the options, so it is the directory
		return nil, fmt.Errorf("%w: %w", millrace.ErrCorrupt, err)
	} else if err != nil {
		return nil, err
	}
	t, r := newTenure(ctx, f.Broker, nil), newReplayer(in.log, f)
	defer func() {
		in.vacate(t)
		err = errors.Join(err, f.Close())
	}()
	for ctx.Err() == nil {
		var applied uint64
		stop := true
		in.step(func() {
			k := &in.keeper
			applied, k.index, stop = in.applied, r.index, k.offered != nil || k.renewal != nil || in.damage != nil
			if r.index < applied {
				return
			}
			if k.trouble = nil; in.leadership.canOpen() {
				l, k.leading = in.leadership, true
			} else if in.tenure.Load() != t { // only now, so that a View never goes back in time
				in.tenure.Store(t)
				in.broadcast()
			}
		})
		if stop || l != nil {
			break
		} else if r.index < applied {
			if err := r.advance(ctx, applied); errors.Is(err, millrace.ErrConflict) {
				return nil, fmt.Errorf("%w: %w", millrace.ErrCorrupt, err)
			} else if err != nil {
				return nil, err
			}
			continue
		}
		select {
		case <-in.keeper.wake:
		case <-ctx.Done():
		case <-f.Done():
			return nil, nil // Close has the cause
		}
	}
	return l, nil
}

// canOpen reports whether a follower that has all the applied entries has all that the log
// will ever hold before this leader's next.
func (l *leadership) canOpen() bool { return l != nil && l.ready && l.pending == 0 && !l.stepsDown() }

// lead runs the leader's broker, until the term ends or the node steps down.
func (in *instance) lead(l *leadership) error {
	commit := l.commit
	if wrap := in.cfg.seams.commit; wrap != nil {
		commit = wrap(commit)
	}
	b, err := replica.Lead(in.dir.broker(), &in.cfg.Broker, commit)
	if err != nil {
		return err
	}
	// Opening has made an entry. Until that is committed, nobody else has anything to lose.
	if err := b.Sync(context.Background()); errors.Is(err, ErrNoQuorum) {
		_ = b.Close() // which fails with the same error
		return nil
	}
	t := newTenure(l.ctx, b, l)
	in.update(func() { in.tenure.Store(t) })
	_ = in.waitFor(l.ctx, func() bool { return l.stepsDown() || b.Err() != nil })

	t.end()
	grace, cancel := context.WithTimeout(l.ctx, in.cfg.patience())
	defer cancel()
	_ = in.waitFor(grace, func() bool { return t.functions == 0 || b.Err() != nil })
	if l.ctx.Err() != nil {
		replica.Abort(b, l.errDeposed())
	}
	in.vacate(t)
	err = b.Close()
	in.noteClosing(err)
	if errors.Is(err, ErrNoQuorum) {
		in.warn("millrace stopped leading a cluster", l.errDeposed())
		return nil
	}
	return err
}

// catchUp replaces the broker if it is damaged or has not reached an offered snapshot, and
// only then gives Raft that snapshot. So a node never acknowledges what it does not hold.
func (in *instance) catchUp(ctx context.Context, offered *pb.Message) error {
	var blank, damaged bool
	in.update(func() { blank, damaged = in.blank(), in.damage != nil })
	if offered == nil && !damaged {
		return nil
	}
	goal, err := basePosition(in.log)
	if offered != nil {
		err = json.Unmarshal(offered.GetSnapshot().GetData(), &goal)
	}
	if err == nil && blank { // what it has came from an offer that Raft did not take
		err = os.RemoveAll(in.dir.broker())
	}
	if err == nil && (damaged || in.storedSequence() < goal.Sequence) {
		in.update(func() { in.keeper.trouble = cmp.Or(in.keeper.trouble, errCopying) })
		err = in.copyBroker(ctx, goal.Sequence)
	}
	in.step(func() {
		if in.keeper.offered = nil; err != nil { // the leader repeats its offer
			return
		}
		if in.damage = nil; offered != nil {
			_ = in.raft.Step(offered) // it refuses no snapshot with an error
		}
	})
	return err
}

// storedSequence returns the last entry of the closed broker, or zero if that cannot be read.
func (in *instance) storedSequence() uint64 {
	sequence, _ := sequenceOf(in.dir.broker(), &in.cfg.Broker)
	return sequence
}

func sequenceOf(dir string, opts *millrace.Options) (uint64, error) {
	if !exists(dir) {
		return 0, nil
	}
	f, err := replica.Follow(dir, opts)
	if err != nil {
		return 0, err
	}
	_, sequence := replica.Sequence(f.Broker)
	return sequence, f.Close()
}
