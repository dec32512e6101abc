package journal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math/bits"
	"syscall"

	"github.com/millrace/millrace/internal/vfs"
)

// Flaw is something that Salvage went on past.
type Flaw struct {
	File  string
	Cause string

	Skipped bool // entries are missing here, so later ones may not make sense
	Unsure  bool // entries may be missing from the end
}

// Salvage is Replay that goes on past damage and missing files. It calls flawed in
// its place among the calls of apply.
func Salvage(fsys vfs.FS, dir string, from Mark, apply func(payload []byte) error, flawed func(Flaw)) (end End, err error) {
	if from.Ring < minRing || from.Ring > maxRing || from.Position < 0 {
		return End{}, fmt.Errorf("%w: no journal gives the mark %+v", ErrCorrupt, from)
	}
	s := salvager{replayer: replayer{at: from, start: from.Position}, dir: dir, flawed: flawed, effort: searchEffort}
	defer func() { err = errors.Join(err, s.close()) }()
	if err := s.openWhatIsLeft(fsys); err != nil {
		return End{}, err
	}
	for {
		if end, err = s.run(apply); !errors.Is(err, ErrCorrupt) {
			return end, err
		}
		if !s.passDamage(err) {
			return End{}, errors.Join(s.files[0].err, s.files[1].err)
		}
	}
}

// run applies entries until the stream ends, or is damaged.
func (s *salvager) run(apply func(payload []byte) error) (End, error) {
	for {
		if ok, err := s.step(apply); err != nil {
			return End{}, err
		} else if !ok {
			return s.judgeEnd()
		}
	}
}

const (
	maxRing = 1 << 30

	// Any four bytes may claim to begin a long entry. A search for the next real one
	// checks this many bytes of such claims, and from then on only likely places.
	searchEffort = 1 << 30

	// maxSkip bounds a search that the staging file's head, which has no checksum, leads on.
	maxSkip = 4 << 30
)

type salvager struct {
	replayer
	dir    string
	flawed func(Flaw)
	effort int64
}

func (s *salvager) openWhatIsLeft(fsys vfs.FS) (err error) {
	if s.staging, err = vfs.ReadFile(fsys, stagingName(s.dir)); err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.EIO) {
		return err
	}
	if short := sectorSize + s.at.Ring - int64(len(s.staging)); short > 0 {
		s.staging = append(s.staging, make([]byte, short)...)
		s.flawed(Flaw{File: stagingName(s.dir), Cause: "it is missing, unreadable or cut short, and may have held changes that were never flushed", Unsure: true})
	}
	for i := range s.files {
		w, name := &s.files[i], fileName(s.dir, uint8(i))
		if w.file, err = fsys.Open(name, vfs.Read); err == nil {
			w.file = badSectors{w.file}
			w.size, err = w.file.Size()
		}
		if errors.Is(err, fs.ErrNotExist) {
			s.flawed(Flaw{File: name, Cause: "it is missing, and may have held the latest changes", Unsure: true})
		} else if err != nil {
			return err
		}
	}
	return nil
}

// badSectors reads zeros where the disk cannot read, which makes that plain damage.
type badSectors struct{ vfs.File }

func (f badSectors) ReadAt(p []byte, at int64) (n int, err error) {
	n, err = f.File.ReadAt(p, at)
	if !errors.Is(err, syscall.EIO) {
		return n, err
	}
	for n, err = 0, nil; n < len(p) && err == nil; {
		from := at + int64(n)
		sector := p[n:min(len(p), n+int(sectorSize-from%sectorSize))]
		if _, err = f.File.ReadAt(sector, from); errors.Is(err, syscall.EIO) {
			clear(sector)
			err = nil
		}
		n += len(sector)
	}
	return n, err
}

// passDamage moves to the next intact entry, and reports whether there is one.
func (s *salvager) passDamage(damage error) bool {
	name, from, at := fileName(s.dir, s.at.File), s.at.Position, s.at.Position-s.start
	var header uint64
	if data := s.files[s.at.File&1].read(at, HeaderSize); data != nil {
		header = binary.LittleEndian.Uint64(data)
	}
	if word, ok := s.nearlySeal(header); ok {
		s.flawed(Flaw{File: name, Cause: fmt.Sprintf("the padding at byte %d is damaged", at)})
		s.pass(word)
		return true
	}
	if !s.search(from + HeaderSize + int64(header&MaxEntryBytes)) {
		s.flawed(Flaw{File: name, Cause: damage.Error(), Skipped: true})
		return false
	}
	s.flawed(Flaw{File: name, Cause: fmt.Sprintf("%d bytes from byte %d on cannot be read", s.at.Position-from, at), Skipped: true})
	return true
}

// nearlySeal reports whether header is one byte away from that of a seal in this place.
func (s *salvager) nearlySeal(header uint64) (word uint32, ok bool) {
	at := s.at.Position
	for _, kind := range []uint32{kindSeal, kindCut} {
		var seal [HeaderSize]byte
		word = kind | uint32(sealSize(at)-HeaderSize)
		putHeader(seal[:], s.at.Epoch, at, word, nil)
		if diff := header ^ binary.LittleEndian.Uint64(seal[:]); diff>>(bits.TrailingZeros64(diff)&^7) <= 0xff {
			return word, true
		}
	}
	return 0, false
}

// search looks for an entry in the rest of the file, in the ring, and at the start
// of the other file. A checksum holds in one position alone, so neither a leftover
// nor the body of a message is taken for one.
func (s *salvager) search(claimed int64) bool {
	this, other := &s.files[s.at.File&1], &s.files[s.at.File&1^1]
	var head int64
	if binary.LittleEndian.Uint64(s.staging[stagedEpoch:]) == s.at.Epoch {
		head = min(int64(binary.LittleEndian.Uint64(s.staging[stagedHead:])), s.at.Position+maxSkip)
	}
	fileEnd := s.start + this.size
	for s.at.Position++; s.at.Position < max(fileEnd+2*sectorSize, head); s.at.Position++ {
		at := s.at.Position
		aligned, inRing := at%sectorSize == 0, head-s.at.Ring <= at && at < head
		likely := aligned || at == claimed
		switch {
		case at < fileEnd && s.begins(likely, func(n int64) []byte { return this.read(at-s.start, n) }):
			return true
		case aligned && s.begins(true, func(n int64) []byte { return other.read(0, n) }):
			s.at.File, s.start = s.at.File^1, at
			return true
		case inRing && s.begins(likely, s.staged):
			return true
		case at >= fileEnd && at|(sectorSize-1) < head-s.at.Ring:
			s.at.Position |= sectorSize - 1
		}
	}
	return false
}

func (s *salvager) begins(likely bool, read func(n int64) []byte) bool {
	_, _, ok := s.entry(func(n int64) []byte {
		if n <= sectorSize || likely {
			return read(n)
		}
		if s.effort < 0 {
			return nil
		}
		data := read(n)
		s.effort -= int64(len(data))
		return data
	})
	return ok
}
