package replica

import (
	"context"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/op"
)

// Lead opens or creates a broker whose write-ahead log is the caller's. Each flush is one
// call of commit, which returns once the batch, now the caller's own, is durable. Calls come
// one at a time, and none after an error, which stops the broker as [Abort] does.
//
// The directory takes only entries that are committed, and only at checkpoints. So however
// the broker ends, Lead or [Follow] opens it again at its checkpoint, and the caller's log must
// keep what comes after that. A single broker's directory must have been closed.
//
// If the broker meets damaged messages it stops, and its Err is ErrCorrupt.
func Lead(dir string, opts *millrace.Options, commit func(Batch) error) (*millrace.Broker, error) {
	e, err := engine.Open(core.Config{
		Dir: dir, Options: bridge.Options(opts), Replicated: true, Replicate: func(b op.Batch) error { return commit(Batch(b)) },
	})
	if err != nil {
		return nil, err
	}
	return bridge.Wrap(e), nil
}

// Abort stops a broker at once, with nothing more committed or stored. Its calls return
// ErrFailed with the reason. The caller still closes it, and ends any commit that is under way.
func Abort(b *millrace.Broker, reason error) {
	c := coreOf(b)
	c.Lock()
	c.Abort(reason)
	_ = c.Unlock(nil) // which is that reason
}

// View returns a broker that reads what b holds, for as long as b is open. To its methods, and
// to those of its topics, queues and the rest, every change is ErrInvalid, and so is Close.
func View(b *millrace.Broker) *millrace.Broker { return bridge.View(b) }

// Follower is a copy that applies another broker's entries. As a Broker it can be read, and
// every change is ErrInvalid.
type Follower struct{ *millrace.Broker }

// Follow opens or creates a follower. As with [Lead], the directory holds only checkpoints,
// and Close makes one. Lead or millrace.Open then turns it into a broker of its own.
func Follow(dir string, opts *millrace.Options) (Follower, error) {
	return follow(core.Config{Dir: dir, Options: bridge.Options(opts)})
}

func follow(config core.Config) (Follower, error) {
	config.Follower, config.Replicated = true, true
	e, err := engine.Open(config)
	if err != nil {
		return Follower{}, err
	}
	return Follower{bridge.Wrap(e)}, nil
}

// Apply applies the entries that the follower does not have yet. It returns ErrConflict if they
// do not follow on from its last. It waits while a checkpoint frees memory.
func (f Follower) Apply(ctx context.Context, b Batch) error {
	e := bridge.Unwrap(f.Broker)
	for entry, err := range op.Batch(b).Entries() {
		if err == nil {
			err = e.Follow(ctx, entry.Payload)
		}
		if err != nil {
			return core.Classify(err)
		}
	}
	return nil
}

// Amend is [SetNote] for a copy that will follow no further. It makes no entry.
func (f Follower) Amend(name string, value []byte) error {
	c := coreOf(f.Broker)
	return c.View(func() error {
		c.DerivedKeys().Set(noteKey(name), append([]byte{}, value...))
		return nil
	})
}
