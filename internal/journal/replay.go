package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/millrace/millrace/internal/vfs"
)

// End is how a journal that has been replayed ends.
type End struct {
	Trimmed int64 // the bytes of a torn tail

	at     Mark
	header []byte // of the staging file
}

// Replay calls apply with each entry's payload from the mark on, and changes
// nothing on disk. A payload is valid during its call alone.
//
// The stream ends at the first position that holds no intact entry, in its file
// or in the ring:
//
//	a witness says that it was flushed further    damage: ErrCorrupt
//	the staging file says that it went further    a torn tail: counted in Trimmed
//	neither                                       the end
//
// Power loss can take the bits of a bitmap, and leave entries that came after them. So that what is
// replayed is the state at one moment, the stream also ends where a bitmap is open, as hasBitmap
// tells, and neither a later seal nor the staging file accounts for its bits.
func Replay(fsys vfs.FS, dir string, from Mark, apply func(payload []byte) error, hasBitmap func() bool) (end End, err error) {
	r := replayer{at: from, start: from.Position}
	defer func() { err = errors.Join(err, r.close()) }()
	if err := r.open(fsys, dir); err != nil {
		return End{}, err
	}
	for sure := from.Position; ; {
		if r.at.Position >= sure && hasBitmap() {
			if sure, end, err = r.lookAhead(); err != nil || sure <= r.at.Position {
				return end, err
			}
		}
		if ok, err := r.step(apply); err != nil {
			return End{}, err
		} else if !ok {
			return r.judgeEnd()
		}
	}
}

// lookAhead returns the position up to which no bit is missing, and how the journal ends if that is here.
func (r *replayer) lookAhead() (sure int64, end End, err error) {
	here, start := r.at, r.start
	defer func() { r.at, r.start = here, start }()
	for {
		word, _, ok, err := r.next()
		if err != nil {
			return 0, End{}, err
		} else if !ok {
			break
		}
		if r.pass(word); word&^MaxEntryBytes != kindData {
			return r.at.Position, End{}, nil
		}
	}
	if end, err = r.judgeEnd(); end.header != nil && end.Trimmed == 0 {
		sure = r.stagedHead()
	}
	end.at, end.Trimmed = here, end.Trimmed+r.at.Position-here.Position
	return sure, end, err
}

// step applies the next entry, and reports whether there is one.
func (r *replayer) step(apply func(payload []byte) error) (ok bool, err error) {
	word, payload, ok, err := r.next()
	if ok && word&^MaxEntryBytes == kindData {
		err = apply(payload)
	}
	if ok && err == nil {
		r.pass(word)
	}
	return ok, err
}

// pass moves past the entry whose header begins with word.
func (r *replayer) pass(word uint32) {
	r.at.Position += HeaderSize + int64(word&MaxEntryBytes)
	if word&^MaxEntryBytes == kindCut {
		r.at.File, r.start = r.at.File^1, r.at.Position
	}
}

type replayer struct {
	at      Mark
	start   int64 // the position at which the current file begins
	files   [2]window
	staging []byte
	wrapped []byte // an entry that straddles the end of the ring
}

func (r *replayer) open(fsys vfs.FS, dir string) (err error) {
	r.staging, err = vfs.ReadFile(fsys, stagingName(dir))
	for i := 0; i < len(r.files) && err == nil; i++ {
		w := &r.files[i]
		if w.file, err = fsys.Open(fileName(dir, uint8(i)), vfs.Read); err == nil {
			w.size, err = w.file.Size()
		}
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%w: %w", ErrCorrupt, err)
	case r.at.Ring < minRing || r.at.Position < 0:
		return fmt.Errorf("%w: no journal gives the mark %+v", ErrCorrupt, r.at)
	case err == nil && int64(len(r.staging))-sectorSize < r.at.Ring:
		return fmt.Errorf("%w: %s is cut short", ErrCorrupt, stagingName(dir))
	}
	return err
}

func (r *replayer) close() (err error) {
	for _, w := range r.files {
		if w.file != nil {
			err = errors.Join(err, w.file.Close())
		}
	}
	return err
}

// next looks for the entry at the current position.
func (r *replayer) next() (word uint32, payload []byte, ok bool, err error) {
	w := &r.files[r.at.File&1]
	word, payload, ok = r.entry(func(n int64) []byte { return w.read(r.at.Position-r.start, n) })
	if !ok && w.err == nil {
		word, payload, ok = r.entry(r.staged)
	}
	return word, payload, ok, w.err
}

// entry verifies an entry, given a way to read its first n bytes.
func (r *replayer) entry(read func(n int64) []byte) (word uint32, payload []byte, ok bool) {
	data := read(HeaderSize)
	if data == nil {
		return 0, nil, false
	}
	word, sum := binary.LittleEndian.Uint32(data), binary.LittleEndian.Uint32(data[4:])
	if word&^MaxEntryBytes == kindData {
		data = read(HeaderSize + int64(word))
		if data == nil || word == 0 {
			return 0, nil, false
		}
		payload = data[HeaderSize:]
	}
	return word, payload, sum == checksum(r.at.Epoch, r.at.Position, word, payload)
}

func (r *replayer) staged(n int64) []byte {
	ring, i := r.staging[sectorSize:][:r.at.Ring], r.at.Position%r.at.Ring
	switch {
	case n > r.at.Ring:
		return nil
	case i+n <= r.at.Ring:
		return ring[i : i+n]
	}
	r.wrapped = append(append(r.wrapped[:0], ring[i:]...), ring[:i+n-r.at.Ring]...)
	return r.wrapped
}

func (r *replayer) judgeEnd() (End, error) {
	flushed := readWitness(r.staging[stagedWitness:], r.at.Epoch)
	for i := range r.files {
		w := &r.files[i]
		for end := int64(sectorSize); end <= w.size; end += sectorSize {
			witness := w.read(end-witnessSize, witnessSize)
			if w.err != nil {
				return End{}, w.err
			}
			flushed = max(flushed, readWitness(witness, r.at.Epoch))
		}
	}
	if flushed > r.at.Position {
		return End{}, fmt.Errorf("%w: %s is unreadable from byte %d, and %d more bytes had been flushed",
			ErrCorrupt, fileName("", r.at.File), r.at.Position-r.start, flushed-r.at.Position)
	}
	if binary.LittleEndian.Uint64(r.staging[stagedEpoch:]) != r.at.Epoch {
		return End{}, nil
	}
	return End{Trimmed: max(0, r.stagedHead()-r.at.Position), at: r.at, header: r.staging[:sectorSize]}, nil
}

func (r *replayer) stagedHead() int64 {
	return int64(binary.LittleEndian.Uint64(r.staging[stagedHead:]))
}

// window reads a file through one large buffer.
type window struct {
	file vfs.File
	size int64
	at   int64
	data []byte
	err  error
}

const windowSize = 256 << 10

// read returns nil past the end of the file, and after an error.
func (w *window) read(at, n int64) []byte {
	if at+n > w.size || w.err != nil {
		return nil
	}
	if at < w.at || at+n > w.at+int64(len(w.data)) {
		size := int(min(max(n, windowSize), w.size-at))
		w.at, w.data = at, slices.Grow(w.data[:0], size)[:size]
		_, w.err = io.ReadFull(io.NewSectionReader(w.file, at, int64(size)), w.data)
		if w.err != nil {
			return nil
		}
	}
	return w.data[at-w.at:][:n]
}
