package natsjs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/contrib/internal/bridge"
)

// SourceConfig configures a Source.
type SourceConfig struct {
	Server   Server
	Stream   string
	Subjects []string // to read, with wildcards; default all

	// Consumer names a durable pull consumer with explicit acks, to read through in
	// place of Subjects. A work-queue or interest stream needs one.
	Consumer string

	Logger *slog.Logger // told when the stream has lost messages; default slog.Default()
}

// Source reads a stream from its oldest message, and stores each exactly once, in
// order. Its position is stored with the messages.
//
// With a Consumer it acks each message once that is stored, so delivery is at least
// once. A message with no ID is given one, so that a DedupWindow on the destination
// drops every repeat. After a failure NATS sends the unacked ones again only when their
// AckWait ends, so order then holds only with a MaxAckPending of 1. It is a
// [connect.Prefetcher], so a full destination spends none of MaxDeliver.
//
// A message's RoutingKey is its subject, unless it brought one.
type Source struct{ config SourceConfig }

// NewSource returns a source, or ErrInvalid. It does not connect.
func NewSource(cfg SourceConfig) (*Source, error) {
	if err := cfg.Server.check(); err != nil {
		return nil, err
	}
	if cfg.Stream == "" {
		return nil, bridge.Invalid("a NATS source needs a stream")
	}
	if cfg.Consumer != "" && len(cfg.Subjects) > 0 {
		return nil, bridge.Invalid("a NATS source takes Subjects or a Consumer, not both")
	}
	cfg.Subjects, cfg.Logger = slices.Clone(cfg.Subjects), cmp.Or(cfg.Logger, slog.Default())
	return &Source{cfg}, nil
}

// Open is [connect.Source.Open].
func (s *Source) Open(ctx context.Context, position []byte) (connect.Reader, error) {
	l, err := bridge.Dial(ctx, s.config.Server.open)
	if err != nil {
		return nil, err
	}
	var r connect.Reader
	stream, err := l.js.Stream(ctx, s.config.Stream)
	switch {
	case err != nil:
	case s.config.Consumer != "":
		r, err = openDurable(ctx, s.config, l, stream)
	default:
		r, err = openEphemeral(ctx, s.config, l, stream, position)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("reading stream %q: %w", s.config.Stream, err), l.Close())
	}
	return r, nil
}
