package cluster

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/contrib/cluster/internal/raftlog"
	"github.com/millrace/millrace/replica"
	pb "go.etcd.io/raft/v3/raftpb"
)

// ErrNoQuorum means that no leader could be reached that a majority of the nodes follow, or
// that this node is no longer that leader. Unless the error is also
// [millrace.ErrOutcomeUnknown], the call changed nothing.
var ErrNoQuorum = errors.New("millrace: no quorum")

// Config describes one node.
type Config struct {
	// Dir is the node's own directory. If it holds a single broker, that one's messages
	// become the new cluster's.
	Dir string

	// ID names the node, in up to 255 bytes.
	ID string

	// Peers has each node's ID and host:port, this one's too. The cluster is founded once all
	// of them are running with the same Peers. After that only Add and Remove change it.
	//
	// A node that is alone in Peers founds a cluster whenever its directory is empty, so it
	// cannot be in a larger one. To grow its cluster, first start it with more Peers, or with Join.
	Peers map[string]string

	// Join makes a node that founds nothing, and waits for [Node.Add].
	Join bool

	// Listen is the address to listen on; default: this node's in Peers.
	Listen string

	// TLS is used both to listen and to dial. It is required, and must verify clients. Whoever
	// it accepts is trusted as a node. [SharedSecret] makes one.
	TLS *tls.Config

	// Broker should be the same on every node. Its Logger and LockWait serve the node too.
	Broker millrace.Options

	// ElectionTimeout is how long the leader may be silent before it is replaced. It should
	// be the same on every node, and ten times a round trip; default 500 ms, at least 50 ms.
	ElectionTimeout time.Duration

	seams seams
}

// seams are where tests put faults. A zero field is the real thing.
type seams struct {
	log     raftlog.Options
	dial    func(address string, conn net.Conn) net.Conn
	deliver func(from string, m *pb.Message, step func(*pb.Message))
	commit  func(func(replica.Batch) error) func(replica.Batch) error
}

const (
	maxNodes     = 32
	maxNameBytes = 255
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", millrace.ErrInvalid, fmt.Sprintf(format, args...))
}

// complete fills in the defaults, and checks the result.
func (c *Config) complete() error {
	c.Peers = maps.Clone(c.Peers)
	c.Listen = cmp.Or(c.Listen, c.Peers[c.ID])
	c.ElectionTimeout = cmp.Or(c.ElectionTimeout, 500*time.Millisecond)
	c.Broker.Logger = cmp.Or(c.Broker.Logger, slog.Default())
	c.seams.log.SegmentBytes = cmp.Or(c.seams.log.SegmentBytes, 8<<20)
	if c.seams.log.OpenFile == nil {
		c.seams.log.OpenFile = raftlog.OpenFile
	}
	switch _, listed := c.Peers[c.ID]; {
	case c.Dir == "":
		return invalid("Config.Dir is empty")
	case !listed && !c.Join:
		return invalid("Config.Peers must name this node, %q, unless Join is set", c.ID)
	case c.Listen == "":
		return invalid("Config.Listen is empty, and Peers has no address for node %q", c.ID)
	case len(c.Peers) > maxNodes:
		return invalid("Config.Peers has %d nodes, and the limit is %d", len(c.Peers), maxNodes)
	case c.ElectionTimeout < 50*time.Millisecond:
		return invalid("Config.ElectionTimeout is %v, and must be at least 50ms", c.ElectionTimeout)
	case c.Broker.InMemory || c.Broker.ReadOnly:
		return invalid("a node's broker can be neither InMemory nor ReadOnly")
	}
	owners := map[string]string{}
	for name, address := range c.Peers {
		if err := cmp.Or(checkName(name), checkAddress(address)); err != nil {
			return err
		} else if other, taken := owners[address]; taken {
			return invalid("nodes %q and %q have the same address, %s", other, name, address)
		}
		owners[address] = name
	}
	return cmp.Or(checkName(c.ID), checkTLS(c.TLS), checkOptions(c.Broker))
}

func checkName(name string) error {
	if name == "" || len(name) > maxNameBytes || !utf8.ValidString(name) {
		return invalid("a node's ID must be 1 to %d bytes of UTF-8, and %.300q is not", maxNameBytes, name)
	}
	return nil
}

func checkAddress(address string) error {
	host, port, _ := net.SplitHostPort(address)
	if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || host == "" || len(host) > maxNameBytes {
		return invalid("a node's address must be the host:port at which the others reach it, and %.300q is not", address)
	}
	return nil
}

// checkOptions has the engine judge the options now, and not when the cluster first has data.
func checkOptions(opts millrace.Options) error {
	opts.InMemory = true
	b, err := millrace.Open("", &opts)
	if err != nil {
		return err
	}
	return b.Close()
}

// The times that follow from the election timeout.
const ticksPerElection = 25

func (c *Config) tick() time.Duration { return c.ElectionTimeout / ticksPerElection }

// silence is how long a connection may carry nothing, or take to open.
func (c *Config) silence() time.Duration { return 4 * c.ElectionTimeout }

// patience is how long a call waits for a leader, a leader for a commit, and Close for handlers.
func (c *Config) patience() time.Duration { return 10 * c.ElectionTimeout }
