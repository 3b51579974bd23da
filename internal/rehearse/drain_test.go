//go:build e2e

package rehearse

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const inWeb = "nodeSelector: {kops.k8s.io/instancegroup: web}, "

func (f *fixture) shrink(group string) {
	f.subject.Sizes = map[string]corev1.ResourceList{"large": {corev1.ResourceCPU: resource.MustParse("4")}, "small": {corev1.ResourceCPU: resource.MustParse("2")}}
	f.future(group, func(next *inspect.GroupConfig) { next.InstanceType = "small" })
}

func TestOneRehearsalFindsEveryProblem(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "1.33.9")
	f.group("web", model.Worker, 1)
	f.group("batch", model.Worker, 1)
	f.shrink("web")
	f.future("batch", func(next *inspect.GroupConfig) {
		next.Taints = []corev1.Taint{{Key: "batch", Effect: corev1.TaintEffectNoSchedule}}
	})
	f.workload("ReplicaSet", "default/large", inWeb+needing("3"), "web-0")
	f.workload("ReplicaSet", "default/intolerant", "nodeSelector: {kops.k8s.io/instancegroup: batch}", "batch-0")
	f.workload("ReplicaSet", "default/nailed", "nodeName: batch-0", "batch-0")
	f.workload("ReplicaSet", "default/guarded", "", "web-0")
	f.budget("guarded", "", "minAvailable: 1", "")
	f.add("kind: Namespace\nmetadata: {name: full}", "kind: ResourceQuota\nmetadata: {namespace: full, name: lowered}\nspec: {hard: {pods: 1}}",
		"kind: Namespace\nmetadata: {name: strict, labels: {pod-security.kubernetes.io/enforce: baseline}}")
	f.workload("ReplicaSet", "full/over", "", "web-0", "batch-0")
	f.workload("ReplicaSet", "strict/privileged", "hostPID: true", "web-0")
	f.workload("ReplicaSet", "default/fine", "", "web-0", "batch-0")

	result := f.rehearse()

	requireProblems(t, result, map[string]string{
		"unschedulable-pod ReplicaSet default/large":      "Insufficient cpu",
		"unschedulable-pod ReplicaSet default/intolerant": "untolerated taint {batch",
		"unschedulable-pod ReplicaSet default/nailed":     "names the node batch-0",
		"blocked-drain ReplicaSet default/guarded":        "The disruption budget guarded needs 1 healthy pods",
		"rejected-pod ReplicaSet full/over":               "exceeded quota: lowered",
		"rejected-pod ReplicaSet strict/privileged":       "violates PodSecurity",
	})
	require.Equal(t, []Workload{{model.KindReplicaSet, "default", "fine", 2, 1}}, result.Workloads)
}

func TestWhatOthersWouldMoveIsNoProblem(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "1.34.3")
	f.group("web", model.Worker, 1)
	f.shrink("web")
	f.subject.Autoscalers = []model.Autoscaler{{Kind: model.ClusterAutoscaler, Namespace: "kube-system", Name: "autoscaler", Replicas: 1}}
	f.workload("ReplicaSet", "default/needs-two-nodes", inWeb+needing("1500m"), "web-0", "web-0")
	f.workload("Kafka", "default/brokers", "", "web-0", "web-0", "web-0")
	f.budget("brokers", "", "maxUnavailable: 1", "desiredHealthy: 2, expectedPods: 3")
	f.workload("Postgres", "default/primary", "", "web-0")
	f.budget("primary", "ownerReferences: [{kind: Postgres}]", "minAvailable: 1", "desiredHealthy: 1, expectedPods: 1")
	f.add("apiVersion: admissionregistration.k8s.io/v1\nkind: MutatingWebhookConfiguration\nmetadata: {name: injector}")
	injected := f.workload("ReplicaSet", "default/injected", "nodeSelector: {node-role.kubernetes.io/control-plane: ''}", "servers-0")
	injected[0].Spec.Tolerations = []corev1.Toleration{{Key: "control-plane", Operator: corev1.TolerationOpExists}}

	result := f.rehearse()

	requireProblems(t, result, nil)
	require.Contains(t, result.Workloads, Workload{"Kafka", "default", "brokers", 3, 2})
	for _, note := range []string{
		"the rehearsal added to web", "until an operator moves the pod, and were left out: default/primary", "webhooks were not called: injector",
		"ReplicaSet default/injected has a pod that finds no node in the copy, which is not counted as a problem: a webhook",
	} {
		require.Contains(t, strings.Join(result.NotRehearsed, "\n"), note)
	}
}

