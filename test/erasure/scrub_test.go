package erasure

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

var stride = flag.Int("stride", 45, "have an accident at one file operation in so many; 1 has each kind at each")

// tell stores the secrets of some stories, calls between, and removes them.
func (r *rig) tell(between func(), stories ...story) {
	r.t.Helper()
	for _, s := range stories {
		s.store(r, s.name)
	}
	between()
	for _, s := range stories {
		s.remove(r, s.name)
	}
}

// stopAndLook shows that the search finds the secrets once the broker has stopped so.
func (r *rig) stopAndLook(killed bool) func() {
	return func() {
		if killed {
			r.Stop((*faultfs.FS).Kill)
		} else {
			kit.Check(r.Close())
		}
		r.wantAllFound()
		r.Open()
	}
}

// Each story is told alone, since the work that one causes could hide what another leaves.
func TestScrubLeavesNoTraceOfASecret(t *testing.T) {
	for _, s := range stories {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, small, millrace.Options{})
			r.Open()
			r.tell(r.stopAndLook(false), s)
			r.scrubAndCheck()
		})
	}
}

func TestScrubWithEachCodecAndPlace(t *testing.T) {
	for codec := range millrace.Compression(4) {
		for place, crowd := range map[string]int{"inline": 2, "in segments": 150} {
			t.Run(fmt.Sprint("codec ", codec, " ", place), func(t *testing.T) {
				t.Parallel()
				r := newRig(t, host.Host{CheckpointBytes: 1 << 20, BlockBytes: 512, SegmentBytes: 4 << 10}, millrace.Options{Durability: millrace.Written})
				r.codec, r.crowd = codec, crowd
				r.Open()
				r.tell(r.stopAndLook(crowd == 2), storiesNamed("erased", "trimmed", "acked")...)
				r.scrubAndCheck()
			})
		}
	}
}

func TestScrubOnARealDisk(t *testing.T) {
	r := newRig(t, host.Host{}, millrace.Options{Durability: millrace.Written})
	r.Disk, r.Dir = nil, t.TempDir()
	r.Open()
	r.tell(r.wantAllFound, stories...) // so far they are only in the staging file and the journal
	r.scrubAndCheck()
}

func TestScrubOfWhatWasRemovedBeforeARestart(t *testing.T) {
	for name, restart := range map[string]func(*rig){
		"close":      (*rig).Reopen,
		"kill":       func(r *rig) { r.Crash((*faultfs.FS).Kill) },
		"power loss": func(r *rig) { kit.Check(r.Sync(r.ctx)); r.Crash((*faultfs.FS).PowerLoss) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, small, millrace.Options{})
			r.Open()
			r.tell(func() {}, stories...)
			restart(r)
			r.scrubAndCheck()
		})
	}
}

func TestEraseAndScrubSurviveACrashAtAnyPoint(t *testing.T) {
	first := newRig(t, small, millrace.Options{})
	first.Open()
	topic := kit.Must(first.DeclareTopic("t", millrace.TopicConfig{Partitions: 2, IndexKeys: true, DedupWindow: time.Hour}))
	secret := first.message("t")
	for partition := range 2 {
		secret.ID = first.secrets.named(fmt.Sprint("ID ", partition))
		kit.Must(topic.AppendTo(first.ctx, partition, append(first.others("before"), secret)...))
	}
	first.tell(first.Reopen, storiesNamed("acked", "in a deleted row")...)
	secret.ID = ""
	kit.Check(first.topic("t").Publish(first.ctx, secret))
	kit.Check(first.Sync(first.ctx))
	first.Stop((*faultfs.FS).Kill)
	start := first.Disk.Clone()
	first.Open()
	whole := first.contents()
	erase(first, "t")
	erased := first.contents()
	kit.WantEqual(t, len(whole)-len(erased), 3)

	// An accident befalls one file operation, and the machine then goes down.
	halt := func(disk *faultfs.FS) error { disk.Halt(); return nil }
	accidents := []struct {
		name      string
		befall    func(*faultfs.FS) error
		successor kit.Successor
	}{
		{"kill", halt, (*faultfs.FS).Kill},
		{"power loss", halt, (*faultfs.FS).PowerLoss},
		{"loss of all that is unsynced", halt, (*faultfs.FS).DropUnsynced},
		{"I/O error", func(*faultfs.FS) error { return faultfs.ErrIO }, (*faultfs.FS).PowerLoss},
	}
	for n, reached := 0, true; reached && !t.Failed(); n++ {
		at, accident := int64(1+n**stride/len(accidents)), accidents[n%len(accidents)]
		t.Run(fmt.Sprint(accident.name, " at operation ", at), func(t *testing.T) {
			r := newRig(t, small, millrace.Options{})
			r.Dir, r.Disk, r.secrets, r.MayFail = first.Dir, start.Clone(), first.secrets, true
			topic, disk := kit.Must(r.Open().Topic("t")), r.Disk
			var seen atomic.Int64
			disk.SetHook(func(op faultfs.Op) error {
				if op.Kind.Mutates() && seen.Add(1) == at {
					return accident.befall(disk)
				}
				return nil
			})
			confirmed := topic.Erase(r.ctx, secret.Key) == nil
			finished := confirmed && r.Scrub(r.ctx, nil) == nil
			if reached = seen.Load() >= at; !finished && !reached || r.ctx.Err() != nil {
				t.Fatal("a call has failed with no cause, or hung")
			}
			if r.Stop(accident.successor); finished {
				r.wantNoneFound()
			}
			r.Open()
			if confirmed || !slices.Equal(r.contents(), whole) {
				r.wantContents(erased)
			} else {
				erase(r, "t")
			}
			r.scrubAndCheck()
		})
	}
}

