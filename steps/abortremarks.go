package steps

import (
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func staysAt(run *state.Run, version string, view model.View) []string {
	who := "The control plane has"
	if slices.ContainsFunc(view.Kubelets(model.ControlPlane, model.APIServer), func(v model.Version) bool { return v.String() != version }) {
		who = "Part of the control plane has"
	}
	reached := fmt.Sprintf("%s reached %s, so the spec stays at that version. `kops-safe-upgrade rollback --control-plane` is the way back.", who, version)
	return append([]string{reached}, whatIsLeft(run, view)...)
}

func whatIsLeft(run *state.Run, view model.View) []string {
	behind := 0
	for _, node := range view.Nodes {
		if node.Kubelet.String() != run.To {
			behind++
		}
	}
	remarks := []string{fmt.Sprintf("To finish, %s must be replaced: run the upgrade again with --to %s --retry.", model.Count(behind, "node"), run.To)}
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
			switch {
			case instance.State != model.Detached:
			case group.Role == model.Worker && run.SavedBoots:
				remarks = append(remarks, fmt.Sprintf("%s had already left its group, and still runs its pods. `kops-safe-upgrade rollback` puts it back, and going forward terminates it.", instance.ID))
			case group.Role.ServesAPI():
				remarks = append(remarks, fmt.Sprintf("%s had already left its group, and may be its only working API server. "+
					"`kops-safe-upgrade rollback --control-plane` terminates it once a replacement is healthy, and so does going forward.", instance.ID))
			default:
				remarks = append(remarks, fmt.Sprintf("%s had already left its group. To terminate it, run `kops delete instance %[1]s --yes`.", instance.ID))
			}
		}
	}
	return remarks
}