func TestWorkloadsThatLackPodsAtTheReading(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "1.33.9")
	f.group("web", model.Worker, 2)
	waiting := func(reason string, since time.Duration) corev1.PodStatus {
		return corev1.PodStatus{
			Phase:             corev1.PodPending,
			Conditions:        []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionFalse, LastTransitionTime: metav1.NewTime(time.Now().Add(-since))}},
			ContainerStatuses: []corev1.ContainerStatus{{Name: "app", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: reason}}}},
		}
	}
	f.workload("ReplicaSet", "default/starting", "", "web-0", "web-1")[1].Status = waiting("ContainerCreating", time.Second)
	f.budget("starting", "", "minAvailable: 1", "")
	// The eviction API lets a Pending pod go whatever its budget says.
	f.workload("ReplicaSet", "default/no-image", "", "web-0")[0].Status = waiting("ImagePullBackOff", time.Second)
	f.budget("no-image", "", "minAvailable: 1", "")
	// Its ReplicaSet wants more than its quota allows, and must not get them while the copy starts.
	f.add("kind: Namespace\nmetadata: {name: capped}",
		"kind: ResourceQuota\nmetadata: {namespace: capped, name: pods}\nspec: {hard: {pods: 1}}\nstatus: {hard: {pods: 1}, used: {pods: 1}}")
	f.workload("ReplicaSet", "capped/capped", "", "web-0")
	f.objects[len(f.objects)-2].(*appsv1.ReplicaSet).Spec.Replicas = new(int32(3))

	result := f.rehearse()

	requireProblems(t, result, nil)
	require.Equal(t, []Workload{{model.KindReplicaSet, "capped", "capped", 1, 0}, {model.KindReplicaSet, "default", "starting", 2, 1}}, result.Workloads)
}

func TestKarpenterExcusesOnlyWhatItCouldServe(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "1.33.9")
	f.group("web", model.Worker, 1)
	f.objects[len(f.objects)-1].(*corev1.Node).Labels["disk"] = "fast"
	// The group's list of types no longer has that of its node.
	f.subject.Sizes = map[string]corev1.ResourceList{"large": {corev1.ResourceCPU: resource.MustParse("4")}, "small": {corev1.ResourceCPU: resource.MustParse("1")}}
	f.subject.Spec.Groups["web"] = v1alpha2.InstanceGroupSpec{Subnets: []string{"a"}, MixedInstancesPolicy: &v1alpha2.MixedInstancesPolicySpec{Instances: []string{"small"}}}
	f.subject.Autoscalers = []model.Autoscaler{{Kind: model.Karpenter, Namespace: "kube-system", Name: "karpenter", Replicas: 1}}
	f.workload("ReplicaSet", "default/anywhere", needing("2"), "web-0")
	f.workload("ReplicaSet", "default/in-a-group", inWeb+needing("2"), "web-0")
	f.workload("ReplicaSet", "default/labelled", "nodeSelector: {disk: fast}", "web-0")

	requireProblems(t, f.rehearse(), map[string]string{
		"unschedulable-pod ReplicaSet default/in-a-group": "Insufficient cpu",
		"unschedulable-pod ReplicaSet default/labelled":   "node affinity/selector",
	})
}

func TestFlagsAndGroupSettingsShapeTheWaves(t *testing.T) {
	t.Parallel()
	f := newFixture(t, "1.33.9")
	f.group("web", model.Worker, 7)
	f.subject.Options.Parallel = "3"
	f.workload("DaemonSet", "default/agent", "", "web-0", "web-1", "web-2", "web-3", "web-4", "web-5", "web-6")
	f.workload("Job", "default/backup", "", "web-0")
	f.workload("ReplicaSet", "default/shop", "", "web-1", "web-1", "web-1", "web-2", "web-3")
	f.budget("shop", "", "maxUnavailable: 2", "")

	result := f.rehearse()

	requireProblems(t, result, nil)
	var sizes []int
	for _, wave := range result.Waves {
		sizes = append(sizes, len(wave.Nodes))
	}
	require.Equal(t, []int{1, 1, 3, 3}, sizes, "the control plane, the canary, and the rest")
	require.Contains(t, result.Waves[3].Nodes, "web-0", "a Job's node goes last")
	require.Equal(t, []Workload{{model.KindReplicaSet, "default", "shop", 5, 3}}, result.Workloads)
}

func TestRollsThatCannotFinish(t *testing.T) {
	t.Parallel()
	t.Run("a group that kops is told not to roll", func(t *testing.T) {
		t.Parallel()
		f := newFixture(t, "1.33.9")
		f.group("web", model.Worker, 1)
		f.subject.View.Groups[1].RollingUpdate.DrainAndTerminate = new(false)
		requireProblems(t, f.rehearse(), map[string]string{"blocked-drain ": "drainAndTerminate is false"})
	})
	t.Run("a DaemonSet that no longer fits, in a group that cannot surge", func(t *testing.T) {
		t.Parallel()
		f := newFixture(t, "1.33.9")
		f.group("web", model.Worker, 2)
		f.shrink("web")
		f.subject.View.Groups[1].RollingUpdate.MaxSurge = new(intstr.FromInt32(0))
		f.workload("DaemonSet", "default/agent", needing("3"), "web-0", "web-1")
		requireProblems(t, f.rehearse(), map[string]string{"unschedulable-pod DaemonSet default/agent": "Insufficient cpu"})
	})
}
