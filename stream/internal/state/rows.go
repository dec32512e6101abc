package state

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"

	"github.com/millrace/millrace"
)

// The rows of a job's state table. Numbers in keys take 8 bytes and sort in order;
// those in values are varints. A field is a length and that many bytes.
//
//	"s"                                 the catalog, as JSON
//	"p"                                 the serial, then the cutoff of each step in the catalog
//	"c" partition topic                 the partition's clock
//
//	Windows:
//	"k" step "d" last [first]           a pane: its sorted runs
//	"k" step "r" run index              a chunk of a run: fields, a key and a value in turn
//	"k" step "n"                        the next window to emit, and the key to go on from
//
//	Joins and Distinct:
//	"k" step "l" serial                 a chunk of the log: time, side byte, key field, value field, ...
//	"k" step "n"                        how many bytes of the oldest chunk have been spilled
//	"k" step side field time serial     a spilled value, under its key
//	"k" step "d" due serial             the keys of spilled rows to delete, as fields
//
//	Left joins and sessions:
//	"k" step "t" due serial             timers: due, serial, key field, value field, ...
//	"k" step "o" field                  a key's open session: start, end, timer, aggregate
//
// Format 1 differs only in its catalog. Its windows are panes with one window each, and its
// joins have spilled every value.
const (
	CatalogRow  = "s"
	ProgressRow = "p"
	ClockRows   = "c"
	stepRows    = "k"
	DueRows     = "d"
	runRows     = "r"
	ResumeRow   = "n"
	logRows     = "l"
	timerRows   = "t"
	SessionRows = "o"

	NumberSize     = 8
	maxRowKeyBytes = 64 << 10
)

// ErrMalformed is the error for a row that cannot be read.
var ErrMalformed = fmt.Errorf("%w: its state table holds a row that it did not write; use Reset", millrace.ErrCorrupt)

// RowKey returns a prefix followed by numbers.
func RowKey(prefix string, numbers ...int64) string {
	key := append(make([]byte, 0, 64), prefix...)
	for _, n := range numbers {
		key = binary.BigEndian.AppendUint64(key, uint64(n)^1<<63)
	}
	return string(key)
}

// StepPrefix returns what the keys of a step's rows begin with.
func StepPrefix(id int64) string { return stepRows + string(AppendNumbers(nil, id)) }

// KeyedRow returns a prefix and a value's key as a field, with room left for two numbers.
// A key that is too long for that is replaced by its hash, after a length that no key has.
func KeyedRow(prefix, key string) string {
	row := appendField([]byte(prefix), key)
	if len(row)+2*NumberSize > maxRowKeyBytes {
		sum := sha256.Sum256([]byte(key))
		row = append(binary.AppendUvarint(row[:len(prefix)], maxRowKeyBytes), sum[:]...)
	}
	return string(row)
}

// NumberAfter reads the number that follows a prefix of a key.
func NumberAfter(prefix, key string) (int64, error) {
	if len(key) < len(prefix)+NumberSize {
		return 0, ErrMalformed
	}
	return int64(binary.BigEndian.Uint64([]byte(key[len(prefix):][:NumberSize])) ^ 1<<63), nil
}

// AppendNumbers appends varints.
func AppendNumbers(dst []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		dst = binary.AppendVarint(dst, n)
	}
	return dst
}

// CutNumber splits a varint from what follows it.
func CutNumber(data []byte) (n int64, rest []byte, err error) {
	n, size := binary.Varint(data)
	if size <= 0 {
		return 0, nil, ErrMalformed
	}
	return n, data[size:], nil
}

// ParseNumbers reads a row that is all varints.
func ParseNumbers(data []byte) (numbers []int64, err error) {
	p := Parser{Data: data}
	for len(p.Data) > 0 {
		numbers = append(numbers, p.Number())
	}
	return numbers, p.Err
}

func appendField[T string | []byte](dst []byte, field T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(field))), field...)
}

func cutField(data []byte) (field, rest []byte, err error) {
	n, size := binary.Uvarint(data)
	if size <= 0 || n > uint64(len(data)-size) {
		return nil, nil, ErrMalformed
	}
	end := size + int(n)
	return data[size:end:end], data[end:], nil
}

// Parser reads the parts of a row in turn. After an error it has no data left.
type Parser struct {
	Data []byte
	Err  error
}

// Number reads a varint.
func (p *Parser) Number() (n int64) {
	n, p.Data, p.Err = CutNumber(p.Data)
	return n
}

// Field reads a field, which shares memory with the row.
func (p *Parser) Field() (field []byte) {
	field, p.Data, p.Err = cutField(p.Data)
	return field
}

func (p *Parser) byte() (b byte) {
	if len(p.Data) == 0 {
		p.Err = ErrMalformed
	} else {
		b, p.Data = p.Data[0], p.Data[1:]
	}
	return b
}

// RowCursor reads ahead through the rows of one kind of a step, so that a batch can take them one
// at a time without a scan for each. The batch must add no such row while it is in use.
type RowCursor struct {
	rows  []millrace.Row
	from  string // where the next scan starts; empty before the first
	ended bool
}

// Peek returns the next row, or nil. The first is the first whose number is at least start.
func (c *RowCursor) Peek(s *Scope, kind string, start int64) (*millrace.Row, error) {
	const rowsAhead, bytesAhead = 128, 256 << 10
	if len(c.rows) == 0 && !c.ended && start != Forever {
		b, prefix := s.Batch, s.Prefix+kind
		if c.from == "" {
			c.from = RowKey(prefix, start)
		}
		bytes := 0
		c.ended = true
		for row, err := range b.Tx.Scan(b.Table, millrace.Range{Prefix: prefix, From: c.from}) {
			if err != nil {
				return nil, err
			} else if len(c.rows) == rowsAhead || bytes > bytesAhead {
				c.from, c.ended = row.Key, false
				break
			}
			c.rows, bytes = append(c.rows, row), bytes+len(row.Value)
		}
	}
	if len(c.rows) == 0 {
		return nil, nil
	}
	return &c.rows[0], nil
}

// Pop moves past the row that Peek returned.
func (c *RowCursor) Pop() { c.rows = c.rows[1:] }
