package job

import (
	"github.com/millrace/millrace/internal/audit"
	"github.com/millrace/millrace/internal/core"
	"github.com/millrace/millrace/internal/keys"
	"github.com/millrace/millrace/internal/spec"
)

// Audit keeps what is known of jobs in the repair target, which is nil for Verify. A row whose
// message is lost counts for nothing.
func (j *Jobs) Audit(a *audit.Audit, target *core.Entity) error {
	if target != nil && j.Spec().TrackIDs && (a.Explained() || a.Orphans != nil) {
		target.SetCount(spec.Untracked, 1)
	}
	j.Save()
	keep := func(key string, value []byte) error {
		if a.Keep(key, value); target == nil {
			return nil
		}
		target.SetCount(spec.JobsDue, max(target.Count(spec.JobsDue), 1))
		if key[keys.SpaceSize-1] == keys.History { // its counter may have been lost
			target.SetCount(spec.HistoryPart, max(target.Count(spec.HistoryPart), partOf(key)))
		}
		return nil
	}
	for _, kind := range kinds {
		if err := a.Each(j.Space(), kind, keep); err != nil {
			return err
		}
	}
	return nil
}
