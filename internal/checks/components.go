package checks

import (
	"cmp"
	"slices"
	"strconv"

	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// futureComponents are the programs that a hop would start, and the spec that they come from.
type futureComponents struct {
	facts      Facts
	components []inspect.Component
	spec       inspect.Spec
}

func componentsAfter(facts Facts, hop model.Hop) (futureComponents, error) {
	future, errFuture := facts.future(hop)
	spec, errSpec := facts.Spec()
	heldBack := map[string]bool{}
	for _, group := range facts.Cluster.Groups {
		heldBack[group.Name] = !hop.Replaces(group)
	}
	components := model.Where(future.Components, func(c inspect.Component) bool { return !heldBack[c.Group] })
	return futureComponents{facts: facts, components: components, spec: spec}, cmp.Or(errFuture, errSpec)
}

// reportInSpec reports a fault of a rendered program at each place in the spec that gives it that fault.
// edit returns the flags that fix one such place, or nil if that place does not cause it.
func (s futureComponents) reportInSpec(wrong *problems, rendered inspect.Component, fault string, edit func(inspect.Component) []string) {
	reported := false
	for _, written := range s.spec.Components {
		if written.Program != rendered.Program || written.Group != "" && written.Group != rendered.Group {
			continue
		}
		if flags := edit(written); flags != nil {
			place := written.Section
			if written.Group != "" {
				place += " of the group " + written.Group
			}
			wrong.add(Fail, run(s.facts.kopsEdit(written.Group, flags...)), "%s would not start: %s (%s)", rendered.Program, fault, place)
			reported = true
		}
	}
	if !reported {
		wrong.add(Fail, "Use a newer kops, with --kops PATH.", "%s would not start: %s (a default of kops %s)", rendered.Program, fault, s.facts.KopsVersion)
	}
}

func admissionPlugins(facts Facts, hop model.Hop) (Finding, error) {
	s, err := componentsAfter(facts, hop)
	if err != nil {
		return Finding{}, err
	}
	isGone := func(plugin string) bool {
		return removedPlugins[plugin] != 0 && removedPlugins[plugin] <= hop.Version.Minor
	}
	withoutGone := func(written inspect.Component) (flags []string) {
		for _, list := range inspect.SortedKeys(written.Plugins) {
			if field := written.Section + "." + list; slices.ContainsFunc(written.Plugins[list], isGone) {
				flags = append(flags, setAll(field, slices.DeleteFunc(slices.Clone(written.Plugins[list]), isGone))...)
			}
		}
		return flags
	}
	var wrong problems
	for _, component := range s.components {
		// The API server refuses an unknown name even in the list of those to disable.
		for _, list := range inspect.SortedKeys(component.Plugins) {
			for _, plugin := range component.Plugins[list] {
				if isGone(plugin) {
					s.reportInSpec(&wrong, component, "the admission plugin "+plugin+" was removed in "+series(removedPlugins[plugin]), withoutGone)
				}
			}
		}
	}
	return wrong.orInTables(hop.Version, "every admission plugin exists in %s", hop.Version.Series()), nil
}

// gateFault says why a release refuses a feature gate's setting, or returns "".
func gateFault(minor int, gate, value string) string {
	on, _ := strconv.ParseBool(value)
	for release := min(minor, newestInTables); release >= oldestInTables; release-- {
		switch change := gateChanges[release]; {
		case slices.Contains(change.removed, gate):
			return "the feature gate " + gate + " was removed in " + series(release)
		case slices.Contains(change.lockedOn, gate) && !on, slices.Contains(change.lockedOff, gate) && on:
			return "the feature gate " + gate + " is locked to " + strconv.FormatBool(!on) + " in " + series(minor)
		}
	}
	return ""
}

func featureGates(facts Facts, hop model.Hop) (Finding, error) {
	s, err := componentsAfter(facts, hop)
	if err != nil {
		return Finding{}, err
	}
	var wrong problems
	for _, component := range s.components {
		for _, gate := range inspect.SortedKeys(component.Gates) {
			fault := gateFault(hop.Version.Minor, gate, component.Gates[gate])
			if fault == "" {
				continue
			}
			s.reportInSpec(&wrong, component, fault, func(written inspect.Component) []string {
				if written.Gates[gate] != component.Gates[gate] {
					return nil
				}
				var kept []string
				for _, other := range inspect.SortedKeys(written.Gates) {
					if gateFault(facts.lastHop().Version.Minor, other, written.Gates[other]) == "" {
						kept = append(kept, other+"="+written.Gates[other])
					}
				}
				return setAll(written.Section+".featureGates", kept)
			})
		}
	}
	return wrong.orInTables(hop.Version, "no feature gate is removed or locked in %s", hop.Version.Series()), nil
}

func componentFlags(facts Facts, hop model.Hop) (Finding, error) {
	s, err := componentsAfter(facts, hop)
	if err != nil {
		return Finding{}, err
	}
	var wrong problems
	for _, component := range s.components {
		for _, removed := range removedFlags {
			if removed.program != component.Program || removed.in > hop.Version.Minor || !slices.Contains(component.Fields, removed.field) {
				continue
			}
			s.reportInSpec(&wrong, component, "the flag --"+removed.flag+" was removed in "+series(removed.in), func(written inspect.Component) []string {
				if !slices.Contains(written.Fields, removed.field) {
					return nil
				}
				return []string{unset(written.Section + "." + removed.field)}
			})
		}
	}
	return wrong.orInTables(hop.Version, "no flag is removed in %s", hop.Version.Series()), nil
}

func pinnedVersions(facts Facts, hop model.Hop) (Finding, error) {
	spec, err := facts.Spec()
	if err != nil {
		return Finding{}, err
	}
	var pinned problems
	for _, component := range spec.Components {
		version := model.ImageVersion(component.Image)
		if component.Image == "" || version == hop.Version {
			continue
		}
		// kube-proxy may lag as a kubelet may. The control plane must be seen at the hop's version for the hop to end.
		result := Fail
		if lag := hop.Version.Minor - version.Minor; component.Program == inspect.KubeProxy && (version.IsZero() || lag >= 0 && lag <= model.MaxKubeletLag) {
			result = Warn
		}
		pinned.add(result, run(facts.kopsEdit("", unset(component.Section+".image"))),
			"%s is pinned to %s, and would not move to %s", component.Program, component.Image, hop.Version)
	}
	warn := func(group, field, what, value string) {
		if value != "" {
			pinned.add(Warn, "Keep it if that is intended, or run `"+facts.kopsEdit(group, unset(field))+"`.", "%s is pinned to %s, and does not follow the upgrade", what, value)
		}
	}
	if controller := spec.Cluster.ExternalCloudControllerManager; controller != nil && model.ImageVersion(controller.Image).Minor != hop.Version.Minor {
		warn("", "spec.cloudControllerManager.image", "the cloud controller", controller.Image)
	}
	for i, etcd := range spec.Cluster.EtcdClusters {
		warn("", "'spec.etcdClusters["+strconv.Itoa(i)+"].version'", "etcd "+etcd.Name, etcd.Version)
	}
	if containerd := spec.Cluster.Containerd; containerd != nil {
		warn("", "spec.containerd.version", "containerd", ptr.Deref(containerd.Version, ""))
	}
	for _, name := range inspect.SortedKeys(spec.Groups) {
		if containerd := spec.Groups[name].Containerd; containerd != nil {
			warn(name, "spec.containerd.version", "containerd in the group "+name, ptr.Deref(containerd.Version, ""))
		}
	}
	return pinned.or("every component follows the Kubernetes version"), nil
}

func removedAPIs(facts Facts, hop model.Hop) (Finding, error) {
	apis, err := facts.DeprecatedAPIs()
	if err != nil {
		return Finding{}, err
	}
	// It is no Fail: the metric stays set until the API server restarts, so no fix could clear it.
	const fix = "Find the clients by the annotation k8s.io/removed-release in the audit log, and move them to the current version."
	var used problems
	for _, api := range apis {
		if api.RemovedIn <= hop.Version.Minor {
			used.add(Warn, fix, "%s has been requested since the API server started, and is removed in %s", api.Name, series(api.RemovedIn))
		}
	}
	return used.or("no client has asked for an API that %s removes", hop.Version.Series()), nil
}

func series(minor int) string { return model.Version{Major: 1, Minor: minor}.Series() }
