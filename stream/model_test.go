package stream_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
	"github.com/millrace/millrace/stream"
)

// restarts runs a plan's job many times, on a simulated machine.
type restarts struct {
	plan
	t    *testing.T
	rng  *rand.Rand
	dir  string
	disk *faultfs.FS
}

func (r *restarts) open() *millrace.Broker {
	defer host.Mount(r.dir, host.Host{FS: r.disk, CheckpointBytes: 64 << 10, BlockBytes: 1 << 10})()
	return kit.Must(millrace.Open(r.dir, &millrace.Options{Durability: millrace.Durability(1 + r.rng.IntN(2)), Logger: slog.New(slog.DiscardHandler)}))
}

// once publishes some events and works, until it is done or is stopped at a random point.
func (r *restarts) once(events []event, work func(*stream.Job, context.Context) error) (done bool) {
	b, disk := r.open(), r.disk
	ctx, cancel := context.WithCancel(r.t.Context())
	defer cancel()
	lines, stop := r.rng.IntN(600), []func(){cancel, disk.Freeze}[r.rng.IntN(2)]
	topics := r.declare(b, "")
	j := r.describe(b, stream.Config{BatchSize: 1 + r.rng.IntN(1<<r.rng.IntN(7)), Idle: time.Hour}, topics, nil, func() {
		if lines--; lines == 0 {
			stop()
		}
	})
	for _, e := range events {
		e.publish(ctx, topics)
	}
	kit.Check(b.Sync(ctx))
	last := disk.Ops() + r.rng.IntN(600)
	disk.SetHook(func(op faultfs.Op) error {
		if op.Seq == last {
			disk.Freeze()
		}
		return nil
	})
	err := work(j, ctx)
	if err == nil {
		err = b.Sync(ctx)
	}
	if err != nil && ctx.Err() == nil && !disk.Frozen() {
		r.t.Fatal(err)
	}
	disk.Freeze()
	_ = b.Close() // it fails, with the disk gone
	r.disk = disk.PowerLoss()
	return err == nil
}

func TestJobsAgreeWithACalculationInMemory(t *testing.T) {
	for seed := range uint64(5) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			rng := rand.New(rand.NewPCG(seed, 0))
			r := restarts{plan: newPlan(rng), t: t, rng: rng, dir: t.TempDir(), disk: faultfs.New(seed)}
			for events := range slices.Chunk(r.events, 50+rng.IntN(100)) {
				r.once(events, (*stream.Job).CatchUp)
			}
			for !r.once(nil, func(j *stream.Job, ctx context.Context) error { return j.Seal(ctx, time.Unix(10_000, 0)) }) {
				continue
			}

			b := r.open()
			defer b.Close()
			wantLines(t, kit.Read(t, kit.Must(b.Topic("out")), millrace.ReadOptions{}), r.expected())

			left := 0
			for _, err := range kit.Must(b.Table("job.state")).Scan(t.Context(), millrace.Range{}) {
				kit.Check(err)
				left++
			}
			kit.WantEqual(t, left, 2+2*r.partitions) // the catalog, the progress and the clocks
		})
	}
}

// Enough keys that runs have many chunks, and merges and closes span transactions.
func TestALargeWindowThroughRestarts(t *testing.T) {
	t.Run("tumbling", func(t *testing.T) { largeWindow(t, minutes) })
	t.Run("hopping", func(t *testing.T) { largeWindow(t, stream.Window{Size: time.Minute, Hop: 30 * time.Second}) })
}

func largeWindow(t *testing.T, window stream.Window) {
	const keys, records = 20_000, 60_000
	b := kit.Open(t, "", &millrace.Options{InMemory: true})
	in, out := kit.Must(b.DeclareTopic("in", millrace.TopicConfig{})), kit.Must(b.DeclareTopic("out", millrace.TopicConfig{}))
	rng, want, msgs := rand.New(rand.NewPCG(1, 0)), map[string]string{}, make([]millrace.Message, records)
	for i := range msgs {
		key, name := fmt.Sprint(rng.IntN(keys)), fmt.Sprint(i, " ")
		second := int64(i) * 60 / records
		msgs[i], want["060 "+key] = millrace.Message{Key: key, Body: []byte(name), Time: time.Unix(second, 0)}, want["060 "+key]+name
		if window.Hop > 0 {
			want[fmt.Sprintf("%03d %s", 30+second/30*60, key)] += name
		}
	}
	kit.Check(in.Publish(t.Context(), msgs...))
	for done := false; !done; {
		ctx, cancel := context.WithCancel(t.Context())
		calls := 1 + rng.IntN(12_000)
		concat := func(a, b string) string {
			if calls--; calls == 0 {
				cancel()
			}
			return a + b
		}
		j := stream.NewJob(b, "job", stream.Config{BatchSize: 20 + rng.IntN(60)})
		results := stream.AggregateIn(stream.From(j, in, stream.String()), window, stream.String(), concat, concat)
		stream.Map(results, func(w stream.Windowed[string]) string { return w.Value }).To(out, stream.String())
		err := j.Seal(ctx, time.Unix(90, 0))
		if done = err == nil; !done {
			kit.WantErr(t, err, context.Canceled)
		}
		cancel()
	}
	last := ""
	for r, err := range out.Read(t.Context(), millrace.ReadOptions{}) {
		kit.Check(err)
		id := fmt.Sprintf("%03d %s", r.Time.Unix()+1, r.Key)
		kit.WantEqual(t, id > last, true)
		kit.WantEqual(t, string(r.Body), want[id])
		last = id
		delete(want, id)
	}
	kit.WantEqual(t, len(want), 0)
}

