package job

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/partition"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/segment"
)

// A row for each finished job would cost the store several times what its message does. So the history
// is cut into parts, of up to a checkpoint's worth of endings. IDs are hashed to buckets, and the endings
// of one bucket and part share a row. A part's number is about how many jobs came before it, and its
// high bits are its generation. Rows sort by generation, bucket and part, so a look-up reads one short
// range of each generation.
const (
	partBits     = 18 // of a part's number, below its generation
	bucketBits   = 10
	lastPart     = 1<<(63-bucketBits) - 1
	maxPartJobs  = 1 << 16
	maxPartBytes = 4 << 20
)

// part is the endings of the latest part that the store lacks, in the order in which they came.
type part struct {
	endings
	whole bool  // it lacks all of them
	jobs  int64 // in the whole part, as far as this process has seen it
}

type endings struct {
	data  []byte
	index []indexed
}

type indexed struct {
	from, to uint32
	bucket   uint16
}

func generationOf(part int64) int64 { return part >> partBits }

func bucketOf(id string) uint16 { return uint16(partition.ForKey(id, 1<<bucketBits)) }

func (j *Jobs) historyKey(part int64, bucket int) string {
	return keys.In(j.Space(), keys.History).Int((generationOf(part)<<bucketBits+int64(bucket))<<partBits + part%(1<<partBits)).String()
}

// partOf reverses historyKey.
func partOf(key string) int64 {
	n := keys.LastInt(key)
	return n>>(bucketBits+partBits)<<partBits + n%(1<<partBits)
}

// End deletes the row of a pending job, and adds to the history how it ended. On a full disk it is
// forgotten instead, since a settlement takes no room.
func (j *Jobs) End(id string, e Ending) error { return j.endIfRoom(id, e, j.Core().HasRoom) }

// Recover is End for a job that was acked in a prefetch window before a crash, if its row names that
// place. The disk's budget is not open yet, and the reserve pays for the few that there can be.
func (j *Jobs) Recover(at Place, e Ending) error {
	id := e.Record.ID()
	if r, found, err := j.Get(id); !found || r.Place != at {
		return err
	}
	return j.endIfRoom(id, e, func(core.Margin, int64) bool { return true })
}

func (j *Jobs) endIfRoom(id string, e Ending, hasRoom func(core.Margin, int64) bool) (err error) {
	c, s := j.Core(), j.common
	var report []byte
	if e.Reported {
		report, _, err = j.Report(id)
	}
	s.scratch = appendEnding(s.scratch[:0], &e)
	kept := j.Keep() >= 0 && hasRoom(core.ToMove, int64(len(s.scratch)+len(report)))
	if e.Reported && kept {
		j.putReport(id, report, e.Finished)
	} else if e.Reported {
		c.Delete(j.key(keys.Report, id))
	}
	if j.Keep() < 0 {
		j.set(id, Row{}, deleted)
		return err
	}
	if !kept {
		bare := segment.AppendRecord(nil, &segment.Message{ID: id}, 0, nil)
		s.scratch = appendEnding(s.scratch[:0], &Ending{Record: bare, Finished: e.Finished, Outcome: forgotten})
	}
	if p := &j.open; !p.whole || len(p.index) >= maxPartJobs || len(p.data) >= maxPartBytes {
		j.nextPart()
	}
	j.end(id, s.scratch)
	j.pass.added = true
	return err
}

func (j *Jobs) end(id string, ending []byte) {
	entry, p := j.Core().Entry(), &j.open
	entry.Add(op.EndJob, int64(j.ID()))
	entry.Bytes(ending)
	j.followSpace()
	j.delete(id)
	if p.data == nil {
		p.endings, j.common.spare = j.common.spare, endings{}
	}
	from := len(p.data)
	p.data = append(p.data, ending...)
	p.index = append(p.index, indexed{uint32(from), uint32(len(p.data)), bucketOf(id)})
	p.jobs++
	j.addBytes(int64(len(ending)))
	j.Touch()
}

func (j *Jobs) applyEnd(ending []byte) bool {
	id, count := "", 0
	if eachEnding(ending, func(e Ending) { id, count = e.Record.ID(), count+1 }) != nil || count != 1 {
		return false
	}
	j.end(id, ending)
	return true
}

func (j *Jobs) nextPart() { j.endPart(j.Count(spec.HistoryPart) + max(j.open.jobs, 1)) }

// endPart has every copy store the latest part, so that its rows may be changed.
func (j *Jobs) endPart(next int64) {
	j.Core().Entry().Add(op.EndHistoryPart, int64(j.ID()), next)
	j.followSpace()
	j.storePart()
	j.AddDerived(spec.HistoryPart, next-j.Count(spec.HistoryPart))
	j.open.whole, j.open.jobs = true, 0
}

