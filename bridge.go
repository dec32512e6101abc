package millrace

import (
	"github.com/millrace/millrace/internal/engine"
	"github.com/millrace/millrace/internal/spec"
)

func init() {
	engine.SetBridge(engine.Bridge[Broker, Options]{
		Wrap:    func(e *engine.Engine) *Broker { return &Broker{engine: e} },
		Unwrap:  func(b *Broker) *engine.Engine { return b.engine },
		View:    func(b *Broker) *Broker { return &Broker{engine: b.engine, isView: true} },
		Refusal: (*Broker).refusal,
		Options: func(o *Options) spec.Options { return o.forEngine() },
	})
}

var errView = invalid("the broker is a view, which only reads")

// refusal returns why a caller can change nothing through b, if so.
func (b *Broker) refusal() error {
	if b.isView {
		return errView
	}
	return nil
}
