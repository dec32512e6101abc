package job

import (
	"cmp"

	"github.com/millrace/millrace/internal/audit"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/spec"
)

// Audit keeps what is known of jobs in the repair target, which is nil for Verify. A row whose
// message is lost counts for nothing.
func (t Rows) Audit(a *audit.Audit, target *core.Entity) error {
	if target != nil && t.Spec().TrackIDs && (a.Explained() || a.Orphans != nil) {
		target.SetCount(spec.Untracked, 1)
	}
	keep := func(key string, value []byte) error {
		if a.Keep(key, value); target != nil {
			target.SetCount(spec.JobsDue, max(target.Count(spec.JobsDue), 1))
		}
		return nil
	}
	return cmp.Or(a.Each(t.Space(), keys.Job, keep), a.Each(t.Space(), keys.Report, keep))
}
