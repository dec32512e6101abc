package cluster

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/millrace/millrace"
)

// A cluster is founded by one node, and only when every node of Peers has said that it has
// joined none. A majority is not enough: two of three that have lost their disks must not
// begin again while the third has the data.
//
// A node whose Peers name only itself has nobody to ask, and once it is wiped nothing tells it
// from a new node. Waiting for a call would only be a guess. So it founds at once, and is never
// in a cluster with others while it has that setting.

var errFounding = errors.New("the node is founding a cluster")

func (c *Config) founders() (all members) {
	for _, name := range slices.Sorted(maps.Keys(c.Peers)) {
		all = append(all, member{Name: name, Address: c.Peers[name], Voter: true})
	}
	return all
}

// checkCompany returns an error if this node must not be in a cluster with the named one.
func (c *Config) checkCompany(name string) error {
	if c.Join || len(c.Peers) > 1 || name == c.ID {
		return nil
	}
	return fmt.Errorf("%w: node %q cannot be in a cluster with node %q while its Peers name only itself, since it would found a second "+
		"cluster if it lost its directory; start it with the other nodes in Peers, or with Join", millrace.ErrConflict, c.ID, name)
}

// checkMembers is checkCompany for each member. It expects the lock.
func (in *instance) checkMembers() error {
	for _, m := range in.members {
		if err := in.cfg.checkCompany(m.Name); err != nil {
			return err
		}
	}
	return nil
}

// runFounder ends the instance once it is for this node to found the cluster.
func (in *instance) runFounder() {
	var previous members
	for began := time.Now(); in.ctx.Err() == nil; sleep(in.ctx, 2*in.cfg.tick()) {
		var mayFound, called bool
		if in.step(func() { mayFound, called = in.mayFound, len(in.peers) > 0 }); !mayFound {
			return
		}
		founders, err := members(nil), errors.New("a cluster has called, whose leader has yet to take this node in")
		if !called {
			founders, err = in.poll()
		}
		in.step(func() {
			// The answers of one round are from different moments. Two rounds that agree were
			// all true at once.
			if in.waiting = err; err == nil && slices.Equal(founders, previous) && len(in.peers) == 0 {
				in.founders = founders
				in.end(errFounding)
			}
		})
		if previous = founders; err != nil && !called && time.Since(began) > in.cfg.patience() {
			in.warn("millrace has yet to found or join a cluster", err)
		}
	}
}

// poll returns the members of the cluster that this node should found, or why it should not.
func (in *instance) poll() (members, error) {
	founders, adopter := in.cfg.founders(), ""
	for i, m := range founders {
		h := hello{identity: in.self, Founders: in.cfg.founders()}
		var err error
		if m.Name != in.cfg.ID {
			h, err = in.probe(in.ctx, m.Name, m.Address)
		}
		switch {
		case err != nil:
			return nil, fmt.Errorf("founding a cluster needs every node of Peers, and %q is missing: %w", m.Name, err)
		case h.Cluster != "" && in.self.Adopted:
			return nil, fmt.Errorf("node %q has a cluster, which a single broker cannot join; give this node an empty directory", m.Name)
		case h.Cluster != "":
			return nil, fmt.Errorf("node %q has a cluster, whose leader has yet to take this node in", m.Name)
		case h.Founders == nil:
			return nil, fmt.Errorf("node %q founds no cluster: it has Join set, or has been in one", m.Name)
		case !slices.Equal(h.Founders, in.cfg.founders()):
			return nil, fmt.Errorf("node %q has other Peers than this one", m.Name)
		case h.Adopted && adopter != "":
			return nil, fmt.Errorf("nodes %q and %q each hold a single broker; give one of them an empty directory", adopter, m.Name)
		case h.Adopted:
			adopter = m.Name
		}
		founders[i].ID = h.ID
	}
	if founder := cmp.Or(adopter, founders[0].Name); founder != in.cfg.ID {
		return nil, fmt.Errorf("node %q is about to found the cluster", founder)
	}
	return founders, nil
}

// found begins the log, after the instance has ended. The others get it as a snapshot.
func (in *instance) found() (err error) {
	first := position{Cluster: rand.Text(), Index: 1, Term: 1, Members: in.founders}
	if in.self.Adopted {
		first.Sequence, err = sequenceOf(in.dir.broker(), &in.cfg.Broker)
	} else {
		err = os.RemoveAll(in.dir.broker())
	}
	if err != nil {
		return err
	}
	return in.log.Reset(first.base())
}
