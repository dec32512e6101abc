package jsonl

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf16"
	"unicode/utf8"
)

// NewEncoder returns an encoder that writes a line for each value, such as a Message or a
// struct that embeds one, and leaves <, > and & as they are.
func NewEncoder(w io.Writer) *json.Encoder {
	e := json.NewEncoder(w)
	e.SetEscapeHTML(false)
	return e
}

// marshal returns v's line.
func marshal[T any](v T) ([]byte, error) {
	var b bytes.Buffer
	err := NewEncoder(&b).Encode(v)
	return b.Bytes(), err
}

// Text is any bytes. It is a JSON string if they are UTF-8, and {"base64":"..."} if not.
type Text string

type binary struct {
	Base64 *[]byte `json:"base64"`
}

// MarshalJSON implements json.Marshaler.
func (t Text) MarshalJSON() ([]byte, error) {
	if utf8.ValidString(string(t)) {
		return marshal(string(t))
	}
	return marshal(binary{new([]byte(t))})
}

// UnmarshalJSON implements json.Unmarshaler. A number or a boolean is taken as it is spelled.
func (t *Text) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '"', 'n':
		return cmp.Or(checkSurrogates(data), json.Unmarshal(data, (*string)(t)))
	case '{', '[':
		var b binary
		if err := Unmarshal(data, &b); err != nil || b.Base64 == nil {
			return fmt.Errorf(`%.40s is neither a string nor {"base64":"..."} with valid base64`, data)
		}
		data = *b.Base64
	}
	*t = Text(data)
	return nil
}

// checkSurrogates refuses valid JSON that escapes half of a UTF-16 surrogate pair. Package
// json would put U+FFFD in its place, and so make different strings equal.
func checkSurrogates(data []byte) error {
	const width = len(`\u0000`)
	unit := func(s []byte) rune {
		if !bytes.HasPrefix(s, []byte(`\u`)) {
			return 0
		}
		n, _ := strconv.ParseUint(string(s[2:width]), 16, 16) // valid JSON has four digits here
		return rune(n)
	}
	for {
		i := bytes.IndexByte(data, '\\')
		if i < 0 {
			return nil
		}
		switch first := unit(data[i:]); {
		case !utf16.IsSurrogate(first):
			data = data[i+2:]
		case utf16.DecodeRune(first, unit(data[i+width:])) == utf8.RuneError:
			return fmt.Errorf(`%s is half of a surrogate pair, and no character; write bytes as {"base64":"..."}`, data[i:i+width])
		default:
			data = data[i+2*width:]
		}
	}
}

// Body is Text that also reads a JSON object or array, as the bytes that spell it. An object
// whose only field is "base64" still stands for the bytes that it encodes.
type Body string

// MarshalJSON implements json.Marshaler.
func (b Body) MarshalJSON() ([]byte, error) { return Text(b).MarshalJSON() }

// UnmarshalJSON implements json.Unmarshaler.
func (b *Body) UnmarshalJSON(data []byte) error {
	var fields map[string]json.RawMessage
	if data[0] == '[' || data[0] == '{' && json.Unmarshal(data, &fields) == nil && (len(fields) != 1 || fields["base64"] == nil) {
		*b = Body(data)
		return nil
	}
	return (*Text)(b).UnmarshalJSON(data)
}

// Priority is a whole number from 0 to 255, which may be spelled as 3.0.
type Priority uint8

// UnmarshalJSON implements json.Unmarshaler.
func (p *Priority) UnmarshalJSON(data []byte) error {
	var n float64
	if json.Unmarshal(data, &n) != nil || n < 0 || n > math.MaxUint8 || n != math.Trunc(n) {
		return fmt.Errorf("%.40s is not a whole number from 0 to 255", data)
	}
	*p = Priority(n)
	return nil
}

// Headers is a JSON object of Text, or a list of pairs if a name is not UTF-8.
type Headers map[string]string

// MarshalJSON implements json.Marshaler.
func (h Headers) MarshalJSON() ([]byte, error) {
	object := make(map[string]Text, len(h))
	for name, value := range h {
		if !utf8.ValidString(name) {
			return marshal(h.pairs())
		}
		object[name] = Text(value)
	}
	return marshal(object)
}

func (h Headers) pairs() (pairs [][2]Text) {
	for _, name := range slices.Sorted(maps.Keys(h)) {
		pairs = append(pairs, [2]Text{Text(name), Text(h[name])})
	}
	return pairs
}

// UnmarshalJSON implements json.Unmarshaler.
func (h *Headers) UnmarshalJSON(data []byte) (err error) {
	if err := checkSurrogates(data); err != nil {
		return err
	}
	var object map[string]Text
	var pairs [][]Text
	if bytes.HasPrefix(data, []byte("[")) {
		err = json.Unmarshal(data, &pairs)
	} else {
		err = json.Unmarshal(data, &object)
	}
	if errors.As(err, new(*json.UnmarshalTypeError)) {
		return fmt.Errorf("%.40s is neither an object nor a list of [name, value]", data)
	}
	if *h = nil; err != nil || len(object)+len(pairs) == 0 {
		return err
	}
	*h = make(Headers, len(object)+len(pairs))
	for name, value := range object {
		(*h)[name] = string(value)
	}
	for _, pair := range pairs {
		if len(pair) != 2 {
			return errors.New("a header in a list must be [name, value]")
		}
		(*h)[string(pair[0])] = string(pair[1])
	}
	return nil
}

// Time is an instant, to the nanosecond. It is written in UTC.
type Time struct{ time.Time }

type farTime struct {
	Unix  *int64 `json:"unix"`
	Nanos uint32 `json:"nanos"`
}

// MarshalJSON implements json.Marshaler.
func (t Time) MarshalJSON() ([]byte, error) {
	if data, err := t.UTC().MarshalJSON(); err == nil {
		return data, nil
	}
	return marshal(farTime{new(t.Unix()), uint32(t.Nanosecond())})
}

// UnmarshalJSON implements json.Unmarshaler.
func (t *Time) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var text string
	if json.Unmarshal(data, &text) == nil {
		// RFC 3339 allows a space in place of the T, and databases write one.
		text = strings.Replace(text, " ", "T", 1)
		for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
			if parsed, err := time.Parse("2006-01-02T15:04:05"+zone, text); err == nil {
				t.Time = parsed
				return nil
			}
		}
	}
	var far farTime
	if err := Unmarshal(data, &far); err != nil || far.Unix == nil {
		return fmt.Errorf(`%.40s is not an RFC 3339 time with a zone, such as "2026-03-01T08:00:00Z"`, data)
	}
	t.Time = time.Unix(*far.Unix, int64(far.Nanos))
	return nil
}

// Duration is written as a string such as "1m30s".
type Duration time.Duration

// MarshalText implements encoding.TextMarshaler.
func (d Duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

// UnmarshalJSON implements json.Unmarshaler.
func (d *Duration) UnmarshalJSON(data []byte) error {
	text := "0"
	err := json.Unmarshal(data, &text)
	parsed, invalid := time.ParseDuration(text)
	if err != nil || invalid != nil {
		return fmt.Errorf(`%.40s is an invalid duration; write one such as "1m30s"`, data)
	}
	*d = Duration(parsed)
	return nil
}
