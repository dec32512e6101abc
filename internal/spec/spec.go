// Package spec holds the plain values that the rest of the engine shares: what can be
// declared, what is counted, and the limits on both. It touches no lock, file or clock.
package spec

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/retry"
	"github.com/millrace/millrace/internal/routing"
	"github.com/millrace/millrace/internal/wire"
	"github.com/millrace/millrace/segment"
)

// Kind is what an entity is. Each kind has its own name space.
type Kind uint8

// The kinds, in the order in which they are loaded, and how many there are.
const (
	Topic Kind = iota
	Queue
	Exchange
	Group
	Table
	Kinds
)

func (k Kind) String() string { return [...]string{"topic", "queue", "exchange", "group", "table"}[k] }

// Overflow is what a full queue does with a publish, numbered as in the root package.
type Overflow uint8

// The choices.
const (
	RejectNew Overflow = iota
	WaitForRoom
	DropOldest
)

// Spec is the configuration of an entity of any kind. The root package's Config
// types document the fields; each kind leaves the others zero.
type Spec struct {
	// Most calls read these.
	AckTimeout, TTL      time.Duration
	MaxLength, MaxBytes  int64
	Partitions           int
	Overflow             Overflow
	OrderByKey, TrackIDs bool

	Durability  Durability
	Codec       segment.Codec
	DedupWindow time.Duration

	MaxAge, TombstoneAge time.Duration
	KeepUnread, DropRead bool
	Compact, IndexKeys   bool
	IndexSpace           uint64 // the key space of the key index; the engine chooses it

	Topics []string // a group's, or a queue's source
	From   Start
	Filter Filter

	Retry         retry.Policy
	Fallback      uint64 // the ID of the dead-letter destination, or of an exchange's alternate
	DeadLetterKey string

	PerTenant    TenantLimits
	KeepFinished time.Duration

	Routing        routing.Kind
	DropUnroutable bool
}

// TenantLimits is millrace.TenantLimits, which documents it.
type TenantLimits struct {
	MaxInFlight int
	PerSecond   float64
}

// Scope is millrace.Scope, which documents it.
type Scope struct{ Tenant, Key string }

// Deduplicates reports whether a message's ID can make it a duplicate.
func (s *Spec) Deduplicates() bool { return s.DedupWindow > 0 || s.TrackIDs }

// Filter selects records.
type Filter struct {
	Pattern string
	Headers map[string]string
}

// Declaration is an entity's identity and configuration, as they are stored.
type Declaration struct {
	Kind Kind
	Name string
	Spec Spec
}

// Layout describes how a Declaration is stored.
func (d *Declaration) Layout(c *wire.Codec) {
	s := &d.Spec
	wire.Int(c, &d.Kind)
	wire.Int(c, &s.Durability)
	wire.Int(c, &s.Codec)
	wire.Int(c, &s.Overflow)
	wire.Int(c, &s.Routing)
	wire.Int(c, &s.Partitions)
	wire.Int(c, &s.Retry.MaxAttempts)
	wire.Int(c, &s.MaxBytes)
	wire.Int(c, &s.MaxLength)
	wire.Int(c, &s.Fallback)
	wire.Int(c, &s.IndexSpace)
	for _, v := range []*time.Duration{
		&s.DedupWindow, &s.MaxAge, &s.TombstoneAge, &s.Retry.MinBackoff, &s.Retry.MaxBackoff, &s.AckTimeout, &s.TTL,
	} {
		wire.Int(c, v)
	}
	for _, v := range []*bool{&s.KeepUnread, &s.DropRead, &s.Compact, &s.IndexKeys, &s.OrderByKey, &s.DropUnroutable} {
		wire.Bool(c, v)
	}
	for _, v := range []*string{&d.Name, &s.DeadLetterKey, &s.Filter.Pattern} {
		wire.String(c, v)
	}
	wire.Map(c, &s.Filter.Headers)
	wire.Slice(c, &s.Topics, wire.String)
	s.From.layout(c)
	if c.More() {
		wire.Int(c, &s.PerTenant.MaxInFlight)
		wire.Float(c, &s.PerTenant.PerSecond)
		wire.Bool(c, &s.TrackIDs)
		wire.Int(c, &s.KeepFinished)
	}
}

