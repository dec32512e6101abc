package job

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/millrace/millrace/internal/errs"
)

// Run is one delivery of a tracked job. Its methods need no lock.
type Run struct {
	ID       string
	First    bool // the job has never been handed out before
	Reported bool

	cancelled atomic.Bool
	interrupt atomic.Pointer[context.CancelCauseFunc]
}

// ErrCancelled is why a run is interrupted.
var ErrCancelled = fmt.Errorf("%w: the job has been cancelled", errs.ErrStale)

// Cancelled reports whether the job has been cancelled. It is false for a nil Run.
func (r *Run) Cancelled() bool { return r != nil && r.cancelled.Load() }

// OnCancel has interrupt called if the job is cancelled, or has been.
func (r *Run) OnCancel(interrupt context.CancelCauseFunc) {
	if r.interrupt.Store(&interrupt); r.Cancelled() {
		interrupt(ErrCancelled)
	}
}

// Cancel marks the run as cancelled, and interrupts it.
func (r *Run) Cancel() {
	r.cancelled.Store(true)
	if interrupt := r.interrupt.Load(); interrupt != nil {
		(*interrupt)(ErrCancelled)
	}
}
