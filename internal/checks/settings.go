package checks

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/specdiff"
)

// activeConfig is one configuration that is in use: a group's, or with no group the cluster's own.
type activeConfig struct {
	group    string
	settings specdiff.Settings
	// kops is the release that made it, if that is known.
	kops model.Version
}

func (r activeConfig) in(config inspect.Config) specdiff.Settings {
	if r.group == "" {
		return config.Settings
	}
	return config.Groups[r.group].Settings
}

// activeConfigs has what nodes have booted from, which is not what is published if nobody rolled them after an update.
// unread names the groups for which that is gone. What is published stands in for it.
func activeConfigs(facts Facts) (configs []activeConfig, unread []string, err error) {
	view, errView := facts.View()
	published, errPublished := facts.Published()
	last, errLast := facts.LastKopsVersion()
	if err := cmp.Or(errView, errPublished, errLast); err != nil {
		return nil, nil, err
	}
	configs = []activeConfig{{settings: published.Settings, kops: last}}
	for _, group := range model.Where(view.Groups, func(g model.GroupView) bool { return g.Config.Raw != nil }) {
		hashes := map[string]bool{}
		for _, instance := range group.Instances {
			if _, joined := view.NodeOf(instance); joined && instance.ConfigHash != "" {
				hashes[instance.ConfigHash] = true
			}
		}
		current := activeConfig{group: group.Name, settings: published.Groups[group.Name].Settings, kops: cmp.Or(nodeupOf(group), last)}
		isRun := len(hashes) == 0 || hashes[group.Config.Hash()]
		delete(hashes, group.Config.Hash())
		earlier := earlierSettings(facts, group.Group, hashes)
		for _, settings := range earlier {
			configs = append(configs, activeConfig{group: group.Name, settings: settings})
		}
		if len(earlier) < len(hashes) {
			unread = append(unread, group.Name)
		}
		if isRun || len(earlier) < len(hashes) {
			configs = append(configs, current)
		}
	}
	return configs, unread, nil
}

// earlierSettings finds nodeupconfigs by their hashes, as far as the bucket has kept them and we may read them.
func earlierSettings(facts Facts, group model.Group, hashes map[string]bool) (found []specdiff.Settings) {
	if len(hashes) == 0 {
		return nil
	}
	versions, _ := facts.EarlierVersions(strings.TrimSuffix(facts.Cluster.ConfigBase, "/") + "/" + group.Key("nodeupconfig.yaml"))
	seen := map[string]bool{}
	for _, raw := range versions {
		hash := model.NodeConfig{Raw: raw}.Hash()
		if !hashes[hash] || seen[hash] {
			continue
		}
		seen[hash] = true
		if settings, err := inspect.NodeSettings(raw); err == nil {
			found = append(found, settings)
		}
	}
	return found
}

// SettingChanges compares what runs with what the last hop would run. The least expected causes come first.
func (f Facts) SettingChanges() ([]inspect.SettingChange, error) {
	configs, _, errConfigs := activeConfigs(f)
	if errConfigs != nil {
		return nil, errConfigs
	}
	// This is asked for before the future, so that kops renders both side by side.
	for _, config := range configs {
		_, _ = f.renderAsIs(config)
	}
	future, errFuture := f.future(f.lastHop())
	spec, errSpec := f.Spec()
	if err := cmp.Or(errFuture, errSpec); err != nil {
		return nil, err
	}
	var changes []inspect.SettingChange
	for _, config := range configs {
		if slices.ContainsFunc(f.Cluster.Groups, func(g model.Group) bool { return g.Name == config.group && g.Goal.Held }) {
			continue
		}
		for _, difference := range specdiff.Diff(config.settings, config.in(future)) {
			for _, change := range f.byCause(config, difference, spec) {
				changes = mergeChange(changes, change, config.group)
			}
		}
	}
	for i, change := range changes {
		if slices.Contains(change.Groups, "") || len(change.Groups) == len(f.Cluster.KubeletGroups()) {
			changes[i].Groups = nil
		}
	}
	slices.SortStableFunc(changes, func(a, b inspect.SettingChange) int {
		return cmp.Or(slices.Index(inspect.Causes, a.Cause)-slices.Index(inspect.Causes, b.Cause), strings.Compare(a.Name, b.Name))
	})
	return changes, nil
}

