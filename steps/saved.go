package steps

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

const savedName = "boots.json"

// Saved is what was published before a run.
type Saved struct {
	// Kops is the release that had published it, and Groups is by name.
	Kops   model.Version         `json:"kops,omitzero"`
	Groups map[string]model.Boot `json:"groups"`
}

// saveBoots goes by what is published and not by the spec, which holds the edits that the run is about to publish.
func (h hop) saveBoots(ctx context.Context, s *orchestrator.Session) error {
	if h.Hop != h.Hops[0] {
		return nil
	}
	boots, errBoots := h.publisher().Boots(ctx)
	kops, errKops := h.Store.LastKopsVersion(ctx)
	body, errJSON := json.Marshal(Saved{Kops: kops, Groups: boots})
	if err := cmp.Or(errBoots, errKops, errJSON); err != nil {
		return err
	}
	if err := h.Journal.Attach(ctx, s.Run().ID, savedName, body); err != nil {
		return err
	}
	return s.Record(func(run *state.Run) { run.SavedBoots = true })
}

// ReadSaved reads what a run saved before its first change.
func ReadSaved(ctx context.Context, journal *state.Store, runID string) (saved Saved, err error) {
	body, err := journal.Attachment(ctx, runID, savedName)
	if err == nil {
		err = json.Unmarshal(body, &saved)
	}
	if err != nil && !fault.IsTransient(err) && ctx.Err() == nil {
		return saved, fault.New(fault.Usage, "what the nodes booted before the run %s cannot be read: %w", runID, err).
			WithFix("If the bucket keeps versions, restore %s.", journal.AttachmentURL(runID, savedName))
	}
	return saved, err
}

// ChangedWorkers reports whether a run has begun to publish anything for the workers.
func ChangedWorkers(run *state.Run) bool {
	return slices.ContainsFunc(run.Hops, func(hop state.Hop) bool { return run.Started(idUpdateNodes, hop.Version) })
}

// rollbackRemarks say what would undo a rollback, and how to keep that from happening.
func (u *Upgrade) rollbackRemarks(ctx context.Context, run *state.Run) ([]string, error) {
	if run.Restore.Run == "" {
		return nil, nil
	}
	remarks := []string{"The spec is unchanged. The next `kops update`, roll or upgrade moves these groups forward again: " + model.Brief(run.Restore.Groups) + "."}
	if u.Options.Mode != state.Direct {
		remarks = append(remarks, "Commit kubernetes.tf and data/ as they are now: applying the earlier files would move them forward too.")
	}
	facts := u.Facts(ctx)
	facts.Hops = u.Hops
	lines, err := facts.SpecToRevert()
	if err != nil {
		return append(remarks, "What to revert in the spec could not be worked out: "+err.Error()), ctx.Err()
	}
	return append(remarks, lines...), nil
}
