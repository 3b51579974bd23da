package steps

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/orchestrator"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// proveCanaries shows, before any old worker is drained, that a new worker of each kind works.
// A kind is a machine image, which also fixes the architecture.
func (h hop) proveCanaries(ctx context.Context, s *orchestrator.Session, stale []model.Group) error {
	if len(stale) == 0 || slices.Contains(s.Run().CanariesPassed, h.id()) {
		return nil
	}
	if err := h.awaitWorkers(ctx, s); err != nil {
		return err
	}
	if _, err := h.checkUnchanged(ctx, s); err != nil {
		return err
	}
	return h.awaitCanaries(ctx, s, h.id(), h.timeout(), func(ctx context.Context) ([]string, string, error) { return h.tendCanaries(ctx, s, stale) })
}

// tender gets each kind a new node, and returns the healthy ones and what is still missing.
type tender func(context.Context) (canaries []string, missing string, err error)

// awaitCanaries soaks the canaries and runs the hook, once for each key.
func (h hop) awaitCanaries(ctx context.Context, s *orchestrator.Session, key string, patience time.Duration, tend tender) error {
	if slices.Contains(s.Run().CanariesPassed, key) {
		return nil
	}
	var health streak
	var canaries []string
	soak := h.Options.Soak.Duration
	err := s.Wait(ctx, "the canaries", patience+soak, func(ctx context.Context) (missing string, err error) {
		canaries, missing, err = tend(ctx)
		healthy := err == nil && missing == ""
		if health.lasts(healthy) < soak && healthy && len(canaries) > 0 {
			missing = fmt.Sprintf("they are healthy, and must stay so for %s", soak)
		}
		return missing, err
	})
	if err != nil {
		return err
	}
	if len(canaries) > 0 {
		if err := s.Note("The canaries are healthy: " + model.Brief(canaries)); err != nil {
			return err
		}
		if err := h.runHook(ctx, s, model.HookContext{Event: model.AfterCanary, Canaries: canaries}); err != nil {
			return err
		}
	}
	return s.Record(func(run *state.Run) { run.CanariesPassed = append(run.CanariesPassed, key) })
}

func (h hop) tendCanaries(ctx context.Context, s *orchestrator.Session, stale []model.Group) (canaries []string, missing string, err error) {
	view, err := h.observe(ctx, stale)
	if err != nil {
		return nil, "", err
	}
	kinds := map[string][]model.GroupView{}
	for _, group := range view.Groups {
		// A group with nothing to drain needs no proof.
		if slices.ContainsFunc(view.Stale(group), func(i model.Instance) bool { return !i.Warm }) {
			kinds[group.Template.Image] = append(kinds[group.Template.Image], group)
		}
	}
	var faults []string
	for _, image := range slices.Sorted(maps.Keys(kinds)) {
		canary, fault, err := h.tendCanary(ctx, s, view, kinds[image])
		if err != nil {
			return nil, "", err
		}
		if fault != "" {
			faults = append(faults, fault)
		}
		canaries = append(canaries, canary)
	}
	return canaries, model.Brief(faults), nil
}

// tendCanary serves one kind. Any new instance in its groups will do, such as one from a scale-up.
func (h hop) tendCanary(ctx context.Context, s *orchestrator.Session, view model.View, groups []model.GroupView) (node, fault string, err error) {
	for _, group := range groups {
		// A node that an addon has marked is to be replaced too, but shows as well as any that its template works.
		old := view.Outdated(group)
		for _, instance := range inService(group.Instances) {
			if slices.Contains(old, instance) {
				continue
			}
			// One that has joined is the better witness.
			if node, joined := view.NodeOf(instance); joined {
				fault, err := h.canaryFault(ctx, node, firstNode(view, old))
				return node.Name, fault, err
			}
			fault = fmt.Sprintf("%s of %s has not joined", instance.ID, group.Name)
		}
		if fault == "" && len(inService(group.Instances)) < group.Desired {
			fault = group.Name + " is launching one"
		}
	}
	if fault != "" {
		return "", fault, nil
	}

	fault, err = h.launchCanary(ctx, s, view, groups)
	return "", fault, err
}

func (h hop) launchCanary(ctx context.Context, s *orchestrator.Session, view model.View, groups []model.GroupView) (string, error) {
	groups = model.Where(groups, func(group model.GroupView) bool { return len(inService(view.Outdated(group))) > 0 })
	if len(groups) == 0 {
		return "no instance is in service", nil
	}
	surging := slices.IndexFunc(groups, func(group model.GroupView) bool { return !group.RollingUpdate.ForbidsSurge() })
	group := groups[max(surging, 0)]
	old := inService(view.Outdated(group))[:1]
	if surging >= 0 {
		// This is how kops surges too, so whichever roller follows takes the canary for its first replacement.
		what := fmt.Sprintf("Launching a canary in %s, by detaching %s", group.Name, old[0].ID)
		return group.Name + " is launching one", s.Change(ctx, what, smallChangeTimeout, func(ctx context.Context) error {
			return h.Roller.Cloud.Detach(ctx, group.Group, []string{old[0].ID})
		})
	}
	// A group may have no address or reserved capacity for one more machine.
	what := fmt.Sprintf("Replacing %s in %s by a canary, since its maxSurge is 0", old[0].ID, group.Name)
	return group.Name + " is launching one", h.deleteInstance(ctx, s, view, group.Group, old[0], what)
}

func firstNode(view model.View, instances []model.Instance) string {
	for _, instance := range instances {
		if node, joined := view.NodeOf(instance); joined {
			return node.Name
		}
	}
	return ""
}

// canaryFault overlooks a DaemonSet that fails on the old node named, if any, since the new node is not to blame.
func (h hop) canaryFault(ctx context.Context, canary model.Node, old string) (string, error) {
	if !canary.Ready {
		return "node " + canary.Name + " is not Ready", nil
	}
	faults, err := h.Kube.DaemonSetFaults(ctx, canary.Name)
	if err == nil && len(faults) > 0 && old != "" {
		var known map[string]string
		known, err = h.Kube.DaemonSetFaults(ctx, old)
		maps.DeleteFunc(faults, func(daemonSet, _ string) bool { return known[daemonSet] != "" })
	}
	return model.Brief(slices.Sorted(maps.Values(faults))), err
}
