package natsjs

import (
	"net/url"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/contrib/internal/bridge"
)

// fits refuses what the client would refuse or trim, and the headers that a server or a
// client acts on: Nats-Rollup, for one, purges a stream.
func fits(name, value string) bool {
	const reserved = "Nats-"
	if name == "" || name == "Status" || name == "Description" || strings.EqualFold(name[:min(len(name), len(reserved))], reserved) {
		return false
	}
	return !strings.ContainsFunc(name, func(c rune) bool { return !inName(c) }) && plain(value)
}

func inName(c rune) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '-' || c == '_' || c == '.'
}

func plain(value string) bool {
	for _, c := range []byte(value) {
		if c < ' ' {
			return false
		}
	}
	return utf8.ValidString(value) && strings.Trim(value, " ") == value
}

// encode lets JetStream drop the message as a repeat only if dedup is set. A stream has one
// duplicate window for all its subjects, so the subject is a part of Nats-Msg-Id.
func encode(m millrace.Message, subject string, dedup bool) *nats.Msg {
	msg := &nats.Msg{Subject: subject, Data: m.Body, Header: nats.Header{}}
	values := make([]string, 0, len(m.Headers)+4)
	put := func(name, value string) {
		values = append(values, value)
		msg.Header[name] = values[len(values)-1 : len(values) : len(values)]
	}
	if m.ID != "" && dedup {
		put(jetstream.MsgIDHeader, subject+" "+url.QueryEscape(m.ID))
	}
	bridge.Pack(&m, fits, put)
	return msg
}

func decode(msg *nats.Msg, stored time.Time) millrace.Message {
	m := millrace.Message{Body: msg.Data, RoutingKey: msg.Subject, Time: stored, ID: msg.Header.Get(jetstream.MsgIDHeader)}
	for name, values := range msg.Header {
		if name == jetstream.MsgIDHeader {
			continue
		}
		for _, value := range values {
			bridge.Unpack(&m, name, value)
		}
	}
	return m
}

// maxSubject leaves room for the rest of a server's default control line of 4 KiB.
const maxSubject = 3900

// literal reports whether a message can be published to subject.
func literal(subject string) bool {
	for token := range strings.SplitSeq(subject, ".") {
		if token == "" || token == "*" || token == ">" || !plain(token) || strings.Contains(token, " ") {
			return false
		}
	}
	return len(subject) <= maxSubject
}
