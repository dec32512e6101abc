package stream_test

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	_ "time/tzdata" // for machines that have no zones

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
	"github.com/millrace/millrace/stream"
)

func joined(a, b string) string { return strings.TrimSpace(a + " " + b) }

func TestASessionEndsAtTheFirstGapThatIsTooLong(t *testing.T) {
	withRig(t, func(r *rig) {
		j := stream.NewJob(r.broker, "job", stream.Config{})
		in := r.topic("clicks", 1)
		report(r, stream.SessionsIn(stream.From(j, in, stream.String()), stream.Session{Gap: 10 * time.Second, Grace: 15 * time.Second}, stream.String(), joined, joined))
		r.start(j)
		kit.Check(in.Publish(r.Context(), at(0, 20, 10, 31, 45)...)) // 10 joins 0 to 20
		r.wantOut()
		kit.Check(in.Publish(r.Context(), at(46, 30)...))
		r.wantOut("0..20=0 10 20")
		r.wantAside("late 30")
	})
}

func TestAnUnpaidOrderIsReportedWhileTheInputIsIdle(t *testing.T) {
	withRig(t, func(r *rig) {
		j, orders := r.job(stream.Config{WallClock: true})
		payments := r.topic("payments", 2)
		stream.LeftJoin(orders, stream.From(j, payments, stream.String()), stream.Within{Span: 15 * time.Minute},
			func(order, _ string, paid bool) string { return fmt.Sprint(order, " ", paid) }).To(r.out, stream.String())
		r.start(j)
		time.Sleep(7 * time.Minute)
		r.add(0, keyed("1", "one"), keyed("2", "two"))
		time.Sleep(15 * time.Minute)
		kit.Check(payments.Publish(r.Context(), keyed("2", "")))
		time.Sleep(15 * time.Second) // the grace, and Idle
		r.wantOut("two true")
		time.Sleep(2 * time.Second)
		r.wantOut("two true", "one false")
		time.Sleep(time.Hour)
		r.wantOut("two true", "one false")
		kit.WantEqual(r, r.stateRows(), 4)
	})
}

func TestDistinctForgetsAnIDAfterItsSpan(t *testing.T) {
	withRig(t, func(r *rig) {
		j, values := r.job(stream.Config{})
		values.Distinct(stream.Within{Span: time.Minute}, func(v string) string { return v[1:] }).To(r.out, stream.String())
		for i, e := range []struct {
			id     string
			second int64
		}{{"a", 0}, {"a", 0}, {"", 1}, {"", 1}, {"b", 30}, {"a", 60}, {"a", 61}, {"b", 30}, {"c", 30}, {"a", 58}} {
			r.add(0, millrace.Message{Key: fmt.Sprint(i), Body: fmt.Append(nil, i, e.id), Time: time.Unix(e.second, 0)})
		}
		kit.Check(j.Seal(r.Context(), time.Unix(122, 0)))
		r.wantOut("0a", "2", "3", "4b", "6a")
		r.wantAside("late 8c")
		kit.WantEqual(r, r.stateRows(), 3)
	})
}

// Each failed batch is undone in memory, with the values that it added to the steps.
func TestTimedStepsWaitForRoomWithLargeValues(t *testing.T) {
	withRig(t, func(r *rig) {
		small := kit.Must(r.broker.DeclareQueue("small", millrace.QueueConfig{MaxLength: 2}))
		j, values := r.job(stream.Config{WallClock: true, Logger: slog.New(slog.DiscardHandler)})
		once := values.Distinct(stream.Within{Span: time.Hour}, strings.TrimSpace)
		even := once.Filter(func(v string) bool { return v[1]%2 == 0 })
		outer := stream.LeftJoin(once, even, stream.Within{Span: time.Minute}, func(l, _ string, found bool) string { return fmt.Sprint(l[:2], found) })
		stream.Map(stream.SessionsIn(outer, stream.Session{Gap: time.Second}, stream.String(), joined, joined), func(w stream.Windowed[string]) string {
			return w.Value
		}).To(small, stream.String())
		outer.To(small, stream.String())
		var got, want []string
		for i := 10; i < 30; i++ {
			m := millrace.Message{Key: fmt.Sprint(i), Body: fmt.Append(nil, i, strings.Repeat(" ", 300<<10)), Time: time.Unix(int64(20*i), 0)}
			r.add(i%2, m, m)
			want = append(want, fmt.Sprint(m.Key, i%2 == 0), fmt.Sprint(m.Key, i%2 == 0))
		}
		r.start(j)
		for range 40 {
			time.Sleep(time.Minute)
			got = append(got, kit.Drain(small)...)
		}
		wantLines(r, got, want)
		kit.WantEqual(r, r.stateRows(), 4)
	})
}

