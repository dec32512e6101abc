package millrace

import (
	"context"

	"github.com/millrace/millrace/internal/spec"
)

// Scope is a whole queue (the zero value), one tenant, or one key of a queue with OrderByKey.
// A key that has a tenant is named by both.
type Scope struct{ Tenant, Key string }

// Pause stops handing out a scope's messages, until Resume of the same scope, across restarts.
// Publishing, expiry and running handlers go on. Up to 10,000 scopes can be paused.
func (q *Queue) Pause(ctx context.Context, what Scope) error {
	return q.pause(ctx, what, true)
}

// Resume ends a pause, if there is one, at once.
func (q *Queue) Resume(ctx context.Context, what Scope) error {
	return q.pause(ctx, what, false)
}

// Pause stops handing out records, until Resume, across restarts. Running handlers and commits go on.
func (g *ConsumerGroup) Pause(ctx context.Context) error { return g.pause(ctx, true) }

// Resume ends a pause, if there is one, at once.
func (g *ConsumerGroup) Resume(ctx context.Context) error { return g.pause(ctx, false) }

func (q *Queue) pause(ctx context.Context, what Scope, paused bool) error {
	if q.broker.isView {
		return errView
	}
	return q.entity.Queue().Pause(ctx, spec.Scope(what), paused)
}

func (g *ConsumerGroup) pause(ctx context.Context, paused bool) error {
	if g.broker.isView {
		return errView
	}
	return g.entity.Group().Pause(ctx, paused)
}
