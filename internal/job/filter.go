package job

import (
	"github.com/millrace/millrace/internal/bloom"
	"github.com/millrace/millrace/internal/keys"
)

// Filter knows most of the IDs that are not pending, so that publishing a new one seldom reads the
// store. It is not stored. After a restart, and when it has to grow, Build counts the rows anew. The
// zero value knows nothing.
type Filter struct {
	ready    bloom.Counting
	building bloom.Counting
	built    string // the IDs before this one are in building
}

const (
	bytesPerJob = 8
	minFilter   = 4 << 10
	rowsAtOnce  = 2048
)

// MayBePending is false only for an ID that is not pending.
func (f *Filter) MayBePending(id string) bool { return f.ready == nil || f.ready.MayHave(bloom.Of(id)) }

// Add counts a job that begins, or with a change of -1 one that ends.
func (f *Filter) Add(id string, change int64) {
	hash := bloom.Of(id)
	if f.ready != nil {
		f.ready.Add(hash, change)
	}
	if f.building != nil && id < f.built {
		f.building.Add(hash, change)
	}
}

// Outgrown reports whether at most so many pending jobs need a larger filter, and then begins one if there is memory for
// it. The caller calls Build until that is done.
func (f *Filter) Outgrown(t Rows, pending int64) bool {
	if f.building != nil || f.ready != nil && pending*bytesPerJob <= f.ready.Bytes() {
		return false
	}
	size := min(max(4*pending*bytesPerJob, minFilter), t.Core().AddFilterBytes(0)/2)
	if size < max(2*f.ready.Bytes(), minFilter) {
		return false
	}
	f.building, f.built = bloom.NewCounting(size), ""
	if t.Core().AddFilterBytes(f.building.Bytes()); pending == 0 {
		f.finish(t)
	}
	return f.building != nil
}

// Build does a bounded part of counting the pending jobs, and reports whether more is left.
func (f *Filter) Build(t Rows) (more bool, err error) {
	if f.building == nil {
		return false, nil
	}
	rows := 0
	err = t.Core().Keys().Scan(t.key(keys.Job, f.built), keys.In(t.Space(), keys.Job).End(), func(key, value []byte) bool {
		id := key[keys.SpaceSize:]
		if rows++; rows > rowsAtOnce {
			f.built, more = string(id), true
		} else if isPending(value) {
			f.building.Add(bloom.Of(string(id)), 1)
		}
		return !more
	})
	if !more && err == nil {
		f.finish(t)
	}
	return more, err
}

func (f *Filter) finish(t Rows) {
	t.Core().AddFilterBytes(-f.ready.Bytes())
	*f = Filter{ready: f.building}
}

// Drop frees the filter's memory.
func (f *Filter) Drop(t Rows) {
	t.Core().AddFilterBytes(-f.ready.Bytes() - f.building.Bytes())
	*f = Filter{}
}
