package spec

import (
	"slices"

	"github.com/millrace/millrace/internal/wire"
)

// Position is where a record is in its topic.
type Position struct {
	Partition int
	Offset    int64
}

// NoPosition is the position of a message that is in no log yet.
var NoPosition = Position{-1, -1}

// Start says where to begin in a topic. The zero value is its oldest record.
type Start struct {
	Kind      StartKind
	Value     int64 // the offset of AtOffset, or the time of AtTime
	Positions []Position
}

// StartKind is a way to say where to begin. The root package documents each.
type StartKind uint8

// The kinds of Start.
const (
	Oldest StartKind = iota
	Newest
	AtOffset
	AtPositions
	AtTime
)

func (s *Start) layout(c *wire.Codec) {
	wire.Int(c, &s.Kind)
	wire.Int(c, &s.Value)
	wire.Slice(c, &s.Positions, func(c *wire.Codec, p *Position) {
		wire.Int(c, &p.Partition)
		wire.Int(c, &p.Offset)
	})
}

// Problem says what makes s invalid in any topic, or returns "".
func (s *Start) Problem() string {
	if s.Value < 0 || slices.ContainsFunc(s.Positions, func(p Position) bool { return p.Offset < 0 }) {
		return "an offset to start from is negative"
	}
	return ""
}
