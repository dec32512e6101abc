package topics

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/host"
	"github.com/millrace/millrace/internal/kit"
)

func retain(partitions int, rules millrace.Retention) millrace.TopicConfig {
	return millrace.TopicConfig{Partitions: partitions, Retention: rules}
}

func TestMaxAgeRemovesEachRecordOnTime(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.declare(retain(1, millrace.Retention{MaxAge: time.Hour}))
		for _, body := range numbers(0, 5) {
			r.publish(millrace.Message{Body: []byte(body), Time: time.Unix(1, 0)})
			r.pass(10 * time.Minute)
		}
		for first := range 5 {
			r.pass(9 * time.Minute)
			r.wantAll(numbers(first, 5)...)
			r.pass(time.Minute + time.Second/10)
			r.acrossRestarts(func() { r.wantAll(numbers(first+1, 5)...) })
		}
		kit.WantEqual(t, r.info().Partitions[0], millrace.PartitionInfo{First: 5, Next: 5})
		kit.WantEqual(t, r.info().Removed, 5)
		kit.WantEqual(t, kit.Must(r.topic().Append(r.ctx, millrace.Message{}))[0], at(0, 5))
	})
}

func TestMaxAgeKeepsUpWithManyPartitions(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		r.declare(retain(100, millrace.Retention{MaxAge: 2 * time.Second}))
		for range 50 {
			r.publish(noise(37, 1)...)
			r.pass(100 * time.Millisecond)
		}
		all := r.records(millrace.ReadOptions{})
		if len(all) < 19*37 || slices.ContainsFunc(all, func(r millrace.Record) bool { return time.Since(r.Time) > 3*time.Second }) {
			t.Fatalf("%d records are left, want those of the last two or three seconds", len(all))
		}
	})
}

func TestRetentionAppliesToWhatIsThereAlready(t *testing.T) {
	r := onDisk(t, small, millrace.Options{})
	r.declare(retain(40, millrace.Retention{}))
	r.publish(noise(4000, 100)...)
	r.pass(time.Hour)
	r.declare(retain(0, millrace.Retention{MaxBytes: 200 << 10, MaxAge: 2 * time.Hour}))
	kit.Eventually(r.t, "it fits", func() bool { return r.info().Bytes <= 220<<10 })
	if got := r.info().Bytes; got < 180<<10 {
		t.Errorf("only %d bytes are left", got)
	}
	kit.Check(r.Close())
	r.pass(time.Hour)
	r.Open()
	r.wantAll()
}

func TestRetentionFreesRealFilesOfAQuietTopic(t *testing.T) {
	r, dir := newRig(t, host.Host{}, millrace.Options{Durability: millrace.Written}), t.TempDir()
	r.Dir, r.Disk = dir, nil
	r.Open()
	size := func() (n int64) {
		kit.Check(filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, _ error) error {
			if info, err := entry.Info(); err == nil { // files come and go
				n += info.Size()
			}
			return nil
		}))
		return n
	}
	r.declare(retain(2, millrace.Retention{MaxAge: time.Hour}))
	for msgs := range slices.Chunk(noise(3200, 10<<10), 100) {
		r.publish(msgs...)
	}
	if size() < 30<<20 {
		t.Fatalf("only %d bytes were stored", size())
	}
	r.Clock.Advance(time.Hour)
	kit.Eventually(r.t, "the files shrink", func() bool { return size() < 8<<20 })
}

