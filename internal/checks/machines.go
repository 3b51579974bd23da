package checks

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// futureMachine is what is known of the instances that a hop would launch for one group.
type futureMachine struct {
	group model.Group
	inspect.GroupConfig
	// image is zero if the AMI is not known.
	image inspect.MachineImage
	// sameImageNodes are the group's nodes that run that same AMI today, and so report what is in it.
	sameImageNodes []model.Node
}

func futureMachines(facts Facts, hop model.Hop) ([]futureMachine, error) {
	future, errFuture := facts.future(hop)
	view, errView := facts.View()
	if err := cmp.Or(errView, errFuture); err != nil {
		return nil, err
	}
	var launched []futureMachine
	for _, group := range view.Groups {
		if !hop.Replaces(group.Group) {
			continue
		}
		next := futureMachine{group: group.Group, GroupConfig: future.Groups[group.Name]}
		if next.MachineImage != "" {
			image, err := facts.MachineImage(next.MachineImage)
			if err != nil {
				return nil, err
			}
			if image != nil {
				next.image = *image
			}
		}
		for _, instance := range group.Instances {
			node, joined := view.NodeOf(instance)
			if joined && instance.Revision == group.Template.Revision && group.Template.Image == next.MachineImage {
				next.sameImageNodes = append(next.sameImageNodes, node)
			}
		}
		launched = append(launched, next)
	}
	return launched, nil
}

func nodeOS(facts Facts, hop model.Hop) (Finding, error) {
	launched, err := futureMachines(facts, hop)
	if err != nil {
		return Finding{}, err
	}
	var wrong problems
	for _, next := range launched {
		for _, system := range oldSystems {
			if !system.pattern.MatchString(next.image.Name) && !slices.ContainsFunc(next.sameImageNodes, func(m model.Node) bool { return system.pattern.MatchString(m.Traits.Image) }) {
				continue
			}
			fix := "Choose a newer system with `" + facts.kopsEdit(next.group.Name, set("spec.image", "IMAGE")) + "`."
			switch {
			case system.droppedByKops != 0 && facts.KopsVersion.Minor >= system.droppedByKops:
				wrong.add(Fail, fix, "the group %s runs %s, which kops dropped in %s", next.group.Name, system.name, series(system.droppedByKops))
			case hop.Version.Minor >= refusesCgroupV1:
				wrong.add(Fail, fix, "the group %s runs %s, whose cgroup v1 the kubelet refuses from %s", next.group.Name, system.name, series(refusesCgroupV1))
			}
		}
	}
	return wrong.orInTables(hop.Version, "no group runs a system that kops or %s has dropped", hop.Version.Series()), nil
}

func containerRuntime(facts Facts, hop model.Hop) (Finding, error) {
	launched, err := futureMachines(facts, hop)
	if err != nil {
		return Finding{}, err
	}
	// Since 1.26 the kubelet speaks only version 1 of the CRI, which came with containerd 1.6.
	oldest := model.Version{Major: 1, Minor: 6}
	var wrong problems
	for _, next := range launched {
		if next.bringsRuntime() {
			checkOwnRuntime(&wrong, facts, next, oldest)
		} else if next.Containerd.Before(oldest) {
			wrong.add(Fail, "Remove spec.containerd.version from the cluster and from that group.",
				"the group %s would get containerd %s, and the kubelet needs %s", next.group.Name, next.Containerd, oldest.Series())
		}
	}
	return wrong.orInTables(hop.Version, "every group's container runtime suits %s", hop.Version.Series()), nil
}

// bringsRuntime holds where nodeup installs none, as on Flatcar whatever the spec says.
func (m futureMachine) bringsRuntime() bool {
	isFlatcar := func(name string) bool { return strings.Contains(strings.ToLower(name), "flatcar") }
	return m.Containerd.IsZero() || isFlatcar(m.image.Name) || slices.ContainsFunc(m.sameImageNodes, func(node model.Node) bool { return isFlatcar(node.Traits.Image) })
}

func checkOwnRuntime(wrong *problems, facts Facts, next futureMachine, oldest model.Version) {
	needer := "the kubelet"
	// It writes a configuration that no earlier one reads.
	if facts.KopsVersion.Minor >= 37 {
		needer, oldest = "kops "+facts.KopsVersion.Series(), model.Version{Major: 2, Minor: 1}
		if len(next.sameImageNodes) == 0 && next.image.Name != "" {
			wrong.add(Unknown, "Look it up in the image's release notes.", "no node of the group %s shows which containerd its image has, and %s needs %s", next.group.Name, needer, oldest.Series())
		}
	}
	for _, machine := range next.sameImageNodes {
		name, release, _ := strings.Cut(machine.Runtime, "://")
		version, _ := model.ParseVersion(release)
		if name == "docker" || name == "containerd" && !version.IsZero() && version.Before(oldest) {
			wrong.add(Fail, "Use an image with a newer containerd, or remove spec.containerd.skipInstall if you have set it.",
				"the group %s keeps its image's runtime, %s, and %s needs containerd %s", next.group.Name, machine.Runtime, needer, oldest.Series())
		}
	}
}

func machineImages(facts Facts) (Finding, error) {
	spec, errSpec := facts.Spec()
	groups, errGroups := facts.Groups()
	if err := cmp.Or(errSpec, errGroups); err != nil {
		return Finding{}, err
	}
	future, errFuture := facts.Future(facts.lastHop())
	var wrong problems
	for _, group := range groups {
		written, now, next := spec.Groups[group.Name].Image, group.CurrentImage(), future.Groups[group.Name].MachineImage
		if strings.HasPrefix(written, "ami-") {
			next = written
		}
		// kops resolves a name itself, and stops at the first that matches nothing.
		gone := errFuture != nil && written != "" && strings.Contains(errFuture.Error(), "could not find Image for \""+written+"\"")
		if next != "" {
			image, err := facts.MachineImage(next)
			if err != nil {
				return Finding{}, err
			}
			gone = image == nil
		}
		switch {
		case gone:
			wrong.add(Fail, "Choose another with `"+facts.kopsEdit(group.Name, set("spec.image", "IMAGE"))+"`.",
				"the image %s of the group %s does not exist", cmp.Or(written, next), group.Name)
		// The plan shows an image that the user has set by its ID. A name may have come to stand for another unnoticed.
		case now != "" && next != "" && now != next && written != next:
			wrong.add(Warn, "Go ahead if that is intended, or run `"+facts.kopsEdit(group.Name, set("spec.image", now))+"`.",
				"the group %s would change from the image %s to %s", group.Name, now, next)
		}
	}
	if len(wrong) == 0 && errFuture != nil {
		return Finding{}, renderError{errFuture}
	}
	return wrong.or("every group's image exists, and none changes by itself"), nil
}

// architectures has those of today's nodes, and those that the hop would launch.
func architectures(facts Facts, hop model.Hop) (map[string]bool, error) {
	launched, errLaunched := futureMachines(facts, hop)
	view, errView := facts.View()
	used := map[string]bool{}
	for _, next := range launched {
		used[next.image.Architecture] = true
	}
	for _, node := range view.Nodes {
		used[node.Traits.Architecture] = true
	}
	return used, cmp.Or(errLaunched, errView)
}
