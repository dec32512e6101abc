package log

import (
	"errors"
	"io/fs"

	"golang.org/x/sync/errgroup"

	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/vfs"
	"github.com/millrace/millrace/internal/wire"
	"github.com/millrace/millrace/segment"
)

// writer turns the blocks of one Change into segments.
type writer struct {
	disk   *Disk
	change *Change
	batch  store.Batch
	syncs  *errgroup.Group

	pending segment.Block // short blocks, gathered into a longer one
	gap     int64         // offsets removed after the last record of pending
	segment Segment       // being written; its ID is zero between segments
	file    vfs.File
	out     []byte // the end of the segment, not yet written
}

// buffers are those of a writer, emptied.
type buffers struct{ pending, out []byte }

// add takes the next block, which need not adjoin the one before.
func (w *writer) add(b segment.Block) error {
	p, size := &w.pending, w.change.shape.BlockBytes
	if p.End != b.First || w.change.keep == nil && len(p.Records)+len(b.Records) > size {
		if err := w.emitPending(); err != nil {
			return err
		}
		p.First, p.End = b.First, b.First
	}
	p.Latest = b.Latest
	switch {
	case w.change.keep != nil:
		return w.filter(b)
	case len(p.Records) == 0 && len(b.Records) >= size/2:
		return w.emit(b)
	}
	p.End, p.Records = b.End, append(p.Records, b.Records...)
	return nil
}

// filter adds the records of b that are to be kept, and gaps for the others.
func (w *writer) filter(b segment.Block) error {
	p := &w.pending
	for offset, r := range b.All() {
		if !w.change.keep(offset, r) {
			continue
		}
		if len(r) >= w.change.shape.BlockBytes {
			if err := w.emitPending(); err != nil {
				return err
			}
		}
		w.gap, p.End = w.gap+offset-p.End, offset+1
		w.closeGap()
		p.Records = append(p.Records, r...)
		if len(p.Records) >= w.change.shape.BlockBytes {
			if err := w.emitPending(); err != nil {
				return err
			}
		}
	}
	w.gap, p.End = w.gap+b.End-p.End, b.End
	return nil
}

func (w *writer) closeGap() {
	if w.gap > 0 {
		w.pending.Records, w.gap = segment.AppendGap(w.pending.Records, w.gap), 0
	}
}

func (w *writer) emitPending() error {
	w.closeGap()
	b := w.pending
	if len(b.Records) == 0 {
		return nil
	}
	w.pending.First, w.pending.Records = b.End, b.Records[:0]
	return w.emit(b)
}

// emit writes one block and its index entry.
func (w *writer) emit(b segment.Block) error {
	d, s := w.disk, &w.segment
	if err := w.openSegment(b.First); err != nil {
		return err
	}
	if w.change.shape.Codec != segment.Plain {
		d.turn.YieldIfOver()
	}
	b.Log = w.change.log.ID
	before := len(w.out)
	w.out = d.encoder.Append(w.out, b, w.change.shape.Codec)
	p := blockRef{Extent: Extent{First: b.First, Bytes: int64(len(w.out) - before), Latest: b.Latest}, at: s.Bytes}
	w.change.plain, w.change.encoded = w.change.plain+int64(len(b.Records)), w.change.encoded+p.Bytes
	if s.Inline {
		p.inline, w.out = w.out, w.out[:0]
	}
	w.batch.Set(keys.New(keys.Block).Uint(s.ID).Int(b.End).String(), wire.Append(make([]byte, 0, 40+len(p.inline)), p.layout))
	s.End, s.Latest, s.Bytes = b.End, b.Latest, s.Bytes+p.Bytes
	switch {
	case !s.Inline && s.Bytes >= w.change.shape.SegmentBytes:
		return w.closeSegment()
	case len(w.out) >= 2*vfs.BulkBytes, len(w.out) >= vfs.BulkBytes/2 && w.change.ReadSoon:
		return w.writeOut(len(w.out) &^ (vfs.SectorBytes - 1))
	}
	return nil
}

// writeOut writes the first n bytes that are waiting.
func (w *writer) writeOut(n int) (err error) {
	if n > 0 {
		_, err = w.file.WriteAt(w.out[:n], w.segment.Bytes-int64(len(w.out)))
		w.out = append(w.out[:0], w.out[n:]...)
	}
	return err
}

func (w *writer) openSegment(first int64) (err error) {
	d, s := w.disk, &w.segment
	if s.ID != 0 && !s.Inline && w.file == nil {
		w.file, err = d.fs.Open(d.name(*s), vfs.Write)
		if !errors.Is(err, fs.ErrNotExist) {
			s.Bytes = segment.Align(s.Bytes)
			return err
		}
		_ = w.closeSegment() // it has no file; readers will report the loss, and new records go elsewhere
	}
	if s.ID != 0 {
		return nil
	}
	*s = Segment{Extent: Extent{First: first}, ID: d.nextID, Inline: w.change.inline}
	d.nextID++
	if s.Inline {
		return nil
	}
	w.file, err = d.fs.Open(d.name(*s), vfs.Create)
	return err
}

func (w *writer) closeSegment() error {
	err := w.writeOut(len(w.out))
	if f := w.file; f != nil {
		w.syncs.Go(func() error { return errors.Join(f.Sync(), f.Close()) })
	}
	if s := w.segment; s.ID != 0 {
		w.batch.Set(w.change.key(s), wire.Encode(s.layout))
		w.change.written = append(w.change.written, s)
	}
	w.segment, w.file = Segment{}, nil
	return err
}

// finish completes the last segment. After an error it only closes the file.
func (w *writer) finish(err error) error {
	if err == nil {
		err = w.emitPending()
	}
	if err != nil {
		w.out = w.out[:0]
	}
	err = errors.Join(err, w.closeSegment())
	if cap(w.out)+cap(w.pending.Records) <= 4*vfs.BulkBytes {
		w.disk.buffers = buffers{w.pending.Records[:0], w.out}
	}
	return err
}
