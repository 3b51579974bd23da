package checks

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func addonImages(facts Facts, hop model.Hop) (Finding, error) {
	future, errFuture := facts.future(hop)
	used, errUsed := architectures(facts, hop)
	daemonSets, errDaemonSets := facts.DaemonSets()
	if err := cmp.Or(errUsed, errFuture, errDaemonSets); err != nil {
		return Finding{}, err
	}
	var wrong problems
	for _, broken := range brokenImages {
		if !used[broken.architecture] {
			continue
		}
		isBroken := func(reference string) bool {
			image := model.ParseImage(reference)
			return image.Is(broken.path) && image.Tag == broken.tag
		}
		report := func(fix, owner string) {
			wrong.add(Fail, fix, "%s runs %s:%s, which fails on %s nodes: %s", owner, broken.path, broken.tag, broken.architecture, broken.symptom)
		}
		// What kops manages is judged as it will be, and anything else as it is.
		if addon, image := addonWith(future, broken.path); image != "" {
			if isBroken(image) {
				report(run(facts.kopsEdit("", set(broken.versionField, broken.fixedIn))), "the addon "+addon)
			}
			continue
		}
		for _, set := range daemonSets {
			if slices.ContainsFunc(set.Images, isBroken) && cmp.Or(set.Architecture, broken.architecture) == broken.architecture {
				report("Move it to "+broken.fixedIn+" or later, in the way that it was installed.", "the DaemonSet "+set.String())
			}
		}
	}
	return wrong.or("no addon runs an image that is known to be broken on these nodes"), nil
}

// addonWith finds the addon that runs an image with this path.
func addonWith(config inspect.Config, path string) (name, image string) {
	for _, addon := range config.Addons {
		for _, reference := range addon.Images {
			if model.ParseImage(reference).Is(path) {
				return addon.Name, reference
			}
		}
	}
	return "", ""
}

// runningVersions has the version of each Deployment of one kind of autoscaler. It is zero if the tag does not tell.
func runningVersions(facts Facts, kind model.AutoscalerKind, path string) (map[string]model.Version, error) {
	autoscalers, err := facts.Autoscalers()
	versions := map[string]model.Version{}
	for _, autoscaler := range autoscalers {
		if autoscaler.Kind != kind {
			continue
		}
		images, err := facts.DeploymentImages(model.Ref{Namespace: autoscaler.Namespace, Name: autoscaler.Name})
		if err != nil {
			return nil, err
		}
		// An image that was renamed is most likely the first.
		if i := max(0, slices.IndexFunc(images, func(image string) bool { return model.ParseImage(image).Is(path) })); i < len(images) {
			versions[autoscaler.String()] = model.ImageVersion(images[i])
		}
	}
	return versions, err
}

func karpenterVersion(facts Facts, hop model.Hop) (Finding, error) {
	const path = "karpenter/controller"
	versions, err := runningVersions(facts, model.Karpenter, path)
	oldest := oldestKarpenter[min(hop.Version.Minor, newestInTables)]
	result, fix := Fail, "Upgrade Karpenter to "+oldest.String()+" or later first."
	if facts.Cluster.Karpenter {
		// kops replaces its own Karpenter in the same update, and some of its releases ship one that is too old.
		var future inspect.Config
		future, err = facts.future(hop)
		_, image := addonWith(future, path)
		versions = map[string]model.Version{"kops's addon": model.ImageVersion(image)}
		result, fix = Warn, "Use a kops that ships Karpenter "+oldest.String()+" or later, with --kops PATH."
	}
	if err != nil {
		return Finding{}, err
	}
	if len(versions) == 0 {
		return found(Pass, "the cluster does not run Karpenter"), nil
	}
	var wrong problems
	for _, name := range inspect.SortedKeys(versions) {
		if version := versions[name]; version.IsZero() {
			wrong.add(Unknown, fix, "the image of Karpenter in %s does not show its version", name)
		} else if version.Before(oldest) {
			wrong.add(result, fix, "Karpenter %s in %s is too old for Kubernetes %s, which needs %s", version, name, hop.Version.Series(), oldest)
		}
	}
	return wrong.orInTables(hop.Version, "Karpenter supports %s", hop.Version.Series()), nil
}

