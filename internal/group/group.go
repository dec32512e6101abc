// Package group shares the partitions of a consumer group among its members, and retries
// the records that they fail on. It changes nothing durable but the group's committed
// offsets, attempts and counters, and hands dead letters to a deadletter.Sender.
package group

import (
	"context"
	"fmt"
	"slices"

	"github.com/millrace/millrace/internal/alarm"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/deadletter"
	"github.com/millrace/millrace/internal/errs"
	partitioner "github.com/millrace/millrace/internal/partition"
	"github.com/millrace/millrace/internal/quarantine"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/stored"
	"github.com/millrace/millrace/internal/topic"
	"github.com/millrace/millrace/internal/window"
)

// Group is a consumer group.
type Group struct {
	*core.Entity
	core.NoLogs
	Subscriber topic.Subscriber

	deadLetters deadletter.Sender
	gate        *quarantine.Gate
	windows     *window.Set
	members     []*Member
	joined      int

	// In a large group, members that come and go in a burst cause one rebalance: at the
	// next Poll or Stats, or by the alarm if a Poll is waiting.
	unbalanced  bool
	polling     int
	rebalancing alarm.Alarm
}

// New makes n a group.
func New(n *core.Entity, deadLetters deadletter.Sender, gate *quarantine.Gate, windows *window.Set) *Group {
	g := &Group{Entity: n, deadLetters: deadLetters, gate: gate, windows: windows}
	g.Subscriber.Init(n, false, g.attach)
	g.rebalancing.Init(n.Core().Alarms(), func(int64) { g.balance() })
	return g
}

// Members is how many members the group has.
func (g *Group) Members() int { return len(g.members) }

// Join adds members to the group, all at once. It takes the lock.
func (g *Group) Join(n int) (members []*Member, err error) {
	err = g.View(func() error {
		for _, sub := range slices.Clone(g.Subscriber.Subscriptions) {
			if sub.Active() {
				sub.Topic().AcceptSpec()
			}
		}
		if err := g.Consumable(); err != nil {
			return err
		}
		for range n {
			g.joined++
			members = append(members, &Member{group: g, id: g.joined})
		}
		g.members = append(g.members, members...)
		g.membersChanged()
		return nil
	})
	return members, err
}

func (g *Group) membersChanged() {
	const large = 64
	if g.unbalanced = true; len(g.members) < large {
		g.Rebalance()
	} else if g.polling > 0 {
		g.rebalancing.Set(0)
	}
}

func (g *Group) balance() {
	if g.unbalanced {
		g.Rebalance()
	}
}

// Rebalance chooses each partition's next owner, and hands over those that are free.
func (g *Group) Rebalance() {
	g.closeWindows()
	g.unbalanced = false
	var partitions []*partition
	var owners, ids []int
	for _, sub := range g.Subscriber.Subscriptions {
		active := sub.Active()
		for _, c := range sub.Partitions() {
			if p := partitionOf(c); active {
				partitions, owners = append(partitions, p), append(owners, p.nextOwner.number())
			} else {
				p.nextOwner = nil
				p.handOver()
			}
		}
	}
	byID := make(map[int]*Member, len(g.members))
	for _, m := range g.members {
		ids, byID[m.id] = append(ids, m.id), m
	}
	partitioner.Assign(owners, ids)
	for i, p := range partitions {
		p.nextOwner = byID[owners[i]]
		if p.owner != nil && p.owner.closed {
			p.handOver()
		}
		p.handOverIfFree()
	}
}

// Pause stops handing out records, or goes on again.
func (g *Group) Pause(ctx context.Context, paused bool) error {
	return g.Change(ctx, func() error {
		g.closeWindows()
		g.WakeAll()
		return g.SetPaused(spec.Scope{}, paused)
	})
}

// Seek moves the group in one of its topics, or in all if the name is empty.
func (g *Group) Seek(ctx context.Context, topicName string, to spec.Start) error {
	return g.Change(ctx, func() error {
		moves, err := g.PlanSeek(topicName, to)
		for _, m := range moves {
			m.Apply()
		}
		return err
	})
}

// Move is what a seek does in one partition.
type Move struct {
	partition *partition
	offset    int64
}

// PlanSeek returns the moves of a seek, and changes nothing.
func (g *Group) PlanSeek(topicName string, to spec.Start) (moves []Move, err error) {
	switch topics := g.Spec().Topics; {
	case topicName != "" && !slices.Contains(topics, topicName):
		return nil, fmt.Errorf("%w: %v does not read topic %.300q", errs.ErrNotFound, g, topicName)
	case topicName == "" && to.Kind == spec.AtPositions && len(topics) > 1:
		return nil, fmt.Errorf("%w: %v reads several topics, and a position names none; use SeekTopic", errs.ErrInvalid, g)
	}
	for _, sub := range g.Subscriber.Subscriptions {
		if !sub.Active() || topicName != "" && topicName != sub.Topic().Name() {
			continue
		}
		offsets, err := sub.Topic().Locate(to)
		if err != nil {
			return nil, err
		}
		for i, offset := range offsets {
			if c := sub.Partitions()[i]; offset >= c.Partition().Start {
				moves = append(moves, Move{partitionOf(c), offset})
			} else if offset != topic.Unnamed {
				return nil, c.Partition().Gap(offset)
			}
		}
	}
	return moves, nil
}

// Apply makes the move. What was handed out before it can no longer be committed.
func (m Move) Apply() {
	p := m.partition
	p.CloseWindow()
	p.SeekTo(m.offset)
	p.handedOut, p.assignment = m.offset, nil
	p.leaveQuarantine()
	p.deliver(m.offset, 0)
	p.setFailures(failures{})
	p.backoff.Stop()
	p.handOverIfFree()
	p.Wake()
}

// Stats fills in what is particular to a group.
func (g *Group) Stats(s *spec.Stats, detail bool) {
	if s.Members = len(g.members); detail {
		g.balance() // which may close windows, and so add to the counts
		s.Counts, s.Paused = g.Counts(), g.Paused()
		s.Partitions = g.Subscriber.AppendStats(s.Partitions, func(c *topic.Cursor, s *spec.PartitionStats) {
			s.Member, s.Failure = partitionOf(c).owner.number(), partitionOf(c).failure()
		})
	}
	for _, m := range g.members {
		m.addProgress(s)
	}
}

// Redeclared gives the members the partitions of the topics that are now declared.
func (g *Group) Redeclared(*spec.Spec) { g.Rebalance() }

// WakeAll makes every Poll that waits look again.
func (g *Group) WakeAll() {
	for _, m := range g.members {
		m.polling.WakeAll()
	}
}

// Save implements core.Owner.
func (g *Group) Save(s *stored.State) {
	g.Subscriber.Save(s)
	for c := range g.Subscriber.Cursors {
		if p := partitionOf(c); p.handled > p.Committed() {
			s.Handled = append(s.Handled, stored.Handled{Log: c.Partition().ID, End: p.handled})
		}
	}
}

// Resume implements core.Owner.
func (g *Group) Resume() {
	g.Subscriber.Resume()
	g.resumeAttempts()
}

// Destroy lets go of a group whose entity has been removed.
func (g *Group) Destroy() {
	g.rebalancing.Stop()
	for c := range g.Subscriber.Cursors {
		partitionOf(c).backoff.Stop()
		partitionOf(c).leaveQuarantine()
	}
}
