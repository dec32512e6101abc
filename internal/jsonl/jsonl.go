// Package jsonl is the JSON Lines form of a message. It loses nothing, and what is
// text stays readable:
//
//	{"key":"truck-7","body":"{\"speed\":61}","headers":{"unit":"km/h"},"time":"2026-03-01T08:00:00Z"}
//	{"key":{"base64":"/wA="},"body":{"base64":"3q2+7w=="},"ttl":"1m30s","priority":3}
//
// A field that is zero is left out. Bytes that are not UTF-8 are written as an object
// with one field, "base64". If a header's name is not UTF-8, "headers" is a list of
// [name, value] pairs. Times are RFC 3339, or outside the years 0 to 9999 an object
// with "unix" seconds and "nanos".
//
// Reading also takes what other programs write: a number or a boolean for text, any JSON
// value for a body, a priority such as 3.0, and a time whose zone is +0000 or +00.
package jsonl

import (
	"time"

	"github.com/millrace/millrace"
)

// Message is a millrace.Message for encoding/json. It has no methods of JSON's, so a
// struct can embed it to add fields.
type Message struct {
	Key           Text     `json:"key,omitzero"`
	RoutingKey    Text     `json:"routing_key,omitzero"`
	Body          Body     `json:"body,omitzero"`
	Headers       Headers  `json:"headers,omitempty"`
	ID            Text     `json:"id,omitzero"`
	Time          Time     `json:"time,omitzero"`
	DeliverAt     Time     `json:"deliver_at,omitzero"`
	TTL           Duration `json:"ttl,omitzero"`
	Priority      Priority `json:"priority,omitzero"`
	Tombstone     bool     `json:"tombstone,omitzero"`
	CorrelationID Text     `json:"correlation_id,omitzero"`
	ReplyTo       Text     `json:"reply_to,omitzero"`
}

// Exported is a message with what its broker knew of it, as the tool exports it.
type Exported struct {
	Partition *int   `json:"partition,omitzero"`
	Offset    *int64 `json:"offset,omitzero"`
	Message
	Attempts int     `json:"attempts,omitzero"`
	Due      Time    `json:"due,omitzero"`
	Deaths   []Death `json:"deaths,omitempty"`
}

// Death is a millrace.Death for encoding/json.
type Death struct {
	Queue  Text   `json:"queue"`
	Group  bool   `json:"group,omitzero"`
	Reason string `json:"reason"`
	Cause  Text   `json:"cause,omitzero"`
	Count  int    `json:"count"`
	Time   Time   `json:"time"`
	Record *Place `json:"record,omitempty"` // of a group's dead letter
}

// Place is where a record lies.
type Place struct {
	Topic     string `json:"topic"`
	Partition int    `json:"partition"`
	Offset    int64  `json:"offset"`
}

// PlaceOf returns where the record of a death lay, or nil.
func PlaceOf(d millrace.Death) *Place {
	if d.Topic == "" {
		return nil
	}
	return &Place{d.Topic, d.Partition, d.Offset}
}

// Parse reverses Append. It reads past the other fields of an Exported.
func Parse(line []byte) (millrace.Message, error) {
	var m Exported
	err := Unmarshal(line, &m)
	return m.Millrace(), err
}

// From returns the form of m that is written. It shares m's headers.
func From(m millrace.Message) Message {
	return Message{
		Key: Text(m.Key), RoutingKey: Text(m.RoutingKey), Body: Body(m.Body), Headers: m.Headers,
		ID: Text(m.ID), Time: Time{m.Time}, DeliverAt: Time{m.DeliverAt}, TTL: Duration(m.TTL),
		Priority: Priority(m.Priority), Tombstone: m.Tombstone, CorrelationID: Text(m.CorrelationID), ReplyTo: Text(m.ReplyTo),
	}
}

// Millrace reverses From. An empty body is nil.
func (m Message) Millrace() millrace.Message {
	return millrace.Message{
		Key: string(m.Key), RoutingKey: string(m.RoutingKey), Body: append([]byte(nil), m.Body...), Headers: m.Headers,
		ID: string(m.ID), Time: m.Time.Time, DeliverAt: m.DeliverAt.Time, TTL: time.Duration(m.TTL),
		Priority: uint8(m.Priority), Tombstone: m.Tombstone, CorrelationID: string(m.CorrelationID), ReplyTo: string(m.ReplyTo),
	}
}

// Append appends the line for m, with its newline.
func Append(dst []byte, m millrace.Message) []byte {
	line, _ := marshal(From(m)) // every value of every field has a form
	return append(dst, line...)
}
