package job

import "hash/maphash"

// recent maps the IDs of new jobs to where they are in a log. The zero value is empty.
//
// Jobs mostly end in the order in which they began. So the rows lie in that order, and removing one
// seldom needs the hash table. With a Go map in its place, a job takes about an eighth longer.
type recent struct {
	rows  []recentRow
	ids   []byte
	slots []slot // twice as many as rows has room for, which is a power of two
	live  int
	next  int // the row after the last to be removed
}

type recentRow struct {
	offset   int64
	from, to uint32 // of its ID
	log      int32
	removed  bool
}

// slot names a row by its index plus one. The tag is some bits of its ID's hash.
type slot struct{ row, tag uint16 }

// maxRecent is how many rows may be live. With as many that are removed, a slot can still name each.
const maxRecent = 16 << 10

var seed = maphash.MakeSeed()

func (r *recentRow) place() Place { return Place{Log: int(r.log), Offset: r.offset} }

func (t *recent) isLive(row int, id string) bool {
	r := &t.rows[row]
	return !r.removed && string(t.ids[r.from:r.to]) == id
}

// search returns the slot of an ID's live row, or else an empty slot with its tag.
func (t *recent) search(id string) *slot {
	hash := maphash.String(seed, id)
	tag, mask := uint16(hash>>48), uint64(len(t.slots)-1)
	for ; ; hash++ {
		if s := &t.slots[hash&mask]; s.row == 0 {
			s.tag = tag
			return s
		} else if s.tag == tag && t.isLive(int(s.row-1), id) {
			return s
		}
	}
}

func (t *recent) get(id string) (at Place, found bool) {
	if t.live > 0 {
		if s := t.search(id); s.row != 0 {
			return t.rows[s.row-1].place(), true
		}
	}
	return at, false
}

// put reports whether the ID is new. Fewer than maxRecent must be live.
func (t *recent) put(id string, at Place) (isNew bool) {
	if len(t.rows) == cap(t.rows) {
		t.makeRoom()
	}
	s := t.search(id)
	if isNew = s.row == 0; isNew {
		t.rows = append(t.rows, recentRow{from: uint32(len(t.ids)), to: uint32(len(t.ids) + len(id))})
		t.ids, s.row = append(t.ids, id...), uint16(len(t.rows))
		t.live++
	}
	t.rows[s.row-1].log, t.rows[s.row-1].offset = int32(at.Log), at.Offset
	return isNew
}

// remove reports whether the ID was there.
func (t *recent) remove(id string) bool {
	if t.live == 0 {
		return false
	}
	if t.next >= len(t.rows) || !t.isLive(t.next, id) {
		s := t.search(id)
		if s.row == 0 {
			return false
		}
		t.next = int(s.row - 1)
	}
	t.rows[t.next].removed = true
	t.next, t.live = t.next+1, t.live-1
	return true
}

// makeRoom drops the rows that are removed, and doubles the room if the others would fill half of it.
func (t *recent) makeRoom() {
	old := *t
	*t = recent{rows: old.rows[:0], ids: old.ids[:0], slots: old.slots}
	if clear(t.slots); 2*old.live >= cap(old.rows) {
		room := max(2*cap(old.rows), 8)
		t.rows, t.slots = make([]recentRow, 0, room), make([]slot, 2*room)
	}
	old.each(func(id string, at Place) { t.put(id, at) }) // in place: no row or ID moves to a later one's
}

// each visits the live rows, oldest first.
func (t *recent) each(visit func(id string, at Place)) {
	for _, r := range t.rows {
		if !r.removed {
			visit(string(t.ids[r.from:r.to]), r.place())
		}
	}
}
