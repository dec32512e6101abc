package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

// copyUntil has handlers copy one queue to another, and stops the disk after so many
// messages. It returns those whose acks were flushed by then.
func copyUntil(m *machine, last int64) []string {
	in, out := m.queue("in", millrace.QueueConfig{}), m.queue("out", millrace.QueueConfig{})
	ctx, stop := context.WithCancel(m.T.Context())
	defer stop()
	var handled atomic.Int64
	var mu sync.Mutex
	var flushed []string
	var workers sync.WaitGroup
	for range 3 {
		workers.Go(func() {
			var acked []string // a worker is given a message only once its last is acked
			_ = in.Consume(ctx, func(ctx context.Context, d *millrace.Delivery) error {
				switch n := handled.Add(1); {
				case n == last:
					m.Disk.Freeze()
					stop()
				case n%150 == 0 && m.Sync(ctx) == nil:
					mu.Lock()
					flushed = append(flushed, acked...)
					mu.Unlock()
				}
				err := out.Publish(context.WithoutCancel(ctx), millrace.Message{Body: d.Body})
				if err == nil {
					acked = append(acked, string(d.Body))
				}
				return err
			}, millrace.ConsumeOptions{})
		})
	}
	workers.Wait()
	mu.Lock() // a handler may outlive the broker that failed under it
	defer mu.Unlock()
	return slices.Clone(flushed)
}

func TestHandlersLoseNothingToPowerLoss(t *testing.T) {
	t.Parallel()
	for seed := range uint64(20) {
		m := newMachine(t, millrace.Options{Durability: millrace.Written})
		m.Disk, m.CheckpointBytes, m.BlockBytes = faultfs.New(seed), 32<<10, 4<<10
		m.Open()
		all := kit.Numbered(fmt.Sprint(seed, "."), 1000)
		m.publish(m.queue("in", millrace.QueueConfig{}), all...)
		kit.Check(m.Sync(t.Context()))
		flushed := copyUntil(m, 1+rand.New(rand.NewPCG(seed, 0)).Int64N(900))
		m.Crash((*faultfs.FS).PowerLoss)

		left, copied := kit.Drain(m.queue("in", millrace.QueueConfig{})), kit.Drain(m.queue("out", millrace.QueueConfig{}))
		for _, body := range all {
			if isLeft := slices.Contains(left, body); isLeft && slices.Contains(flushed, body) {
				t.Fatalf("%s came back, though its ack was flushed", body)
			} else if !isLeft && !slices.Contains(copied, body) {
				t.Fatalf("%s is in neither queue", body)
			}
		}
		kit.Check(m.Close())
	}
}