func TestCloseEndsAScrub(t *testing.T) {
	for at, reached := int64(1), true; reached; at += int64(*stride) {
		r := newRig(t, small, millrace.Options{})
		r.Open()
		r.tell(func() {}, storiesNamed("acked", "in a deleted row")...)
		before, b, closed := r.contents(), r.Broker, make(chan error, 1)
		var seen atomic.Int64
		r.Disk.SetHook(func(op faultfs.Op) error {
			if op.Kind.Mutates() && seen.Add(1) == at {
				go func() { closed <- b.Close() }()
				time.Sleep(time.Millisecond)
			}
			return nil
		})
		if err := b.Scrub(r.ctx, nil); err != nil {
			kit.WantErr(t, err, millrace.ErrClosed)
		}
		reached = seen.Load() >= at
		if kit.Check(b.Close()); reached {
			kit.Check(<-closed)
		}
		r.Open()
		r.wantContents(before)
		r.scrubAndCheck()
	}
}

// A checkpoint that is cut short leaves bytes at the end of a segment in which nothing else is removed.
func TestScrubAfterAnUnfinishedCheckpoint(t *testing.T) {
	r := newRig(t, host.Host{CheckpointBytes: 256 << 10, BlockBytes: 1 << 10, SegmentBytes: 48 << 10}, millrace.Options{})
	r.crowd, r.codec, r.MayFail = 250, millrace.NoCompression, true
	q := kit.Must(r.Open().DeclareQueue("q", millrace.QueueConfig{Compression: r.codec}))
	kit.Check(q.Publish(r.ctx, r.others("kept")...))
	r.Reopen()
	q = r.queue("q")
	kit.Check(q.Publish(r.ctx, slices.Repeat([]millrace.Message{r.message("q")}, r.crowd)...))
	var held []*millrace.Delivery
	for range r.crowd {
		held = append(held, r.receiveSecret(q))
	}
	var interrupted atomic.Bool
	disk := r.Disk
	disk.SetHook(func(op faultfs.Op) error {
		if op.Kind == faultfs.OpClose && filepath.Ext(op.Name) == ".seg" && !interrupted.Swap(true) {
			for _, d := range held {
				kit.Check(d.Ack())
			}
			disk.Halt()
		}
		return nil
	})
	kit.WantErr(t, r.Scrub(r.ctx, nil), millrace.ErrFailed)
	r.Stop((*faultfs.FS).Kill)
	r.wantAllFound()
	r.Open()
	r.scrubAndCheck()
}

