package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// A workload runs on one system and returns a figure for each goal of its row.
type workload func(*system, trial) ([]float64, error)

// rate makes a workload of laps that together last the trial's time.
func rate(fn func(*system, trial) (lap, error)) workload {
	return func(s *system, t trial) ([]float64, error) {
		perSecond, err := sustain(t, func(t trial) (lap, error) { return fn(s, t) })
		return []float64{perSecond}, err
	}
}

func closeInto(err *error, c io.Closer) { *err = errors.Join(*err, c.Close()) }

// fill drives l into a new log and closes it. Unless the appends were Synced,
// the time includes closing, which flushes: a rate that only fills the page
// cache does not hold.
func fill(s *system, t trial, l load) (tally, time.Duration, error) {
	log, err := s.openLog(t, l.goroutines)
	if err != nil {
		return 0, 0, err
	}
	sent, start, err := l.drive(t, log.appender)
	elapsed := time.Since(start)
	closeInto(&err, log)
	if !t.Synced {
		elapsed = time.Since(start)
	}
	return sent, elapsed, err
}

func appending(goroutines, batch int) workload {
	return rate(func(s *system, t trial) (_ lap, err error) {
		sent, elapsed, err := fill(s, t, load{goroutines: goroutines, batch: batch})
		if err != nil {
			return lap{}, err
		}
		log, err := s.openLog(t, 1)
		if err != nil {
			return lap{}, err
		}
		defer closeInto(&err, log)
		return lap{sent.count(), elapsed}, plainPass(log, sent, 0)
	})
}

// A pass reads a log once, and checks it against what was sent.
type pass func(log logStore, sent tally, number int) error

func plainPass(log logStore, sent tally, _ int) error {
	var got tally
	if err := log.replay(got.add); err != nil {
		return err
	}
	return got.check(sent)
}

func groupPass(log logStore, sent tally, number int) error {
	var got tally
	if err := log.(groupStore).replayGroup("g"+strconv.Itoa(number), sent.count(), got.add); err != nil {
		return err
	}
	return got.check(sent)
}

// fillForReplay leaves a closed log of 256 MiB, to outgrow a system's own caches,
// or as much of that as the system can write in the trial's time.
func fillForReplay(s *system, t trial) (tally, error) {
	sent, _, err := fill(s, t, load{goroutines: 1, batch: 1000, limit: min(t.Backlog, 256<<20/int64(t.Size))})
	return sent, errors.Join(err, settle())
}

// replaying reads a reopened log over and over, from the page cache.
func replaying(read pass) workload {
	return rate(func(s *system, t trial) (l lap, err error) {
		sent, err := fillForReplay(s, t)
		if err != nil {
			return l, err
		}
		log, err := s.openLog(t, 1)
		if err != nil {
			return l, err
		}
		defer closeInto(&err, log)
		for n, start := 0, time.Now(); err == nil && l.elapsed < t.Time; n++ {
			err = read(log, sent, n)
			l = lap{l.messages + sent.count(), time.Since(start)}
		}
		return l, err
	})
}

// replayingCold opens a log and reads it once, with none of its files in the page
// cache, over and over. The time includes opening, since some systems read ahead then.
var replayingCold = rate(func(s *system, t trial) (l lap, err error) {
	sent, err := fillForReplay(s, t)
	for err == nil && l.elapsed < t.Time {
		if err := evict(t.Dir); err != nil {
			return l, err
		}
		start := time.Now()
		var log logStore
		if log, err = s.openLog(t, 1); err == nil {
			err = plainPass(log, sent, 0)
			l = lap{l.messages + sent.count(), l.elapsed + time.Since(start)}
			closeInto(&err, log)
		}
	}
	return l, err
})

// patience is how long a message may take before it counts as lost.
const patience = time.Minute

// await polls until done, or until ctx ends or patience runs out.
func await(ctx context.Context, done func() (bool, error)) error {
	for start := time.Now(); time.Since(start) < patience; time.Sleep(time.Millisecond) {
		if ok, err := done(); ok || err != nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
	}
	return fmt.Errorf("messages are still missing after %v", patience)
}

// consumers are the running consumers of every queue of a store.
type consumers struct {
	ctx   context.Context // ends if one of them fails
	store queueStore
	got   []sharedTally
	stop  func() error
}

// startConsumers shows each body to observe, if that is not nil.
func startConsumers(store queueStore, queues, workers int, observe func([]byte)) *consumers {
	ctx, cancel := context.WithCancel(context.Background())
	group, ctx := errgroup.WithContext(ctx)
	c := &consumers{ctx: ctx, store: store, got: make([]sharedTally, queues)}
	c.stop = func() error { cancel(); return group.Wait() }
	for i := range queues {
		group.Go(func() error {
			return store.consume(ctx, i, workers, func(body []byte) {
				if observe != nil {
					observe(body)
				}
				c.got[i].add(body)
			})
		})
	}
	return c
}

