package checks

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func cloudProvider(facts Facts) (Finding, error) {
	if facts.Cluster.Cloud != "aws" {
		return found(Fail, "the cluster runs on %q, and only AWS is supported", facts.Cluster.Cloud).
			withFix("Upgrade it with `kops reconcile cluster`."), nil
	}
	// The other checks say so if these cannot be read.
	addons, _ := facts.WantedAddons()
	if slices.ContainsFunc(addons, func(addon model.Addon) bool { return strings.HasPrefix(addon.Name, "spotinst-") }) {
		groups, _ := facts.Groups()
		var names []string
		for _, group := range model.Where(groups, func(g model.GroupView) bool { return !g.Exists && !g.Karpenter }) {
			names = append(names, group.Name)
		}
		if len(names) > 0 {
			return found(Fail, "Spotinst runs the groups %s, and only Auto Scaling and Karpenter are supported", model.Brief(names)).about(names).
				withFix("Upgrade this cluster with `kops reconcile cluster`."), nil
		}
	}
	return found(Pass, "the cluster runs on AWS, in %s", facts.Cluster.Region), nil
}

// apiAccess tries both ways in: kops dials the load balancer itself, and ignores any tunnel in a kubeconfig.
func apiAccess(facts Facts) (Finding, error) {
	if _, err := facts.Groups(); err != nil {
		return Finding{}, err
	}
	const fix = "Run from a network that reaches the API; or pass --api-server URL, or --use-kubeconfig for a tunnel."
	if _, err := facts.View(); err != nil {
		return found(Fail, "the Kubernetes API cannot be reached: %v", err).withFix("%s", cmp.Or(fault.FixOf(err), fix)).causedBy(err), nil
	}
	if _, err := facts.Validation(); err != nil {
		return found(Fail, "this tool can reach the Kubernetes API, but kops cannot: %v", err).withFix(fix).causedBy(err), nil
	}
	return found(Pass, "both this tool and kops can reach the Kubernetes API"), nil
}

func clusterValidates(facts Facts) (Finding, error) {
	failures, err := facts.Validation()
	if err != nil {
		return Finding{}, err
	}
	if len(failures) == 0 {
		return found(Pass, "kops finds the cluster healthy"), nil
	}
	if failures = slices.DeleteFunc(slices.Clone(failures), model.Failure.IsOfAddonPod); len(failures) == 0 {
		return found(Pass, "kops finds the cluster healthy but for kops-channels, which %s judges", AddonsApplied), nil
	}
	// kops may have seen an instance that was launched after our first look.
	view, err := facts.FreshView()
	if err != nil {
		return Finding{}, err
	}
	// What cannot be looked up excuses nothing.
	pods, errPods := facts.Pods()
	ignored, why := joiningObjects(view, pods), "workers are still joining or leaving, or cannot be launched"
	if errPods == nil && len(bootingWorkers(view)) > 0 {
		maps.Copy(ignored, unlistedPods(failures, pods))
	}
	lasting := model.Where(failures, func(f model.Failure) bool { return !ignored[f.Name] })
	// kops would not roll a group that has such a node.
	if len(lasting) > 0 && facts.Options.Parallel != "" {
		ignored, why = view.DownAndDue(facts.lastHop().Version, pods), "some outdated workers are not healthy, and are replaced"
		lasting = model.Where(lasting, func(f model.Failure) bool { return !ignored[f.Name] })
	}
	if len(lasting) == 0 {
		return found(Warn, "%s", why).about(model.Messages(failures)), nil
	}
	// A fault of the control plane's is not explained by this, but the gate looks for those before each replacement.
	if view.HasWorkersAhead() {
		return found(Warn, "some workers are newer than an API server, which fails kops's validation; finishing the control plane's upgrade fixes that").
			about(model.Messages(lasting)), nil
	}
	finding := found(Fail, "kops finds %s that the run would not fix", model.Count(len(lasting), "fault")).about(model.Messages(lasting)).
		withFix("Repair these first; `kops validate cluster --name %s` shows them.", facts.Cluster.Name)
	finding.Faulty = FaultyObjects(lasting, pods)
	finding.Subjects = slices.DeleteFunc(slices.Clone(finding.Faulty), func(name string) bool {
		return slices.ContainsFunc(pods, func(pod model.Pod) bool { return pod.Critical && pod.Controller != "" && pod.String() == name })
	})
	// It is an addition, and its own failure is not worth a word.
	causes, _ := facts.Diagnosis()
	for i, cause := range causes {
		finding.Objects = slices.Insert(finding.Objects, i, fmt.Sprintf("Cause (%s): %s %s", cause.ID, cause.Message, cause.Fix))
	}
	return finding, nil
}

// FaultyObjects names a pod by its owner too, since a drain or a new node gives it another name.
func FaultyObjects(failures []model.Failure, pods []model.Pod) (names []string) {
	for _, failure := range failures {
		names = append(names, failure.Name)
	}
	for i := range pods {
		pod := &pods[i]
		comesBack := pod.Controller != "" || pod.Static
		if pod.Critical && comesBack && slices.Contains(names, pod.String()) {
			names = append(names, pod.Owner().String())
		}
	}
	return names
}

