// Package topics tests topics, producers and consumer groups through the public API.
package topics

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

// rig is a broker and the machine under it: memory with fake time, or a simulated disk.
type rig struct {
	*kit.Machine // its Disk is nil in memory
	t            *testing.T
	ctx          context.Context
	log          logbook
}

// small makes blocks, segments and checkpoints frequent.
var small = host.Host{CheckpointBytes: 64 << 10, BlockBytes: 1 << 10, SegmentBytes: 8 << 10}

func newRig(t *testing.T, sizes host.Host, opts millrace.Options) *rig {
	r := &rig{t: t, ctx: t.Context()}
	opts.Logger = slog.New(slog.NewTextHandler(&r.log, nil))
	r.Machine = kit.NewMachine(t, sizes, opts)
	return r
}

func inMemory(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, host.Host{}, millrace.Options{InMemory: true})
		r.Disk = nil
		r.Open()
		test(t, r)
	})
}

func onDisk(t *testing.T, sizes host.Host, opts millrace.Options) *rig {
	r := newRig(t, sizes, opts)
	ctx, cancel := context.WithTimeout(r.ctx, time.Minute) // a call that hangs fails its own test
	t.Cleanup(cancel)
	r.ctx = ctx
	r.Open()
	return r
}

// everywhere runs a test in memory, and again on a disk.
func everywhere(t *testing.T, test func(*testing.T, *rig)) {
	t.Run("memory", func(t *testing.T) { inMemory(t, test) })
	t.Run("disk", func(t *testing.T) { test(t, onDisk(t, small, millrace.Options{})) })
}

// reopen closes the broker and opens it again. In memory it does nothing.
func (r *rig) reopen() {
	if r.Disk != nil {
		r.Reopen()
	}
}

// crash is reopen after the process, or its machine, has died.
func (r *rig) crash(successor kit.Successor) {
	if r.Disk != nil {
		logged := r.log.take()
		r.Crash(successor)
		r.log.take() // a crash is worth a line or two
		for _, line := range logged {
			r.log.add(line)
		}
	}
}

func (r *rig) kill() { r.crash((*faultfs.FS).Kill) }

// acrossRestarts runs check now, on what the journal replays, and on a checkpoint.
func (r *rig) acrossRestarts(check func()) {
	check()
	r.kill()
	check()
	r.reopen()
	check()
}

func (r *rig) pass(d time.Duration) {
	if r.Disk != nil {
		r.Clock.Advance(d)
		return
	}
	time.Sleep(d)
	synctest.Wait()
}

// segmentBytes is the size of the segment files on the disk.
func (r *rig) segmentBytes() (n int64) {
	for _, name := range r.Disk.Files(r.Dir) {
		if info, err := r.Disk.Stat(name); err == nil && filepath.Ext(name) == ".seg" {
			n += info.Size
		}
	}
	return n
}

// Most tests need only the topic "t" and the group "g".

func (r *rig) declare(cfg millrace.TopicConfig) *millrace.Topic {
	return kit.Must(r.DeclareTopic("t", cfg))
}

func (r *rig) declareGroup(cfg millrace.GroupConfig) *millrace.ConsumerGroup {
	if cfg.Topics == nil {
		cfg.Topics = []string{"t"}
	}
	return kit.Must(r.DeclareGroup("g", cfg))
}

func (r *rig) topic() *millrace.Topic         { return kit.Must(r.Topic("t")) }
func (r *rig) group() *millrace.ConsumerGroup { return kit.Must(r.Group("g")) }
func (r *rig) info() millrace.TopicInfo       { return kit.Must(r.topic().Info()) }
func (r *rig) groupInfo() millrace.GroupInfo  { return kit.Must(r.group().Info()) }
func (r *rig) join() *millrace.Member         { return kit.Must(r.group().Join()) }

func (r *rig) publish(msgs ...millrace.Message) { kit.Check(r.topic().Publish(r.ctx, msgs...)) }

// put appends bodies to a partition.
func (r *rig) put(partition int, bodies ...string) {
	kit.Must(r.topic().AppendTo(r.ctx, partition, kit.Messages(bodies...)...))
}

func (r *rig) records(opts millrace.ReadOptions) (all []millrace.Record) {
	for record, err := range r.topic().Read(r.ctx, opts) {
		all = append(all, kit.Must(record, err))
	}
	return all
}

func (r *rig) wantRead(opts millrace.ReadOptions, want ...string) {
	r.t.Helper()
	kit.WantBodies(r.t, bodies(r.records(opts)), want...)
}

func (r *rig) wantAll(want ...string) {
	r.t.Helper()
	r.wantRead(millrace.ReadOptions{}, want...)
}

func (r *rig) wantLag(want int64) {
	r.t.Helper()
	kit.WantEqual(r.t, kit.Must(r.group().Lag()), want)
}

// readError returns the first error that a Read yields.
func (r *rig) readError(opts millrace.ReadOptions) error {
	for _, err := range r.topic().Read(r.ctx, opts) {
		if err != nil {
			return err
		}
	}
	return nil
}

// take polls until it has n records.
func (r *rig) take(m *millrace.Member, n int) (got []millrace.Record) {
	for len(got) < n {
		got = append(got, kit.Must(m.Poll(r.ctx, n-len(got)))...)
	}
	return got
}

func (r *rig) wantPoll(m *millrace.Member, want ...string) []millrace.Record {
	r.t.Helper()
	got := r.take(m, len(want))
	kit.WantBodies(r.t, bodies(got), want...)
	return got
}

func (r *rig) wantIdle(m *millrace.Member) {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.ctx, 20*time.Millisecond)
	defer cancel()
	if got, err := m.Poll(ctx, 10); !errors.Is(err, context.DeadlineExceeded) {
		r.t.Fatalf("Poll = %q, %v; want it to wait", bodies(got), err)
	}
}

func wantGap(t *testing.T, err error, want millrace.GapError) {
	t.Helper()
	kit.WantErr(t, err, millrace.ErrGap)
	gap, _ := errors.AsType[*millrace.GapError](err)
	kit.WantEqual(t, *gap, want)
}

func errorOf[T any](_ T, err error) error { return err }

func from(s millrace.Start) millrace.ReadOptions { return millrace.ReadOptions{From: s} }

func at(partition int, offset int64) millrace.Position {
	return millrace.Position{Partition: partition, Offset: offset}
}

func keyed(key, body string) millrace.Message { return millrace.Message{Key: key, Body: []byte(body)} }

func bodies(records []millrace.Record) (all []string) {
	for _, r := range records {
		all = append(all, string(r.Body))
	}
	return all
}

// numbers returns those from first up to end, as text.
func numbers(first, end int) (all []string) {
	for i := first; i < end; i++ {
		all = append(all, fmt.Sprint(i))
	}
	return all
}

// noise returns messages that do not compress.
func noise(n, size int) []millrace.Message {
	msgs, source := make([]millrace.Message, n), rand.NewChaCha8([32]byte{})
	for i := range msgs {
		msgs[i].Body = make([]byte, size)
		kit.Must(source.Read(msgs[i].Body))
	}
	return msgs
}

// logbook collects lines from any goroutine.
type logbook struct {
	mu    sync.Mutex
	lines []string
}

func (l *logbook) Write(line []byte) (int, error) {
	l.add(strings.TrimSpace(string(line)))
	return len(line), nil
}

func (l *logbook) add(line string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, line)
}

// take returns the lines since the last take.
func (l *logbook) take() (lines []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lines, l.lines = l.lines, nil
	return lines
}
