// Package calendar lays windows out by the clocks of a time zone.
package calendar

import (
	"sort"
	"time"

	"github.com/millrace/millrace/stream/internal/state"
)

// Calendar converts between instants and the local time in which windows are laid out.
// Both are nanoseconds since 1970, and with no zone they are the same. In a zone, windows
// start and end on whole local hours, and local time never goes back: an hour that the
// clocks repeat is one long hour.
type Calendar struct {
	Zone *time.Location

	// The local hour that was last looked up, and the instants that it spans.
	hour, from, to int64
}

const (
	hour = int64(time.Hour)

	// No zone is this far from UTC. None changes its offset twice within twice as long.
	maxOffset = 25 * hour
)

func (c *Calendar) offset(t int64) int64 {
	_, seconds := time.Unix(0, t).In(c.Zone).Zone()
	return int64(seconds) * int64(time.Second)
}

// Local returns the local time at an instant, in a zone rounded down to the hour.
func (c *Calendar) Local(t int64) int64 {
	if c.Zone == nil {
		return t
	}
	if t < c.from || t >= c.to {
		for c.hour = state.FloorTo(t+c.offset(t), hour); c.Instant(c.hour+hour) <= t; {
			c.hour += hour
		}
		c.from, c.to = c.Instant(c.hour), c.Instant(c.hour+hour)
	}
	return c.hour
}

// Instant returns when the clocks first reach a local time, or jump past it.
func (c *Calendar) Instant(local int64) int64 {
	if c.Zone == nil {
		return local
	}
	before, after := c.offset(local-maxOffset), c.offset(local+maxOffset)
	for _, offset := range [...]int64{before, after} {
		if c.offset(local-offset) == offset {
			return local - offset
		}
	}
	const second = int64(time.Second)
	jump := sort.Search(int((after-before)/second), func(i int) bool { return c.offset(local-after+int64(i)*second) == after })
	return local - after + int64(jump)*second
}

// EarliestLocal returns a local time that is no later than any at an instant.
func (c *Calendar) EarliestLocal(t int64) int64 {
	if c.Zone == nil || t == state.Forever {
		return t
	}
	return t - maxOffset
}

// Time is Instant as a time in the zone, or in UTC.
func (c *Calendar) Time(local int64) time.Time {
	if c.Zone == nil {
		return time.Unix(0, local).UTC()
	}
	return time.Unix(0, c.Instant(local)).In(c.Zone)
}
