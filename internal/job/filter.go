package job

import (
	"github.com/millrace/millrace/internal/bloom"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/spec"
)

// filter knows most of the IDs that have no row in the store, so that publishing a new one seldom reads
// that. It is not stored. After a restart, and when it has to grow, BuildFilter counts the rows anew. The
// zero value knows nothing.
type filter struct {
	ready           bloom.Counting
	building        bloom.Counting
	rows, rowsBuilt int64  // in each
	built           string // the IDs before this one are in building
}

const (
	bytesPerJob = 8
	minFilter   = 4 << 10
	rowsAtOnce  = 2048
)

func (f *filter) mayHave(id string) bool {
	return f.ready == nil || f.rows != 0 && f.ready.MayHave(bloom.Of(id))
}

// add counts a row, or with a change of -1 one that is deleted.
func (f *filter) add(id string, change int64) {
	hash := bloom.Of(id)
	if f.ready != nil {
		f.ready.Add(hash, change)
		f.rows += change
	}
	if f.building != nil && id < f.built {
		f.building.Add(hash, change)
		f.rowsBuilt += change
	}
}

// ReviewFilter begins a larger filter if at most so many pending jobs need one, and there is memory for
// it. It then returns true, and the caller calls BuildFilter until that is done.
func (j *Jobs) ReviewFilter(pending int64) bool {
	f := &j.filter
	if !j.Spec().TrackIDs {
		j.Save() // so that the next filter counts the rows that are left behind
		j.dropFilter()
		return false
	}
	if f.building != nil || f.ready != nil && pending*bytesPerJob <= f.ready.Bytes() {
		return false
	}
	size := min(max(4*pending*bytesPerJob, minFilter), j.Core().AddFilterBytes(0)/2)
	if size < max(2*f.ready.Bytes(), minFilter) {
		return false
	}
	f.building = bloom.NewCounting(size)
	if j.Core().AddFilterBytes(f.building.Bytes()); pending == 0 && j.Count(spec.JobsDue) == 0 {
		j.finishFilter()
	}
	return f.building != nil
}

// BuildFilter does a bounded part of counting the rows, and reports whether more is left.
func (j *Jobs) BuildFilter() (more bool, err error) {
	f, rows := &j.filter, 0
	if f.building == nil {
		return false, nil
	}
	err = j.Core().Keys().Scan(j.key(keys.Job, f.built), keys.In(j.Space(), keys.Job).End(), func(key, _ []byte) bool {
		id := key[keys.SpaceSize:]
		if rows++; rows > rowsAtOnce {
			f.built, more = string(id), true
		} else {
			f.building.Add(bloom.Of(string(id)), 1)
			f.rowsBuilt++
		}
		return !more
	})
	if !more && err == nil {
		j.finishFilter()
	}
	return more, err
}

func (j *Jobs) finishFilter() {
	j.Core().AddFilterBytes(-j.filter.ready.Bytes())
	j.filter = filter{ready: j.filter.building, rows: j.filter.rowsBuilt}
}

func (j *Jobs) dropFilter() {
	j.Core().AddFilterBytes(-j.filter.ready.Bytes() - j.filter.building.Bytes())
	j.filter = filter{}
}
