package checks

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/specdiff"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

func withChangedAddon(refusals ...inspect.Refusal) func(*cluster) {
	return func(c *cluster) {
		c.published.Addons, c.future.Addons = []inspect.Addon{{Name: "dns", Hash: "a"}}, []inspect.Addon{{Name: "dns", Hash: "b"}}
		c.refusedAddons = refusals
	}
}

func withAuditPolicy(change func(c *cluster, now, next *inspect.GroupConfig)) func(*cluster) {
	return func(c *cluster) {
		named := specdiff.Settings{"kubeAPIServer.auditPolicyFile": {Values: []string{"/srv/audit.yaml"}}}
		var now inspect.GroupConfig
		edit(c.future.Groups, "control-plane-a", func(next *inspect.GroupConfig) {
			next.Settings = named
			change(c, &now, next)
		})
		c.published.Groups["control-plane-a"] = now
	}
}

func onFlatcar(runtime string) func(*cluster) {
	return func(c *cluster) {
		c.kops = v("1.37.0")
		c.nodes[3].Traits.Image, c.nodes[3].Runtime = "Flatcar Container Linux by Kinvolk 4152.2.3 (Oklo)", runtime
		c.nodes[4].Traits.Image, c.nodes[4].Runtime = c.nodes[3].Traits.Image, runtime
	}
}

var coreDNS = model.Ref{Namespace: "kube-system", Name: "coredns"}

var admissionScenarios = []scenario{
	{"addons-accepted", "an immutable selector", Fail, withChangedAddon(inspect.Refusal{Kind: "Deployment", Object: coreDNS, Reason: "spec.selector cannot be changed", IsCertain: true}),
		"Deployment kube-system/coredns of the addon dns would be refused: spec.selector", "delete deployment"},
	{"addons-accepted", "a value that only the next version takes", Warn, withChangedAddon(inspect.Refusal{Kind: "Deployment", Object: coreDNS, Reason: "invalid"}), "invalid", "newer"},
	{"addons-accepted", "no permission to ask", Unknown, func(c *cluster) { withChangedAddon()(c); c.dryRunErr = errors.New("cannot patch resource") }, "cannot patch", ""},
	{"pods-accepted", "a ServiceAccount that is gone", Fail, func(c *cluster) { c.refusedPods = map[model.Ref]string{c.pods[0].Ref(): "serviceaccount not found"} },
		"shop/web could not create its pods again: serviceaccount", "Put back"},
	{"pods-accepted", "no permission to ask", Unknown, func(c *cluster) { c.dryRunErr = errors.New("cannot create resource") }, "cannot create", ""},
	{"held-rollouts", "a template that is ahead", Warn, func(c *cluster) {
		c.heldRollouts = []model.Ref{c.addPods("db", model.KindStatefulSet, 2)[0].Owner().Ref}
	},
		"StatefulSet shop/db has a newer template", "rollout undo"},
	{"file-assets", "the role Master", Fail, withAuditPolicy(func(c *cluster, now, next *inspect.GroupConfig) {
		now.Settings, c.spec.Cluster.FileAssets = next.Settings, []v1alpha2.FileAssetSpec{{Name: "audit", Path: "/srv/audit.yaml"}}
	}), "the roles of the file asset audit", "ControlPlane"},
	{"file-assets", "a new path with no file", Fail, withAuditPolicy(func(*cluster, *inspect.GroupConfig, *inspect.GroupConfig) {}), "kops would not write", "spec.fileAssets"},
	{"file-assets", "a file that is dropped", Fail, withAuditPolicy(func(_ *cluster, now, next *inspect.GroupConfig) {
		now.Settings, now.FileAssets = next.Settings, []string{"/srv/audit.yaml"}
	}), "kops would not write", ""},
	{"file-assets", "a file that the image has always had", Pass, withAuditPolicy(func(_ *cluster, now, next *inspect.GroupConfig) { now.Settings = next.Settings }), "", ""},
	{"file-assets", "a new path with its file", Pass, withAuditPolicy(func(_ *cluster, _, next *inspect.GroupConfig) { next.FileAssets = []string{"/srv/audit.yaml"} }), "", ""},
	{"container-runtime", "Flatcar's own containerd", Fail, onFlatcar("containerd://1.7.23"), "kops 1.37 needs containerd 2.1", "newer containerd"},
	{"container-runtime", "a later Flatcar", Pass, onFlatcar("containerd://2.1.5"), "", ""},
	{"termination-protection", "on a worker", Fail, func(c *cluster) { c.protected = []string{"nodes-1"} }, "nodes-1 of the group nodes", "--no-disable-api-termination"},
	{"instance-lifetime", "with kops 1.32", Warn, func(c *cluster) {
		edit(c.spec.Groups, "nodes", func(spec *v1alpha2.InstanceGroupSpec) {
			spec.MaxInstanceLifetime = &metav1.Duration{Duration: 48 * time.Hour}
		})
	}, "nodes loses its maxInstanceLifetime", "kops 1.37"},
	{"mode", "one group that someone has pinned", Fail, func(c *cluster) { c.workers().Pinned = true }, "someone has set the group nodes to version 1", "Version=$Latest"},
	{"groups-match", "a new group of workers", Pass, func(c *cluster) {
		c.groups = append(c.groups, model.GroupView{Group: model.NewGroup(c.Name, "batch", model.Worker)})
	}, "", ""},
	{"aws-permissions", "terraform cannot pass the workers' role", Warn, func(c *cluster) { c.options.Mode, c.denied = state.Terraform, inspect.PassRole }, "iam:PassRole", ""},
	{"aws-permissions", "nor launch an instance", Warn, func(c *cluster) { c.options.Mode, c.denied = state.Terraform, inspect.RunInstances }, "ec2:RunInstances", ""},
}

func TestAWaiverCoversWhatItWasGivenFor(t *testing.T) {
	c := healthy()
	c.options.SkipChecks, c.protected = []string{"termination-protection"}, []string{"nodes-0"}
	c.shown = &state.Shown{Waived: Run(c.facts()).SubjectsOf(c.options.SkipChecks)}
	require.NoError(t, Run(c.facts()).Err())

	c.protected = []string{"nodes-0", "nodes-1"}
	require.ErrorContains(t, Run(c.facts()).Err(), "waived before it found nodes-1")

	again := c.facts()
	again.SkippedNow = c.options.SkipChecks
	require.NoError(t, Run(again).Err())
}
