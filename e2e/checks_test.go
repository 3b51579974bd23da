//go:build e2e

package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

var printedCommand = regexp.MustCompile("`((?:kops|kubectl|aws) [^`]+)`")

// followFix pastes into a shell the commands that a plan printed for a check that failed.
func (o *operator) followFix(plan document, id string) {
	o.t.Helper()
	for _, check := range plan.Checks {
		if check.ID != id || check.Result != "fail" {
			continue
		}
		commands := printedCommand.FindAllStringSubmatch(check.Fix, -1)
		require.NotEmpty(o.t, commands, "the fix for %s has a command: %s", id, check.Fix)
		for _, command := range commands {
			o.t.Log("$ " + command[1])
			shell := o.lab.Command(o.t.Context(), slices.Concat(o.env, []string{"KUBECONFIG=" + o.lab.Kubeconfig}), "/bin/sh", "-c", command[1])
			output, err := shell.CombinedOutput()
			require.NoError(o.t, err, "%s", output)
		}
		return
	}
	o.t.Fatalf("the check %s did not fail: %v", id, plan.results())
}

// blocked asks for an upgrade, and requires that just these checks stop it before it writes anything.
func (o *operator) blocked(ids []string, args ...string) (plan document) {
	o.t.Helper()
	requireNoWrites(o.t, o.lab, func() { plan = o.run(3, append(args, "--yes", "--output=json")...).json() })
	require.ElementsMatch(o.t, ids, plan.withResult("fail"))
	return plan
}

// bridgeIAM does what an operator must before a newer kops may upgrade a cluster to this version.
func (o *operator) bridgeIAM(version string) {
	o.t.Helper()
	o.followFix(o.blocked([]string{"iam-permissions"}, "--to", version), "iam-permissions")
}

func (d document) withResult(result string) (ids []string) {
	for _, check := range d.Checks {
		if check.Result == result && !slices.Contains(ids, check.ID) {
			ids = append(ids, check.ID)
		}
	}
	return ids
}

// says returns what a check that did not pass says first, and of which hop.
func (d document) says(id string) (message, hop string) {
	for _, check := range d.Checks {
		if check.ID == id && check.Result != "pass" {
			return check.Message, check.Hop
		}
	}
	return "", ""
}

// requireHealthy allows only what is true of every lab: it has one control-plane node, and its file repository
// holds checksums alone.
func requireHealthy(t *testing.T, plan document, alsoWarns ...string) {
	t.Helper()
	require.Empty(t, plan.withResult("fail"))
	require.ElementsMatch(t, append(alsoWarns, "single-control-plane"), plan.withResult("warn"))
	require.Subset(t, []string{"mirror-files"}, plan.withResult("unknown"))
}

