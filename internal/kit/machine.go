package kit

import (
	"fmt"
	"log/slog"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

// Quiet is a logger that writes nothing.
var Quiet = slog.New(slog.DiscardHandler)

// Machine is a simulated disk and clock, and the broker that is running on them.
// A change to its fields takes effect at the next Open.
type Machine struct {
	*millrace.Broker // nil until Open, and after Stop
	host.Host
	T       testing.TB
	Dir     string
	Disk    *faultfs.FS // nil for the real file system
	Options millrace.Options

	// Watch, if set, is called before each file operation, on this disk and its successors.
	Watch func(*faultfs.FS)

	// MayFail excuses a broker that reports a failure when the end of the test closes it.
	MayFail bool
}

// Successor gives the disk that a crash leaves, as [faultfs.FS.Kill] and [faultfs.FS.PowerLoss] do.
type Successor = func(*faultfs.FS) *faultfs.FS

var serial atomic.Int64

// SimulatedDir returns a path that no other test has mounted.
func SimulatedDir() string {
	return Must(filepath.Abs(fmt.Sprint("/machine", serial.Add(1), "/data")))
}

// NewMachine returns a machine with an empty disk, and no broker yet. Unless opts has a
// logger, its brokers log nothing.
func NewMachine(t testing.TB, sizes host.Host, opts millrace.Options) *Machine {
	m := &Machine{Host: sizes, T: t, Dir: SimulatedDir(), Disk: faultfs.New(1), Options: opts}
	if m.Clock = host.NewClock(); opts.Logger == nil {
		m.Options.Logger = Quiet
	}
	return m
}

// Mount makes the present disk, clock and sizes the host of dir until the test ends.
func (m *Machine) Mount(dir string) {
	h := m.Host
	if m.Disk != nil {
		h.FS = m.Disk
	}
	m.T.Cleanup(host.Mount(dir, h))
}

// TryOpen starts a broker, which is closed when the test ends.
func (m *Machine) TryOpen() error {
	if disk := m.Disk; m.Watch != nil {
		disk.SetHook(func(faultfs.Op) error {
			m.Watch(disk)
			return nil
		})
	}
	m.Mount(m.Dir)
	b, err := millrace.Open(m.Dir, &m.Options)
	if m.Broker = b; err != nil {
		return err
	}
	m.T.Cleanup(func() {
		if err := b.Close(); err != nil && !m.MayFail {
			m.T.Errorf("Close: %v", err)
		}
	})
	return nil
}

// Open is TryOpen that panics on an error.
func (m *Machine) Open() *millrace.Broker {
	Check(m.TryOpen())
	return m.Broker
}

// Reopen closes the broker and starts another.
func (m *Machine) Reopen() {
	Check(m.Close())
	m.Open()
}

// Stop ends the process without warning, and goes on with the disk that next gives.
// A goroutine cannot be killed, so the disk is cut off first and the broker is made to
// notice. Close then only stops its goroutines.
func (m *Machine) Stop(next Successor) {
	m.T.Helper()
	if m.Disk.Halt(); m.Broker != nil {
		_, _ = m.DeclareTable(fmt.Sprint("last words ", serial.Add(1)))
		_ = m.Sync(m.T.Context())
		<-m.Done()
		WantErr(m.T, m.Close(), millrace.ErrFailed)
	}
	m.Broker, m.Disk = nil, next(m.Disk)
}

// Crash is Stop, and then Open.
func (m *Machine) Crash(next Successor) {
	m.T.Helper()
	m.Stop(next)
	m.Open()
}

// Now returns the time on the machine's wall clock.
func (m *Machine) Now() time.Time { return time.Unix(0, m.Clock.Wall()) }