// renderAsIs is what this kops makes of today's spec, at the Kubernetes version that a configuration has already.
func (f Facts) renderAsIs(config activeConfig) (settings specdiff.Settings, rendered bool) {
	version, err := model.ParseVersion(config.settings["kubernetesVersion"].String())
	if err != nil || !KopsAccepts(f.KopsVersion, version) {
		return nil, false
	}
	var asIs inspect.Config
	if version == f.lastHop().Version {
		asIs, err = f.Future(f.lastHop())
	} else {
		asIs, err = f.RenderAt(version)
	}
	return config.in(asIs), err == nil
}

// byCause has two changes for a setting that both an edit and the version change.
func (f Facts) byCause(config activeConfig, d specdiff.Difference, spec inspect.Spec) []inspect.SettingChange {
	cause := inspect.ByKops
	if config.kops == f.KopsVersion || isWritten(spec, config.group, d.Path) {
		cause = inspect.ByEdit
	}
	asIs, rendered := f.renderAsIs(config)
	between := asIs[d.Path]
	switch {
	case !rendered && !isWritten(spec, config.group, d.Path), d.Path == "kubernetesVersion":
		cause = inspect.ByVersion
	case !rendered, between.Equal(d.After):
	case cause == inspect.ByEdit && !between.Equal(d.Before):
		return []inspect.SettingChange{
			inspect.NewSettingChange(d.Path, d.Before, between, cause), inspect.NewSettingChange(d.Path, between, d.After, inspect.ByVersion),
		}
	default:
		cause = inspect.ByVersion
	}
	return []inspect.SettingChange{inspect.NewSettingChange(d.Path, d.Before, d.After, cause)}
}

// isWritten reports whether the user's spec gives a setting. A nodeupconfig numbers hooks in its own way.
func isWritten(spec inspect.Spec, group, path string) bool {
	ofKubelet := strings.TrimPrefix(path, "kubelet.")
	for _, written := range []specdiff.Settings{spec.Written[""], spec.Written[group]} {
		for name := range written {
			if name == path || name == ofKubelet || name == "masterKubelet."+ofKubelet || strings.HasPrefix(name, "hooks[") && strings.HasPrefix(path, "hooks[") {
				return true
			}
		}
	}
	return false
}

func mergeChange(changes []inspect.SettingChange, change inspect.SettingChange, group string) []inspect.SettingChange {
	// A list that is only in another order.
	if change.List && change.From == "" && change.To == "" {
		return changes
	}
	i := slices.IndexFunc(changes, func(c inspect.SettingChange) bool {
		return c.Name == change.Name && c.Cause == change.Cause && c.From == change.From && c.To == change.To
	})
	if i < 0 {
		i, changes = len(changes), append(changes, change)
	}
	if !slices.Contains(changes[i].Groups, group) {
		changes[i].Groups = append(changes[i].Groups, group)
	}
	return changes
}

// pendingChanges tells what the upgrade brings along from what it is for.
func pendingChanges(facts Facts) (Finding, error) {
	if facts.KeepsVersion {
		return found(Pass, "a roll is meant to apply the pending changes"), nil
	}
	changes, err := facts.SettingChanges()
	if err != nil {
		return Finding{}, err
	}
	var objects, counts []string
	for cause, reason := range map[inspect.Cause]string{inspect.ByEdit: "edits that nodes do not run yet", inspect.ByKops: "kops " + facts.KopsVersion.String()} {
		if n := len(model.Where(changes, func(c inspect.SettingChange) bool { return c.Cause == cause })); n > 0 {
			counts = append(counts, fmt.Sprintf("%s for %s", model.Count(n, "setting"), reason))
		}
	}
	for _, change := range model.Where(changes, func(c inspect.SettingChange) bool { return c.Cause != inspect.ByVersion }) {
		objects = append(objects, change.String())
	}
	if len(objects) == 0 {
		return found(Pass, "no setting changes, except those that the new version needs"), nil
	}
	slices.Sort(counts)
	return found(Warn, "the run also changes %s", strings.Join(counts, ", and ")).about(objects).withFix("Review them: the run applies them too."), nil
}
