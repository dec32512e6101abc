package millrace

// Draining is closed once the broker hands out no more messages: when [Broker.Shutdown]
// begins, or the broker stops. Shutdown waits for running handlers, so one that retries
// without limit should give up then.
func (q *Queue) Draining() <-chan struct{} { return q.broker.engine.Core().Draining() }

// Draining is [Queue.Draining] for the handlers of a group.
func (g *ConsumerGroup) Draining() <-chan struct{} { return g.broker.engine.Core().Draining() }
