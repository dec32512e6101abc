// Package store keeps the engine's checkpoint: an ordered map of keys to values
// that changes one durable batch at a time. It is the only importer of Pebble.
package store

import (
	"context"
	"errors"
)

// Errors that callers act on.
var (
	ErrClosed  = errors.New("store is closed")
	ErrCorrupt = errors.New("store is damaged")
)

// Reader reads an ordered map. Keys are arbitrary bytes, held in strings.
type Reader interface {
	// Get returns the value of key. The caller may keep it but not change it.
	Get(key string) (value []byte, found bool, err error)

	// Scan calls visit for each key in [from, to), in order, until it returns
	// false. Key and value are read-only and valid during that call alone, and
	// visit must not call into the Reader or change it.
	Scan(from, to string, visit func(key, value []byte) bool) error
}

// Store is safe for concurrent use. After Close, calls return ErrClosed.
type Store interface {
	Reader

	// ScanBack is Scan from the last key of the range to the first.
	ScanBack(from, to string, visit func(key, value []byte) bool) error

	// Write applies the changes that fill makes, in order, all or none. A nil
	// error means that they would survive power loss. One Write runs at a time,
	// and fill may read the Store.
	Write(fill func(Batch) error) error

	// Snapshot returns a view that later writes do not change.
	Snapshot() (Snapshot, error)

	// Image returns the store as it is, to be copied. Until that is closed, compactions may free no space.
	Image() (Image, error)
	// Compact gives back the disk space of deleted keys in [from, to).
	Compact(from, to string) error

	// Scrub returns once no file holds a key or a value that was deleted or replaced before the
	// call. No Snapshot from before the call may be open.
	Scrub(ctx context.Context) error

	// DiskBytes is the size of the store's files.
	DiskBytes() int64

	Close() error
}

// OnDisk is the Store that Open returns.
type OnDisk interface {
	Store

	// Load durably fills a new store with any number of keys, in bounded memory. It is fast if they
	// come in order. Set copies what it is given. After an error the store may hold some of them.
	Load(fill func(set func(key, value []byte) error) error) error
}

// Batch collects changes. It copies what it is given.
type Batch interface {
	Set(key string, value []byte)
	Delete(key string)
	DeleteRange(from, to string)
}

// Snapshot is a fixed view of a Store. Closing the Store closes it too.
type Snapshot interface {
	Reader
	Close() error
}
