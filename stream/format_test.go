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

// storedJob is a job that a release stopped part of the way through storedInput: in format 1, while
// it was closing a window. Never regenerate one.
type storedJob struct {
	Offsets []millrace.Position
	Rows    [][2][]byte // of its state table
	Rest    []string    // what that release published when it carried on, sorted
}

const storedRecords = 240

func (r *rig) storedInput(from, to int64) {
	for i := from; i < to; i++ {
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
	r.storedInput(0, storedRecords)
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

// newerSteps describes the job of format 2, which has each kind of step that came with it.
func (r *rig) newerSteps() *stream.Job {
	j, within := stream.NewJob(r.broker, "job", stream.Config{}), stream.Within{Span: 30 * time.Second, Grace: 15 * time.Second}
	numbers, sum := stream.From(j, r.in, stream.Int64()), func(a, b int64) int64 { return a + b }
	for name, results := range map[string]*stream.Stream[stream.Windowed[int64]]{
		"session": stream.SessionsIn(numbers, stream.Session{Name: "session", Gap: 12 * time.Second, Grace: within.Grace}, stream.Int64(), sum, sum),
		"hop":     stream.CountIn(numbers, stream.Window{Name: "hop", Size: 50 * time.Second, Hop: 20 * time.Second, Grace: within.Grace}),
		"day":     stream.CountIn(numbers, stream.Window{Name: "day", Size: 24 * time.Hour, Location: time.FixedZone("east", 3600)}),
	} {
		stream.Map(results, func(w stream.Windowed[int64]) string {
			return fmt.Sprint(name, " ", w.Key, " ", w.Start.Unix(), " ", w.Value)
		}).To(r.out, stream.String())
	}
	left, right := numbers.Filter(func(n int64) bool { return n%3 == 0 }), numbers.Filter(func(n int64) bool { return n%11 == 1 })
	stream.LeftJoin(left, right, within, func(a, b int64, found bool) string { return fmt.Sprint("pair ", a, " ", b, " ", found) }).To(r.out, stream.String())
	first := numbers.Distinct(within, func(n int64) string { return fmt.Sprint(n % 13) })
	stream.Map(first, func(n int64) string { return fmt.Sprint("first ", n) }).To(r.out, stream.String())
	return j
}

func (r *rig) finishNewerSteps() {
	j := r.newerSteps()
	kit.Check(j.CatchUp(r.Context()))
	kit.Check(j.Seal(r.Context(), time.Unix(200_000, 0)))
}

// storeHalfway returns the job of format 2 as it stands in the middle of the input.
func (r *rig) storeHalfway() (stored storedJob) {
	r.storedInput(0, storedRecords/2)
	kit.Check(r.newerSteps().CatchUp(r.Context()))
	for _, p := range kit.Must(kit.Must(r.broker.Group("job")).Info()).Partitions {
		stored.Offsets = append(stored.Offsets, millrace.Position{Partition: p.Partition, Offset: p.Committed})
	}
	for row, err := range kit.Must(r.broker.Table("job.state")).Scan(r.Context(), millrace.Range{}) {
		stored.Rows = append(stored.Rows, [2][]byte{[]byte(kit.Must(row, err).Key), row.Value})
	}
	before := len(r.sortedOut())
	r.storedInput(storedRecords/2, storedRecords)
	r.finishNewerSteps()
	stored.Rest = slices.Sorted(slices.Values(kit.Read(r, r.out, millrace.ReadOptions{})[before:]))
	return stored
}

func TestStateOfFormat2CarriesOn(t *testing.T) {
	const file = "testdata/format2.json"
	if kit.IsNewFixture(file) {
		withRig(t, func(r *rig) { kit.Check(os.WriteFile(file, kit.Must(json.Marshal(r.storeHalfway())), 0o644)) })
	}
	withRig(t, func(r *rig) {
		stored := r.restore(file)
		r.finishNewerSteps()
		kit.WantBodies(r, r.sortedOut(), stored.Rest...)
	})
}

func TestStateOfANewerFormatIsRefused(t *testing.T) {
	withRig(t, func(r *rig) {
		state := kit.Must(r.broker.DeclareTable("job.state"))
		kit.Check(r.broker.Update(r.Context(), func(tx *millrace.Tx) error { return tx.Put(state, "s", []byte(`{"format":3}`)) }))
		kit.WantErr(r, r.counter(stream.Config{}, minutes).CatchUp(r.Context()), millrace.ErrConflict)
	})
}
