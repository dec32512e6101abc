// Package window lets handlers work through a backlog without the broker's lock. It changes
// nothing durable but ack bitmaps.
//
// A prefetch window is the next few records of a log, or of a schedule over several, which handlers take in order. Each step sets
// bits in an ack bitmap in the staging file, so it survives a crash. To the rest of the engine those
// records are still unread. So whatever changes them, or counts on them, first closes the window,
// and its owner then journals what has happened. So does each flush and each checkpoint. Whatever
// only looks at them adds the window's progress.
package window

import (
	"cmp"
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
	"sync"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/wire"
	"github.com/millrace/millrace/segment"
)

// Bits is how many an ack bitmap has. What each stands for is up to the window's owner.
const Bits = journal.BitmapBits

// Owner is the queue, or the group's partition, that is read through a window.
type Owner interface {
	// CloseWindow calls Set.Close, and journals what became of the window.
	CloseWindow()

	// RecoverWindow journals what the bits of a window say, which was open when the process died,
	// and that it is closed.
	RecoverWindow(Journalled, journal.Bits) error
}

// Window is a prefetch window. Its methods need its lock, but for Stop. The zero value is closed.
type Window struct {
	sync.Mutex

	First int64 // the offset of the first record
	Taken int

	live   bool // bits may be set
	limit  int
	cursor log.Cursor
	bitmap journal.Bitmap
	owner  Owner
}

// Next returns the record for Take, or nil if there is none. It may be a gap, which is not to be taken.
func (w *Window) Next() segment.Record {
	if !w.HasMore() {
		return nil
	}
	return w.cursor.Peek()
}

// HasMore reports whether the window is live, and short of its limit.
func (w *Window) HasMore() bool { return w.live && w.Taken < w.limit }

// Shorten lowers the limit.
func (w *Window) Shorten(limit int) { w.limit = min(w.limit, limit) }

// Mark sets two bits, which may be the same. If it cannot, the ordinary path has to do the work.
func (w *Window) Mark(a, b int) bool {
	if w.live && w.bitmap.Set(a, b) != nil {
		w.live = false
	}
	return w.live
}

// Take is Mark that also takes the record which Next has returned, or the next of the owner's schedule.
func (w *Window) Take(r segment.Record, a, b int) bool {
	if !w.Mark(a, b) {
		return false
	}
	w.cursor.Pass(r)
	w.Taken++
	return true
}

// Extend gives the window the records that a log has shown since it opened, up to a number in all,
// as far as they are in memory. It also needs the broker's lock.
func (w *Window) Extend(l *core.Log, most int) {
	w.limit = int(min(int64(most), l.Visible()-w.First))
	if !w.cursor.Loaded() && w.Taken < w.limit {
		at := w.cursor
		if l.Fill(&at, l.Visible()); at.Offset() == w.cursor.Offset() {
			w.cursor = at
		}
	}
}

// Stop ends the setting of bits. Unlike closing, it adds nothing to the entry. It takes w's lock.
func (w *Window) Stop() {
	w.Lock()
	defer w.Unlock()
	w.live = false
}

const (
	// MinRecords is the least for which a window saves more than it costs.
	MinRecords = 4

	cooldown = 64
)

// Cooldown has a reader do without windows for a while after one that was closed too soon, as
// happens when handlers settle their own messages.
type Cooldown int

// Over counts a record that is being handed out, and reports whether a window may open for it.
func (c *Cooldown) Over() bool {
	if *c == 0 {
		return true
	}
	*c--
	return false
}

// Review is told how many records a window has dealt with alone.
func (c *Cooldown) Review(settled int64) {
	if settled < MinRecords {
		c.Begin()
	}
}

// Begin starts the while.
func (c *Cooldown) Begin() { *c = cooldown }

// Set is the windows of one broker.
type Set struct {
	core       *core.Core
	open       []*Window
	lines      uint64 // a bit for each line of the staging file that is in use
	journalled map[Owner]Journalled
}

// Journalled is an open window as the replayed entries have it.
type Journalled struct {
	Log         int // its index, if the owner has several
	First       int64
	Began, Line int64
	Schedule    []Place // its messages, unless they are a run from First
}

// Place is where a message of a schedule is.
type Place struct {
	Log    int
	Offset int64
}

// AppendPlace encodes one.
func AppendPlace(dst []byte, p Place) []byte {
	return binary.AppendUvarint(binary.AppendUvarint(dst, uint64(p.Log)), uint64(p.Offset))
}

// ParsePlaces decodes any number.
func ParsePlaces(data []byte) (all []Place, err error) {
	r := wire.Reader{Data: data}
	for len(r.Data) > 0 {
		index, offset := r.Uint(), r.Uint()
		if index > math.MaxInt32 || offset >= math.MaxInt64 {
			r.Fail()
		}
		all = append(all, Place{int(index), int64(offset)})
	}
	return all, r.Err()
}

// NewSet returns one with no window.
func NewSet(c *core.Core) *Set { return &Set{core: c, journalled: map[Owner]Journalled{}} }

// HasRoom reports whether another window can open.
func (s *Set) HasRoom() bool { return len(s.open) < journal.BitmapLines }

// IsCrowded reports whether the room that is left should be kept for backlogs.
func (s *Set) IsCrowded() bool { return len(s.open) >= journal.BitmapLines/4 }

// Open opens w on at most limit records of a cursor's block, or with a zero cursor of the owner's schedule.
// Before any is taken, the owner commits an operation with the position and the line that Open returns. It needs w's lock.
func (s *Set) Open(w *Window, owner Owner, at *log.Cursor, limit int) (began, line int64) {
	w.First, w.Taken, w.live, w.limit, w.cursor, w.owner = at.Offset(), 0, true, limit, *at, owner
	w.bitmap = s.core.BeginBitmap(bits.TrailingZeros64(^s.lines))
	s.open, s.lines = append(s.open, w), s.lines|1<<w.bitmap.Line
	return w.bitmap.Began, int64(w.bitmap.Line)
}

// Close ends w, and moves the owner's cursor past what has been taken. It needs w's lock.
func (s *Set) Close(w *Window, at *log.Cursor) {
	*at = w.cursor
	w.live, w.cursor, w.owner = false, log.Cursor{}, nil
	s.open, s.lines = slices.DeleteFunc(s.open, func(o *Window) bool { return o == w }), s.lines&^(1<<w.bitmap.Line)
	s.core.EndBitmap()
}

// StopAll stops every window.
func (s *Set) StopAll() {
	for _, w := range s.open {
		w.Stop()
	}
}

// CloseAll has the owner of every window close it.
func (s *Set) CloseAll() {
	for len(s.open) > 0 {
		s.open[0].owner.CloseWindow()
	}
}

// Opened is told of a replayed operation that opens a window, and Closed of one that closes it.
func (s *Set) Opened(owner Owner, w Journalled) { s.journalled[owner] = w }

// Closed reverses Opened.
func (s *Set) Closed(owner Owner) { delete(s.journalled, owner) }

// AnyJournalled reports whether the entries so far leave a window open.
func (s *Set) AnyJournalled() bool { return len(s.journalled) > 0 }

// Recover closes the windows that were open when the journal ended.
func (s *Set) Recover(end journal.End) (err error) {
	for owner, w := range s.journalled {
		err = cmp.Or(err, owner.RecoverWindow(w, end.Bits(int(w.Line), w.Began)))
	}
	clear(s.journalled)
	return err
}
