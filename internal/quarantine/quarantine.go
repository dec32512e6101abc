// Package quarantine keeps a message that kills the process from taking others with it.
//
// Every message in flight at a crash spends an attempt, and nothing tells which was at
// fault. So once that has happened twice, or just before its last attempt, a message runs
// apart from all others that have been through a crash. The next crash then costs only
// messages that can afford it. It changes nothing that is stored.
package quarantine

import (
	"time"

	"github.com/millrace/millrace/internal/alarm"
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

// A Waiter has been refused, and is told when to ask again.
type Waiter interface{ GateOpened() }

// Gate admits one broker's messages that are at risk. The broker's lock guards it.
//
// A pass keeps others out until it lapses, so that a long job does not hold them up, nor a
// consumer that waits for them. Even after that, a last attempt never runs beside a suspect
// or another last attempt that a handler holds.
type Gate struct {
	core    *core.Core
	fresh   int           // passes that have not lapsed
	alone   bool          // the one fresh pass admits no other
	handled [Last + 1]int // passes that handlers hold, by risk
	waiters map[Waiter]bool
}

// NewGate returns a gate that is free.
func NewGate(c *core.Core) *Gate { return &Gate{core: c, waiters: map[Waiter]bool{}} }

// Admits reports whether a message may be handed out now. If not, w is told when to ask again.
func (g *Gate) Admits(r Risk, w Waiter) bool {
	admits := true
	switch r {
	case None:
	case Exposed:
		admits = g.fresh == 0 || !g.alone
	case Suspect:
		admits = g.fresh+g.handled[Last] == 0
	case Last:
		admits = g.fresh+g.handled[Last]+g.handled[Suspect] == 0
	}
	if !admits {
		g.waiters[w] = true
	}
	return admits
}

// Pass is held for a message while it is in flight.
type Pass struct {
	gate    *Gate
	handled Risk // None unless a handler holds it
	fresh   bool
	lapse   alarm.Alarm
}

// How long a pass stays fresh.
const (
	handlerLapse = time.Minute
	pullLapse    = time.Second
)

// Enter returns the pass of a message that has been admitted.
func (g *Gate) Enter(r Risk, forHandler bool) *Pass {
	p, lasts := &Pass{gate: g, fresh: true}, pullLapse
	if forHandler {
		p.handled, lasts = r, handlerLapse
	}
	g.fresh, g.alone = g.fresh+1, r.Alone()
	g.handled[p.handled]++
	p.lapse.InitSteady(g.core.Alarms(), func(int64) { p.expire() })
	p.lapse.Set(spec.Later(g.core.Clock().Steady(), lasts))
	return p
}

// Leave gives the pass up, unless it is nil. It is called once.
func (p *Pass) Leave() {
	if p != nil {
		p.gate.handled[p.handled]--
		p.lapse.Stop()
		p.expire()
	}
}

func (p *Pass) expire() {
	g := p.gate
	if p.fresh {
		p.fresh, g.fresh = false, g.fresh-1
	}
	if g.fresh == 0 {
		for w := range g.waiters {
			w.GateOpened()
		}
		clear(g.waiters)
	}
}
