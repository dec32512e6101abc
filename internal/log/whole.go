package log

import (
	"bytes"
	"errors"
	"syscall"

	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/wire"
	"github.com/millrace/millrace/segment"
)

// Files returns the segments of a checkpoint that have files, and their total size.
func Files(kv store.Reader) (files []Segment, size int64, err error) {
	err = keys.New(keys.Segment).Each(kv, func(key string, value []byte) error {
		s := Segment{ID: keys.UintAt(key, 9)}
		err := wire.Decode(value, s.layout)
		if !s.Inline {
			files, size = append(files, s), size+s.Bytes
		}
		return err
	})
	return files, size, err
}

// Blocks visits all of l in order: its stored blocks, and then its tail. Each block
// is valid during its call alone. Where one cannot be read back it calls damaged,
// and goes on. Nothing else may use l meanwhile.
func (l *Log) Blocks(visit func(segment.Block) error, damaged func(*Damage) error) error {
	r := Reader{Reuse: true}
	for _, s := range l.segments {
		for offset := s.First; offset < s.End; {
			b, err := r.block(l, s, offset)
			if errors.Is(err, syscall.EIO) { // a bad sector
				if p, lookup := r.find(l.disk, s, offset); lookup == nil {
					err = &Damage{p.First, p.End, l.disk.name(s), err}
				}
			}
			if damage, ok := errors.AsType[*Damage](err); ok {
				offset, err = max(damage.End, offset+1), damaged(damage)
			} else if err == nil {
				offset, err = b.End, visit(b)
			}
			if err != nil {
				return err
			}
		}
	}
	for _, c := range l.tail {
		if err := visit(segment.Block{Log: l.ID, First: c.First, End: c.End, Latest: c.Latest, Records: c.data}); err != nil {
			return err
		}
	}
	return nil
}

// Skip moves the end of a log that is being salvaged past offsets whose records are lost.
func (l *Log) Skip(to int64) {
	if to > l.Next {
		l.Seal()
		l.Next = to
	}
}

// Insert copies a block into a log that is being rebuilt, at the block's own
// offsets. They must lie after those of every block so far, and before Next.
func (l *Log) Insert(b segment.Block) {
	c := l.addChunk(bytes.Clone(b.Records))
	c.Extent, c.sealed = Extent{First: b.First, End: b.End, Bytes: int64(len(b.Records)), Latest: b.Latest}, true
	l.latest, l.unstored = max(l.latest, b.Latest), l.unstored+c.Bytes
	l.disk.UnstoredBytes += c.Bytes
}
