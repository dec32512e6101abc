package stream

import (
	"encoding/json"
	"fmt"
	"strconv"
)

// Codec turns values into the bytes of a message or a table, and back.
type Codec[T any] struct {
	Append func(dst []byte, v T) ([]byte, error) // appends v to dst, as append does
	Decode func(data []byte) (T, error)          // may keep data
}

func (c Codec[T]) complete() bool { return c.Append != nil && c.Decode != nil }

// JSON encodes values with [encoding/json].
func JSON[T any]() Codec[T] {
	return Codec[T]{
		Append: func(dst []byte, v T) ([]byte, error) {
			data, err := json.Marshal(v)
			return append(dst, data...), err
		},
		Decode: func(data []byte) (v T, err error) {
			err = json.Unmarshal(data, &v)
			return v, err
		},
	}
}

// Bytes leaves a body as it is.
func Bytes() Codec[[]byte] {
	return Codec[[]byte]{
		Append: func(dst, v []byte) ([]byte, error) { return append(dst, v...), nil },
		Decode: func(data []byte) ([]byte, error) { return data, nil },
	}
}

// String takes a body as text.
func String() Codec[string] {
	return Codec[string]{
		Append: func(dst []byte, v string) ([]byte, error) { return append(dst, v...), nil },
		Decode: func(data []byte) (string, error) { return string(data), nil },
	}
}

// Int64 writes numbers in decimal.
func Int64() Codec[int64] {
	return Codec[int64]{
		Append: func(dst []byte, v int64) ([]byte, error) { return strconv.AppendInt(dst, v, 10), nil },
		Decode: func(data []byte) (int64, error) { return strconv.ParseInt(string(data), 10, 64) },
	}
}

// decodeState decodes a value that the job, or its program, has stored.
func decodeState[T any](codec Codec[T], key string, data []byte) (T, error) {
	v, err := codec.Decode(data)
	if err != nil {
		return v, fmt.Errorf("what is stored for key %.300q is not a %T: %w", key, v, err)
	}
	return v, nil
}
