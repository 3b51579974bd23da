package sim

import (
	"slices"
	"time"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Broken is the setting with which a machine's etcd never starts, so that it never joins, or an addon is never healthy.
const Broken = "broken"

// EditEtcd changes a setting in the spec that shows only in etcd's manifests. Call it under Do.
func (w *World) EditEtcd(setting string) { w.etcdSetting = setting }

// EditAddons changes a setting in the spec that shows only in the addons. Call it under Do.
func (w *World) EditAddons(setting string) { w.addonSetting = setting }

// EtcdSettings are the distinct ones that the control plane's machines have booted.
func (w *World) EtcdSettings() (settings []string) {
	w.Do(func() {
		for _, i := range model.Where(w.live(nil), func(i *instance) bool { return len(i.group.Etcd) > 0 }) {
			settings = append(settings, i.etcdSetting)
		}
	})
	slices.Sort(settings)
	return slices.Compact(settings)
}

// etcdManifests has only that of "main".
func (g *group) etcdManifests(setting string) model.EtcdManifests {
	if len(g.Etcd) == 0 {
		return nil
	}
	return model.EtcdManifests{"main": []byte(setting)}
}

func (g *group) publishEtcd(content []byte) func(*World) {
	return func(*World) { g.etcdSetting, g.etcdWritten = string(content), time.Now() }
}

func (w *World) etcdResource(g *group) resource {
	return resource{
		kind: "aws_s3_object", name: g.EtcdTask("main"), file: "aws_s3_object_" + g.EtcdTask("main") + "_content", identity: ClusterName + "/" + g.EtcdKey("main"),
		live: []byte(g.etcdSetting), rendered: func(model.Version) []byte { return []byte(w.etcdSetting) }, apply: g.publishEtcd,
	}
}