func TestATopicStaysNearMaxBytes(t *testing.T) {
	const limit, block = 1 << 20, 64 << 10
	for _, tc := range []struct {
		partitions, size int
		codec            millrace.Compression
		skewed           bool
	}{
		{1, 100, millrace.NoCompression, false},
		{4, 1000, millrace.NoCompression, false},
		{4, 1000, millrace.NoCompression, true},
		{1, 20_000, millrace.NoCompression, false},
		{2, 1000, millrace.Snappy, false},
	} {
		t.Run(fmt.Sprint(tc), func(t *testing.T) {
			r := onDisk(t, host.Host{}, millrace.Options{})
			r.declare(millrace.TopicConfig{Partitions: tc.partitions, Compression: tc.codec, Retention: millrace.Retention{MaxBytes: limit}})
			most, sent := int64(limit*11/10+tc.partitions*block), 0
			for msgs := range slices.Chunk(noise(5*limit/tc.size, tc.size), 50_000/tc.size) {
				if sent += len(msgs); tc.skewed && sent*tc.size > limit/2 {
					kit.Must(r.topic().AppendTo(r.ctx, 0, msgs...))
				} else {
					r.publish(msgs...)
				}
				if got := r.info().Bytes; got > most {
					t.Fatalf("the topic holds %d bytes, want at most %d", got, most)
				}
			}
			r.reopen()
			kit.Eventually(r.t, "the files fit", func() bool { return r.segmentBytes() <= most })
			info, kept := r.info(), len(r.records(millrace.ReadOptions{}))
			if info.Bytes < limit*9/10 || int64(kept*tc.size) > most || kept*tc.size < limit*7/10 {
				t.Errorf("%d bytes in %d records are left", info.Bytes, kept)
			}
			kit.WantEqual(t, info.Removed, int64(sent-kept))
		})
	}
}

func TestMaxBytesCountsCompressedBytes(t *testing.T) {
	r := onDisk(t, host.Host{}, millrace.Options{})
	r.declare(millrace.TopicConfig{Compression: millrace.Gzip, Retention: millrace.Retention{MaxBytes: 1 << 20}})
	for range 500 {
		r.publish(millrace.Message{Body: make([]byte, 10_000)})
	}
	r.acrossRestarts(func() { kit.WantEqual(t, r.info().Removed, 0) })
}

func TestKeepUnreadOverridesMaxAge(t *testing.T) {
	everywhere(t, func(_ *testing.T, r *rig) {
		r.declare(retain(1, millrace.Retention{MaxAge: time.Hour, KeepUnread: true}))
		r.put(0, "a", "b", "c")
		r.pass(2 * time.Hour)
		r.wantAll("a", "b", "c") // with no group, nothing counts as read
		r.declareGroup(millrace.GroupConfig{})
		kit.Must(r.DeclareGroup("slow", millrace.GroupConfig{Topics: []string{"t"}, From: millrace.AtOffset(1)}))
		m := r.join()
		kit.Check(m.Commit(r.ctx, r.take(m, 3)[1]))
		r.pass(time.Second)
		r.acrossRestarts(func() { r.wantAll("b", "c") })
		kit.Check(kit.Must(r.Group("slow")).Delete())
		r.pass(time.Second)
		r.wantAll("c")
		kit.Check(r.group().Seek(r.ctx, millrace.Newest()))
		r.pass(time.Second)
		r.wantAll()
	})
}

func TestKeepUnreadRefusesPublishersAtMaxBytes(t *testing.T) {
	for _, codec := range []millrace.Compression{millrace.NoCompression, millrace.Snappy} {
		everywhere(t, func(t *testing.T, r *rig) {
			const limit = 100_000
			r.declare(millrace.TopicConfig{Partitions: 2, Compression: codec, Retention: millrace.Retention{MaxBytes: limit, KeepUnread: true}})
			r.declareGroup(millrace.GroupConfig{})
			kit.WantErr(t, r.topic().Publish(r.ctx, noise(1, limit+1)...), millrace.ErrTooLarge)
			for round := range 3 {
				msgs, stored := noise(120, 1000), 0
				var err error
				for ; stored < len(msgs) && err == nil; stored++ {
					err = r.topic().Publish(r.ctx, msgs[stored])
				}
				if stored--; !errors.Is(err, millrace.ErrFull) || stored < 85 {
					t.Fatalf("round %d: %v after %d records", round, err, stored)
				}
				r.acrossRestarts(func() { kit.WantErr(t, r.topic().Publish(r.ctx, msgs[:10]...), millrace.ErrFull) })
				m := r.join()
				kit.Check(m.Commit(r.ctx, r.take(m, stored)...))
				kit.Check(m.Close())
				r.wantLag(0)
			}
		})
	}
}

