package recovery

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	. "github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

// machine is a simulated disk with a broker's directory, and room for a copy of it.
type machine struct {
	*faultfs.FS
	rig          *Machine
	clock        *host.Clock
	dir, copyDir string
}

var options = millrace.Options{Durability: millrace.Written, Logger: Quiet}

func newMachine(t testing.TB) *machine {
	rig := NewMachine(t, host.Host{CheckpointBytes: 200 << 10, BlockBytes: 512, SegmentBytes: 2 << 10}, options)
	m := &machine{rig: rig, clock: rig.Clock, dir: rig.Dir, copyDir: filepath.Join(rig.Dir, "..", "copy")}
	m.boot(t, rig.Disk)
	return m
}

// boot goes on with another disk, such as a clone or what a crash left, for the rest of t.
func (m *machine) boot(t testing.TB, disk *faultfs.FS) {
	m.FS, m.rig.Disk, m.rig.T = disk, disk, t
	m.rig.Mount(m.dir)
	m.rig.Mount(m.copyDir)
}

func open(dir string) (*millrace.Broker, error) { return millrace.Open(dir, &options) }

// run opens the broker for the length of use.
func (m *machine) run(use func(*millrace.Broker)) {
	use(m.rig.Open())
	Check(m.rig.Close())
}

// runAndKill is run, with a flush and the death of the process in place of Close.
func (m *machine) runAndKill(t testing.TB, use func(*millrace.Broker)) {
	use(m.rig.Open())
	Check(m.rig.Sync(t.Context()))
	m.rig.Stop((*faultfs.FS).Kill)
	m.boot(t, m.rig.Disk)
}

// files returns what is in the broker's directory, by relative name.
func (m *machine) files() map[string]string {
	files := map[string]string{}
	for _, name := range m.Files(m.dir) {
		files[filepath.ToSlash(Must(filepath.Rel(m.dir, name)))] = string(Must(vfs.ReadFile(m.FS, name)))
	}
	delete(files, "reserve") // nothing but zeros
	return files
}

func (m *machine) path(name string) string { return filepath.Join(m.dir, name) }

func (m *machine) write(name, contents string) {
	Check(m.MkdirAll(filepath.Dir(m.path(name))))
	Check(vfs.WriteFile(m.FS, m.path(name), []byte(contents)))
}

// repair returns the report of a Repair, whose result must be sound.
func (m *machine) repair(t *testing.T) millrace.Report {
	t.Helper()
	report, err := millrace.Repair(t.Context(), m.dir, m.copyDir, nil)
	after, unsound := millrace.Verify(t.Context(), m.copyDir, nil)
	if err := errors.Join(err, unsound); err != nil {
		t.Fatalf("%v\nafter %v", err, report.Problems)
	}
	if after.Messages != report.Messages || after.Rows != report.Rows {
		t.Fatalf("Repair reports %+v, and the copy holds %+v", report, after)
	}
	return report
}
