// Package kopsclient runs the user's kops binary and reads its state store.
// Every write goes through that binary, since its version decides what the cluster runs.
package kopsclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/kops/pkg/apis/nodeup"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

const maxObjectBytes = 16 << 20

// Files that kops publishes under a cluster's configBase.
const (
	addonListKey     = "addons/bootstrap-channel.yaml"
	completedSpecKey = "cluster-completed.spec"
	nodeConfigFile   = "nodeupconfig.yaml"
)

// ErrNoCluster is the error for a name that the state store has no spec for.
var ErrNoCluster = errors.New("there is no cluster")

// Bucket is the read-only part of an S3 location.
type Bucket interface {
	Get(ctx context.Context, key string, maxBytes int64) (state.Object, error)
	List(ctx context.Context, folder string) ([]string, error)
	URL(key string) string
}

// Opener opens the location at an s3:// URL.
type Opener func(ctx context.Context, url string) (Bucket, error)

// Store reads one cluster from a kops state store. It cannot write.
type Store struct {
	name  string
	specs Bucket
	// published is the cluster's configBase, which need not be in the state store.
	published  Bucket
	configBase string
}

// OpenStore reads the named cluster. It calls open for the location at which the cluster publishes its configuration.
func OpenStore(ctx context.Context, stateStore Bucket, name string, open Opener) (*Store, model.Cluster, error) {
	store := &Store{name: name, specs: stateStore}
	cluster, err := store.Cluster(ctx)
	if err != nil {
		return nil, model.Cluster{}, err
	}
	store.configBase = cluster.ConfigBase
	store.published, err = open(ctx, cluster.ConfigBase)
	return store, cluster, err
}

// Cluster reads the cluster's spec and its instance groups.
func (s *Store) Cluster(ctx context.Context) (model.Cluster, error) {
	config, err := s.specs.Get(ctx, path.Join(s.name, "config"), maxObjectBytes)
	if errors.Is(err, state.ErrNotFound) {
		return model.Cluster{}, fault.New(fault.Usage, "%w named %s in %s", ErrNoCluster, s.name, s.specs.URL("")).
			WithFix("Check --name and --state; `kops get clusters` lists the clusters.")
	}
	if err != nil {
		return model.Cluster{}, err
	}
	groups, err := s.folder(ctx, "instancegroup")
	if err != nil {
		return model.Cluster{}, err
	}
	cluster, err := decodeCluster(s.name, config.Body, groups)
	if err != nil {
		return model.Cluster{}, fault.New(fault.Usage, "the spec of %s cannot be read: %w", s.name, err).WithFix("Fix it with `kops edit`.")
	}
	cluster.ConfigBase = cmp.Or(cluster.ConfigBase, s.specs.URL(s.name))
	return cluster, nil
}

// file is an object of the cluster's folder, by its path in that folder.
type file struct {
	path string
	body []byte
}

func (s *Store) folder(ctx context.Context, name string) ([]file, error) {
	keys, err := s.specs.List(ctx, path.Join(s.name, name))
	if err != nil {
		return nil, err
	}
	slices.Sort(keys)
	files := make([]file, len(keys))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(8)
	for i, key := range keys {
		reads.Go(func() error {
			object, err := s.specs.Get(ctx, key, maxObjectBytes)
			files[i] = file{path: strings.TrimPrefix(key, s.name+"/"), body: object.Body}
			return err
		})
	}
	return files, reads.Wait()
}

// read returns a published object, or nil if there is none.
func (s *Store) read(ctx context.Context, key string) ([]byte, error) {
	object, err := s.published.Get(ctx, key, maxObjectBytes)
	if errors.Is(err, state.ErrNotFound) {
		return nil, nil
	}
	return object.Body, err
}

