package spec

import (
	"math"
	"time"

	"github.com/millrace/millrace/segment"
)

// Never is later than any time that the engine waits for. Its times are in nanoseconds.
const Never = math.MaxInt64

// Later adds a duration to a time without overflowing.
func Later(t int64, d time.Duration) int64 {
	if d > 0 && t > Never-1-int64(d) {
		return Never - 1
	}
	return t + int64(d)
}

// UnixNano is t.UnixNano for any year, cut to lie between zero and Never.
func UnixNano(t time.Time) int64 { return min(max(int64(t.Sub(time.Unix(0, 0))), 0), Never-1) }

// Expiry returns when a record expires, by the shorter of its own TTL and ttl. A zero
// ttl is none.
func Expiry(r segment.Record, ttl time.Duration) int64 {
	if r.HasTTL() {
		if own := r.Envelope().TTL; ttl == 0 || own < ttl {
			ttl = own
		}
	}
	if ttl == 0 {
		return Never
	}
	return Later(r.Appended(), ttl)
}