func (c *consumers) Close() error { return c.stop() }

// reach waits until every queue has delivered n messages.
func (c *consumers) reach(n int64) error {
	return await(c.ctx, func() (bool, error) {
		for i := range c.got {
			if c.got[i].load().count() < n {
				return false, nil
			}
		}
		return true, nil
	})
}

// drain waits until every queue has delivered just what was sent, and counted the acks.
func (c *consumers) drain(sent tally) error {
	if err := errors.Join(c.store.flush(), c.reach(sent.count())); err != nil {
		return err
	}
	err := await(c.ctx, func() (bool, error) {
		n, err := c.store.backlog()
		return n == 0, err
	})
	for i := range c.got {
		err = errors.Join(err, c.got[i].load().check(sent))
	}
	return err
}

// queueing counts deliveries, from the first publish to the last ack. Producers
// pause while they are a window ahead, so that both sides work throughout.
func queueing(producers, queues, workers int) workload {
	const window, checkEvery = 16384, 256
	return rate(func(s *system, t trial) (_ lap, err error) {
		store, err := s.openQueues(t, queues)
		if err != nil {
			return lap{}, err
		}
		defer closeInto(&err, store)
		c := startConsumers(store, queues, workers, nil)
		defer closeInto(&err, c)

		var published atomic.Int64
		sent, start, err := load{goroutines: producers, batch: 1}.drive(t, func() func([][]byte) error {
			var own struct {
				n int
				_ [120]byte // keeps other producers' counts off this cache line
			}
			return func(bodies [][]byte) error {
				err := store.publish(bodies[0])
				if own.n++; err != nil || own.n%checkEvery != 0 {
					return err
				}
				return c.reach(published.Add(checkEvery) - window)
			}
		})
		if err == nil {
			err = c.drain(sent)
		}
		return lap{sent.count() * int64(queues), time.Since(start)}, err
	})
}

// updating keeps one message in the queue for each goroutine. An update acks
// one, publishes its successor, and puts a few bytes under a new key.
func updating(goroutines int) workload {
	return rate(func(s *system, t trial) (_ lap, err error) {
		store, err := s.openQueues(t, 1)
		if err != nil {
			return lap{}, err
		}
		defer closeInto(&err, store)
		seeded, _, err := load{goroutines: goroutines, batch: 1, limit: 1}.drive(t, each(store.publish))
		if err != nil {
			return lap{}, err
		}

		updater := store.(updateStore)
		var acked sharedTally
		var puts []*[]byte // each goroutine's keys and values, end to end
		visit := acked.add
		sent, start, err := load{goroutines: goroutines, batch: 1}.drive(t, func() func([][]byte) error {
			own := new([]byte)
			puts = append(puts, own)
			return func(bodies [][]byte) error {
				put := bodies[0][:minBodyBytes]
				*own = append(*own, put...)
				return updater.update(visit, bodies[0], string(put[:serialBytes]), put[serialBytes:])
			}
		})
		l := lap{sent.count(), time.Since(start)}
		if err != nil {
			return l, err
		}

		for _, own := range puts {
			for put := range slices.Chunk(*own, minBodyBytes) {
				if value, err := updater.get(string(put[:serialBytes])); err != nil || !bytes.Equal(value, put[serialBytes:]) {
					return l, errors.Join(errors.New("a put was lost"), err)
				}
			}
		}
		c := startConsumers(store, 1, 1, nil)
		defer closeInto(&err, c)
		return l, c.drain(seeded + sent - acked.load())
	})
}

// latency returns the median and the 99th percentile of the time from calling
// publish to entering the handler, with 2 ms of sleep before each publish.
func latency(s *system, t trial) (_ []float64, err error) {
	store, err := s.openQueues(t, 1)
	if err != nil {
		return nil, err
	}
	defer closeInto(&err, store)
	var waits []time.Duration
	epoch := time.Now()
	c := startConsumers(store, 1, 1, func(body []byte) {
		waits = append(waits, time.Since(epoch)-time.Duration(binary.LittleEndian.Uint64(body[serialBytes:]))) //nolint:gosec // written below
	})
	sent, _, err := load{goroutines: 1, batch: 1}.drive(t, each(func(body []byte) error {
		time.Sleep(2 * time.Millisecond)
		binary.LittleEndian.PutUint64(body[serialBytes:], uint64(time.Since(epoch))) //nolint:gosec // never negative
		return store.publish(body)
	}))
	if err == nil {
		err = c.drain(sent)
	}
	if closeInto(&err, c); err != nil {
		return nil, err
	}
	slices.Sort(waits)
	return []float64{waits[len(waits)/2].Seconds(), waits[len(waits)*99/100].Seconds()}, nil
}
