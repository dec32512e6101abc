package core

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/op"
)

// entry is the journal entry being made.
type entry struct {
	op.Builder
	sequence uint64 // of the entry before it

	batch   *[]byte  // the buffer that holds records, and becomes the entry
	records []byte   // what Log.Publish takes its runs from
	copied  [][]byte // a lasting copy of a run of the records, in blocks
	copyOf  [3]int   // where that run begins and ends, and the size of a block
	origin  origin

	appended []*Log
	mustSync bool // its caller waits for a flush, and what it appends is hidden until then

	parsed op.Op // kept here so that replaying allocates none
}

// origin is the last log to have copied a run of the entry's records. Other logs that
// take the same run can alias its memory.
type origin struct {
	log         *Log
	from, to    int
	first, next int64
}

// lastingCopy returns a copy of a run of the records, the same for each log of a fan-out.
func (n *entry) lastingCopy(from, to, blockBytes int) [][]byte {
	if of := [3]int{from, to, blockBytes}; n.copied == nil || n.copyOf != of {
		n.copyOf, n.copied = of, nil
		for rest := n.records[from:to]; len(rest) > 0; {
			var block []byte
			block, rest = log.CutBlock(rest, blockBytes)
			n.copied = append(n.copied, bytes.Clone(block))
		}
	}
	return n.copied
}

func (n *entry) finish() []byte {
	if n.batch == nil {
		return n.Finish(nil)
	}
	*n.batch = n.Finish(*n.batch)
	return *n.batch
}

func (n *entry) reset() {
	appended, records := n.appended, n.records
	n.Reset(n.sequence + 1)
	if n.mustSync = false; len(appended) > 0 {
		n.appended = appended[:0]
		for _, l := range appended {
			l.inEntry, l.published = false, false
		}
	}
	if records != nil {
		n.batch, n.records, n.copied, n.origin.log = nil, nil, nil, nil
	}
}

// Entry is where a change notes its operation.
func (c *Core) Entry() *op.Builder { return &c.entry.Builder }

// EntryIsLarge reports whether long work should commit the entry, and go on in another.
func (c *Core) EntryIsLarge() bool { return c.entry.Len() >= BytesAtOnce }

// Sequence is the number of the last entry.
func (c *Core) Sequence() uint64 { return c.entry.sequence }

// SetBatch gives the entry its records, which follow op.Prefix spare bytes in the
// buffer. Commit appends the rest of the entry there, which saves a copy.
func (c *Core) SetBatch(buffer *[]byte) {
	c.entry.batch, c.entry.records = buffer, (*buffer)[op.Prefix:]
}

// RequireFlush hides all that the entry appends until it has been flushed, if required.
// Commit then gives the caller a position to wait for.
func (c *Core) RequireFlush(required bool) { c.entry.mustSync = c.entry.mustSync || required }

// HasAppended reports whether the entry appends to any log.
func (c *Core) HasAppended() bool { return len(c.entry.appended) > 0 }

// Commit appends the entry to the journal, and shows what it appended now or after the
// next flush. It returns the position that a publisher must wait for, or zero. It
// returns an error only if the broker has failed.
func (c *Core) Commit() (required int64, err error) {
	n := &c.entry
	switch {
	case n.Empty():
		if n.mustSync = false; n.batch != nil {
			n.batch = nil
		}
		return 0, c.failure
	case c.passive:
		c.Fail(errOwnEntry)
	}
	if err = c.failure; err == nil {
		required, err = c.append(n.finish())
	}
	n.reset()
	return required, err
}

var errOwnEntry = errors.New("a broker that is read-only or a follower has made a change of its own")

// number counts an entry that has been made, and shows it to the feeds and the host's tap.
func (c *Core) number(entry []byte) {
	if c.entry.sequence++; len(c.feeds) > 0 || c.config.Host.Tap != nil {
		c.show(entry[journal.HeaderSize:])
	}
}

func (c *Core) show(payload []byte) {
	for _, f := range c.feeds {
		f.add(payload)
	}
	if tap := c.config.Host.Tap; tap != nil {
		tap(payload)
	}
}

// checkEvery is how many bytes of journal pass between looks at whether a checkpoint is due. It is a power of two.
const checkEvery = 512

// append writes the bytes of the current entry, whose operations memory already reflects.
func (c *Core) append(entry []byte) (required int64, err error) {
	n, f, j := &c.entry, &c.flusher, c.journal
	c.number(entry)
	if err := j.Append(entry); err != nil {
		c.Fail(err)
		return 0, fmt.Errorf("%w: %w", errs.ErrOutcomeUnknown, c.failure)
	}
	before, head := f.head, j.Head()
	if f.head = head; len(n.appended) > 0 {
		c.showOrHide()
	}
	if !f.ticking {
		f.ticking = true
		f.ticker.Reset(tickInterval)
	}
	if before^head >= checkEvery && !c.checkpoints.busy && c.pending() >= c.checkpointAt() {
		c.requestCheckpoint()
	}
	c.watchers.WakeAll()
	if n.mustSync {
		return head, nil
	}
	return 0, nil
}

// showOrHide shows what the entry has appended, or has the next flush do so.
func (c *Core) showOrHide() {
	n, f := &c.entry, &c.flusher
	for _, l := range n.appended {
		if l.hide && l.published {
			n.mustSync = true
		}
	}
	for _, l := range n.appended {
		if !n.mustSync && !l.hide || l.visible == l.Next {
			l.Show(l.Next)
			continue
		}
		if !l.hidden {
			l.hidden, f.hidden = true, append(f.hidden, l)
		}
		if !n.mustSync { // nobody else will ask for the flush
			l.entity.required = f.head
			f.request()
		}
	}
}

// BeginBitmap begins an ack bitmap in a line of the staging file that no other is using.
// The caller commits an operation that names it before setting any bit.
func (c *Core) BeginBitmap(line int) journal.Bitmap { return c.journal.Bitmap(line) }

// EndBitmap says that one bitmap is no longer in use.
func (c *Core) EndBitmap() { c.journal.EndBitmap() }
