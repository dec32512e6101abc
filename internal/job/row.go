package job

import (
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/wire"
)

// Place is where a job's message is.
type Place struct {
	Log    int
	Offset int64
	Timer  string // if it is under one, what follows the key space in that key
}

// Row is what is kept of a pending job. It counts only while its message is still at its Place, so a
// message that is lost takes its job with it.
type Row struct {
	Place
	Reported bool
}

func (r *Row) layout(c *wire.Codec) {
	wire.Bool(c, &r.Reported)
	wire.Int(c, &r.Log)
	wire.Int(c, &r.Offset)
	wire.String(c, &r.Timer)
}

func (r Row) encode() []byte {
	return wire.Append(make([]byte, 0, 16+len(r.Timer)), func(c *wire.Codec) { r.layout(c) }) // a literal keeps c off the heap
}

func parseRow(value []byte) (r Row, err error) {
	err = wire.Decode(value, func(c *wire.Codec) { r.layout(c) })
	return r, err
}

// Change is what happens to a job's row. Its values are stored.
type Change int64

// The changes.
const (
	Updated   Change = iota
	Begins           // perhaps in place of a row that counts no longer
	beginsNew        // in a log, and the ID has no row
	deleted
)

// rowBytes is about what a row takes in memory, besides its ID.
const rowBytes = 64

// Get returns a job's row, if it has one.
func (j *Jobs) Get(id string) (r Row, found bool, err error) {
	j.followSpace()
	if at, found := j.recent.get(id); found || !j.filter.mayHave(id) {
		return Row{Place: at}, found, nil
	}
	value, found, err := j.Core().Keys().Get(j.key(keys.Job, id))
	if found {
		r, err = parseRow(value)
	}
	return r, found && err == nil, core.Classify(err)
}

// Set journals the row of a job that Begins, or is Updated.
func (j *Jobs) Set(id string, r Row, how Change) {
	if how == Begins {
		if j.pass.added = true; r.Timer == "" && !r.Reported && !j.filter.mayHave(id) {
			how = beginsNew
		}
	}
	j.set(id, r, how)
}

// set keeps a new row in memory until the next checkpoint. Most jobs have ended by then, and the store
// never hears of those.
func (j *Jobs) set(id string, r Row, how Change) {
	entry, flags := j.Core().Entry(), int64(how)<<1
	if r.Reported {
		flags++
	}
	entry.Add4(op.SetJob, int64(j.ID()), flags, int64(r.Log), r.Offset)
	entry.Text(id)
	entry.Text(r.Timer)
	j.followSpace()
	switch {
	case how == deleted:
		j.delete(id)
	case how == beginsNew && j.common.recent < maxRecent: // a checkpoint takes a few milliseconds for so many
		j.remember(id, r)
	case j.forget(id):
		j.store(id, r, Begins)
	default:
		j.store(id, r, how)
	}
}

func (j *Jobs) applySet(o *op.Op) bool {
	how := Change(o.N[1] >> 1)
	if how < Updated || how > deleted {
		return false
	}
	j.set(string(o.S[0]), Row{Place{int(o.N[2]), o.N[3], string(o.S[1])}, o.N[1]&1 == 1}, how)
	return true
}

func (j *Jobs) remember(id string, r Row) {
	if j.Touch(); j.recent.put(id, r.Place) {
		j.common.recent++
		j.addBytes(rowBytes + int64(len(id)))
	}
}

// forget reverses remember, and reports whether there was anything to reverse.
func (j *Jobs) forget(id string) bool {
	found := j.recent.remove(id)
	if found {
		j.common.recent--
		j.addBytes(-rowBytes - int64(len(id)))
	}
	return found
}

func (j *Jobs) store(id string, r Row, how Change) {
	if j.Core().DerivedKeys().Set(j.key(keys.Job, id), r.encode()); how != Updated {
		j.filter.add(id, 1)
	}
}

func (j *Jobs) delete(id string) {
	if !j.forget(id) {
		j.Core().DerivedKeys().Delete(j.key(keys.Job, id))
		j.Core().NoteGarbage()
		j.filter.add(id, -1)
	}
}
