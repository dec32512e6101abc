package topics

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

var backwards = millrace.ReadOptions{Reverse: true}

func (r *rig) wantLast(key, body string) millrace.Position {
	r.t.Helper()
	last, err := r.topic().Last(r.ctx, key)
	if body == "" {
		kit.WantErr(r.t, err, millrace.ErrNotFound)
		return millrace.NoRecord()
	}
	kit.WantEqual(r.t, string(kit.Must(last, err).Body), body)
	return last.Position
}

func (r *rig) appendIf(last millrace.Position, m millrace.Message) error {
	return errorOf(r.topic().AppendIf(r.ctx, last, m))
}

func TestHistoryRefusesWhatItCannotAnswer(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		plain, none := r.declare(millrace.TopicConfig{}), millrace.NoRecord()
		indexed := kit.Must(r.DeclareTopic("indexed", millrace.TopicConfig{IndexKeys: true}))
		for _, err := range []error{
			errorOf(plain.Last(r.ctx, "k")),
			errorOf(plain.AppendIf(r.ctx, none, keyed("k", ""))),
			r.Update(r.ctx, func(tx *millrace.Tx) error { return tx.Expect(plain, "k", none) }),
			r.Update(r.ctx, func(tx *millrace.Tx) error { return tx.Expect(nil, "k", none) }),
			errorOf(indexed.Last(r.ctx, "")),
			errorOf(indexed.AppendIf(r.ctx, none)),
			errorOf(indexed.AppendIf(r.ctx, none, keyed("", ""))),
			errorOf(indexed.AppendIf(r.ctx, none, keyed("k", ""), keyed("other", ""))),
			errorOf(indexed.AppendIf(r.ctx, none, millrace.Message{Key: "k", DeliverAt: time.Now().Add(time.Hour)})),
			indexed.Erase(r.ctx, ""),
			r.readError(millrace.ReadOptions{Reverse: true, Follow: true}),
		} {
			kit.WantErr(t, err, millrace.ErrInvalid)
		}
		for _, last := range []millrace.Position{at(0, 0), at(7, 0), at(-2, 3)} {
			kit.WantErr(t, errorOf(indexed.AppendIf(r.ctx, last, keyed("k", ""))), millrace.ErrConflict)
		}
	})
}

func TestTheNewestRecordIsTheLastAppendedWhateverTheClockSays(t *testing.T) {
	r := onDisk(t, small, millrace.Options{})
	r.declare(millrace.TopicConfig{Partitions: 3, IndexKeys: true})
	for partition, body := range []string{"0", "1", "2"} {
		stale := kit.Must(r.topic().AppendTo(r.ctx, partition, keyed("k", body)))[0]
		r.Clock.Step(-time.Hour)
		kit.Check(r.appendIf(stale, keyed("k", "after "+body)))
		r.acrossRestarts(func() {
			kit.WantErr(t, r.appendIf(stale, keyed("k", "lost update")), millrace.ErrConflict)
			r.wantLast("k", "after "+body)
		})
	}
}

func TestExpectNoticesThatAnUnindexedRecordIsErased(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.declare(millrace.TopicConfig{})
		r.publish(keyed("other", "stays"), keyed("k", "old"))
		topic := r.declare(millrace.TopicConfig{IndexKeys: true})
		last := r.wantLast("k", "old")
		kit.WantErr(t, r.Update(r.ctx, func(tx *millrace.Tx) error {
			kit.Check(errors.Join(tx.Expect(topic, "k", last), topic.Erase(r.ctx, "k")))
			return tx.Publish(topic, keyed("k", "new"))
		}), millrace.ErrConflict)
		r.wantAll("stays")
	})
}

func TestLastPassesOverExpiredRecords(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.declare(millrace.TopicConfig{IndexKeys: true})
		r.publish(keyed("k", "lasting"), millrace.Message{Key: "k", Body: []byte("brief"), TTL: time.Hour}, millrace.Message{Key: "lock", TTL: time.Hour})
		kit.WantErr(t, r.appendIf(at(0, 0), keyed("k", "early")), millrace.ErrConflict)
		kit.WantErr(t, r.appendIf(millrace.NoRecord(), keyed("lock", "early")), millrace.ErrConflict)
		r.pass(2 * time.Hour)
		r.wantRead(backwards, "lasting")
		kit.Check(r.appendIf(r.wantLast("k", "lasting"), keyed("k", "next")))
		kit.Check(r.appendIf(r.wantLast("lock", ""), keyed("lock", "taken")))
		kit.WantErr(t, r.appendIf(at(0, 1), keyed("k", "late")), millrace.ErrConflict)
		r.wantRead(backwards, "taken", "next", "lasting")
	})
}

