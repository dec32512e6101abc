package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/millrace/millrace"
)

// ForwardQueue sends q's messages to a sink, in order and at least once, and acks each
// when the far side has confirmed it. One that the far side will never take is rejected.
//
// Neither an outage nor a crash spends an attempt.
//
// It returns nil once ctx has ended, or else a [Fatal] error or the broker's. By then
// no Send is running. [millrace.Broker.Shutdown] ends it as ctx does, but with ErrClosed.
func ForwardQueue(ctx context.Context, q *millrace.Queue, to Sink, opts Options) error {
	if q == nil {
		return invalid("the queue is nil")
	}
	return forward(ctx, q, to, opts, (*forwarder).deliveries)
}

// ForwardGroup is ForwardQueue for a consumer group, and keeps the order of each
// partition. A record that the far side will never take goes to the group's DeadLetter,
// or to "<group>.dead", with the cause in [ErrorHeader]. The group's Retry plays no part.
func ForwardGroup(ctx context.Context, g *millrace.ConsumerGroup, to Sink, opts Options) error {
	if g == nil {
		return invalid("the group is nil")
	}
	return forward(ctx, g, to, opts, func(f *forwarder, records []millrace.Record) error {
		return f.records(g, records)
	})
}

// forwarder is one call of ForwardQueue or ForwardGroup.
type forwarder struct {
	Options
	sink     Sink
	running  context.Context // ends when nothing more is to be tried
	sending  context.Context // ends when a Send is to give up
	stop     context.CancelCauseFunc
	failures atomic.Int64            // in a row
	spare    chan []millrace.Message // the slice of a batch that went well, for the next
}

// slice returns room for n messages.
func (f *forwarder) slice(n int) (msgs []millrace.Message) {
	select {
	case msgs = <-f.spare:
	default:
	}
	return slices.Grow(msgs, n)[:n]
}

func (f *forwarder) recycle(msgs []millrace.Message) {
	clear(msgs)
	select {
	case f.spare <- msgs[:0]:
	default:
	}
}

// origin is a queue or a group, which has a configuration C and hands out batches of T.
type origin[C, T any] interface {
	Name() string
	Config() (C, error)
	Draining() <-chan struct{}
	ConsumeBatch(context.Context, func(context.Context, []T) error, millrace.BatchOptions) error
}

var errShutdown = fmt.Errorf("%w: the broker is shutting down", millrace.ErrClosed)

// forward runs handle on each batch. An error from handle leaves the batch for a later run.
func forward[C, T any](ctx context.Context, from origin[C, T], to Sink, opts Options, handle func(*forwarder, []T) error) error {
	if to == nil {
		return invalid("the sink is nil")
	}
	if err := opts.complete(from.Name()); err != nil {
		return err
	}
	f := &forwarder{Options: opts, sink: to, spare: make(chan []millrace.Message, 1)}
	f.running, f.stop = context.WithCancelCause(ctx)
	var abandon context.CancelFunc
	f.sending, abandon = opts.lingering(f.running)
	handlers := semaphore.NewWeighted(math.MaxInt64)
	var watcher sync.WaitGroup
	watcher.Go(func() {
		select {
		case <-from.Draining():
			f.stop(errShutdown)
		case <-f.running.Done():
		}
	})

	// A handler's error costs its messages nothing once its own context has ended. So that
	// context gets the least grace there is, and Send gets another.
	err := from.ConsumeBatch(f.running, func(handling context.Context, batch []T) error {
		err := handlers.Acquire(f.running, 1)
		if err == nil {
			defer handlers.Release(1)
			err = handle(f, batch)
		}
		if err != nil {
			f.stop(err)
			<-handling.Done()
		}
		return err
	}, millrace.BatchOptions{
		ConsumeOptions: millrace.ConsumeOptions{Workers: opts.Workers, Grace: 1, ForgiveCrashes: true},
		MaxCount:       opts.MaxCount, MaxBytes: opts.MaxBytes, MaxWait: opts.MaxWait, ReadAhead: true, Borrow: true,
	})

	f.stop(nil)
	watcher.Wait()
	abandon()
	// When the broker closes, ConsumeBatch does not wait for its handlers.
	_ = handlers.Acquire(context.WithoutCancel(ctx), math.MaxInt64)
	switch cause := context.Cause(f.running); {
	case isFatal(cause):
		return cause
	case err == nil && errors.Is(cause, errShutdown):
		_, stopped := from.Config() // says whether the broker has failed
		return cmp.Or(stopped, cause)
	}
	return err
}

// deliveries makes one try. What is left waits out the backoff in its place in the
// queue, where the queue's limits still apply to it.
func (f *forwarder) deliveries(batch []*millrace.Delivery) error {
	msgs := f.slice(len(batch))
	for i, d := range batch {
		msgs[i] = d.Message
	}
	outcomes, failure := f.try(msgs)
	for i, outcome := range outcomes {
		var err error
		switch {
		case outcome == nil:
			err = batch[i].Ack()
		case refused(outcome):
			err = batch[i].Reject(outcome)
		default:
			err = batch[i].Release(0)
		}
		if err != nil {
			return Fatal(err)
		}
	}
	return f.pause(failure)
}