// Merge changes its first argument in place, and aggregates may take megabytes.
func TestManyOverlappingWindowsShareNoAggregate(t *testing.T) {
	for _, size := range []int{1, 1 << 20} {
		withRig(t, func(r *rig) {
			j, values := r.job(stream.Config{})
			merge := func(a, b []byte) []byte { a[0] += b[0]; return a }
			counts := stream.AggregateIn(values.KeyBy(func(v string) string { return v[:len(v)-1] }), stream.Window{Size: 9 * time.Second, Hop: time.Second}, stream.Bytes(),
				func(a []byte, _ string) []byte { return merge(append(a, make([]byte, size-len(a))...), []byte{1}) }, merge)
			stream.Map(counts, func(w stream.Windowed[[]byte]) string { return fmt.Sprint(w.Key, w.End.Unix(), "=", w.Value[0]) }).To(r.out, stream.String())
			var want []string
			for _, key := range []string{"a", "b", "c", "d"} {
				for end := 1; end < 15; end++ {
					want = append(want, fmt.Sprint(key, end, "=", min(end, 6, 15-end)))
				}
			}
			for i := range 24 {
				r.add(0, millrace.Message{Body: fmt.Appendf(nil, "%c%d", 'a'+i%4, i/4), Time: time.Unix(int64(i/4), 0)})
			}
			kit.Check(j.Seal(r.Context(), time.Unix(15, 0)))
			wantLines(r, r.sortedOut(), want)
		})
	}
}

func TestDaysBeginAtMidnightThroughDaylightSaving(t *testing.T) {
	for _, tc := range []struct {
		zone, day, want string
	}{
		{"Europe/Berlin", "1999-03-28", "28 00:00+01 for 23h0m0s"},
		{"Europe/Berlin", "1999-10-31", "31 00:00+02 for 25h0m0s"},
		{"America/Sao_Paulo", "1999-10-03", "03 01:00-02 for 23h0m0s"}, // it had no midnight
		{"America/Sao_Paulo", "1999-02-20", "20 00:00-02 for 25h0m0s"}, // 23:00 came twice
		{"Australia/Lord_Howe", "1999-10-31", "31 00:00+10 for 23h30m0s"},
		{"Asia/Kolkata", "1996-12-31", "31 00:00+05 for 24h0m0s"},
	} {
		withRig(t, func(r *rig) {
			zone := kit.Must(time.LoadLocation(tc.zone))
			j, values := r.job(stream.Config{})
			stream.Map(stream.CountIn(values, stream.Window{Size: 24 * time.Hour, Location: zone}), func(w stream.Windowed[int64]) string {
				return fmt.Sprint(w.Start.Format("02 15:04-07"), " for ", w.End.Sub(w.Start))
			}).To(r.out, stream.String())
			r.add(0, millrace.Message{Time: kit.Must(time.ParseInLocation(time.DateTime, tc.day+" 12:00:00", zone))})
			kit.Check(j.Seal(r.Context(), time.Now()))
			r.wantOut(tc.want)
		})
	}
}

// The model walks through time by quarters of an hour, and notes when the clocks first show each hour.
func TestWindowsInAZoneAgreeWithItsClocks(t *testing.T) {
	changes := [][2]string{
		{"Europe/Berlin", "1999-03-28"}, {"Europe/Berlin", "1999-10-31"}, {"America/Sao_Paulo", "1999-10-03"}, {"America/Havana", "1999-10-31"},
		{"Australia/Lord_Howe", "1999-03-28"}, {"Pacific/Chatham", "1999-10-03"}, {"Pacific/Kwajalein", "1993-08-21"},
	}
	for seed := range uint64(3 * len(changes)) {
		rng, change := rand.New(rand.NewPCG(seed, 2)), changes[seed/3]
		zone, from := kit.Must(time.LoadLocation(change[0])), kit.Must(time.Parse(time.DateOnly, change[1])).Unix()-2*86400
		size, hop := []int64{24, 48, 1 + rng.Int64N(6)}[seed%3], []int64{24, 24, 1}[seed%3]
		reached := map[int64]int64{}
		for now, hour := from-4*86400, int64(0); now < from+9*86400; now += 900 {
			_, offset := time.Unix(now, 0).In(zone).Zone()
			for shown := (now + int64(offset)) / 3600; hour == 0 || hour < shown; reached[hour] = now {
				hour = max(hour+1, shown-48)
			}
		}
		t.Run(fmt.Sprint(change, " seed ", seed), func(t *testing.T) {
			withRig(t, func(r *rig) {
				counts := map[int64]int{} // by first hour
				for now := from; now < from+4*86400; now += rng.Int64N(3) * 900 {
					second := now - rng.Int64N(2)*rng.Int64N(3600)
					r.add(rng.IntN(2), at(second)...)
					for hour, start := range reached {
						if hour%hop == 0 && start <= second && second < reached[hour+size] {
							counts[hour]++
						}
					}
					if rng.IntN(40) == 0 {
						kit.Check(r.counter(stream.Config{BatchSize: 1 + rng.IntN(9)}, zoned(size, hop, zone)).CatchUp(r.Context()))
					}
				}
				kit.Check(r.counter(stream.Config{}, zoned(size, hop, zone)).Seal(r.Context(), time.Now()))
				var want []string
				for hour, n := range counts {
					want = append(want, fmt.Sprintf("%d..%d=%d", reached[hour], reached[hour+size], n))
				}
				wantLines(r, r.sortedOut(), want)
				r.wantAside()
				kit.WantEqual(r, r.stateRows(), 4)
			})
		})
	}
}

func zoned(size, hop int64, zone *time.Location) stream.Window {
	return stream.Window{Size: seconds(3600 * size), Hop: seconds(3600 * hop), Grace: time.Hour, Location: zone}
}
