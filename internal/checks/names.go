package checks

import (
	"path"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/specdiff"
)

// namesRemoved covers the settings whose keys or values name a part of Kubernetes, other than gates, plugins and flags.
func namesRemoved(facts Facts, hop model.Hop) (Finding, error) {
	future, err := facts.future(hop)
	if err != nil {
		return Finding{}, err
	}
	isGone := func(table map[string]int, name string) bool {
		return table[name] != 0 && table[name] <= hop.Version.Minor
	}
	var wrong problems
	report := func(program, fix, name, place string, table map[string]int) {
		wrong.add(Fail, fix, "%s would not start: %s was removed in %s (%s)", program, name, series(table[name]), place)
	}

	const runtimeConfig, controllers = "spec.kubeAPIServer.runtimeConfig", "spec.kubeControllerManager.controllers"
	enabled := ptr.Deref(future.Completed.KubeAPIServer, v1alpha2.KubeAPIServerConfig{}).RuntimeConfig
	// A key is a group and a version, and may go on to a resource.
	groupVersion := func(key string) string {
		return path.Join(strings.SplitN(key, "/", 3)[:min(2, strings.Count(key, "/")+1)]...)
	}
	var kept []string
	for _, key := range inspect.SortedKeys(enabled) {
		if !isGone(removedGroupVersions, groupVersion(key)) {
			kept = append(kept, key+"="+enabled[key])
		}
	}
	for _, key := range inspect.SortedKeys(enabled) {
		if name := groupVersion(key); isGone(removedGroupVersions, name) {
			report(model.KubeAPIServer, run(facts.kopsEdit("", setAll(runtimeConfig, kept)...)), name, runtimeConfig, removedGroupVersions)
		}
	}

	listed := ptr.Deref(future.Completed.KubeControllerManager, v1alpha2.KubeControllerManagerConfig{}).Controllers
	exists := func(item string) bool { return !isGone(removedControllers, strings.TrimPrefix(item, "-")) }
	for _, item := range slices.DeleteFunc(slices.Clone(listed), exists) {
		report(model.KubeControllerManager, run(facts.kopsEdit("", setAll(controllers, model.Where(listed, exists))...)),
			strings.TrimPrefix(item, "-"), controllers, removedControllers)
	}

	for _, name := range schedulerValues(facts, future) {
		if isGone(removedFromScheduler, name) {
			report(model.KubeScheduler, "Take it out of the KubeSchedulerConfiguration, in spec.fileAssets or among the cluster's additional objects.",
				name, "its configuration file", removedFromScheduler)
		}
	}
	return wrong.orInTables(hop.Version, "no setting names an API, a controller or a scheduler plugin that %s lacks", hop.Version.Series()), nil
}

// schedulerValues has those of the scheduler's configuration files, less the plugins that are disabled, which need not exist.
func schedulerValues(facts Facts, future inspect.Config) (texts []string) {
	for _, group := range facts.Cluster.GroupsOf(model.ControlPlane) {
		for name, setting := range future.Groups[group.Name].Settings {
			if !strings.HasPrefix(name, "fileAssets[") || !strings.HasSuffix(name, ".content") {
				continue
			}
			// A file that is not YAML is not the scheduler's.
			file, _ := specdiff.Read([]byte(setting.Values[0]))
			for _, field := range inspect.SortedKeys(file) {
				if file["kind"].String() == "KubeSchedulerConfiguration" && !strings.Contains(field, ".disabled[") {
					texts = append(texts, file[field].Values...)
				}
			}
		}
	}
	return texts
}
