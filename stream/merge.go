package stream

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/stream/internal/state"
)

// entry is a record that has its place in the job's order.
type entry struct {
	*poll
	index int
	last  bool // its partition had nothing after it, as of the snapshot
}

func (e entry) record() *millrace.Record { return &e.records[e.index] }

// fill merges a batch of records, unless some are held. It waits up to patience for the
// first, or without end if that is zero.
//
// The next record is always the earliest at the head of any partition. So a partition with
// lag is waited for, and one with none is not. Records appended after the snapshot of the
// lag are left for the next call, since they might overtake others that it does not show.
func (in *input) fill(ctx context.Context, patience time.Duration) error {
	if len(in.held) > 0 {
		return nil
	} else if in.polling == nil {
		in.startFetching()
	}
	if !slices.ContainsFunc(in.partitions, func(p *partition) bool { return len(p.polls) > 0 }) {
		if _, err := in.await(ctx, patience); err != nil {
			return err
		}
	}
	if err := in.takeSnapshot(); err != nil {
		return err
	}
	var heads []*partition
	for _, p := range in.partitions {
		if ok, err := in.awaitHead(ctx, p); !ok {
			return err
		} else if p.next < p.end {
			heads = append(heads, p)
		}
	}
	return in.merge(ctx, heads)
}

func (in *input) takeSnapshot() error {
	in.snapshot = time.Now()
	info, err := in.groupInfo()
	if err != nil {
		return err
	} else if len(info.Partitions) != len(in.partitions) {
		return errRebalanced
	}
	for i, now := range info.Partitions {
		p := in.partitions[i]
		if p.partitionName != (partitionName{now.Topic, now.Partition}) {
			return errRebalanced
		}
		p.next, p.end = now.Committed, now.Committed+now.Lag
		// What was fetched is taken, though retention or a seek may have moved the group.
		for _, polled := range p.polls {
			p.next, p.end = min(p.next, polled.records[0].Offset), max(p.end, polled.records[len(polled.records)-1].Offset+1)
		}
	}
	return nil
}

// awaitHead reports whether p has its next record in memory, or has no next record.
func (in *input) awaitHead(ctx context.Context, p *partition) (bool, error) {
	for p.next < p.end && len(p.polls) == 0 {
		if ended, err := in.await(ctx, fetchTime); !ended || err != nil {
			return false, err
		}
	}
	return true, nil
}

func (in *input) merge(ctx context.Context, heads []*partition) error {
	slices.SortFunc(heads, compareHeads)
	for bytes := 0; len(heads) > 0 && len(in.held) < in.size && bytes < fetchBytes; {
		p := heads[0]
		e := entry{poll: p.polls[0], index: p.at}
		p.next, p.held = e.record().Offset+1, p.held+1
		e.last = p.next >= p.end
		in.held, bytes = append(in.held, e), bytes+sizeOf(&e.record().Message)
		if p.at++; p.at == len(e.records) {
			p.polls, p.at = slices.Delete(p.polls, 0, 1), 0
			in.fetchAhead(p)
		}
		if e.last {
			heads = heads[1:]
		} else if ok, err := in.awaitHead(ctx, p); !ok {
			return err
		} else {
			state.SinkFirst(heads, compareHeads)
		}
	}
	return nil
}

func compareHeads(a, b *partition) int {
	if order := a.polls[0].stamps[a.at].compare(&b.polls[0].stamps[b.at]); order != 0 {
		return order
	}
	return cmp.Compare(a.rank, b.rank)
}

// commit moves the group past the first n records that are held. It commits in every
// poll, so that it fails if any was fetched before a seek.
func (in *input) commit(tx *millrace.Tx, n int) error {
	for _, e := range in.held[:n] {
		e.lastTaken = e.index
	}
	for _, e := range in.held[:n] {
		if e.index == e.lastTaken {
			if err := tx.CommitOffset(*e.record()); err != nil {
				return err
			}
		}
	}
	return nil
}

// release lets go of the first n records that are held, which have been committed.
func (in *input) release(n int) {
	for _, e := range in.held[:n] {
		e.from.held--
	}
	clear(in.held[:n])
	if n == len(in.held) {
		in.held = in.held[:0]
	} else {
		in.held = in.held[n:]
	}
}

// drained reports whether all that the partition had at the snapshot is committed.
func (p *partition) drained() bool { return p.held == 0 && p.next >= p.end }
