package kopsclient

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"sigs.k8s.io/yaml"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// decodeTolerantly skips fields that another release of kops added, or gave another type.
func decodeTolerantly[T any](raw []byte, into *T) error {
	asJSON, err := yaml.YAMLToJSON(raw)
	if err != nil {
		return err
	}
	err = json.Unmarshal(asJSON, into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
		return nil
	}
	return err
}

var (
	roles = map[v1alpha2.InstanceGroupRole]model.Role{
		"Master": model.ControlPlane, "ControlPlane": model.ControlPlane, "APIServer": model.APIServer,
		"Node": model.Worker, "Bastion": model.Bastion,
	}
	regionOfZone = regexp.MustCompile(`^[a-z]+(?:-[a-z]+)+-\d+`)
	groupName    = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
)

func decodeCluster(name string, config []byte, groupFiles []file) (model.Cluster, error) {
	var stored v1alpha2.Cluster
	if err := decodeTolerantly(config, &stored); err != nil {
		return model.Cluster{}, err
	}
	spec := stored.Spec
	version, err := model.ParseVersion(spec.KubernetesVersion)
	if err != nil {
		return model.Cluster{}, fmt.Errorf("spec.kubernetesVersion: %w", err)
	}
	cluster := model.Cluster{
		Name:              name,
		Created:           stored.CreationTimestamp.UTC(),
		Cloud:             spec.LegacyCloudProvider,
		Version:           version,
		ConfigBase:        spec.ConfigBase,
		Channel:           spec.Channel,
		ManagedAutoscaler: spec.ClusterAutoscaler != nil && spec.ClusterAutoscaler.Enabled != nil && *spec.ClusterAutoscaler.Enabled,
		Karpenter:         spec.Karpenter != nil && spec.Karpenter.Enabled,
	}
	if len(spec.Subnets) > 0 {
		cluster.Region = regionOfZone.FindString(spec.Subnets[0].Zone)
	}

	documents := [][]byte{bytes.TrimSpace(config)}
	for _, file := range groupFiles {
		group, err := decodeGroup(name, spec, file.body)
		if err != nil {
			return model.Cluster{}, fmt.Errorf("%s: %w", file.path, err)
		}
		cluster.Groups = append(cluster.Groups, group)
		documents = append(documents, bytes.TrimSpace(file.body))
	}
	slices.SortFunc(cluster.Groups, func(a, b model.Group) int { return strings.Compare(a.Name, b.Name) })
	cluster.Spec = append(bytes.Join(documents, []byte("\n---\n")), '\n')
	return cluster, nil
}

func decodeGroup(cluster string, spec v1alpha2.ClusterSpec, raw []byte) (model.Group, error) {
	var stored v1alpha2.InstanceGroup
	if err := decodeTolerantly(raw, &stored); err != nil {
		return model.Group{}, err
	}
	// The name becomes part of file names and of kops's arguments.
	if !groupName.MatchString(stored.Name) {
		return model.Group{}, fmt.Errorf("%.80q is not the name of an instance group", stored.Name)
	}
	role, known := roles[stored.Spec.Role]
	if !known {
		return model.Group{}, fmt.Errorf("this release does not know the role %.40q", stored.Spec.Role)
	}
	group := model.NewGroup(cluster, stored.Name, role)
	group.RollingUpdate = rollingUpdate(stored.Spec.RollingUpdate).Or(rollingUpdate(spec.RollingUpdate))
	group.Karpenter = stored.Spec.Manager == "Karpenter"
	for _, etcd := range spec.EtcdClusters {
		for _, member := range etcd.Members {
			if member.InstanceGroup != nil && *member.InstanceGroup == group.Name {
				group.Etcd = append(group.Etcd, etcd.Name)
			}
		}
	}
	return group, nil
}

func rollingUpdate(section *v1alpha2.RollingUpdate) model.RollingUpdate {
	if section == nil {
		return model.RollingUpdate{}
	}
	return model.RollingUpdate{DrainAndTerminate: section.DrainAndTerminate, MaxSurge: section.MaxSurge, MaxUnavailable: section.MaxUnavailable}
}

// listedAddon is an entry of the bootstrap channel.
type listedAddon struct{ Name, ID, Manifest, ManifestHash, NeedsRollingUpdate string }

func decodeAddons(raw []byte) ([]listedAddon, error) {
	var channel struct {
		Spec struct{ Addons []listedAddon }
	}
	err := decodeTolerantly(raw, &channel)
	return channel.Spec.Addons, err
}
