package faults

import (
	"errors"
	"flag"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

var (
	diskMiB   = flag.Int64("disk", 0, "the size in MiB of the simulated full disks; default: the least that works")
	bodyBytes = flag.Int("body", 4000, "the size of the messages that fill them")
)

func diskBytes(least int64) int64 { return max(*diskMiB, least) << 20 }

// filler fills a machine's disk and empties it, and keeps count.
type filler struct {
	*machine
	workload
	made, held int
}

// fill publishes until it is refused, and returns how much was taken.
func (f *filler) fill() (added int) {
	for count := max(1, 32_000 / *bodyBytes); ; added += count {
		err := f.add(f.machine, batch(f.made, count, *bodyBytes))
		if f.made += count; errors.Is(err, millrace.ErrFull) {
			kit.Check(f.Err())
			return added
		}
		kit.Check(err)
		f.held += count
	}
}

func (f *filler) drain() {
	kit.WantEqual(f.T, f.empty(f.machine), f.held)
	f.held = 0
}

// cycle shows that a full broker can be emptied, before and after a restart, and
// that it then takes about as much again.
func cycle(m *machine, w workload) {
	f := filler{machine: m, workload: w}
	m.Open()
	first := f.fill()
	if first == 0 {
		m.T.Fatal("an empty broker is full")
	}
	f.drain()
	second := f.fill()
	m.Reopen()
	f.drain()
	third := f.fill()
	if m.T.Logf("it took %d, %d and %d messages", first, second, third); min(second, third) < first/2 {
		m.T.Error("emptying the broker freed less than half of its room")
	}
	if kit.Check(m.Sync(m.T.Context())); m.Disk != nil {
		m.Crash((*faultfs.FS).PowerLoss)
	}
	f.drain()
	kit.Check(m.Close())
}

func eachWorkload(t *testing.T, test func(*testing.T, workload)) {
	for _, w := range workloads {
		t.Run(w.name, func(t *testing.T) {
			defer func() { // so that one workload's failure does not hide the others'
				if err := recover(); err != nil {
					t.Fatal(err)
				}
			}()
			test(t, w)
		})
	}
}

func TestMaxDiskBytes(t *testing.T) {
	t.Parallel()
	eachWorkload(t, func(t *testing.T, w workload) {
		m := newMachine(t, millrace.Options{Durability: millrace.Written, MaxDiskBytes: diskBytes(8)})
		var mu sync.Mutex
		var peak int64
		least := map[*faultfs.FS]int64{} // power loss can bring back space that had been freed
		m.Watch = func(disk *faultfs.FS) {
			mu.Lock()
			defer mu.Unlock()
			if used := disk.Used(); least[disk] == 0 || used <= least[disk] {
				least[disk] = used
			} else {
				peak = max(peak, used)
			}
		}
		if cycle(m, w); peak > m.Options.MaxDiskBytes {
			t.Errorf("the files reached %d bytes, and MaxDiskBytes is %d", peak, m.Options.MaxDiskBytes)
		}
		t.Logf("the files reached %d%% of the limit", peak*100/m.Options.MaxDiskBytes)
	})
}

func TestSmallDisk(t *testing.T) {
	t.Parallel()
	eachWorkload(t, func(t *testing.T, w workload) {
		m := newMachine(t, millrace.Options{Durability: millrace.Written})
		m.Disk.SetCapacity(diskBytes(16))
		cycle(m, w)
	})
}

func TestDiskFilledByAnotherProgram(t *testing.T) {
	t.Parallel()
	eachWorkload(t, func(t *testing.T, w workload) {
		f := filler{machine: started(t, millrace.Options{Durability: millrace.Written}), workload: w}
		for ; f.held < 2000; f.held, f.made = f.held+100, f.made+100 {
			kit.Check(f.add(f.machine, batch(f.made, 100, 1000)))
		}
		f.Disk.SetCapacity(f.Disk.Used())
		f.fill()
		f.Reopen()
		f.drain()
		f.Disk.SetCapacity(faultfs.Unlimited)
		kit.Check(f.add(f.machine, batch(f.made, 100, 1000)))
		f.Crash((*faultfs.FS).Kill)
		kit.WantEqual(t, f.empty(f.machine), 100)
	})
}

// Messages that wait for their key in memory all go to the disk at once, when the line
// grows too long or its holder backs off.
func TestLongLineOnAFullDisk(t *testing.T) {
	t.Parallel()
	for name, count := range map[string]int{"too long": 12_000, "backoff": 6000} {
		t.Run(name, func(t *testing.T) {
			m := started(t, millrace.Options{Durability: millrace.Written, MaxMemoryBytes: 256 << 20})
			stuck := toJobs(func(_ *machine, msg *millrace.Message) { msg.Key = "stuck" })
			kit.Check(stuck(m, batch(0, count, 1000)))
			m.Reopen()
			m.Disk.SetCapacity(m.Disk.Used())
			first := kit.Must(jobs(m).TryReceive())
			kit.WantEqual(t, ackJobs(m), 0)
			kit.Check(first.Nack(nil))
			kit.WantEqual(t, afterHours(ackJobs)(m), count)
			kit.Check(m.Close())
		})
	}
}

func TestCrashesOnAFullDisk(t *testing.T) {
	t.Parallel()
	f := filler{machine: newMachine(t, millrace.Options{Durability: millrace.Written}), workload: workloads[0]}
	f.Disk.SetCapacity(diskBytes(16))
	f.Open()
	for range 10 {
		f.fill()
		for i := range f.held / 8 {
			d, err := jobs(f.machine).TryReceive()
			if errors.Is(err, millrace.ErrEmpty) {
				break // it has no room for another backoff
			} else if kit.Check(err); i%2 == 0 {
				kit.Check(d.Nack(nil))
				continue
			}
			kit.Check(d.Ack())
			f.held--
		}
		f.Crash((*faultfs.FS).Kill)
	}
	kit.WantEqual(t, afterHours(ackJobs)(f.machine), f.held)
}

func TestCompactionKeepsATopicWithinMaxDiskBytes(t *testing.T) {
	t.Parallel()
	m := started(t, millrace.Options{Durability: millrace.Written, MaxDiskBytes: diskBytes(8)})
	topic, keys := m.topic("latest", millrace.TopicConfig{Compact: true}), int(diskBytes(8)/4000/4)
	for n := range 12 * keys { // three times the limit
		update := batch(n%keys, 1, 4000)
		if err := topic.Publish(t.Context(), update...); err != nil {
			kit.WantErr(t, err, millrace.ErrFull)
			m.Clock.Advance(time.Minute)
			kit.Eventually(t, "compaction makes room", func() bool { return topic.Publish(t.Context(), update...) == nil })
		}
	}
	kit.Check(topic.Compact(t.Context()))
	kit.WantEqual(t, len(kit.Read(t, topic, millrace.ReadOptions{})), keys)
}

const smallVariable = "MILLRACE_TEST_SMALL_DISK"

func TestRealSmallDisk(t *testing.T) {
	root := os.Getenv(smallVariable)
	if root == "" {
		t.Skipf("set %s to a directory on a file system of 16 to 256 MiB, which this test fills", smallVariable)
	}
	eachWorkload(t, func(t *testing.T, w workload) {
		dir := kit.Must(os.MkdirTemp(root, "millrace"))
		t.Cleanup(func() { kit.Check(os.RemoveAll(dir)) })
		m := newMachine(t, millrace.Options{})
		m.Dir, m.Disk = filepath.Join(dir, "broker"), nil
		cycle(m, w)
	})
}