// Each fault is put into a healthy cluster, blocks the upgrade, and is cured by the fix that is printed for it.
// The next scenario starts from that cure, and proves it by finding no fault but its own.
func TestChecksBlockAndTheirFixesClear(t *testing.T) {
	t.Parallel()
	l := startLab(t, lab.Options{
		KubernetesVersion: "1.32.8", Networking: "calico", Workers: []lab.WorkerGroup{{Name: "nodes", Size: 1, WarmPool: 1}},
		// This is the range that a kops before 1.28 derived.
		Set: []string{"spec.networking.nonMasqueradeCIDR=172.21.0.0/16", "spec.networking.serviceClusterIPRange=172.21.0.0/19"},
	})
	sre, ctx := newOperator(t, l), t.Context()
	requireNoKubernetesWrites(t, l, func() {
		requireNoWrites(t, l, func() { requireHealthy(t, sre.run(0, "plan", "--to", "1.33.9", "--output=json").json()) })
	})

	t.Log("a flag that only the last hop drops")
	mustKops(t, l, "edit", "cluster", "--set", "spec.kubelet.registerSchedulable=true")
	plan := sre.blocked([]string{"component-flags"}, "--to", "1.34.3", "--via", "1.33.9")
	message, hop := plan.says("component-flags")
	require.Contains(t, message, "register-schedulable")
	require.Equal(t, "1.34.3", hop)
	sre.followFix(plan, "component-flags")

	t.Log("an admission plugin that is gone")
	mustKops(t, l, "edit", "cluster", "--set", `"spec.kubeAPIServer.enableAdmissionPlugins=NodeRestriction,PersistentVolumeLabel,ResourceQuota"`)
	plan = sre.blocked([]string{"admission-plugins"}, "--to", "1.33.9")
	message, _ = plan.says("admission-plugins")
	require.Contains(t, message, "PersistentVolumeLabel")
	sre.followFix(plan, "admission-plugins")
	require.Contains(t, mustKops(t, l, "get", "cluster", "-o", "yaml"), "enableAdmissionPlugins:\n    - NodeRestriction\n    - ResourceQuota\n")

	t.Log("a service range that was never written down")
	mustKops(t, l, "edit", "cluster", "--unset", "spec.networking.serviceClusterIPRange")
	plan = sre.blocked([]string{"service-range", "dns-address", "addons-accepted"}, "--to", "1.33.9")
	message, _ = plan.says("service-range")
	require.Contains(t, message, "from 172.21.0.0/19 to 100.64.0.0/13")
	sre.followFix(plan, "service-range")

	t.Log("an addon image that is broken on the workers' architecture")
	mustKops(t, l, "edit", "cluster", "--set", "spec.networking.calico.version=v3.27.2")
	worker := liveInstances(l, lab.Worker)
	worker = slices.DeleteFunc(worker, func(i lab.Instance) bool { return i.Warm })
	_, err := l.Kubernetes.CoreV1().Nodes().Patch(ctx, worker[0].ID, types.MergePatchType, []byte(`{"status":{"nodeInfo":{"architecture":"arm64"}}}`), metav1.PatchOptions{}, "status")
	require.NoError(t, err)
	sre.followFix(sre.blocked([]string{"addon-images"}, "--to", "1.33.9"), "addon-images")

	t.Log("a budget that can never allow an eviction")
	require.NoError(t, l.Deploy(ctx, lab.Workload{Name: "ledger", Replicas: 1, MinAvailable: 1}))
	plan = sre.blocked([]string{"disruption-budgets"}, "--to", "1.33.9")
	message, _ = plan.says("disruption-budgets")
	require.Contains(t, message, "default/ledger")
	sre.run(0, "plan", "--to", "1.33.9", "--skip-check", "disruption-budgets")
	sre.followFix(plan, "disruption-budgets")

	t.Log("many faults, reported together")
	mustKops(t, l, "edit", "cluster", "--set", "spec.kubeControllerManager.horizontalPodAutoscalerUpscaleDelay=3m",
		"--set", "spec.kubeScheduler.image=registry.k8s.io/kube-scheduler:v1.32.8", "--set", "spec.controlPlaneKubelet.featureGates=PodHostIPs=false")
	mustKops(t, l, "edit", "instancegroup", "nodes", "--set", "spec.rollingUpdate.drainAndTerminate=false",
		"--set", "spec.kubelet.featureGates=InTreePluginAWSUnregister=true", "--set", "spec.kubelet.featureGates=MemoryQoS=true")
	awsCLI(t, l, "autoscaling", "suspend-processes", "--auto-scaling-group-name=nodes."+lab.ClusterName, "--scaling-processes=Launch")
	addDeadWebhook(t, l)
	curable := []string{"component-flags", "pinned-versions", "feature-gates", "groups-roll", "webhooks", "suspended-processes"}
	plan = sre.blocked(append(curable, "planned-changes"), "--to", "1.34.3", "--via", "1.33.9")
	// The gates of a later hop are cured by that hop's fix.
	slices.Reverse(plan.Checks)
	for _, id := range curable {
		sre.followFix(plan, id)
	}
	require.Contains(t, mustKops(t, l, "get", "instancegroup", "nodes", "-o", "yaml"), "MemoryQoS")
	require.NoError(t, l.LoseBackups(ctx))
	backUp(t, l, "main", time.Minute)
	backUp(t, l, "events", 3*time.Hour)
	message, _ = sre.blocked([]string{"etcd-backup"}, "--to", "1.34.3", "--via", "1.33.9").says("etcd-backup")
	require.Regexp(t, `^the last backup of etcd events is from \S+$`, message)
	backUp(t, l, "events", time.Minute)
	plan = sre.run(0, "plan", "--to", "1.34.3", "--via", "1.33.9", "--output=json").json()
	requireHealthy(t, plan, "pending-changes", "etcd-version", "workload-downtime")
	message, _ = plan.says("workload-downtime")
	require.Contains(t, message, "default/ledger will have no ready replica for a while: it has only one that is ready")
}

