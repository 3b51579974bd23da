package kopsclient

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/kops/pkg/apis/nodeup"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/specdiff"
)

// componentSection is the settings of one program, kept raw so that a field which our kops types have dropped is still seen.
type componentSection map[string]json.RawMessage

// componentSections are those of a cluster's spec. An instance group's has only the kubelet.
type componentSections struct {
	Spec struct {
		KubeAPIServer, KubeControllerManager, KubeScheduler, KubeProxy, Kubelet, MasterKubelet componentSection
	}
}

func (s componentSection) component(program, section, group string) inspect.Component {
	component := inspect.Component{Program: program, Section: section, Group: group, Fields: inspect.SortedKeys(s)}
	// An absent field is an error to Unmarshal, and leaves the zero value.
	_ = json.Unmarshal(s["image"], &component.Image)
	_ = json.Unmarshal(s["featureGates"], &component.Gates)
	for _, field := range []string{"enableAdmissionPlugins", "appendAdmissionPlugins", "disableAdmissionPlugins", "admissionControl"} {
		var plugins []string
		if json.Unmarshal(s[field], &plugins) == nil {
			if component.Plugins == nil {
				component.Plugins = map[string][]string{}
			}
			component.Plugins[field] = plugins
		}
	}
	return component
}

// clusterWide returns the programs that cannot be configured by group.
func (s componentSections) clusterWide() []inspect.Component {
	components := []inspect.Component{
		s.Spec.KubeAPIServer.component(model.KubeAPIServer, "spec.kubeAPIServer", ""),
		s.Spec.KubeControllerManager.component(model.KubeControllerManager, "spec.kubeControllerManager", ""),
		s.Spec.KubeScheduler.component(model.KubeScheduler, "spec.kubeScheduler", ""),
	}
	if string(s.Spec.KubeProxy["enabled"]) != "false" {
		components = append(components, s.Spec.KubeProxy.component(inspect.KubeProxy, "spec.kubeProxy", ""))
	}
	return components
}

func decodeUserSpec(config []byte, groupFiles []file) (inspect.Spec, error) {
	var cluster v1alpha2.Cluster
	var sections componentSections
	written, err := inspect.SpecSettings(config)
	if err := errors.Join(err, decodeTolerantly(config, &cluster), decodeTolerantly(config, &sections)); err != nil {
		return inspect.Spec{}, fmt.Errorf("decoding the cluster's spec: %w", err)
	}
	spec := inspect.Spec{Cluster: cluster.Spec, Groups: map[string]v1alpha2.InstanceGroupSpec{}, Written: map[string]specdiff.Settings{"": written}}
	spec.Components = append(sections.clusterWide(),
		sections.Spec.Kubelet.component(inspect.Kubelet, "spec.kubelet", ""),
		sections.Spec.MasterKubelet.component(inspect.Kubelet, "spec.controlPlaneKubelet", ""))
	for _, file := range groupFiles {
		var group v1alpha2.InstanceGroup
		var sections componentSections
		written, err := inspect.SpecSettings(file.body)
		if err := errors.Join(err, decodeTolerantly(file.body, &group), decodeTolerantly(file.body, &sections)); err != nil {
			return inspect.Spec{}, fmt.Errorf("decoding %s: %w", file.path, err)
		}
		spec.Groups[group.Name], spec.Written[group.Name] = group.Spec, written
		spec.Components = append(spec.Components, sections.Spec.Kubelet.component(inspect.Kubelet, "spec.kubelet", group.Name))
	}
	return spec, nil
}

// publishedFile returns a file by its key under the cluster's configBase, or nil if there is none.
type publishedFile func(key string) ([]byte, error)

func decodeConfig(cluster model.Cluster, read publishedFile) (inspect.Config, error) {
	raw, err := read(completedSpecKey)
	if err != nil {
		return inspect.Config{}, err
	}
	if raw == nil {
		return inspect.Config{}, errors.New("there is no completed spec")
	}
	var completed v1alpha2.Cluster
	var sections componentSections
	settings, err := inspect.ClusterSettings(raw)
	if err := errors.Join(err, decodeTolerantly(raw, &completed), decodeTolerantly(raw, &sections)); err != nil {
		return inspect.Config{}, fmt.Errorf("decoding the completed spec: %w", err)
	}
	config := inspect.Config{
		Completed: completed.Spec, Components: sections.clusterWide(), Settings: settings,
		Groups: map[string]inspect.GroupConfig{}, EtcdBinaries: map[string][]string{}, EtcdLinks: map[string]map[string]string{},
	}
	for _, group := range cluster.KubeletGroups() {
		if err := decodeGroupConfig(&config, group, read); err != nil {
			return inspect.Config{}, fmt.Errorf("reading the configuration of %s: %w", group.Name, err)
		}
	}
	for _, key := range []string{"manifests/static/kube-apiserver-healthcheck.yaml", "manifests/channels/kops-channels.yaml"} {
		manifest, err := read(key)
		if err != nil {
			return inspect.Config{}, err
		}
		config.ControlPlaneImages = append(config.ControlPlaneImages, manifestImages(manifest)...)
	}
	config.Addons, err = decodeAddonImages(read)
	return config, err
}

