package checks

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/specdiff"
)

// SpecEdits are those with which kops renders again what the groups go back to, as far as that can be worked out.
// They keep etcd where it is. SpecToRevert names what they leave.
func (f Facts) SpecEdits() (edits []model.SpecEdit, err error) {
	written, err := inspect.Documents(f.Cluster.Spec)
	if err != nil {
		return nil, err
	}
	target := f.lastHop().Version
	if f.Cluster.Version != target {
		edits = append(edits, model.SetInSpec("", target.String(), "kubernetesVersion"))
	}
	// The edit that is being taken back may be one that the older version refuses.
	future, errFuture := f.Future(f.lastHop())
	pins, err := f.etcdPins(future)
	if edits = append(edits, pins...); err != nil || errFuture != nil {
		return edits, err
	}
	for _, group := range f.Cluster.Restored() {
		ofGroup, err := f.editsFor(group, written, future.Groups[group.Name])
		if err != nil {
			return nil, err
		}
		for _, edit := range ofGroup {
			if !slices.ContainsFunc(edits, func(other model.SpecEdit) bool { return other.Group == edit.Group && other.Field() == edit.Field() }) {
				edits = append(edits, edit)
			}
		}
	}
	return edits, nil
}

// etcdPins has one for each cluster that would otherwise go back. Without a render, any might.
func (f Facts) etcdPins(future inspect.Config) (pins []model.SpecEdit, err error) {
	published, err := f.Published()
	if err != nil {
		return nil, err
	}
	for _, etcd := range published.Completed.EtcdClusters {
		highest, _ := published.EtcdVersion(etcd.Name)
		if etcd.Backups != nil {
			// An update that was cut short may have written only this. If it cannot be read, the published spec stands.
			if wanted, _ := f.WantedEtcd(etcd.Backups.BackupStore); highest.Before(wanted) {
				highest = wanted
			}
		}
		if next, _ := future.EtcdVersion(etcd.Name); next.Before(highest) {
			pins = append(pins, model.SetInSpec("", highest.String(), model.EtcdVersionPath(etcd.Name)...))
		}
	}
	return pins, nil
}

func (f Facts) editsFor(group model.Group, written map[string]inspect.Tree, next inspect.GroupConfig) (edits []model.SpecEdit, err error) {
	boot := group.Goal.Restore
	if boot.Image != "" && boot.Image != next.MachineImage {
		edits = append(edits, model.SetInSpec(group.Name, boot.Image, "image"))
	}
	if old, _ := f.Template(boot.Revision); old.InstanceType != "" && old.InstanceType != next.InstanceType && len(boot.Overrides) == 0 {
		edits = append(edits, model.SetInSpec(group.Name, old.InstanceType, "machineType"))
	}
	var old inspect.Tree
	if err := yaml.Unmarshal(boot.Config, &old); err != nil {
		return nil, err
	}
	settings, err := inspect.NodeSettings(boot.Config)
	if err != nil {
		return nil, err
	}
	cluster, r := written[""].Section("spec"), reversion{left: specdiff.Diff(next.Settings, settings)}
	r.revert(group.Name, []string{"kubelet"}, "kubelet", written[group.Name].Section("spec", "kubelet"), old.Section("KubeletConfig"))
	if group.Role.ServesAPI() {
		r.revert("", []string{"masterKubelet"}, "kubelet", cluster.Section("masterKubelet"), old.Section("KubeletConfig"))
	}
	for _, section := range nodeSections {
		r.revert("", []string{section.inSpec}, section.inSpec, cluster.Section(section.inSpec), old.Section(section.inNodeupconfig...))
	}
	return append(edits, r.edits...), nil
}

// nodeSections are those of a cluster's spec that a nodeupconfig has under the same names.
var nodeSections = []struct {
	inSpec         string
	inNodeupconfig []string
}{
	{"kubeAPIServer", []string{"APIServerConfig", "KubeAPIServer"}},
	{"kubeControllerManager", []string{"ControlPlaneConfig", "KubeControllerManager"}},
	{"kubeScheduler", []string{"ControlPlaneConfig", "KubeScheduler"}},
	{"kubelet", []string{"KubeletConfig"}},
	{"kubeProxy", []string{"KubeProxy"}},
	{"containerd", []string{"containerdConfig"}},
}

// A reversion works off the settings in which a render differs from an earlier nodeupconfig.
type reversion struct {
	left  []specdiff.Difference
	edits []model.SpecEdit
}

// revert touches only what the user has written, so that no default of kops's is pinned. The first section to have a setting is the one that counts.
func (r *reversion) revert(group string, path []string, setting string, written, old inspect.Tree) {
	for _, key := range inspect.SortedKeys(written) {
		field, name := append(slices.Clone(path), key), setting+"."+key
		if inner := written.Section(key); inner != nil {
			r.revert(group, field, name, inner, old.Section(key))
			continue
		}
		before := len(r.left)
		r.left = slices.DeleteFunc(r.left, func(d specdiff.Difference) bool { return d.Path == name || strings.HasPrefix(d.Path, name+"[") })
		if len(r.left) == before || reflect.DeepEqual(written[key], old[key]) {
			continue
		}
		edit := model.SpecEdit{Group: group, Path: field}
		if old[key] != nil {
			edit.Value, _ = json.Marshal(old[key]) // It was decoded from JSON.
		}
		r.edits = append(r.edits, edit)
	}
}
