package topics

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/internal/vfs/faultfs"
)

// withGroup declares "t" and "g" plainly.
func (r *rig) withGroup(partitions int) *millrace.ConsumerGroup {
	r.declare(millrace.TopicConfig{Partitions: partitions})
	return r.declareGroup(millrace.GroupConfig{})
}

func (r *rig) owners() (owners []int) {
	for _, p := range r.groupInfo().Partitions {
		owners = append(owners, p.Member)
	}
	return owners
}

func TestPollCommitAndRewind(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.withGroup(1)
		r.put(0, "a", "b", "c", "d")
		m := r.join()
		got := r.wantPoll(m, "a", "b", "c")
		r.wantLag(4)
		kit.Check(m.Commit(r.ctx))
		kit.Check(m.Commit(r.ctx, got[1]))
		kit.Check(m.Commit(r.ctx, got[0])) // never back
		r.wantLag(2)
		kit.Check(m.Rewind())
		r.wantPoll(m, "c", "d")
		kit.Check(m.Rewind())
		kit.Check(m.Commit(r.ctx, got[2]))
		r.wantPoll(m, "d")
		r.wantIdle(m)
		kit.Check(m.Close())
		r.acrossRestarts(func() {
			kit.WantEqual(t, r.groupInfo().Partitions[0], millrace.GroupPartition{Topic: "t", Committed: 3, Lag: 1})
			next := r.join()
			defer next.Close()
			r.wantPoll(next, "d")
		})
	})
}

func TestACommitSurvivesPowerLossAfterSync(t *testing.T) {
	r := onDisk(t, small, millrace.Options{})
	r.withGroup(1)
	r.put(0, "a", "b")
	m := r.join()
	kit.Check(m.Commit(r.ctx, r.take(m, 1)...))
	kit.Check(r.Sync(r.ctx))
	r.crash((*faultfs.FS).DropUnsynced)
	r.wantPoll(r.join(), "b")
}

func TestMemberRefusals(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		r.withGroup(1)
		r.put(0, "a", "b")
		m, stranger := r.join(), kit.Must(kit.Must(r.DeclareGroup("other", millrace.GroupConfig{Topics: []string{"t"}})).Join())
		kit.WantErr(t, errorOf(m.Poll(r.ctx, 0)), millrace.ErrInvalid)
		good := r.take(m, 1)[0]
		ahead := good
		ahead.Offset++
		for _, bad := range []millrace.Record{{}, ahead, r.records(millrace.ReadOptions{})[0], r.take(stranger, 1)[0]} {
			kit.WantErr(t, m.Commit(r.ctx, good, bad), millrace.ErrInvalid)
		}
		kit.WantErr(t, r.join().Commit(r.ctx, good), millrace.ErrStale)
		ctx, cancel := context.WithCancel(r.ctx)
		cancel()
		kit.WantErr(t, errorOf(m.Poll(ctx, 1)), context.Canceled)
		kit.Check(m.Close())
		kit.Check(m.Close())
		for _, err := range []error{errorOf(m.Poll(r.ctx, 1)), m.Commit(r.ctx, good), m.Rewind()} {
			kit.WantErr(t, err, millrace.ErrClosed)
		}
		r.wantLag(2)
	})
}

func TestPollIsBoundedInBytesAndFairToPartitions(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		r.withGroup(2)
		r.put(0, numbers(0, 5000)...)
		r.put(1, "quiet")
		m := r.join()
		if !slices.Contains(bodies(append(r.take(m, 100), r.take(m, 100)...)), "quiet") {
			t.Error("a busy partition starves a quiet one")
		}
		r.take(m, 4801)
		r.publish(slices.Repeat([]millrace.Message{{Body: make([]byte, 1<<20)}}, 20)...)
		if n := len(kit.Must(m.Poll(r.ctx, 1<<31-1))); n > 9 {
			t.Errorf("one Poll returned %d MiB", n)
		}
	})
}

