package files

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/internal/jsonl"
)

// A file is judged by its beginning.
const (
	sampleLines = 100
	sampleBytes = 1 << 20
)

// inspect returns a dead letter for a file that is to be set aside, or nil. It is called
// before any line is stored, since gzip finds damage only at the end of its data.
func (s Source) inspect(file *io.SectionReader, unread bool) (*connect.Rejected, error) {
	text, gzipped, err := jsonl.Contents(file, 0)
	if err == nil && gzipped {
		_, err = io.Copy(io.Discard, text)
	}
	if errors.Is(err, jsonl.ErrGzip) {
		return &connect.Rejected{Err: err}, nil
	}
	if err != nil || !unread {
		return nil, err
	}
	wrong, good, bad, err := s.sample(file)
	if err != nil || wrong == nil || bad > 10*good {
		return wrong, err
	}
	if spread, err := spansLines(file); err != nil || !spread {
		return nil, err
	}
	wrong.Err = errors.New("it holds JSON that spans lines, as pretty-printing makes; put each value on one line")
	return wrong, nil
}

// sample returns nil if the first line can be read. Otherwise it returns that line's dead
// letter, and counts how many of the first lines can.
func (s Source) sample(file *io.SectionReader) (first *connect.Rejected, good, bad int, _ error) {
	text, _, err := jsonl.Contents(file, 0)
	for lines := jsonl.NewReader(text, s.MaxLineBytes); err == nil && good+bad < sampleLines; {
		var l line
		switch l, err = s.Format.read(lines); {
		case errors.Is(err, io.EOF):
			return first, good, bad, nil
		case err != nil:
		case l.flaw == nil && first == nil:
			return nil, 1, 0, nil
		case l.flaw == nil:
			good++
		case first == nil:
			first, bad = new(rejected(l.text, fmt.Errorf("line %d: %w", lines.Line, l.flaw))), 1
		default:
			bad++
		}
	}
	return first, good, bad, err
}

// spansLines reports whether a file begins with a JSON value that takes several lines. In
// the format Bodies, some of those lines would pass for values of their own.
func spansLines(file *io.SectionReader) (bool, error) {
	text, _, err := jsonl.Contents(file, 0)
	if err != nil {
		return false, err
	}
	head, err := io.ReadAll(io.LimitReader(text, sampleBytes))
	if err != nil {
		return false, err
	}
	var value json.RawMessage
	head = bytes.TrimSpace(bytes.TrimPrefix(head, []byte("\uFEFF")))
	if errors.Is(json.NewDecoder(bytes.NewReader(head)).Decode(&value), io.ErrUnexpectedEOF) {
		value = head // it is valid as far as it goes
	}
	return bytes.ContainsRune(value, '\n'), nil
}