// storePart sorts the endings in memory into their rows.
func (j *Jobs) storePart() {
	p, c := &j.open, j.Core()
	if len(p.index) == 0 {
		return
	}
	var at [1<<bucketBits + 1]uint32 // where the next ending of each bucket goes
	for _, e := range p.index {
		at[e.bucket+1] += e.to - e.from
	}
	for bucket := range 1 << bucketBits {
		at[bucket+1] += at[bucket]
	}
	sorted := make([]byte, len(p.data))
	for _, e := range p.index {
		at[e.bucket] += uint32(copy(sorted[at[e.bucket]:], p.data[e.from:e.to]))
	}
	for bucket, from := 0, uint32(0); bucket < 1<<bucketBits; bucket, from = bucket+1, at[bucket] {
		if from == at[bucket] {
			continue
		}
		key, row := j.historyKey(j.Count(spec.HistoryPart), bucket), sorted[from:at[bucket]:at[bucket]]
		if !p.whole { // this copy's checkpoint fell within its leader's part
			stored, _, err := c.Keys().Get(key)
			c.Fail(err)
			row = slices.Concat(stored, row)
		}
		c.DerivedKeys().Set(key, row)
	}
	j.addBytes(-int64(len(p.data)))
	p.data, p.index, p.whole = p.data[:0], p.index[:0], false
}

// ForgetHistory ends all of it so far. The pass deletes its rows.
func (j *Jobs) ForgetHistory() {
	if part := j.Count(spec.HistoryPart); part != 0 {
		j.endPart((generationOf(part) + 1) << partBits)
		j.SetCount(spec.HistoryFrom, generationOf(part)+1)
	}
}

// Ending returns how the last job with an ID ended, and its report, unless that was too long ago. It
// expects the lock, and lets go of it between generations.
func (j *Jobs) Ending(ctx context.Context, id string) (Ending, []byte, error) {
	report, reported, unread := j.Report(id) // first, since another job may take the ID meanwhile
	switch last, err := j.lastEnding(ctx, id); {
	case err != nil || last.Finished == 0 || last.Outcome == forgotten || j.isOld(last.Finished, j.Core().Clock().Wall()):
		return Ending{}, nil, err
	case !last.Reported:
		return last, nil, nil
	case reported != last.Finished: // Repair has lost it
		return last, nil, unread
	default:
		return last, report, nil
	}
}

func (j *Jobs) lastEnding(ctx context.Context, id string) (last Ending, err error) {
	c, bucket := j.Core(), bucketOf(id)
	search := func(_, row []byte) bool {
		err = core.Classify(eachEnding(row, func(e Ending) {
			if e.Record.ID() == id {
				last = e
				last.Record, last.Cause = bytes.Clone(e.Record), strings.Clone(e.Cause)
			}
		}))
		return err == nil
	}
	j.followSpace()
	for _, e := range slices.Backward(j.open.index) {
		if e.bucket == bucket && (!search(nil, j.open.data[e.from:e.to]) || last.Record != nil) {
			return last, err
		}
	}
	for g := generationOf(j.Count(spec.HistoryPart)); ; g-- {
		unread := c.Keys().Scan(j.historyKey(g<<partBits, int(bucket)), j.historyKey(g<<partBits, int(bucket)+1), search)
		if err = cmp.Or(err, core.Classify(unread)); err != nil || last.Record != nil || g <= j.Count(spec.HistoryFrom) {
			return last, err
		}
		if err = cmp.Or(c.Unlocked(func() {}), ctx.Err(), j.Usable()); err != nil {
			return last, err
		}
	}
}

// ForgetKeys takes the Key out of the record of each job that has finished. It expects the lock, and lets
// go of it now and then.
func (j *Jobs) ForgetKeys(ctx context.Context) error {
	const rowsAtOnce = 64
	if j.Count(spec.JobsDue) == 0 {
		return nil
	}
	j.nextPart()
	space, end := j.Space(), j.Count(spec.HistoryPart)
	for from, to := keys.In(space, keys.History).Range(); space == j.Space(); {
		rows, rest, err := store.Page(j.Core().Keys(), from, to, rowsAtOnce)
		if err != nil || len(rows) == 0 {
			return core.Classify(err)
		}
		for _, stored := range rows {
			if row := withoutKeys(stored.Value); len(row) != len(stored.Value) && partOf(stored.Key) < end {
				j.Core().Put(stored.Key, row)
			}
		}
		if from = rest; j.Yield(ctx) != nil {
			return cmp.Or(ctx.Err(), j.Usable())
		}
	}
	return nil
}
