package publish

import (
	"fmt"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Approvals are what lets the changes go out that are not routine.
type Approvals struct {
	// All are the run's arguments of --allow-change, and Given those of this very command.
	All, Given []string
	// Shown is nil before a run has begun, and where no approval is tied to a plan.
	Shown *state.Shown
}

// Refused returns the changes that must not be applied. What an earlier command has allowed covers only what that was shown.
// A saved plan holds the run to its routine values too.
func (a Approvals) Refused(changes model.Changes) model.Changes {
	return model.Where(changes, func(c model.Change) bool {
		switch one := (model.Changes{c}); {
		case len(one.Refused(a.All)) > 0:
			return true
		case a.Shown == nil, c.IsAllowedBy(a.Given), a.triesAgain(c):
			return false
		default:
			return len(one.Beyond(a.Shown.Changes)) > 0 && (c.NeedsApproval() || a.Shown.Plan != "")
		}
	})
}

// triesAgain holds for a resource of the user's own that this run was allowed to create, and that a failed apply left half made.
func (a Approvals) triesAgain(c model.Change) bool {
	creation := model.Changes{{Address: c.Address, Action: "create", Kind: model.Unrelated}}
	return c.IsTainted && len(creation.Beyond(a.Shown.Changes)) == 0
}

// Remedy says how to get past the changes that were refused.
func (a Approvals) Remedy(refused model.Changes) string {
	if len(refused.Refused(a.All)) == len(refused) {
		return refused.Remedy(a.All)
	}
	return "That is not what the plan showed when it was approved. " + refused.Remedy(a.Given)
}

// Refusal is the error for a plan with changes that must not be applied, or nil.
func (a Approvals) Refusal(source string, changes model.Changes) error {
	refused := a.Refused(changes)
	if len(refused) == 0 {
		return nil
	}
	return fault.New(fault.Blocked, "%s was refused: %s", source, model.Brief(refused.Strings())).WithFix("%s", a.Remedy(refused))
}

// approve shows a plan, and refuses it if it has a change that the user did not allow.
func (a Approvals) approve(s *orchestrator.Session, source string, changes model.Changes) error {
	changes = model.Where(changes, func(c model.Change) bool { return c.Kind != model.Deferred })
	a.Shown = s.Run().Shown
	// An abort puts back what no plan has shown.
	if s.Run().Aborting {
		a.Shown = nil
	}
	for _, change := range a.Refused(changes) {
		s.Log().Warn("Refused: " + change.String())
	}
	if err := a.Refusal(source, changes); err != nil {
		return err
	}
	s.Log().Info(fmt.Sprintf("%s in %s.", model.Count(len(changes), "change"), source))
	for _, change := range changes {
		s.Log().Info("  " + change.String())
	}
	if a.Shown == nil {
		return nil
	}
	return recordAllowed(s, model.Where(changes.Beyond(a.Shown.Changes), func(c model.Change) bool { return c.IsAllowedBy(a.Given) }))
}

// recordAllowed keeps the changes that were allowed after the run had begun.
func recordAllowed(s *orchestrator.Session, late model.Changes) error {
	if len(late) == 0 {
		return nil
	}
	found := state.Finding{Kind: state.FindingAccepted, ID: "allow-change", Message: model.Brief(late.Strings()), Details: strings.Join(late.Strings(), "\n")}
	if err := s.Found(found); err != nil {
		return err
	}
	return s.Record(func(run *state.Run) { run.Shown.Changes = append(run.Shown.Changes, late.Seals()...) })
}

// CheckImages holds a saved plan's run to its machine images. A name in the spec may stand for another by the next night.
func CheckImages(shown *state.Shown, future inspect.Config, groups []model.Group) error {
	var moved []string
	for _, group := range model.Where(groups, func(g model.Group) bool { return !g.Goal.Held }) {
		if planned, now := shown.Images[group.Name], future.Groups[group.Name].MachineImage; planned != now {
			moved = append(moved, fmt.Sprintf("%s would get %s, and not %s", group.Name, now, planned))
		}
	}
	if len(moved) == 0 {
		return nil
	}
	return fault.New(fault.Blocked, "an image is no longer the one in the saved plan: %s", model.Brief(moved)).
		WithFix("To take the new image, resume with --accept-changes. To keep to the plan, set that group's spec.image to the planned one first.")
}