func TestEraseAndScrubOnAFullDisk(t *testing.T) {
	const limit = 8 << 20
	for _, filler := range []string{"topic", "queue", "table"} {
		for _, full := range []string{"MaxDiskBytes", "device"} {
			t.Run(filler+" fills "+full, func(t *testing.T) {
				t.Parallel()
				r := newRig(t, host.Host{}, millrace.Options{Durability: millrace.Written, MaxDiskBytes: limit})
				if full == "device" {
					r.Options.MaxDiskBytes = 0
					r.Disk.SetCapacity(4 * limit)
				}
				r.Open()
				told := storiesNamed("erased from an index", "acked", "in a deleted row")
				var most atomic.Int64
				r.tell(func() {
					noise, body := rand.NewChaCha8([32]byte{}), make([]byte, 16<<10)
					var err error
					for i := 0; err == nil; i++ {
						kit.Must(noise.Read(body))
						switch filler {
						case "topic":
							err = r.topic(told[0].name).Publish(r.ctx, millrace.Message{Body: body})
						case "queue":
							err = r.queue(told[1].name).Publish(r.ctx, millrace.Message{Body: body})
						default:
							err = r.Update(r.ctx, func(tx *millrace.Tx) error { return tx.Put(r.table(told[2].name), fmt.Sprint(i), body) })
						}
					}
					kit.WantErr(t, err, millrace.ErrFull)
					disk := r.Disk
					disk.SetHook(func(faultfs.Op) error {
						most.Store(max(most.Load(), disk.Used()))
						return nil
					})
				}, told...)
				if err := r.Scrub(r.ctx, nil); err != nil {
					t.Fatal(err)
				}
				if full == "MaxDiskBytes" && most.Load() > limit {
					t.Errorf("the files grew to %d bytes", most.Load())
				}
				kit.Check(r.Close())
				r.wantNoneFound()
			})
		}
	}
}

func TestScrubAmidTraffic(t *testing.T) {
	r := newRig(t, host.Host{CheckpointBytes: 32 << 10, BlockBytes: 1 << 10, SegmentBytes: 8 << 10}, millrace.Options{})
	r.crowd = 10
	r.Open()
	topic := kit.Must(r.DeclareTopic("t", millrace.TopicConfig{Partitions: 2, IndexKeys: true}))
	q, table := kit.Must(r.DeclareQueue("q", millrace.QueueConfig{})), kit.Must(r.DeclareTable("rows"))
	var stop atomic.Bool
	var wg sync.WaitGroup
	var rounds int
	wg.Go(func() {
		for ; !stop.Load(); rounds++ {
			m := millrace.Message{Key: "other", Body: fmt.Append(nil, rounds, padding)}
			kit.Check(r.Update(r.ctx, func(tx *millrace.Tx) error {
				return errors.Join(tx.Publish(topic, m), tx.Publish(q, m), tx.Put(table, "other", m.Body))
			}))
			time.Sleep(200 * time.Microsecond)
		}
	})
	wg.Go(func() {
		for !stop.Load() {
			for i, body := range kit.Read(t, topic, millrace.ReadOptions{Key: "other"}) {
				if body != fmt.Sprint(i, padding) {
					t.Errorf("record %d is %q", i, body)
					return
				}
			}
			time.Sleep(time.Millisecond)
		}
	})
	for i := range 4 {
		m := r.message(fmt.Sprint(i))
		kit.Check(r.Update(r.ctx, func(tx *millrace.Tx) error {
			return errors.Join(tx.Publish(topic, m), tx.Publish(q, m), tx.Put(table, m.Key, m.Body))
		}))
		d := r.receiveSecret(q)
		kit.Check(r.Update(r.ctx, func(tx *millrace.Tx) error { return errors.Join(tx.Ack(d), tx.Delete(table, m.Key)) }))
		kit.Check(topic.Erase(r.ctx, m.Key))
		other := make(chan error)
		go func() { other <- r.Scrub(r.ctx, nil) }()
		kit.Check(errors.Join(r.Scrub(r.ctx, nil), <-other))
	}
	stop.Store(true)
	wg.Wait()
	r.Stop((*faultfs.FS).PowerLoss)
	r.wantNoneFound()
	r.Open()
	kit.WantEqual(t, len(kit.Read(t, r.topic("t"), millrace.ReadOptions{})), rounds)
	kit.WantEqual(t, len(kit.Drain(r.queue("q"))), rounds)
	r.wantSound()
}

func TestScrubWaitsForABackup(t *testing.T) {
	r := newRig(t, small, millrace.Options{})
	r.Open()
	copied, began, resume, done := filepath.Join(filepath.Dir(r.Dir), "backup"), make(chan struct{}), make(chan struct{}), make(chan error)
	r.Mount(copied)
	var before []string
	r.tell(func() {
		before = r.contents()
		pause := sync.OnceFunc(func() { close(began); <-resume })
		go func() { done <- r.Backup(r.ctx, copied, func(millrace.Progress) { pause() }) }()
		<-began
	}, storiesNamed("erased from an index", "in a deleted row")...)

	impatient, cancel := context.WithTimeout(r.ctx, 200*time.Millisecond)
	defer cancel()
	kit.WantErr(t, r.Scrub(impatient, nil), context.DeadlineExceeded)
	time.AfterFunc(50*time.Millisecond, func() { close(resume) })
	kit.Check(errors.Join(r.Scrub(r.ctx, nil), <-done))
	r.Stop((*faultfs.FS).Kill)
	r.wantNoneFound()

	r.Dir = copied
	r.wantAllFound()
	r.Open()
	r.wantContents(before)
}

