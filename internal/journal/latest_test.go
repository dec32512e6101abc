package journal_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"testing"

	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/vfs"
)

// FuzzLatest overwrites part of the record of the latest checkpoint. It must then read as
// it was or as missing, and with a checksum that fits it must still do no harm.
func FuzzLatest(f *testing.F) {
	const name = dir + journal.LatestFile
	o := newOwner(f, 1)
	o.must(o.open(smallRing))
	recorded := journal.Latest{Sequence: 1 << 40, Mark: o.mark}
	o.must(o.j.Record(recorded))
	whole, err := vfs.ReadFile(o.fs, name)
	o.must(err)

	f.Add(uint8(0), []byte{})
	f.Add(uint8(4), []byte{0xff})
	f.Add(uint8(5), bytes.Repeat([]byte{0xff}, 59))
	f.Fuzz(func(t *testing.T, at uint8, patch []byte) {
		fs, data := o.fs.Clone(), bytes.Clone(whole)
		copy(data[int(at)%len(data):], patch)
		read := func() journal.Latest {
			wrote := vfs.WriteFile(fs, name, data)
			got, err := journal.ReadLatest(fs, dir)
			if err := errors.Join(wrote, err); err != nil {
				t.Fatal(err)
			}
			return got
		}
		want := journal.Latest{}
		if bytes.Equal(data, whole) {
			want = recorded
		}
		if got := read(); got != want {
			t.Fatalf("got %+v, want %+v", got, want)
		}
		binary.LittleEndian.PutUint32(data, crc32.Checksum(data[4:], crc32.MakeTable(crc32.Castagnoli)))
		read()
	})
}
