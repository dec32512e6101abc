package repair

import (
	"fmt"

	"github.com/millrace/millrace/internal/audit"
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/queue"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/topic"
)

// audit audits every entity.
func (x *examination) audit() error {
	var offsets int64
	all := x.source.Entities()
	for _, n := range all {
		for l := range n.Owner().Logs {
			offsets += l.Next - l.Start
		}
	}
	step := "checking messages"
	if x.target != nil {
		step = "copying messages"
	}
	return x.meter.step(step, offsets, func() error {
		for _, n := range all {
			if err := x.auditEntity(n); err != nil {
				return fmt.Errorf("%v: %w", n, err)
			}
		}
		return nil
	})
}

func (x *examination) auditEntity(n *engine.Entity) (err error) {
	var (
		a          = &audit.Audit{Findings: &x.Findings, Source: &n.Entity}
		topicCopy  *topic.Topic
		queueCopy  *queue.Queue
		readerCopy *topic.Subscriber
	)
	if x.target != nil {
		copied := x.target.ByID(n.ID())
		a.Target, topicCopy, queueCopy, readerCopy = &copied.Entity, copied.Topic(), copied.Queue(), copied.Subscriber()
	}
	x.checkFallback(n)
	if s := n.Subscriber(); s != nil {
		s.Audit(a, readerCopy)
	}
	x.noteGaps(n)
	switch n.Kind() {
	case spec.Topic:
		err = n.Topic().Audit(a, topicCopy)
	case spec.Queue:
		err = n.Queue().Audit(a, queueCopy)
	case spec.Table:
		err = a.Each(n.Space(), keys.Row, func(key string, value []byte) error {
			x.Report.Rows++
			a.Keep(key, value)
			return nil
		})
	default:
	}
	if err != nil {
		return err
	}
	if a.Target != nil {
		a.Target.Touch()
	}
	return x.advance(0)
}

func (x *examination) checkFallback(n *engine.Entity) {
	if d := n.Declaration(); d.Spec.Fallback != 0 && x.source.ByID(d.Spec.Fallback) == nil {
		x.Note(audit.About(&n.Entity, "its dead-letter or alternate destination is lost; declare it again"))
		if x.target != nil {
			d.Spec.Fallback = 0
			x.target.Install(n.ID(), d)
		}
	}
}

// noteGaps says which of an entity's keys the store cannot vouch for.
func (x *examination) noteGaps(n *engine.Entity) {
	if x.standIns[n] || !x.Doubts(keys.Space(n.Space())) {
		return
	}
	if n.Destination() != nil {
		x.Note(audit.Doubt(&n.Entity, "its delayed and waiting messages may be missing, or back after they had gone"))
	}
	from, to := keys.In(n.Space(), keys.Row).Range()
	for _, gap := range x.Gaps {
		if n.Kind() != spec.Table || gap.From >= to || gap.To < from {
			continue
		}
		first, last := "its first key", "its last key"
		if gap.From > from {
			first = fmt.Sprintf("%q", gap.From[len(from):])
		}
		if gap.To < to {
			last = fmt.Sprintf("%q", gap.To[len(from):])
		}
		x.Note(audit.Doubt(&n.Entity, "rows from %s to %s may be missing, out of date, or back after being deleted", first, last))
	}
}