func decodeGroupConfig(config *inspect.Config, group model.Group, read publishedFile) error {
	raw, err := read(group.Key(nodeConfigFile))
	if raw == nil {
		return err
	}
	var typed nodeup.Config
	var sections struct {
		KubeletConfig componentSection
		// kops 1.37 has dropped this field from its type, and earlier releases still write it.
		UsesLegacyGossip bool
	}
	settings, err := inspect.NodeSettings(raw)
	if err := errors.Join(err, decodeTolerantly(raw, &typed), decodeTolerantly(raw, &sections)); err != nil {
		return err
	}
	config.Components = append(config.Components, sections.KubeletConfig.component(inspect.Kubelet, "spec.kubelet", group.Name))

	boot := inspect.GroupConfig{
		Gossip: sections.UsesLegacyGossip, Files: map[string][]string{}, Settings: settings,
		Registration: registrationIn(&typed), CompletesHook: typed.EnableLifecycleHook,
	}
	if containerd := typed.ContainerdConfig; containerd != nil && !containerd.SkipInstall {
		boot.Containerd, _ = model.ParseVersion(ptr.Deref(containerd.Version, ""))
	}
	for _, asset := range typed.FileAssets {
		boot.FileAssets = append(boot.FileAssets, inspect.FileAssetPath(asset.Name, asset.Path))
	}
	for architecture, assets := range typed.Assets {
		for _, asset := range assets {
			// An asset is "hash@url", and may list more URLs after commas.
			_, locations, _ := strings.Cut(asset, "@")
			first, _, _ := strings.Cut(locations, ",")
			boot.Files[string(architecture)] = append(boot.Files[string(architecture)], first)
		}
	}
	if boot.Etcd, err = etcdManifests(group, read); err != nil {
		return err
	}
	config.Groups[group.Name] = boot

	for _, etcd := range group.Etcd {
		manifest := boot.Etcd[etcd]
		config.ControlPlaneImages = append(config.ControlPlaneImages, manifestImages(manifest)...)
		config.EtcdBinaries[etcd] = distinctMatches(etcdBinary, manifest)
		if config.EtcdLinks[etcd], err = decodeEtcdLinks(manifest); err != nil {
			return fmt.Errorf("decoding the manifest of etcd %s: %w", etcd, err)
		}
	}
	return nil
}

func decodeNodeupConfigs(cluster model.Cluster, read publishedFile) (map[string]*nodeup.Config, error) {
	configs := map[string]*nodeup.Config{}
	for _, group := range cluster.KubeletGroups() {
		configs[group.Name] = &nodeup.Config{}
		raw, err := read(group.Key(nodeConfigFile))
		if err := errors.Join(err, decodeTolerantly(raw, configs[group.Name])); err != nil {
			return nil, fmt.Errorf("reading the configuration of %s: %w", group.Name, err)
		}
	}
	return configs, nil
}

func decodeAddonImages(read publishedFile) ([]inspect.Addon, error) {
	raw, err := read(addonListKey)
	if err != nil {
		return nil, err
	}
	listed, err := decodeAddons(raw)
	if err != nil {
		return nil, fmt.Errorf("decoding the list of addons: %w", err)
	}
	var addons []inspect.Addon
	for _, addon := range listed {
		manifest, err := read(path.Join("addons", path.Clean("/"+addon.Manifest)))
		if err != nil {
			return nil, err
		}
		addons = append(addons, inspect.Addon{Name: addon.Name, Hash: addon.ManifestHash, Images: manifestImages(manifest), Manifest: manifest})
	}
	return addons, nil
}

// kops writes manifests in one normal form, so a line suffices. "reference" is how an image is mounted as a volume.
var imageLine = regexp.MustCompile(`(?m)^ +(?:- )?(?:image|reference): ["']?([\w.:/-]+[:@][\w.:@-]+)["']?$`)

func manifestImages(manifest []byte) []string { return distinctMatches(imageLine, manifest) }

func distinctMatches(pattern *regexp.Regexp, text []byte) []string {
	var found []string
	for _, match := range pattern.FindAllSubmatch(text, -1) {
		found = append(found, string(match[1]))
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func registrationIn(config *nodeup.Config) model.Registration {
	registration := model.Registration{Labels: config.KubeletConfig.NodeLabels}
	for _, taint := range config.KubeletConfig.Taints {
		// It is written as key=value:Effect, where the value is optional.
		pair, effect, _ := strings.Cut(taint, ":")
		key, value, _ := strings.Cut(pair, "=")
		registration.Taints = append(registration.Taints, corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)})
	}
	return registration
}
