package simulation

import (
	"errors"

	"github.com/millrace/millrace"
)

// handleGroup runs the group's Consume or ConsumeBatch for a few calls. It ends within
// the step, since its members would keep the partitions from those of other steps.
func (s *simulation) handleGroup() error {
	behind := s.model().partitionsBehind()
	if behind == 0 {
		return nil
	}
	workers, maxCount := 1+s.IntN(behind), pick(s, 0, 0, 1, 4)
	s.tracef("  with %d workers, MaxCount %d", workers, maxCount)
	_, handled := s.model().mostAttempts(jobs)
	h := startHandlers(s.ctx, s.group, workers, maxCount, workers > 1 || handled > 0) // or the quarantine might hold one back
	s.running = append(s.running, h.dismiss)
	calls, err := h.await(s, workers)
	for rounds := s.IntN(8); err == nil; rounds-- {
		for _, c := range calls {
			s.require(len(c.batch) > 0 && len(c.batch) <= max(maxCount, 1), "a handler was given %d records", len(c.batch))
			s.checkRecords(c.batch)
		}
		i, after := s.IntN(workers), s.model().clone()
		commit := commitOf(calls[i])
		commit[0](after)
		// Each of several workers has one partition, and a single worker has them all.
		p := calls[i].batch[0].Partition
		if rounds == 0 || after.partitionsBehind() == 0 || workers > 1 && after.committed[p] == int64(len(after.logs[events][p])) {
			return s.finishGroup(h, calls)
		}
		calls[i].result <- nil
		var next []call[millrace.Record]
		next, err = h.await(s, 1)
		copy(calls[i:], next)
		err = s.didTogether(err, commit)
	}
	return err
}

func commitOf(c call[millrace.Record]) []func(*model) {
	return []func(*model){func(m *model) {
		for _, r := range c.batch {
			m.committed[r.Partition] = r.Offset + 1
		}
	}}
}

// finishGroup ends the calls under way with a crash, a failure or success.
func (s *simulation) finishGroup(h *handlers[millrace.Record], calls []call[millrace.Record]) error {
	switch {
	case s.oneIn(10):
		return s.halt()
	case len(calls) == 1 && s.oneIn(4):
		s.tracef("  the handler fails for good")
		calls[0].result <- errRejected
		<-h.done
		if s.require(h.err != nil, "Consume hid a permanent failure"); errors.Is(h.err, errRejected) {
			return nil
		}
		return h.err
	}
	var commits [][]func(*model)
	for _, c := range calls {
		commits = append(commits, commitOf(c))
	}
	return s.didTogether(h.finish(s, calls...), commits...)
}
