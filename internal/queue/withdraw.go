package queue

import (
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// abandoned is the ReplyTo of the latest requests whose callers gave up while a consumer
// had them. When the first map is full it replaces the second.
type abandoned [2]map[string]bool

const maxAbandoned = 16 << 10

func (a *abandoned) add(replyTo string) {
	if a[0] == nil || len(a[0]) == maxAbandoned {
		*a = abandoned{{}, a[0]}
	}
	a[0][replyTo] = true
}

func (a *abandoned) has(r segment.Record) bool {
	return a[0] != nil && (a[0][r.ReplyTo()] || a[1][r.ReplyTo()])
}

// Withdraw removes a request whose caller has given up, from the log and offset that it
// was published to. If a consumer has taken it, it is removed when it comes back.
func (q *Queue) Withdraw(at spec.Position, replyTo string) {
	q.CloseWindow()
	if r, found, err := q.LogAt(at.Partition).RefAt(at.Offset); err == nil && found && !r.Leased() {
		q.remove(r, spec.Cancelled)
	} else {
		q.shared.abandoned.add(replyTo)
	}
}
