package cluster

import (
	"context"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/replica"
)

// Lead calls fn with an ordinary broker each time that this node becomes the leader. When it
// stops being the leader, fn's context ends and that broker's calls fail. Fn does not close it.
//
// Lead returns nil when ctx ends, [millrace.ErrClosed] when the node closes, or the error that
// fn returns while it still leads. After a nil from fn it waits for the next term. Several
// calls of Lead may run at once.
func (n *Node) Lead(ctx context.Context, fn func(context.Context, *millrace.Broker) error) error {
	return n.attend(ctx, true, fn)
}

// View is Lead for a read-only broker, on any node: Read with Follow, tables and statistics. A follower's
// broker is a moment behind the leader's. Fn is called again whenever the node changes its role
// or takes a new copy. Every change is [millrace.ErrInvalid].
func (n *Node) View(ctx context.Context, fn func(context.Context, *millrace.Broker) error) error {
	return n.attend(ctx, false, fn)
}

// tenure is the time for which one broker is open.
type tenure struct {
	broker     *millrace.Broker
	leadership *leadership // nil for a follower
	began      time.Time
	ctx        context.Context
	end        context.CancelFunc

	// The node's lock guards these counts.
	functions int // of Lead and View; a leader that hands over waits a while for them
	borrowers int // of the node's own; the broker stays open for them
}

func newTenure(ctx context.Context, b *millrace.Broker, l *leadership) *tenure {
	t := &tenure{broker: b, leadership: l, began: time.Now()}
	t.ctx, t.end = context.WithCancel(ctx)
	return t
}

func (t *tenure) live() bool { return t != nil && t.ctx.Err() == nil && t.broker.Err() == nil }

func (n *Node) attend(ctx context.Context, leading bool, fn func(context.Context, *millrace.Broker) error) error {
	if fn == nil {
		return invalid("the function is nil")
	}
	for last := (*tenure)(nil); ctx.Err() == nil; {
		var t *tenure
		if n.waitFor(ctx, func() bool {
			if next := n.tenure.Load(); !n.leaving && next != last && next.live() && (next.leadership != nil || !leading) {
				t = next
				t.functions++
			}
			return t != nil || n.leaving
		}) != nil {
			break
		} else if t == nil {
			return errClosed
		}
		if err := n.call(ctx, t, leading, fn); err != nil && ctx.Err() == nil && t.live() {
			return err
		}
		last = t
	}
	return nil
}

func (n *Node) call(ctx context.Context, t *tenure, leading bool, fn func(context.Context, *millrace.Broker) error) error {
	defer n.update(func() { t.functions-- })
	ctx, cancel := untilEither(ctx, t.ctx)
	defer cancel()
	if leading {
		return fn(ctx, t.broker)
	}
	return fn(ctx, replica.View(t.broker))
}

// untilEither returns a child of ctx that also ends with another context.
func untilEither(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(other, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// borrow calls use with the open broker, if there is one. Use must return soon after the
// tenure's context ends.
func (n *Node) borrow(use func(*tenure)) {
	n.mu.Lock()
	t := n.tenure.Load()
	live := t.live()
	if live {
		t.borrowers++
	}
	n.mu.Unlock()
	if live {
		defer n.update(func() { t.borrowers-- })
		use(t)
	}
}

// vacate ends a tenure, so that its broker can be closed.
func (n *Node) vacate(t *tenure) {
	t.end()
	n.update(func() { n.tenure.Store(nil) })
	_ = n.waitFor(context.Background(), func() bool { return t.borrowers == 0 })
}
