package stream_test

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/stream"
)

// storedJob is a job that a release stopped part of the way through storedInput, while
// it was closing a window. Never regenerate one.
type storedJob struct {
	Offsets []millrace.Position
	Rows    [][2][]byte // of its state table
	Rest    []string    // what that release published when it carried on, sorted
}

func (r *rig) storedInput() {
	for i := range int64(240) {
		r.add(int(i%2), millrace.Message{Key: fmt.Sprint("k", i%7), Body: fmt.Append(nil, i), Time: time.Unix(i-i%5*3, 0)})
	}
}

// storedSteps describes the stored job: two windows of one size, hopping ones and a join.
func (r *rig) storedSteps(cfg stream.Config, count, sum stream.Window, each func(string) bool) *stream.Job {
	j := stream.NewJob(r.broker, "job", cfg)
	numbers, itself := stream.From(j, r.in, stream.Int64()), func(n int64) int64 { return n }
	emit := func(name string, results *stream.Stream[stream.Windowed[int64]]) {
		stream.Map(results, func(w stream.Windowed[int64]) string {
			return fmt.Sprint(name, " ", w.Key, " ", w.Start.Unix(), " ", w.Value)
		}).Filter(each).To(r.out, stream.String())
	}
	emit("count", stream.CountIn(numbers, count))
	emit("sum", stream.SumIn(numbers, sum, itself))
	emit("hop", stream.SumIn(numbers, stream.Window{Size: 50 * time.Second, Hop: 20 * time.Second, Grace: 15 * time.Second}, itself))
	odd, even := numbers.Filter(func(n int64) bool { return n%2 == 1 }), numbers.Filter(func(n int64) bool { return n%2 == 0 })
	stream.Join(odd, even, stream.Within{Span: 30 * time.Second, Grace: 15 * time.Second}, func(a, b int64) string {
		return fmt.Sprint("pair ", a, " ", b)
	}).To(r.out, stream.String())
	return j
}

func (r *rig) sortedOut() []string {
	return slices.Sorted(slices.Values(kit.Read(r, r.out, millrace.ReadOptions{})))
}

func (r *rig) restore(file string) (stored storedJob) {
	kit.Check(json.Unmarshal(kit.Must(os.ReadFile(file)), &stored))
	r.storedInput()
	kit.Must(r.broker.DeclareGroup("job", millrace.GroupConfig{Topics: []string{"in"}, From: millrace.AtPositions(stored.Offsets...)}))
	state := kit.Must(r.broker.DeclareTable("job.state"))
	kit.Check(r.broker.Update(r.Context(), func(tx *millrace.Tx) error {
		for _, row := range stored.Rows {
			kit.Check(tx.Put(state, string(row[0]), row[1]))
		}
		return nil
	}))
	return stored
}

func TestStateOfFormat1CarriesOn(t *testing.T) {
	named := func(name string) stream.Window {
		return stream.Window{Name: name, Size: minutes.Size, Grace: minutes.Grace}
	}
	for _, windows := range [][2]stream.Window{{minutes, minutes}, {named("count"), minutes}, {named("count"), named("sum")}} {
		for _, size := range []int{1, 0} {
			withRig(t, func(r *rig) {
				stored := r.restore("testdata/format1.json")
				j := r.storedSteps(stream.Config{BatchSize: size}, windows[0], windows[1], func(string) bool { return true })
				kit.Check(j.CatchUp(r.Context()))
				kit.Check(j.Seal(r.Context(), time.Unix(1000, 0)))
				kit.WantBodies(r, r.sortedOut(), stored.Rest...)
				kit.WantEqual(r, r.stateRows(), 4)
			})
		}
	}
}

func TestStateOfANewerFormatIsRefused(t *testing.T) {
	withRig(t, func(r *rig) {
		state := kit.Must(r.broker.DeclareTable("job.state"))
		kit.Check(r.broker.Update(r.Context(), func(tx *millrace.Tx) error { return tx.Put(state, "s", []byte(`{"format":3}`)) }))
		kit.WantErr(r, r.counter(stream.Config{}, minutes).CatchUp(r.Context()), millrace.ErrConflict)
	})
}
