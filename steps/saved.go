package steps

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// savedName takes "" for a run's first hop.
func savedName(hop string) string { return strings.TrimSuffix("boots-"+hop, "-") + ".json" }

// Saved is what was published before a run.
type Saved struct {
	// Kops is the release that had published it, and Groups is by name.
	Kops   model.Version         `json:"kops,omitzero"`
	Groups map[string]model.Boot `json:"groups"`
	// Ran has what the workers were running. A run of journal format 2 has not saved that.
	Ran map[string][]model.Boot `json:"ran,omitempty"`
	// UntriedAddons is set if nothing showed yet whether those of spec.addons can be applied.
	UntriedAddons bool `json:"untriedAddons,omitempty"`
}

// saveBoots goes by what is published and not by the spec, which holds the edits that the run is about to publish.
func (h hop) saveBoots(ctx context.Context, s *orchestrator.Session) error {
	name := savedName(h.id())
	if h.Hop == h.Hops[0] {
		name = savedName("")
	}
	view, err := h.reader().View(ctx, h.Cluster.KubeletGroups())
	if err != nil {
		return err
	}
	ran, errRan := h.Revisions().Running(ctx, view, s.Run().Rejected)
	boots, errBoots := h.publisher().Boots(ctx)
	kops, errKops := h.Store.LastKopsVersion(ctx)
	untried, errAddons := h.addons().hasUntried(ctx)
	body, errJSON := json.Marshal(Saved{Kops: kops, Groups: boots, Ran: ran, UntriedAddons: untried})
	if err := cmp.Or(errRan, errBoots, errKops, errAddons, errJSON, h.Revisions().keep(ctx)); err != nil {
		return err
	}
	if err := h.Journal.Attach(ctx, s.Run().ID, name, body); err != nil {
		return err
	}
	return s.Record(func(run *state.Run) { run.SavedBoots, run.Seen = true, seenIn(view) })
}

// target is what a group goes back to.
func (s Saved) target(restore state.Restore, group string) (boot model.Boot, isSaved bool) {
	isChosen := func(boot model.Boot) bool { return boot.Revision == restore.Revisions[group] }
	if i := slices.IndexFunc(s.Ran[group], isChosen); i >= 0 {
		return s.Ran[group][i], true
	}
	boot, isSaved = s.Groups[group]
	return boot, isSaved
}

// ReadSaved reads what a run saved before its first change.
func ReadSaved(ctx context.Context, journal *state.Store, runID string) (Saved, error) {
	return ReadSavedAt(ctx, journal, runID, "")
}

// ReadSavedAt reads what it saved before a later hop.
func ReadSavedAt(ctx context.Context, journal *state.Store, runID, hop string) (saved Saved, err error) {
	body, err := journal.Attachment(ctx, runID, savedName(hop))
	if err == nil {
		err = json.Unmarshal(body, &saved)
	}
	if err != nil && !fault.IsTransient(err) && ctx.Err() == nil {
		return saved, fault.New(fault.Usage, "what the nodes booted before the run %s cannot be read: %w", runID, err).
			WithFix("If the bucket keeps versions, restore %s.", journal.AttachmentURL(runID, savedName(hop)))
	}
	return saved, err
}

// ChangedWorkers reports whether a run has begun to publish anything for the workers.
func ChangedWorkers(run *state.Run) bool {
	return slices.ContainsFunc(run.Hops, func(hop state.Hop) bool { return run.Started(idUpdateNodes, hop.Version) })
}

// LastServersHop names the last hop in which a run has begun to publish for the control plane, in the form that ReadSavedAt takes.
func LastServersHop(run *state.Run) (hop string, hasBegun bool) {
	for i, each := range slices.Backward(run.Hops) {
		if !run.Started(idUpdateControlPlane, each.Version) {
			continue
		}
		if i == 0 {
			return "", true
		}
		return each.Version, true
	}
	return "", false
}

// HasPublished reports whether what the run last saw of a role's launch templates is its own work.
func HasPublished(run *state.Run, role model.Role) bool {
	current, _ := currentHop(run)
	if role.ServesAPI() {
		return run.Completed(idUpdateControlPlane, current) && run.Expected.Changing == ""
	}
	return run.Completed(idVerifyNodeConfig, current) && run.Expected.Changing == ""
}

// rollbackRemarks say what would undo a rollback, and how to keep that from happening.
func (u *Upgrade) rollbackRemarks(ctx context.Context, run *state.Run) ([]string, error) {
	if run.Restore.Run == "" {
		return nil, nil
	}
	if u.CheckScope().TakesServersBack {
		return specBack{u.lastHop()}.remarks(ctx, run)
	}
	remarks := []string{"The spec is unchanged. The next `kops update`, or a roll or upgrade with --retry, moves these groups forward again: " + model.Brief(run.Restore.Groups) + "."}
	if u.Publishing().RendersFiles {
		remarks = append(remarks, "Commit kubernetes.tf and data/ as they are now: applying the earlier files would move them forward too. "+
			"They have terraform ignore changes to the workers' launch templates, until the next render.")
	}
	return append(remarks, u.leftToRevert(ctx)...), ctx.Err()
}

func (u *Upgrade) leftToRevert(ctx context.Context) []string {
	facts := u.Facts(ctx)
	facts.Hops = u.Hops
	lines, err := facts.SpecToRevert()
	if err != nil {
		return []string{"What to revert in the spec could not be worked out: " + err.Error()}
	}
	return lines
}
