package transactions

import (
	"errors"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

func TestAnUpdateThatReturnedSurvivesAtItsDurability(t *testing.T) {
	for durability, next := range map[millrace.Durability]func(*faultfs.FS) *faultfs.FS{
		millrace.Synced: (*faultfs.FS).DropUnsynced, millrace.Written: (*faultfs.FS).Kill,
	} {
		m := newMachine(t, 1, millrace.Options{Durability: durability})
		s := stage(t, m.Open())
		restart := func() {
			m.Stop(next)
			s = declare(t, m.Open())
		}
		kit.Check(s.update(s.everything))
		restart()
		kit.WantEqual(t, s.facts(), applied)
		kit.Check(s.update(func(tx *millrace.Tx) error { return tx.Clear(s.table) }))
		restart()
		kit.WantEqual(t, s.facts().rows, "")
		kit.Check(s.update(func(tx *millrace.Tx) error { return tx.Seek(s.group, millrace.Oldest()) }))
		restart()
		kit.WantEqual(t, s.facts().lag, 3)
		kit.Check(s.broker.Close())
	}
}

// stall holds every flush of the machine until release is called.
func stall(m *kit.Machine) (stalled <-chan struct{}, release func()) {
	reached, gate := make(chan struct{}), make(chan struct{})
	signal := sync.OnceFunc(func() { close(reached) })
	m.Disk.SetHook(func(op faultfs.Op) error {
		if op.Kind == faultfs.OpSync {
			signal()
			<-gate
		}
		return nil
	})
	return reached, func() { close(gate) }
}

func TestConcurrentUpdatesShareFlushes(t *testing.T) {
	const updates = 50
	m := kit.NewMachine(t, host.Host{}, millrace.Options{})
	s := declare(t, m.Open())
	defer s.broker.Close()
	before := kit.Must(s.broker.Info()).Flushes
	_, release := stall(m)
	var ran atomic.Int64
	var wg sync.WaitGroup
	for range updates {
		wg.Go(func() {
			kit.Check(s.update(func(tx *millrace.Tx) error {
				if ran.Add(1) == updates {
					release()
				}
				return tx.Put(s.table, "k", nil)
			}))
		})
	}
	wg.Wait()
	if flushes := kit.Must(s.broker.Info()).Flushes - before; flushes < 1 || flushes > 4 {
		t.Fatalf("%d updates took %d flushes", updates, flushes)
	}
}

func TestNoReaderSeesWhatPowerLossCouldTake(t *testing.T) {
	m := kit.NewMachine(t, host.Host{}, millrace.Options{})
	s := stage(t, m.Open())
	stalled, release := stall(m)
	var wg sync.WaitGroup
	wg.Go(func() {
		if err := s.update(s.everything); !errors.Is(err, millrace.ErrOutcomeUnknown) {
			t.Errorf("an Update whose flush failed gave %v", err)
		}
	})
	<-stalled
	kit.WantEqual(t, kit.Must(s.log.Info()).Partitions[0].Next, 0)
	read := make(chan struct{})
	for name, look := range map[string]func() bool{
		"Get":  func() bool { _, err := s.table.Get("new"); return err == nil },
		"Scan": func() bool { return scanError(s.table.Scan(t.Context(), millrace.Range{})) == nil },
		"Read": func() bool {
			for _, err := range s.log.Read(t.Context(), millrace.ReadOptions{}) {
				return err == nil
			}
			return true
		},
		"Update": func() bool {
			return s.update(func(tx *millrace.Tx) error { defer close(read); _, err := tx.Get(s.table, "new"); return err }) == nil
		},
	} {
		wg.Go(func() {
			if look() {
				t.Errorf("%s succeeded after a transaction that was never durable", name)
			}
		})
	}
	<-read
	m.Disk.Freeze()
	release()
	wg.Wait()
	m.Stop((*faultfs.FS).DropUnsynced)
	s = declare(t, m.Open())
	defer s.broker.Close()
	kit.WantEqual(t, s.facts(), untouched)
}