// NodeConfig reads what a group's nodes boot from. It is the zero value if nothing has been published.
func (s *Store) NodeConfig(ctx context.Context, group model.Group) (model.NodeConfig, error) {
	key := group.Key(nodeConfigFile)
	raw, err := s.read(ctx, key)
	if raw == nil {
		return model.NodeConfig{}, err
	}
	var config nodeup.Config
	if err := decodeTolerantly(raw, &config); err != nil {
		return model.NodeConfig{}, fmt.Errorf("decoding %s: %w", s.published.URL(key), err)
	}
	version, err := model.ParseVersion(config.KubernetesVersion)
	if err != nil {
		return model.NodeConfig{}, fmt.Errorf("decoding %s: %w", s.published.URL(key), err)
	}
	published := model.NodeConfig{Raw: raw, Version: version, Registration: registrationIn(&config)}
	if config.KubeProxy != nil {
		published.KubeProxy = model.ImageVersion(config.KubeProxy.Image)
	}
	published.Etcd, err = etcdManifests(group, func(key string) ([]byte, error) {
		object, err := s.published.Get(ctx, key, maxObjectBytes)
		if errors.Is(err, state.ErrNotFound) {
			return nil, nil
		}
		if object.Written.After(published.EtcdWritten) {
			published.EtcdWritten = object.Written
		}
		return object.Body, err
	})
	return published, err
}

// etcdManifests is nil for a group with no etcd member.
func etcdManifests(group model.Group, read publishedFile) (model.EtcdManifests, error) {
	if len(group.Etcd) == 0 {
		return nil, nil
	}
	manifests := model.EtcdManifests{}
	for _, etcd := range group.Etcd {
		manifest, err := read(group.EtcdKey(etcd))
		if err != nil {
			return nil, err
		}
		manifests[etcd] = manifest
	}
	return manifests, nil
}

// BootScript reads the user data that kops publishes, from 1.34, for a group of Karpenter's. It is nil if there is none.
func (s *Store) BootScript(ctx context.Context, group model.Group) ([]byte, error) {
	return s.read(ctx, group.Key("nodeupscript.sh"))
}

// AddonManifest reads an addon's manifest.
func (s *Store) AddonManifest(ctx context.Context, addon model.Addon) ([]byte, error) {
	return s.read(ctx, addon.Key())
}

// AppliedVersion is the Kubernetes version of the last update, or zero if there has been none.
func (s *Store) AppliedVersion(ctx context.Context) (model.Version, error) {
	raw, err := s.read(ctx, completedSpecKey)
	if raw == nil {
		return model.Version{}, err
	}
	var completed v1alpha2.Cluster
	if err := decodeTolerantly(raw, &completed); err != nil {
		return model.Version{}, fmt.Errorf("decoding the completed spec: %w", err)
	}
	return model.ParseVersion(completed.Spec.KubernetesVersion)
}

// LastKopsVersion is the version of the kops that made the last update, or zero if there has been none.
func (s *Store) LastKopsVersion(ctx context.Context) (model.Version, error) {
	raw, err := s.read(ctx, "kops-version.txt")
	if raw == nil {
		return model.Version{}, err
	}
	return model.ParseVersion(string(raw))
}

// Addons lists the addons that kops wants in the cluster.
func (s *Store) Addons(ctx context.Context) ([]model.Addon, error) {
	object, err := s.published.Get(ctx, addonListKey, maxObjectBytes)
	if err != nil {
		return nil, err
	}
	listed, err := decodeAddons(object.Body)
	if err != nil {
		return nil, fmt.Errorf("decoding %s: %w", s.published.URL(addonListKey), err)
	}
	var addons []model.Addon
	for _, addon := range listed {
		// "control-plane" marks nothing: it selects by the label node-role.kubernetes.io/master, which kops no longer sets.
		addons = append(addons, model.Addon{Name: addon.Name, ID: addon.ID, Hash: addon.ManifestHash, MarksAllNodes: addon.NeedsRollingUpdate == "all"})
	}
	return addons, nil
}

// NodeConfigWritten tells when a group's nodeupconfig was written, and how long ago. Both are by AWS's clock.
func (s *Store) NodeConfigWritten(ctx context.Context, group model.Group) (at time.Time, age time.Duration, err error) {
	object, err := s.published.Get(ctx, group.Key(nodeConfigFile), maxObjectBytes)
	return object.Written, object.Age, err
}

// AddonsAge is the time since the list of addons was written.
func (s *Store) AddonsAge(ctx context.Context) (time.Duration, error) {
	object, err := s.published.Get(ctx, addonListKey, maxObjectBytes)
	return object.Age, err
}
