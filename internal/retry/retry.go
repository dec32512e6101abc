// Package retry decides when a failed message is tried again, and reads what a
// handler's error says about that.
package retry

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"strings"
	"time"
)

// Policy has the fields of a millrace.RetryPolicy, which documents them.
type Policy struct {
	MaxAttempts            int
	MinBackoff, MaxBackoff time.Duration
}

const (
	defaultAttempts = 10
	defaultMin      = time.Second
	defaultMax      = 5 * time.Minute
)

// Exhausted reports whether that many attempts are all that p allows.
func (p Policy) Exhausted(attempts int) bool {
	return p.MaxAttempts >= 0 && attempts >= cmp.Or(p.MaxAttempts, defaultAttempts)
}

// Wait returns the pause after a failed attempt, counted from 1. A bound that
// was left out gives way to one that was set.
func (p Policy) Wait(attempt int, f Failure) time.Duration {
	if f.delay != nil {
		return f.delay.wait
	}
	if p.MinBackoff < 0 {
		return 0
	}
	high := cmp.Or(p.MaxBackoff, max(defaultMax, p.MinBackoff))
	low := cmp.Or(p.MinBackoff, min(defaultMin, high))
	wait := high
	if doublings := max(attempt-1, 0); low <= high>>doublings {
		wait = low << doublings
	}
	from, to := max(low, wait-wait/4), wait+min(high-wait, wait/4)
	return from + rand.N(to-from+1)
}

type permanent struct{ error }

func (p *permanent) Unwrap() error { return p.error }

// Permanent marks err as not worth another attempt.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &permanent{err}
}

// IsPermanent reports whether err wraps a result of Permanent.
func IsPermanent(err error) bool {
	_, ok := errors.AsType[*permanent](err)
	return ok
}

type delayed struct {
	error
	wait time.Duration
}

func (d *delayed) Unwrap() error { return d.error }

// After marks err with the pause before the next attempt.
func After(wait time.Duration, err error) error {
	if err == nil {
		return nil
	}
	return &delayed{err, max(wait, 0)}
}

// Failure is what the engine needs to know of an error. It is read before the
// engine's lock is taken, since an error's methods are the caller's code.
type Failure struct {
	Cause     string
	Permanent bool
	delay     *delayed
}

// maxCause bounds the text that is stored with a dead letter.
const maxCause = 4 << 10

// Read returns the Failure that err describes.
func Read(err error) Failure {
	if err == nil {
		return Failure{}
	}
	cause := err.Error()
	if len(cause) > maxCause {
		cause = strings.ToValidUTF8(cause[:maxCause], "")
	}
	f := Failure{Cause: cause, Permanent: IsPermanent(err)}
	f.delay, _ = errors.AsType[*delayed](err)
	return f
}