func TestDropReadWaitsForEveryGroupAndQueue(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.declare(retain(1, millrace.Retention{DropRead: true}))
		r.put(0, "a", "b", "c")
		r.pass(time.Hour)
		r.wantAll("a", "b", "c")
		r.declareGroup(millrace.GroupConfig{})
		kit.Must(r.DeclareQueue("q", millrace.QueueConfig{Source: millrace.Source{Topic: "t"}, MaxLength: 1}))
		m := r.join()
		kit.Check(m.Commit(r.ctx, r.take(m, 3)[1]))
		kit.Must(kit.Must(r.Queue("q")).Stats())
		r.acrossRestarts(func() { r.wantAll("b", "c") })
		kit.WantBodies(t, kit.Drain(kit.Must(r.Queue("q"))), "a", "b", "c")
		r.wantAll("c")
		kit.WantEqual(t, r.info().Removed, 2)
	})
}

func TestAnOvertakenReadGetsOneGapAndGoesOn(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		r.declare(retain(2, millrace.Retention{MaxAge: time.Hour}))
		r.put(1, "a", "b", "c")
		r.pass(30 * time.Minute)
		r.put(1, "d")
		var got []string
		for record, err := range r.topic().Read(r.ctx, millrace.ReadOptions{}) {
			if got = append(got, string(record.Body)); err != nil {
				wantGap(t, err, millrace.GapError{Topic: "t", Partition: 1, First: 1, End: 3})
			} else if record.Offset == 0 {
				r.pass(31 * time.Minute)
				r.info()
			}
		}
		kit.WantBodies(t, got, "a", "", "d")
		wantGap(t, r.readError(from(millrace.AtOffset(2))), millrace.GapError{Topic: "t", Partition: 1, First: 2, End: 3})
		r.wantRead(from(millrace.AtOffset(3)), "d")
		r.wantRead(from(millrace.AtTime(time.Time{})), "d")
	})
}

// overtake leaves a group at offset 0 of a topic that holds only "d", at offset 3.
func overtake(r *rig, meanwhile func()) {
	r.declare(retain(1, millrace.Retention{MaxAge: time.Hour}))
	r.declareGroup(millrace.GroupConfig{})
	r.put(0, "a", "b", "c")
	meanwhile()
	r.pass(2 * time.Hour)
	r.put(0, "d")
	r.wantAll("d")
}

func TestAnOvertakenMemberGetsOneGapAndGoesOn(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		overtake(r, func() {})
		gap := millrace.GapError{Topic: "t", End: 3}
		r.wantLag(1)
		wantGap(t, r.group().Seek(r.ctx, millrace.AtOffset(0)), gap)
		wantGap(t, errorOf(r.join().Poll(r.ctx, 10)), gap)
		r.reopen()
		if r.Disk != nil {
			r.wantPoll(r.join(), "d")
		}
		kit.WantEqual(t, r.groupInfo().Missed, 3)
	})
}

func TestAGapIsReportedOnceThoughTheMemberRewinds(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		var m *millrace.Member
		overtake(r, func() {
			m = r.join()
			r.wantPoll(m, "a")
		})
		wantGap(t, errorOf(m.Poll(r.ctx, 10)), millrace.GapError{Topic: "t", First: 1, End: 3})
		r.wantPoll(m, "d")
		kit.Check(m.Rewind())
		if _, err := m.Poll(r.ctx, 10); err != nil { // "a" was never committed, so it may be reported now
			kit.WantErr(t, err, millrace.ErrGap)
		}
		if missed := r.groupInfo().Missed; missed > 3 {
			t.Errorf("Missed is %d, but only 3 offsets were ever removed", missed)
		}
	})
}

func TestConsumeLogsAndCountsAGap(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		overtake(r, func() {})
		c := consume(r, millrace.ConsumeOptions{}, accept)
		c.want("d")
		kit.WantEqual(t, r.groupInfo().Missed, 3)
		kit.WantEqual(t, len(r.log.take()), 1)
	})
}

