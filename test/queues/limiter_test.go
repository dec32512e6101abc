package queues_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

// oneASecond reserves each caller the next free second, as a rate.Limiter with a burst of 1 does.
func oneASecond() limiter {
	var mu sync.Mutex
	var next time.Time
	return func(ctx context.Context) error {
		mu.Lock()
		wait := max(time.Until(next), 0)
		next = time.Now().Add(wait + time.Second)
		mu.Unlock()
		select {
		case <-time.After(wait):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// starts notes when handlers are given what.
type starts struct {
	began time.Time
	mu    sync.Mutex
	all   []string
}

func (s *starts) note(bodies ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = append(s.all, fmt.Sprint(time.Since(s.began), bodies))
}

func (s *starts) want(t *testing.T, want ...string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	kit.WantBodies(t, s.all, want...)
}

func consumeLimited(t *testing.T, b *millrace.Broker, consume consumer) *starts {
	s := &starts{began: time.Now()}
	go consume(t.Context(), b, s.note)
	synctest.Wait()
	return s
}

func TestALimiterLeavesMessagesInTheQueueUntilTheyCanStart(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{TTL: 2500 * time.Millisecond})
		publish(t, q, kit.Numbered("m", 50)...)
		s := consumeLimited(t, b, workers("q", options{Workers: 50, Limiter: oneASecond()}))
		wantStats(t, q, stats{Ready: 49, Bytes: 138})
		pass(1500 * time.Millisecond)
		send(t, q, message{Body: []byte("urgent"), Priority: 255})
		pass(time.Hour - 1500*time.Millisecond)
		publish(t, q, "a", "b", "c")
		pass(time.Hour)
		s.want(t, "0s [m0]", "1s [m1]", "2s [urgent]", "1h0m0s [a]", "1h0m1s [b]", "1h0m2s [c]")
		kit.WantEqual(t, [2]int64{info(q).Delivered, info(q).Dropped}, [2]int64{6, 48})
	})
}

func TestALimitedBatchIsTakenWhenAllOfItCanStart(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		q := declare(b, "q", config{})
		publish(t, q, "a", "b", "c", "d")
		s := consumeLimited(t, b, batches(millrace.BatchOptions{
			ConsumeOptions: options{Workers: 4, Limiter: oneASecond()}, MaxCount: 3, MaxWait: 16 * time.Second,
		}))
		wantStats(t, q, stats{Ready: 4, Bytes: 4})
		pass(time.Minute)
		publish(t, q, "e")
		pass(1500 * time.Millisecond)
		publish(t, q, "f", "g")
		pass(time.Minute)
		s.want(t, "2s [a b c]", "18s [d]", "1m4s [e f g]")
	})
}

func TestALimitedBatchWastesNoTurnOnMessagesThatWaitForTheirKey(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		send(t, declare(b, "q", config{OrderByKey: true}), keyed("k1", "k2", "k3", "k4")...)
		s := consumeLimited(t, b, batches(millrace.BatchOptions{ConsumeOptions: options{Limiter: oneASecond()}, MaxCount: 3}))
		pass(time.Minute)
		s.want(t, "0s [k1]", "1s [k2]", "2s [k3]", "3s [k4]")
	})
}

func TestALimitedBatchEndsAtMaxBytes(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		publish(t, declare(b, "q", config{}), "aa", "bb", "cc", "dd", "ee")
		s := consumeLimited(t, b, batches(millrace.BatchOptions{ConsumeOptions: options{Limiter: oneASecond()}, MaxBytes: 4}))
		pass(time.Minute)
		s.want(t, "1s [aa bb]", "3s [cc dd]", "4s [ee]")
	})
}

func TestARecordThatExpiresWhileItWaitsForALimiterDoesNotStart(t *testing.T) {
	kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
		send(t, topicT(b, millrace.TopicConfig{}), message{Body: []byte("a")}, message{Body: []byte("b"), TTL: time.Millisecond}, message{Body: []byte("c")})
		kit.Must(b.DeclareGroup("g", millrace.GroupConfig{Topics: []string{"t"}}))
		s := consumeLimited(t, b, groupBatches(millrace.BatchOptions{ConsumeOptions: options{Limiter: oneASecond()}, MaxCount: 1}))
		pass(time.Minute)
		s.want(t, "0s [a]", "1s [c]")
	})
}
