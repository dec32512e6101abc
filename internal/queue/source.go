package queue

import (
	"context"

	"github.com/millrace/millrace/internal/alarm"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/topic"
	"github.com/millrace/millrace/segment"
)

// A queue takes this many records from its source at once, or this many bytes, and keeps
// about as much ready. The rest stay in the topic, so a backlog is stored once.
const (
	feedCount = 256
	feedBytes = 1 << 20
)

// source is a queue's subscription to the topic that feeds it, if there is one.
type source struct {
	topic.Subscriber
	alarm     alarm.Alarm // takes records ahead of the receivers
	fedAt     int64       // spec.Published, after the last records were taken
	refused   bool        // the disk has had no room for what a receiver wanted
	starvedAt int64       // the next record does not fit while the queue holds this many bytes
}

func (q *Queue) initSource() {
	// An expired record is taken too, to be counted or dead-lettered.
	q.source.Init(q.Entity, true, func(*topic.Cursor) topic.CursorOwner { return q })
	q.source.alarm.Init(q.Core().Alarms(), q.feedAhead)
	q.source.starvedAt = spec.Never
}

// Subscriber is the queue's subscription to its source.
func (q *Queue) Subscriber() *topic.Subscriber { return &q.source.Subscriber }

func (q *Queue) hasSource() bool { return q.sourced && len(q.source.Subscriptions) > 0 }

// canFeed reports whether the source has records for the queue, and the queue has room
// and nothing that waits to be shown.
func (q *Queue) canFeed() bool {
	held := q.Held()
	if !q.hasSource() || !q.fits(held.Plus(spec.One(0))) || held.Count > 0 && held.Bytes >= q.source.starvedAt {
		return false
	}
	return q.Core().IsFlushed(q.Required()) && q.source.Subscriptions[0].NextUnread() != nil
}

// feedSoon has the scheduler keep some records ready. So what a queue holds does not
// depend on whether anyone looks at it.
func (q *Queue) feedSoon() {
	if q.wantsMore() {
		q.source.alarm.Set(0)
	}
}

func (q *Queue) wantsMore() bool {
	ready := q.Ready()
	return ready.Count < feedCount && ready.Bytes < feedBytes && !q.Deleted() && q.canFeed()
}

func (q *Queue) feedAhead(int64) {
	if q.source.refused { // a receiver may be waiting for the room
		q.source.refused = false
		q.receivers.WakeAll()
	}
	if q.wantsMore() && (q.feed(true) || q.Core().MemoryLow()) {
		q.feedSoon() // the scheduler waits for memory before it rings again
	}
}

// feed moves records from the source into the queue, and commits them in the same entry.
// It reports whether it made any progress. With ahead, no receiver is waiting for them. It lets go of
// the lock to read a block.
func (q *Queue) feed(ahead bool) (progress bool) {
	if !q.canFeed() || q.Core().MemoryLow() {
		return false
	}
	next, _ := q.source.Subscriptions[0].NextInOrder()
	if !next.NeedsRead() {
		return q.feedLoaded(ahead)
	}
	from, read := next.Offset(), false
	_ = q.ReadUnlocked(func() error { // a broker that is draining still feeds
		next.Prefetch()
		read = true
		return nil
	})
	// Others may have changed the queue meanwhile.
	return !read || q.Writable() != nil || next.Offset() != from || !q.canFeed() || q.feedLoaded(ahead) || !ahead && q.ReadyLog() != nil
}

func (q *Queue) feedLoaded(ahead bool) (progress bool) {
	c := q.Core()
	margin := core.ToPublish
	if !ahead { // consumers are about to settle these, and that frees the topic's room
		margin = q.Margin()
	}
	sub, now := q.source.Subscriptions[0], c.Clock().Wall()
	cursor, end := sub.NextInOrder()
	from := cursor.Offset()
	if err := cursor.Load(nil); err != nil {
		q.PassOver(err)
	}
	q.source.starvedAt = spec.Never
	for n, size := 0, 0; n < feedCount && size < feedBytes; n++ {
		before := cursor.Cursor
		offset, r := cursor.Next()
		if r == nil {
			break
		}
		if offset >= end {
			cursor.Cursor = before
			cursor.MoveTo(offset)
			break
		}
		if !q.hasRoomFor(r) {
			cursor.Cursor = before
			break
		}
		if !c.HasRoom(margin, int64(len(r))) {
			cursor.Cursor = before
			c.Reclaim() // which also finds out a disk that has failed
			q.source.alarm.Set(spec.Later(now, destination.RoomPoll))
			q.source.refused = q.source.refused || !ahead
			break
		}
		q.accept(r, now, sub.Topic().Synced())
		size += len(r)
	}
	q.source.fedAt = q.Count(spec.Published)
	sub.EndTurn(cursor)
	cursor.Commit(cursor.Offset())
	_, err := c.Commit()
	return err == nil && cursor.Offset() > from
}

// hasRoomFor checks a record of the source against the queue's limits. One that can never
// fit still goes into an empty queue: it has nowhere else.
func (q *Queue) hasRoomFor(r segment.Record) bool {
	held, body := q.Held(), int64(len(r.Body()))
	if held.Count == 0 || q.fits(held.Plus(spec.One(body))) {
		return true
	}
	if limit := q.Spec().MaxBytes; limit > 0 && held.Bytes+body > limit {
		q.source.starvedAt = limit - body + 1
	}
	return false
}

// accept appends a record of the source. It keeps its time of appending, so that
// when it expires does not depend on when it was taken.
func (q *Queue) accept(r segment.Record, now int64, durable bool) {
	if id := r.ID(); id != "" && q.Spec().Deduplicates() {
		_, repeat, err := q.FindID(id, now)
		q.Core().Fail(err)
		if repeat {
			q.Add(spec.Duplicates, 1)
			return
		}
		q.RememberID(id, now, destination.Stamped(r.Appended()))
	}
	q.Arrive(r, durable)
}

// skipSource passes over what the source holds for the queue, and counts it as purged.
func (q *Queue) skipSource() error {
	if !q.hasSource() {
		return nil
	}
	sub := q.source.Subscriptions[0]
	for _, c := range sub.Partitions() {
		end := c.Partition().Visible()
		// Without a filter or gaps, every offset is a message.
		for (sub.Filtered() || sub.Topic().HasHoles()) && c.Offset() < end {
			if err := c.Load(nil); err != nil {
				q.PassOver(err)
			}
			skipped := int64(0)
			for _, r := c.Next(); r != nil; _, r = c.Next() {
				skipped++
			}
			q.Add(spec.Purged, skipped)
			c.Commit(c.Offset())
			if err := q.Yield(context.Background()); err != nil { // once begun, it finishes
				return err
			}
		}
		if at := max(c.Offset(), c.Partition().Start); at < end {
			q.Add(spec.Purged, end-at)
			c.SeekTo(end)
		}
	}
	return nil
}
