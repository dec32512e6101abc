package files_test

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/connect/files"
	"github.com/millrace/millrace/internal/connecttest"
	"github.com/millrace/millrace/internal/jsonl"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

func TestFullDestination(t *testing.T) {
	for name, compress := range map[string]bool{"plain": false, "gzip": true} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			connecttest.FullDestination(t, files.Source{Dir: dir, Poll: time.Millisecond}, func(msgs []millrace.Message) {
				sink := kit.Must(files.OpenSink(dir, files.SinkConfig{MaxCount: 35, Gzip: compress}))
				kit.Check(errors.Join(sink.Send(t.Context(), msgs), sink.Close()))
			})
		})
	}
}

func TestMadeAgain(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "out")
	sink := kit.Must(files.OpenSink(dir, files.SinkConfig{MaxCount: 25, Logger: quiet}))
	connecttest.MadeAgain(t, sink, connecttest.Remakable{
		Delete: func() { kit.Check(os.RemoveAll(dir)) },
		Create: func() { kit.Check(os.Mkdir(dir, 0o700)) },
		Keys: func() (keys []string) {
			for line := range strings.Lines(strings.Join(published(vfs.OS(), dir), "")) {
				keys = append(keys, kit.Must(jsonl.Parse([]byte(line))).Key)
			}
			return keys
		},
	})
	kit.Check(sink.Close())
}

func gzipped(text string) string {
	var file strings.Builder
	z := gzip.NewWriter(&file)
	kit.Must(io.WriteString(z, text))
	kit.Check(z.Close())
	return file.String()
}

func TestGzipSinkPublishesWhatACrashLeft(t *testing.T) {
	dir, disk := filepath.Join(t.TempDir(), "out"), faultfs.New(1)
	mount(t, disk, dir)
	sink := kit.Must(files.OpenSink(dir, files.SinkConfig{Format: files.Bodies, Gzip: true}))
	kit.Check(errors.Join(sink.Send(t.Context(), kit.Messages("1", "2")), sink.Send(t.Context(), kit.Messages("3"))))
	disk = disk.PowerLoss()
	_ = sink.Close() // it meets the dead disk
	mount(t, disk, dir)
	kit.Check(kit.Must(files.OpenSink(dir, files.SinkConfig{})).Close())
	entries := kit.Must(disk.List(dir))
	kit.WantEqual(t, strings.HasSuffix(entries[len(entries)-1].Name, "Z.jsonl.gz"), true)
	z := kit.Must(gzip.NewReader(strings.NewReader(published(disk, dir)[0])))
	kit.WantEqual(t, string(kit.Must(io.ReadAll(z))), "1\n2\n3\n")
}

// The writer keeps its file open, and pauses for many Polls, once in the middle of a line.
func TestSourceGoesOnWithAFileWhoseWriterPaused(t *testing.T) {
	if os.PathSeparator != '/' {
		t.Skip("Windows does not let an open file be claimed")
	}
	for _, remove := range []bool{false, true} {
		for _, parts := range [][]string{{"[1]\n", "[2]", "\n[3]\n", "[4]\n"}, {"[1]\n[2", "]\n[3]\n[4]"}, {"[", "1]\n[2]\n[3]\n[4]"}, {gzipped("[1]\n"), gzipped("[2]\n[3]\n[4]")}} {
			following(t, files.Source{Format: files.Bodies, Delete: remove}, func(t *testing.T, dir string, _ *millrace.Broker, q *millrace.Queue) {
				f := kit.Must(os.Create(filepath.Join(dir, "a.jsonl")))
				for _, part := range parts {
					kit.Must(f.WriteString(part))
					time.Sleep(20 * time.Second)
				}
				kit.Check(f.Close())
				kit.WantBodies(t, settled(q), "[1]", "[2]", "[3]", "[4]")
				kit.WantEqual(t, len(kit.Must(filepath.Glob(filepath.Join(dir, ".stored-*")))), 0)
			})
		}
	}
}

