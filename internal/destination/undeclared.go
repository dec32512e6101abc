package destination

import (
	"time"

	"github.com/millrace/millrace/internal/spec"
)

// A program that has been down for long may be about to declare longer limits. So after
// Open a destination's own limits of time remove nothing until it is declared or consumed
// from, or until this long has passed.
const declarationWait = time.Minute

func (d *Destination) awaitDeclaration() {
	if s := d.Spec(); d.Writable() == nil && (s.TTL > 0 || s.MaxAge > 0 || s.DedupWindow > 0 || s.Compact) {
		d.undeclared.Set(spec.Later(d.Core().Clock().Steady(), declarationWait))
	}
}

// AwaitsDeclaration reports whether d's limits of time are held back.
func (d *Destination) AwaitsDeclaration() bool { return d.undeclared.IsSet() }

// AcceptSpec ends the wait for a declaration, if there is one. It then lets go of the lock
// until the scheduler has removed what is overdue.
func (d *Destination) AcceptSpec() {
	if d.AwaitsDeclaration() {
		d.endWait()
	}
}

func (d *Destination) endWait() {
	d.undeclared.Stop()
	d.review()
	d.CatchUp()
}
