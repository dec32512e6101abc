package faults

import (
	"slices"
	"testing"
	"time"

	"github.com/millrace/millrace"
	"github.com/millrace/millrace/internal/kit"
)

const year = 365 * 24 * time.Hour

func TestEventTimesDoNotAffectRetention(t *testing.T) {
	eachRestart(t, func(t *testing.T, m *machine, restart func()) {
		cfg := millrace.TopicConfig{Retention: millrace.Retention{MaxAge: 2 * time.Hour}}
		for _, year := range []int{2100, 1970} {
			at := time.Date(year, 1, 1, 0, 0, 1, 0, time.UTC)
			kit.Check(m.topic("events", cfg).Publish(t.Context(), millrace.Message{Time: at, Body: []byte(at.Format("2006"))}))
			m.Clock.Advance(40 * time.Minute)
		}
		for _, want := range [][]string{{"2100", "1970"}, {"1970"}, nil} {
			restart()
			kit.WantBodies(t, kit.Read(t, m.topic("events", cfg), millrace.ReadOptions{}), want...)
			m.Clock.Advance(50 * time.Minute)
		}
	})
}

// However the clock has stepped, AtTime leaves out no record appended at or after
// its time, and begins with one of them.
func TestAtTimeAfterClockSteps(t *testing.T) {
	story := func(t *testing.T, m *machine, between func()) {
		var bodies []string
		var times []time.Time // just before each run of records
		for i, step := range []time.Duration{0, time.Hour, -3 * time.Hour, time.Hour, year, -year, 5 * time.Hour} {
			between()
			m.Clock.Step(step)
			run := kit.Numbered(string(rune('a'+i))+string(make([]byte, 2000)), 50) // more than a block
			times, bodies = append(times, m.Now()), append(bodies, run...)
			m.publish(m.topic("events", millrace.TopicConfig{}), run...)
		}
		for _, at := range times {
			first := slices.IndexFunc(times, func(appended time.Time) bool { return !appended.Before(at) })
			got := kit.Read(t, m.topic("events", millrace.TopicConfig{}), millrace.ReadOptions{From: millrace.AtTime(at)})
			if want := bodies[first*50:]; !slices.Equal(got, want) {
				t.Errorf("AtTime(%v) gives %d records, want the last %d", at, len(got), len(want))
			}
		}
	}
	t.Run("live", func(t *testing.T) { story(t, started(t, millrace.Options{}), func() {}) })
	eachRestart(t, story)
}

func TestClockStepsLeaveLeasesAlone(t *testing.T) {
	for _, step := range []time.Duration{year, -year} {
		m := started(t, millrace.Options{})
		q := m.queue("jobs", millrace.QueueConfig{AckTimeout: time.Hour})
		m.publish(q, "acked", "forgotten")
		held := kit.Must(q.ReceiveBatch(t.Context(), 2))
		m.Clock.Step(step)
		m.Clock.Advance(50 * time.Minute)
		kit.WantBodies(t, kit.Drain(q))
		kit.Check(held[0].Ack())
		m.Clock.Advance(20 * time.Minute)
		kit.WantBodies(t, kit.Drain(q), "forgotten")
	}
}

func TestTimersSetAfterAStepBackFireOnTime(t *testing.T) {
	eachRestart(t, func(t *testing.T, m *machine, restart func()) {
		for range 2 {
			kit.Check(jobs(m).Publish(t.Context(), millrace.Message{Body: []byte("due"), DeliverAt: m.Now().Add(time.Hour)}))
			kit.WantBodies(t, kit.Drain(jobs(m)))
			m.Clock.Advance(2 * time.Hour)
			kit.WantBodies(t, kit.Drain(jobs(m)), "due")
			kit.Check(m.Sync(t.Context()))
			m.Clock.Step(-year)
			restart()
		}
	})
}
