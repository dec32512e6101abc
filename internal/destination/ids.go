package destination

import (
	"time"

	"github.com/millrace/millrace/internal/dedup"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// FindID looks for a message with an ID that is pending as a job or is within the DedupWindow, and
// says where the latter went.
func (d *Destination) FindID(id string, now int64) (at spec.Position, found bool, err error) {
	if d.Spec().TrackIDs {
		found, err = d.Rules.HasJob(id)
	}
	if found || err != nil {
		return spec.NoPosition, found, err
	}
	return d.FindRecentID(id, now)
}

// FindRecentID is FindID for the DedupWindow alone.
func (d *Destination) FindRecentID(id string, now int64) (at spec.Position, found bool, err error) {
	if d.Spec().DedupWindow == 0 {
		return spec.NoPosition, false, nil
	}
	e, key, err := d.ids.Find(d.Core().Keys(), id, now-int64(d.Spec().DedupWindow))
	if e.Partition == spec.NoPosition.Partition {
		return spec.NoPosition, key != "", err
	}
	return spec.Position{Partition: e.Partition, Offset: e.Offset}, key != "", err
}

// Stamped stands in for the position of a message that has none yet, and tells that message
// from others with its ID: by its DeliverAt, or by when it was appended to a source.
func Stamped(at int64) spec.Position {
	return spec.Position{Partition: spec.NoPosition.Partition, Offset: at}
}

// RemembersIDs reports whether any ID is within its DedupWindow, or may be.
func (d *Destination) RemembersIDs() bool { return d.Spec().DedupWindow > 0 && !d.ids.Empty() }

// FreeID forgets the ID of a message that is removed unhandled, so that it can be
// published again.
func (d *Destination) FreeID(r segment.Record) {
	c, window := d.Core(), d.Spec().DedupWindow
	if window == 0 || r.ID() == "" {
		return
	}
	e, key, err := d.ids.Find(c.Keys(), r.ID(), c.Clock().Wall()-int64(window))
	c.Fail(err)
	if key != "" && isOf(e, r) {
		c.Delete(key)
	}
}

// ForgetID deletes every entry of an ID, also those whose window has passed.
func (d *Destination) ForgetID(id string) {
	for space := range d.ids.Spaces {
		d.Core().Delete(keys.In(space, keys.Row).Tail(id))
	}
}

// isOf reports whether an entry was made for a record, and not for another with its ID.
func isOf(e dedup.Entry, r segment.Record) bool {
	var m segment.Message
	var h segment.History
	if r.View(&m, &h) != nil {
		return false
	}
	at := spec.Position{Partition: e.Partition, Offset: e.Offset}
	return at == Stamped(r.Appended()) || at == Stamped(spec.UnixNano(m.DeliverAt)) ||
		e.At == r.Appended() && len(h.Deaths) == 0 // a dead letter skips dedup
}

// RememberID records the ID of a message that d has just taken.
func (d *Destination) RememberID(id string, now int64, at spec.Position) {
	c, window := d.Core(), d.Spec().DedupWindow
	if window == 0 {
		return
	}
	if capacity, due := d.ids.Next(now, int64(window), c.AddFilterBytes(0)); due {
		d.addGeneration(c.NextID(), now, capacity)
		d.idsAlarm.Set(spec.Later(now, window))
	}
	d.addID(id, dedup.Entry{At: now, Partition: at.Partition, Offset: at.Offset})
}

// IDSpaces yields the key spaces that hold d's dedup IDs.
func (d *Destination) IDSpaces(yield func(uint64) bool) { d.ids.Spaces(yield) }

// expireIDs forgets the IDs whose window has passed, and refills the filters of the
// others after a restart.
func (d *Destination) expireIDs(now int64) {
	window := d.Spec().DedupWindow
	due := func() int64 { return spec.Later(d.ids.Oldest(spec.Later(now, window)), window) }
	for !d.ids.Empty() && !d.AwaitsDeclaration() && due() <= now {
		d.dropGeneration()
	}
	// After an error the filter stays cold, and a publisher that needs the same
	// part of the store is told.
	if worked, err := d.ids.Warm(d.Core().Keys()); worked && err == nil {
		d.idsAlarm.Set(spec.Later(now, time.Millisecond))
	} else if !d.ids.Empty() && !d.AwaitsDeclaration() {
		d.idsAlarm.Set(due())
	}
}

func (d *Destination) addGeneration(space uint64, now, capacity int64) {
	d.Core().Entry().Add(op.AddGeneration, int64(d.ID()), int64(space), now, capacity)
	d.Core().UseID(space)
	d.changeIDs(func() { d.ids.Begin(space, now, capacity) })
	d.Touch()
}

func (d *Destination) addID(id string, e dedup.Entry) {
	entry := d.Core().Entry()
	entry.Add(op.AddID, int64(d.ID()), e.At, int64(e.Partition), e.Offset)
	entry.Text(id)
	d.ids.Add(d.Core().DerivedKeys(), id, e)
	d.Touch()
}

func (d *Destination) dropGeneration() {
	d.Core().Entry().Add(op.DropGeneration, int64(d.ID()))
	d.forgetOldestIDs()
	d.Touch()
}

func (d *Destination) forgetOldestIDs() {
	d.changeIDs(func() { d.ids.Forget(d.Core().DerivedKeys()) })
	d.Core().NoteGarbage()
}

// changeIDs runs a change to the generations, and accounts for their filters' memory.
func (d *Destination) changeIDs(change func()) {
	before := d.ids.Bytes()
	change()
	d.Core().AddFilterBytes(d.ids.Bytes() - before)
}
