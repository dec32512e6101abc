// Package journal is the write-ahead record that every change goes through.
//
// The journal is one stream of entries, addressed by byte position. An entry is
// first copied into the staging file, a memory-mapped ring that outlives the
// process, so appending makes no system call. From there the stream goes in
// large writes to one of two files. Each checkpoint cuts the stream and moves
// it to the other file, where it overwrites what an older checkpoint covered.
package journal

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"path/filepath"

	"github.com/millrace/millrace/internal/wire"
)

// ErrCorrupt reports damage to entries that had been flushed.
var ErrCorrupt = errors.New("journal is damaged")

// An entry is a header and a payload:
//
//	+---------------------------+-------------+---------+
//	| kind 2 bits | length 30   | crc32c u32  | payload |
//	+---------------------------+-------------+---------+
//
// The checksum is seeded with the epoch and the entry's position. Leftovers in
// a reused file or in the ring therefore never pass for new entries.
//
// A flush or a cut ends with a seal: an entry that fills the rest of its
// sector, so that no later write can tear what was confirmed. Its checksum
// covers the header alone, and its last bytes are a witness.
const (
	// HeaderSize is the room that callers of Append leave before the payload.
	HeaderSize = 8

	// MaxEntryBytes bounds an entry's payload.
	MaxEntryBytes = 1<<30 - 1

	kindData = 0 << 30
	kindSeal = 1 << 30
	kindCut  = 2 << 30 // a seal after which the stream goes on in the other file

	sectorSize = 4096
	minRing    = 2 * sectorSize // a seal can be a little longer than a sector
)

// A witness says how far the stream had been flushed when it was written. It is
// how recovery tells damage from a torn write.
//
//	+--------------+-----------+
//	| flushed u64  | check u64 |
//	+--------------+-----------+
const witnessSize = 16

// The staging file is one sector of these fields, then the ring.
const (
	stagedEpoch   = 0
	stagedHead    = 8  // the end of the stream
	stagedWitness = 64 // for the latest flush
	stagedBitmaps = 128
)

// Mark is a place in the journal from which to replay.
type Mark struct {
	Epoch    uint64 // drawn at random by each Open
	Position int64
	File     uint8 // which file begins at Position
	Ring     int64 // the size of the staging ring
}

// Layout describes how a Mark is stored.
func (m *Mark) Layout(c *wire.Codec) {
	wire.Int(c, &m.Epoch)
	wire.Int(c, &m.Position)
	wire.Int(c, &m.File)
	wire.Int(c, &m.Ring)
}

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func mix(epoch uint64, position int64) uint64 {
	x := (epoch ^ uint64(position)) * 0x9E3779B97F4A7C15
	return (x ^ x>>32) * 0xD6E8FEB86659FD93
}

func checksum(epoch uint64, position int64, word uint32, payload []byte) uint32 {
	return crc32.Update(uint32(mix(epoch, position)>>32)^word, castagnoli, payload)
}

func putHeader(dst []byte, epoch uint64, position int64, word uint32, payload []byte) {
	binary.LittleEndian.PutUint64(dst, uint64(word)|uint64(checksum(epoch, position, word, payload))<<32)
}

// sealSize is the size of a seal that begins at a position.
func sealSize(at int64) int64 { return (at+HeaderSize+witnessSize+sectorSize-1)&^(sectorSize-1) - at }

func putWitness(dst []byte, epoch uint64, flushed int64) {
	binary.LittleEndian.PutUint64(dst, uint64(flushed))
	binary.LittleEndian.PutUint64(dst[8:], mix(^epoch, flushed))
}

// readWitness returns zero for bytes that are no witness of this epoch.
func readWitness(src []byte, epoch uint64) int64 {
	if flushed := int64(binary.LittleEndian.Uint64(src)); binary.LittleEndian.Uint64(src[8:]) == mix(^epoch, flushed) {
		return flushed
	}
	return 0
}

func fileName(dir string, file uint8) string {
	return filepath.Join(dir, [...]string{"journal.0", "journal.1"}[file&1])
}

func stagingName(dir string) string { return filepath.Join(dir, "staging") }
