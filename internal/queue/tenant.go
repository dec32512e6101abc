package queue

import (
	"cmp"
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
	queue *Queue
	name  string
	lanes []*lane

	inFlight int
	shown    int                // to a rate limiter, which counts its batch
	nextAt   int64              // the steady time of its next delivery, under PerSecond
	resting  heap.Node[*tenant] // until then
	paused   bool
	blocked  bool // it is paused, or at a limit

	// held is its messages from shared lanes that have been read while it was blocked, in order of
	// delivery. They are few, since a busy tenant gets a lane. Unless it is blocked, the first is
	// also among its log's returned.
	held []*message
}

// tenant returns the one with a name, making it if need be.
func (q *Queue) tenant(name string) *tenant {
	if name == "" {
		return &q.noTenant
	}
	t := q.tenants[name]
	if t == nil {
		t = &tenant{queue: q, name: strings.Clone(name)}
		q.tenants[t.name] = t
	}
	return t
}

// holdsBack reports whether the tenant's own lanes of a priority must wait.
func (t *tenant) holdsBack(priority uint8) bool {
	return t.blocked || len(t.held) > 0 && t.held[0].log.lane.level.priority >= priority
}

// review acts on a change to what blocks the tenant, and forgets it if there is nothing to know.
func (t *tenant) review() {
	q := t.queue
	switch t.blocked = t.isBlocked(); {
	case t.blocked:
		return
	case t.name == "":
		for _, v := range q.levels {
			if v.plain != nil {
				v.plain.list()
			}
		}
	case len(t.held) > 0:
		if t.held[0].withheldIn == nil { // one that is shown comes back by itself
			t.held[0].giveBack()
		}
	case t.inFlight+t.shown == 0 && len(t.lanes) == 0:
		delete(q.tenants, t.name)
		return
	}
	for _, n := range t.lanes {
		n.list()
	}
	q.Wake()
}

// passesTenant reports whether the tenant of a shared lane's message lets it go now. If not, it is held.
func (m *message) passesTenant() bool {
	q := m.log.queue
	if len(q.tenants) == 0 {
		return true
	}
	t := q.tenants[m.record.Envelope().Tenant]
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
func (m *message) keepPlace() {
	if m.log.lane.tenant == nil {
		m.hold(m.log.queue.tenant(m.record.Envelope().Tenant))
	}
}

func (m *message) hold(t *tenant) {
	t.held, m.heldBy = slices.Insert(t.held, m.placeAmong(t.held), m), t
	if m.countedHeld = !t.paused; m.countedHeld {
		m.log.lane.held++
	}
}

func (m *message) unhold() {
	t := m.heldBy
	if m.heldBy = nil; m.countedHeld {
		m.countedHeld = false
		m.log.lane.held--
	}
	t.held = slices.DeleteFunc(t.held, func(o *message) bool { return o == m })
	t.review()
}

// enterTenant counts a message that is being leased against its tenant's limits.
func (m *message) enterTenant() {
	q, t := m.log.queue, m.log.lane.tenant
	limits := q.Spec().PerTenant
	if t == nil && limits == (spec.TenantLimits{}) {
		t = q.tenants[m.record.Envelope().Tenant]
	} else if t == nil {
		t = q.tenant(m.record.Envelope().Tenant)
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
	limits := &t.queue.Spec().PerTenant
	return t.paused || t.resting.Queued() || limits.PerSecond > 0 && t.shown > 0 ||
		limits.MaxInFlight > 0 && t.inFlight+t.shown >= limits.MaxInFlight
}

// timerSlack is how late a delivery may come and not put off the next, so that a high rate is kept.
const timerSlack = int64(2 * time.Millisecond)

func (t *tenant) rest(interval time.Duration) {
	q := t.queue
	now := q.Core().Clock().Steady()
	if t.nextAt == 0 || now-t.nextAt > timerSlack {
		t.nextAt = now
	}
	if t.nextAt = spec.Later(t.nextAt, interval); t.nextAt > now {
		t.resting.Value = t
		q.resting.Set(&t.resting, t.nextAt)
		q.restAlarm.Set(t.nextAt)
	}
}

// endRests lets the tenants go on whose next delivery is due.
func (q *Queue) endRests(int64) {
	q.endRestsUntil(q.Core().Clock().Steady(), core.StepsAtOnce)
}

func (q *Queue) endRestsUntil(steady int64, most int) {
	for first := q.resting.Min(); first != nil; first, most = q.resting.Min(), most-1 {
		if first.Key() > steady || most == 0 {
			q.restAlarm.Set(first.Key())
			return
		}
		q.resting.Remove(first)
		first.Value.review()
	}
}

func (m *message) leaveTenant() {
	t := m.tenant
	if m.tenant, t.inFlight = nil, t.inFlight-1; t.blocked || len(t.lanes) == 0 {
		t.review()
	}
}

// reviewTenants applies limits that have been declared anew.
func (q *Queue) reviewTenants() {
	q.endRestsUntil(spec.Never, -1)
	q.noTenant.nextAt = 0
	q.noTenant.review()
	for _, name := range slices.Sorted(maps.Keys(q.tenants)) {
		q.tenants[name].nextAt = 0
		q.tenants[name].review()
	}
}

// maxBusiest is how many tenants Stats names.
const maxBusiest = 10

// busiest returns the tenants whose lanes hold the most.
func (q *Queue) busiest() []spec.TenantStats {
	ready := map[*tenant]int64{}
	for _, l := range q.logs {
		if t := l.lane.tenant; t != nil && t.name != "" {
			ready[t] += l.parked + l.Next - l.Start - l.settled.Count(l.Start, l.Next) - int64(len(l.deferred)+l.leased)
		}
	}
	var all []spec.TenantStats
	for t, n := range ready {
		if n += int64(len(t.held)); n > 0 || t.inFlight > 0 {
			all = append(all, spec.TenantStats{Tenant: t.name, Ready: n, InFlight: int64(t.inFlight)})
		}
	}
	slices.SortFunc(all, func(a, b spec.TenantStats) int {
		return cmp.Or(cmp.Compare(b.Ready, a.Ready), cmp.Compare(b.InFlight, a.InFlight), cmp.Compare(a.Tenant, b.Tenant))
	})
	return slices.Clone(all[:min(len(all), maxBusiest)])
}
