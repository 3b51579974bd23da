package kube

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func TestTheFailingContainerIsTheOneWhoseLogMatters(t *testing.T) {
	const crash = `state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 127}}, restartCount: 2`
	for status, trouble := range map[string]string{
		`{initContainerStatuses: [{name: a, state: {terminated: {exitCode: 0}}}, {name: b, ` + crash + `}],
  containerStatuses: [{name: c, state: {waiting: {reason: PodInitializing}}}]}`: "init container b exits with code 127 (CrashLoopBackOff, 2 restarts)",
		`{containerStatuses: [{name: sidecar, state: {running: {}}}, {name: c, ` + crash + `}]}`:                      "container c exits with code 127 (CrashLoopBackOff, 2 restarts)",
		`{initContainerStatuses: [{name: proxy, ready: true}], containerStatuses: [{name: c, state: {running: {}}}]}`: "container c runs but is not ready",
		`{phase: Pending}`: "it has not started",
	} {
		pod := corev1.Pod{Spec: corev1.PodSpec{NodeName: "n"}}
		require.NoError(t, yaml.Unmarshal([]byte(status), &pod.Status))
		require.Equal(t, trouble, describePod(&pod).Trouble())
	}
}

func TestWhichDaemonSetsBelongOnANode(t *testing.T) {
	node := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: map[string]string{"arch": "arm64", "cores": "8"}},
		Spec: corev1.NodeSpec{Taints: []corev1.Taint{
			{Key: "dedicated", Value: "batch", Effect: corev1.TaintEffectNoSchedule},
			{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule},
		}},
	}
	const tolerant = `tolerations: [{key: dedicated, value: batch}]`
	withTerms := func(terms string) string {
		return `{` + tolerant + `, affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [` + terms + `]}}}}`
	}
	requiring := func(expression string) string { return withTerms(`{matchExpressions: [` + expression + `]}`) }
	for text, belongs := range map[string]bool{
		`{}`:                                  false,
		`{` + tolerant + `}`:                  true,
		`{tolerations: [{operator: Exists}]}`: true,
		`{tolerations: [{key: dedicated, value: web}]}`:            false,
		`{` + tolerant + `, nodeSelector: {arch: amd64}}`:          false,
		requiring(`{key: arch, operator: In, values: [arm64]}`):    true,
		requiring(`{key: arch, operator: NotIn, values: [arm64]}`): false,
		requiring(`{key: type, operator: NotIn, values: [x]}`):     true,
		requiring(`{key: gpu, operator: Exists}`):                  false,
		requiring(`{key: gpu, operator: DoesNotExist}`):            true,
		requiring(`{key: cores, operator: Gt, values: ["4"]}`):     true,
		requiring(`{key: cores, operator: Lt, values: ["4"]}`):     false,

		`{` + tolerant + `, nodeName: "n"}`:   true,
		`{` + tolerant + `, nodeName: other}`: false,

		withTerms(`{matchFields: [{key: metadata.name, operator: In, values: [other]}]}`):                                    false,
		withTerms(`{matchExpressions: [{key: gpu, operator: Exists}]}, {matchExpressions: [{key: arch, operator: Exists}]}`): true,
	} {
		set := decode[appsv1.DaemonSet](t, "spec: {template: {spec: "+text+"}}")
		require.Equal(t, belongs, describeDaemonSet(set).RunsOn(describeNode(node)), text)
	}
}

func decode[T any](t *testing.T, text string) *T {
	var object T
	require.NoError(t, yaml.UnmarshalStrict([]byte(text), &object))
	return &object
}

func TestStartupTaints(t *testing.T) {
	for key, starting := range map[string]bool{
		"dedicated": false, "node.kubernetes.io/unschedulable": false,
		"node.kubernetes.io/not-ready": true, "node.cilium.io/agent-not-ready": true, "node.cloudprovider.kubernetes.io/uninitialized": true,
		"startup-taint.cluster-autoscaler.kubernetes.io/driver": true,
	} {
		node := decode[corev1.Node](t, "{spec: {taints: [{key: "+key+", effect: NoSchedule}]}, status: {conditions: [{type: Ready, status: 'True'}]}}")
		require.Equal(t, starting, describeNode(node).StartupTaint == key, key)
	}
}