func TestAssignmentIsBalancedAndMovesTheFewest(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		r.declare(millrace.TopicConfig{Partitions: 7})
		kit.Must(r.DeclareTopic("u", millrace.TopicConfig{Partitions: 5}))
		r.declareGroup(millrace.GroupConfig{Topics: []string{"t", "u"}})
		members, before := map[int]*millrace.Member{}, r.owners()
		// Only the partitions of the member that came or went may move.
		check := func(changed int) {
			t.Helper()
			after, shares := r.owners(), map[int]int{}
			for id := range members {
				shares[id] = 0
			}
			for i, owner := range after {
				if shares[owner]++; owner != before[i] && owner != changed && before[i] != changed {
					t.Fatalf("member %d changed %v to %v", changed, before, after)
				}
			}
			if sizes := slices.Sorted(maps.Values(shares)); len(sizes) != len(members) || sizes[len(sizes)-1]-sizes[0] > 1 {
				t.Fatalf("%d members own %v", len(members), after)
			}
			before = after
		}
		for id := 1; id <= 14; id++ {
			members[id] = r.join()
			check(id)
		}
		for _, id := range []int{3, 14, 1, 7, 8, 2, 13, 12, 4, 10, 5, 6, 11} {
			kit.Check(members[id].Close())
			delete(members, id)
			check(id)
		}
	})
}

func TestAPartitionMovesOnlyWhenItsOwnerLetsGo(t *testing.T) {
	for name, tc := range map[string]struct {
		letGo func(*rig, *millrace.Member, []millrace.Record) error
		want  string
	}{
		"commit": {func(r *rig, m *millrace.Member, held []millrace.Record) error { return m.Commit(r.ctx, held...) }, "b"},
		"rewind": {func(_ *rig, m *millrace.Member, _ []millrace.Record) error { return m.Rewind() }, "a"},
		"close":  {func(_ *rig, m *millrace.Member, _ []millrace.Record) error { return m.Close() }, "a"},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(t *testing.T, r *rig) {
				r.withGroup(2)
				r.publish(kit.Messages("a", "a")...)
				first := r.join()
				held := r.take(first, 2)
				r.publish(kit.Messages("b", "b")...)
				second := r.join()
				var got logbook
				go func() { got.add(bodies(r.take(second, 1))[0]) }()
				r.pass(time.Hour)
				kit.WantBodies(t, got.take())
				kit.Check(tc.letGo(r, first, held))
				r.pass(0)
				kit.WantBodies(t, got.take(), tc.want)
				if name != "close" {
					r.wantPoll(first, tc.want) // the partition that stays
					kit.WantErr(t, first.Commit(r.ctx, held...), millrace.ErrStale)
				}
			})
		})
	}
}

func TestSeekOnALiveGroup(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		g := r.withGroup(2)
		r.put(0, "a", "b")
		r.pass(time.Minute)
		between := r.Now()
		r.put(0, "c")
		m := r.join()
		held := r.take(m, 3)
		kit.Check(g.Seek(r.ctx, millrace.AtTime(between)))
		kit.WantErr(t, m.Commit(r.ctx, held...), millrace.ErrStale)
		held = r.wantPoll(m, "c")
		kit.Check(g.Seek(r.ctx, millrace.AtPositions(at(1, 0)))) // partition 0 is left as it is
		kit.Check(m.Commit(r.ctx, held...))
		for _, bad := range []millrace.Start{millrace.AtOffset(-1), millrace.AtPositions(at(0, 0), at(2, 0))} {
			kit.WantErr(t, g.Seek(r.ctx, bad), millrace.ErrInvalid)
		}
		r.wantLag(0)

		woken := make(chan []millrace.Record)
		go func() { woken <- r.take(m, 3) }()
		r.pass(0)
		kit.Check(g.Seek(r.ctx, millrace.Oldest()))
		kit.WantBodies(t, bodies(<-woken), "a", "b", "c")

		kit.Check(g.Seek(r.ctx, millrace.AtOffset(100))) // it stops at the end
		r.put(0, "d")
		r.wantPoll(m, "d")
		kit.Check(g.Seek(r.ctx, millrace.AtOffset(1)))
		r.crash((*faultfs.FS).DropUnsynced)
		r.wantLag(3)
	})
}

func TestSeekInSeveralTopics(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		r.declare(millrace.TopicConfig{})
		r.put(0, "t0", "t1")
		kit.Check(kit.Must(r.DeclareTopic("u", millrace.TopicConfig{})).Publish(r.ctx, kit.Messages("u0", "u1")...))
		g := r.declareGroup(millrace.GroupConfig{Topics: []string{"u", "t", "u"}, From: millrace.Newest()})
		kit.WantErr(t, g.Seek(r.ctx, millrace.AtPositions(at(0, 1))), millrace.ErrInvalid)
		kit.WantErr(t, g.SeekTopic(r.ctx, "v", millrace.Oldest()), millrace.ErrNotFound)
		kit.Check(g.SeekTopic(r.ctx, "u", millrace.AtPositions(at(0, 1))))
		kit.WantEqual(t, r.wantPoll(r.join(), "u1")[0].Topic, "u")
		kit.Check(g.Seek(r.ctx, millrace.Oldest()))
		r.wantLag(4)
	})
}

