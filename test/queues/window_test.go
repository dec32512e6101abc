package queues

import (
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

// Receive serves a plain backlog through a prefetch window, where leases must hold as they do elsewhere.
func TestALeaseFromABacklog(t *testing.T) {
	for name, test := range map[string]func(*testing.T, *millrace.Broker, *millrace.Queue, *millrace.Delivery){
		"runs out on time": func(t *testing.T, _ *millrace.Broker, q *millrace.Queue, d *millrace.Delivery) {
			time.Sleep(9 * time.Millisecond)
			kit.WantEqual(t, kit.Must(q.Stats()).InFlight, 1)
			time.Sleep(time.Millisecond)
			again := kit.Must(q.TryReceive())
			kit.WantBodies(t, []string{string(again.Body)}, string(d.Body))
			kit.WantEqual(t, again.Attempt, 2)
			kit.WantErr(t, d.Ack(), millrace.ErrStale)
		},
		"is acked once": func(t *testing.T, _ *millrace.Broker, q *millrace.Queue, d *millrace.Delivery) {
			kit.Check(d.Ack())
			next := kit.Must(q.TryReceive())
			kit.WantErr(t, d.Ack(), millrace.ErrStale)
			kit.Check(next.Ack())
			kit.WantEqual(t, kit.Must(q.Info()).Acked, 12)
		},
		"ends with its queue": func(t *testing.T, _ *millrace.Broker, q *millrace.Queue, d *millrace.Delivery) {
			kit.Check(q.ForceDelete())
			kit.WantErr(t, d.Ack(), millrace.ErrStale)
		},
		"ends with its broker": func(t *testing.T, b *millrace.Broker, _ *millrace.Queue, d *millrace.Delivery) {
			kit.Check(b.Close())
			kit.WantErr(t, d.Ack(), millrace.ErrClosed)
		},
	} {
		t.Run(name, func(t *testing.T) {
			kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
				q := kit.Must(b.DeclareQueue("q", millrace.QueueConfig{AckTimeout: 10 * time.Millisecond}))
				kit.Check(q.Publish(t.Context(), kit.Messages(kit.Numbered("m", 50)...)...))
				for range 10 {
					kit.Check(kit.Must(q.Receive(t.Context())).Ack())
				}
				test(t, b, q, kit.Must(q.Receive(t.Context())))
			})
		})
	}
}