func TestEraseTakesAKeysIDsAndScheduledMessages(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		topic := r.declare(millrace.TopicConfig{IndexKeys: true, DedupWindow: 9 * time.Hour})
		later := r.Now().Add(time.Hour)
		r.publish(millrace.Message{Key: "k", ID: "now"}, millrace.Message{Key: "k", ID: "later", DeliverAt: later},
			millrace.Message{Key: "other", ID: "kept", Body: []byte("kept"), DeliverAt: later})
		kit.Check(topic.Erase(r.ctx, "k"))
		r.pass(2 * time.Hour)
		r.acrossRestarts(func() {
			r.wantAll("kept")
			r.wantLast("k", "")
			kit.WantEqual(t, r.info().Erased, 1)
		})
		for _, id := range []string{"now", "later", "kept"} {
			r.publish(millrace.Message{ID: id, Body: []byte(id)})
		}
		r.wantAll("kept", "now", "later")
	})
}

func TestReverseMergesPartitionsByTime(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.declare(millrace.TopicConfig{Partitions: 3})
		want := numbers(0, 400)
		for i, body := range want {
			r.put(i*i%7%3, body)
			r.pass(time.Second)
		}
		slices.Reverse(want)
		r.acrossRestarts(func() { r.wantRead(backwards, want...) })
	})
}

func TestReverseReadsBlocksLargerThanItsMemory(t *testing.T) {
	r := onDisk(t, host.Host{}, millrace.Options{Durability: millrace.Written})
	r.declare(millrace.TopicConfig{Partitions: 1000})
	var want []string
	for i, body := range numbers(0, 300) {
		want = append(want, body+strings.Repeat(".", 1000))
		r.put(i/150, want[i])
		r.pass(time.Second)
	}
	slices.Reverse(want)
	r.acrossRestarts(func() { r.wantRead(backwards, want...) })
}

func TestReverseCrossesAWideHoleAndEndsWithItsContext(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		topic := r.declare(millrace.TopicConfig{IndexKeys: true})
		r.publish(keyed("k", "before"))
		kit.Check(topic.SkipTo(r.ctx, at(0, 1<<40)))
		r.publish(keyed("other", "after"))
		kit.Check(topic.SkipTo(r.ctx, at(0, 1<<50)))
		r.acrossRestarts(func() {
			r.wantRead(backwards, "after", "before")
			r.wantLast("k", "before")
		})
		ctx, cancel := context.WithCancel(r.ctx)
		defer cancel()
		var errs []error
		for _, err := range r.topic().Read(ctx, backwards) {
			errs = append(errs, err)
			cancel()
		}
		kit.WantEqual(t, slices.Equal(errs, []error{nil, context.Canceled}), true)
		kit.Check(errors.Join(r.topic().Erase(r.ctx, "other"), r.Scrub(r.ctx, nil)))
		r.wantRead(backwards, "before")
	})
}

func TestEraseTakesWhatIsAppendedWhileItSearches(t *testing.T) {
	for _, meanwhile := range []int{1, 1000} {
		r := onDisk(t, small, millrace.Options{})
		r.declare(millrace.TopicConfig{IndexKeys: true})
		r.publish(append([]millrace.Message{keyed("k", "opened")}, noise(20, 1000)...)...)
		r.reopen()
		var searching atomic.Bool
		r.Disk.SetHook(func(op faultfs.Op) error {
			if op.Kind == faultfs.OpRead && filepath.Ext(op.Name) == ".seg" && !searching.Swap(true) {
				kit.Must(r.topic().AppendIf(r.ctx, at(0, 0), slices.Repeat([]millrace.Message{keyed("k", "follows from that")}, meanwhile)...))
				kit.Check(r.topic().AddPartitions(r.ctx, 1))
				kit.Must(r.topic().AppendTo(r.ctx, 1, keyed("k", "and from those")))
			}
			return nil
		})
		kit.Check(r.topic().Erase(r.ctx, "k"))
		kit.WantEqual(t, r.info().Erased, int64(meanwhile+2))
		r.acrossRestarts(func() { r.wantRead(millrace.ReadOptions{Key: "k"}) })
	}
}

// The rewrite that follows an erasure puts old and young records in one block.
func TestRetentionGoesOnAfterAnErasure(t *testing.T) {
	r := onDisk(t, small, millrace.Options{})
	cfg := retain(1, millrace.Retention{MaxAge: 150 * time.Minute, KeepUnread: true})
	r.declare(cfg)
	r.declareGroup(millrace.GroupConfig{})
	r.publish(keyed("other", "read"), keyed("k", "erased"), keyed("other", "old"))
	kit.Check(r.group().Seek(r.ctx, millrace.AtOffset(1)))
	r.reopen()
	r.declare(cfg)
	r.pass(2 * time.Hour)
	r.publish(keyed("other", "young"))
	r.pass(time.Hour)
	r.wantAll("erased", "old", "young")
	kit.Check(errors.Join(r.topic().Erase(r.ctx, "k"), r.Scrub(r.ctx, nil), r.group().Seek(r.ctx, millrace.Newest())))
	r.pass(time.Second)
	r.wantAll("young")
}

