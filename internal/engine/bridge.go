package engine

import "github.com/millrace/millrace/internal/spec"

// Bridge converts between the root package's Broker and Options, which this package cannot
// name, and its own types. It lets package replica reach an engine with no exported method
// of Broker for that.
type Bridge[Broker, Options any] struct {
	Wrap    func(*Engine) *Broker
	Unwrap  func(*Broker) *Engine
	View    func(*Broker) *Broker
	Refusal func(*Broker) error // of changes, by a view
	Options func(*Options) spec.Options
}

func (Bridge[Broker, Options]) isBridge() {}

var bridge interface{ isBridge() }

// SetBridge is called once, as the root package is initialised.
func SetBridge[Broker, Options any](b Bridge[Broker, Options]) { bridge = b }

// GetBridge returns what SetBridge was given.
func GetBridge[Broker, Options any]() Bridge[Broker, Options] {
	return bridge.(Bridge[Broker, Options])
}