func TestKarpenterCordonsWithATaint(t *testing.T) {
	for _, key := range []string{"karpenter.sh/disrupted", "karpenter.sh/disruption"} {
		node := describeNode(decode[corev1.Node](t, "{spec: {taints: [{key: "+key+", effect: NoSchedule}]}}"))
		require.True(t, node.Cordoned, key)
		require.False(t, node.Draining, "the cordon is not ours to undo")
		require.Empty(t, node.Taints)
	}
}

func TestANodeWithoutItsNetworkIsNotReady(t *testing.T) {
	node := describeNode(decode[corev1.Node](t, "status: {conditions: [{type: NetworkUnavailable, status: 'True', message: no route}, {type: Ready, status: 'True'}]}"))
	require.False(t, node.Ready)
	require.Equal(t, "no route", node.Complaint)
}

func TestWhoseCordonItIs(t *testing.T) {
	const cordoned, labelled = `{"f:spec":{"f:unschedulable":{}}}`, `{"f:labels":{"f:` + corev1.LabelNodeExcludeBalancers + `":{}}}`
	for managers, want := range map[[2]string]cordon{
		{"kops-safe-upgrade", "kops-safe-upgrade"}: {byRoll: true, labelledByRoll: true},
		{"kops", ""}:                            {byRoll: true},
		{"renamed", "renamed"}:                  {byRoll: true, labelledByRoll: true},
		{"kubectl", ""}:                         {},
		{"kubectl", "kops-controller"}:          {},
		{"kubectl-cordon", "kops-safe-upgrade"}: {labelledByRoll: true},
	} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{ManagedFields: []metav1.ManagedFieldsEntry{
			{Manager: managers[0], FieldsV1: metav1.NewFieldsV1(cordoned)}, {Manager: managers[1], FieldsV1: metav1.NewFieldsV1(labelled)},
		}}}
		require.Equal(t, want, cordonOf(node), managers)
	}
}

func TestTheTerminationHandlersCordonIsNotOurs(t *testing.T) {
	node := decode[corev1.Node](t, `
metadata:
  labels: {node.kubernetes.io/exclude-from-external-load-balancers: aws-node-termination-handler}
  managedFields:
  - manager: node-termination-handler
    fieldsV1: {"f:spec": {"f:unschedulable": {}}, "f:labels": {"f:node.kubernetes.io/exclude-from-external-load-balancers": {}}}
spec: {unschedulable: true}`)
	require.Equal(t, cordon{}, cordonOf(node))
	require.False(t, describeNode(node).Draining)
}

func TestWhichHostPathsHoldData(t *testing.T) {
	for source, isData := range map[string]bool{
		"path: /mnt/data": true, "path: /var/lib/postgres/": true, "path: /dev/nvme1n1, type: BlockDevice": true, "path: /runner": true,
		"path: /var/log": false, "path: /srv/app/logs/x": false, "path: /var/run/datadog": false, "path: /srv/agent.sock": false,
		"path: /srv/agent, type: Socket": false, "path: /etc/localtime": false, "path: /": false,
	} {
		for _, readOnly := range []bool{false, true} {
			pod := decode[corev1.Pod](t, fmt.Sprintf("spec: {volumes: [{name: v, hostPath: {%s}}], containers: [{volumeMounts: [{name: v, readOnly: %t}]}]}", source, readOnly))
			require.Equal(t, isData && !readOnly, describePod(pod).HostData, "%s, read-only: %t", source, readOnly)
		}
	}
}