// joiningObjects has the names by which kops complains of scaling: the instance, its Node, the pods that are
// starting there, and a group that is short or new, which holds up no other.
func joiningObjects(view model.View, pods []model.Pod) map[string]bool {
	joining := bootingWorkers(view)
	maps.Copy(joining, leavingWorkers(view))
	for _, pod := range pods {
		if joining[pod.Node] {
			joining[pod.String()] = true
		}
	}
	for _, group := range view.Groups {
		if group.Role == model.Worker && !group.Karpenter {
			joining[group.Name] = true
		}
	}
	return joining
}

// unlistedPods names those that kops has seen and we have not, which are therefore seconds old.
func unlistedPods(failures []model.Failure, pods []model.Pod) map[string]bool {
	unlisted := map[string]bool{}
	for _, failure := range model.Where(failures, func(f model.Failure) bool { return f.Type == "Pod" }) {
		unlisted[failure.Name] = true
	}
	for i := range pods {
		delete(unlisted, pods[i].String())
	}
	return unlisted
}

// bootingWorkers has the instance IDs and Node names of workers so new that they may still be starting,
// as some always are in a cluster that scales.
func bootingWorkers(view model.View) map[string]bool {
	const bootTime = 10 * time.Minute
	booting := map[string]bool{}
	for _, group := range view.Groups {
		for _, instance := range group.Instances {
			if group.Role == model.Worker && time.Since(instance.LaunchedAt) < bootTime {
				booting[instance.ID] = true
				if node, joined := view.NodeOf(instance); joined {
					booting[node.Name] = true
				}
			}
		}
	}
	return booting
}

// leavingWorkers has the instance IDs and Node names of workers that their group is ending, perhaps through a lifecycle hook.
func leavingWorkers(view model.View) map[string]bool {
	leaving := map[string]bool{}
	for _, group := range model.Where(view.Groups, func(g model.GroupView) bool { return g.Role == model.Worker }) {
		for _, id := range group.Terminating {
			leaving[id] = true
			if node, joined := view.NodeOf(model.Instance{ID: id}); joined {
				leaving[node.Name] = true
			}
		}
	}
	return leaving
}

// modeMatches tells who manages the cluster: terraform pins a template's version, where kops uses $Latest.
func modeMatches(facts Facts) (Finding, error) {
	groups, err := facts.Groups()
	if err != nil {
		return Finding{}, err
	}
	direct := !facts.publishing().RendersFiles
	groups = model.Where(groups, func(g model.GroupView) bool { return g.Exists })
	var mismatched []string
	var byHand problems
	for _, group := range model.Where(groups, func(g model.GroupView) bool { return g.Pinned == direct }) {
		mismatched = append(mismatched, group.ASG)
		byHand.add(Fail, unpin(facts, group), "someone has set the group %s to version %s of its launch template, so it would never launch what kops publishes",
			group.Name, model.VersionOf(group.Template.Revision))
	}
	switch {
	case len(mismatched) == 0 && direct:
		return found(Pass, "kops manages the cluster directly"), nil
	case len(mismatched) == 0:
		return found(Pass, "terraform manages the cluster"), nil
	// terraform would have pinned them all.
	case direct && len(mismatched) < len(groups):
		return byHand.or(""), nil
	// The next apply pins those again.
	case len(mismatched) < len(groups):
		return found(Pass, "terraform manages the cluster"), nil
	case direct:
		return found(Fail, "terraform manages the cluster, and a direct update would make its state out of date").about(mismatched).
			withFix("Pass --terraform-dir DIR."), nil
	}
	return found(Fail, "kops last updated the cluster directly, not through terraform").about(mismatched).
		withFix("Leave --terraform-dir out, or apply terraform once at the current version."), nil
}

func unpin(facts Facts, group model.GroupView) string {
	flag, template := "--launch-template", "LaunchTemplateName="+group.ASG+",Version=$Latest"
	if len(group.Overrides) > 0 {
		flag, template = "--mixed-instances-policy", "LaunchTemplate={LaunchTemplateSpecification={"+template+"}}"
	}
	return run(facts.aws("autoscaling update-auto-scaling-group", "--auto-scaling-group-name", model.ShellQuote(group.ASG), flag, model.ShellQuote(template)))
}

func plannedChanges(facts Facts, hop model.Hop) (Finding, error) {
	changes, err := facts.Changes(hop)
	if err != nil {
		return Finding{}, err
	}
	if refused := facts.Approvals.Refused(changes); len(refused) > 0 {
		return found(Fail, "the update has %s that a run does not make without approval", model.Count(len(refused), "change")).
			about(refused.Strings()).withFix("%s", facts.Approvals.Remedy(refused)), nil
	}
	if allowed := changes.Of(model.Destructive, model.Unrelated); len(allowed) > 0 {
		return found(Warn, "%s allowed with --allow-change", model.Count(len(allowed), "change")).about(allowed.Strings()), nil
	}
	return found(Pass, "%s, all routine", model.Count(len(changes.Of(model.Content, model.Routine)), "change")), nil
}
