package stream_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/stream"
)

// sums describes a job with a window for each word, such as "10x:name>topic". That adds up
// 10 for each record, under a Name if there is one, and publishes to a topic or to "out".
// With "1x" it is a CountIn, and with "10h" it takes an hour and not a minute.
func (r *rig) sums(words string) *stream.Job {
	j, values := r.job(stream.Config{BatchSize: 2, Logger: slog.New(slog.DiscardHandler)})
	for word := range strings.FieldsSeq(words) {
		rest, to, _ := strings.Cut(word, ">")
		kind, name, _ := strings.Cut(rest, ":")
		var amount int64
		kit.Must(fmt.Sscanf(kind, "%d", &amount))
		w := stream.Window{Name: name, Size: time.Minute}
		if strings.HasSuffix(kind, "h") {
			w.Size = time.Hour
		}
		var results *stream.Stream[stream.Windowed[int64]]
		if amount == 1 {
			results = stream.CountIn(values, w)
		} else {
			results = stream.SumIn(values, w, func(string) int64 { return amount })
		}
		lines := stream.Map(results, func(w stream.Windowed[int64]) string { return fmt.Sprint(kind, "=", w.Value) })
		if to == "" {
			lines.To(r.out, stream.String())
		} else {
			lines.To(r.topic(to, 1), stream.String())
		}
	}
	return j
}

func TestStepsKeepTheirStateWhenAJobChanges(t *testing.T) {
	const conflict = ""
	for _, tc := range []struct{ name, before, after, want string }{
		{"a count and a sum swap", "1x 10x", "10x 1x", "1x=3 10x=30"},
		{"sums with their own topics swap", "10x>a 100x>b", "100x>b 10x>a", "10x=30 100x=300"},
		{"one of them changes its topic too", "10x>a 100x>b", "100x 10x>a", "10x=30 100x=300"},
		{"both change their topics", "10x>a 100x>b", "100x 10x>c", conflict},
		{"two sizes swap", "10x 100h", "100h 10x", "10x=30 100h=300"},
		{"named sums swap", "10x:a 100x:b", "100x:b 10x:a", "10x=30 100x=300"},
		{"steps are given names", "1x 10x", "10x:b 1x:a", "1x=3 10x=30"},
		{"a named step is added", "10x", "100x:new 10x", "10x=30 100x=100"},
		{"and the other changes its topic", "10x>a", "100x:new>b 10x", "10x=30 100x=100"},
		{"a named step is removed", "10x:a 100x:b", "100x:b", "100x=300"},
		{"a named step is replaced", "10x:a", "100x:b", "100x=100"},
		{"a named step is resized", "10x:a", "10h:a", conflict},
		{"a name is taken away", "10x:a", "10x", conflict},
		{"a step with no name is added", "10x", "1x 10x", conflict},
		{"a step with no name is removed", "1x 10x", "10x", conflict},
	} {
		t.Run(tc.name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.add(0, at(1, 2)...)
				kit.Check(r.sums(tc.before).CatchUp(r.Context()))
				r.add(0, at(3)...)
				err := r.sums(tc.after).Seal(r.Context(), time.Unix(3600, 0))
				if tc.want == conflict {
					kit.WantErr(r, err, millrace.ErrConflict)
					kit.Check(r.sums(tc.before).CatchUp(r.Context()))
					return
				}
				kit.Check(err)
				var got []string
				for _, topic := range []*millrace.Topic{r.out, r.topic("a", 1), r.topic("b", 1)} {
					got = append(got, kit.Read(r, topic, millrace.ReadOptions{})...)
				}
				wantLines(r, got, strings.Fields(tc.want))
				kit.WantEqual(r, r.stateRows(), 3)
			})
		})
	}
}

func TestAStepThatIsRemovedAndAddedAgainStartsEmpty(t *testing.T) {
	withRig(t, func(r *rig) {
		r.add(0, at(1, 61, 121, 181)...)
		kit.Check(r.sums("10x:a 100h:b").CatchUp(r.Context()))
		kit.Check(r.sums("100h:b").CatchUp(r.Context()))
		r.add(0, at(182)...)
		kit.Check(r.sums("10x:a 100h:b").Seal(r.Context(), time.Unix(3600, 0)))
		r.wantOut("10x=10", "100h=500")
	})
}

func TestANewStepReopensNoWindowAfterIt(t *testing.T) {
	withRig(t, func(r *rig) {
		r.add(0, at(1)...)
		kit.Check(r.counter(stream.Config{}, minutes).Seal(r.Context(), time.Unix(60, 0)))
		r.add(0, at(2, 61)...)
		j, values := r.job(stream.Config{})
		report(r, stream.CountIn(stream.CountIn(values, stream.Window{Name: "seconds", Size: time.Second}), minutes))
		kit.Check(j.Seal(r.Context(), time.Unix(120, 0)))
		r.wantOut("0..60=1", "60..120=1")
		r.wantAside("late 2")
	})
}
