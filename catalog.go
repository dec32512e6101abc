package millrace

import (
	"context"

	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/spec"
)

// DeclareTopic creates a topic, or replaces its configuration with cfg. A change of
// the partition count or of compaction is [ErrConflict].
//
// Names are UTF-8, 1 to 255 bytes, case-sensitive, and never become file names.
// Each kind has its own name space.
func (b *Broker) DeclareTopic(name string, cfg TopicConfig) (*Topic, error) {
	return declare[Topic](b, spec.Topic, name, cfg.spec(), nil)
}

// DeclareGroup creates a consumer group, or replaces its configuration with cfg.
// Its topics must exist. It keeps its offsets, even in a topic that cfg leaves out.
func (b *Broker) DeclareGroup(name string, cfg GroupConfig) (*ConsumerGroup, error) {
	return declare[ConsumerGroup](b, spec.Group, name, cfg.spec(), cfg.DeadLetter)
}

// DeclareQueue creates a queue, or replaces its configuration with cfg. A change from
// one source topic to another, or to none, is [ErrConflict], as is one of OrderByKey while the queue holds messages.
func (b *Broker) DeclareQueue(name string, cfg QueueConfig) (*Queue, error) {
	return declare[Queue](b, spec.Queue, name, cfg.spec(), cfg.DeadLetter)
}

// DeclareExchange creates an exchange, or replaces its configuration with cfg and
// keeps its bindings. A change of kind is [ErrConflict].
func (b *Broker) DeclareExchange(name string, cfg ExchangeConfig) (*Exchange, error) {
	return declare[Exchange](b, spec.Exchange, name, cfg.spec(), cfg.Alternate)
}

// DeclareTable creates a table, unless it exists.
func (b *Broker) DeclareTable(name string) (*Table, error) {
	return declare[Table](b, spec.Table, name, spec.Spec{}, nil)
}

// Topic returns a topic, or [ErrNotFound].
func (b *Broker) Topic(name string) (*Topic, error) { return lookup[Topic](b, spec.Topic, name) }

// Group returns a consumer group, or [ErrNotFound].
func (b *Broker) Group(name string) (*ConsumerGroup, error) {
	return lookup[ConsumerGroup](b, spec.Group, name)
}

// Queue returns a queue, or [ErrNotFound].
func (b *Broker) Queue(name string) (*Queue, error) { return lookup[Queue](b, spec.Queue, name) }

// Exchange returns an exchange, or [ErrNotFound]. Exchange("") is the default
// exchange: it routes to the queue named by the routing key.
func (b *Broker) Exchange(name string) (*Exchange, error) {
	return lookup[Exchange](b, spec.Exchange, name)
}

// Table returns a table, or [ErrNotFound].
func (b *Broker) Table(name string) (*Table, error) { return lookup[Table](b, spec.Table, name) }

// Topics lists the topics, by name.
func (b *Broker) Topics() ([]*Topic, error) { return list[Topic](b, spec.Topic) }

// Groups lists the consumer groups, by name.
func (b *Broker) Groups() ([]*ConsumerGroup, error) { return list[ConsumerGroup](b, spec.Group) }

// Queues lists the queues, by name.
func (b *Broker) Queues() ([]*Queue, error) { return list[Queue](b, spec.Queue) }

// Exchanges lists the exchanges that were declared, by name.
func (b *Broker) Exchanges() ([]*Exchange, error) { return list[Exchange](b, spec.Exchange) }

// Tables lists the tables, by name.
func (b *Broker) Tables() ([]*Table, error) { return list[Table](b, spec.Table) }

// handle is what a Topic, ConsumerGroup, Queue, Exchange or Table holds.
type handle struct {
	broker *Broker
	entity *engine.Entity
}

// Name returns the name that it was declared with.
func (h *handle) Name() string { return h.entity.Name() }

// delete removes the entity, and forgets its handle.
func (h *handle) delete(force bool) error {
	if h.broker.isView {
		return errView
	}
	err := h.entity.Delete(force)
	if err == nil {
		h.broker.handles.Delete(h.entity)
	}
	return err
}

func (h *handle) cancel(ctx context.Context, id string) error {
	if h.broker.isView {
		return errView
	}
	return h.entity.Cancel(ctx, id)
}

type named interface{ ~struct{ handle } }

func handleOf[T named](b *Broker, n *engine.Entity) *T {
	h, ok := b.handles.Load(n)
	if !ok {
		h, _ = b.handles.LoadOrStore(n, &T{handle{b, n}})
	}
	return h.(*T)
}

func declare[T named](b *Broker, kind spec.Kind, name string, s spec.Spec, fallback Destination) (*T, error) {
	if b.isView {
		return nil, errView
	}
	if fallback != nil {
		n, err := b.own(fallback)
		if err != nil {
			return nil, err
		}
		s.Fallback = n.ID()
	}
	n, err := b.engine.Declare(kind, name, s)
	if err != nil {
		return nil, err
	}
	return handleOf[T](b, n), nil
}

func lookup[T named](b *Broker, kind spec.Kind, name string) (*T, error) {
	n, err := b.engine.Lookup(kind, name)
	if err != nil {
		return nil, err
	}
	return handleOf[T](b, n), nil
}

func list[T named](b *Broker, kind spec.Kind) ([]*T, error) {
	entities, err := b.engine.List(kind)
	all := make([]*T, len(entities))
	for i, n := range entities {
		all[i] = handleOf[T](b, n)
	}
	return all, err
}
