package backlog

import (
	"cmp"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/log"
	"github.com/millrace/millrace/internal/op"
	"github.com/millrace/millrace/internal/sketch"
	"github.com/millrace/millrace/internal/spec"
	"github.com/millrace/millrace/internal/stored"
)

// lane is a main log, and a redelivery log for the messages that come back from the store.
// Messages are sorted into lanes as they are written, so that reaching one tenant's or key's
// never takes a scan past another's backlog. The lanes of a priority take turns:
//
//	plain       messages with no tenant
//	  key       those of one busy OrderByKey key
//	tenant      those of one tenant
//	  key
//	shared      those of the tenants that have no lane
//
// A tenant's or key's earlier messages are in the lane's predecessor: the shared lane, or the
// one above it here. So a lane opens only once the cursor there has passed them.
type lane struct {
	level            *level
	main, redelivery *Log    // the second is made when it is first needed
	tenant           *tenant // whose messages all of these are, or nil
	above            *lane

	in       *turns // where it takes its turns
	line     *line  // of those, or nil
	next     *lane
	open     bool
	keysNext bool
	keyTurns turns // they share every other turn of this lane

	successors           []*lane // that have yet to open, by After
	aside, waiters, held int     // its messages that are set aside; of those, for a key and for their tenant
	streak, quota        int     // messages in its present turn, so far and in all

	stored.Lane                  // zero unless it is bound to a tenant or a key
	keyLanes    map[string]*lane // below it
	busy        sketch.Sketch    // of its keys, or in a shared lane its tenants
}

// The kinds of bound lane. A higher one holds later messages of a key.
const (
	tenantLane = 1
	keyLane    = 2
)

// A log's index is twice its lane's number, plus one for a redelivery log. The first lanes are
// the plain and the shared ones of each priority, and the rest are bound as they are needed.
const (
	firstSharedLane = 256
	firstBoundLane  = 512
	maxBoundLanes   = 8192
	maxLogs         = 2 * (firstBoundLane + maxBoundLanes)
)

const (
	// The first tenants get a lane at once. After these, a tenant needs this many messages waiting.
	eagerLanes = 256
	busyTenant = 4

	// A key needs this many, and a large share of its lane.
	busyKey     = 256
	watchedKeys = 32
)

// level is the lanes of one priority.
type level struct {
	priority      uint8
	rank          int // its index in the queue's levels
	plain, shared *lane
	turns         turns
}

// level returns that of a priority, making it if need be.
func (b *Backlog) level(priority uint8) *level {
	if b.lowest != nil && b.lowest.priority == priority {
		return b.lowest
	}
	at, found := slices.BinarySearchFunc(b.levels, priority, func(v *level, priority uint8) int { return cmp.Compare(priority, v.priority) })
	if !found {
		b.levels, b.firstLevel = slices.Insert(b.levels, at, &level{priority: priority}), 0
		for rank, v := range b.levels {
			v.rank, b.lowest = rank, v
		}
	}
	return b.levels[at]
}

// LogAt returns the log with an index, making it and its lane if need be.
func (b *Backlog) LogAt(index int) *Log {
	if l := b.byIndex[index]; l != nil {
		return l
	}
	l := &Log{backlog: b}
	l.Init(b.Entity, index, l, b.shape(index))
	if index&1 == 1 {
		l.lane = b.LogAt(index - 1).lane
		l.lane.redelivery = l
	} else {
		l.lane = b.newLane(l)
	}
	b.logs, b.byIndex[index] = append(b.logs, l), l
	return l
}

// isSpare reports whether the log is in a lane that can be bound.
func (l *Log) isSpare() bool { return l.Index() >= 2*firstBoundLane }

// shape gives bound lanes small blocks, since many are read at once.
func (b *Backlog) shape(index int) log.Shape {
	shape := b.Shape()
	if index >= 2*firstBoundLane {
		shape.BlockBytes = min(shape.BlockBytes, 16<<10)
	}
	return shape
}

func (b *Backlog) newLane(main *Log) *lane {
	number := main.Index() / 2
	n := &lane{main: main, open: true}
	switch {
	case number < firstSharedLane:
		n.level = b.level(uint8(number))
		n.level.plain, n.tenant = n, &b.noTenant
	case number < firstBoundLane:
		n.level = b.level(uint8(number - firstSharedLane))
		n.level.shared = n
	default:
		n.level, b.unbound = b.level(0), append(b.unbound, n)
		b.spareLanes++
	}
	n.in = &n.level.turns
	return n
}

// laneFor returns the lane for the next message of a tenant.
func (b *Backlog) laneFor(priority uint8, name string) *lane {
	v := b.level(priority)
	if name == "" {
		if v.plain == nil {
			b.LogAt(2 * int(priority))
		}
		return v.plain
	}
	t := b.tenants[name]
	for i := 0; t != nil && i < len(t.lanes); i++ {
		if t.lanes[i].level == v {
			return t.lanes[i]
		}
	}
	bind := b.boundLanes() < eagerLanes || t != nil && t.paused
	if !bind {
		read, end := b.LogAt(2 * (firstSharedLane + int(priority))).lane.progress()
		bind = v.shared.busy.Busy(name, read, end, busyTenant, maxBoundLanes)
	}
	if bind {
		if n := b.bindSpare(v.shared, stored.Lane{Kind: tenantLane, Priority: priority, Scope: spec.Scope{Tenant: name}}); n != nil {
			return n
		}
	}
	return b.LogAt(2 * (firstSharedLane + int(priority))).lane
}