// autoscalerVersion only warns: cluster-autoscaler is built for one minor, but usually works a little outside it.
func autoscalerVersion(facts Facts) (Finding, error) {
	versions, errVersions := runningVersions(facts, model.ClusterAutoscaler, "cluster-autoscaler")
	spec, errSpec := facts.Spec()
	if err := cmp.Or(errVersions, errSpec); err != nil {
		return Finding{}, err
	}
	target := facts.lastHop().Version
	var wrong problems
	if facts.Cluster.ManagedAutoscaler {
		delete(versions, "kube-system/cluster-autoscaler")
		if managed := spec.Cluster.ClusterAutoscaler; managed != nil && managed.Image != nil && model.ImageVersion(*managed.Image).Minor != target.Minor {
			wrong.add(Warn, run(facts.kopsEdit("", unset("spec.clusterAutoscaler.image"))),
				"kops's cluster-autoscaler is pinned to %s, which is not built for %s", *managed.Image, target.Series())
		}
	}
	for _, name := range inspect.SortedKeys(versions) {
		fix := "Move it to a " + target.Series() + " release once the control plane is upgraded."
		if version := versions[name]; version.IsZero() {
			wrong.add(Unknown, fix, "the image of %s does not show its version", name)
		} else if version.Minor != target.Minor {
			wrong.add(Warn, fix, "%s is cluster-autoscaler %s, which is not built for %s", name, version, target.Series())
		}
	}
	return wrong.or("no cluster-autoscaler is left behind at another version"), nil
}

func addonsApplied(facts Facts) (Finding, error) {
	wanted, errWanted := facts.WantedAddons()
	applied, errApplied := facts.AppliedAddons()
	if err := cmp.Or(errWanted, errApplied); err != nil {
		return Finding{}, err
	}
	// kops tries each minute, and records an addon once it is healthy.
	const longEnough = 5 * time.Minute
	// Pods cannot start on workers that are too new, and finishing the control plane cures that.
	view, _ := facts.View()
	var lagging problems
	var names []string
	for _, addon := range wanted {
		i := slices.IndexFunc(applied, func(a model.Addon) bool { return a.Name == addon.Name })
		if i >= 0 && applied[i].Hash == addon.Hash {
			continue
		}
		age, err := facts.AddonsAge()
		if err != nil {
			return Finding{}, err
		}
		result := Warn
		if (i < 0 || age > longEnough) && !view.HasWorkersAhead() {
			result = Fail
		}
		names = append(names, addon.Name)
		lagging.add(result, "If it lasts for more than a few minutes, read the log of protokube or kops-channels on a control-plane node. "+
			"With --skip-check addons-applied, the run does not wait for it.",
			"the addon %s is published but not applied, and the run waits for addons", addon.Name)
	}
	finding := append(lagging, addonPodProblems(facts, view)...).or("every addon of kops is applied")
	finding.Faulty = names
	if finding.Result == Fail && kopsWaitsForAddonPod(facts) {
		finding.unwaivable = true
		finding.Fix = "Read the log of protokube or kops-channels on a control-plane node, and repair the addon. " +
			"With --parallel 0 this cannot be skipped: kops rolls no worker while kops-channels is not ready."
	}
	return finding, nil
}

func kopsWaitsForAddonPod(facts Facts) bool {
	return facts.Options.Parallel == "" && model.HasAddonPod(facts.KopsVersion)
}

// addonPodProblems goes by kops-channels, which is the only sign that an addon of spec.addons fails.
func addonPodProblems(facts Facts, view model.View) (wrong problems) {
	// The other checks say so if these cannot be read.
	failures, _ := facts.Validation()
	spec, _ := facts.Spec()
	lastKops, _ := facts.LastKopsVersion()
	result := Fail
	if view.HasWorkersAhead() {
		result = Warn
	}
	if unready := model.Where(failures, model.Failure.IsOfAddonPod); len(unready) > 0 {
		_, pod, _ := strings.Cut(unready[0].Name, "/")
		wrong.add(result, "Its log names the addon: `kubectl logs -n kube-system "+model.ShellQuote(pod)+"`. "+
			"With --skip-check addons-applied, the run does not wait for that pod.",
			"%s is not ready, so an addon fails, perhaps one of spec.addons, and the cluster would not validate after the run", unready[0].Name)
	}
	if kopsWaitsForAddonPod(facts) && !model.HasAddonPod(lastKops) && len(spec.Cluster.Addons) > 0 {
		wrong.add(Warn, "See that `journalctl -u protokube` on a control-plane node shows no error, or leave --parallel 0 out.",
			"from kops 1.36, kops rolls no worker while an addon of spec.addons fails, and nothing shows yet whether one does")
	}
	return wrong
}
