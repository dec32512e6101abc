package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"io"
	"os"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/jsonl"
)

var exportCommand = command{
	name: "export", arguments: "DIR", least: 1, most: 1,
	summary: "write a topic, queue or table as JSON Lines",
	details: "Write all that one topic, queue or table holds as JSON Lines, which import reads. Every field of\n" +
		`a message is kept, and bytes that are not UTF-8 become {"base64":"..."}. Scheduled messages are included.`,
	example: "millrace export ./data --topic orders --output orders.jsonl",
	setUp: func(t *tool, flags *flag.FlagSet) action {
		chosen := placeFlags(flags)
		output := flags.String("output", "", "write to a new `FILE`, and not to standard output")
		return func(ctx context.Context, args []string) error {
			from, err := chosen()
			if err != nil {
				return err
			}
			return t.look(args[0], func(b *millrace.Broker) error {
				export := func(w io.Writer) error { return (&exporter{tool: t, out: w}).export(ctx, b, from) }
				if *output == "" {
					return export(t.stdout)
				}
				return writeNew(*output, export)
			})
		}
	},
}

// placeFlags adds the flags that choose a topic, queue or table.
func placeFlags(flags *flag.FlagSet) func() (place, error) {
	var chosen []place
	for _, kind := range []string{"topic", "queue", "table"} {
		flags.Func(kind, "the "+kind+"'s `NAME`", func(name string) error {
			chosen = append(chosen, place{kind, name})
			return nil
		})
	}
	return func() (place, error) {
		if len(chosen) != 1 {
			return place{}, misused("%s needs exactly one of --topic, --queue and --table", flags.Name())
		}
		return chosen[0], nil
	}
}

// writeNew makes a file that is whole and durable, or none.
func writeNew(name string, write func(io.Writer) error) error {
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	w := bufio.NewWriter(file)
	if err = write(w); err == nil {
		err = errors.Join(w.Flush(), file.Sync())
	}
	if err = errors.Join(err, file.Close()); err != nil {
		return errors.Join(err, os.Remove(name))
	}
	return nil
}

type exporter struct {
	*tool
	out         io.Writer
	done, total int64
}

func (e *exporter) export(ctx context.Context, b *millrace.Broker, from place) error {
	switch from.Kind {
	case "topic":
		return e.topic(ctx, b, from.Name)
	case "queue":
		return e.queue(ctx, b, from.Name)
	}
	table, err := b.Table(from.Name)
	if err != nil {
		return err
	}
	for r, err := range table.Scan(ctx, millrace.Range{}) {
		if err == nil {
			err = e.wrote(writeJSON(e.out, row{new(jsonl.Text(r.Key)), new(jsonl.Body(r.Value))}))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (e *exporter) wrote(err error) error {
	e.done++
	e.progress(millrace.Progress{Step: "exporting", Done: e.done, Total: e.total})
	return err
}

func (e *exporter) browsed(m millrace.Browsed) error {
	return e.wrote(writeJSON(e.out, browsedLine(m)))
}

func (e *exporter) topic(ctx context.Context, b *millrace.Broker, name string) error {
	topic, err := b.Topic(name)
	if err != nil {
		return err
	}
	info, err := topic.Info()
	if err != nil {
		return err
	}
	e.total = info.Scheduled
	for _, p := range info.Partitions {
		e.total += p.Next - p.First
	}
	if err := each(e.tool, topic.Read(ctx, millrace.ReadOptions{BorrowBody: true}), func(r millrace.Record) error {
		return e.wrote(writeJSON(e.out, recordLine(r)))
	}); err != nil {
		return err
	}
	return each(e.tool, topic.Scheduled(ctx), e.browsed)
}

// queue writes the messages that wait out a backoff first. Each has its key's turn,
// so an import must put it ahead of those that wait for it.
func (e *exporter) queue(ctx context.Context, b *millrace.Broker, name string) error {
	q, err := b.Queue(name)
	if err != nil {
		return err
	}
	info, err := q.Info()
	if err != nil {
		return err
	}
	if e.total = info.Ready + info.Delayed; info.SourceLag > 0 {
		e.warn("queue %q has yet to take %s from its source; export that topic for them", name, counted(info.SourceLag, "record"))
	}
	backingOff := func(m millrace.Browsed) bool { return !m.Due.IsZero() && m.Due.After(m.DeliverAt) }
	if info.Delayed > 0 {
		for m, err := range q.Browse(ctx) {
			if err == nil && backingOff(m) {
				err = e.browsed(m)
			}
			if err != nil && !errors.Is(err, millrace.ErrCorrupt) { // the second pass reports damage
				return err
			}
		}
	}
	return each(e.tool, q.Browse(ctx), func(m millrace.Browsed) error {
		if backingOff(m) {
			return nil
		}
		return e.browsed(m)
	})
}