func TestNothingAgesOutBeforeTheProgramCanDeclare(t *testing.T) {
	aged := func(age time.Duration) millrace.TopicConfig { return retain(1, millrace.Retention{MaxAge: age}) }
	for name, tc := range map[string]struct {
		first func(*rig)
		start int64
	}{
		"declared longer": {func(r *rig) { r.declare(aged(100 * time.Hour)) }, 0},
		"declared alike":  {func(r *rig) { r.declare(aged(time.Hour)) }, 1},
		"joined":          {func(r *rig) { r.join() }, 1},
		"left alone":      {func(r *rig) { r.pass(time.Minute) }, 1},
	} {
		t.Run(name, func(t *testing.T) {
			r := onDisk(t, small, millrace.Options{})
			r.declare(aged(time.Hour))
			r.declareGroup(millrace.GroupConfig{})
			r.put(0, "old")
			kit.Check(r.Close())
			r.pass(2 * time.Hour)
			r.Open()
			r.wantAll() // a read goes by the limit that stands
			kit.WantEqual(t, r.info().Partitions[0].First, 0)
			tc.first(r)
			kit.WantEqual(t, r.info().Partitions[0].First, tc.start)
			r.wantAll([]string{"old"}[tc.start:]...)
		})
	}
}

func TestARecordFromAClockThatWasAheadHoldsNothingBack(t *testing.T) {
	const years = 5 * 365 * 24 * time.Hour
	for _, misdated := range []int{1, 3000} {
		inMemory(t, func(t *testing.T, r *rig) {
			r.declare(millrace.TopicConfig{Retention: millrace.Retention{MaxAge: time.Hour}, DedupWindow: time.Hour})
			r.Clock.Step(years)
			r.publish(append(noise(misdated-1, 4<<10), millrace.Message{ID: "ahead"})...)
			r.pass(time.Minute)
			r.Clock.Step(-years)
			r.publish(millrace.Message{ID: "old", Body: []byte("old")})
			r.pass(50 * time.Minute)
			r.put(0, "young")
			kit.WantEqual(t, r.info().Partitions[0].First, 0)
			r.pass(11 * time.Minute)
			r.wantAll("young")
			r.publish(millrace.Message{ID: "ahead", Body: []byte("again")})
			r.pass(50 * time.Minute)
			r.wantAll("again")
		})
	}
}

func TestARecordFromAClockThatWasBehindTakesNoOtherWithIt(t *testing.T) {
	const years = 5 * 365 * 24 * time.Hour
	inMemory(t, func(t *testing.T, r *rig) {
		r.declare(retain(1, millrace.Retention{MaxAge: time.Hour}))
		r.put(0, "young")
		r.Clock.Step(-years)
		r.put(0, "misdated")
		r.declare(retain(1, millrace.Retention{MaxAge: 2 * time.Hour})) // which has retention look
		r.pass(time.Minute)
		r.Clock.Step(years - time.Hour) // still a little behind
		r.pass(2 * time.Hour)
		r.wantAll("young", "misdated")
	})
}

func TestARecordFromAClockThatWasAheadPushesOutNoOtherPartitions(t *testing.T) {
	inMemory(t, func(t *testing.T, r *rig) {
		r.declare(retain(4, millrace.Retention{MaxBytes: 1 << 20}))
		r.Clock.Step(50_000 * time.Hour)
		r.put(0, "ahead")
		r.Clock.Step(-50_000 * time.Hour)
		for range 100 {
			r.publish(noise(40, 1000)...)
			r.pass(time.Second)
		}
		for _, p := range r.info().Partitions {
			if held := p.Next - p.First; held < 150 {
				t.Errorf("a partition holds %d records of about 1,000", held)
			}
		}
	})
}

func TestANewGroupAfterDowntimeBeginsAtWhatIsRetained(t *testing.T) {
	r, cfg := onDisk(t, small, millrace.Options{Durability: millrace.Written}), retain(1, millrace.Retention{MaxAge: time.Hour})
	r.declare(cfg)
	r.put(0, "old")
	kit.Check(r.Close())
	r.pass(2 * time.Hour)
	r.Open()
	r.declare(cfg)
	r.declareGroup(millrace.GroupConfig{})
	r.put(0, "new")
	r.wantPoll(r.join(), "new")
}
