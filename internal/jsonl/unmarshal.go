package jsonl

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"unicode/utf8"
)

// CheckText says why a line is not UTF-8 text, if so. Package json would silently put
// U+FFFD in place of such bytes.
func CheckText(line []byte) error {
	if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 {
		return errors.New("it is not UTF-8 text; save the file as UTF-8")
	}
	return nil
}

// Unmarshal decodes a line that is one JSON object into a struct. A field that v lacks is an
// error, so that neither a misspelling nor some other file is read as empty messages.
func Unmarshal[T any](line []byte, v *T) error {
	if err := CheckText(line); err != nil {
		return err
	}
	if line = bytes.TrimSpace(line); !bytes.HasPrefix(line, []byte("{")) {
		return fmt.Errorf("%.20q is not a JSON object; each line must hold one", line)
	}
	d := json.NewDecoder(bytes.NewReader(line))
	d.DisallowUnknownFields()
	switch err := d.Decode(v); {
	case errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the JSON object does not end on this line; each line must hold a whole one")
	case err != nil:
		return blame[T](line, err)
	case d.InputOffset() < int64(len(line)):
		return errors.New("more follows the JSON object; each line must hold one, and end in LF or CRLF")
	}
	return nil
}

// blame returns the error of the first field whose value cannot be decoded, with its name,
// or else err. Package json does not say which field an Unmarshaler failed on.
func blame[T any](line []byte, err error) error {
	var fields map[string]json.RawMessage
	if json.Unmarshal(line, &fields) != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		alone, _ := marshal(map[string]json.RawMessage{name: fields[name]}) // the value has been parsed
		cause := json.Unmarshal(alone, new(T))
		if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](cause); ok {
			cause = fmt.Errorf("%.40s is not of the type %v", fields[name], mismatch.Type.Kind())
		}
		if cause != nil {
			return fmt.Errorf("field %q: %w", name, cause)
		}
	}
	return err
}
