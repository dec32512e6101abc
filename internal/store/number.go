package store

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/millrace/millrace/internal/vfs"
)

// Pebble takes damage in its MANIFEST for a torn tail: it opens an older state
// without complaint and deletes the tables that came later. So each Write is
// numbered, both inside its batch and, once that is durable, in a file of ours.
// Pebble may be ahead of the file, after a crash, but never behind it.
//
// A lost MANIFEST tail that holds only compactions leaves the numbers equal.
// That is safe: the older state has the same contents, and Pebble refuses to
// open it if one of its tables has gone.
//
// The file has two slots, a page each. Number n overwrites slot n%2, so a torn
// write spares the number before it.
//
//	+-------------------+---------------------------+----------------+
//	| number (8, LE)    | CRC-32C of it (4, LE)     | zeros to 4096  |
//	+-------------------+---------------------------+----------------+
const (
	numberKey    = keyLimit + "n"
	numberSuffix = ".seq"
	slotBytes    = 4096
	numberBytes  = 12
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func encodeNumber(number uint64) []byte {
	b := binary.LittleEndian.AppendUint64(make([]byte, 0, numberBytes), number)
	return binary.LittleEndian.AppendUint32(b, crc32.Checksum(b, castagnoli))
}

func decodeNumber(b []byte) (number uint64, ok bool) {
	if len(b) < numberBytes || binary.LittleEndian.Uint32(b[8:]) != crc32.Checksum(b[:8], castagnoli) {
		return 0, false
	}
	return binary.LittleEndian.Uint64(b), true
}

// createNumberFile durably makes a file that records a number.
func createNumberFile(fsys vfs.FS, name string, number uint64) error {
	slots := make([]byte, 2*slotBytes)
	copy(slots, encodeNumber(number))
	copy(slots[slotBytes:], encodeNumber(number))
	return vfs.WriteFile(fsys, name, slots)
}

// readNumberFile returns the highest number that is intact.
func readNumberFile(fsys vfs.FS, name string) (uint64, error) {
	slots, err := vfs.ReadFile(fsys, name)
	if err != nil {
		return 0, err
	}
	if len(slots) != 2*slotBytes {
		return 0, fmt.Errorf("%w: %s has %d bytes, not %d", ErrCorrupt, name, len(slots), 2*slotBytes)
	}
	even, evenOK := decodeNumber(slots)
	odd, oddOK := decodeNumber(slots[slotBytes:])
	if !evenOK && !oddOK {
		return 0, fmt.Errorf("%w: %s fails its checksums", ErrCorrupt, name)
	}
	return max(even, odd), nil
}

// recordNumber durably overwrites number's slot.
func recordNumber(file vfs.File, number uint64) error {
	if _, err := file.WriteAt(encodeNumber(number), int64(number%2)*slotBytes); err != nil {
		return err
	}
	return file.Sync()
}

// storedNumber returns the number of the last Write that r holds.
func storedNumber(r *reader) (uint64, error) {
	value, found, err := r.get(numberKey)
	if err != nil || !found {
		return 0, err
	}
	number, ok := decodeNumber(value)
	if !ok {
		return 0, fmt.Errorf("%w: its write number fails its checksum", ErrCorrupt)
	}
	return number, nil
}
