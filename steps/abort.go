package steps

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Abort undoes what can be undone, and returns what the operator must know of the rest. It can be run again.
func (u *Upgrade) Abort(ctx context.Context, s *orchestrator.Session) ([]string, error) {
	if err := u.finishSwap(ctx, s, true); err != nil {
		return nil, err
	}
	remarks, err := u.putBack(ctx, s)
	if err != nil {
		return nil, err
	}
	return remarks, u.control(s).Restore(ctx)
}

func (u *Upgrade) putBack(ctx context.Context, s *orchestrator.Session) ([]string, error) {
	view, err := u.reader().View(ctx, u.Cluster.Groups)
	if err != nil {
		return nil, err
	}
	remarks := leftByRoll(view, s.Run())
	if err := u.clearRollMarks(ctx, s); err != nil {
		return nil, err
	}

	run := s.Run()
	current, previousID := currentHop(run)
	previous, err := model.ParseVersion(previousID)
	if err != nil {
		return nil, err
	}
	published := run.Started(idUpdateControlPlane, current)
	switch {
	case u.rollsBack():
		return append(remarks, "The workers and their launch templates stay as they are now. To finish, run rollback again."), nil
	case len(run.GroupsLeft) > 0:
		return append(remarks, "What the run has done stays. These groups were left as they are: "+model.Brief(run.GroupsLeft)+"."), nil
	case u.Kind == state.KindRoll && published && run.SavedBoots:
		restored, err := hop{u, u.Hops[0]}.restoreBoots(ctx, s, view)
		return append(remarks, restored...), err
	case !run.Started(idSetVersion, current) && current != run.Hops[0].Version:
		return append(remarks, cannotGoBack(run, previousID, view)...), nil
	case !run.Started(idSetVersion, current):
		return append(remarks, "Nothing had been changed for "+current+"."), nil
	case current == previousID || run.Started(idUpdateNodes, current) || hasMovedPast(view, previous):
		return append(remarks, cannotGoBack(run, current, view)...), nil
	case published && !checks.KopsAccepts(u.KopsVersion, previous):
		stays := fmt.Sprintf("kops %s does not accept Kubernetes %s, so the spec and the control plane's configuration stay at %s.", u.KopsVersion, previous, current)
		return slices.Concat(remarks, []string{stays}, whatIsLeft(run, view)), nil
	}
	reverted, err := hop{u, model.Hop{Version: previous}}.revert(ctx, s, published)
	return append(remarks, reverted...), err
}

// hasMovedPast reports whether any API server runs, or is booting, something newer than version.
func hasMovedPast(view model.View, version model.Version) bool {
	for _, group := range view.Groups {
		for _, instance := range group.Instances {
			node, joined := view.NodeOf(instance)
			booting := !joined && version.Before(group.Config.Version) && instance.ConfigHash == group.Config.Hash()
			if group.Role.ServesAPI() && (booting || version.Before(node.Kubelet)) {
				return true
			}
		}
	}
	return false
}

// revert publishes the hop's version again. It is given the version that the cluster still runs.
func (h hop) revert(ctx context.Context, s *orchestrator.Session, published bool) ([]string, error) {
	moved, err := h.movedAddons(ctx, s.Run())
	if err != nil {
		return nil, err
	}
	if err := h.setVersion(ctx, s); err != nil {
		return nil, err
	}
	if !published {
		return []string{"The spec is back at " + h.id() + ". Nothing else had been changed."}, nil
	}

	phase := h.publisher().Mode().RevertPhase()
	procedure := []runFunc{h.update(phase), h.apply(phase)}
	if phase == model.NodesPhase {
		procedure = []runFunc{h.whileAutoscalersPaused(h.update(phase)), h.whileAutoscalersPaused(h.publisher().AwaitNodeClasses)}
	}
	for _, run := range append(procedure, h.replaceStranded) {
		if err := run(ctx, s); err != nil {
			return nil, err
		}
	}

	remarks := []string{
		"The spec and the published configuration are back at " + h.id() + ", as kops " + h.KopsVersion.String() + " renders them.",
		"kops may list nodes as needing an update, since their launch templates have new version numbers.",
	}
	if h.Options.Mode == state.External {
		remarks = append(remarks, "Drop any commit of this upgrade that has not been applied, or replace it with the files that are in the directory now.")
	}
	if len(moved) > 0 {
		remarks = append(remarks, "These addons had already moved, and kops now applies their manifests for "+h.id()+" again: "+strings.Join(moved, ", ")+".")
	}
	// AWS can replace a control-plane instance at any moment, also while we were putting things back.
	view, err := h.reader().View(ctx, h.Cluster.APIGroups())
	if hasMovedPast(view, h.Version) {
		remarks = append(remarks, "A control-plane node booted at the new version meanwhile. Run the upgrade again now.")
	}
	return remarks, err
}

func (u *Upgrade) movedAddons(ctx context.Context, run *state.Run) ([]string, error) {
	applied, err := u.Kube.AppliedAddons(ctx)
	moved := map[string]bool{}
	for _, addon := range applied {
		if run.AddonsBefore[addon.Name] != addon.Hash {
			moved[addon.Name] = true
		}
	}
	return slices.Sorted(maps.Keys(moved)), err
}

func cannotGoBack(run *state.Run, current string, view model.View) []string {
	reached := fmt.Sprintf("The control plane has reached %s, and Kubernetes cannot be downgraded. The spec stays at that version.", current)
	return append([]string{reached}, whatIsLeft(run, view)...)
}

func whatIsLeft(run *state.Run, view model.View) []string {
	behind := 0
	for _, node := range view.Nodes {
		if node.Kubelet.String() != run.To {
			behind++
		}
	}
	remarks := []string{fmt.Sprintf("To finish, %s must be replaced: run the upgrade again with --to %s.", model.Count(behind, "node"), run.To)}
	servers := view.Kubelets(model.ControlPlane, model.APIServer)
	for _, group := range view.Groups {
		if group.Config.Raw != nil && !group.Bootable() {
			remarks = append(remarks, "Until then new instances of "+group.Name+" cannot join: its update is half applied.")
		} else if group.Role == model.Worker && len(servers) > 0 && group.IsAheadOf(servers[0]) {
			remarks = append(remarks, "Until then new nodes of "+group.Name+" get a kube-proxy that is newer than the oldest API server.")
		}
	}
	if AutoscalerHasNoGroups(run) {
		remarks = append(remarks, "Until then kops's cluster-autoscaler has no node groups, and cannot scale up.")
	}
	return remarks
}

// leftByRoll names what an unfinished roll did that cannot be taken back.
func leftByRoll(view model.View, run *state.Run) []string {
	var remarks []string
	for _, group := range view.Groups {
		for _, instance := range group.Instances {
			switch node, _ := view.NodeOf(instance); {
			case instance.State == model.Detached && !node.Draining && group.Role == model.Worker && run.SavedBoots:
				remarks = append(remarks, fmt.Sprintf("%s had already left its group, and still runs its pods. `kops-safe-upgrade rollback` puts it back, and going forward terminates it.", instance.ID))
			case instance.State == model.Detached || node.Draining:
				remarks = append(remarks, fmt.Sprintf("%s had already left its group or its load balancers. To terminate it, run `kops delete instance %[1]s --yes`.", instance.ID))
			}
		}
	}
	return remarks
}
