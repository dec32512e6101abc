package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
	"google.golang.org/protobuf/proto"

	"github.com/millrace/millrace"
)

// Add makes a running node a member, and returns once it has caught up and can vote. It should
// have been started with Config.Join. For a node that is a member already, Add changes its
// address. If Add fails after it has reached the node, that may stay a member; see Status.
//
// Add returns [millrace.ErrConflict] if the leader's Config.Peers names only itself.
func (n *Node) Add(ctx context.Context, id, address string) error {
	if err := cmp.Or(checkName(id), checkAddress(address)); err != nil {
		return err
	}
	return n.route(ctx, &request{kind: callAdd, name: id, address: address})
}

// Remove takes a node out of the cluster, whether it runs or not. If it is the leader, it hands
// over first. Remove returns [millrace.ErrConflict] if the rest would have no quorum.
func (n *Node) Remove(ctx context.Context, id string) error {
	if err := checkName(id); err != nil {
		return err
	}
	return n.route(ctx, &request{kind: callRemove, name: id})
}

func (ms members) without(name string) members {
	return slices.DeleteFunc(slices.Clone(ms), func(m member) bool { return m.Name == name })
}

func (ms members) with(m member) members {
	ms = append(ms.without(m.Name), m)
	slices.SortFunc(ms, func(a, b member) int { return strings.Compare(a.Name, b.Name) })
	return ms
}

// propose begins a change to one of Raft's nodes, or with a zero id to none. The entry
// carries the members that result.
func (l *leadership) propose(kind pb.ConfChangeType, id uint64, result members) {
	l.changing = l.in.raft.ProposeConfChange(&pb.ConfChange{Type: &kind, NodeId: &id, Context: toJSON(result)}) == nil
}

func (in *instance) applyChange(e *pb.Entry) {
	var (
		change pb.ConfChange
		result members
	)
	if err := cmp.Or(proto.Unmarshal(e.GetData(), &change), json.Unmarshal(change.GetContext(), &result)); err != nil {
		in.end(err)
		return
	}
	in.raft.ApplyConfChange(&change)
	in.members, in.changeAt = result, e.GetIndex()
	if l := in.leadership; l != nil {
		l.changing = false
	}
	in.broadcast()
}

// reconcile takes the next step towards a voter in each place. Where a blank node answers at
// a member's address, the member has lost its log: its vote goes first, then the blank node
// learns, and then that one votes.
func (l *leadership) reconcile(progress map[uint64]tracker.Progress) {
	in := l.in
	for _, m := range in.members {
		vacant, p := member{Name: m.Name, Address: m.Address}, progress[m.ID]
		switch heir := in.heir(m); {
		case heir != 0 && m.ID != 0:
			l.propose(pb.ConfChangeRemoveNode, m.ID, in.members.with(vacant))
		case heir != 0:
			vacant.ID = heir
			l.propose(pb.ConfChangeAddLearnerNode, heir, in.members.with(vacant))
		case !m.Voter && p.State == tracker.StateReplicate && p.Match >= l.caughtUp && in.peers[m.ID] != nil:
			m.Voter = true
			l.propose(pb.ConfChangeAddNode, m.ID, in.members.with(m))
		default:
			continue
		}
		return
	}
}

// heir returns the blank node that answers in the place of a member, or zero.
func (in *instance) heir(m member) uint64 {
	if m.ID == in.self.ID || in.peers[m.ID] != nil {
		return 0
	}
	for id, p := range in.peers {
		if p.Name == m.Name && p.Address == m.Address && p.Cluster == "" && p.report.Applied == 0 {
			return id
		}
	}
	return 0
}

// change calls decide, under the lock, once no other change is under way, and waits for what
// it proposes.
func (l *leadership) change(ctx context.Context, decide func() error) error {
	in := l.in
	var decided bool
	err := errRetry
	for !decided && l.ctx.Err() == nil {
		if err := in.waitFor(ctx, func() bool { return !l.changing || l.ctx.Err() != nil }); err != nil {
			return err
		}
		in.step(func() {
			if decided = !l.changing && l.ctx.Err() == nil; decided && !l.stepsDown() {
				err = decide()
			}
		})
	}
	if err != nil {
		return err
	}
	changed := false
	if err = in.waitFor(ctx, func() bool {
		changed = !l.changing
		return changed || l.ctx.Err() != nil
	}); !changed {
		return fmt.Errorf("%w: the change of members is not known to be committed: %w", millrace.ErrOutcomeUnknown, cmp.Or(err, l.errDeposed()))
	}
	return nil
}

func (l *leadership) add(ctx context.Context, name, address string) error {
	in := l.in
	if err := in.cfg.checkCompany(name); err != nil {
		return err
	}
	h, err := in.probe(ctx, name, address)
	if err != nil {
		return fmt.Errorf("add node %q: %w", name, err)
	}
	if err := l.change(ctx, func() error {
		m, known := in.members.named(name)
		switch {
		case h.Adopted:
			return fmt.Errorf("%w: node %q holds a single broker; give it an empty directory", millrace.ErrConflict, name)
		case m.ID != h.ID && (m.ID == in.self.ID || in.peers[m.ID] != nil):
			return fmt.Errorf("%w: another node %q is running at %s", millrace.ErrConflict, name, m.Address)
		case !known && len(in.members) == maxNodes:
			return fmt.Errorf("%w: a cluster has %d nodes at most", millrace.ErrTooLarge, maxNodes)
		case m.Address != address:
			m.Name, m.Address = name, address
			l.propose(pb.ConfChangeUpdateNode, 0, in.members.with(m))
		}
		return nil
	}); err != nil {
		return err
	}
	seen := time.Now()
	ended := in.waitFor(ctx, func() bool {
		m, known := in.members.named(name)
		if in.peers[m.ID] != nil || m.ID == in.self.ID {
			if seen = time.Now(); m.Voter {
				return true
			}
		}
		if l.ctx.Err() != nil {
			err = errRetry
		} else if !known || time.Since(seen) > in.cfg.patience() {
			err = fmt.Errorf("%w: node %q went away before it had caught up", millrace.ErrNotFound, name)
		}
		return err != nil
	})
	return cmp.Or(ended, err)
}

func (l *leadership) remove(ctx context.Context, name string) error {
	in := l.in
	return l.change(ctx, func() error {
		m, known := in.members.named(name)
		rest := in.members.without(name)
		voters, present := in.attendance(rest)
		switch {
		case !known:
			return fmt.Errorf("%w: node %q is not a member", millrace.ErrNotFound, name)
		case present <= voters/2 || m.ID == in.self.ID && in.successor() == 0:
			return fmt.Errorf("%w: without node %q, the %d of %d voters that answer would be no quorum", millrace.ErrConflict, name, present, voters)
		case m.ID == in.self.ID:
			l.resigning = true
			in.broadcast()
			return errRetry
		}
		l.propose(pb.ConfChangeRemoveNode, m.ID, rest)
		return nil
	})
}

// attendance counts the voters among some members, and those of them that have been heard lately.
func (in *instance) attendance(ms members) (voters, present int) {
	for _, m := range ms {
		if !m.Voter {
			continue
		}
		voters++
		if p := in.peers[m.ID]; m.ID == in.self.ID || p != nil && time.Since(p.reported) < 2*in.cfg.ElectionTimeout {
			present++
		}
	}
	return voters, present
}
