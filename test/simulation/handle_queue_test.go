package simulation

import (
	"errors"
	"slices"

	"github.com/millrace/millrace"
)

// queueConsumer is a Consume or ConsumeBatch of a queue. Between steps each of its
// workers is inside the handler, so the other steps and the end of the process find
// its prefetch window open.
type queueConsumer struct {
	*handlers[*millrace.Delivery]
	queue    place
	maxCount int // zero for Consume
	workers  []worker
}

// worker is a call of the handler, and the leases that it was given.
type worker struct {
	call[*millrace.Delivery]
	leases []lease
}

// A backlog of this length outlasts one prefetch window.
const longBacklog = 130

// handleQueue lets the handlers of one queue work through some messages, and starts
// them if there are none.
func (s *simulation) handleQueue() error {
	q := pick(s, jobs, jobs, jobs, jobs, jobs, work, work, scratch, expiring, ordered, fed)
	if s.queues[q] == nil {
		return nil
	}
	rounds, calm := 1+s.IntN(12), pick(s, 4, 12, 40)
	if q == jobs {
		rounds, calm = pick(s, 5, 5, 5, 16)+s.IntN(8), pick(s, 12, 40, 200)
		if s.host.BlockBytes > 4<<10 && s.oneIn(8) { // a window ends with its block
			rounds, calm = longBacklog, 1000
		}
	}
	// Handlers that publish put entries of the journal between the bits of one window.
	forwards := !s.settings.synced(recent) && rounds < longBacklog && s.oneIn(4)
	if short := rounds + 6 - s.model().available(q); short > 0 && !q.ordersByKey() && !s.oneIn(4) {
		if err := s.publishPlain(q, short, 24); err != nil {
			return err
		}
	}
	var err error
	if s.consumers[q] == nil {
		err = s.startConsumer(q)
	}
	for ; rounds > 0 && err == nil && s.consumers[q] != nil; rounds-- {
		if s.oneIn(calm) {
			err = s.actInHandler(s.consumers[q])
		} else if forwards && s.oneIn(2) {
			err = s.publishPlain(recent, 1, 2<<10)
		}
		if err == nil {
			err = s.returnFromHandlers(s.consumers[q], calm)
		}
	}
	switch c := s.consumers[q]; {
	case err != nil || c == nil:
		return err
	case s.oneIn(4) || forwards && s.oneIn(2):
		return s.halt()
	case s.oneIn(3):
		return s.finishConsumer(c)
	}
	return nil
}

func (s *simulation) startConsumer(q place) error {
	c, workers := &queueConsumer{queue: q}, pick(s, 1, 1, 2, 3)
	if s.oneIn(3) && (q != jobs || s.oneIn(4)) {
		c.maxCount, workers = 1+s.IntN(4), min(workers, 2)
	}
	if !c.canSupply(s.model(), workers) {
		return nil
	}
	s.tracef("  consume %v with %d workers, MaxCount %d", q, workers, c.maxCount)
	c.handlers = startHandlers(s.ctx, s.queues[q], workers, c.maxCount, false)
	s.consumers[q], s.running = c, append(s.running, c.dismiss)
	return s.awaitDeliveries(c, s.model().clone(), make([][]func(*model), workers))
}

// canSupply reports whether each of so many workers is sure to get a message.
func (c *queueConsumer) canSupply(m *model, workers int) bool {
	if next, handled := m.mostAttempts(c.queue); next > 1 && (handled > 0 || workers > 1) || next > 0 && handled > 1 {
		return false // the quarantine may hold one back
	}
	return m.available(c.queue) > (workers-1)*max(c.maxCount, 1)
}

// actInHandler does something that a handler might do before it returns.
func (s *simulation) actInHandler(c *queueConsumer) error {
	own := pick(s, pick(s, c.workers...).leases...)
	action := pick(s, "settle", "settle", "transact", "keep", "publish", "publish", "publish here", "stats", "look", "receive")
	s.tracef("  the handler of %v: %s", own.ref, action)
	switch action {
	case "settle":
		s.held = append(s.held, own)
		return s.settle(len(s.held) - 1)
	case "transact":
		s.held = slices.Insert(s.held, 0, own)
		return s.transact()
	case "keep": // for a later step to settle, perhaps after the handler has returned
		s.held = append(s.held, own)
		return nil
	case "publish":
		return s.publish()
	case "publish here":
		if c.queue == fed { // nothing orders its own messages against those of its source
			return nil
		}
		return s.publishPlain(c.queue, 1, 24)
	case "stats":
		return s.checkStats(c.queue)
	case "look":
		return s.compare()
	}
	_, err := s.receive(c.queue)
	return err
}

