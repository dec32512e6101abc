package jsonl

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
)

// DefaultMaxLine holds a message of the default MaxMessageBytes, even if JSON needs six
// bytes for each of its own.
const DefaultMaxLine = 100 << 20

// ErrTooLong is the cause in a LineError for a line past the limit.
var ErrTooLong = errors.New("the line is too long")

// LineError is a line that could not be read. The Reader can go on to the next.
type LineError struct {
	Line int64 // from 1
	Err  error
}

func (e *LineError) Error() string { return fmt.Sprintf("line %d: %v", e.Line, e.Err) }
func (e *LineError) Unwrap() error { return e.Err }

// Reader reads lines that end in LF or CRLF, or at the end of the input. It passes over
// blank lines and a UTF-8 byte order mark.
type Reader struct {
	// Line and Offset count the lines and bytes consumed. To go on in the middle of a
	// file, seek it and set them.
	Line, Offset int64

	// Unterminated is set once the input has ended in the middle of a line.
	Unterminated bool

	in       *bufio.Reader
	maxLine  int
	buf      []byte
	skipping bool // the rest of a line that was too long
}

// NewReader returns a reader of lines of up to maxLine bytes; 0 means DefaultMaxLine.
func NewReader(r io.Reader, maxLine int) *Reader {
	return &Reader{in: bufio.NewReaderSize(r, 64<<10), maxLine: cmp.Or(maxLine, DefaultMaxLine)}
}

const byteOrderMark = "\uFEFF"

// Next returns the next line that is not blank, without its ending, or io.EOF. The bytes
// are valid until the next call. A line that is too long is a *LineError as soon as it
// passes the limit, and the next call passes over the rest of it.
func (r *Reader) Next() ([]byte, error) {
	if err := r.Skip(); err != nil {
		return nil, err
	}
	for {
		line, err := r.physical()
		if err != nil {
			return nil, err
		}
		// Files that were joined together have a mark at the start of each.
		line = bytes.TrimPrefix(line, []byte(byteOrderMark))
		line = bytes.TrimRight(line, "\r\n")
		if len(line) > r.maxLine {
			return nil, r.tooLong()
		}
		if len(bytes.TrimSpace(line)) > 0 {
			return line, nil
		}
	}
}

// physical returns a line with its ending.
func (r *Reader) physical() ([]byte, error) {
	r.buf = r.buf[:0]
	for {
		part, err := r.in.ReadSlice('\n')
		r.Offset += int64(len(part))
		r.buf = append(r.buf, part...)
		switch {
		case err == nil, errors.Is(err, io.EOF) && len(r.buf) > 0:
			r.Line, r.Unterminated = r.Line+1, err != nil
			return r.buf, nil
		case !errors.Is(err, bufio.ErrBufferFull):
			return nil, err
		case len(r.buf)-len(byteOrderMark+"\r") > r.maxLine:
			r.Line++
			r.skipping = true
			return nil, r.tooLong()
		}
	}
}

// Skip passes over the rest of a line that was too long, if any, so that Offset is at the
// start of a line.
func (r *Reader) Skip() error {
	for r.skipping {
		part, err := r.in.ReadSlice('\n')
		r.Offset += int64(len(part))
		if err == nil || errors.Is(err, io.EOF) {
			r.skipping, r.Unterminated = false, err != nil
		} else if !errors.Is(err, bufio.ErrBufferFull) {
			return err
		}
	}
	return nil
}

func (r *Reader) tooLong() error {
	return &LineError{r.Line, fmt.Errorf("%w: the limit is %d bytes", ErrTooLong, r.maxLine)}
}
