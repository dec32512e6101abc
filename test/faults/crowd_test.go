package faults

import (
	"strconv"
	"testing"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

// Past a thousand busy queues checkpoints are rarer, and a queue that empties lets go of its tail.
func TestManyBusyQueuesKeepTheirMessages(t *testing.T) {
	t.Parallel()
	const queues, rounds = 1300, 4
	for name, restart := range restarts {
		t.Run(name, func(t *testing.T) {
			m := started(t, millrace.Options{Durability: millrace.Written})
			for round := range rounds {
				for i := range queues {
					q := m.queue(strconv.Itoa(i), millrace.QueueConfig{})
					if kit.Check(q.Publish(t.Context(), kit.Messages(strconv.Itoa(round))...)); round < i%rounds {
						kit.WantBodies(t, kit.Drain(q), strconv.Itoa(round))
					}
				}
			}
			kit.Check(m.Sync(t.Context()))
			restart(m)
			for i := range queues {
				kit.WantBodies(t, kit.Drain(kit.Must(m.Queue(strconv.Itoa(i)))), []string{"0", "1", "2", "3"}[i%rounds:]...)
			}
		})
	}
}
