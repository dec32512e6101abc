package backlog

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/heap"
	"github.com/millrace/millrace/internal/spec"
)

// tenant is what a queue knows of a tenant that has a lane, is paused, or counts against a limit.
type tenant struct {
	backlog *Backlog
	name    string
	lanes   []*lane

	inFlight int
	shown    int                // to a rate limiter, which counts its batch
	nextAt   int64              // the steady time of its next delivery, under PerSecond
	resting  heap.Node[*tenant] // until then
	paused   bool
	blocked  bool // it is paused, or at a limit

	// held is its messages from shared lanes that have been read while it was blocked, in order of
	// delivery. They are few, since a busy tenant gets a lane. Unless it is blocked, the first is
	// also among its log's returned.
	held []*Message
}

// tenant returns the one with a name, making it if need be.
func (b *Backlog) tenant(name string) *tenant {
	if name == "" {
		return &b.noTenant
	}
	t := b.tenants[name]
	if t == nil {
		t = &tenant{backlog: b, name: strings.Clone(name)}
		b.tenants[t.name] = t
	}
	return t
}

// holdsBack reports whether the tenant's own lanes of a priority must wait.
func (t *tenant) holdsBack(priority uint8) bool {
	return t.blocked || len(t.held) > 0 && t.held[0].Log.lane.level.priority >= priority
}

// review acts on a change to what blocks the tenant, and forgets it if there is nothing to know.
func (t *tenant) review() {
	b := t.backlog
	switch t.blocked = t.isBlocked(); {
	case t.blocked:
		return
	case t.name == "":
		for _, v := range b.levels {
			if v.plain != nil {
				v.plain.list()
			}
		}
	case len(t.held) > 0:
		if t.held[0].withheldIn == nil { // one that is shown comes back by itself
			t.held[0].GiveBack()
		}
	case t.inFlight+t.shown == 0 && len(t.lanes) == 0:
		delete(b.tenants, t.name)
		return
	}
	for _, n := range t.lanes {
		n.list()
	}
	b.owner.Wake()
}

// PassesTenant reports whether the tenant of m lets it go now. If not, it is held.
func (m *Message) PassesTenant() bool { return m.Log.lane.tenant != nil || m.passesInSharedLane() }

func (m *Message) passesInSharedLane() bool {
	b := m.Log.backlog
	if len(b.tenants) == 0 {
		return true
	}
	t := b.tenants[m.Record.Envelope().Tenant]
	if t == nil || !t.blocked && len(t.held) == 0 {
		return true
	}
	if m.heldBy == nil {
		m.hold(t)
	}
	if t.blocked || t.held[0] != m {
		m.setAside()
		return false
	}
	return true
}

// keepPlace keeps a message that comes back to a shared lane ahead of its tenant's later ones.
func (m *Message) keepPlace() {
	if m.Log.lane.tenant == nil {
		m.hold(m.Log.backlog.tenant(m.Record.Envelope().Tenant))
	}
}

func (m *Message) hold(t *tenant) {
	t.held, m.heldBy = slices.Insert(t.held, m.placeAmong(t.held), m), t
	t.backlog.held++
	if m.countedHeld = !t.paused; m.countedHeld {
		m.Log.lane.held++
	}
}

func (m *Message) unhold() {
	t := m.heldBy
	t.backlog.held--
	if m.heldBy = nil; m.countedHeld {
		m.countedHeld = false
		m.Log.lane.held--
	}
	t.held = slices.DeleteFunc(t.held, func(o *Message) bool { return o == m })
	t.review()
}

// enterTenant counts a message that is being leased against its tenant's limits.
func (m *Message) enterTenant() {
	b, t := m.Log.backlog, m.Log.lane.tenant
	if t != nil && !b.limitsTenants && m.heldBy == nil {
		m.tenant = t
		t.inFlight++
		return
	}
	limits := &b.Spec().PerTenant
	if t == nil && !b.limitsTenants {
		t = b.tenants[m.Record.Envelope().Tenant]
	} else if t == nil {
		t = b.tenant(m.Record.Envelope().Tenant)
	}
	if t == nil {
		return
	}
	m.tenant, t.inFlight = t, t.inFlight+1
	if limits.PerSecond > 0 {
		t.rest(time.Duration(min(float64(time.Second)/limits.PerSecond, 1<<62)))
	}
	if t.blocked = t.isBlocked(); m.heldBy != nil {
		m.unhold()
	}
}

func (t *tenant) isBlocked() bool {
	limits := &t.backlog.Spec().PerTenant
	return t.paused || t.resting.Queued() || limits.PerSecond > 0 && t.shown > 0 ||
		limits.MaxInFlight > 0 && t.inFlight+t.shown >= limits.MaxInFlight
}

// timerSlack is how late a delivery may come and not put off the next, so that a high rate is kept.
const timerSlack = int64(2 * time.Millisecond)

func (t *tenant) rest(interval time.Duration) {
	b := t.backlog
	now := b.Core().Clock().Steady()
	if t.nextAt == 0 || now-t.nextAt > timerSlack {
		t.nextAt = now
	}
	if t.nextAt = spec.Later(t.nextAt, interval); t.nextAt > now {
		t.resting.Value = t
		b.resting.Set(&t.resting, t.nextAt)
		b.restAlarm.Set(t.nextAt)
	}
}

// endRests lets the tenants go on whose next delivery is due.
func (b *Backlog) endRests(int64) {
	b.endRestsUntil(b.Core().Clock().Steady(), core.StepsAtOnce)
}

func (b *Backlog) endRestsUntil(steady int64, most int) {
	for first := b.resting.Min(); first != nil; first, most = b.resting.Min(), most-1 {
		if first.Key() > steady || most == 0 {
			b.restAlarm.Set(first.Key())
			return
		}
		b.resting.Remove(first)
		first.Value.review()
	}
}

func (m *Message) leaveTenant() {
	t := m.tenant
	if m.tenant, t.inFlight = nil, t.inFlight-1; t.blocked || len(t.lanes) == 0 {
		t.review()
	}
}

// reviewTenants applies limits that have been declared anew.
func (b *Backlog) reviewTenants() {
	b.endRestsUntil(spec.Never, -1)
	b.noTenant.nextAt = 0
	b.noTenant.review()
	for _, name := range slices.Sorted(maps.Keys(b.tenants)) {
		b.tenants[name].nextAt = 0
		b.tenants[name].review()
	}
}

// Show withholds a message that a rate limiter is to count. Its tenant gets no more than it could take.
func (m *Message) Show() {
	b := m.Log.backlog
	if b.shown.Add(m); b.limitsTenants {
		t := b.tenant(m.Record.Envelope().Tenant)
		t.shown++
		t.blocked, b.shownOf = t.isBlocked(), append(b.shownOf, t)
	}
}

// EndShowing gives back all that have been shown.
func (b *Backlog) EndShowing() {
	b.shown.GiveBackAll()
	for _, t := range b.shownOf {
		t.shown--
		t.review()
	}
	b.shownOf = nil
}