// With little memory the cache of versions is small, and the filter of keys has to grow.
func TestAppendIfAmongManyKeys(t *testing.T) {
	const writers, rounds = 3, 2
	each := kit.Sample(2400)
	r := onDisk(t, host.Host{}, millrace.Options{MaxMemoryBytes: 1 << 20, Durability: millrace.Written})
	r.declare(millrace.TopicConfig{IndexKeys: true, Partitions: 2})
	keys := kit.Numbered("key", each)
	versions := slices.Repeat([]millrace.Position{millrace.NoRecord()}, each)
	for round := range rounds {
		topic, before := r.topic(), slices.Clone(versions)
		var won atomic.Int64
		var wg sync.WaitGroup
		for range writers { // they race for every key, and one must win it
			wg.Go(func() {
				for i, key := range keys {
					if round > 0 {
						if err := errorOf(topic.AppendIf(r.ctx, millrace.NoRecord(), keyed(key, ""))); !errors.Is(err, millrace.ErrConflict) {
							t.Errorf("appending to %s as a new key: %v, want ErrConflict", key, err)
							return
						}
					}
					if at, err := topic.AppendIf(r.ctx, before[i], keyed(key, "")); err == nil {
						versions[i] = at[0]
						won.Add(1)
					} else if !errors.Is(err, millrace.ErrConflict) {
						t.Error(err)
						return
					}
				}
			})
		}
		wg.Wait()
		kit.WantEqual(t, int(won.Load()), each)
		r.reopen()
	}
}

func TestErasingALongHistoryLeavesTheRestOfTheIndex(t *testing.T) {
	r := onDisk(t, host.Host{}, millrace.Options{Durability: millrace.Written})
	topic := r.declare(millrace.TopicConfig{IndexKeys: true})
	for range 1000 {
		kit.Check(topic.Publish(r.ctx, keyed("a", "before"), keyed("b", "erased"), keyed("c", "after")))
	}
	kit.Check(topic.Erase(r.ctx, "b"))
	kit.Check(topic.Publish(r.ctx, keyed("b", "anew")))
	kit.Check(r.Scrub(r.ctx, nil))
	r.reopen()
	kit.WantBodies(t, kit.Read(t, r.topic(), millrace.ReadOptions{Key: "b"}), "anew")
	for _, key := range []string{"a", "c"} {
		kit.WantEqual(t, len(kit.Read(t, r.topic(), millrace.ReadOptions{Key: key})), 1000)
	}
}

func TestReverseGivesAKeyInTheOrderOfAppendingWhateverTheClockSays(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.declare(millrace.TopicConfig{IndexKeys: true})
		r.publish(keyed("k", "0"))
		kit.Check(r.topic().AddPartitions(r.ctx, 2))
		want := numbers(0, 60)
		for i, body := range want[1:] {
			r.Clock.Step(time.Duration(i%3-1) * time.Hour) // back, not at all, and on
			kit.Must(r.topic().AppendTo(r.ctx, i*i%7%3, keyed("k", body), keyed("other", "")))
		}
		slices.Reverse(want)
		r.acrossRestarts(func() {
			r.wantLast("k", want[0])
			r.wantRead(millrace.ReadOptions{Key: "k", Reverse: true}, want...)
		})
	})
}

func TestConcurrentErasuresOfAKeyCountItsRecordsOnce(t *testing.T) {
	r := onDisk(t, small, millrace.Options{Durability: millrace.Written})
	topic := r.declare(millrace.TopicConfig{IndexKeys: true})
	const rounds, records = 5, 2000
	for round := range int64(rounds) {
		r.publish(slices.Repeat([]millrace.Message{keyed("k", "secret")}, records)...)
		var erasers sync.WaitGroup
		for range 4 {
			erasers.Go(func() {
				kit.Check(topic.Erase(r.ctx, "k"))
				if _, err := topic.Last(r.ctx, "k"); !errors.Is(err, millrace.ErrNotFound) {
					t.Errorf("Last after Erase: %v", err)
				}
			})
		}
		erasers.Wait()
		kit.WantEqual(t, r.info().Erased, (round+1)*records)
	}
	r.acrossRestarts(func() { kit.WantEqual(t, r.info().Erased, rounds*records) })
}