// backUp stores a backup of some age, and returns its name.
func backUp(t *testing.T, l *lab.Lab, etcd string, age time.Duration) string {
	t.Helper()
	store := l.BackupStore(etcd)
	spec, err := store.Spec(t.Context())
	require.NoError(t, err)
	name, err := store.AddBackup(t.Context(), time.Now().Add(-age), 42, spec.EtcdVersion, spec, []byte("backup"))
	require.NoError(t, err)
	return name
}

func addDeadWebhook(t *testing.T, l *lab.Lab) {
	t.Helper()
	_, err := l.Kubernetes.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(t.Context(), &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "policy"},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "pods.policy.example", AdmissionReviewVersions: []string{"v1"}, SideEffects: new(admissionv1.SideEffectClassNone),
			ClientConfig: admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: "default", Name: "gone"}},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
		}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
}

func TestChecksOnATerraformCluster(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{Terraform: true})
	sre := newOperator(t, l)
	external := sre.with("KOPS_SAFE_UPGRADE_TERRAFORM_APPLY=external")
	requireNoKubernetesWrites(t, l, func() {
		requireNoWrites(t, l, func() { requireHealthy(t, external.run(0, "plan", "--to", "1.33.9", "--output=json").json()) })
	})

	t.Log("with only the documented permissions")
	reader, requireReadOnly := asDocumentedReader(t, sre)
	requireNoWrites(t, l, func() {
		plan := reader.run(0, "plan", "--to", "1.33.9", "--use-kubeconfig", "--output=json", "--verbose")
		report := plan.json()
		require.Empty(t, report.withResult("fail"))
		require.Equal(t, []string{"single-control-plane"}, report.withResult("warn"))
		require.Subset(t, []string{"mirror-files", "addons-accepted", "pods-accepted"}, report.withResult("unknown"), "a reader may make no dry run")
		count := func(text string) int { return strings.Count(plan.stderr.String(), text) }
		require.Equal(t, 1, count("--set=spec.kubernetesVersion=1.33.9"), "the checks and terraform share one render of the target")
		require.Equal(t, 2, count("--target=terraform"), "the other is at today's version, to tell what an edit changes")
	})
	requireReadOnly()

	t.Log("an image that is gone")
	stored := strings.Replace(mustKops(t, l, "get", "instancegroup", "nodes", "-o", "yaml"), "image: ", "image: ami-0deadbeef00000000 # ", 1)
	putObject(t, l, lab.ClusterName+"/instancegroup/nodes", stored)
	require.Equal(t, "fail", external.run(3, "plan", "--to", "1.33.9", "--output=json").json().results()["machine-images"])
}

func TestChecksOnATerraformClusterWithNewerKops(t *testing.T) {
	slow(t)
	needsOlderKops(t)
	t.Parallel()
	l := startLab(t, lab.Options{Terraform: true, KopsVersion: "1.32.0", KubernetesVersion: "1.31.9"})
	newer := newOperator(t, l).withKops("1.36.2")
	newer.with("KOPS_SAFE_UPGRADE_TERRAFORM_APPLY=external").bridgeIAM("1.32.5")
	newer.addMatcher("1.32.5")
	requireNoWrites(t, l, func() {
		requireHealthy(t, newer.run(0, "plan", "--to", "1.32.5", "--output=json").json(), "pending-changes")
	})
}
