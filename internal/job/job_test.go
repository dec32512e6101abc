package job

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"testing"

	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

func TestRecentAgreesWithAMap(t *testing.T) {
	for seed, ids := range []int{3, 100, 5000, 4 * maxRecent} {
		random, got, want := rand.New(rand.NewPCG(uint64(seed), 1)), recent{}, map[string]Place{}
		for step := range 200_000 {
			id := strconv.Itoa(random.IntN(ids))
			wantAt, had := want[id]
			at, found := got.get(id)
			agrees := at == wantAt && found == had
			if random.IntN(2) == 0 && len(want) < maxRecent {
				want[id] = Place{Log: step % 7, Offset: int64(step)}
				agrees = agrees && got.put(id, want[id]) != had
			} else {
				delete(want, id)
				agrees = agrees && got.remove(id) == had
			}
			if !agrees || got.live != len(want) {
				t.Fatalf("among %d IDs, step %d goes wrong for %s", ids, step, id)
			}
		}
		all := map[string]Place{}
		if got.each(func(id string, at Place) { all[id] = at }); !maps.Equal(all, want) {
			t.Fatalf("among %d IDs, it lists %d rows, and not the %d that are live", ids, len(all), len(want))
		}
	}
}

func FuzzStoredValues(f *testing.F) {
	record := segment.AppendRecord(nil, &segment.Message{ID: "id", Key: "key", Tenant: "tenant"}, 5, &segment.History{Attempts: 2})
	f.Add(bytes.Repeat(appendEnding(nil, &Ending{Record: record, Finished: 9, Outcome: spec.Acked, Attempts: 3, Cause: "why", Reported: true}), 2))
	f.Add(Row{Place{1, 2, "timer"}, true}.encode())
	f.Add([]byte("\x06report\x02"))
	f.Fuzz(func(t *testing.T, value []byte) {
		if report, _, err := parseReport(value); err == nil && !bytes.Contains(value, report) {
			t.Errorf("the report %q is not from the value", report)
		}
		if r, err := parseRow(value); err == nil {
			if again, err := parseRow(r.encode()); err != nil || again != r {
				t.Errorf("%v comes back as %v, %v", r, again, err)
			}
		}
		var before, after []Ending
		_ = eachEnding(value, func(e Ending) {
			if e.Record.View(new(segment.Message), new(segment.History)) == nil {
				e.Record = segment.Record(e.Record.ID())
				before = append(before, e)
			}
		})
		err := eachEnding(withoutKeys(value), func(e Ending) {
			if e.Record.Key() != "" {
				t.Errorf("the key %q is left", e.Record.Key())
			}
			e.Record = segment.Record(e.Record.ID())
			after = append(after, e)
		})
		if err != nil || !slices.EqualFunc(before, after, func(a, b Ending) bool { return reflect.DeepEqual(a, b) }) {
			t.Errorf("without their keys, %v are %v, %v", before, after, err)
		}
	})
}
