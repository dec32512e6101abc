package jsonl_test

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"math"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/jsonl"
	"github.com/millrace/millrace/internal/kit"
)

// decode reads the next line into v.
func decode[T any](r *jsonl.Reader, v *T) error {
	line, err := r.Next()
	if err != nil {
		return err
	}
	if err := jsonl.Unmarshal(line, v); err != nil {
		return &jsonl.LineError{Line: r.Line, Err: err}
	}
	return nil
}

func wantRoundTrip(t *testing.T, want millrace.Message) {
	t.Helper()
	line := jsonl.Append(nil, want)
	kit.WantEqual(t, bytes.IndexAny(line, "\r\n"), len(line)-1)
	var read jsonl.Message
	kit.Check(decode(jsonl.NewReader(bytes.NewReader(line), 0), &read))
	got := read.Millrace()
	same := got.Time.Equal(want.Time) && got.DeliverAt.Equal(want.DeliverAt) &&
		bytes.Equal(got.Body, want.Body) && maps.Equal(got.Headers, want.Headers)
	got.Time, got.DeliverAt, got.Body, got.Headers = want.Time, want.DeliverAt, want.Body, want.Headers
	if !same || !reflect.DeepEqual(got, want) {
		t.Fatalf("%+v came back as %+v from %s", want, read.Millrace(), line)
	}
}

func TestEveryFieldHasAForm(t *testing.T) {
	kit.WantEqual(t, reflect.TypeFor[jsonl.Message]().NumField(), reflect.TypeFor[millrace.Message]().NumField())
}

func TestForm(t *testing.T) {
	for want, m := range map[string]millrace.Message{
		`{}`:                                                     {},
		`{"key":"é","body":"<a> & \"b\"\n"}`:                     {Key: "é", Body: []byte("<a> & \"b\"\n")},
		`{"body":{"base64":"/wA="}}`:                             {Body: []byte{0xff, 0}},
		`{"headers":{"a":{"base64":"/w=="}}}`:                    {Headers: map[string]string{"a": "\xff"}},
		`{"headers":[["a","1"],[{"base64":"/w=="},"2"]]}`:        {Headers: map[string]string{"a": "1", "\xff": "2"}},
		`{"time":"1970-01-01T00:00:01.000000002Z","ttl":"1m0s"}`: {Time: time.Unix(1, 2), TTL: time.Minute},
		`{"deliver_at":{"unix":1099511627776,"nanos":5}}`:        {DeliverAt: time.Unix(1<<40, 5)},
	} {
		kit.WantEqual(t, string(jsonl.Append(nil, m)), want+"\n")
		wantRoundTrip(t, m)
	}
}

func TestEmbedding(t *testing.T) {
	type record struct {
		Offset int64 `json:"offset"`
		jsonl.Message
	}
	var file bytes.Buffer
	kit.Check(jsonl.NewEncoder(&file).Encode(record{7, jsonl.From(millrace.Message{Key: "<k>"})}))
	kit.WantEqual(t, file.String(), `{"offset":7,"key":"<k>"}`+"\n")
	var got record
	kit.Check(decode(jsonl.NewReader(&file, 0), &got))
	kit.WantEqual(t, got.Offset, 7)
	kit.WantEqual(t, got.Key, "<k>")
}

// readAll returns each line's body, or its error.
func readAll(file string, maxLine int) (got []string) {
	for r := jsonl.NewReader(strings.NewReader(file), maxLine); ; {
		var m jsonl.Message
		switch err := decode(r, &m); {
		case errors.Is(err, io.EOF):
			return got
		case err != nil:
			got = append(got, err.Error())
		default:
			got = append(got, string(m.Body))
		}
	}
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	file := "\uFEFF{\"body\":\"a\"}\r\n\r\n \t\n {\"body\":\"b\"} \n\uFEFF{\"body\":\"c\",\"key\":null}"
	kit.WantBodies(t, readAll(file, 0), "a", "b", "c")
}

func TestWhatOtherProgramsWrite(t *testing.T) {
	for line, want := range map[string]string{
		`{"time":"1970-01-01 01:00:05+01:00"}`:                                `{"time":"1970-01-01T00:00:05Z"}`,
		`{"time":"1970-01-01T00:00:05.25+0000"}`:                              `{"time":"1970-01-01T00:00:05.25Z"}`,
		`{"time":"1970-01-01 05:30:05+0530"}`:                                 `{"time":"1970-01-01T00:00:05Z"}`,
		`{"time":"1970-01-01 00:00:05+00"}`:                                   `{"time":"1970-01-01T00:00:05Z"}`,
		`{"time":"1970-01-01T02:00:05\u002B02"}`:                              `{"time":"1970-01-01T00:00:05Z"}`,
		`{"priority":3.0}`:                                                    `{"priority":3}`,
		`{"id":9007199254740993,"key":-1.50}`:                                 `{"key":"-1.50","id":"9007199254740993"}`,
		`{"headers":{"n":7,"ok":true}}`:                                       `{"headers":{"n":"7","ok":"true"}}`,
		`{"body":{"a": [1.0]}}`:                                               `{"body":"{\"a\": [1.0]}"}`,
		`{"body":{"base64":"YQ==","a":1}}`:                                    `{"body":"{\"base64\":\"YQ==\",\"a\":1}"}`,
		`{"body":{}}`:                                                         `{"body":"{}"}`,
		`{"body":[1]}`:                                                        `{"body":"[1]"}`,
		`{"key":"\ud83d\ude00\\ud800"}`:                                       `{"key":"😀\\ud800"}`,
		`{"time":null,"ttl":null,"priority":null,"body":null,"headers":null}`: `{}`,
		`{"partition":1,"offset":7,"key":"k","attempts":2,"deaths":[{"queue":"q"}]}`: `{"key":"k"}`,
	} {
		kit.WantEqual(t, string(jsonl.Append(nil, kit.Must(jsonl.Parse([]byte(line))))), want+"\n")
	}
}

