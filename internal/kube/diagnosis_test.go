package kube

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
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
		require.Equal(t, trouble, reportOnPod(&pod).Trouble())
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
	requiring := func(expression string) string {
		return `{` + tolerant + `, affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [` + expression + `]}]}}}}`
	}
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
	} {
		var spec corev1.PodSpec
		require.NoError(t, yaml.Unmarshal([]byte(text), &spec))
		require.Equal(t, belongs, daemonBelongsOn(&spec, node), text)
	}
}
