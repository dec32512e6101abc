package replica

import (
	"context"
	"errors"
	"io"
	"log/slog"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/datadir"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/repair"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/stored"
)

// Snapshot is a broker's whole state at one entry: files of messages, and an ordered map of
// keys. Taking one copies nothing. Until Close, the broker cannot delete those files.
type Snapshot struct {
	Sequence uint64 // of its last entry
	Files    []File

	// Copy names the directory that it was taken from. Under one Copy, the bytes of a file
	// never change, though a later snapshot may have more of them.
	Copy string

	snapshot *core.Snapshot
}

// File is a file of a snapshot.
type File struct {
	Name string
	Size int64
}

// TakeSnapshot returns a snapshot that holds everything so far.
func TakeSnapshot(ctx context.Context, b *millrace.Broker) (*Snapshot, error) {
	taken, err := coreOf(b).Snapshot(ctx)
	if err != nil {
		return nil, err
	}
	root, _, rootErr := stored.ReadRoot(taken)
	name, _, nameErr := taken.Get(core.CopyKey)
	segments, _, err := log.Files(taken)
	if err = errors.Join(err, rootErr, nameErr); err != nil {
		return nil, errors.Join(core.Classify(err), taken.Close())
	}
	s := &Snapshot{Sequence: root.Sequence, Copy: string(name), snapshot: taken}
	for _, segment := range segments {
		s.Files = append(s.Files, File{segment.FileName(), segment.Bytes})
	}
	return s, nil
}

// Read gives use the contents of one of the Files.
func (s *Snapshot) Read(f File, use func(*io.SectionReader) error) error {
	file, err := s.snapshot.Open(f.Name)
	if err != nil {
		return err
	}
	return errors.Join(use(io.NewSectionReader(file, 0, f.Size)), file.Close())
}

// Keys visits the snapshot's keys in order, and stops at the first error.
func (s *Snapshot) Keys(visit func(key string, value []byte) error) error {
	return core.Classify(keys.Key{}.Each(s.snapshot, visit))
}

// Close lets the broker delete files again.
func (s *Snapshot) Close() error { return s.snapshot.Close() }

// Target is a directory that takes the files and keys of a snapshot, from one goroutine.
type Target struct{ copy *repair.Copy }

// WriteFile stores a file. It refuses a name that no snapshot has.
func (t Target) WriteFile(name string, contents io.Reader) error {
	return t.copy.WriteFile(name, contents)
}

// Set stores a key, and takes ownership of the value. It is slow unless the keys come in order.
func (t Target) Set(key string, value []byte) error { return t.copy.Set([]byte(key), value) }

// Install makes a broker in dir out of a snapshot, which load supplies, and of the entries that
// replay then applies, unless it is nil. The rules for dir are those of Broker.Backup: it must
// be new or empty, and nothing opens it until it is whole and durable.
func Install(dir string, load func(Target) error, replay func(Follower) error) error {
	return core.Classify(datadir.Fill(dir, "", func(t datadir.Target) error {
		err := repair.Load(t, func(c *repair.Copy) error { return load(Target{c}) })
		if err != nil || replay == nil {
			return err
		}
		f, err := follow(core.Config{Dir: dir, Claimed: true, Options: spec.Options{Logger: slog.New(slog.DiscardHandler)}})
		if err != nil {
			return err
		}
		return errors.Join(replay(f), f.Close())
	}))
}