func TestBadLinesAreNamedAndPassed(t *testing.T) {
	for line, cause := range map[string]string{
		`{"bdy":"a"}`:                          `unknown field "bdy"`,
		`{"key":{"a":1}}`:                      `field "key": {"a":1} is neither a string nor`,
		`{"id":[]}`:                            `field "id": [] is neither a string nor`,
		`{"key":"a\ud800"}`:                    `field "key": \ud800 is half`,
		`{"key":"\udc00\ud800"}`:               `field "key": \udc00 is half`,
		`{"headers":{"\ud800x":""}}`:           `field "headers": \ud800 is half`,
		`{"headers":"a"}`:                      `field "headers": "a" is neither`,
		`{"priority":3.5}`:                     `field "priority": 3.5 is not a whole number`,
		`{"ttl":90}`:                           `field "ttl": 90 is an invalid duration`,
		`{"tombstone":"yes"}`:                  `field "tombstone": "yes" is not of the type bool`,
		`{"deliver_at":"2026-03-01T08:00:00"}`: `field "deliver_at"`,
		`{"body":{"base64":"!"}}`:              "valid base64",
		`{"body":"a"`:                          "does not end",
		`{}{}`:                                 "more follows",
		`null`:                                 "not a JSON object",
		"{\"body\":\"\xe9\"}":                  "not UTF-8",
		"{\x00}\x00":                           "not UTF-8",
		`{"time":"1/2/2026"}`:                  "RFC 3339",
		`{"ttl":"soon"}`:                       "invalid duration",
		`{"priority":256}`:                     "priority",
		`{"headers":[["a"]]}`:                  "[name, value]",
		strings.Repeat("x", 101):               "the limit is 100 bytes",
		strings.Repeat("x", 200000):            "the limit is 100 bytes",
	} {
		got := readAll("\n"+line+"\n{\"body\":\"next\"}\n", 100)
		if len(got) != 2 || !strings.HasPrefix(got[0], "line 2: ") || !strings.Contains(got[0], cause) || got[1] != "next" {
			t.Errorf("%.40q gave %q, want an error for line 2 with %q, and then the next", line, got, cause)
		}
	}
}

func TestLongLineIsRefusedBeforeItsEnd(t *testing.T) {
	r := jsonl.NewReader(strings.NewReader(strings.Repeat("x", 8<<20)), 1000)
	_, err := r.Next()
	kit.WantErr(t, err, jsonl.ErrTooLong)
	kit.WantEqual(t, r.Offset < 1<<20, true)
}

func FuzzRoundTrip(f *testing.F) {
	f.Add("k", "n", "v", []byte("body"), int64(1), uint32(2), int64(3), uint8(4), true)
	f.Add("\xff", "\xfe", "\u2028\x00", []byte{0x80}, int64(-1<<50), uint32(999999999), int64(math.MinInt64), uint8(0), false)
	f.Fuzz(func(t *testing.T, key, name, value string, body []byte, sec int64, nanos uint32, ttl int64, priority uint8, tombstone bool) {
		wantRoundTrip(t, millrace.Message{
			Key: key, RoutingKey: key + "r", Body: body, Headers: map[string]string{name: value, value: key}, ID: name + "i",
			Time: time.Unix(sec, int64(nanos)), DeliverAt: time.Unix(0, ttl), TTL: time.Duration(ttl),
			Priority: priority, Tombstone: tombstone, CorrelationID: value + "c", ReplyTo: value + "t",
		})
	})
}

func FuzzReader(f *testing.F) {
	f.Add([]byte("{\"id\":1,\"body\":{\"a\":[]},\"key\":\"\\ud83d\\ude00\"}\n\uFEFF{\"key\":{\"base64\":\"/w==\"},\"headers\":[[\"a\",\"b\"]]}\r\n\n{\"time\":{\"unix\":1},\"ttl\":\"1s\"}\n["))
	f.Fuzz(func(t *testing.T, file []byte) {
		for r := jsonl.NewReader(bytes.NewReader(file), 200); ; {
			var m jsonl.Message
			err := decode(r, &m)
			if bad, ok := errors.AsType[*jsonl.LineError](err); ok {
				kit.WantEqual(t, bad.Line, int64(bytes.Count(file[:r.Offset-1], []byte("\n"))+1))
			} else if err == nil {
				wantRoundTrip(t, m.Millrace())
			} else {
				kit.WantErr(t, err, io.EOF)
				kit.WantEqual(t, r.Offset, int64(len(file)))
				return
			}
		}
	})
}