func TestWhichJobsSurviveAnEviction(t *testing.T) {
	const onDisruption = "onPodConditions: [{type: DisruptionTarget, status: 'True'}]"
	rule := func(limit int, rule string) string {
		return fmt.Sprintf("spec: {backoffLimit: %d, podFailurePolicy: {rules: [{%s}]}}, status: {active: 1}", limit, rule)
	}
	for job, survives := range map[string]bool{
		"status: {active: 1}":                                                    true,
		"status: {active: 7}":                                                    false,
		"spec: {backoffLimit: 0}, status: {active: 1}":                           false,
		"spec: {backoffLimit: 2}, status: {active: 1, failed: 1}":                true,
		"spec: {backoffLimit: 2}, status: {active: 1, failed: 2}":                false,
		"spec: {backoffLimitPerIndex: 0}, status: {active: 1}":                   false,
		rule(0, "action: Ignore, "+onDisruption):                                 true,
		rule(6, "action: FailJob, "+onDisruption):                                false,
		rule(6, "action: FailJob, onExitCodes: {operator: In, values: [42]}"):    true,
		rule(6, "action: FailJob, onExitCodes: {operator: NotIn, values: [42]}"): false,
	} {
		require.Equal(t, survives, describeJob(decode[batchv1.Job](t, "{"+job+"}")).SurvivesEviction, job)
	}
}

func TestOnlyRecentRestartsCount(t *testing.T) {
	startedAgo := func(age time.Duration) string {
		return "{running: {startedAt: '" + time.Now().Add(-age).Format(time.RFC3339) + "'}}"
	}
	for state, restarts := range map[string]int32{
		startedAgo(time.Second): 5, "{waiting: {reason: CrashLoopBackOff}}": 5, startedAgo(time.Hour): 0, "{terminated: {exitCode: 0}}": 0,
	} {
		pod := decode[corev1.Pod](t, "status: {containerStatuses: [{restartCount: 5, state: "+state+"}]}")
		require.Equal(t, restarts, describePod(pod).Restarts, state)
	}
}

func TestADeploymentCanAlwaysLoseOne(t *testing.T) {
	for strategy, allowed := range map[string]int{
		"type: Recreate": 1, "rollingUpdate: {maxUnavailable: 0}": 1, "rollingUpdate: {maxUnavailable: 25%}": 2, "rollingUpdate: {maxUnavailable: 4}": 4,
	} {
		workload := describeDeployment(decode[appsv1.Deployment](t, "spec: {replicas: 11, strategy: {"+strategy+"}}"))
		require.Equal(t, &model.Workload{Replicas: 11, MaxUnavailable: allowed}, workload, strategy)
	}
}

func TestAPodFindsItsDeployment(t *testing.T) {
	owner := func(labels string) string {
		return describePod(decode[corev1.Pod](t,
			"metadata: {namespace: shop, labels: {"+labels+"}, ownerReferences: [{kind: ReplicaSet, name: web-5d4f, controller: true}]}")).Owner().String()
	}
	require.Equal(t, "Deployment shop/web", owner("pod-template-hash: 5d4f"))
	require.Equal(t, "ReplicaSet shop/web-5d4f", owner(""))
}

func TestWhichPodsACordonDoesNotKeepAway(t *testing.T) {
	for toleration, returns := range map[string]bool{
		"{operator: Exists}": true, "{key: node.kubernetes.io/unschedulable, operator: Exists}": true,
		"{operator: Exists, effect: NoExecute}": false, "{key: dedicated, operator: Exists}": false,
	} {
		require.Equal(t, returns, describePod(decode[corev1.Pod](t, "spec: {tolerations: ["+toleration+"]}")).ToleratesCordon, toleration)
	}
}

func TestZalandosBudgetIsAnOperators(t *testing.T) {
	require.True(t, describePDB(decode[policyv1.PodDisruptionBudget](t, "metadata: {labels: {application: spilo}}")).Managed)
	require.False(t, describePDB(&policyv1.PodDisruptionBudget{}).Managed)
}
