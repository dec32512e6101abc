package topics

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

func TestOpenRefusals(t *testing.T) {
	held, foreign := t.TempDir(), t.TempDir()
	kit.Open(t, held, nil)
	kit.WantErr(t, errorOf(millrace.Open(held, nil)), millrace.ErrLocked)
	kit.Check(os.WriteFile(filepath.Join(foreign, "notes.txt"), nil, 0o600))
	kit.WantErr(t, errorOf(millrace.Open(foreign, nil)), millrace.ErrInvalid)
	kit.WantEqual(t, len(kit.Must(os.ReadDir(foreign))), 1)
	kit.WantErr(t, errorOf(millrace.Open("", nil)), millrace.ErrInvalid)
	for _, opts := range []millrace.Options{{Durability: 3}, {MaxDiskBytes: 1}, {MaxMemoryBytes: -1}, {MaxMessageBytes: -1}, {MaxBatchBytes: -1}} {
		kit.WantErr(t, errorOf(millrace.Open(t.TempDir(), &opts)), millrace.ErrInvalid)
	}
}

func TestInMemoryMakesNoFiles(t *testing.T) {
	dir := t.TempDir()
	b := kit.Open(t, dir, &millrace.Options{InMemory: true})
	kit.Check(kit.Must(b.DeclareTopic("t", millrace.TopicConfig{})).Publish(t.Context(), noise(300, 10<<10)...))
	kit.Check(b.Close())
	kit.WantEqual(t, len(kit.Must(os.ReadDir(dir))), 0)
}

func TestReadOnlyReadsAndChangesNothing(t *testing.T) {
	r := onDisk(t, small, millrace.Options{})
	r.declare(retain(1, millrace.Retention{MaxAge: time.Hour}))
	r.declareGroup(millrace.GroupConfig{})
	r.put(0, "a")
	r.Options.ReadOnly = true
	r.kill()
	r.pass(2 * time.Hour)
	r.wantAll("a")
	r.wantLag(1)
	for _, err := range []error{
		r.topic().Publish(r.ctx, millrace.Message{}), r.topic().AddPartitions(r.ctx, 1), errorOf(r.group().Join()),
		r.group().Seek(r.ctx, millrace.Newest()), r.group().Delete(), errorOf(r.DeclareTopic("u", millrace.TopicConfig{})),
	} {
		kit.WantErr(t, err, millrace.ErrInvalid)
	}
}

func TestCloseWakesEveryBlockedCall(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		g, topic := r.withGroup(2), r.topic()
		r.put(0, "a")
		cancelled := make(chan struct{})
		c := consume(r, millrace.ConsumeOptions{}, func(ctx context.Context, _ string) error {
			<-ctx.Done()
			close(cancelled)
			return nil
		})
		m, results := r.join(), make(chan error)
		go func() { results <- errorOf(m.Poll(r.ctx, 1)) }()
		go func() { results <- r.readError(millrace.ReadOptions{Follow: true}) }()
		r.pass(0)
		kit.Check(r.Err())
		kit.Check(r.Close())
		<-cancelled
		<-r.Done()
		for _, err := range append(everyCall(r, topic, g), <-c.result, <-results, <-results, r.Err(), r.Sync(r.ctx), m.Rewind(),
			errorOf(r.Topic("t")), errorOf(r.Groups()), errorOf(r.DeclareTopic("u", millrace.TopicConfig{}))) {
			kit.WantErr(t, err, millrace.ErrClosed)
		}
		kit.Check(m.Close())
	})
}

func TestCloseFromAHandler(t *testing.T) {
	r := onDisk(t, small, millrace.Options{})
	g, b := r.withGroup(1), r.Broker
	r.put(0, "a", "b")
	kit.WantErr(t, g.Consume(r.ctx, func(_ context.Context, record millrace.Record) error {
		if record.Offset == 1 {
			return b.Close()
		}
		return nil
	}, millrace.ConsumeOptions{}), millrace.ErrClosed)
	r.reopen()
	r.wantPoll(r.join(), "b")
}

func TestShutdownLetsARunningHandlerCommit(t *testing.T) {
	r := onDisk(t, small, millrace.Options{})
	g, b := r.withGroup(1), r.Broker
	r.put(0, "a", "b")
	idle := kit.Must(kit.Must(r.DeclareGroup("idle", millrace.GroupConfig{Topics: []string{"t"}, From: millrace.Newest()})).Join())
	down := make(chan error)
	kit.WantErr(t, g.Consume(r.ctx, func(context.Context, millrace.Record) error {
		go func() { down <- b.Shutdown(r.ctx) }()
		if _, err := idle.Poll(r.ctx, 1); err == nil { // it returns once the shutdown has begun
			t.Error("Poll went on")
		}
		return nil
	}, millrace.ConsumeOptions{}), millrace.ErrClosed)
	kit.Check(<-down)
	r.Open()
	r.wantPoll(r.join(), "b")
	kit.WantBodies(t, r.log.take())
}

func TestShutdownGivesUpWithItsContext(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		r.withGroup(1)
		r.put(0, "a")
		c := consume(r, millrace.ConsumeOptions{}, func(ctx context.Context, _ string) error {
			<-ctx.Done()
			return ctx.Err()
		})
		ctx, cancel := context.WithTimeout(r.ctx, time.Minute)
		defer cancel()
		kit.WantErr(t, r.Shutdown(ctx), context.DeadlineExceeded)
		kit.WantErr(t, <-c.result, millrace.ErrClosed)
	})
}
