package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/jsonl"
)

var importCommand = command{
	name: "import", arguments: "DIR FILE", least: 2, most: 2,
	summary: "add JSON Lines to a topic, queue or table",
	details: "Add the lines of FILE, as export writes them, to one topic, queue or table. \"-\" is standard input.\n" +
		"It may be gzipped. It is checked whole first, so one line that cannot be read imports nothing. A record\n" +
		"keeps its partition, and gets a new offset. A message starts again with no attempts and no deaths.",
	example: "millrace import ./data orders.jsonl --topic orders --create",
	setUp: func(t *tool, flags *flag.FlagSet) action {
		in, chosen := importer{tool: t}, placeFlags(flags)
		flags.BoolVar(&in.create, "create", false, "create the broker, and the topic, queue or table, if need be")
		flags.IntVar(&in.partitions, "partitions", 0, "give a created topic `N` partitions; default: as many as the file names")
		flags.BoolVar(&in.repartition, "repartition", false, "choose each record's partition by its key, whatever its line says")
		flags.Int64Var(&in.fromLine, "from-line", 1, "begin at line `N`, to go on after an import that stopped")
		return func(ctx context.Context, args []string) (err error) {
			if in.to, err = chosen(); err != nil {
				return err
			}
			if in.partitions != 0 && (!in.create || in.to.Kind != "topic") {
				return misused("--partitions goes with --create and --topic")
			}
			return t.withFile(args[1], func(file *io.SectionReader) error {
				in.file = file
				return in.run(ctx, args[0])
			})
		}
	},
}

// The tool does not know the limits of the application, so it takes the widest.
const (
	maxMessageBytes = 256 << 20
	maxLineBytes    = 6*maxMessageBytes + 1<<20
)

type importer struct {
	*tool
	to                  place
	file                *io.SectionReader
	create, repartition bool
	partitions          int
	fromLine            int64

	imported, duplicates int64
	next                 int64 // all before this line is stored
}

// item is a line that has been read. A row is a message's key and body.
type item struct {
	millrace.Message
	partition int // or anyPartition
	line      int64
}

const anyPartition = -1

func badLine(line int64, err error) error {
	return exit{exitBadInput, &jsonl.LineError{Line: line, Err: err}}
}

// withFile gives use a file that can be read twice. A pipe is copied to one.
func (t *tool) withFile(name string, use func(*io.SectionReader) error) (err error) {
	source := t.stdin
	if name != "-" {
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }() // it was only read
		if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
			return use(io.NewSectionReader(file, 0, info.Size()))
		}
		source = file
	}
	spool, err := os.CreateTemp("", "millrace-import-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, spool.Close(), os.Remove(spool.Name())) }()
	size, err := io.Copy(spool, source)
	if err != nil {
		return err
	}
	return use(io.NewSectionReader(spool, 0, size))
}

func (in *importer) run(ctx context.Context, dir string) error {
	highest := item{partition: anyPartition}
	if err := in.each(ctx, "checking", func(it item) error {
		if it.partition > highest.partition {
			highest = it
		}
		return nil
	}); err != nil {
		return fmt.Errorf("%w; nothing was imported", err)
	}
	if !in.create { // Open would make a broker of a misspelt directory
		if err := in.look(dir, func(*millrace.Broker) error { return nil }); err != nil {
			return err
		}
	}
	opts := millrace.Options{Durability: millrace.Written, MaxMessageBytes: maxMessageBytes, MaxBatchBytes: maxMessageBytes}
	if err := in.open(dir, opts, func(b *millrace.Broker) error {
		store, err := in.destination(b, highest)
		if err != nil {
			return err
		}
		if err := in.storeAll(ctx, store); err != nil {
			return fmt.Errorf("%w; %s imported, and --from-line %d goes on from there", err, counted(in.imported, "line"), in.next)
		}
		return nil
	}); err != nil {
		return err
	}
	if in.json {
		return writeJSON(in.stdout, map[string]int64{"imported": in.imported, "duplicates": in.duplicates})
	}
	summary := fmt.Sprintf("Imported %s into %v", counted(in.imported, "line"), &in.to)
	if in.duplicates > 0 {
		summary += ", and passed over " + counted(in.duplicates, "duplicate")
	}
	return in.println("%s.", summary)
}

// gauge notes how far a file has been read. The offset in its text does not tell, if it is compressed.
type gauge struct {
	io.ReaderAt
	reached int64
}

func (g *gauge) ReadAt(p []byte, offset int64) (int, error) {
	n, err := g.ReaderAt.ReadAt(p, offset)
	g.reached = offset + int64(n)
	return n, err
}

// unreadable gives an error of reading its exit code.
func unreadable(err error) error {
	if errors.As(err, new(*jsonl.LineError)) || errors.Is(err, jsonl.ErrGzip) {
		return exit{exitBadInput, err}
	}
	return err
}

// each reads the file from the first wanted line.
func (in *importer) each(ctx context.Context, step string, visit func(item) error) error {
	file := &gauge{ReaderAt: in.file}
	contents, _, err := jsonl.Contents(io.NewSectionReader(file, 0, in.file.Size()), 0)
	if err != nil {
		return unreadable(err)
	}
	r := jsonl.NewReader(contents, maxLineBytes)
	for ctx.Err() == nil {
		text, err := r.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return unreadable(err)
		}
		if in.progress(millrace.Progress{Step: step, Done: file.reached, Total: in.file.Size()}); r.Line < in.fromLine {
			continue
		}
		it, err := in.decode(text)
		if it.line = r.Line; err != nil {
			return badLine(r.Line, err)
		}
		if err := visit(it); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func (in *importer) decode(text []byte) (item, error) {
	it := item{partition: anyPartition}
	if in.to.Kind == "table" {
		var r row
		if err := jsonl.Unmarshal(text, &r); err != nil || r.Key == nil || r.Value == nil {
			return it, cmp.Or(err, errors.New(`a row needs a "key" and a "value"`))
		}
		it.Key, it.Body = string(*r.Key), []byte(*r.Value)
		return it, nil
	}
	var l line
	if err := jsonl.Unmarshal(text, &l); err != nil {
		return it, err
	}
	if it.Message = l.Millrace(); l.Partition != nil && in.to.Kind == "topic" && !in.repartition {
		if it.partition = *l.Partition; it.partition < 0 {
			return it, errors.New("the partition is negative")
		}
	}
	return it, nil
}
