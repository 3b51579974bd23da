package kube

import (
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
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
		set := decodeForSlimming[appsv1.DaemonSet](t, "spec: {template: {spec: "+text+"}}")
		require.Equal(t, belongs, slimDaemon(set).RunsOn(slimNode(node)), text)
	}
}
