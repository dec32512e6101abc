package simulation

import "slices"

// doubts are what the history cannot tell about the state after a crash. The
// recovered broker decides them, within these bounds.
type doubts struct {
	// A fault stopped workers that may each have taken messages, and so spent an
	// attempt, without calling their handler. This is the most for each queue.
	unseen [queues]int

	lowOnDisk bool // a job may have finished late, or been forgotten as it did
}

// resolve changes m, the state at the moment of a crash, to agree with v where it may.
func (d *doubts) resolve(m *model, v *view) {
	for q, left := range d.unseen {
		for i := 0; i < len(m.queues[q]) && left > 0; i++ {
			e := &m.queues[q][i]
			if attempts, _ := v.attempts(e.in(place(q))); e.status == ready && attempts == e.attempts+1 {
				m.deliver(lease{ref: e.in(place(q)), until: never})
				left--
			}
		}
	}
	for i, seen := range v.jobs {
		if j := &m.jobs[i]; d.lowOnDisk && j.outcome != 0 && seen.state == 0 {
			*j = job{}
		} else if d.lowOnDisk && j.outcome != 0 {
			j.finished = max(j.finished, seen.finished)
		}
	}
}

// attempts returns how many a message has spent, if its queue holds it.
func (v *view) attempts(r ref) (attempts int, held bool) {
	if r.queue == work && slices.Contains(v.lingering, ref{dead, r.serial, work}) {
		return maxAttempts, true
	}
	for _, e := range v.queues[r.queue] {
		if e.serial == r.serial {
			return e.attempts, true
		}
	}
	return 0, false
}
