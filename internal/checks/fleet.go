package checks

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func groupsMatch(facts Facts) (Finding, error) {
	view, errView := facts.View()
	names, errNames := facts.AutoScalingGroupNames()
	if err := cmp.Or(errView, errNames); err != nil {
		return Finding{}, err
	}
	var wrong problems
	knownASGs, accounted, booting := map[string]bool{}, map[string]bool{}, bootingWorkers(view)
	for _, group := range view.Groups {
		knownASGs[group.ASG] = true
		if !group.Exists && !group.Karpenter && !group.IsNew() {
			wrong.add(Fail, "Apply it at the current version first, or delete it.", "the group %s has no Auto Scaling group", group.Name)
		}
		for _, instance := range group.Instances {
			if node, joined := view.NodeOf(instance); joined {
				accounted[node.Name] = true
			} else if instance.IsMember() && group.Role != model.Bastion && !booting[instance.ID] {
				wrong.add(Warn, "Find out why with `kops-safe-upgrade diagnose`.", "the instance %s of the group %s has no Node", instance.ID, group.Name)
			}
		}
	}
	for _, name := range slices.Sorted(slices.Values(names)) {
		if !knownASGs[name] {
			wrong.add(Warn, "Delete it, or give it an instance group.", "the Auto Scaling group %s belongs to no instance group, and is not upgraded", name)
		}
	}

	// A node that has just come or is just going may have done so between our looks at AWS and at Kubernetes.
	const settling = 2 * time.Minute
	target, leaving := facts.lastHop().Version, leavingWorkers(view)
	for _, node := range view.Nodes {
		if accounted[node.Name] || leaving[node.Name] || node.Karpenter || node.Kubelet == target {
			continue
		}
		result := Warn
		if time.Since(node.Created) > settling && node.Ready && !node.ScalingDown {
			result = Fail
		}
		wrong.add(result, "Drain and remove it: the run ends only when every node runs "+target.String()+".",
			"the node %s is in no instance group, so nothing would replace it", node.Name)
	}
	return wrong.or("instance groups, Auto Scaling groups and Nodes match up"), nil
}

// versionsIn lists, each once, the versions that the groups publish and that their nodes run.
func versionsIn(view model.View) []model.Version {
	versions := view.Kubelets(model.ControlPlane, model.APIServer, model.Worker)
	for _, group := range view.Groups {
		if version := group.Config.Version; !version.IsZero() && !slices.Contains(versions, version) {
			versions = append(versions, version)
		}
	}
	return versions
}

func configHashes(facts Facts) (Finding, error) {
	view, err := facts.View()
	if err != nil {
		return Finding{}, err
	}
	result, fix := Fail, "Publish both again at the current version, with `kops update cluster` or a render and an apply."
	// Partway through an upgrade, an update by hand could give the workers a kubelet that is too new.
	if !slices.Equal(versionsIn(view), []model.Version{facts.Cluster.Version}) {
		result, fix = Warn, "Go ahead: the run publishes both again before it replaces that group's nodes."
	}
	var wrong problems
	for _, group := range view.Groups {
		if group.Exists && !group.Karpenter && !group.Bootable() {
			wrong.add(result, fix, "a new instance of the group %s cannot boot: its launch template does not carry the hash of its nodeupconfig", group.Name)
		}
	}
	return wrong.or("each launch template carries the hash of its nodeupconfig"), nil
}

// replacingProcesses are those by which a group notices an instance that kops has terminated, and launches another.
var replacingProcesses = []string{"Launch", "Terminate", "HealthCheck", "ReplaceUnhealthy"}

func suspendedProcesses(facts Facts) (Finding, error) {
	groups, errGroups := facts.Groups()
	spec, errSpec := facts.Spec()
	var wrong problems
	for _, group := range groups {
		matters := func(process string) bool {
			return slices.Contains(replacingProcesses, process) || process == "AddToLoadBalancer" && (group.Role.ServesAPI() || group.LoadBalancers.Any())
		}
		if !group.Exists || len(group.Instances) == 0 {
			continue
		}
		written := spec.Groups[group.Name].SuspendProcesses
		var needed []string
		for _, process := range slices.Concat(group.Suspended, written) {
			if matters(process) && !slices.Contains(needed, process) {
				needed = append(needed, process)
			}
		}
		if needed == nil {
			continue
		}
		fix := run(facts.aws("autoscaling resume-processes", "--auto-scaling-group-name", model.ShellQuote(group.ASG), "--scaling-processes", strings.Join(needed, " ")))
		if slices.ContainsFunc(written, matters) {
			fix = run(facts.kopsEdit(group.Name, setAll("spec.suspendProcesses", slices.DeleteFunc(slices.Clone(written), matters))...)) + " " + fix
		}
		wrong.add(Fail, fix, "the group %s has %s suspended, so its instances would not be replaced", group.Name, strings.Join(needed, ", "))
	}
	return wrong.or("no process that a roll needs is suspended"), cmp.Or(errGroups, errSpec)
}

func launchFailures(facts Facts) (Finding, error) {
	groups, err := facts.Groups()
	var failing problems
	for _, group := range model.Where(groups, model.GroupView.IsShort) {
		attempts, err := facts.LaunchAttempts(group.Group)
		if err != nil {
			return Finding{}, err
		}
		if len(attempts) > 0 && attempts[0].Failed {
			failing.add(Warn, "Raise the quota, or give the group more instance types or zones. Until it can launch, its nodes are not replaced.",
				"the group %s cannot launch instances: %q", group.Name, cmp.Or(attempts[0].Message, "no reason was given"))
		}
	}
	return failing.or("no group is failing to launch instances"), err
}

// terminationProtection looks at the instances themselves, since someone may have set it on one by hand.
func terminationProtection(facts Facts) (Finding, error) {
	view, err := facts.View()
	if err != nil {
		return Finding{}, err
	}
	staying, groupOf := stayingNodes(facts), map[string]string{}
	for _, group := range model.Where(view.Groups, func(g model.GroupView) bool { return !g.Goal.LeftOut }) {
		for _, instance := range group.Instances {
			if node, _ := view.NodeOf(instance); !staying[node.Name] {
				groupOf[instance.ID] = group.Name
			}
		}
	}
	protected, err := facts.ProtectedInstances(inspect.SortedKeys(groupOf))
	var wrong problems
	for _, id := range protected {
		wrong.add(Fail, run(facts.aws("ec2 modify-instance-attribute", "--instance-id", model.ShellQuote(id), "--no-disable-api-termination")),
			"the instance %s of the group %s has termination protection, so it could not be ended after its drain", id, groupOf[id])
	}
	return wrong.or("no instance that is to be replaced has termination protection"), err
}
