// Package quarantine keeps a message that kills the process from taking others with it.
//
// Every message in flight at a crash spends an attempt, and nothing tells which was at
// fault. So once that has happened twice, or just before its last attempt, a message runs
// apart from all others that have been through a crash. The next crash then costs only
// messages that can afford it. It changes nothing that is stored.
package quarantine

import (
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/spec"
)

// Risk is what a message's past says of its next attempt.
type Risk uint8

// The risks.
const (
	None    Risk = iota
	Exposed      // it was in flight at one crash, and may run beside others like it
	Suspect      // it was in flight at more
	Last         // it was in flight at a crash, and has one attempt left
)

// Assess returns the risk of a message that has been in flight at some crashes.
func Assess(crashes int, lastAttempt bool) Risk {
	switch {
	case crashes <= 0:
		return None
	case lastAttempt:
		return Last
	case crashes == 1:
		return Exposed
	}
	return Suspect
}

// Alone reports whether the message shares its batch with no other.
func (r Risk) Alone() bool { return r >= Suspect }

// A Waiter has been refused, and is woken when the gate is free.
type Waiter interface{ GateOpened() }

// Gate admits one broker's messages that are at risk. The broker's lock guards it.
type Gate struct {
	core    *core.Core
	passes  int
	alone   bool // the one pass admits no other
	waiters map[Waiter]bool
}

// NewGate returns a gate that is free.
func NewGate(c *core.Core) *Gate { return &Gate{core: c, waiters: map[Waiter]bool{}} }

// Admits reports whether a message may be handed out now. If not, w is told when to ask again.
func (g *Gate) Admits(r Risk, w Waiter) bool {
	if r == None || g.passes == 0 || r == Exposed && !g.alone {
		return true
	}
	g.waiters[w] = true
	return false
}

// Pass is held for a message while it is in flight.
type Pass struct {
	gate  *Gate // nil once it has been given up
	lapse core.Alarm
}

// A pass lapses, so that a long job does not hold up the others, nor a consumer that
// waits for them. Only a handler's last attempt keeps it to the end.
const (
	handlerLapse = time.Minute
	pullLapse    = time.Second
)

// Enter returns the pass of a message that has been admitted.
func (g *Gate) Enter(r Risk, forHandler bool) *Pass {
	p := &Pass{gate: g}
	g.passes, g.alone = g.passes+1, r.Alone()
	p.lapse.InitSteady(g.core, func(int64) { p.Leave() })
	switch now := g.core.Clock().Steady(); {
	case !forHandler:
		p.lapse.Set(spec.Later(now, pullLapse))
	case r != Last:
		p.lapse.Set(spec.Later(now, handlerLapse))
	}
	return p
}

// Leave gives the pass up. It may be nil, or have lapsed.
func (p *Pass) Leave() {
	if p == nil || p.gate == nil {
		return
	}
	g := p.gate
	p.gate = nil
	p.lapse.Stop()
	if g.passes--; g.passes == 0 {
		for w := range g.waiters {
			w.GateOpened()
		}
		clear(g.waiters)
	}
}
