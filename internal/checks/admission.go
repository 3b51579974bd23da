package checks

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// addonsAccepted asks the API server about each addon that changes. kops would try one that it refuses for ever.
func addonsAccepted(facts Facts, hop model.Hop) (Finding, error) {
	future, errFuture := facts.future(hop)
	published, errPublished := facts.Published()
	if err := cmp.Or(errFuture, errPublished); err != nil {
		return Finding{}, err
	}
	changed := model.Where(future.Addons, func(next inspect.Addon) bool {
		return !slices.ContainsFunc(published.Addons, func(now inspect.Addon) bool { return now.Name == next.Name && now.Hash == next.Hash })
	})
	if len(changed) == 0 {
		return found(Pass, "no addon changes"), nil
	}
	var manifests [][]byte
	for _, addon := range changed {
		manifests = append(manifests, addon.Manifest)
	}
	refusals, err := facts.TryAddons(manifests)
	if err != nil && len(refusals) == 0 {
		return Finding{}, err
	}
	var refused problems
	for _, refusal := range refusals {
		result, fix := Warn, "A newer API server may take it. `kops-safe-upgrade status` shows whether the run waits for that addon."
		if refusal.IsCertain {
			result, fix = Fail, "If a policy denies it, exempt it. Otherwise delete it just before the run, which then creates it again: `"+
				kubectl("delete "+strings.ToLower(refusal.Kind), refusal.Object)+"`."
		}
		object := refusal.Kind + " " + strings.TrimPrefix(refusal.Object.String(), "/")
		refused.add(result, fix, "%s of the addon %s would be refused: %s", object, changed[refusal.Index].Name, refusal.Reason)
	}
	return refused.or("the API server would take %s", model.Count(len(changed), "changed addon")), nil
}

// podsAccepted asks about one pod of each workload that is to move. What was admitted once may not be again.
func podsAccepted(facts Facts) (Finding, error) {
	sets, err := workloadsToEvict(facts)
	if err != nil {
		return Finding{}, err
	}
	sets = model.Where(sets, func(set workload) bool { return set.pods[0].HasSuccessor() })
	samples := make([]model.Ref, len(sets))
	for i, set := range sets {
		samples[i] = set.pods[0].Ref()
	}
	refusals, err := facts.TryPods(samples)
	if err != nil && len(refusals) == 0 {
		return Finding{}, err
	}
	var refused problems
	for i, set := range sets {
		if reason := refusals[samples[i]]; reason != "" {
			refused.add(Fail, "Put back what it lacks, or have the policy admit it: a pod that is evicted would not come back.",
				"%s could not create its pods again: %.300s", set, reason)
		}
	}
	return refused.or("every workload could create its pods again"), nil
}

// heldRollouts names the releases that someone has been keeping back, and that a drain lets out.
func heldRollouts(facts Facts) (Finding, error) {
	held, errHeld := facts.HeldRollouts()
	sets, errSets := workloadsToEvict(facts)
	var released problems
	for _, set := range sets {
		if set.owner.Kind == model.KindStatefulSet && slices.Contains(held, set.owner.Ref) {
			released.add(Warn, "Finish that rollout first, or take it back with `"+kubectl("rollout undo statefulset", set.owner.Ref)+"`.",
				"%s has a newer template than its pods, with the strategy OnDelete, so each drain rolls that out", set)
		}
	}
	return released.or("no drain lets out a rollout that is being held back"), cmp.Or(errHeld, errSets)
}