// records tries until each is confirmed or dead-lettered.
func (f *forwarder) records(g *millrace.ConsumerGroup, batch []millrace.Record) error {
	msgs := f.slice(len(batch))
	for i := range batch {
		msgs[i] = batch[i].Message
	}
	for len(msgs) > 0 {
		outcomes, failure := f.try(msgs)
		if slices.ContainsFunc(outcomes, refused) {
			failure = cmp.Or(failure, bury(f.sending, g, msgs, outcomes))
		}
		var left []millrace.Message
		for i, outcome := range outcomes {
			if outcome != nil {
				left = append(left, msgs[i])
			}
		}
		if err := f.pause(failure); err != nil {
			return err
		}
		msgs = left
	}
	return nil
}

// bury dead-letters the records of a group that were refused, and clears their outcomes.
func bury(ctx context.Context, g *millrace.ConsumerGroup, msgs []millrace.Message, outcomes Errors) error {
	cfg, err := g.Config()
	for i := 0; i < len(msgs) && err == nil; i++ {
		if !refused(outcomes[i]) {
			continue
		}
		letter := deadLetter(msgs[i], outcomes[i])
		if cfg.DeadLetter != nil {
			// A destination that has publishers wait for room must not hold up the rest.
			brief, cancel := context.WithTimeout(ctx, 5*time.Second)
			if err = cfg.DeadLetter.Publish(brief, letter); err != nil && brief.Err() != nil {
				cfg.DeadLetter = nil
			}
			cancel()
		}
		if cfg.DeadLetter == nil || err != nil {
			err = publishDead(ctx, g, letter, msgs[i].Headers)
		}
		if err == nil {
			outcomes[i] = nil
		}
	}
	return err
}

// publishDead publishes to "<group>.dead". If the cause takes a letter over a limit, it
// goes with its own headers alone.
func publishDead(ctx context.Context, g *millrace.ConsumerGroup, letter millrace.Message, own map[string]string) error {
	dead, err := g.Dead()
	if err != nil {
		return err
	}
	if err = dead.Publish(ctx, letter); unfit(err) {
		letter.Headers = own
		err = dead.Publish(ctx, letter)
	}
	return err
}

// pause waits after a try that failed, and returns an error if no other is to follow.
func (f *forwarder) pause(failure error) error {
	switch {
	case failure == nil:
		f.failures.Store(0)
	case isFatal(failure), !f.backOff(f.running, int(f.failures.Add(1)), failure):
		return failure
	}
	return nil
}

// refused reports whether an outcome sends its message to the dead-letter queue.
func refused(outcome error) bool { return millrace.IsPermanent(outcome) && !isFatal(outcome) }

// try sends msgs, and returns the outcome of each, or nil if all were confirmed, and
// msgs is then not to be used. Failure is why some are left to be tried again, if any are.
func (f *forwarder) try(msgs []millrace.Message) (outcomes Errors, failure error) {
	if outcomes = f.send(msgs); outcomes == nil {
		f.recycle(msgs)
		return nil, nil
	}
	var refusals int
	var refusal error
	waiting := map[string]error{} // by key
	for i, outcome := range outcomes {
		switch key := msgs[i].Key; {
		case outcome == nil:
			outcomes[i] = waiting[key]
		case refused(outcome):
			refusals, refusal = refusals+1, cmp.Or(refusal, outcome)
		default:
			if failure == nil || isFatal(outcome) {
				failure = outcome
			}
			if key != "" {
				waiting[key] = outcome
			}
		}
	}
	f.logDead(refusals, refusal)
	return outcomes, failure
}

// send returns the outcome of each message, or nil if all were confirmed. It halves a
// batch that is refused whole.
func (f *forwarder) send(msgs []millrace.Message) Errors {
	err := f.call(msgs)
	if err == nil {
		return nil
	}
	if each, ok := errors.AsType[Errors](err); ok && !isFatal(err) {
		if len(each) == len(msgs) {
			return slices.Clone(each)
		}
		err = Fatal(fmt.Errorf("the sink gave %d outcomes for %d messages", len(each), len(msgs)))
	}
	if !refused(err) || len(msgs) == 1 {
		return slices.Repeat(Errors{err}, len(msgs))
	}
	outcomes, half := make(Errors, len(msgs)), len(msgs)/2
	copy(outcomes, f.send(msgs[:half]))
	if i := slices.IndexFunc(outcomes, func(err error) bool { return err != nil && !refused(err) }); i >= 0 {
		// The second half must not overtake what is left of the first.
		copy(outcomes[half:], slices.Repeat(outcomes[i:i+1], len(msgs)-half))
	} else {
		copy(outcomes[half:], f.send(msgs[half:]))
	}
	return outcomes
}

func (f *forwarder) call(msgs []millrace.Message) error {
	ctx := f.sending
	if f.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, f.Timeout)
		defer cancel()
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	defer f.reportStall(len(msgs))()
	return guarded(func() error { return f.sink.Send(ctx, msgs) })
}

// reportStall logs after five seconds, and then each minute, until stop is called. Many
// clients wait out an outage inside one call, and return no error.
func (f *forwarder) reportStall(count int) (stop func()) {
	began, sent, reported := time.Now(), make(chan struct{}), make(chan struct{})
	timer := time.AfterFunc(5*time.Second, func() {
		defer close(reported)
		for {
			f.Logger.Warn("millrace connector is still waiting for the far side to confirm", "count", count, "waited", time.Since(began).Round(time.Second))
			select {
			case <-sent:
				return
			case <-time.After(time.Minute):
			}
		}
	})
	return func() {
		if close(sent); !timer.Stop() {
			<-reported
		}
	}
}
