package millrace

import (
	"context"

	"github.com/millrace/millrace/internal/routing"
	"github.com/millrace/millrace/internal/spec"
)

// Exchange copies each message to the destinations whose bindings match it. A
// destination gets one copy however many bindings and paths lead to it.
type Exchange struct{ handle }

// ExchangeKind is how an exchange matches messages to bindings.
type ExchangeKind uint8

// The kinds of exchange.
const (
	DirectExchange  ExchangeKind = iota // the binding's key equals the routing key
	FanoutExchange                      // every binding matches
	TopicExchange                       // the binding's key is dotted words, where "*" is one word and "#" any number
	HeadersExchange                     // the message has the binding's headers
)

// ExchangeConfig configures an exchange.
type ExchangeConfig struct {
	Kind           ExchangeKind
	Alternate      Destination // gets what no binding of this exchange matches
	DropUnroutable bool        // in place of ErrUnroutable
}

// Binding says which messages pass from an exchange to a destination.
type Binding struct {
	Key      string            // the exact key, or a topic exchange's pattern; up to 4 KiB
	Headers  map[string]string // for a headers exchange
	MatchAny bool              // any of Headers, not all
}

// Route is a binding and where it leads.
type Route struct {
	To Destination
	Binding
}

func (c *ExchangeConfig) spec() spec.Spec {
	return spec.Spec{Routing: routing.Kind(c.Kind), DropUnroutable: c.DropUnroutable}
}

// Config returns the exchange's configuration as it is stored.
func (e *Exchange) Config() (ExchangeConfig, error) {
	s, alternate, err := e.entity.Config()
	return ExchangeConfig{Kind: ExchangeKind(s.Routing), Alternate: e.broker.destinationOf(alternate), DropUnroutable: s.DropUnroutable}, err
}

// Publish stores all of msgs, everywhere they route, or none. A message that routes
// nowhere is [ErrUnroutable].
func (e *Exchange) Publish(ctx context.Context, msgs ...Message) error {
	if e.broker.isView {
		return errView
	}
	return e.entity.Publish(ctx, storedAll(msgs))
}

// Bind adds a binding, unless it is there.
func (e *Exchange) Bind(to Destination, b Binding) error {
	return e.rebind(to, []Binding{b}, nil, false)
}

// Unbind removes a binding, if it is there.
func (e *Exchange) Unbind(to Destination, b Binding) error {
	return e.rebind(to, nil, []Binding{b}, false)
}

// SetBindings replaces all the bindings to one destination at once.
func (e *Exchange) SetBindings(to Destination, bs ...Binding) error {
	return e.rebind(to, bs, nil, true)
}

func (e *Exchange) rebind(to Destination, add, remove []Binding, replace bool) error {
	if e.broker.isView {
		return errView
	}
	n, err := e.broker.own(to)
	if err != nil {
		return err
	}
	forRouter := func(bs []Binding) (converted []routing.Binding) {
		for _, b := range bs {
			converted = append(converted, routing.Binding(b))
		}
		return converted
	}
	return e.entity.Rebind(n, forRouter(add), forRouter(remove), replace)
}

// Routes lists the exchange's bindings.
func (e *Exchange) Routes() ([]Route, error) {
	bound, err := e.entity.Bindings()
	routes := make([]Route, len(bound))
	for i, b := range bound {
		routes[i] = Route{e.broker.destinationOf(b.To), Binding(b.Binding)}
	}
	return routes, err
}

// Cancel removes the scheduled messages with an ID from every topic and queue that
// the exchange leads to, or returns [ErrNotFound].
func (e *Exchange) Cancel(ctx context.Context, id string) error { return e.cancel(ctx, id) }

// Delete removes the exchange and the bindings from and to it. It is [ErrConflict]
// while something names it as DeadLetter or Alternate.
func (e *Exchange) Delete() error { return e.delete(false) }

func (e *Exchange) destination() *handle {
	if e == nil {
		return nil
	}
	return &e.handle
}
