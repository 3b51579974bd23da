package clone

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/fault"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func readYAML(t *testing.T, documents ...string) *Cluster {
	t.Helper()
	cluster, err := Read(t.Context(), func(_ context.Context, visit func(runtime.Object) error) error {
		for _, document := range documents {
			object, _, err := scheme.Codecs.UniversalDeserializer().Decode([]byte(document), nil, nil)
			require.NoError(t, err, document)
			meta := object.(metav1.Object)
			meta.SetUID(types.UID(meta.GetName()))
			require.NoError(t, visit(object))
		}
		return nil
	})
	require.NoError(t, err)
	return cluster
}

func manifest(apiVersion, kind, name, rest string) string {
	return fmt.Sprintf("apiVersion: %s\nkind: %s\nmetadata:\n  name: %s\n%s", apiVersion, kind, name, rest)
}

func TestNoSecretIsKept(t *testing.T) {
	const (
		meta      = "  annotations: {kubectl.kubernetes.io/last-applied-configuration: SECRET}\n  labels: {kept: PUBLIC}\n"
		container = `{name: app, command: [SECRET], args: [SECRET], workingDir: SECRET, env: [{name: A, value: SECRET}], envFrom: [{prefix: SECRET}],
    startupProbe: {exec: {command: [SECRET]}}, livenessProbe: {httpGet: {port: 1, path: SECRET}}, readinessProbe: {exec: {command: [SECRET]}},
    lifecycle: {postStart: {exec: {command: [SECRET]}}}, securityContext: {windowsOptions: {gmsaCredentialSpec: SECRET}}}`
		spec = `{containers: [` + container + `], initContainers: [` + container + `], ephemeralContainers: [{name: debug, args: [SECRET]}],
    imagePullSecrets: [{name: SECRET}], securityContext: {windowsOptions: {gmsaCredentialSpec: SECRET}},
    volumes: [{name: a, gitRepo: {repository: SECRET}}, {name: b, flexVolume: {options: {a: SECRET}}}]}`
		workload = meta + "spec:\n  template:\n    metadata: {annotations: {a: SECRET}}\n    spec: " + spec + "\n"
	)
	documents := []string{
		manifest("v1", "Namespace", "shop", meta),
		manifest("v1", "Node", "node", meta+"status: {conditions: [{type: Ready, message: SECRET}]}"),
		manifest("v1", "Pod", "pod", meta+"spec: "+spec+"\nstatus: {message: SECRET, conditions: [{type: Ready, message: SECRET}], containerStatuses: [{state: {terminated: {message: SECRET}}}]}"),
		manifest("apps/v1", "Deployment", "a", workload), manifest("apps/v1", "ReplicaSet", "b", workload), manifest("apps/v1", "DaemonSet", "c", workload),
		manifest("apps/v1", "StatefulSet", "d", workload+"  volumeClaimTemplates: [{metadata: {annotations: {a: SECRET}}}]"),
		manifest("v1", "PersistentVolumeClaim", "claim", meta),
		manifest("v1", "PersistentVolume", "volume", meta+"spec: {claimRef: {name: claim}, mountOptions: [SECRET], csi: {volumeHandle: SECRET, volumeAttributes: {a: SECRET}}}"),
		manifest("policy/v1", "PodDisruptionBudget", "budget", meta), manifest("v1", "ResourceQuota", "quota", meta), manifest("v1", "LimitRange", "limits", meta),
		manifest("scheduling.k8s.io/v1", "PriorityClass", "class", meta+"description: SECRET"),
	}
	webhook := manifest("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "hook", meta+"webhooks: [{clientConfig: {url: SECRET}}]")

	cluster := readYAML(t, append(documents, webhook)...)

	require.Empty(t, cluster.Unjudged)
	kept, err := json.Marshal(struct {
		*Cluster
		Unjudged bool
	}{Cluster: cluster})
	require.NoError(t, err)
	require.NotContains(t, string(kept), "SECRET")
	require.Equal(t, len(documents), strings.Count(string(kept), "PUBLIC"), "each object is there")
}

func TestALargeClusterIsRefusedBeforeItIsReadWhole(t *testing.T) {
	for limit, test := range map[string]struct {
		most int
		kind runtime.Object
	}{
		"more than 600 nodes":      {MaxNodes, &corev1.Node{}},
		"more than 20000 pods":     {MaxPods, &corev1.Pod{}},
		"more than 100000 objects": {maxObjects, &admissionv1.MutatingWebhookConfiguration{}},
	} {
		read := 0
		_, err := Read(t.Context(), func(_ context.Context, visit func(runtime.Object) error) (err error) {
			for ; err == nil && read < 2*test.most; read++ {
				test.kind.(metav1.Object).SetUID(types.UID(fmt.Sprint(read)))
				err = visit(test.kind)
			}
			return err
		})
		require.ErrorContains(t, err, limit)
		require.Equal(t, fault.Usage, fault.KindOf(err))
		require.Equal(t, test.most+1, read)
	}
}

func TestRevisionsThatDifferOnlyInWhatIsNotCopiedStayApart(t *testing.T) {
	revisionOf := func(kind, name, number, value string) string {
		return manifest("apps/v1", kind, name, "  annotations: {"+revision+": '"+number+"'}\nspec: {template: {spec: {containers: [{env: [{name: A, value: "+value+"}]}]}}}")
	}
	cluster := readYAML(t, revisionOf("Deployment", "shop", "2", "new"), revisionOf("ReplicaSet", "old", "1", "old"), revisionOf("ReplicaSet", "new", "2", "new"),
		manifest("apps/v1", "ReplicaSet", "history", "spec: {replicas: 0}"))

	current := model.Where(cluster.ReplicaSets, func(set *appsv1.ReplicaSet) bool {
		return set.Spec.Template.String() == cluster.Deployments[0].Spec.Template.String()
	})
	require.Len(t, cluster.ReplicaSets, 2)
	require.Len(t, current, 1)
	require.Equal(t, "new", current[0].Name)
}

func TestWhatSomethingElsePlacesIsUnjudged(t *testing.T) {
	podOf := func(kind, owner, spec string) string {
		return manifest("v1", "Pod", owner+"-0", fmt.Sprintf("  ownerReferences: [{kind: %s, name: %s, uid: %[2]s, controller: true}]\nspec: {%s}", kind, owner, spec))
	}
	documents := []string{
		podOf("Kafka", "brokers", ""), podOf("Job", "backup", ""),
		manifest("apps/v1", "ReplicaSet", "plain", ""), podOf("ReplicaSet", "plain", "tolerations: [{key: node.kubernetes.io/not-ready}]"),
		manifest("apps/v1", "ReplicaSet", "gang", ""), podOf("ReplicaSet", "gang", "schedulerName: volcano"),
		manifest("apps/v1", "ReplicaSet", "changed", ""), podOf("ReplicaSet", "changed", "tolerations: [{key: gpu}]"),
	}
	unjudged := func(cluster *Cluster) (names []string) {
		for owner := range cluster.Unjudged {
			names = append(names, owner.Name)
		}
		return names
	}

	require.ElementsMatch(t, []string{"brokers", "gang"}, unjudged(readYAML(t, documents...)))
	webhook := manifest("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "hook", "")
	require.ElementsMatch(t, []string{"brokers", "gang", "changed"}, unjudged(readYAML(t, append(documents, webhook)...)))

	asking := func(cpu string) string { return "containers: [{resources: {requests: {cpu: " + cpu + "}}}]" }
	resized := []string{webhook}
	for name, spec := range map[string]string{"same": asking("2"), "lowered": asking("1"), "raised": asking("3")} {
		resized = append(resized, manifest("apps/v1", "ReplicaSet", name, "spec: {template: {spec: {"+asking("2")+"}}}"), podOf("ReplicaSet", name, spec))
	}
	resized = append(resized, manifest("apps/v1", "ReplicaSet", "limited", "spec: {template: {spec: {containers: [{resources: {limits: {cpu: 2}}}]}}}"),
		podOf("ReplicaSet", "limited", asking("2")))
	cluster := readYAML(t, resized...)
	require.Equal(t, []string{"lowered"}, unjudged(cluster))
	require.Equal(t, []model.Owner{{Kind: model.KindReplicaSet, Ref: model.Ref{Name: "raised"}}}, cluster.Enlarged)
}

func TestARolloutIsNotTakenForAWebhooksWork(t *testing.T) {
	const (
		larger  = "spec: {template: {spec: {nodeSelector: {disk: ssd}, containers: [{resources: {requests: {cpu: 2}}}]}}}\n"
		smaller = "spec: {containers: [{resources: {requests: {cpu: 1}}}]}"
	)
	for kind, test := range map[string]struct{ set, podLabel string }{
		"StatefulSet": {larger + "status: {updateRevision: '2'}", "controller-revision-hash"},
		"DaemonSet":   {"  annotations: {deprecated.daemonset.template.generation: '2'}\n" + larger, "pod-template-generation"},
	} {
		withPodOf := func(revision string) *Cluster {
			meta := fmt.Sprintf("  labels: {%s: '%s'}\n  ownerReferences: [{kind: %s, name: db, uid: db, controller: true}]\n", test.podLabel, revision, kind)
			return readYAML(t, manifest("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "hook", ""),
				manifest("apps/v1", kind, "db", test.set), manifest("v1", "Pod", "db-0", meta+smaller))
		}
		require.Empty(t, withPodOf("1").Unjudged, kind)
		require.Len(t, withPodOf("2").Unjudged, 1, kind)
	}
}

func TestAPodStaysInTheScopeOfAQuotaForTerminatingPods(t *testing.T) {
	cluster := readYAML(t, manifest("v1", "Pod", "backup", "spec: {activeDeadlineSeconds: 60}"))
	require.Equal(t, new(int64(60)), cluster.Pods[0].Spec.ActiveDeadlineSeconds)
}
