package topic

import (
	"fmt"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// Unnamed is the offset that Locate gives a partition which AtPositions leaves out.
const Unnamed = -1

// locate returns the offset that s names in each partition for which wanted is true.
func (t *Topic) locate(s spec.Start, wanted func(int) bool) ([]int64, error) {
	if problem := s.Problem(); problem != "" {
		return nil, fmt.Errorf("%w: %s", errs.ErrInvalid, problem)
	}
	found := make([]int64, len(t.partitions))
	for i, p := range t.partitions {
		var err error
		switch {
		case !wanted(i), s.Kind == spec.AtPositions:
			found[i] = Unnamed
		case s.Kind == spec.Newest:
			found[i] = p.Visible()
		case s.Kind == spec.AtOffset:
			found[i] = s.Value
		case s.Kind == spec.AtTime:
			found[i], err = p.offsetAt(s.Value)
		default:
			found[i] = p.Start
		}
		if err != nil {
			return nil, p.Explain(err)
		}
	}
	for _, at := range s.Positions {
		if err := t.CheckPartition(at.Partition); err != nil {
			return nil, err
		}
		found[at.Partition] = at.Offset
	}
	return found, nil
}

// Locate returns the offset that s names in each partition, for a reader that commits
// and so cannot be ahead of the log.
func (t *Topic) Locate(s spec.Start) ([]int64, error) {
	found, err := t.locate(s, func(int) bool { return true })
	for i := range found {
		found[i] = min(found[i], t.partitions[i].Visible())
	}
	return found, err
}

// orOldest returns where a new reader begins, given an offset that has been located.
func (p *Partition) orOldest(offset int64) int64 {
	if offset == Unnamed {
		return p.Start
	}
	return offset
}

// offsetAt finds the first record appended at or after t. It reads the index of one
// segment, and one block.
func (p *Partition) offsetAt(t int64) (int64, error) {
	from, err := p.BlockAt(t)
	if err != nil {
		return p.Start, err
	}
	offset := max(from, p.Start)
	err = p.ScanIntact(offset, p.Next, func(at int64, r segment.Record) bool {
		if r.Appended() < t {
			offset = at + 1 // and not at the next record: the reader should hear of damage in between
		}
		return r.Appended() < t
	})
	return min(offset, p.Next), err
}