// Clone returns a copy that shares no memory which a caller could change.
func (s Spec) Clone() Spec {
	s.Topics, s.Filter.Headers = slices.Clone(s.Topics), maps.Clone(s.Filter.Headers)
	return s
}

// SetsOnly reports whether s sets no field but those of subset, which the caller has
// copied from s. A fast path uses it to list the settings that it handles, so that a
// setting added later takes the ordinary path until someone lists it too.
func (s *Spec) SetsOnly(subset Spec) bool { return reflect.DeepEqual(s, &subset) }

// CheckName returns why nothing can be declared under a name, if so.
func CheckName(kind Kind, name string) error {
	switch {
	case name == "" || len(name) > maxNameBytes:
		return fmt.Errorf("%w: the name of a %v takes 1 to %d bytes, not %d", errs.ErrInvalid, kind, maxNameBytes, len(name))
	case !utf8.ValidString(name):
		return fmt.Errorf("%w: the %v name %q is not UTF-8", errs.ErrInvalid, kind, name)
	}
	return nil
}

// Problem says what makes s invalid whatever else is declared, or returns "".
func (s *Spec) Problem() string {
	for name, v := range map[string]int64{
		"DedupWindow": int64(s.DedupWindow), "MaxBytes": s.MaxBytes, "MaxLength": s.MaxLength,
		"Partitions": int64(s.Partitions), "MaxAge": int64(s.MaxAge), "TombstoneAge": int64(s.TombstoneAge),
		"MaxBackoff": int64(s.Retry.MaxBackoff), "AckTimeout": int64(s.AckTimeout), "TTL": int64(s.TTL),
		"PerTenant.MaxInFlight": int64(s.PerTenant.MaxInFlight),
	} {
		if v < 0 {
			return name + " is negative"
		}
	}
	switch {
	case s.Durability > Written:
		return "Durability is neither Synced nor Written"
	case s.Codec > segment.Gzip:
		return "Compression is not one of NoCompression, Snappy, LZ4 and Gzip"
	case s.Overflow > DropOldest:
		return "Overflow is not one of RejectNew, WaitForRoom and DropOldest"
	case s.Routing > routing.Headers:
		return "Kind is not one of the four kinds of exchange"
	case !(s.PerTenant.PerSecond >= 0): // this form refuses NaN too
		return "PerTenant.PerSecond is negative, or not a number"
	case s.KeepFinished != 0 && !s.TrackIDs:
		return "KeepFinished is set, but TrackIDs is not"
	case s.Partitions > MaxPartitions:
		return fmt.Sprintf("%d partitions are over the limit of %d", s.Partitions, MaxPartitions)
	case s.Retry.MaxBackoff > 0 && s.Retry.MinBackoff > s.Retry.MaxBackoff:
		return "MinBackoff is longer than MaxBackoff"
	case len(s.DeadLetterKey) > MaxPatternBytes:
		return fmt.Sprintf("DeadLetterRoutingKey is over the limit of %d bytes", MaxPatternBytes)
	case len(s.Topics) == 0 && (s.From.Kind != Oldest || s.Filter.Pattern != "" || len(s.Filter.Headers) > 0):
		return "From or Filter is set, but there is no Topic to read"
	case s.From.Problem() != "":
		return s.From.Problem()
	}
	return PatternProblem(s.Filter.Pattern, s.Filter.Headers)
}

// PatternProblem says what makes a filter or a binding invalid, or returns "".
func PatternProblem(pattern string, headers map[string]string) string {
	switch {
	case len(pattern) > MaxPatternBytes:
		return fmt.Sprintf("a key or pattern of %d bytes is over the limit of %d", len(pattern), MaxPatternBytes)
	case len(headers) > MaxHeaders || HeaderBytes(headers) > MaxKeyBytes:
		return fmt.Sprintf("the headers to match are over the limit of %d pairs or %d bytes", MaxHeaders, MaxKeyBytes)
	}
	return ""
}

// HeaderBytes is the size of headers, as the limits count it.
func HeaderBytes(headers map[string]string) (n int) {
	for name, value := range headers {
		n += len(name) + len(value)
	}
	return n
}
