package lab

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

const bootstrapChannel = "addons/bootstrap-channel.yaml"

// runAddonApplier runs kops's own applier, as control-plane nodes do each
// minute, but only while it has something to do.
func (l *Lab) runAddonApplier(api *apiSession) {
	var previous []string
	pause := time.Second
	for sleep(api.ctx, pause) {
		pending := l.pendingAddons(api)
		if len(pending) == 0 {
			previous, pause = nil, time.Second
			l.faults.noteApply(nil)
			continue
		}
		if previous == nil && l.fleet.watching() && !sleep(api.ctx, l.options.AddonDelay) {
			return
		}
		// An addon is recorded only once it is healthy, which may be never.
		if slices.Equal(pending, previous) {
			pause = min(3*pause, time.Minute)
		} else {
			previous, pause = pending, 2*time.Second
		}
		s := l.fleet.newestControlPlane()
		if s == nil {
			continue
		}
		applier := kopsTool(s.kopsVersion).program("channels")
		env := l.ownEnv("KUBECONFIG=" + l.ownKubeconfig())
		channel := StateStore + "/" + ClusterName + "/" + bootstrapChannel
		_, err := l.Run(api.ctx, env, applier, "apply", "channel", channel, "--yes")
		l.faults.noteApply(err)
		if err != nil {
			l.debug.Printf("addons: not all of %v were applied: see channels.log", pending)
		} else {
			l.event("addons applied: %s", strings.ReplaceAll(strings.Join(pending, ", "), ".addons.k8s.io", ""))
		}
	}
}

// addonPod is the applier's static pod, from kops 1.36.
const addonPod = "kops-channels"

// BreakCustomAddon makes the applier fail as it does for an addon of spec.addons, of which only its pod shows anything.
func (l *Lab) BreakCustomAddon() (fix func()) {
	l.faults.customAddonFails.Store(true)
	return func() { l.faults.customAddonFails.Store(false) }
}

func (f *faults) noteApply(err error) {
	if err == nil {
		f.applyFailingSince.Store(nil)
	} else {
		f.applyFailingSince.CompareAndSwap(nil, new(time.Now()))
	}
}

// ofAddonPod follows its readiness probe, which fails twice, ten seconds apart, before the pod is unready.
func (f *faults) ofAddonPod() podFault {
	since := f.applyFailingSince.Load()
	kopsAddonFails := since != nil && time.Since(*since) > 20*time.Second
	if !kopsAddonFails && !f.customAddonFails.Load() {
		return podFault{}
	}
	return podFault{
		kind: hung, container: addonPod, log: "error in apply iteration (will retry in 1m0s)",
		reason: "Unhealthy", message: "Readiness probe failed: HTTP probe failed with statuscode: 503",
	}
}

type addonVersion struct{ ID, ManifestHash string }

// pendingAddons names those whose annotation differs from the channel in S3.
func (l *Lab) pendingAddons(api *apiSession) []string {
	var channel struct {
		Spec struct {
			Addons []struct{ Name, Namespace, ID, ManifestHash string }
		}
	}
	if err := yaml.Unmarshal(l.fleet.snapshot().object(bootstrapChannel), &channel); err != nil {
		return []string{bootstrapChannel} // the applier will say what is wrong with it
	}
	var pending []string
	for _, addon := range channel.Spec.Addons {
		var applied addonVersion
		if namespace, err := api.namespaces.Get(cmp.Or(addon.Namespace, metav1.NamespaceSystem)); err == nil {
			_ = json.Unmarshal([]byte(namespace.Annotations["addons.k8s.io/"+addon.Name]), &applied) // absent at first
		}
		if applied != (addonVersion{addon.ID, addon.ManifestHash}) {
			pending = append(pending, addon.Name)
		}
	}
	return pending
}
