// Package op is the bytes of a journal entry: it builds them and parses them, and
// knows nothing of what they change. An entry's payload is
//
//	+-------+--------------------+------------------+----------------+
//	| n u32 | n bytes of records | sequence uvarint | operations ... |
//	+-------+--------------------+------------------+----------------+
//
// The records are those of a published batch, there once however many logs take them.
// Sequence numbers count a broker's entries from 1, across restarts. An operation is
// its code, then signed varints, then byte strings after their lengths.
//
// In format 1 an entry has no sequence number, and Publish, Append and Commit lack their
// last number.
package op

// Format is the version of the entries that this package builds.
const Format = 2

// Code says what an operation does. These are all the ways in which durable state
// changes. Codes are stored, so a new one goes last.
type Code byte

// The codes, with their numbers and, after a semicolon, their byte strings.
const (
	Publish        Code = iota + 1 // log, from, to, first offset: a run of the entry's records
	Append                         // log, first offset; records that move within the broker
	Attempt                        // log, offset, attempts spent, deliveries
	Settle                         // log, offset, body bytes, the counter of its outcome
	SettleRange                    // log, from, to
	Trim                           // log, new start
	Commit                         // reader, log, offset, how far that is from the one before
	Count                          // entity, counter, change
	Put                            // ; key, value
	Delete                         // ; key
	Renew                          // entity, new key space
	Declare                        // entity; declaration
	Remove                         // entity
	Bind                           // exchange, destination, 1 to bind or 0 to unbind; binding
	AddGeneration                  // entity, key space, time, capacity: of dedup IDs
	AddID                          // entity, time, partition, offset; dedup ID
	DropGeneration                 // entity
	OpenWindow                     // log, first offset, and the position and line of its ack bitmap
	CloseWindow                    // log

	// From format 2 on.
	CountSettled // queue, messages, body bytes, the counter of their outcome
	Compact      // log, the end of what was examined; the set of offsets to remove
	Damage       // log, from, to: the entry gives up offsets that this copy cannot read
	Restart      // nothing: the broker was opened
	EndLayout    // topic: partitions are about to be added
	EndAttempt   // log, offset; cause: the latest attempt has failed, and no crash ended it
	Deliver      // group, log, the uncommitted offsets that handlers hold, the records just given to them

	Defer            // log, offset, due time or 0 to end the wait, body bytes; the reason of a dead letter
	BindLane         // log, kind or 0 to unbind, priority, the offset of its predecessor that it follows; tenant, key
	Pause            // entity, 1 to pause or 0 to resume; tenant, key
	Erase            // as Compact, for the records of a key
	CountParked      // log, change
	OpenGroupWindow  // group, log, and the position and line of its ack bitmap: from the committed offset on
	CloseGroupWindow // group, log
	OpenSchedule     // queue, and the position and line of its ack bitmap; the log index and offset of each message
	SetJob           // queue, twice a job.Change plus 1 if it has a report, log index, offset; ID, timer
	EndJob           // queue; how it ended, for the history. Its row is deleted.
	EndHistoryPart   // queue, the number of the next part
	codes
)

// operands is how many numbers and byte strings follow each code.
var operands = [codes]struct{ numbers, strings int }{
	Publish: {4, 0}, Append: {2, 1}, Attempt: {4, 0}, Settle: {4, 0}, SettleRange: {3, 0},
	Trim: {2, 0}, Commit: {4, 0}, Count: {3, 0}, Put: {0, 2}, Delete: {0, 1},
	Renew: {2, 0}, Declare: {1, 1}, Remove: {1, 0}, Bind: {3, 1},
	AddGeneration: {4, 0}, AddID: {4, 1}, DropGeneration: {1, 0}, OpenWindow: {4, 0}, CloseWindow: {1, 0},
	CountSettled: {4, 0}, Compact: {2, 1}, Damage: {3, 0}, Restart: {0, 0},
	EndLayout: {1, 0}, EndAttempt: {2, 1}, Deliver: {4, 0},
	Defer: {4, 1}, BindLane: {4, 2}, Pause: {2, 2}, Erase: {2, 1}, CountParked: {2, 0},
	OpenGroupWindow: {4, 0}, CloseGroupWindow: {2, 0}, OpenSchedule: {3, 1},
	SetJob: {4, 2}, EndJob: {1, 1}, EndHistoryPart: {2, 0},
}

// Valid reports whether a format has the code.
func (c Code) Valid(format int) bool { return 0 < c && c < codes && (format > 1 || c < CountSettled) }

// OfGroup reports whether only a group has the operation. Its numbers then begin with the group and a log.
func (c Code) OfGroup() bool { return c == Deliver || c == OpenGroupWindow || c == CloseGroupWindow }

// Op is one operation. Its byte strings share memory with its entry.
type Op struct {
	Code Code
	N    [4]int64
	S    [2][]byte
}

// NoOffset is the first offset of an append in format 1, which goes wherever its log ends.
const NoOffset = -1

// FirstOffset returns the offset at which a Publish or an Append puts its first record.
func (o *Op) FirstOffset() int64 { return o.N[operands[o.Code].numbers-1] }

// Log returns the ID of the log that o changes, if it is about one.
func (o *Op) Log() (id uint64, ok bool) {
	switch o.Code {
	case Publish, Append, Attempt, Settle, SettleRange, Trim, OpenWindow, CloseWindow, Compact, EndAttempt, Defer, BindLane, Erase, CountParked:
		return uint64(o.N[0]), true
	default:
		return 0, false
	}
}