// laneForKey returns n, or the lane below it that takes the next message of a key.
func (n *lane) laneForKey(key string) *lane {
	if below := n.keyLanes[key]; below != nil {
		return below
	}
	if read, end := n.progress(); n.tenant != nil && n.busy.Busy(key, read, end, busyKey, watchedKeys) {
		return cmp.Or(n.main.backlog.bindSpare(n, stored.Lane{Kind: keyLane, Priority: n.level.priority, Scope: spec.Scope{Tenant: n.Tenant, Key: key}}), n)
	}
	return n
}

// progress counts the messages that the lane has ever taken, and those of them that no longer wait.
func (n *lane) progress() (gone, taken int64) {
	gone, taken = n.main.cursor.Offset()-int64(n.aside), n.main.End()
	if l := n.redelivery; l != nil {
		gone, taken = gone+l.cursor.Offset(), taken+l.Next
	}
	return gone, taken
}

func (b *Backlog) boundLanes() int { return b.spareLanes - len(b.unbound) }

// bindSpare binds an unused lane to follow what its predecessor holds. It returns nil if there is none.
func (b *Backlog) bindSpare(predecessor *lane, to stored.Lane) *lane {
	for number := firstBoundLane + b.spareLanes; len(b.unbound) == 0; number++ {
		if number == firstBoundLane+maxBoundLanes {
			return nil
		}
		b.LogAt(2 * number)
	}
	n := b.unbound[len(b.unbound)-1]
	if !n.isEmpty() { // Repair has lost its binding
		return nil
	}
	if predecessor != nil {
		to.After = predecessor.main.End()
	}
	to.Tenant, to.Key = strings.Clone(to.Tenant), strings.Clone(to.Key)
	n.bind(to)
	return n
}

// predecessor returns the lane that a binding follows, or nil.
func (b *Backlog) predecessor(of stored.Lane) *lane {
	v := b.level(of.Priority)
	switch t := b.tenants[of.Tenant]; {
	case of.Kind == tenantLane && of.After > 0: // a batch's binding is replayed before the messages that it follows
		return b.LogAt(2 * (firstSharedLane + int(of.Priority))).lane
	case of.Kind == tenantLane:
		return v.shared
	case of.Tenant == "":
		return b.LogAt(2 * int(of.Priority)).lane
	case t != nil:
		if i := slices.IndexFunc(t.lanes, func(n *lane) bool { return n.level == v }); i >= 0 {
			return t.lanes[i]
		}
	}
	return nil
}

// bind journals whose messages an unbound lane is to take, and reports whether that makes sense.
func (n *lane) bind(to stored.Lane) bool {
	b := n.main.backlog
	before, spare := b.predecessor(to), slices.Index(b.unbound, n)
	valid := to.Kind == tenantLane && to.Tenant != "" || to.Kind == keyLane && before != nil
	if spare < 0 || !valid {
		return false
	}
	n.journal(to)
	b.unbound, n.level = slices.Delete(b.unbound, spare, spare+1), b.level(to.Priority)
	if to.Kind == keyLane {
		if before.keyLanes == nil {
			before.keyLanes = map[string]*lane{}
		}
		before.keyLanes[to.Key], n.above, n.in, n.tenant = n, before, &before.keyTurns, before.tenant
	} else {
		n.in, n.tenant = &n.level.turns, b.tenant(to.Tenant)
		n.tenant.lanes = append(n.tenant.lanes, n)
	}
	if n.open = before == nil; !n.open {
		at, _ := slices.BinarySearchFunc(before.successors, to.After, func(o *lane, after int64) int { return cmp.Compare(o.After, after) })
		before.successors = slices.Insert(before.successors, at, n)
		before.list()
	}
	return true
}

func (n *lane) journal(to stored.Lane) {
	b := n.main.backlog
	entry := b.Core().Entry()
	entry.Add(op.BindLane, int64(n.main.ID), int64(to.Kind), int64(to.Priority), to.After)
	entry.Text(to.Tenant)
	entry.Text(to.Key)
	n.unlist()
	n.Lane = to
	b.Touch()
}

// unbind journals that a lane is free for another tenant or key. Its offsets go on.
func (n *lane) unbind() bool {
	b, t := n.main.backlog, n.tenant
	if n.Kind == 0 || len(n.keyLanes) > 0 {
		return false
	}
	isThis := func(o *lane) bool { return o == n }
	if before := b.predecessor(n.Lane); before != nil {
		before.successors = slices.DeleteFunc(before.successors, isThis)
	}
	if n.above != nil {
		delete(n.above.keyLanes, n.Key)
	}
	n.journal(stored.Lane{})
	t.lanes, b.unbound = slices.DeleteFunc(t.lanes, isThis), append(b.unbound, n)
	n.tenant, n.above, n.in, n.open, n.busy = nil, nil, &n.level.turns, true, sketch.Sketch{}
	t.review()
	return true
}

// isEmpty reports whether all of the lane's messages have left the queue, or gone to a backoff.
func (n *lane) isEmpty() bool {
	for _, l := range [...]*Log{n.main, n.redelivery} {
		if l == nil {
			continue
		}
		if parked, err := l.parkedIn(0, l.Next, 1); l.Start < l.Next || len(parked) > 0 || err != nil {
			return false
		}
	}
	return true
}

// unbindEmpty frees the lanes that hold nothing.
func (b *Backlog) unbindEmpty() {
	for _, kind := range [...]uint8{keyLane, tenantLane} {
		for i := 0; i < len(b.logs) && b.boundLanes() > 0; i++ {
			if n := b.logs[i].lane; n.Kind == kind && n.isEmpty() {
				n.unbind()
			}
		}
	}
}
