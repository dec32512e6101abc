package jsonl

import (
	"compress/flate"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
)

// ErrGzip is the error of a gzip file that cannot be decompressed.
var ErrGzip = errors.New("the gzip data is damaged or cut short")

// Contents returns a file's text from an offset in that text. A file that begins with gzip's
// magic number, as no JSON does, is decompressed.
func Contents(file *io.SectionReader, offset int64) (text io.Reader, gzipped bool, err error) {
	var magic [2]byte
	if _, err := file.ReadAt(magic[:], 0); err != nil && !errors.Is(err, io.EOF) {
		return nil, false, err
	}
	if magic != [2]byte{0x1f, 0x8b} {
		return io.NewSectionReader(file, offset, max(file.Size()-offset, 0)), false, nil
	}
	z, err := gzip.NewReader(io.NewSectionReader(file, 0, file.Size()))
	if err == nil {
		_, err = io.Copy(io.Discard, io.LimitReader(z, offset))
	}
	return inflater{z}, true, markDamage(err)
}

type inflater struct{ z *gzip.Reader }

func (r inflater) Read(p []byte) (int, error) {
	n, err := r.z.Read(p)
	return n, markDamage(err)
}

// markDamage tells the faults of the data from those of the disk.
func markDamage(err error) error {
	if errors.Is(err, gzip.ErrHeader) || errors.Is(err, gzip.ErrChecksum) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.As(err, new(flate.CorruptInputError)) {
		return fmt.Errorf("%w: %w", ErrGzip, err)
	}
	return err
}
