package topics

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

func TestWhereAReadStarts(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.declare(millrace.TopicConfig{Partitions: 2})
		r.put(0, "a0", "a1")
		r.put(1, "b0")
		r.pass(time.Minute)
		between := r.Now()
		r.put(0, "a2")
		r.put(1, "b1")
		r.acrossRestarts(func() {
			for name, tc := range map[string]struct {
				opts millrace.ReadOptions
				want string
			}{
				"oldest":           {from(millrace.Oldest()), "a0 a1 a2 b0 b1"},
				"newest":           {from(millrace.Newest()), ""},
				"offset":           {from(millrace.AtOffset(1)), "a1 a2 b1"},
				"past one end":     {from(millrace.AtOffset(2)), "a2"},
				"past every end":   {from(millrace.AtOffset(1<<63 - 1)), ""},
				"position":         {from(millrace.AtPositions(at(0, 2))), "a2 b0 b1"},
				"no position":      {from(millrace.AtPositions()), "a0 a1 a2 b0 b1"},
				"time":             {from(millrace.AtTime(between)), "a2 b1"},
				"the zero time":    {from(millrace.AtTime(time.Time{})), "a0 a1 a2 b0 b1"},
				"a distant future": {from(millrace.AtTime(between.AddDate(5000, 0, 0))), ""},
				"a partition":      {millrace.ReadOptions{Partitions: []int{1, 1}}, "b0 b1"},
				"another's place":  {millrace.ReadOptions{Partitions: []int{1}, From: millrace.AtPositions(at(0, 1))}, "b0 b1"},
			} {
				if got := strings.Join(slices.Sorted(slices.Values(bodies(r.records(tc.opts)))), " "); got != tc.want {
					t.Errorf("%s: got %q, want %q", name, got, tc.want)
				}
			}
		})
	})
}

func TestReadRefusesBadOptions(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		r.declare(millrace.TopicConfig{})
		for _, opts := range []millrace.ReadOptions{
			from(millrace.AtOffset(-1)), from(millrace.AtPositions(at(0, -1))), from(millrace.AtPositions(at(1, 0))),
			{Partitions: []int{1}}, {Partitions: []int{-1}}, {Filter: millrace.Filter{Pattern: strings.Repeat("a", 5000)}},
		} {
			kit.WantErr(t, r.readError(opts), millrace.ErrInvalid)
		}
	})
}

func TestAtTimeIsExactAndIgnoresEventTime(t *testing.T) {
	inMemory(t, func(_ *testing.T, r *rig) {
		r.declare(millrace.TopicConfig{})
		r.publish(millrace.Message{Body: []byte("a"), Time: time.Now().Add(time.Hour)})
		r.pass(1)
		r.publish(millrace.Message{Body: []byte("b"), Time: time.Unix(1, 0)})
		r.wantRead(from(millrace.AtTime(time.Now())), "b")
		r.wantRead(from(millrace.AtTime(time.Now().Add(1))))
	})
}

func TestAtTimeWhenTheClockSteps(t *testing.T) {
	r := onDisk(t, small, millrace.Options{})
	r.declare(millrace.TopicConfig{})
	r.declareGroup(millrace.GroupConfig{})
	const each = 700
	start, hour := r.Now(), 0
	for i, to := range []int{0, 4, 2, 1, 6, 3} {
		r.Clock.Step(time.Duration(to-hour) * time.Hour)
		r.put(0, numbers(i*each, (i+1)*each)...)
		if hour = to; i%2 == 0 {
			r.reopen()
		}
	}
	r.acrossRestarts(func() {
		for hour, batch := range []int{0, 1, 1, 1, 1, 4, 4, 6} {
			when := millrace.AtTime(start.Add(time.Duration(hour) * time.Hour))
			r.wantRead(from(when), numbers(batch*each, 6*each)...)
			kit.Check(r.group().Seek(r.ctx, when))
			r.wantLag(int64((6 - batch) * each))
		}
	})
}

func TestStartsAndKeysAreFoundByIndex(t *testing.T) {
	r := onDisk(t, host.Host{}, millrace.Options{})
	r.declare(millrace.TopicConfig{IndexKeys: true})
	var late time.Time
	for i := range 40 {
		r.pass(time.Minute)
		late = r.Now()
		r.publish(noise(200, 1000)...)
		r.publish(keyed(fmt.Sprint("k", i%20), fmt.Sprint(i)))
	}
	r.reopen()
	var read atomic.Int64
	r.Disk.SetHook(func(op faultfs.Op) error {
		if op.Kind == faultfs.OpRead {
			read.Add(op.Size)
		}
		return nil
	})
	for name, tc := range map[string]struct {
		opts millrace.ReadOptions
		want int
	}{
		"offset": {from(millrace.AtOffset(40*201 - 100)), 100},
		"time":   {from(millrace.AtTime(late)), 201},
		"key":    {millrace.ReadOptions{Key: "k7"}, 2},
		"no key": {millrace.ReadOptions{Key: "k"}, 0},
	} {
		read.Store(0)
		if got := len(r.records(tc.opts)); got != tc.want || read.Load() > r.info().Bytes/20 {
			t.Errorf("%s: %d records, want %d, for reading %d of %d bytes", name, got, tc.want, read.Load(), r.info().Bytes)
		}
	}
}