func TestFromIsFixedWhenAGroupFirstMeetsATopic(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.declare(millrace.TopicConfig{})
		r.put(0, "before")
		kit.Check(kit.Must(r.DeclareTopic("u", millrace.TopicConfig{})).Publish(r.ctx, kit.Messages("u")...))
		r.declareGroup(millrace.GroupConfig{From: millrace.Newest()})
		r.put(0, "after")
		r.acrossRestarts(func() {
			r.declareGroup(millrace.GroupConfig{From: millrace.Newest()})
			r.wantLag(1)
		})
		r.declareGroup(millrace.GroupConfig{Topics: []string{"u"}})
		kit.Check(r.topic().AddPartitions(r.ctx, 1))
		r.put(1, "added")
		r.acrossRestarts(func() { r.wantLag(1) })
		r.declareGroup(millrace.GroupConfig{Topics: []string{"u", "t"}})
		kit.WantBodies(t, slices.Sorted(slices.Values(bodies(r.take(r.join(), 3)))), "added", "after", "u")
		r.acrossRestarts(func() {
			got := fmt.Sprint(r.groupInfo().Partitions[0].Topic, r.groupInfo().Partitions[2].Topic, r.groupInfo().Lag)
			kit.WantEqual(t, got, "tu3")
		})
	})
}

func TestRedeclaringALiveGroup(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		r.withGroup(1)
		u := kit.Must(r.DeclareTopic("u", millrace.TopicConfig{}))
		kit.Check(u.Publish(r.ctx, millrace.Message{Body: []byte("filtered")}, millrace.Message{RoutingKey: "x", Body: []byte("u")}))
		r.put(0, "a", "b")
		m := r.join()
		held := r.wantPoll(m, "a")
		r.declareGroup(millrace.GroupConfig{Topics: []string{"u"}, Filter: millrace.Filter{Pattern: "x"}})
		kit.WantErr(t, m.Commit(r.ctx, held...), millrace.ErrStale)
		r.wantPoll(m, "u")
		r.wantIdle(m)
		r.declareGroup(millrace.GroupConfig{})
		r.wantPoll(m, "a", "b")
	})
}

func TestHundredsOfGroupsShareTheStoredBytes(t *testing.T) {
	r := onDisk(t, host.Host{}, millrace.Options{Durability: millrace.Written})
	r.declare(millrace.TopicConfig{Partitions: 2})
	for _, name := range numbers(0, 300) {
		kit.Must(r.DeclareGroup(name, millrace.GroupConfig{Topics: []string{"t"}}))
	}
	r.reopen()
	before := r.Disk.Used()
	r.publish(noise(400, 1000)...)
	for i, g := range kit.Must(r.Groups()) {
		m := kit.Must(g.Join())
		kit.Check(m.Commit(r.ctx, r.take(m, i)...))
	}
	r.reopen()
	if grew := r.Disk.Used() - before; grew > 2<<20 {
		t.Errorf("400 kB of records took %d bytes", grew)
	}
	for i, g := range kit.Must(r.Groups()) {
		kit.WantEqual(t, kit.Must(g.Lag()), int64(400-i))
	}
}

func TestAMemberForEachOfManyPartitionsOwnsOne(t *testing.T) {
	const partitions = 300
	inMemory(t, func(t *testing.T, r *rig) {
		r.declare(millrace.TopicConfig{Partitions: partitions})
		r.declareGroup(millrace.GroupConfig{})
		var members []*millrace.Member
		for range partitions {
			members = append(members, r.join())
		}
		for i, p := range r.groupInfo().Partitions {
			r.put(i, fmt.Sprint(p.Member))
		}
		for i, m := range members {
			r.wantPoll(m, fmt.Sprint(i+1))
		}

		// What a member leaves goes to one that is waiting already.
		polled := make(chan []millrace.Record, partitions)
		for _, m := range members[1:] {
			go func() {
				records, _ := m.Poll(r.ctx, 1) // the others end with the test
				polled <- records
			}()
		}
		synctest.Wait()
		kit.Check(members[0].Close())
		kit.WantBodies(t, bodies(<-polled), "1")
	})
}
