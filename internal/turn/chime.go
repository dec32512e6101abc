package turn

import (
	"sync"
	"time"
)

// Chime is one timer for all who wait, since one each would cost more than a transaction.
type Chime struct {
	mu      sync.Mutex
	rung    chan struct{} // nil unless the timer is set, or the chime has stopped
	timer   *time.Timer
	stopped bool
}

// Next returns a channel that is closed within a second, or on Stop.
func (h *Chime) Next() <-chan struct{} {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.rung == nil {
		h.rung, h.timer = make(chan struct{}), time.AfterFunc(time.Second, h.ring)
	}
	return h.rung
}

func (h *Chime) ring() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.stopped {
		close(h.rung)
		h.rung = nil
	}
}

// Stop ends every wait, given a channel that is closed.
func (h *Chime) Stop(closed chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.rung != nil {
		h.timer.Stop()
		close(h.rung)
	}
	h.rung, h.stopped = closed, true
}
