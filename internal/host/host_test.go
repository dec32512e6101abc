package host

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestWallIsNeverBeforeAnEarlierNow(t *testing.T) {
	c := NewClock()
	for range 200_000 {
		before, wall, after := time.Now().UnixNano(), c.Wall(), time.Now().UnixNano()
		if wall < before || wall > after+int64(2*time.Microsecond) {
			t.Fatalf("Wall is %d, between %d and %d", wall, before, after)
		}
	}
}

func TestWallIsExactInFakeTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := NewClock()
		for _, step := range []time.Duration{0, 0, 1, time.Microsecond, time.Hour} {
			time.Sleep(step)
			if got, want := c.Wall(), time.Now().UnixNano(); got != want {
				t.Fatalf("Wall is %d, want %d", got, want)
			}
		}
	})
}
