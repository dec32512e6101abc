package job

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/millrace/millrace/internal/errs"
)

// Run is one delivery of a tracked job, or in a prefetch window one handler's. Its methods need no lock.
type Run struct {
	ID       string
	First    bool // the job has never been handed out before
	Reported bool

	cancelled atomic.Bool

	mu        sync.Mutex
	interrupt context.CancelCauseFunc
}

// NewRun returns nil for a message with no ID.
func NewRun(id string, first bool) *Run {
	if id == "" {
		return nil
	}
	return &Run{ID: id, First: first}
}

// ErrCancelled is why a run is interrupted.
var ErrCancelled = fmt.Errorf("%w: the job has been cancelled", errs.ErrStale)

// Cancelled reports whether the job has been cancelled. It is false for a nil Run.
func (r *Run) Cancelled() bool { return r != nil && r.cancelled.Load() }

// OnCancel has interrupt called if the job is cancelled, or has been.
func (r *Run) OnCancel(interrupt context.CancelCauseFunc) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.interrupt = interrupt; r.Cancelled() {
		interrupt(ErrCancelled)
	}
}

// Disown reverses OnCancel, and reports whether the function has not been called.
func (r *Run) Disown() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.interrupt = nil
	return !r.Cancelled()
}

// Cancel marks the run as cancelled, and interrupts it.
func (r *Run) Cancel() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cancelled.Store(true); r.interrupt != nil {
		r.interrupt(ErrCancelled)
	}
}
