package job

import (
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/store"
)

// pass is a walk through a queue's rows that deletes those which count no longer. The zero value
// is at the start.
type pass struct {
	kind        int // an index of kinds
	from        string
	kept        int64
	keptHistory bool
	added       bool  // a row, perhaps behind it
	generation  int64 // the latest when it began
}

// kinds is in the order of the keys.
var kinds = [...]byte{keys.History, keys.Job, keys.Report}

// timePerRow spaces the passes out, so that they take a small share of the time however many
// jobs there are.
const timePerRow = 200 * time.Microsecond

// Interval is the least time from one pass to the next.
func (j *Jobs) Interval() time.Duration {
	if j.Keep() < 0 {
		return time.Hour
	}
	return max(j.Keep()/4, time.Second)
}

// Step does a bounded part of the pass. It returns when to go on, or zero if no row is left, and whether
// the pass is over. Holds says whether a message is at a place.
func (j *Jobs) Step(now int64, holds func(Place) (bool, error)) (next int64, over bool, err error) {
	p := &j.pass
	if p.from == "" {
		j.Save()
		j.nextPart()
		p.added, p.generation = false, generationOf(j.Count(spec.HistoryPart))
	}
	for ; p.kind < len(kinds); p.kind++ {
		from, to := keys.In(j.Space(), kinds[p.kind]).Range()
		rows, rest, err := store.Page(j.Core().Keys(), max(p.from, from), to, core.StepsAtOnce)
		for i := 0; i < len(rows) && err == nil; i++ {
			var wanted bool
			if wanted, err = j.wants(rows[i], now, holds); wanted {
				p.kept++
			} else if err == nil && kinds[p.kind] == keys.Job {
				j.set(rows[i].Key[keys.SpaceSize:], Row{}, deleted)
			} else if err == nil {
				j.Core().Delete(rows[i].Key)
			}
		}
		if p.from = rest; len(rows) > 0 || err != nil {
			return spec.Later(now, time.Millisecond), false, err
		}
	}
	kept, added := p.kept, p.added
	if *p = (pass{}); kept == 0 && !added {
		return 0, true, nil
	}
	return spec.Later(now, max(j.Interval(), time.Duration(kept)*timePerRow)), true, nil
}

// wants is false for a row that does not decode.
func (j *Jobs) wants(stored store.Row, now int64, holds func(Place) (bool, error)) (bool, error) {
	switch kinds[j.pass.kind] {
	case keys.Job:
		r, malformed := parseRow(stored.Value)
		if malformed != nil {
			return false, nil
		}
		return holds(r.Place)
	case keys.History:
		return j.wantsHistory(stored, now), nil
	}
	if _, finished, malformed := parseReport(stored.Value); malformed != nil || finished != 0 {
		return malformed == nil && !j.isOld(finished, now), nil
	}
	r, found, err := j.Get(stored.Key[keys.SpaceSize:])
	return found && r.Reported, err
}

// wantsHistory also moves the beginning of the history past the generations that have gone.
func (j *Jobs) wantsHistory(stored store.Row, now int64) bool {
	p, part := &j.pass, partOf(stored.Key)
	if generationOf(part) < j.Count(spec.HistoryFrom) {
		return false
	}
	if !p.keptHistory {
		j.SetCount(spec.HistoryFrom, min(generationOf(part), p.generation))
	}
	wanted := part == j.Count(spec.HistoryPart) // other copies may have yet to store it
	_ = eachEnding(stored.Value, func(e Ending) { wanted = wanted || !j.isOld(e.Finished, now) })
	p.keptHistory = p.keptHistory || wanted
	return wanted
}
