package checks

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// oldestKops is the first release that can update the control plane apart from the workers.
var oldestKops = model.Version{Major: 1, Minor: 31}

// oldestKubernetes gives, by kops minor, the oldest Kubernetes minor that it accepts.
// Source: OldestSupportedKubernetesVersion in kops's upup/pkg/fi/cloudup/apply_cluster.go.
var oldestKubernetes = map[int]int{31: 25, 32: 27, 33: 27, 34: 29, 35: 29, 36: 31, 37: 32}

// KopsAccepts reports whether a kops is not known to be too new for a Kubernetes version.
func KopsAccepts(kops, kubernetes model.Version) bool {
	return kubernetes.Minor >= oldestKubernetes[kops.Minor]
}

func versionPath(facts Facts) (Finding, error) {
	if facts.TakesServersBack {
		return pathBack(facts)
	}
	view, err := facts.View()
	if err != nil {
		return Finding{}, err
	}
	servers := view.Kubelets(model.ControlPlane, model.APIServer)
	if len(servers) == 0 {
		return found(Fail, "no control-plane instance has a Node, so its version is not known").
			withFix("Run `kops validate cluster` and repair the control plane first."), nil
	}
	first, target := facts.Hops[0].Version, facts.lastHop().Version
	workers := view.Kubelets(model.Worker)

	// A control plane that is published but not yet rolled can boot at any moment.
	newestServer := slices.MaxFunc(slices.Concat(servers, publishedForServers(view)), model.Version.Compare)
	newest := slices.MaxFunc(append(slices.Clone(workers), newestServer), model.Version.Compare)
	switch {
	case target.Before(newest):
		return found(Fail, "the cluster already has Kubernetes %s, and --to cannot lower it to %s", newest, target).
			withFix("Use --to %s or later. To undo the last upgrade, run `kops-safe-upgrade rollback --control-plane`.", newest), nil
	case first.Before(newestServer):
		return found(Fail, "the control plane already has %s, which is newer than the first hop, %s", newestServer, first).
			withFix("Finish that version first, with --to %s.", newestServer), nil
	case len(workers) > 0 && first.Minor-workers[0].Minor > model.MaxKubeletLag:
		return found(Fail, "workers on %s would be more than %d minors behind %s", workers[0], model.MaxKubeletLag, first).
			withFix("Upgrade them first, with --to %s.", newestServer), nil
	}

	for _, group := range model.Where(view.Groups, func(g model.GroupView) bool { return g.Role == model.Worker }) {
		kept := slices.MinFunc(append(view.KubeletsOf(group), cmp.Or(group.Config.Version, target)), model.Version.Compare)
		if restore := group.Goal.Restore; restore != nil && (target.Minor-restore.Version.Minor > model.MaxKubeletLag || servers[0].Before(restore.Version)) {
			return found(Fail, "the group %s would go back to %s, which may not run beside a control plane at %s", group.Name, restore.Version, target).
				withFix("Leave it out with --skip-group %s.", group.Name), nil
		}
		if group.Goal.LeftOut && target.Minor-kept.Minor > model.MaxKubeletLag {
			return found(Fail, "the group %s would be left on %s, more than %d minors behind %s", group.Name, kept, model.MaxKubeletLag, target).
				withFix("Do not leave it out, or name an earlier version with --to."), nil
		}
	}

	path := []string{servers[0].String()}
	previous := servers[0]
	for _, hop := range facts.Hops {
		if hop.Version.Major != previous.Major || hop.Version.Minor > previous.Minor+1 {
			return found(Fail, "%s to %s skips a minor version", previous, hop.Version).withFix("Name the versions between with --via."), nil
		}
		path, previous = append(path, hop.Version.String()), hop.Version
	}
	return found(Pass, "%s: no downgrade and no skipped minor", strings.Join(path, " → ")), nil
}

func publishedForServers(view model.View) []model.Version {
	var versions []model.Version
	for _, group := range view.Groups {
		if group.Role.ServesAPI() {
			versions = append(versions, group.Config.Version)
		}
	}
	return versions
}

func kopsVersion(facts Facts) (Finding, error) {
	kops := facts.KopsVersion
	first, target := facts.Hops[0].Version, facts.lastHop().Version
	switch {
	case kops.Before(oldestKops):
		return found(Fail, "kops %s cannot update the control plane separately from the workers", kops).withFix("%s", suitableKops(facts.Hops)), nil
	// kops's own guard lets through the first patches of the next minor.
	case kops.Minor < target.Minor:
		return found(Fail, "kops %s is older than Kubernetes %s", kops, target).withFix("%s", suitableKops(facts.Hops)), nil
	case !KopsAccepts(kops, first):
		return found(Fail, "kops %s no longer accepts Kubernetes %s", kops, first).withFix("%s", suitableKops(facts.Hops)), nil
	}
	last, err := facts.LastKopsVersion()
	if err != nil {
		return Finding{}, err
	}
	if kops.Before(last) {
		return found(Fail, "the cluster was last updated by kops %s, which is newer than %s", last, kops).
			withFix("Use kops %s or later, with --kops PATH.", last), nil
	}
	return found(Pass, "kops %s suits the cluster and Kubernetes %s", kops, target), nil
}

// suitableKops splits a path into as few runs as it can, each with the oldest kops that covers it.
func suitableKops(hops []model.Hop) string {
	var runs []string
	for len(hops) > 0 {
		covered := 1
		for covered < len(hops) && covers(hops[covered].Version.Minor, hops[0].Version.Minor) {
			covered++
		}
		end := hops[covered-1].Version
		run := "`--to " + end.String()
		if covered > 1 {
			var via []string
			for _, hop := range hops[:covered-1] {
				via = append(via, hop.Version.String())
			}
			run += " --via " + strings.Join(via, ",")
		}
		kops := model.Version{Major: 1, Minor: max(end.Minor, oldestKops.Minor)}
		runs, hops = append(runs, run+"` with kops "+kops.Series()), hops[covered:]
	}
	return "Run " + strings.Join(runs, ", then ") + "; name the binary with --kops PATH."
}

// covers reports whether the oldest kops that can reach one minor is known to accept an earlier one.
func covers(lastMinor, firstMinor int) bool {
	oldest, known := oldestKubernetes[max(lastMinor, oldestKops.Minor)]
	return known && oldest <= firstMinor
}
