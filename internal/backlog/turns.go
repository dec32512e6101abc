package backlog

// turns is the lanes that may have something to hand out. They go in rounds, each of those that
// have something when it begins, the newcomers first. So no publish changes a round that is under way.
// A lane that turns out to have nothing leaves, and whatever changes that lists it again.
type turns struct {
	waiting, served, joining line
	count                    int
}

// line is lanes in order.
type line struct{ first, last *lane }

func (l *line) push(n *lane) {
	if l.first == nil {
		l.first = n
	} else {
		l.last.next = n
	}
	l.last, n.line = n, l
}

// leave takes the lane out of its line.
func (n *lane) leave() {
	var before *lane
	link := &n.line.first
	for ; *link != n; link = &before.next {
		before = *link
	}
	if *link = n.next; n.line.last == n {
		n.line.last = before
	}
	n.next, n.line, n.streak = nil, nil, 0
}

func (n *lane) moveTo(l *line) {
	n.leave()
	l.push(n)
}

func (n *lane) unlist() {
	if n.line != nil {
		n.leave()
		n.in.count--
	}
}

// ready returns the log whose turn it is, or nil.
func (t *turns) ready() *Log {
	for t.count > 0 {
		if n := t.waiting.first; n == nil {
			t.beginRound()
		} else if l := n.ready(); l != nil {
			return l
		} else {
			n.unlist()
		}
	}
	return nil
}

// beginRound also sets the length of each turn. That grows with the number of lanes, so that a block is
// used before it leaves the cache.
func (t *turns) beginRound() {
	for _, from := range [...]*line{&t.joining, &t.served} {
		for n := from.first; n != nil; n = from.first {
			if n.ready() == nil {
				n.unlist()
			} else {
				n.moveTo(&t.waiting)
			}
		}
	}
	for n := t.waiting.first; n != nil; n = n.next {
		if n.quota = 1 + t.count/eagerLanes; n == n.level.shared { // it stands for many tenants, each with few messages
			n.quota *= max(1, t.count-1, int(min((n.main.Visible()-n.main.cursor.Offset())/busyTenant, eagerLanes)))
		}
	}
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
	if n.keyTurns.count > 0 && (n.keysNext || !own) {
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
	if n.line == nil {
		n.in.joining.push(n)
		n.in.count++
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

// served counts a message that the lane has handed out, and ends its turn if that has been long enough.
// A lane that is alone keeps its turn.
func (n *lane) served() {
	if n.above != nil {
		n.above.served()
		n.above.keysNext = false
	} else if n.keyTurns.count > 0 {
		n.keysNext = true
	}
	if n.in.count < 2 || n.line != &n.in.waiting {
		return
	}
	if n.streak++; n.streak >= n.quota {
		n.moveTo(&n.in.served)
	}
}
