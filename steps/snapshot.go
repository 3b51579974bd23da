package steps

import (
	"cmp"
	"context"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/checks"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/publish"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// snapshot saves the spec in a form that `kops replace -f` takes, and notes what the cluster looks like before the hop.
func (h hop) snapshot(save runFunc) step {
	return step{idSnapshot, "save the cluster's spec", always, inTurn(h.saveSpec, save, h.noteBaseline)}
}

func (h hop) saveSpec(ctx context.Context, s *orchestrator.Session) error {
	cluster, err := h.publisher().Expect(ctx, s, publish.Nothing)
	if err != nil {
		return err
	}
	runID, name := s.Run().ID, "before-"+h.id()+".yaml"
	return s.Change(ctx, "Saving the spec to "+h.Journal.AttachmentURL(runID, name), smallChangeTimeout, func(ctx context.Context) error {
		return h.Journal.Attach(ctx, runID, name, cluster.Spec)
	})
}

func (h hop) noteBaseline(ctx context.Context, s *orchestrator.Session) error {
	addons, err := h.Kube.AppliedAddons(ctx)
	if err != nil {
		return err
	}
	scaling, err := h.Cloud.ScalingGroups(ctx, h.Cluster.GroupsOf(model.Worker))
	if err != nil {
		return err
	}
	return s.Record(func(run *state.Run) {
		run.Baseline.Instances = map[string]int{}
		for name, group := range scaling {
			run.Baseline.Instances[name] = len(group.Members())
		}
		run.AddonsBefore = map[string]string{}
		for _, addon := range addons {
			run.AddonsBefore[addon.Name] = addon.Hash
		}
	})
}

// ignoreExistingFaults keeps a rollback from waiting at its end for what was broken at its start.
func (h hop) ignoreExistingFaults(ctx context.Context, s *orchestrator.Session) error {
	failures, errValidate := h.Kops.Validate(ctx)
	pods, errPods := h.Roller.Kube.Snapshot().Pods(ctx, func(pod *model.Pod) bool { return pod.Critical && !pod.Ready })
	if err := cmp.Or(errValidate, errPods); err != nil {
		return err
	}
	return s.Record(func(run *state.Run) {
		run.Baseline.Waived = map[string][]string{checks.ClusterValidates: append([]string{}, checks.FaultyObjects(failures, pods)...)}
	})
}
