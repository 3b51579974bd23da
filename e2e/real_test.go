//go:build e2e

package e2e

import (
	"encoding/base64"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

var onRealNodes = flag.Bool("real", false, "run the scenarios on real nodes, which need root")

// realLabs bounds how many run at once. Unlike the others, they do not wait idly.
var realLabs = make(chan struct{}, 3)

// needsRealNodes marks a scenario that only `make e2e-real` runs. Those that take the most minutes queue first, so that none is left to run alone.
func needsRealNodes(t *testing.T, minutes int) {
	t.Helper()
	if !*onRealNodes {
		t.Skip("left to make e2e-real")
	}
	t.Parallel()
	time.Sleep(time.Duration(60-minutes) * 50 * time.Millisecond)
	realLabs <- struct{}{}
	t.Cleanup(func() { <-realLabs })
}

// An application takes 10 s to start, and goes on serving for 15 s after it is told to stop.
// With three labs on two cores, the controller manager and kube-proxy can take over 5 s to take it out of its Service.
const application = `apiVersion: apps/v1
kind: Deployment
metadata: {name: %[1]s}
spec:
  replicas: %[2]d
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      containers:
      - name: app
        image: app:%[1]s
        env: [{name: WARM_UP, value: 10s}]
        readinessProbe: {httpGet: {port: 8080}, periodSeconds: 2}
        lifecycle: {preStop: {sleep: {seconds: 15}}}
---
apiVersion: v1
kind: Service
metadata: {name: %[1]s}
spec: {selector: {app: %[1]s}, ports: [{name: http, port: 80, targetPort: 8080}, {name: https, port: 443, targetPort: 8443}]}
`

func serve(t *testing.T, l *lab.Lab, name string, replicas int) {
	t.Helper()
	apply(t, l, fmt.Sprintf(application, name, replicas))
}

func protect(t *testing.T, l *lab.Lab, name string) {
	t.Helper()
	kubectl(t, l, "create", "pdb", name, "--selector=app="+name, "--max-unavailable=1")
}

func awaitApplications(t *testing.T, l *lab.Lab) {
	t.Helper()
	kubectl(t, l, "rollout", "status", "deployment", "--timeout=5m")
}

// callEach has clients call the Services until the function that it returns is called.
func callEach(t *testing.T, l *lab.Lab, services ...string) (stop func() map[string]lab.Traffic) {
	t.Helper()
	stops := map[string]func() lab.Traffic{}
	for _, service := range services {
		var err error
		stops[service], err = l.Call(t.Context(), service)
		require.NoError(t, err)
	}
	return func() map[string]lab.Traffic {
		seen := map[string]lab.Traffic{}
		for _, service := range services {
			seen[service] = stops[service]()
			t.Logf("%s: %d of %d requests failed", service, len(seen[service].Failures), seen[service].Requests)
			require.Greater(t, seen[service].Requests, 100)
		}
		return seen
	}
}

func requireEtcdAt(t *testing.T, l *lab.Lab, version string) {
	t.Helper()
	want := slices.Repeat([]string{version}, 2*len(liveInstances(l, lab.ControlPlane)))
	require.Equal(t, want, l.EtcdVersions())
}

// upgradeUnderLoad takes three control-plane nodes and three workers from 1.33 to 1.34. docs/development/benchmarks.md has what it logs.
func upgradeUnderLoad(t *testing.T, upgrade func(*lab.Lab)) (*lab.Lab, map[string]lab.Traffic) {
	l := startStrict(t, lab.Options{Real: true})
	serve(t, l, "shop", 3)
	protect(t, l, "shop")
	serve(t, l, "unprotected", 2)
	awaitApplications(t, l)
	requireEtcdAt(t, l, "3.5.35")
	stopCalling, verifyWrites, began := callEach(t, l, "shop", "unprotected"), keepWriting(t, l), time.Now()

	upgrade(l)

	t.Logf("the upgrade took %.0f s, with the breaches %v", time.Since(began).Seconds(), l.Breaches())
	traffic := stopCalling()
	verifyWrites()
	requireEtcdAt(t, l, "3.6.16")
	return l, traffic
}

func TestRealUpgradeAndBack(t *testing.T) {
	needsRealNodes(t, 30)
	l, traffic := upgradeUnderLoad(t, func(l *lab.Lab) { newOperator(t, l).run(0, "--to", "1.34.3", "--yes") })
	require.Empty(t, traffic["shop"].Failures)
	require.Empty(t, traffic["unprotected"].Failures)
	requireUpgraded(t, l, "1.34.3")
	requireNoneReplacedTwice(t, l, "1.34.3")
	require.Empty(t, l.Denials())
	goBackAndForth(t, l)
}

func TestRealKopsReconcile(t *testing.T) {
	needsRealNodes(t, 9)
	l, _ := upgradeUnderLoad(t, func(l *lab.Lab) {
		env := append(l.Env(), "KUBECONFIG="+l.Kubeconfig)
		mustRunIn(t, l, env, "kops", "edit", "cluster", "--set=spec.kubernetesVersion=1.34.3")
		mustRunIn(t, l, env, "kops", "reconcile", "cluster", "--yes")
	})
	versions, err := l.KubeletVersions(t.Context())
	require.NoError(t, err)
	require.Equal(t, []string{"1.34.3"}, slices.Compact(slices.Collect(maps.Values(versions))))
}

// Every pod of the default namespace but its own needs this webhook, which fails closed.
const webhook = `apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata: {name: policy}
webhooks:
- name: pods.policy.example
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {namespace: default, name: policy}, caBundle: %s}
  rules: [{operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods]}]
  namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}
  objectSelector: {matchExpressions: [{key: app, operator: NotIn, values: [policy]}]}
`

func addWebhook(t *testing.T, l *lab.Lab) {
	t.Helper()
	cert, key, err := certutil.GenerateSelfSignedCertKey("policy.default.svc", nil, nil)
	require.NoError(t, err)
	_, err = l.Kubernetes.CoreV1().Secrets("default").Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "policy"}, Data: map[string][]byte{"tls.crt": cert, "tls.key": key},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	apply(t, l, strings.NewReplacer(
		"env: [", "volumeMounts: [{name: tls, mountPath: /tls}]\n        env: [{name: CERTIFICATE, value: /tls}, ",
		"      containers:", "      volumes: [{name: tls, secret: {secretName: policy}}]\n      containers:",
	).Replace(fmt.Sprintf(application, "policy", 1)))
	awaitApplications(t, l)
	apply(t, l, fmt.Sprintf(webhook, base64.StdEncoding.EncodeToString(cert)))
}

