package files

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"path/filepath"
	"regexp"
	"sync"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/connect"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/vfs"
)

// SinkConfig configures a Sink. A file is published as soon as it reaches any limit.
type SinkConfig struct {
	Prefix string // of each file's name: up to 100 letters, digits, "_", "-" and "."; default "messages"
	Format Format
	Gzip   bool        // compress each batch, and end the names in ".jsonl.gz"
	Perm   fs.FileMode // added to 0o600 on published files

	MaxCount int           // lines; default no limit
	MaxBytes int64         // before compression, and passed only by a file of one line; default 64 MiB
	MaxAge   time.Duration // since its first line; default 1 minute
	MaxIdle  time.Duration // since its last line; default no limit

	Logger *slog.Logger // told when a file that is due cannot be published; default slog.Default()
}

// Sink writes messages to files named like "messages-20260301T080000.000000000Z.jsonl",
// whose names sort in the order of writing. A file gets its name by an atomic rename,
// once it is complete, and never changes afterwards.
//
// It is at least once. Send returns when the lines would survive power loss, and the next
// OpenSink publishes a file that a crash left unfinished. A crash between Send and the
// ack repeats that batch. A published file never holds part of a line.
type Sink struct {
	cfg  SinkConfig
	lock io.Closer

	mu     sync.Mutex
	folder spool
	wrote  time.Time   // when the unfinished file got its last line
	began  time.Time   // and its first
	timer  *time.Timer // for MaxAge and MaxIdle
	closed bool
}

var validPrefix = regexp.MustCompile(`^[\pL\pN_][\pL\pN_.-]*$`)

// OpenSink opens a sink on dir, creating it if need be. It is [millrace.ErrLocked] while
// another sink with the same Prefix is open there.
func OpenSink(dir string, cfg SinkConfig) (*Sink, error) {
	cfg.Prefix, cfg.Logger = cmp.Or(cfg.Prefix, "messages"), cmp.Or(cfg.Logger, slog.Default())
	cfg.MaxBytes, cfg.MaxAge = cmp.Or(cfg.MaxBytes, 64<<20), cmp.Or(cfg.MaxAge, time.Minute)
	switch {
	case dir == "":
		return nil, invalid("the sink's folder has no name")
	case len(cfg.Prefix) > 100 || !validPrefix.MatchString(cfg.Prefix):
		return nil, invalid(fmt.Sprintf(`the Prefix %q must be up to 100 bytes of letters, digits, "_", "-" and ".", and begin with neither of the last two`, cfg.Prefix))
	case cfg.Format > Bodies || cfg.MaxCount < 0 || cfg.MaxBytes < 0 || min(cfg.MaxAge, cfg.MaxIdle) < 0:
		return nil, invalid("the sink has an unknown Format, or a negative limit")
	}
	disk := host.At(dir).FS
	if err := makeDir(disk, dir); err != nil {
		return nil, err
	}
	lock, err := lockFile(disk, filepath.Join(dir, "."+cfg.Prefix+".sink.lock"))
	if err != nil {
		return nil, err
	}
	s := &Sink{cfg: cfg, lock: lock, folder: spool{disk: disk, dir: dir, prefix: cfg.Prefix, perm: cfg.Perm, gzip: cfg.Gzip}}
	if err := s.folder.recover(); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return s, nil
}

// makeDir makes dir and its parents so that they survive power loss.
func makeDir(disk vfs.FS, dir string) error {
	parent := filepath.Dir(filepath.Clean(dir))
	if _, err := disk.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
		return err
	}
	if err := makeDir(disk, parent); err != nil {
		return err
	}
	if err := disk.MkdirAll(dir); err != nil {
		return err
	}
	return disk.SyncDir(parent)
}

func lockFile(disk vfs.FS, name string) (io.Closer, error) {
	lock, err := disk.Lock(name)
	if errors.Is(err, vfs.ErrLocked) {
		err = fmt.Errorf("%w: another connector holds %s", millrace.ErrLocked, name)
	}
	return lock, err
}

// Send implements [connect.Sink]. In the format Bodies, a body that is not JSON is refused
// for good.
func (s *Sink) Send(_ context.Context, msgs []millrace.Message) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return connect.Fatal(fmt.Errorf("%w: the file sink", millrace.ErrClosed))
	}
	defer s.schedule()
	outcomes := make(connect.Errors, len(msgs))
	confirmed, err := s.write(msgs, outcomes)
	for i := confirmed; i < len(msgs); i++ {
		outcomes[i] = err
	}
	if cmp.Or(outcomes...) != nil {
		return outcomes
	}
	return nil
}

// write returns how many of msgs are durable, or else refused in outcomes.
func (s *Sink) write(msgs []millrace.Message, outcomes connect.Errors) (confirmed int, err error) {
	if err := s.folder.recover(); err != nil {
		return 0, err
	}
	var lines, line []byte
	var count int
	flush := func(upTo int) error {
		if count > 0 {
			if s.wrote = time.Now(); s.folder.size == 0 {
				s.began = s.wrote
			}
			if err := s.folder.append(lines, count); err != nil {
				return err
			}
		}
		lines, count, confirmed = lines[:0], 0, upTo
		return nil
	}
	for i, m := range msgs {
		if line, err = s.cfg.Format.append(line[:0], m); err != nil {
			outcomes[i] = millrace.Permanent(err)
			continue
		}
		if s.exceeds(count+1, len(lines)+len(line)) {
			if err = flush(i); err == nil {
				err = s.folder.publish()
			}
			if err != nil {
				return confirmed, err
			}
		}
		lines, count = append(lines, line...), count+1
	}
	if err = flush(len(msgs)); err == nil && s.exceeds(1, 1) {
		err = s.folder.publish() // if this fails, the timer tries again
	}
	return confirmed, err
}

// exceeds reports whether that much more would take the unfinished file past a limit.
func (s *Sink) exceeds(count, bytes int) bool {
	return s.cfg.MaxCount > 0 && s.folder.count+count > s.cfg.MaxCount || s.folder.text+int64(bytes) > s.cfg.MaxBytes
}

// wait returns how long it is until the unfinished file is due.
func (s *Sink) wait() time.Duration {
	wait := s.cfg.MaxAge - time.Since(s.began)
	if s.cfg.MaxIdle > 0 {
		wait = min(wait, s.cfg.MaxIdle-time.Since(s.wrote))
	}
	return wait
}

// schedule sets the timer for the next thing to do, if there is one.
func (s *Sink) schedule() {
	if s.timer != nil {
		s.timer.Stop()
	}
	switch {
	case !s.folder.known:
		s.timer = time.AfterFunc(time.Second, s.tick)
	case s.folder.size > 0:
		s.timer = time.AfterFunc(s.wait(), s.tick)
	}
}

func (s *Sink) tick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return
	}
	err := s.folder.recover()
	if err == nil && s.wait() <= 0 {
		err = s.folder.publish()
	}
	if err != nil {
		s.cfg.Logger.Warn("millrace could not publish a file, and will try again", "folder", s.folder.dir, "error", err)
	}
	s.schedule()
}

// Close publishes the unfinished file, if there is one. Calling it twice is fine.
func (s *Sink) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil
	}
	if s.closed = true; s.timer != nil {
		s.timer.Stop()
	}
	err := s.folder.recover()
	if err == nil {
		err = s.folder.publish()
	}
	return errors.Join(err, s.lock.Close())
}