func TestSourceLeavesAloneAFileThatIsEditedInDone(t *testing.T) {
	following(t, files.Source{Format: files.Bodies}, func(t *testing.T, dir string, _ *millrace.Broker, q *millrace.Queue) {
		write(dir, "a.jsonl", "1\n")
		kit.WantBodies(t, settled(q), "1")
		write(dir, "done/a.jsonl", "222\n")
		kit.WantBodies(t, settled(q))
	})
}

func TestSourceSetsAWrongFileAside(t *testing.T) {
	lines := gzipped(strings.Repeat("{}\n", 1000))
	for _, tc := range []struct {
		format          files.Format
		contents, cause string
	}{
		{files.Messages, "id,name\n" + strings.Repeat("7,tea\n", 350_000), `line 1: "id,name" is not a JSON object`},
		{files.Messages, strings.Repeat(`{"speed":61}`+"\n", 1000), "use the format Bodies"},
		{files.Messages, "[\r\n{\"body\":\"a\"}\r\n]\r\n", "spans lines"},
		{files.Bodies, "\uFEFF{\n\"a\": [\n1\n]\n}\n", "spans lines"},
		{files.Bodies, "[\n" + strings.Repeat("[\n1\n],\n", 200_000) + "2\n]\n", "spans lines"},
		{files.Bodies, "\xff\xfe1\x00\n\x00", "UTF-8"},
		{files.Messages, lines[:len(lines)-5], "gzip"},
		{files.Messages, lines[:len(lines)-8] + "checksum", "gzip"},
	} {
		following(t, files.Source{Format: tc.format, Delete: true}, func(t *testing.T, dir string, b *millrace.Broker, q *millrace.Queue) {
			write(dir, "a.jsonl", tc.contents)
			write(dir, "b.JSONL.GZ", gzipped(`{"key":"next"}`))
			kit.WantEqual(t, len(settled(q)), 1)
			dead := kit.Must(b.Queue("in.dead"))
			kit.WantEqual(t, kit.Must(dead.Stats()).Ready, 1)
			if cause := kit.Must(dead.TryReceive()).Headers[connect.ErrorHeader]; !strings.Contains(cause, `"a.jsonl"`) || !strings.Contains(cause, tc.cause) {
				t.Errorf("the cause is %q, want %q", cause, tc.cause)
			}
			kit.WantEqual(t, bytes.Equal(kit.Must(os.ReadFile(filepath.Join(dir, "failed", "a.jsonl"))), []byte(tc.contents)), true)
		})
	}
}

func TestSourceThroughAFileThatIsWrongInPart(t *testing.T) {
	following(t, files.Source{Format: files.Bodies}, func(t *testing.T, dir string, b *millrace.Broker, q *millrace.Queue) {
		write(dir, "a.jsonl", "cut\"}\n1\n[\n  2\n]\n"+strings.Join(numbers(2, 20), "\n")+"\n"+strings.Repeat("a,b\n", 1000)+"20\n")
		kit.WantBodies(t, settled(q), numbers(1, 21)...)
		kit.WantEqual(t, kit.Must(kit.Must(b.Queue("in.dead")).Stats()).Ready, 1+3+100)
	})
}

