package backlog

import "github.com/millrace/millrace/internal/spec"

// Lease puts a message in flight under a token, and spends so many attempts.
func (m *Message) Lease(token uint64, attempts int) {
	l := m.Log
	b, t := l.backlog, l.lane.tenant
	m.Token, m.wasLeased = token, true
	l.leased++
	b.leased.Count++
	b.leased.Bytes += m.BodyBytes
	l.setAttempts(m.offset, m, m.Spent+attempts, 1)
	if m.charged != 0 {
		m.endAside()
	}
	if t != &b.noTenant || b.limitsTenants {
		m.enterTenant()
	}
}

// Served counts a message that has been handed out against its lane's turn.
func (m *Message) Served() {
	if n := m.Log.lane; n.above != nil || n.keyTurns.count > 0 || n.in.count > 1 {
		n.served()
	}
}

// EndLease reverses Lease. The caller then says where the message goes.
func (m *Message) EndLease() {
	if m.Token = 0; !m.Gone {
		m.uncountLease()
	}
	if m.tenant != nil {
		m.leaveTenant()
	}
}

func (m *Message) uncountLease() {
	l := m.Log
	b := l.backlog
	l.leased--
	b.leased.Count--
	b.leased.Bytes -= m.BodyBytes
}

// IsFresh reports whether m has never been handed out.
func (m *Message) IsFresh() bool { return !m.wasLeased && !m.Log.IsRedelivery() }

// AddAttempts journals a change to the attempts that m has spent.
func (m *Message) AddAttempts(change int) { m.Log.setAttempts(m.offset, m, m.Spent+change, 0) }

// EndAttempt journals why m's latest attempt has failed.
func (m *Message) EndAttempt(cause string) { m.Log.endAttempt(m.offset, m, cause) }

// Settle takes m out of its log for good. Forget follows, or for one that runs on, Detach.
func (m *Message) Settle(outcome spec.Counter) { m.Log.settle(m.offset, m.BodyBytes, outcome) }

// Forget lets go of a message that is settled and has no lease, and passes its key on.
func (m *Message) Forget() {
	if m.lock != nil || m.Log.backlog.Spec().OrderByKey {
		m.unlockKey()
	}
	m.discard()
}

// Detach lets a message that is settled keep its lease, and its key in memory.
func (m *Message) Detach() {
	m.unlink()
	m.uncountLease()
	m.Gone = true
	m.Log.passLockOwnedBy(m.offset, m.Record)
}

// PutBack makes a message whose lease has ended the next of its log and its tenant.
func (m *Message) PutBack() {
	m.keepPlace()
	m.GiveBack()
}

// InFlight yields the messages that are leased, and have not gone. The caller may end each lease.
func (b *Backlog) InFlight(yield func(*Message) bool) {
	for _, l := range b.logs {
		for m := l.oldest; m != nil; m = m.next {
			if m.Token != 0 && !yield(m) {
				return
			}
		}
	}
}
