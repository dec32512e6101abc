package cluster

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/millrace/millrace"
)

// Queue returns a publisher to a queue that the leader has declared.
//
// It works on any node, and returns the leader's errors as they are. With no leader it waits
// up to ten election timeouts, and then returns [ErrNoQuorum]. A call that is cut off by the
// leader's failure returns [millrace.ErrOutcomeUnknown]; give messages an ID, and it is safe
// to publish them again.
func (n *Node) Queue(name string) millrace.Publisher { return publisher{n, callQueue, name} }

// Topic is [Node.Queue] for a topic.
func (n *Node) Topic(name string) millrace.Publisher { return publisher{n, callTopic, name} }

// Exchange is [Node.Queue] for an exchange.
func (n *Node) Exchange(name string) millrace.Publisher { return publisher{n, callExchange, name} }

type publisher struct {
	node *Node
	kind callKind
	name string
}

func (p publisher) Publish(ctx context.Context, msgs ...millrace.Message) error {
	return p.node.route(ctx, &request{kind: p.kind, name: p.name, messages: msgs})
}

// errRetry means that a call has changed nothing, and that another leader may take it.
var errRetry = errors.New("the node is not the leader")

// route has the leader execute a request.
func (n *Node) route(ctx context.Context, r *request) error {
	n.calls.Add(1)
	defer func() {
		if n.calls.Add(-1) == 0 && n.closed.Load() {
			n.update(func() {})
		}
	}()
	if n.closed.Load() {
		return errClosed
	} else if err := ctx.Err(); err != nil {
		return err
	}
	for deadline := (time.Time{}); ; {
		began := time.Now()
		err := n.execute(ctx, r)
		if errors.Is(err, errRetry) {
			err = n.forward(ctx, r)
		}
		if !errors.Is(err, errRetry) {
			return err
		}
		if deadline.IsZero() || time.Since(began) > 2*n.cfg.silence() { // a leader had it wait for room
			deadline = time.Now().Add(n.cfg.patience())
		}
		n.mu.Lock()
		changed, expired := n.changed, time.Now().After(deadline)
		if expired {
			err = fmt.Errorf("%w: node %q has reached no leader for %v: %w", ErrNoQuorum, n.cfg.ID, n.cfg.patience(), n.whyNoLeader())
		}
		n.mu.Unlock()
		if expired {
			return err
		}
		select {
		case <-changed:
		case <-time.After(time.Until(deadline)):
		case <-ctx.Done():
			return fmt.Errorf("%w: node %q was waiting for a leader: %w", ErrNoQuorum, n.cfg.ID, ctx.Err())
		case <-n.running.Done():
			return errClosed
		}
	}
}

// execute returns errRetry unless this node leads.
func (n *Node) execute(ctx context.Context, r *request) error {
	t := n.tenure.Load()
	if t == nil || t.leadership == nil {
		return errRetry
	}
	var (
		to  millrace.Publisher
		err error
	)
	switch r.kind {
	case callAdd:
		return t.leadership.add(ctx, r.name, r.address)
	case callRemove:
		return t.leadership.remove(ctx, r.name)
	case callScrub:
		return t.leadership.scrub(ctx)
	case callQueue:
		to, err = t.broker.Queue(r.name)
	case callTopic:
		to, err = t.broker.Topic(r.name)
	default:
		to, err = t.broker.Exchange(r.name)
	}
	if err == nil {
		err = to.Publish(ctx, r.messages...)
	} else if errors.Is(err, millrace.ErrNotFound) && time.Since(t.began) < n.cfg.silence() {
		return errRetry // the function given to Lead may be about to declare it
	}
	stopped := errors.Is(err, millrace.ErrClosed) || errors.Is(err, millrace.ErrFailed)
	if stopped && !errors.Is(err, millrace.ErrOutcomeUnknown) {
		return errRetry
	}
	return err
}