// A broker is restored by giving a new one an old position.
func TestRestoredBrokerTakesAgainWhatItLacks(t *testing.T) {
	dir := t.TempDir()
	var log connecttest.Log
	run := func(position []byte, room int64) (got []string, _ []byte) {
		kit.InBubble(t, func(t *testing.T, b *millrace.Broker) {
			q, positions := kit.Must(b.DeclareQueue("q", millrace.QueueConfig{MaxLength: room})), kit.Must(b.DeclareTable(connect.PositionsTable))
			if position != nil {
				kit.Check(b.Update(t.Context(), func(tx *millrace.Tx) error { return tx.Put(positions, "in", position) }))
			}
			stop := start(t, func(ctx context.Context) error {
				source := files.Source{Dir: dir, Format: files.Bodies, Logger: log.Logger()}
				return connect.Ingest(ctx, b, "in", source, q, connect.Options{MaxCount: 1, Logger: quiet})
			})
			time.Sleep(time.Minute)
			synctest.Wait()
			kit.Check(stop())
			got = kit.Drain(q)
			position, _ = positions.Get("in")
		})
		return got, position
	}
	for i := range 4 {
		write(dir, fmt.Sprintf("%d.jsonl", i), strings.Join(numbers(2*i, 2*i+2), "\n"))
	}
	got, backup := run(nil, 3)
	kit.WantBodies(t, got, numbers(0, 3)...)
	got, _ = run(backup, 0)
	kit.WantBodies(t, got, numbers(3, 8)...)
	kit.WantEqual(t, log.String(), "")

	got, _ = run(backup, 0)
	kit.WantBodies(t, got, numbers(3, 8)...)
	kit.WantEqual(t, log.Count("takes them again"), 1)

	kit.Check(os.Remove(filepath.Join(dir, "done", "2.jsonl")))
	got, _ = run(backup, 0)
	kit.WantBodies(t, got, "3", "6", "7")
	kit.WantEqual(t, log.Count("names=[2.jsonl]"), 1)

	got, _ = run(nil, 0)
	kit.WantBodies(t, got)
	kit.WantEqual(t, log.Count("has no position"), 1)
	kit.WantEqual(t, len(published(vfs.OS(), filepath.Join(dir, "done"))), 3)
}

// Whatever a file holds, and whatever is in the history, the file is read to its end and kept.
func FuzzSource(f *testing.F) {
	f.Add("{\"body\":1}\n[\n 2\n]", `{"Claim":".taking-000000000001-ABCDEFGHIJKLMNOP-b.jsonl","Retired":1,"Kept":"done/b.jsonl"}`+"\n{", true)
	f.Add(gzipped("{}\r\n"), "", false)
	f.Fuzz(func(t *testing.T, contents, history string, bodies bool) {
		const dir = "in"
		disk, source := faultfs.New(1), files.Source{Dir: dir, Poll: time.Nanosecond, Logger: quiet}
		if mount(t, disk, dir); bodies {
			source.Format = files.Bodies
		}
		contents = cmp.Or(contents, "\n") // an empty file is not taken
		kit.Check(disk.MkdirAll(dir))
		kit.Check(vfs.WriteFile(disk, filepath.Join(dir, "a.jsonl"), []byte(contents)))
		kit.Check(vfs.WriteFile(disk, filepath.Join(dir, ".source.history"), []byte(history)))
		r := kit.Must(source.Open(t.Context(), nil))
		var batch connect.Batch
		for batch.Ack == nil {
			batch = kit.Must(r.Read(t.Context(), 2))
		}
		kit.Check(errors.Join(batch.Ack(t.Context()), r.Close()))
		kept, err := vfs.ReadFile(disk, filepath.Join(dir, "done", "a.jsonl"))
		if err != nil {
			kept = kit.Must(vfs.ReadFile(disk, filepath.Join(dir, "failed", "a.jsonl")))
		}
		kit.WantEqual(t, string(kept), contents)
	})
}

func TestSourceGoesOnFromAPositionWithNoHistory(t *testing.T) {
	const claim = ".taking-000000000001-ABCDEFGHIJKLMNOP-a.jsonl"
	dir := t.TempDir()
	write(dir, claim, "1\n2\n")
	r := kit.Must(files.Source{Dir: dir, Format: files.Bodies}.Open(t.Context(), []byte(`{"Claim":"`+claim+`","Offset":2,"Line":1,"Flawed":false}`)))
	batch := kit.Must(r.Read(t.Context(), 10))
	kit.Check(errors.Join(batch.Ack(t.Context()), r.Close()))
	kit.WantEqual(t, len(batch.Messages), 1)
	kit.WantEqual(t, string(batch.Messages[0].Body), "2")
	kit.WantBodies(t, published(vfs.OS(), filepath.Join(dir, "done")), "1\n2\n")
}
