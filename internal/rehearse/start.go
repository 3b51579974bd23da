package rehearse

import (
	"context"
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/controlplane"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/programs"
)

// start leaves the hop's control plane running, without any setting that it has refused.
func (r *rehearsal) start(ctx context.Context, hop Hop, set programs.Set, servers model.Group) error {
	r.log.Info(fmt.Sprintf("Starting Kubernetes %s with the flags that kops would give it", hop.Version))
	found, err := r.plane.Start(ctx, set, r.configOf(hop, servers))
	if err != nil {
		return err
	}
	r.record(hop, found)
	kubelet, hasKubelet := set[inspect.Kubelet]
	for _, group := range model.Where(r.Cluster.KubeletGroups(), func(g model.Group) bool { return hasKubelet && hop.Replaces(g) }) {
		if found, err = r.plane.TryKubelet(ctx, kubelet, r.configOf(hop, group)); err != nil {
			return err
		}
		r.record(hop, found)
	}
	return nil
}

func (r *rehearsal) configOf(hop Hop, group model.Group) controlplane.Config {
	return controlplane.Config{Group: group, Nodeup: hop.Nodeup[group.Name], Written: r.Spec.Components}
}

func (r *rehearsal) record(hop Hop, found controlplane.Findings) {
	r.result.note(found.Notes...)
	for _, field := range found.Dropped {
		if r.changes(hop, "kubeAPIServer."+field) {
			r.result.add(Problem{
				Kind: UntriedSetting, Hop: hop.Version, Program: model.KubeAPIServer, Field: "spec.kubeAPIServer." + field,
				Message: "spec.kubeAPIServer." + field + " changes, and was not tried", Reason: "its file is not in spec.fileAssets, or leads off this machine",
				Fix: "Put the file into spec.fileAssets. If it is there, try that change on another cluster first.",
			})
		}
	}
	for _, refusal := range found.Refusals {
		place, edit := refusal.Field, "kops edit cluster"
		if refusal.Group != "" {
			place, edit = place+" of the instance group "+refusal.Group, "kops edit instancegroup "+model.ShellQuote(refusal.Group)
		}
		edit += " --name " + model.ShellQuote(r.Cluster.Name)
		fix := fmt.Sprintf("Change or remove it, with `%s`.", edit)
		if !refusal.Written {
			fix = fmt.Sprintf("kops fills this in. Set another value with `%s`, or use a kops that supports Kubernetes %s.", edit, hop.Version.Series())
		}
		r.result.add(Problem{
			Kind: RefusedSetting, Hop: hop.Version, Program: refusal.Program, Field: refusal.Field, Group: refusal.Group,
			Message: fmt.Sprintf("%s %s refuses %s", refusal.Program, hop.Version, place), Reason: refusal.Complaint, Fix: fix,
		})
	}
}

func (r *rehearsal) changes(hop Hop, setting string) bool {
	return slices.ContainsFunc(r.Cluster.APIGroups(), func(g model.Group) bool {
		return !r.Published.Groups[g.Name].Settings[setting].Equal(hop.Groups[g.Name].Settings[setting])
	})
}
