package steps

import (
	"context"
	"fmt"
	"slices"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// completion judges whether the cluster is what a hop was to make it.
type completion struct{ hop }

func (h completion) awaitComplete(ctx context.Context, s *orchestrator.Session) error {
	err := h.await(ctx, s, "the whole cluster to be as planned", h.Cluster.Groups, func(view model.View) (string, error) {
		// Waiting would not help.
		if stale := view.GroupsWith(model.View.Stale); len(stale) > 0 {
			return "", fault.New(fault.Failed, "nodes of %s are outdated again", stale[0].Name).WithFix("A resume replaces them.")
		}
		return h.incomplete(ctx, view, s.Run())
	})
	if err != nil {
		return err
	}
	return h.awaitValid(ctx, s)
}

// incomplete says what is not yet at the hop's version, or is left over from a roll.
func (h completion) incomplete(ctx context.Context, view model.View, run *state.Run) (string, error) {
	var missing []string
	// In a rollback each group has a version of its own, and what is not at that counts as stale or drifted.
	hasOneVersion := !h.program().publishing.OnlyRestores
	leftOut, drifted := view.LeftOutNodes(), view.Drifted(h.Version)
	for _, node := range view.Nodes {
		isDrifted := slices.ContainsFunc(drifted, func(other model.Node) bool { return other.Name == node.Name })
		isBehind := hasOneVersion && node.Kubelet != h.Version && !leftOut[node.Name]
		if isDrifted || isBehind {
			missing = append(missing, fmt.Sprintf("node %s runs %s", node.Name, node.Kubelet))
		} else if node.Tainted || node.Repels != "" || node.ScaleDownHeld {
			missing = append(missing, fmt.Sprintf("node %s still has the roll's taint or cordon", node.Name))
		}
	}
	if len(missing) > 0 {
		return model.Brief(missing), nil
	}
	if missing, err := h.publisher().Unpublished(ctx, model.NodesPhase); err != nil || missing != "" {
		return missing, err
	}
	if stale, err := h.publisher().StaleClasses(ctx, view.Groups); err != nil || stale != "" {
		return stale, err
	}
	pods, err := h.Kube.StaticPods(ctx, h.Cluster.StaticPods())
	if faults := view.ServerFaults(pods); err != nil || len(faults) > 0 {
		return model.Brief(faults), err
	}
	return h.addons().lagging(ctx, run)
}

// awaitValid waits for kops's validation, less the faults that the run has not caused and is not about to cure.
func (h completion) awaitValid(ctx context.Context, s *orchestrator.Session) error {
	return s.Wait(ctx, "the cluster to validate", h.timeout(), func(ctx context.Context) (string, error) {
		view, err := h.watched().View(ctx, h.Cluster.Groups)
		if err != nil {
			return "", err
		}
		unready, err := h.Roller.Kube.Snapshot().Pods(ctx, func(pod *model.Pod) bool { return pod.Critical && !pod.Ready })
		if err != nil {
			return "", err
		}
		excused := view.DownAndDue(h.Hops[len(h.Hops)-1].Version, unready)
		for _, group := range model.Where(view.Groups, wasAsShort(s.Run())) {
			excused[group.Name] = true
		}
		for _, name := range s.Run().Baseline.Waived[checks.ClusterValidates] {
			excused[name] = true
		}
		// kops lists every pod, which is not worth doing while the watches know that it would fail.
		for _, pod := range unready {
			excused[pod.String()] = excused[pod.String()] || excused[pod.Owner().String()]
			if pod.Static && pod.Workload == model.AddonPod {
				continue
			}
			if !excused[pod.String()] && (pod.Pending || pod.Failing.Name != "") {
				return fmt.Sprintf("critical pod %s is not ready", pod), nil
			}
		}
		failures, err := h.Kops.Validate(ctx)
		if err != nil {
			return "", err
		}
		return h.stillInvalid(ctx, s, model.Where(failures, func(f model.Failure) bool { return !excused[f.Name] }))
	})
}

// stillInvalid says which failures to wait for. If it passes over kops-channels, it tells the user.
func (h completion) stillInvalid(ctx context.Context, s *orchestrator.Session, failures []model.Failure) (string, error) {
	const cause = "an addon fails, perhaps one of spec.addons, and its log says which"
	standing, err := h.addons().withoutExcusedPod(ctx, s.Run(), failures)
	switch {
	case err != nil || len(failures) == 0:
		return "", err
	case len(standing) == 0:
		return "", s.Note("kops-channels is not ready, so `kops validate cluster` fails: " + cause + ".")
	case slices.ContainsFunc(standing, model.Failure.IsOfAddonPod):
		return model.Brief(model.Messages(standing)) + " (" + cause + "; --skip-check addons-applied lets the run pass it)", nil
	}
	return model.Brief(model.Messages(standing)), nil
}

// wasAsShort matches a worker group that lacks instances, but has no fewer than when the hop began, or has yet to be created.
func wasAsShort(run *state.Run) func(model.GroupView) bool {
	return func(group model.GroupView) bool {
		before, known := run.Baseline.Instances[group.Name]
		return group.IsNew() || known && group.IsShort() && len(group.Members()) >= before
	}
}

// IsComplete reports, without writing, whether the cluster is already all that a run would make it. Like an upgrade, it
// passes over a launch template that differs only by an image that has resolved anew.
func (u *Upgrade) IsComplete(ctx context.Context, facts checks.Facts) (bool, error) {
	h := completion{u.lastHop()}
	view, err := facts.View()
	if err != nil || u.Cluster.Version != h.Version || len(view.GroupsWith(model.View.Stale)) > 0 {
		return false, err
	}
	if facts.TakesServersBack && (facts.IsOnlyServerDown() || h.bringsOtherEtcd(facts)) {
		return false, nil
	}
	if missing, err := h.incomplete(ctx, view, &state.Run{}); err != nil || missing != "" {
		return false, err
	}
	// No run would give a worker group the instances that it lacks.
	isOfShortGroup := func(f model.Failure) bool {
		return slices.ContainsFunc(view.Groups, func(g model.GroupView) bool { return g.Name == f.Name && g.Role == model.Worker && g.IsShort() })
	}
	if u.program().toleratesFaults {
		return true, nil
	}
	failures, err := facts.Validation()
	if err != nil {
		return false, err
	}
	if failures, err = h.addons().withoutExcusedPod(ctx, &state.Run{}, failures); err != nil || len(model.Where(failures, isOfShortGroup)) < len(failures) {
		return false, err
	}
	changes, err := facts.Changes(h.Hop)
	toPrune := u.Options.Prune && len(changes.Of(model.Deferred)) > 0
	return err == nil && len(changes.Of(model.Content)) == 0 && !toPrune, nil
}

// bringsOtherEtcd leaves a preview that failed to the checks.
func (h completion) bringsOtherEtcd(facts checks.Facts) bool {
	changes, _ := facts.Changes(h.Hop)
	return slices.ContainsFunc(changes, func(c model.Change) bool { return slices.ContainsFunc(h.Cluster.Groups, c.ChangesEtcdOf) })
}
