package engine

import (
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/destination"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/segment"
)

// Most batches need no plan for each message: all of it goes to the end of the same
// logs, and nothing there refuses or delays any of it. This fast path lists the
// fields that it knows to be harmless, as each destination lists its settings.

const wholeFlags = segment.FlagKey | segment.FlagRoutingKey | segment.FlagID | segment.FlagPriority | segment.FlagDeliverAt |
	segment.FlagTime | segment.FlagCorrelationID | segment.FlagReplyTo | segment.FlagHeaders | segment.FlagTombstone | segment.FlagTenant

// planWhole reports whether the batch can be appended whole to each of b.targets.
// If not, plan finds the way, or the reason why there is none.
func (b *batch) planWhole() bool {
	if b.mixed || len(b.messages) == 0 {
		return false
	}
	switch m := &b.messages[0]; {
	case m.to.Deleted(), b.wantsPosition && m.to.Kind() != spec.Topic:
		return false
	case m.to.Kind() != spec.Exchange:
		b.targets = append(b.targets[:0], m.to)
	case len(b.messages) > 1:
		return false
	default:
		b.findTargets(m)
		b.routed = true
	}
	for _, to := range b.targets {
		if !to.takesWhole || len(b.messages) > 1 && (to.Spec().Partitions > 1 || to.Spec().OrderByKey) {
			return false
		}
		if s := to.Spec(); (s.MaxLength != 0 || s.MaxBytes != 0) && !b.fitsWhole(to) || s.TrackIDs && !b.isNewJob(to) {
			return false
		}
	}
	size := int64(len(b.data) - op.Prefix)
	return len(b.targets) > 0 && b.core.HasRoom(core.ToPublish, size*int64(len(b.targets))+b.rowBytes)
}

// isNewJob reports whether the batch is one message, and a queue has no pending job with its ID.
func (b *batch) isNewJob(to *Entity) bool {
	if len(b.messages) > 1 {
		return false
	}
	pending, err := to.Queue().HasJob(b.record(&b.messages[0]).ID())
	return !pending && err == nil
}

func (b *batch) fitsWhole(to *Entity) bool {
	t := &b.wholeTotal
	*t = destination.Total{RecordBytes: int64(len(b.data) - op.Prefix)}
	for i := range b.messages {
		body := int64(b.messages[i].body)
		t.Ready, t.Largest = t.Ready.Plus(spec.One(body)), max(t.Largest, body)
	}
	_, refusal := to.destination.Rules.Admit(t)
	return refusal == nil
}

func (b *batch) storeWhole() {
	m, size := &b.messages[0], len(b.data)-op.Prefix
	for _, to := range b.targets {
		b.core.RequireFlush(to.Synced())
		l := to.destination.Rules.Place(b.record(m), m.priority, b.partition)
		b.first = spec.Position{Partition: l.Index(), Offset: l.Next}
		if l.Publish(0, size); m.hasID && to.Spec().TrackIDs {
			to.Queue().Track(b.record(m).ID(), b.first, destination.Timer{})
		}
	}
	for _, to := range b.targets { // only now, since one's dead letters may take another's room
		to.destination.Rules.Grew(b.now)
	}
}
