package log

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"math"
	"path/filepath"
	"slices"

	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/store"
	"github.com/millrace/millrace/internal/vfs"
	"github.com/millrace/millrace/internal/wire"
	"github.com/millrace/millrace/segment"
)

// Orphans are the blocks of all logs, found by their own headers when the index
// cannot be trusted. Two of them may cover the same offset, as when a crash left
// a segment beside its replacement.
type Orphans struct {
	fs    vfs.FS
	store store.Reader
	runs  map[uint64][]run // by log, in order of first offset
}

// run is the blocks of one file, or one block that is inline.
type run struct {
	first, end int64
	key        string // of an inline block
	file       string
	genuine    []bool // for each intact block of the file
}

// FindOrphans reads every segment file in dir, and every inline block of kv. It
// calls read with the size of each file, and stops if that fails.
func FindOrphans(fsys vfs.FS, dir string, kv store.Reader, read func(bytes int64) error) (*Orphans, error) {
	s := &Orphans{fs: fsys, store: kv, runs: map[uint64][]run{}}
	named := map[uint64]segment.Block{} // what the store says of where each segment begins
	files, err := fsys.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	err = errors.Join(err, keys.New(keys.Segment).Each(kv, func(key string, value []byte) error {
		if seg := new(Segment); wire.Decode(value, seg.layout) == nil {
			named[keys.UintAt(key, 9)] = segment.Block{Log: keys.UintAt(key, 1), End: seg.First}
		}
		return nil
	}), keys.New(keys.Block).Each(kv, func(key string, value []byte) error {
		if b, ok := inlineBlock(value); ok {
			s.runs[b.Log] = append(s.runs[b.Log], run{first: b.First, end: b.End, key: key})
		}
		return nil
	}))
	var damaged []fileScan
	for _, info := range files {
		id, ours := fileID(info.Name)
		if !ours || err != nil {
			continue
		}
		var f fileScan
		f, err = s.search(filepath.Join(dir, info.Name), named[id])
		err = errors.Join(err, read(info.Size))
		if f.damaged() {
			damaged = append(damaged, f)
		} else {
			s.add(f)
		}
	}
	for _, f := range damaged {
		s.add(f)
	}
	for _, runs := range s.runs {
		slices.SortStableFunc(runs, func(a, b run) int { return cmp.Compare(a.first, b.first) })
	}
	return s, err
}

func inlineBlock(value []byte) (segment.Block, bool) {
	var p blockRef
	if wire.Decode(value, p.layout) != nil {
		return segment.Block{}, false
	}
	b, err := segment.DecodeBlock(p.inline, new([]byte))
	return b, err == nil
}

// eachIn visits the intact blocks of a file, and says of each whether damage comes
// straight before it.
func (s *Orphans) eachIn(name string, visit func(b segment.Block, afterDamage bool) error) (err error) {
	f, err := s.fs.Open(name, vfs.Read)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, f.Close()) }()
	size, err := f.Size()
	if err != nil {
		return err
	}
	afterDamage := false
	for b, err := range segment.Blocks(f, size) {
		if errors.Is(err, segment.ErrCorrupt) || store.Unreadable(err) {
			afterDamage = true
			continue
		}
		if err != nil {
			return err
		}
		if err := visit(b, afterDamage); err != nil {
			return err
		}
		afterDamage = false
	}
	return nil
}

type foundBlock struct {
	segment.Block
	afterDamage bool
}

// fileScan is the intact blocks of one file, without their records.
type fileScan struct {
	file  string
	start segment.Block // stands for the block before the first
	seen  []foundBlock

	begins int64 // a run that begins after this offset comes after the file
}

func (s *Orphans) search(name string, start segment.Block) (f fileScan, err error) {
	err = s.eachIn(name, func(b segment.Block, afterDamage bool) error {
		b.Records = nil
		f.seen = append(f.seen, foundBlock{b, afterDamage})
		return nil
	})
	if n := len(f.seen); n > 0 && !f.seen[0].afterDamage {
		start = segment.Block{Log: f.seen[0].Log, End: f.seen[0].First}
	} else if n > 0 && start.Log == 0 {
		// The last block is the least likely to lie inside the first.
		start = segment.Block{Log: f.seen[n-1].Log}
		f.begins = f.seen[n-1].First
	}
	f.file, f.start, f.begins = name, start, max(f.begins, start.End)
	return f, err
}