// A join whose values outgrow its index, so that the oldest are spilled to rows.
func TestALargeJoinThroughRestarts(t *testing.T) {
	const keys, records = 700, 4000
	withRig(t, func(r *rig) {
		rng, byKey, want := rand.New(rand.NewPCG(1, 0)), map[string][]int64{}, []string{}
		for i := range int64(records) {
			key := fmt.Sprint(rng.IntN(keys))
			if i%500 < 2 {
				key = strings.Repeat("k", 64<<10) // too long to be part of a row's key
			}
			r.add(0, millrace.Message{Key: key, Body: fmt.Append(nil, i), Time: time.Unix(i, 0)})
			r.add(1, millrace.Message{Key: "clock", Body: []byte("-2"), Time: time.Unix(i, 0)})
			byKey[key] = append(byKey[key], i)
		}
		for _, numbers := range byKey {
			for _, l := range numbers {
				before := len(want)
				for _, partner := range numbers {
					if l%2 == 1 && partner%2 == 0 && max(l-partner, partner-l) <= 900 {
						want = append(want, fmt.Sprint(l, partner, true))
					}
				}
				if l%2 == 1 && len(want) == before {
					want = append(want, fmt.Sprint(l, 0, false))
				}
			}
		}
		mostRows := 0
		for done := false; !done; mostRows = max(mostRows, r.stateRows()) {
			ctx, cancel := context.WithCancel(r.Context())
			calls := 1 + rng.IntN(300)
			j := stream.NewJob(r.broker, "job", stream.Config{BatchSize: 1 + rng.IntN(3)})
			numbers := stream.From(j, r.in, stream.Int64())
			odd, even := numbers.Filter(func(n int64) bool { return n%2 == 1 }), numbers.Filter(func(n int64) bool { return n >= 0 && n%2 == 0 })
			stream.LeftJoin(odd, even, stream.Within{Span: 900 * time.Second}, func(l, r int64, found bool) string {
				if calls--; calls == 0 {
					cancel()
				}
				return fmt.Sprint(l, r, found)
			}).To(r.out, stream.String())
			err := j.Seal(ctx, time.Unix(10_000, 0))
			if done = err == nil; !done {
				kit.WantErr(r, err, context.Canceled)
			}
			cancel()
		}
		wantLines(r, r.sortedOut(), want)
		kit.WantEqual(r, mostRows > 1800, true) // a row for each value, and more to expire them
		kit.WantEqual(r, r.stateRows(), 4)
	})
}

// A smaller BatchSize lowers the bound on the index, so that part of a chunk is spilled.
func TestAJoinFindsEachValueOnceAfterItsBoundIsLowered(t *testing.T) {
	withRig(t, func(r *rig) {
		other := r.topic("other", 1)
		catchUp := func(batchSize int) {
			j, left := r.job(stream.Config{BatchSize: batchSize})
			stream.Join(left, stream.From(j, other, stream.String()), stream.Within{Span: time.Hour}, func(l, _ string) string { return l }).To(r.out, stream.String())
			kit.Check(j.CatchUp(r.Context()))
		}
		var want []string
		for i := range 400 {
			want = append(want, fmt.Sprint(i))
			r.add(0, keyed("k", want[i]))
		}
		catchUp(0)
		catchUp(1)
		kit.Check(other.Publish(r.Context(), keyed("k", "")))
		catchUp(0)
		r.wantOut(want...)
	})
}

// Any row of the state may be replaced with any bytes, and the job neither panics nor hangs.
func FuzzState(f *testing.F) {
	for row := range uint8(40) {
		f.Add(row, []byte{0, 0, 2, 0, 0, 2, row})
		f.Add(row, []byte{0xff})
	}
	p := newPlan(rand.New(rand.NewPCG(1, 0)))
	f.Fuzz(func(t *testing.T, row uint8, value []byte) {
		b := kit.Open(t, "", &millrace.Options{InMemory: true})
		topics := p.declare(b, "")
		j := p.describe(b, stream.Config{BatchSize: 4}, topics, nil, func() {})
		kit.Check(topics[0].Publish(t.Context(), at(1, 2, 30, 31)...))
		kit.Check(topics[1].Publish(t.Context(), at(1, 2, 60)...))
		kit.Check(j.CatchUp(t.Context()))
		state := kit.Must(b.Table("job.state"))
		var keys []string
		for r, err := range state.Scan(t.Context(), millrace.Range{}) {
			kit.Check(err)
			keys = append(keys, r.Key)
		}
		kit.Check(b.Update(t.Context(), func(tx *millrace.Tx) error { return tx.Put(state, keys[int(row)%len(keys)], value) }))
		for range 10 {
			kit.Check(topics[0].Publish(t.Context(), at(33, 33, 33, 33)...))
		}
		if err := j.Seal(t.Context(), time.Unix(10_000, 0)); err != nil {
			kit.Check(j.Reset(t.Context(), millrace.Oldest()))
			kit.Check(j.Seal(t.Context(), time.Unix(10_000, 0)))
		}
	})
}