func TestAKeysHistoryIsWholeWhateverIsIndexed(t *testing.T) {
	everywhere(t, func(_ *testing.T, r *rig) {
		var want []string
		for round, indexed := range []bool{false, true, false, true, true} {
			r.declare(millrace.TopicConfig{IndexKeys: indexed})
			for _, body := range numbers(round*50, round*50+50) {
				r.publish(keyed("k", body), keyed("k\x00", "longer"), keyed("", "none"), keyed("K", "upper"))
				want = append(want, body)
			}
			r.acrossRestarts(func() {
				r.wantRead(millrace.ReadOptions{Key: "k"}, want...)
				r.wantRead(millrace.ReadOptions{Key: "k", From: millrace.AtOffset(41)}, want[11:]...)
			})
		}
	})
}

func TestAKeyIsFoundInEveryPartitionThatHasIt(t *testing.T) {
	inMemory(t, func(_ *testing.T, r *rig) {
		topic := r.declare(millrace.TopicConfig{Partitions: 3, IndexKeys: true})
		for p, body := range numbers(0, 3) {
			kit.Must(topic.AppendTo(r.ctx, p, keyed("k", body)))
		}
		r.wantRead(millrace.ReadOptions{Key: "k"}, "0", "1", "2")
		r.wantRead(millrace.ReadOptions{Key: "k", Partitions: []int{1}}, "1")
	})
}

func TestFilters(t *testing.T) {
	type headers = map[string]string
	for _, tc := range []struct {
		filter millrace.Filter
		want   []string
	}{
		{millrace.Filter{}, []string{"", "eu.paid", "us.paid", "eu.paid.late"}},
		{millrace.Filter{Pattern: "*.paid"}, []string{"eu.paid", "us.paid"}},
		{millrace.Filter{Pattern: "eu.#"}, []string{"eu.paid", "eu.paid.late"}},
		{millrace.Filter{Headers: headers{"v": "2"}}, []string{"us.paid", "eu.paid.late"}},
		{millrace.Filter{Headers: headers{"v": "2", "test": ""}}, []string{"us.paid"}},
		{millrace.Filter{Pattern: "eu.#", Headers: headers{"v": "1"}}, []string{"eu.paid"}},
		{millrace.Filter{Pattern: "nothing"}, nil},
	} {
		inMemory(t, func(_ *testing.T, r *rig) {
			r.declare(millrace.TopicConfig{})
			r.declareGroup(millrace.GroupConfig{Filter: tc.filter})
			for i, h := range []headers{nil, {"v": "1"}, {"v": "2", "test": ""}, {"v": "2"}} {
				key := []string{"", "eu.paid", "us.paid", "eu.paid.late"}[i]
				r.publish(millrace.Message{RoutingKey: key, Body: []byte(key), Headers: h})
			}
			r.wantRead(millrace.ReadOptions{Filter: tc.filter}, tc.want...)
			m := r.join()
			kit.Check(m.Commit(r.ctx, r.wantPoll(m, tc.want...)...))
			r.wantIdle(m)
			r.wantLag(0)
		})
	}
}

func TestAReadEndsWhereTheTopicDidWhenItBegan(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		topic := r.declare(millrace.TopicConfig{Partitions: 2})
		r.put(0, "a", "b")
		var got []string
		for record, err := range topic.Read(r.ctx, millrace.ReadOptions{CaughtUp: func() { got = append(got, "caught up") }}) {
			got = append(got, string(kit.Must(record, err).Body))
			r.put(0, "late")
			r.put(1, "late")
		}
		kit.WantBodies(t, got, "a", "b", "caught up")
	})
}

// follow notes what a following Read yields. The result returns what is new.
func follow(ctx context.Context, r *rig, opts millrace.ReadOptions) func() []string {
	var seen logbook
	opts.Follow, opts.CaughtUp = true, func() { seen.add("caught up") }
	records := r.topic().Read(ctx, opts)
	go func() {
		for record, err := range records {
			if err != nil {
				record.Body = []byte("error")
			}
			seen.add(string(record.Body))
		}
		seen.add("end")
	}()
	r.pass(0)
	return func() []string {
		r.pass(0)
		return seen.take()
	}
}

func TestFollowNeedsNoTimeToPass(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		topic := r.declare(millrace.TopicConfig{IndexKeys: true})
		ctx, cancel := context.WithCancel(r.ctx)
		empty := follow(ctx, r, millrace.ReadOptions{})
		kit.WantBodies(t, empty(), "caught up")
		r.publish(keyed("k", "a"))
		kit.WantBodies(t, empty(), "a")

		newest := follow(ctx, r, from(millrace.Newest()))
		ahead := follow(ctx, r, millrace.ReadOptions{From: millrace.AtOffset(2), Partitions: []int{0}})
		future := follow(ctx, r, from(millrace.AtTime(time.Now().Add(time.Minute))))
		key := follow(ctx, r, millrace.ReadOptions{Key: "k"})
		r.publish(keyed("other", "b"), keyed("k", "c"))
		r.pass(time.Minute)
		kit.Check(topic.AddPartitions(r.ctx, 1))
		r.put(1, "d")
		r.pass(0)
		cancel()
		kit.WantBodies(t, empty(), "b", "c", "d", "error", "end")
		kit.WantBodies(t, newest(), "caught up", "b", "c", "d", "error", "end")
		kit.WantBodies(t, ahead(), "caught up", "c", "error", "end")
		kit.WantBodies(t, future(), "caught up", "d", "error", "end")
		kit.WantBodies(t, key(), "a", "caught up", "c", "error", "end")
	})
}

func TestAReadThatIsCutShortSaysSo(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		topic := r.declare(millrace.TopicConfig{})
		r.put(0, "a", "b")
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		var errs []error
		for _, err := range topic.Read(ctx, millrace.ReadOptions{}) {
			errs = append(errs, err)
			cancel()
		}
		kit.WantEqual(t, len(errs), 2)
		kit.WantErr(t, errs[1], context.Canceled)
	})
}
