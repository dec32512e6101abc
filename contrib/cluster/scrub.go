package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/contrib/cluster/internal/durable"
	"github.com/millrace/millrace/contrib/cluster/internal/link"
	"github.com/millrace/millrace/replica"
)

// Scrub is [millrace.Broker.Scrub] for the directories of all the members, Raft's log included.
// The broker's own Scrub reaches only the leader's broker.
//
// It works on any node, and publishing goes on meanwhile. Each follower in turn takes a new copy
// of the leader's broker, so it needs room for both. Every member must be running: Scrub returns
// an error that names one that is not. After any error, call it again.
func (n *Node) Scrub(ctx context.Context) error { return n.route(ctx, &request{kind: callScrub}) }

// scrub cleans the leader's broker, then each follower, and last the leader's log, which the
// followers have needed until then. It stores nothing of its progress, since it can be repeated.
func (l *leadership) scrub(ctx context.Context) error {
	in, err := l.in, errRetry
	in.borrow(func(t *tenure) {
		if t.leadership != l {
			return
		}
		work, cancel := untilEither(ctx, t.ctx)
		defer cancel()
		if err = in.scrubAll(work, t.broker); err != nil && ctx.Err() != nil {
			err = ctx.Err()
		} else if err != nil && !t.live() {
			err = errRetry
		}
	})
	return err
}

func (in *instance) scrubAll(ctx context.Context, b *millrace.Broker) error {
	// The Sync commits the entries of all that the broker has scrubbed.
	if err := cmp.Or(b.Scrub(ctx, nil), b.Sync(ctx)); err != nil {
		return err
	}
	var index uint64
	in.update(func() { index = in.applied })
	// A node that is added meanwhile may copy a follower that has yet to be scrubbed, so it has a turn too.
	for done := map[string]bool{in.cfg.ID: true}; ; {
		var all members
		in.update(func() { all = slices.Clone(in.members) })
		next := slices.IndexFunc(all, func(m member) bool { return !done[m.Name] })
		if next < 0 {
			break
		}
		if err := in.askToScrub(ctx, all[next], index); err != nil {
			return fmt.Errorf("scrub node %q: %w", all[next].Name, err)
		}
		done[all[next].Name] = true
	}
	return in.scrubRest(ctx)
}

// askToScrub sends the index of the last entry that may hold erased bytes, as a u64, and waits
// for an answer.
func (in *instance) askToScrub(ctx context.Context, m member, index uint64) error {
	l, _, err := in.dial(ctx, m.Name, m.Address, forScrub)
	if err != nil {
		return fmt.Errorf("%w; start the node, or Remove it and delete its directory", err)
	}
	defer l.Close()
	if err := l.Send(ctx, le.AppendUint64(nil, index)); err != nil {
		return err
	}
	frame, err := l.Receive(maxAnswerBytes)
	if err != nil {
		return err
	}
	a, err := decodeAnswer(frame)
	return cmp.Or(err, a.err)
}

func (in *instance) serveScrub(l *link.Link, leader hello) {
	frame, err := l.Receive(8)
	if err != nil || len(frame) != 8 {
		return
	}
	in.group.Go(func() { _, _ = l.Receive(0) }) // it ends the link when the leader does, or goes silent
	if l.Send(l.Context(), encodeAnswer(0, in.scrubFollower(l.Context(), leader, le.Uint64(frame)))) == nil {
		<-l.Context().Done()
	}
}

// renewal asks the keeper to replace the broker with a copy of one that has been scrubbed. A
// follower cannot scrub its own, since that makes entries.
type renewal struct {
	ctx    context.Context
	source hello
	done   chan error
}

func (in *instance) scrubFollower(ctx context.Context, leader hello, index uint64) error {
	r := &renewal{ctx: ctx, source: leader, done: make(chan error, 1)}
	if err := in.waitFor(ctx, func() bool {
		if in.applied >= index && in.keeper.renewal == nil {
			in.keeper.renewal = r
			signal(in.keeper.wake)
		}
		return in.keeper.renewal == r
	}); err != nil {
		return err
	}
	select {
	case err := <-r.done:
		if err != nil {
			return err
		}
		return in.scrubRest(ctx)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// renew carries out a renewal, if there is one, while the broker is closed. If that fails, the
// node goes on with the broker that it has.
func (in *instance) renew(ctx context.Context) {
	var r *renewal
	in.update(func() {
		if r = in.keeper.renewal; r != nil {
			in.keeper.trouble = errCopying
		}
	})
	if r == nil {
		return
	}
	ctx, cancel := untilEither(ctx, r.ctx)
	defer cancel()
	err := in.copyFrom(ctx, r.source, in.storedSequence())
	if err == nil {
		err = in.dir.replaceBroker()
	}
	in.update(func() { in.keeper.renewal = nil })
	r.done <- errors.Join(err, in.dir.finishReplacing())
}

// scrubRest cleans all of a node's directory but its broker.
func (in *instance) scrubRest(ctx context.Context) error {
	if err := cmp.Or(in.scrubLog(ctx), os.RemoveAll(in.dir.retired())); err != nil {
		return err
	}
	return cmp.Or(durable.SyncDir(in.dir.log()), durable.SyncDir(filepath.Dir(in.dir.log())), durable.SyncDir(string(in.dir)))
}

// scrubLog returns once the log's files hold none of the entries that it had before the call.
func (in *instance) scrubLog(ctx context.Context) error {
	last, err := in.log.Fence()
	if err != nil {
		return err
	}
	var base position
	if err := in.waitFor(ctx, func() bool {
		if base.Index < last {
			base = in.position
		}
		return base.Index >= last && base.Index <= in.neededByFollowers()
	}); err != nil {
		return err
	}
	if err := in.awaitCheckpoint(ctx, base.Sequence); err != nil {
		return err
	}
	if err = in.log.Compact(base.base()); err != nil {
		in.end(err)
	}
	signal(in.toTidy) // for a new spare
	return err
}

// awaitCheckpoint returns once the broker's checkpoint holds an entry. A follower's broker may
// have yet to open, or to reach the entry.
func (in *instance) awaitCheckpoint(ctx context.Context, sequence uint64) (err error) {
	for ; err == nil && ctx.Err() == nil; sleep(ctx, in.cfg.tick()) {
		stored := false
		in.borrow(func(t *tenure) {
			if last, _ := replica.Sequence(t.broker); last >= sequence {
				err = replica.Checkpoint(t.ctx, t.broker)
				stored = err == nil
			}
		})
		if stored {
			return nil
		}
		in.update(func() {
			if !errors.Is(in.keeper.trouble, errCopying) {
				err = cmp.Or(err, in.keeper.trouble)
			}
		})
	}
	return cmp.Or(err, ctx.Err())
}