func (f fileScan) damaged() bool {
	return slices.ContainsFunc(f.seen, func(b foundBlock) bool { return b.afterDamage })
}

// add makes a run of the file's genuine blocks. They end where a run that has been
// added begins, so whole files go first.
func (s *Orphans) add(f fileScan) {
	log, limit := f.start.Log, int64(math.MaxInt64)
	for _, other := range s.runs[log] {
		if other.first > f.begins {
			limit = min(limit, other.first)
		}
	}
	r := run{file: f.file, genuine: genuine(f.seen, f.start, limit)}
	if first := slices.Index(r.genuine, true); first >= 0 {
		for i, b := range f.seen {
			if r.genuine[i] {
				r.end = b.End
			}
		}
		r.first = f.seen[first].First
		s.runs[log] = append(s.runs[log], r)
	}
}

// genuine tells a file's own blocks from those in the bodies of its messages, which
// a search after damage may come upon. Its own are of one log, rise in offset and
// time, and leave room for the block that was damaged.
func genuine(seen []foundBlock, previous segment.Block, next int64) []bool {
	is := make([]bool, len(seen))
	sure := slices.IndexFunc(seen, func(b foundBlock) bool { return b.afterDamage })
	for i, b := range slices.Backward(seen) {
		is[i] = sure < 0 || i < sure || b.Log == previous.Log && b.End <= next
		if is[i] {
			next = b.First
		}
	}
	var room int64
	for i, b := range seen {
		if b.afterDamage {
			room = 1
		}
		is[i] = is[i] && b.First >= previous.End+room && b.Latest >= previous.Latest
		if is[i] {
			previous, room = b.Block, 0
		}
	}
	return is
}

// Logs lists the logs that have blocks.
func (s *Orphans) Logs() []uint64 { return slices.Sorted(maps.Keys(s.runs)) }

// End is the offset after a log's last block.
func (s *Orphans) End(log uint64) (end int64) {
	for _, r := range s.runs[log] {
		end = max(end, r.end)
	}
	return end
}

// Blocks visits what there is of a log before limit, in order, each offset once.
// Each block is valid during its call alone.
func (s *Orphans) Blocks(log uint64, limit int64, visit func(segment.Block) error) error {
	var covered int64
	consider := func(b segment.Block) error {
		b = clip(b, covered, limit)
		if b.First >= b.End {
			return nil
		}
		covered = b.End
		return visit(b)
	}
	for _, r := range s.runs[log] {
		if err := s.each(r, consider); err != nil {
			return err
		}
	}
	return nil
}

func (s *Orphans) each(r run, visit func(segment.Block) error) error {
	if r.file == "" {
		value, _, err := s.store.Get(r.key)
		if b, ok := inlineBlock(value); ok {
			return visit(b)
		}
		return err
	}
	i := -1
	return s.eachIn(r.file, func(b segment.Block, _ bool) error {
		i++
		if i >= len(r.genuine) || !r.genuine[i] {
			return nil
		}
		return visit(b)
	})
}

// clip returns the part of b that lies in [from, to).
func clip(b segment.Block, from, to int64) segment.Block {
	if from <= b.First && b.End <= to {
		return b
	}
	part := segment.Block{Log: b.Log, First: max(b.First, from), End: min(b.End, to), Latest: b.Latest}
	at := part.First
	for offset, r := range b.All() {
		if offset < part.First || offset >= part.End {
			continue
		}
		if offset > at {
			part.Records = segment.AppendGap(part.Records, offset-at)
		}
		at, part.Records = offset+1, append(part.Records, r...)
	}
	if at < part.End {
		part.Records = segment.AppendGap(part.Records, part.End-at)
	}
	return part
}
