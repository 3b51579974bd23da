package sim

import (
	"context"
	"fmt"
	"path"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// JournalKey is where the product keeps the journal.
const JournalKey = ".kops-safe-upgrade/" + ClusterName + "/run.json"

// JournalWrite is the name of the effect that writes it.
const JournalWrite = "put run.json"

type object struct {
	body    []byte
	etag    string
	written time.Time
}

// Objects returns what the product has written to the state store, by key. Call it under Do.
func (w *World) Objects() map[string][]byte {
	bodies := map[string][]byte{}
	for key, stored := range w.objects {
		bodies[key] = stored.body
	}
	return bodies
}

// PutObject writes to the state store, as someone else would. Call it under Do.
func (w *World) PutObject(key string, body []byte) string {
	w.counts["etags"]++
	w.objects[key] = object{body: body, etag: fmt.Sprint(w.counts["etags"]), written: time.Now()}
	return w.objects[key].etag
}

// DeleteObject removes one from the state store, as someone else would. Call it under Do.
func (w *World) DeleteObject(key string) { delete(w.objects, key) }

type bucket struct{ *Process }

func (b bucket) URL(key string) string { return "s3://sim/" + key }

func (b bucket) Get(ctx context.Context, key string, maxBytes int64) (state.Object, error) {
	return lookAt(ctx, b.Process, Journal, func(w *World) (state.Object, error) {
		stored, exists := w.objects[key]
		switch {
		case !exists:
			return state.Object{}, state.ErrNotFound
		case int64(len(stored.body)) > maxBytes:
			return state.Object{}, state.ErrTooLarge
		}
		return state.Object{Body: stored.body, ETag: stored.etag, Written: stored.written, Age: time.Since(stored.written)}, nil
	})
}

func (b bucket) Put(ctx context.Context, key string, body []byte, condition state.Condition) (etag string, err error) {
	name := path.Base(key)
	if key != JournalKey && name == "run.json" {
		name = "archive"
	}
	name, _, _ = strings.Cut(name, "-")
	err = b.write(ctx, Journal, "put "+name, func(w *World) error {
		stored, exists := w.objects[key]
		if !w.Knobs.Unconditional && (condition.IfAbsent && exists || condition.IfMatch != "" && condition.IfMatch != stored.etag) {
			return state.ErrConflict
		}
		etag = w.PutObject(key, body)
		return nil
	})
	return etag, err
}

type store struct{ *Process }

// Cluster reads the spec. Call it under Do.
func (w *World) Cluster() model.Cluster {
	cluster := model.Cluster{
		Name: ClusterName, Created: w.created, Cloud: "aws", Region: "us-east-1", Version: w.specVersion,
		ConfigBase: "s3://sim/" + ClusterName, ManagedAutoscaler: w.options.Autoscaler, Karpenter: w.pool != nil,
	}
	cluster.Spec = fmt.Appendf(nil, "kind: Cluster\nmetadata:\n  name: %s\nspec:\n  kubernetesVersion: %s\n  note: %q\n%s", ClusterName, w.specVersion, w.specNote, w.Knobs.MoreSpec)
	if w.etcdPin != "" {
		cluster.Spec = fmt.Appendf(cluster.Spec, "  etcdClusters: [{name: main, version: %s}]\n", w.etcdPin)
	}
	for _, g := range w.groups {
		group := g.Group
		if w.Knobs.NoSurge {
			group.RollingUpdate.MaxSurge = new(intstr.FromInt(0))
		}
		cluster.Groups = append(cluster.Groups, group)
	}
	return cluster
}

func (s store) Cluster(ctx context.Context) (model.Cluster, error) {
	return look(ctx, s.Process, func(w *World) (model.Cluster, error) { return w.Cluster(), nil })
}

func (s store) NodeConfig(ctx context.Context, of model.Group) (model.NodeConfig, error) {
	return look(ctx, s.Process, func(w *World) (model.NodeConfig, error) {
		g := w.group(of.Name)
		config := g.config
		config.Etcd, config.EtcdWritten = g.etcdManifests(g.etcdSetting), g.etcdWritten
		return config, nil
	})
}

func (s store) AppliedVersion(ctx context.Context) (model.Version, error) {
	return look(ctx, s.Process, func(w *World) (model.Version, error) { return w.appliedVersion, nil })
}

func (s store) LastKopsVersion(ctx context.Context) (model.Version, error) {
	return look(ctx, s.Process, func(w *World) (model.Version, error) { return model.ParseVersion(w.builtWith) })
}

func (s store) Addons(ctx context.Context) ([]model.Addon, error) {
	return look(ctx, s.Process, func(w *World) (addons []model.Addon, _ error) {
		for _, a := range w.addons {
			addons = append(addons, model.Addon{Name: a.name, ID: addonID, Hash: a.wanted, MarksAllNodes: a.name == markingAddon})
		}
		return addons, nil
	})
}

type cloud struct{ *Process }

func (c cloud) ScalingGroups(ctx context.Context, groups []model.Group) (map[string]model.ScalingGroup, error) {
	return look(ctx, c.Process, func(w *World) (map[string]model.ScalingGroup, error) {
		found := map[string]model.ScalingGroup{}
		for _, wanted := range groups {
			g := w.group(wanted.Name)
			scaling := w.scalingGroup(g)
			scaling.Template = g.template(g.launches)
			if last := len(g.templates) - 1; g.launches == last && last > 0 && w.Knobs.StaleRead != nil && w.Knobs.StaleRead(g.written) {
				scaling.Template = g.template(last - 1)
			} else {
				scaling.Template.Created = g.written
			}
			if w.hasScript(g) {
				scaling.Template = model.Template{}
			}
			found[g.Name] = scaling
		}
		return found, nil
	})
}

func (w *World) scalingGroup(g *group) model.ScalingGroup {
	scaling := model.ScalingGroup{Desired: g.desired, MaxSize: g.maxSize, Pinned: w.options.Terraform, Subnets: []string{"subnet-sim"}}
	if g.Karpenter {
		scaling.Desired = 0
	}
	for _, i := range w.live(g) {
		if !i.endsAt.IsZero() {
			scaling.Terminating = append(scaling.Terminating, i.id)
			continue
		}
		launchedFrom := g.template(i.template)
		described := model.Instance{ID: i.id, LaunchedAt: i.launched, State: model.InService, Revision: launchedFrom.Revision, ConfigHash: launchedFrom.ConfigHash}
		if !g.Karpenter {
			described.Digest, described.Type = launchedFrom.Digest, launchedFrom.InstanceType
		}
		if i.detached {
			described.State = model.Detached
		}
		if i.seemsUntagged(w.Knobs.TagLag) {
			scaling.Untagged = append(scaling.Untagged, described)
		} else {
			scaling.Instances = append(scaling.Instances, described)
		}
	}
	return scaling
}

func (i *instance) seemsUntagged(lag time.Duration) bool {
	return i.detached && time.Since(i.tagged) < lag
}

func (c cloud) Terminate(ctx context.Context, id string) error {
	return c.change(ctx, "terminate", func(w *World) {
		for _, i := range w.live(nil) {
			if i.id == id {
				w.terminate(i)
			}
		}
	})
}
