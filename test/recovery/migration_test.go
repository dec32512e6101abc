package recovery

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	. "github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

// diskCap is the MaxDiskBytes of the full fixtures.
const diskCap = 8 << 20

// fullFixture is a broker whose queue "q" took bulky messages until it returned ErrFull.
// The first three were then received, and the second was acked.
type fullFixture struct {
	name      string
	published int
	spent     int // attempts of the two that were in flight, which Close gives back
}

var fullFixtures = []fullFixture{{"full-closed.zip", 1318, 0}, {"full-killed.zip", 1327, 1}}

// bulky returns a message of 4,000 bytes, which the queue stores as they are and a zip
// file makes very small.
func bulky(i int) millrace.Message { return millrace.Message{Body: fmt.Appendf(nil, "%-4000d", i)} }

// loadFixture returns a simulated disk that has the fixture in dir, all of it flushed.
func loadFixture(name, dir string) *faultfs.FS {
	files := os.DirFS(filepath.Join(format1, name))
	if filepath.Ext(name) == ".zip" {
		archive := Must(os.ReadFile(filepath.Join(format1, name)))
		files = Must(zip.NewReader(bytes.NewReader(archive), int64(len(archive))))
	}
	disk := faultfs.New(*seed)
	Check(fs.WalkDir(files, ".", func(file string, entry fs.DirEntry, err error) error {
		path := filepath.Join(dir, file)
		switch {
		case err != nil:
			return err
		case entry.IsDir():
			return disk.MkdirAll(path)
		}
		return vfs.WriteFile(disk, path, Must(fs.ReadFile(files, file)))
	}))
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		Check(errors.Join(disk.SyncDir(dir), disk.SyncDir(filepath.Dir(dir))))
	}
	return disk.DropUnsynced()
}

func capped() *millrace.Options {
	return &millrace.Options{Durability: millrace.Written, MaxDiskBytes: diskCap, Logger: Quiet}
}

// wantWhole drains the fixture's queue, and returns it.
func (f fullFixture) wantWhole(t *testing.T, b *millrace.Broker) *millrace.Queue {
	t.Helper()
	q := Must(b.Queue("q"))
	info := Must(q.Info())
	WantEqual(t, [3]int64{info.Published, info.Acked, info.Ready}, [3]int64{int64(f.published), 1, int64(f.published) - 1})
	for i := range f.published {
		if i == 1 {
			continue
		}
		d, attempt := Must(q.TryReceive()), 1
		if i < 3 {
			attempt += f.spent
		}
		if string(d.Body) != string(bulky(i).Body) || d.Attempt != attempt {
			t.Fatalf("got %.8q at attempt %d, want message %d at attempt %d", d.Body, d.Attempt, i, attempt)
		}
		Check(d.Ack())
	}
	WantBodies(t, Drain(q))
	return q
}

// watchCap fails the test if the files ever pass the cap. It calls next before each operation.
func watchCap(t *testing.T, disk *faultfs.FS, next func(faultfs.Op) error) {
	var passed atomic.Int64
	disk.SetHook(func(op faultfs.Op) error {
		if used := disk.Used(); used > diskCap {
			passed.Store(used)
		}
		return next(op)
	})
	t.Cleanup(func() {
		if used := max(passed.Load(), disk.Used()); used > diskCap {
			t.Errorf("the files took %d bytes, and MaxDiskBytes is %d", used, diskCap)
		}
	})
}

func noFault(faultfs.Op) error { return nil }

// eachFullFixture runs a test on a disk with room, and on one that the fixture fills.
func eachFullFixture(t *testing.T, test func(t *testing.T, f fullFixture, disk *faultfs.FS, dir string)) {
	for _, f := range fullFixtures {
		for _, diskIsFull := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, disk full %v", f.name, diskIsFull), func(t *testing.T) {
				dir := SimulatedDir()
				disk := loadFixture(f.name, dir)
				if diskIsFull {
					disk.SetCapacity(disk.Used())
				}
				test(t, f, disk, dir)
			})
		}
	}
}

func TestFormat1OpensAtItsCap(t *testing.T) {
	eachFullFixture(t, func(t *testing.T, f fullFixture, disk *faultfs.FS, dir string) {
		watchCap(t, disk, noFault)
		t.Cleanup(host.Mount(dir, host.Host{FS: disk}))
		q, added := f.wantWhole(t, Open(t, dir, capped())), 0
		err := q.Publish(t.Context(), bulky(0))
		for ; err == nil; added++ {
			err = q.Publish(t.Context(), bulky(added+1))
		}
		if WantErr(t, err, millrace.ErrFull); added < f.published/2 {
			t.Errorf("once drained it took %d messages, and it had held %d", added, f.published)
		}
		WantEqual(t, len(Drain(q)), added)
	})
}

// The first Open of an older format migrates it.
func TestFormat1SurvivesACrashInItsFirstOpen(t *testing.T) {
	story := func(t *testing.T, dir string) {
		b, contents := Must(millrace.Open(dir, &millrace.Options{ReadOnly: true})), format1
		if Must(Must(b.Queue("fed")).Info()).SourceLag == 0 { // it caught up before the crash, which is all that differs
			contents = format2
		}
		wantContents(t, b, contents)
		b = Must(open(dir))
		Must(Must(b.Queue("fed")).Info()) // waits until it has caught up with its source
		Check(b.Close())
		WantEqual(t, string(Must(vfs.ReadFile(host.At(dir).FS, filepath.Join(dir, "FORMAT")))), string(Must(os.ReadFile(format2+"/closed/FORMAT"))))
		wantTheStory(t, dir, format2)
	}
	for name, check := range map[string]func(*testing.T, string){"closed": story, "killed": story, "handling": wantWhatTheHandlerLeft} {
		t.Run(name, func(t *testing.T) {
			dir := SimulatedDir()
			crashAtEachOperation(t, loadFixture(name, dir), dir, 0, check)
		})
	}
	eachFullFixture(t, func(t *testing.T, f fullFixture, disk *faultfs.FS, dir string) {
		crashAtEachOperation(t, disk, dir, diskCap, func(t *testing.T, dir string) { f.wantWhole(t, Open(t, dir, capped())) })
	})
}

// crashAtEachOperation stops the machine before each file operation of Open that changes
// something, and after the last. It checks what each kind of crash then leaves.
func crashAtEachOperation(t *testing.T, original *faultfs.FS, dir string, maxDiskBytes int64, check func(t *testing.T, dir string)) {
	sampled, opts := sampler(10), capped()
	opts.MaxDiskBytes = maxDiskBytes
	for at, finished := int64(1), false; !finished; at++ {
		if !sampled() {
			continue
		}
		disk := original.Clone()
		var count atomic.Int64
		watchCap(t, disk, func(op faultfs.Op) error {
			if op.Kind.Mutates() && count.Add(1) == at {
				disk.Halt()
			}
			return nil
		})
		unmount := host.Mount(dir, host.Host{FS: disk})
		b, err := millrace.Open(dir, opts)
		unmount()
		if finished = !disk.Frozen(); finished {
			Check(err)
		}
		if disk.Halt(); err == nil {
			_ = b.Close() // its disk is gone
		}
		for crash, next := range map[string]*faultfs.FS{"kill": disk.Kill(), "power loss": disk.PowerLoss(), "loss of all unflushed": disk.DropUnsynced()} {
			t.Run(fmt.Sprint(crash, " at ", at), func(t *testing.T) {
				watchCap(t, next, noFault)
				t.Cleanup(host.Mount(dir, host.Host{FS: next}))
				check(t, dir)
			})
		}
	}
}
