package op

import (
	"bytes"
	"encoding/binary"
	"errors"
	"testing"

	"github.com/millrace/millrace/internal/journal"
	"github.com/millrace/millrace/internal/wire"
)

func build(sequence uint64, records []byte, ops []Op) (payload []byte) {
	var b Builder
	b.Reset(sequence)
	for _, o := range ops {
		b.Add(o.Code, o.N[:operands[o.Code].numbers]...)
		for _, s := range o.S[:operands[o.Code].strings] {
			b.Bytes(s)
		}
	}
	return b.Finish(append(make([]byte, Prefix), records...))[journal.HeaderSize:]
}

func parse(payload []byte, format int) (e Entry, ops []Op, err error) {
	if e, err = Parse(payload, format); err == nil {
		err = e.Each(new(Op), func(o *Op) bool {
			ops = append(ops, *o)
			return true
		})
	}
	return e, ops, err
}

// FuzzParse requires that whatever parses, in either format, means the same once it is built again.
func FuzzParse(f *testing.F) {
	for code := Publish; code < codes; code++ {
		payload := build(300, []byte("records"), []Op{{code, [4]int64{1, -2, 1 << 40, 4}, [2][]byte{[]byte("key"), nil}}})
		if _, ops, err := parse(payload, Format); len(ops) != 1 || err != nil {
			f.Fatalf("operation %d parses as %v, %v", code, ops, err)
		}
		f.Add(payload, false)
		f.Add(payload[:len(payload)-1], code%2 == 0)
	}
	f.Fuzz(func(t *testing.T, payload []byte, older bool) {
		format := Format
		if older {
			format = 1
		}
		e, ops, err := parse(payload, format)
		if errors.Is(err, wire.ErrMalformed) {
			return
		}
		again, opsAgain, errAgain := parse(build(e.Sequence, e.Records, ops), Format)
		if err != nil || errAgain != nil || again.Sequence != e.Sequence || !bytes.Equal(again.Records, e.Records) || len(opsAgain) != len(ops) {
			t.Fatalf("%+v, %v became %+v, %v", e, err, again, errAgain)
		}
		for i, o := range opsAgain {
			if o.Code != ops[i].Code || o.N != ops[i].N || !bytes.Equal(o.S[0], ops[i].S[0]) || !bytes.Equal(o.S[1], ops[i].S[1]) {
				t.Fatalf("%+v became %+v", ops[i], o)
			}
		}
	})
}

func TestNumbersAreOrdinaryVarints(t *testing.T) {
	for shift := range 64 {
		for _, n := range []uint64{1<<shift - 1, 1 << shift, 0xA5C3_96F0_5A3C_690F >> shift} {
			buffer := make([]byte, binary.MaxVarintLen64)
			if got, want := buffer[:putUvarint(buffer, 0, n)], binary.AppendUvarint(nil, n); !bytes.Equal(got, want) {
				t.Errorf("%d is % x, want % x", n, got, want)
			}
		}
	}
}