// The Erase comes while the backup's checkpoint is being written, so its rewrite is next in line for the store.
func TestABackupHasAnEraseWholeOrNotAtAll(t *testing.T) {
	for range 5 {
		r := newRig(t, small, millrace.Options{})
		r.Open()
		topic, copied := kit.Must(r.DeclareTopic("t", millrace.TopicConfig{})), filepath.Join(filepath.Dir(r.Dir), "backup")
		r.Mount(copied)
		secret := r.message("erased")
		r.publishAmongOthers(topic, secret)
		kit.Check(r.Scrub(r.ctx, nil)) // which puts it in a segment
		whole := r.contents()

		writing, resume, done := make(chan struct{}), make(chan struct{}), make(chan error)
		pause := sync.OnceFunc(func() { close(writing); <-resume })
		r.Disk.SetHook(func(op faultfs.Op) error {
			if op.Kind.Mutates() && filepath.Ext(op.Name) == ".sst" {
				pause()
			}
			return nil
		})
		go func() { done <- r.Backup(r.ctx, copied, nil) }()
		<-writing
		kit.Check(topic.Erase(r.ctx, secret.Key))
		time.AfterFunc(20*time.Millisecond, func() { close(resume) })
		kit.Check(<-done)
		r.Stop((*faultfs.FS).Kill)

		r.Dir = copied
		r.Open()
		kit.WantEqual(t, len(r.contents()), len(whole)-int(kit.Must(r.topic("t").Info()).Erased))
	}
}

func TestScrubWaitsForAFileThatCannotBeDeleted(t *testing.T) {
	for _, kind := range []string{".seg", ".sst"} {
		t.Run(kind, func(t *testing.T) {
			r := newRig(t, small, millrace.Options{})
			r.codec = millrace.NoCompression
			r.Open()
			var refusals atomic.Int64
			r.tell(func() {
				r.Reopen()
				r.Disk.SetHook(func(op faultfs.Op) error {
					if op.Kind == faultfs.OpRemove && filepath.Ext(op.Name) == kind && refusals.Add(1) < 12 {
						return faultfs.ErrIO
					}
					return nil
				})
			}, storiesNamed("erased from an index")...)
			r.scrubAndCheck()
			kit.WantEqual(t, refusals.Load() >= 12, true)
		})
	}
}

func TestScrubEndsIfTheDiskFailsWhileItWaitsForAFile(t *testing.T) {
	for _, kind := range []string{".seg", ".sst"} {
		r := newRig(t, small, millrace.Options{})
		r.codec, r.MayFail = millrace.NoCompression, true
		r.Open()
		var refusals atomic.Int64
		r.tell(func() {
			r.Reopen()
			r.Disk.SetHook(func(op faultfs.Op) error {
				if op.Kind != faultfs.OpRemove || filepath.Ext(op.Name) != kind {
					return nil
				}
				if refusals.Add(1) == map[string]int64{".seg": 12, ".sst": 300}[kind] {
					r.Disk.Halt()
				}
				return faultfs.ErrIO
			})
		}, storiesNamed("erased from an index")...)
		kit.WantErr(t, r.Scrub(r.ctx, nil), faultfs.ErrIO)
	}
}

func TestReadOnlyRefusesToEraseOrScrub(t *testing.T) {
	r := newRig(t, small, millrace.Options{})
	r.Open()
	inTopic(millrace.TopicConfig{})(r, "t")
	before := r.contents()
	r.Options.ReadOnly = true
	r.Reopen()
	kit.WantErr(t, r.topic("t").Erase(r.ctx, r.message("t").Key), millrace.ErrInvalid)
	kit.WantErr(t, r.Scrub(r.ctx, nil), millrace.ErrInvalid)
	r.wantContents(before)
}

func TestScrubInMemoryKeepsWhatIsWanted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, small, millrace.Options{InMemory: true})
		r.Disk = nil
		r.Open()
		r.tell(func() {}, stories...)
		before := r.contents()
		var last millrace.Progress
		kit.Check(r.Scrub(r.ctx, func(p millrace.Progress) { last = p }))
		kit.WantEqual(t, last.Total > 0 && last.Done == last.Total, true)
		r.wantContents(before)
	})
}
