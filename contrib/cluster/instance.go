package cluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/contrib/cluster/internal/raftlog"
)

// instance is one run of Raft on the node's directory. Whatever goes wrong with the log or
// with Raft ends it, and the node starts another from what is on the disk, as after a crash.
type instance struct {
	*Node
	self    identity
	log     *raftlog.Log
	ctx     context.Context
	end     context.CancelCauseFunc
	group   sync.WaitGroup
	toStore chan struct{}
	toTidy  chan struct{}

	// The node's lock guards the rest.
	raft       *raft.RawNode
	term       uint64
	leader     uint64      // zero if none is known
	leadership *leadership // while this node is that leader
	appends    []*pb.Message
	restoring  bool // a snapshot is among the appends
	encoded    []byte

	applied  uint64   // the last entry that is both committed and in the log here
	members  members  // as of applied
	changeAt uint64   // no later entry up to applied changes them
	position position // the latest up to applied
	midBatch uint64   // the term of a batch that has begun at applied, and not ended
	history  history

	keeper    keeper
	peers     map[uint64]*peer
	dialers   map[string]*dialer
	forwarder *forwarder
	callers   int     // connections on which other nodes forward calls
	mayFound  bool    // the node is blank, and has never been anything else
	waiting   error   // why a node that has joined no cluster has not
	founders  members // of the cluster that the instance has ended in order to found
}

var errRemoved = errors.New("the node has been removed from its cluster")

func (n *Node) newInstance() (*instance, error) {
	in := &instance{
		Node: n, toStore: make(chan struct{}, 1), toTidy: make(chan struct{}, 1),
		keeper: keeper{wake: make(chan struct{}, 1)}, peers: map[uint64]*peer{}, dialers: map[string]*dialer{},
	}
	err := in.openLog()
	if errors.Is(err, raftlog.ErrDamaged) {
		if err = n.retire(err); err == nil {
			err = in.openLog()
		}
	}
	if errors.Is(err, raftlog.ErrFormat) {
		err = fmt.Errorf("%w: %w; upgrade millrace", millrace.ErrConflict, err)
	}
	if err != nil {
		return nil, err
	}
	in.mayFound = in.blank() && !n.cfg.Join && !exists(n.dir.retired())
	in.ctx, in.end = context.WithCancelCause(n.running)
	in.step(in.startRaft) // which applies the committed changes of members
	if in.step(func() { err = in.checkMembers() }); err != nil {
		in.end(err)
		return nil, errors.Join(err, in.log.Close())
	}
	return in, nil
}

// restart goes on from the base of the log.
func (in *instance) restart(base position) {
	in.position, in.applied, in.members, in.changeAt = base, base.Index, base.Members, base.Index
	in.midBatch, in.history = 0, history{}
}

// blank reports whether the node has joined no cluster.
func (in *instance) blank() bool { return in.position.Cluster == "" }

func (in *instance) startRaft() {
	var err error
	in.raft, err = raft.NewRawNode(&raft.Config{
		ID: in.self.ID, Storage: storage{in.log, in}, Applied: in.applied, Logger: raftLogger{in.logger},
		ElectionTick: ticksPerElection, HeartbeatTick: 3,
		MaxSizePerMsg: maxAppendBytes, MaxInflightMsgs: 256, MaxInflightBytes: inFlightBytes,
		AsyncStorageWrites: true, CheckQuorum: true, PreVote: true, StepDownOnRemoval: true,

		// A batch follows from the state of the broker that made it, so it must enter the log
		// in that broker's term or not at all.
		DisableProposalForwarding: true,
	})
	if err != nil {
		in.end(err)
	}
}

// run returns why the instance has ended, once all its goroutines have. Nil means that it
// has founded a cluster.
func (in *instance) run() error {
	for _, work := range []func(){in.runTicker, in.runStore, in.runTidier, in.runKeeper, in.runFounder} {
		in.group.Go(work)
	}
	<-in.ctx.Done()
	err := context.Cause(in.ctx)
	in.update(func() { in.current, in.trouble = nil, err }) // nothing joins the group after this
	in.group.Wait()
	if errors.Is(err, errFounding) {
		err = in.found()
	} else if in.running.Err() != nil {
		in.noteClosing(in.log.Seal(true))
	}
	return errors.Join(err, in.log.Close())
}

// noteClosing keeps an error for Close to return, if Close has begun.
func (in *instance) noteClosing(err error) {
	in.update(func() {
		if in.leaving {
			in.closeErr = errors.Join(in.closeErr, err)
		}
	})
}

// step calls fn under the lock, and does what Raft then asks for, unless the instance has
// ended. Raft has no goroutine of its own: whoever has news for it does this work.
func (in *instance) step(fn func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	defer func() {
		if broken := recover(); broken != nil { // Raft panics when it finds a rule broken
			in.end(fmt.Errorf("raft: %v", broken))
		}
	}()
	if in.ctx.Err() == nil {
		fn()
	}
	for in.ctx.Err() == nil && in.raft.HasReady() {
		in.handle(in.raft.Ready())
	}
}

func (in *instance) handle(ready raft.Ready) {
	if ready.SoftState != nil || ready.HardState != nil && ready.GetTerm() != in.term {
		in.observeRole()
	}
	for _, m := range ready.Messages {
		switch m.GetType() {
		case pb.MsgStorageAppend:
			in.appends, in.restoring = append(in.appends, m), in.restoring || m.Snapshot != nil
			signal(in.toStore)
		case pb.MsgStorageApply:
			for _, e := range m.Entries {
				in.apply(e)
			}
			in.respond(m)
		default:
			in.send(m)
		}
	}
}

// respond delivers the messages that have waited for a request to Raft's storage.
func (in *instance) respond(request *pb.Message) {
	for _, m := range request.Responses {
		if m.GetTo() == in.self.ID {
			_ = in.raft.Step(m) // it refuses only those of a node that is no member
		} else {
			in.send(m)
		}
	}
}

// apply takes note of a committed entry. The keeper gives it to the broker, at its own pace.
func (in *instance) apply(e *pb.Entry) {
	p := pieceOf(e)
	in.applied, in.history.bytes = e.GetIndex(), in.history.bytes+entryCost(e)
	switch {
	case e.GetType() == pb.EntryConfChange:
		in.applyChange(e)
	case p != nil && p.is(lastPiece):
		in.position.Sequence, in.midBatch = p.sequence(), 0
	case p != nil:
		in.midBatch = e.GetTerm()
	}
	if in.midBatch != e.GetTerm() {
		in.position.Index, in.position.Term, in.position.Members = e.GetIndex(), e.GetTerm(), in.members
		in.remember()
	}
	if l := in.leadership; l != nil && l.term == e.GetTerm() {
		l.committed(p != nil)
	}
	if t := in.tenure.Load(); t == nil || t.leadership == nil {
		signal(in.keeper.wake)
	}
}

func (in *instance) runTicker() {
	ticker := time.NewTicker(in.cfg.tick())
	defer ticker.Stop()
	for count := 0; in.ctx.Err() == nil; count++ {
		in.step(func() {
			if err := in.checkMembers(); err != nil { // a change may commit only after Start
				in.end(err)
				return
			}
			in.raft.Tick()
			in.connect()
			if count%5 == 0 {
				in.sendReports()
			}
			if l := in.leadership; l != nil {
				l.tick()
			}
			in.broadcast()
		})
		select {
		case <-ticker.C:
		case <-in.ctx.Done():
		}
	}
}
