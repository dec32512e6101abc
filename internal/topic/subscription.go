package topic

import (
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/routing"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/internal/wire"
)

// Subscriber is embedded in a group or a queue, and keeps its subscriptions.
type Subscriber struct {
	reader      *core.Entity
	filter      *routing.Filter
	keepExpired bool
	attach      func(*Cursor) CursorOwner

	// Subscriptions is in the order in which the topics were first read.
	Subscriptions []*Subscription
}

// Subscription is how far a group or a queue has read one topic. When a group is
// declared without the topic it lies dormant: it holds nothing back, and its
// offsets are there if the topic returns.
type Subscription struct {
	*Subscriber
	topic   *Topic
	cursors []*Cursor

	turn int  // the partition at which NextUnread begins
	idle bool // no cursor has anything unread

	spare    *log.Reader // holds the last block that Prefetch has read, if more are to come
	spareFor *Cursor
}

// Init readies a Subscriber. Attach is called for each new cursor. With keepExpired, the
// cursors also give the records that are past their TTL.
func (s *Subscriber) Init(reader *core.Entity, keepExpired bool, attach func(*Cursor) CursorOwner) {
	s.reader, s.keepExpired, s.attach = reader, keepExpired, attach
}

// Subscribe makes these the topics that the reader reads, with the filter of its spec.
func (s *Subscriber) Subscribe(topics []*Topic) {
	filter := s.reader.Spec().Filter
	s.filter = routing.NewFilter(filter.Pattern, filter.Headers)
	for _, sub := range s.Subscriptions {
		sub.topic.subscriptions = slices.DeleteFunc(sub.topic.subscriptions, func(o *Subscription) bool { return o == sub })
	}
	for _, t := range topics {
		t.subscriptions = append(t.subscriptions, s.findOrAdd(t))
	}
}

// Find returns the subscription to t, active or dormant, or nil.
func (s *Subscriber) Find(t *Topic) *Subscription {
	for _, sub := range s.Subscriptions {
		if sub.topic == t {
			return sub
		}
	}
	return nil
}

func (s *Subscriber) findOrAdd(t *Topic) *Subscription {
	sub := s.Find(t)
	if sub == nil {
		sub = &Subscription{Subscriber: s, topic: t}
		s.Subscriptions = append(s.Subscriptions, sub)
	}
	sub.grow()
	return sub
}

// Cursors yields the cursors of every subscription, active or dormant.
func (s *Subscriber) Cursors(yield func(*Cursor) bool) {
	for _, sub := range s.Subscriptions {
		for _, c := range sub.cursors {
			if !yield(c) {
				return
			}
		}
	}
}

// Save fills in the committed offsets, and forgets those of topics that have been deleted.
func (s *Subscriber) Save(state *stored.State) {
	s.Subscriptions = slices.DeleteFunc(s.Subscriptions, func(sub *Subscription) bool { return sub.topic.Deleted() })
	for _, sub := range s.Subscriptions {
		saved := stored.SubscriptionState{Topic: sub.topic.ID()}
		for _, c := range sub.cursors {
			saved.Committed = append(saved.Committed, c.committed)
		}
		state.Subscriptions = append(state.Subscriptions, saved)
	}
}

// Restore reverses Save for one topic.
func (s *Subscriber) Restore(t *Topic, committed []int64) error {
	if len(committed) > len(t.partitions) {
		return wire.ErrMalformed
	}
	for i, c := range s.findOrAdd(t).cursors[:len(committed)] {
		c.committed = committed[i]
	}
	return nil
}

// Resume moves each cursor to its committed offset, once recovery is complete.
func (s *Subscriber) Resume() {
	for c := range s.Cursors {
		c.Rewind()
	}
}

// AppendStats appends how the reader stands in each partition, by topic. More adds what only
// the owner of a cursor knows.
func (s *Subscriber) AppendStats(all []spec.PartitionStats, more func(*Cursor, *spec.PartitionStats)) []spec.PartitionStats {
	for _, sub := range s.Subscriptions {
		for i, active := 0, sub.Active(); active && i < len(sub.cursors); i++ {
			c := sub.cursors[i]
			all = append(all, c.partition.stats())
			ps := &all[len(all)-1]
			ps.Committed, ps.Lag = c.committed, max(ps.Next-max(c.committed, ps.First), 0)
			more(c, ps)
		}
	}
	if len(s.Subscriptions) > 1 {
		slices.SortStableFunc(all, func(a, b spec.PartitionStats) int { return strings.Compare(a.Topic, b.Topic) })
	}
	return all
}

// grow adds a cursor for each partition that has none.
func (sub *Subscription) grow() {
	for _, p := range sub.topic.partitions[len(sub.cursors):] {
		c := &Cursor{sub: sub, partition: p}
		c.owner, sub.cursors = sub.attach(c), append(sub.cursors, c)
	}
}

// Topic is what the subscription reads.
func (sub *Subscription) Topic() *Topic { return sub.topic }

// Partitions returns the cursor of each partition. The caller may not change the slice.
func (sub *Subscription) Partitions() []*Cursor { return sub.cursors }

// Active reports whether the reader's spec names the topic.
func (sub *Subscription) Active() bool { return slices.Contains(sub.topic.subscriptions, sub) }

// Filtered reports whether the reader wants only some of the records.
func (sub *Subscription) Filtered() bool { return sub.filter != nil }

// Begin commits where a new subscription starts, given what Locate has returned.
func (sub *Subscription) Begin(offsets []int64) {
	for i, offset := range offsets {
		sub.cursors[i].SeekTo(sub.cursors[i].partition.orOldest(offset))
	}
}

// NextUnread returns the next cursor in turn that has something to read, or nil.
func (sub *Subscription) NextUnread() *Cursor {
	for i := 0; i < len(sub.cursors) && !sub.idle; i++ {
		if c := sub.cursors[(sub.turn+i)%len(sub.cursors)]; c.Unread() {
			return c
		}
	}
	sub.idle = true
	return nil
}

// EndTurn makes NextUnread begin after c. It lets go of c's block if that is used up, or
// if the partitions are too many to keep one each.
func (sub *Subscription) EndTurn(c *Cursor) {
	sub.turn = c.partition.Index() + 1
	if len(sub.cursors) > MaxLoadedCursors || !c.Loaded() || c.Bytes() > core.BytesAtOnce {
		c.Unload()
	}
}
