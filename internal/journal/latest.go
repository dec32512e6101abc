package journal

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io/fs"
	"path/filepath"

	"github.com/millrace/millrace/internal/vfs"
	"github.com/millrace/millrace/internal/wire"
)

// LatestFile is the name of the file that holds a Latest.
const LatestFile = "journal.seq"

// Latest names the latest checkpoint from outside it. A checkpoint with a lower
// sequence number is an older copy that someone has put back.
//
//	+------------+-----------+-------------------+----------------------+
//	| crc32c u32 | length u8 | sequence and mark | zeros up to 64 bytes |
//	+------------+-----------+-------------------+----------------------+
//
// It is written after its checkpoint is durable, so it is never ahead. It is
// overwritten in place: a torn write only costs the check until the next checkpoint.
type Latest struct {
	Sequence uint64 // of the last entry that the checkpoint holds
	Mark     Mark   // where the entries after that one begin
}

const latestSize = 64

func (l *Latest) layout(c *wire.Codec) {
	wire.Int(c, &l.Sequence)
	l.Mark.Layout(c)
}

func latestName(dir string) string { return filepath.Join(dir, LatestFile) }

// Record durably notes that a checkpoint has been made.
func (j *Journal) Record(l Latest) error {
	data := make([]byte, latestSize)
	wire.AppendBytes(data[:4], wire.Encode(l.layout))
	binary.LittleEndian.PutUint32(data, crc32.Checksum(data[4:], castagnoli))
	if _, err := j.latest.WriteAt(data, 0); err != nil {
		return err
	}
	return j.latest.Sync()
}

// ReadLatest returns what Record last noted in dir. It returns zero if the file is torn
// or missing, as it is in a backup and in format 1.
func ReadLatest(fsys vfs.FS, dir string) (l Latest, err error) {
	data, err := vfs.ReadFile(fsys, latestName(dir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Latest{}, err
	}
	if len(data) != latestSize || binary.LittleEndian.Uint32(data) != crc32.Checksum(data[4:], castagnoli) {
		return Latest{}, nil
	}
	r := wire.Reader{Data: data[4:]}
	if wire.Decode(r.Bytes(), l.layout) != nil {
		return Latest{}, nil
	}
	return l, nil
}
