package backlog

import (
	"context"
	"fmt"
	"strings"

	"github.com/millrace/millrace/internal/errs"
	"github.com/millrace/millrace/internal/spec"
)

// Pause stops handing out the messages of a scope, or goes on again.
func (b *Backlog) Pause(ctx context.Context, s spec.Scope, paused bool) error {
	return b.Change(ctx, func() error {
		switch {
		case len(s.Tenant) > spec.MaxTenantBytes:
			return fmt.Errorf("%w: the Tenant has %d bytes, and the limit is %d", errs.ErrTooLarge, len(s.Tenant), spec.MaxTenantBytes)
		case len(s.Key) > spec.MaxKeyBytes:
			return fmt.Errorf("%w: the Key has %d bytes, and the limit is %d", errs.ErrTooLarge, len(s.Key), spec.MaxKeyBytes)
		case s.Key != "" && !b.Spec().OrderByKey && !b.IsPaused(s):
			return fmt.Errorf("%w: %v has no OrderByKey, so a Key cannot be paused or resumed", errs.ErrInvalid, b)
		}
		b.owner.CloseWindow()
		if err := b.SetPaused(s, paused); err != nil {
			return err
		}
		b.applyPause(s)
		return nil
	})
}

func (b *Backlog) applyPause(s spec.Scope) {
	if list := b.pausedKeys[s]; list != nil && !b.IsPaused(s) {
		delete(b.pausedKeys, s)
		list.GiveBackAll()
	} else if s.Key == "" && s.Tenant != "" {
		t := b.tenant(s.Tenant)
		t.paused = b.IsPaused(s)
		t.review()
	}
	b.owner.Wake()
}

// PassesKey reports whether m's key lets it go now, in a queue with OrderByKey. If not, it waits.
func (m *Message) PassesKey() bool {
	return m.lockKey() && (!m.Log.backlog.HasPauses() || m.passesPause())
}

// passesPause reports whether m, which owns its key's lock, may go. If the key is paused it is
// withheld, and the key's later messages wait for the lock as usual.
func (m *Message) passesPause() bool {
	b, e := m.Log.backlog, m.Record.Envelope()
	s := spec.Scope{Tenant: e.Tenant, Key: e.Key}
	if s.Key == "" || !b.IsPaused(s) {
		return true
	}
	if b.pausedKeys[s] == nil {
		b.pausedKeys[spec.Scope{Tenant: strings.Clone(s.Tenant), Key: strings.Clone(s.Key)}] = new(List)
	}
	m.Unlist()
	m.setAside()
	b.pausedKeys[s].Add(m)
	return false
}
