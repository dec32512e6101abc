package cluster

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/millrace/millrace/contrib/cluster/internal/link"
	"github.com/millrace/millrace/replica"
)

// hello is the first frame in each direction of a connection, after TLS has verified both ends.
type hello struct {
	Protocol, Format int
	Purpose          purpose
	To               string // the name of the node that the dialer wants

	identity
	Cluster  string  // empty if it has joined none
	Address  string  // as its cluster knows it
	Founders members `json:",omitzero"` // its Peers, if it is free to found a cluster with them

	Refusal string `json:",omitzero"`
}

const (
	protocol      = 1
	maxHelloBytes = 128 << 10
)

type purpose string

const (
	forProbe purpose = "probe" // nothing follows the hellos
	forRaft  purpose = "raft"
	forCalls purpose = "calls"
	forCopy  purpose = "copy"
	forScrub purpose = "scrub"
)

// hello expects the lock.
func (in *instance) hello() hello {
	self, _ := in.members.named(in.cfg.ID)
	h := hello{Protocol: protocol, Format: replica.Format, identity: in.self, Cluster: in.position.Cluster, Address: self.Address}
	if h.Adopted = h.Adopted && in.blank(); in.mayFound {
		h.Founders = in.cfg.founders()
	}
	return h
}

// check returns why two nodes must not talk.
func (h hello) check(other hello) error {
	switch {
	case other.Protocol != h.Protocol || other.Format != h.Format:
		return fmt.Errorf("node %q has protocol %d and format %d, but node %q has %d and %d; run the same release of millrace on both",
			other.Name, other.Protocol, other.Format, h.Name, h.Protocol, h.Format)
	case other.To != "" && other.To != h.Name:
		return fmt.Errorf("node %q wants node %q, but has reached node %q", other.Name, other.To, h.Name)
	case other.Cluster != "" && h.Cluster != "" && other.Cluster != h.Cluster:
		return fmt.Errorf("nodes %q and %q belong to different clusters; to move a node, empty its directory", other.Name, h.Name)
	case other.Purpose == forRaft && h.Adopted:
		return fmt.Errorf("node %q holds a single broker, which can found a cluster but not join one; give it an empty directory", h.Name)
	}
	return nil
}

func readHello(r io.Reader) (h hello, err error) {
	frame, err := link.ReadFrame(r, maxHelloBytes)
	if err == nil {
		err = json.Unmarshal(frame, &h)
	}
	return h, err
}

// dial connects to a node. The link ends with ctx. It takes the lock.
func (in *instance) dial(ctx context.Context, name, address string, why purpose) (_ *link.Link, theirs hello, err error) {
	in.mu.Lock()
	ours := in.hello()
	in.mu.Unlock()
	ours.To, ours.Purpose = name, why

	opening, cancel := context.WithTimeout(ctx, in.cfg.silence())
	defer cancel()
	raw, err := new(net.Dialer).DialContext(opening, "tcp", address)
	if err != nil {
		return nil, theirs, err
	}
	if wrap := in.cfg.seams.dial; wrap != nil {
		raw = wrap(address, raw)
	}
	config := in.cfg.TLS.Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(address)
	}
	conn := tls.Client(raw, config)
	err = within(opening, raw, func() (err error) {
		if err = link.WriteFrame(conn, toJSON(ours)); err == nil {
			theirs, err = readHello(conn)
		}
		if err == nil && theirs.Refusal != "" {
			return errors.New(theirs.Refusal)
		} else if err == nil {
			err = ours.check(theirs)
		}
		return err
	})
	if err != nil {
		return nil, theirs, fmt.Errorf("connect to %s: %w", address, err)
	}
	theirs.Address = address
	return link.New(ctx, conn, in.cfg.silence()), theirs, nil
}

// within runs a handshake, and closes the connection if that fails or outlasts ctx.
func within(ctx context.Context, conn net.Conn, handshake func() error) error {
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	err := handshake()
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close() // err says more
	}
	return err
}

// maxHandshakes bounds the connections of those who have yet to show who they are. Others
// wait in the listener's backlog.
const maxHandshakes = 256

func (n *Node) accept() {
	handshakes := make(chan struct{}, maxHandshakes)
	for n.running.Err() == nil {
		conn, err := n.listener.Accept()
		if err != nil {
			sleep(n.running, n.cfg.tick())
			continue
		}
		handshakes <- struct{}{}
		n.workers.Go(func() {
			err := n.greet(conn)
			<-handshakes
			var netErr *net.OpError
			switch {
			case err == nil || n.running.Err() != nil:
			case errors.Is(err, io.EOF) || errors.Is(err, errNoInstance) || errors.As(err, &netErr) && netErr.Op != "remote error":
				n.logger.Debug("millrace lost a connection as it opened", "from", conn.RemoteAddr(), "error", err)
			default:
				n.warn("millrace refused a connection to a cluster node", err, "from", conn.RemoteAddr().String())
			}
		})
	}
}

var errNoInstance = errors.New("the node is starting again")

// greet answers a dialer's hello, and gives the connection to the instance.
func (n *Node) greet(raw net.Conn) error {
	ctx, cancel := context.WithTimeout(n.running, n.cfg.silence())
	defer cancel()
	var (
		conn         = tls.Server(raw, n.cfg.TLS)
		in           *instance
		ours, theirs hello
	)
	err := within(ctx, raw, func() (err error) {
		if theirs, err = readHello(conn); err != nil {
			return err
		}
		n.mu.Lock()
		if in, err = n.current, errNoInstance; in != nil {
			ours, err = in.admit(theirs)
		}
		n.mu.Unlock()
		if err != nil {
			ours.Refusal = err.Error()
		}
		return errors.Join(err, link.WriteFrame(conn, toJSON(ours)))
	})
	if err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.current != in {
		return errors.Join(errNoInstance, raw.Close())
	}
	in.group.Go(func() {
		l := link.New(in.ctx, conn, n.cfg.silence())
		defer l.Close()
		switch theirs.Purpose {
		case forRaft:
			_ = in.runPeer(l, theirs) // it is the dialer that reports a lost link
		case forCalls:
			in.serveCalls(l)
		case forCopy:
			in.serveCopy(l)
		case forScrub:
			in.serveScrub(l, theirs)
		}
	})
	return nil
}

// admit expects the lock.
func (in *instance) admit(theirs hello) (hello, error) {
	ours := in.hello()
	err := ours.check(theirs)
	if err == nil && theirs.Cluster == "" && theirs.Purpose != forProbe && !in.members.has(theirs.ID) {
		err = fmt.Errorf("node %q is not a member of the cluster", theirs.Name)
	}
	return ours, err
}

// probe returns a node's hello. It takes the lock.
func (in *instance) probe(ctx context.Context, name, address string) (hello, error) {
	l, theirs, err := in.dial(ctx, name, address, forProbe)
	if err == nil {
		l.Close()
	}
	return theirs, err
}
