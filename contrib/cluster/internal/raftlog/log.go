// Package raftlog stores what Raft must remember: its entries, its term and its vote.
//
// The log is a run of segment files of one size, which are written in full before their
// first use and are then reused. So a flush changes no metadata, and a log that has
// reached its working size needs nothing more of a disk that has filled up.
package raftlog

import (
	"errors"
	"fmt"
	"sync"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
)

// The errors that need more than another attempt.
var (
	ErrDamaged = errors.New("the Raft log is damaged")
	ErrFormat  = errors.New("the Raft log is in a newer format")
)

// Options configure [Open].
type Options struct {
	SegmentBytes int // for a new log; an entry must fit in a segment with room to spare
	OpenFile     func(name string) (File, error)
}

// Base is the entry before the log's first, and what its owner knows of that moment.
type Base struct {
	Index, Term uint64
	Data        []byte
}

// Log is safe for concurrent use. After a failed write it must be closed and opened again.
type Log struct {
	dir  string
	opts Options

	// The lock order is writing, sparing, mu.
	writing sync.Mutex
	tail    tail
	fence   uint64 // the segments before this one are deleted, not reused

	sparing  sync.Mutex
	hasSpare bool

	mu        sync.RWMutex // what it guards changes only under writing too
	summary   summary
	segments  []*segment
	slots     []slot // for the entries after the base
	cached    int    // the slots from this one on hold their entries
	cacheSize int
	durable   uint64 // the commit index that has been flushed
}

type segment struct {
	File
	number uint64
}

// slot says where an entry lies.
type slot struct {
	term         uint64
	segment      *segment
	offset, size int32
	entry        *pb.Entry // if it is recent
}

// cacheBytes of the newest entries stay in memory, for followers that keep up.
const cacheBytes = 4 << 20

// cost is the memory that a cached entry takes.
func (s slot) cost() int { return int(s.size) + 128 }

// Label returns what SetLabel has stored, or nil for a new log.
func (l *Log) Label() []byte {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.summary.Label
}

// Base returns the entry before the first.
func (l *Log) Base() Base {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.summary.Base
}

// HardState returns the term, vote and commit index.
func (l *Log) HardState() *pb.HardState {
	l.mu.RLock()
	defer l.mu.RUnlock()
	s := l.summary.State
	return &pb.HardState{Term: &s.Term, Vote: &s.Vote, Commit: &s.Commit}
}

// DurableCommit returns the commit index that would survive power loss.
func (l *Log) DurableCommit() uint64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.durable
}

// SegmentBytes returns the size of each file.
func (l *Log) SegmentBytes() int { return l.opts.SegmentBytes }

// FirstIndex implements [raft.Storage].
func (l *Log) FirstIndex() (uint64, error) { return l.Base().Index + 1, nil }

// LastIndex implements [raft.Storage].
func (l *Log) LastIndex() (uint64, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.last(), nil
}

func (l *Log) last() uint64 { return l.summary.Base.Index + uint64(len(l.slots)) }

// Term implements [raft.Storage].
func (l *Log) Term(index uint64) (uint64, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	switch base := l.summary.Base; {
	case index < base.Index:
		return 0, raft.ErrCompacted
	case index == base.Index:
		return base.Term, nil
	case index > l.last():
		return 0, raft.ErrUnavailable
	default:
		return l.slots[index-base.Index-1].term, nil
	}
}

// Entries implements [raft.Storage].
func (l *Log) Entries(from, end, maxBytes uint64) ([]*pb.Entry, error) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	first := l.summary.Base.Index + 1
	if from < first {
		return nil, raft.ErrCompacted
	} else if end > l.last()+1 {
		return nil, raft.ErrUnavailable
	}
	slots, size := l.slots[from-first:end-first], uint64(0)
	for i, s := range slots {
		if size += uint64(s.size); i > 0 && size > maxBytes {
			slots = slots[:i]
			break
		}
	}
	entries := make([]*pb.Entry, 0, len(slots))
	for len(entries) < len(slots) {
		rest := slots[len(entries):]
		if rest[0].entry != nil {
			entries = append(entries, rest[0].entry)
			continue
		}
		var err error
		if entries, err = read(entries, rest); err != nil {
			return nil, err
		}
	}
	return entries, nil
}

// read appends the entries of those first slots that share a segment.
func read(entries []*pb.Entry, slots []slot) ([]*pb.Entry, error) {
	in, start, n := slots[0].segment, slots[0].offset, 1
	for n < len(slots) && slots[n].segment == in && slots[n].entry == nil {
		n++
	}
	data := make([]byte, slots[n-1].offset+slots[n-1].size-start)
	if _, err := in.ReadAt(data, int64(start)); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	for _, s := range slots[:n] {
		r, ok := parseRecord(data[s.offset-start:], in.number, int(s.offset))
		if !ok {
			return nil, damaged(in.number, "has a bad record at byte %d", s.offset)
		}
		entries = append(entries, r.entry())
	}
	return entries, nil
}

func damaged(segment uint64, format string, args ...any) error {
	return fmt.Errorf("%w: %s %s", ErrDamaged, segmentName(segment), fmt.Sprintf(format, args...))
}

// put makes s the slot of an index, and the last. The index follows the base, and leaves no gap.
func (l *Log) put(index uint64, s slot) {
	at := int(index - l.summary.Base.Index - 1)
	l.uncache(at, len(l.slots))
	l.slots, l.cached = append(l.slots[:at], s), min(l.cached, at)
	if s.entry != nil {
		l.cacheSize += s.cost()
	}
	for ; l.cacheSize > cacheBytes; l.cached++ {
		l.uncache(l.cached, l.cached+1)
	}
}

func (l *Log) uncache(from, end int) {
	for i := from; i < end; i++ {
		if s := &l.slots[i]; s.entry != nil {
			s.entry, l.cacheSize = nil, l.cacheSize-s.cost()
		}
	}
}

// drop forgets the first n slots.
func (l *Log) drop(n int) {
	l.uncache(0, n)
	l.slots, l.cached = l.slots[n:], max(l.cached-n, 0)
}

// Close closes the files. It writes nothing.
func (l *Log) Close() (err error) {
	for _, s := range l.segments {
		err = errors.Join(err, s.Close())
	}
	return err
}
