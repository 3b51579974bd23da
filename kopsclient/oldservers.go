package kopsclient

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/nodeup"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// StaticPodProblems says why a control-plane node with an earlier nodeupconfig could not run the manifests that are published now.
// No hash covers those, so a newer kops changes them under it.
func (i Inspector) StaticPodProblems(ctx context.Context, boot model.Boot) (problems []string, err error) {
	var config nodeup.Config
	if err := decodeTolerantly(boot.Config, &config); err != nil {
		return nil, err
	}
	locations := append(slices.Clone(config.EtcdManifests), config.ChannelsManifest)
	for _, manifest := range config.StaticManifests {
		locations = append(locations, manifest.Path)
	}
	for _, location := range model.Where(locations, func(location string) bool { return location != "" }) {
		key := strings.TrimPrefix(location, strings.TrimSuffix(i.cluster.ConfigBase, "/")+"/")
		content, err := i.client.config.Store.read(ctx, key)
		if err != nil {
			return nil, err
		}
		var pod corev1.Pod
		if err := decodeTolerantly(content, &pod); err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		}
		mountsImage := slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool { return volume.Image != nil })
		if content == nil {
			problems = append(problems, key+" is gone")
		} else if mountsImage && !canMountImages(&config, boot.Version) {
			problems = append(problems, key+" now mounts an image as a volume, which the old kubelet or containerd cannot")
		}
	}
	return problems, nil
}

func canMountImages(config *nodeup.Config, kubelet model.Version) bool {
	const onByDefaultFrom = 35
	if config.KubeletConfig.FeatureGates["ImageVolume"] != "true" && kubelet.Minor < onByDefaultFrom {
		return false
	}
	if config.ContainerdConfig == nil {
		return true
	}
	// With no version, the machine image brings its own.
	containerd, err := model.ParseVersion(ptr.Deref(config.ContainerdConfig.Version, ""))
	return err != nil || !containerd.Before(model.Version{Major: 2, Minor: 1})
}
