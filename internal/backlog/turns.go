package backlog

// turns is the lanes that may have something to hand out, in the order of their turns. A lane that
// turns out to have nothing leaves, and whatever changes that lists it again.
type turns struct {
	first, last *lane
	count       int
}

func (t *turns) push(n *lane) {
	if t.first == nil {
		t.first = n
	} else {
		t.last.next = n
	}
	t.last, t.count, n.listed = n, t.count+1, true
}

func (t *turns) remove(n *lane) {
	if !n.listed {
		return
	}
	var before *lane
	link := &t.first
	for ; *link != n; link = &before.next {
		before = *link
	}
	if *link = n.next; t.last == n {
		t.last = before
	}
	t.count, n.next, n.listed, n.streak = t.count-1, nil, false, 0
}

// ready returns the log whose turn it is, or nil.
func (t *turns) ready() *Log {
	for n := t.first; n != nil; n = t.first {
		if l := n.ready(); l != nil {
			return l
		}
		t.remove(n)
	}
	return nil
}

// ReadyLog returns the log that may have the next message to hand out, or nil.
func (b *Backlog) ReadyLog() *Log {
	for ; b.firstLevel < len(b.levels); b.firstLevel++ {
		if l := b.levels[b.firstLevel].turns.ready(); l != nil {
			return l
		}
	}
	return nil
}

func (n *lane) ready() *Log {
	if n.tenant != nil && n.tenant.holdsBack(n.level.priority) {
		return nil
	}
	if l := n.redelivery; l != nil && (l.returned.Min() != nil || l.hasUnread() && !n.stalls()) {
		return l
	}
	for n.open && len(n.successors) > 0 && n.successors[0].After <= max(n.main.cursor.Offset(), n.main.Start) {
		next := n.successors[0]
		n.successors, next.open = n.successors[1:], true
		next.list()
	}
	own := n.main.returned.Min() != nil || n.open && n.main.hasUnread() && (n.aside == 0 || !n.stalls())
	if n.keyTurns.first != nil && (n.keysNext || !own) {
		if l := n.keyTurns.ready(); l != nil {
			return l
		}
	}
	if own {
		return n.main
	}
	return nil
}

func (l *Log) hasUnread() bool { return l.cursor.Offset() < l.Visible() }

// list gives the lane a turn, since it may have something to hand out.
func (n *lane) list() {
	if !n.listed {
		n.in.push(n)
	}
	if n.above != nil {
		n.above.list()
	}
	if b := n.main.backlog; n.level.rank < b.firstLevel { // a needless store would cost each handler a cache miss
		b.firstLevel = n.level.rank
	}
}

// listAll has every lane looked at again.
func (b *Backlog) listAll() {
	for _, l := range b.logs {
		l.lane.list()
	}
	b.owner.Wake()
}

// served counts a message that the lane has handed out, and ends its turn if that has been long
// enough. Turns grow with the number of lanes, so that a block is used before it leaves the cache.
func (n *lane) served() {
	if n.above != nil {
		n.above.served()
		n.above.keysNext = false
	} else if n.keyTurns.first != nil {
		n.keysNext = true
	}
	if n.in.count < 2 || !n.listed {
		return
	}
	quota := 1 + n.in.count/eagerLanes
	if n == n.level.shared { // it stands for many tenants, each with few messages
		quota *= max(n.in.count-1, int(min((n.main.Visible()-n.main.cursor.Offset())/busyTenant, eagerLanes)))
	}
	if n.streak++; n.streak >= quota {
		n.in.remove(n)
		n.in.push(n)
	}
}