func podsOf(t *testing.T, l *lab.Lab, app string) []corev1.Pod {
	t.Helper()
	pods, err := l.Kubernetes.CoreV1().Pods("default").List(t.Context(), metav1.ListOptions{LabelSelector: "app=" + app})
	require.NoError(t, err)
	return slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil })
}

func TestRealLostImageAndWebhook(t *testing.T) {
	needsRealNodes(t, 10)
	l := startLab(t, lab.Options{Real: true, Workers: []lab.WorkerGroup{{Name: "nodes", Size: 2}}})
	addWebhook(t, l)
	serve(t, l, "shop", 2)
	serve(t, l, "legacy", 1)
	awaitApplications(t, l)
	home := podsOf(t, l, "legacy")[0].Spec.NodeName
	restoreImage := l.RemoveImage("app:legacy")
	sre, stopCalling := newOperator(t, l), callEach(t, l, "shop", "legacy")

	sre.run(1, "--to", "1.34.3", "--yes").says("default/legacy").says("ImagePull")

	back := podsOf(t, l, "legacy")
	require.Len(t, back, 1)
	require.Equal(t, home, back[0].Spec.NodeName)
	require.True(t, isReady(&back[0]))

	t.Log("the image is pushed again")
	restoreImage()
	sre.run(0, "resume", "--yes")

	traffic := stopCalling()
	require.Empty(t, traffic["shop"].Failures)
	require.NotEmpty(t, traffic["legacy"].Failures, "the clients see it when a single replica moves")
	requireUpgraded(t, l, "1.34.3")
	for _, pod := range slices.Concat(podsOf(t, l, "shop"), podsOf(t, l, "legacy")) {
		require.True(t, isReady(&pod), pod.Name)
		require.Equal(t, "true", pod.Labels["admitted"], "%s has passed the webhook", pod.Name)
	}
}
