package main

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/jsonl"
)

// line is a message as the tool prints, exports and imports it.
type line jsonl.Exported

// row is a table's row as the tool exports and imports it.
type row struct {
	Key   *jsonl.Text `json:"key"`
	Value *jsonl.Body `json:"value"`
}

func recordLine(r millrace.Record) line {
	return line{Partition: &r.Partition, Offset: &r.Offset, Message: jsonl.From(r.Message)}
}

func browsedLine(m millrace.Browsed) line {
	l := line{Message: jsonl.From(m.Message), Attempts: m.Attempts, Due: jsonl.Time{Time: m.Due}}
	for _, d := range m.Deaths {
		l.Deaths = append(l.Deaths, jsonl.Death{
			Queue: jsonl.Text(d.Queue), Group: d.Group, Reason: d.Reason, Cause: jsonl.Text(d.Cause), Count: d.Count, Time: jsonl.Time{Time: d.Time},
			Record: jsonl.PlaceOf(d),
		})
	}
	return l
}

// print prints l as JSON, or as a line of its fields with the body beneath.
func (t *tool) print(l line) error {
	if t.json {
		return writeJSON(t.stdout, l)
	}
	if err := t.println("%s", l.heading()); err != nil {
		return err
	}
	for _, d := range l.Deaths {
		where := word(string(d.Queue))
		if r := d.Record; r != nil {
			where += fmt.Sprintf(" at %s %d/%d", word(r.Topic), r.Partition, r.Offset)
		}
		if err := t.println("  ! %s in %s, %s: %s", d.Reason, where, counted(int64(d.Count), "time"), d.Cause); err != nil {
			return err
		}
	}
	if l.Body == "" {
		return nil
	}
	return t.println("  %s", l.Body)
}

func (l line) heading() string {
	var fields []string
	if l.Partition != nil {
		fields = append(fields, fmt.Sprintf("%d/%d", *l.Partition, *l.Offset))
	}
	add := func(name string, set bool, value string) {
		if set {
			fields = append(fields, name+"="+word(value))
		}
	}
	instant := func(name string, at jsonl.Time) { add(name, !at.IsZero(), at.UTC().Format(time.RFC3339Nano)) }
	text := func(name string, value jsonl.Text) { add(name, value != "", string(value)) }
	instant("time", l.Time)
	text("key", l.Key)
	text("routing_key", l.RoutingKey)
	text("id", l.ID)
	instant("deliver_at", l.DeliverAt)
	add("ttl", l.TTL != 0, time.Duration(l.TTL).String())
	add("priority", l.Priority != 0, strconv.Itoa(int(l.Priority)))
	add("tombstone", l.Tombstone, "true")
	text("correlation_id", l.CorrelationID)
	text("reply_to", l.ReplyTo)
	add("attempts", l.Attempts != 0, strconv.Itoa(l.Attempts))
	instant("due", l.Due)
	return strings.Join(append(fields, pairs("header.", l.Headers)...), " ")
}