func (s *simulation) checkStats(q place) error {
	got, err := s.queues[q].Stats()
	if err != nil {
		return err
	}
	var want int64
	for _, e := range s.model().queues[q] {
		if e.status == inFlight {
			want++
		}
	}
	// The other counts may be waiting for a timer, which compare allows for.
	s.require(got.InFlight == want, "%v has %d messages in flight, want %d", q, got.InFlight, want)
	return nil
}

// returnFromHandlers lets one handler return, or several at once, and waits for their
// next calls. One call in calm fails.
func (s *simulation) returnFromHandlers(c *queueConsumer, calm int) error {
	s.Shuffle(len(c.workers), func(i, j int) { c.workers[i], c.workers[j] = c.workers[j], c.workers[i] })
	count := 1
	if c.maxCount == 0 && s.oneIn(4) {
		count += s.IntN(len(c.workers))
	}
	after, results, changes := s.model().clone(), make([]error, count), make([][]func(*model), count)
	for i, w := range c.workers[:count] {
		if s.oneIn(calm) {
			results[i] = pick(s, errRefused, errRefused, errPanic, errRejected)
			if c.queue == scratch { // which has no dead-letter queue
				results[i] = errRefused
			}
		}
		changes[i] = s.settlements(w, results[i])
		for _, change := range changes[i] {
			change(after)
		}
	}
	if after.runUntil(s.now); !c.canSupply(after, count) {
		return s.finishConsumer(c)
	}
	for i, w := range c.workers[:count] {
		s.tracef("  the handler of %v returns %v", w.leases[0].ref, results[i])
		w.result <- results[i]
	}
	c.workers = c.workers[count:]
	return s.awaitDeliveries(c, after, changes)
}

// settlements returns what a handler's result does to the messages that it still holds.
func (s *simulation) settlements(w worker, result error) (changes []func(*model)) {
	live := slices.DeleteFunc(slices.Clone(w.leases), func(l lease) bool { return !l.isLive(s) })
	for _, l := range live {
		changes = append(changes, func(m *model) {
			switch {
			case result == nil:
				m.ack(l.ref)
			case len(live) > 1 && (errors.Is(result, errRejected) || l.queue == work && l.Attempt >= maxAttempts):
				m.giveBack(l.ref, 0, true) // to be tried alone
			case errors.Is(result, errRejected):
				m.kill(l.ref, false)
			default:
				m.giveBack(l.ref, backoff, false)
			}
		})
	}
	return changes
}

// awaitDeliveries waits for a call from each of some workers. They first make the
// given changes, which lead to the state after.
func (s *simulation) awaitDeliveries(c *queueConsumer, after *model, changes [][]func(*model)) error {
	calls, err := c.await(s, len(changes))
	if err != nil {
		s.doubts.unseen[c.queue] = len(changes) * max(c.maxCount, 1)
		return s.didTogether(err, changes...)
	}
	arrived := make([]worker, len(calls))
	for i, call := range calls {
		s.require(len(call.batch) > 0 && len(call.batch) <= max(c.maxCount, 1), "a handler was given %d messages", len(call.batch))
		arrived[i].call = call
		for _, d := range call.batch {
			arrived[i].leases = append(arrived[i].leases, s.newLease(c.queue, d, never))
		}
	}
	slices.SortFunc(arrived, func(a, b worker) int { return a.leases[0].serial - b.leases[0].serial })
	for i, w := range arrived {
		var rivals []ref
		for _, other := range arrived[i+1:] {
			for _, l := range other.leases {
				rivals = append(rivals, l.ref)
			}
		}
		var deliveries []func(*model)
		for _, l := range w.leases {
			s.checkDelivery(after, l, rivals...)
			after.deliver(l)
			deliveries = append(deliveries, func(m *model) {
				m.deliver(l)
			})
		}
		if len(arrived) == 1 {
			changes[0] = append(changes[0], deliveries...)
		} else { // nothing tells which of them this worker had settled
			changes = append(changes, deliveries)
		}
	}
	c.workers = append(c.workers, arrived...)
	return s.didTogether(nil, changes...)
}

func (s *simulation) finishConsumer(c *queueConsumer) error {
	s.tracef("  stop consuming %v", c.queue)
	var calls []call[*millrace.Delivery]
	var changes [][]func(*model)
	for _, w := range c.workers {
		calls, changes = append(calls, w.call), append(changes, s.settlements(w, nil))
	}
	s.consumers[c.queue] = nil
	return s.didTogether(c.finish(s, calls...), changes...)
}
