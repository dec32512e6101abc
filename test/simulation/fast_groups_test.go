package simulation

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

// A group's handler must see the same with and without prefetch windows, whatever it does meanwhile.
func TestAGroupsWindowChangesNothing(t *testing.T) {
	for seed := range kit.Sample[uint64](24) {
		fast, plain := groupTranscript(t, seed, false), groupTranscript(t, seed, true)
		for i := range min(len(fast), len(plain)) {
			if fast[i] != plain[i] {
				t.Fatalf("seed %d, after %q:\n  with windows: %s\nwithout them: %s", seed, plain[max(i-4, 0):i], fast[i], plain[i])
			}
		}
		kit.WantEqual(t, len(fast), len(plain))
	}
}

// groupStory is one handler's way through a backlog, with a kill now and then.
type groupStory struct {
	*rand.Rand
	*kit.Machine
	topic *millrace.Topic
	group *millrace.ConsumerGroup
	lines []string
}

func groupTranscript(t *testing.T, seed uint64, noFastPaths bool) []string {
	s := groupStory{Rand: rand.New(rand.NewPCG(seed, 1))}
	s.Machine = kit.NewMachine(t, host.Host{NoFastPaths: noFastPaths}, millrace.Options{Durability: millrace.Written})
	s.Open()
	cfg := millrace.TopicConfig{Partitions: 1 + 2*s.IntN(2)}
	for range 4 {
		s.topic = kit.Must(s.DeclareTopic("t", cfg))
		s.group = kit.Must(s.DeclareGroup("g", millrace.GroupConfig{Topics: []string{"t"}, Retry: millrace.RetryPolicy{MinBackoff: -1}}))
		s.look()
		s.publish(500)
		var left *faultfs.FS
		ctx, stop := context.WithCancel(t.Context())
		calls := 100 + s.IntN(300)
		kit.Check(s.group.Consume(ctx, func(_ context.Context, r millrace.Record) error {
			s.lines = append(s.lines, fmt.Sprint(r.Position, r.Key))
			if calls--; calls > 0 {
				return s.act(r)
			}
			left = s.Disk.Kill()
			stop()
			return nil
		}, millrace.ConsumeOptions{}))
		stop()
		s.Crash(func(*faultfs.FS) *faultfs.FS { return left })
	}
	return s.lines
}

func (s *groupStory) publish(n int) {
	msgs := make([]millrace.Message, n)
	for i := range msgs {
		if msgs[i].Key = fmt.Sprint("k", s.IntN(40)); s.IntN(200) == 0 {
			msgs[i].TTL = 1000 * time.Hour
		}
	}
	kit.Check(s.topic.Publish(context.Background(), msgs...))
}

func (s *groupStory) look() {
	info := kit.Must(s.group.Info())
	line := fmt.Sprint("lag ", info.Lag, ", delivered ", info.Delivered)
	for _, p := range info.Partitions {
		line += fmt.Sprint(", committed ", p.Committed)
	}
	s.lines = append(s.lines, line)
}

func (s *groupStory) act(r millrace.Record) error {
	switch ctx := context.Background(); s.IntN(400) {
	case 0:
		return errors.New("no luck")
	case 1:
		kit.Check(s.Update(ctx, func(tx *millrace.Tx) error { return tx.CommitOffset(r) }))
	case 2:
		kit.Check(s.group.Seek(ctx, millrace.Oldest()))
	case 3:
		kit.Check(errors.Join(s.group.Pause(ctx), s.group.Resume(ctx)))
	case 4:
		kit.Check(kit.Must(s.group.Join()).Close())
	case 5, 6, 7, 8:
		s.publish(3)
	case 9, 10, 11, 12, 13, 14, 15, 16:
		s.look()
	}
	return nil
}
