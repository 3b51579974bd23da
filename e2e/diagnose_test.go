//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/kube"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// diagnosis is the documented JSON of diagnose.
type diagnosis struct {
	Findings []diagnosed `json:"findings"`
	Notes    []string    `json:"notes"`
}

type diagnosed struct {
	ID       string   `json:"id"`
	Message  string   `json:"message"`
	Evidence []string `json:"evidence"`
	Fix      string   `json:"fix"`
	Nodes    []string `json:"nodes"`
	Shared   struct {
		Group        string `json:"group"`
		Architecture string `json:"architecture"`
	} `json:"shared"`
	Fatal bool `json:"fatal"`
	Cure  struct {
		RestartPod      struct{ Namespace, Name, UID string } `json:"restartPod"`
		ReplaceInstance struct{ ID string }                   `json:"replaceInstance"`
	} `json:"cure"`
}

func (f diagnosed) shows(text string) bool {
	return strings.Contains(strings.Join(f.Evidence, "\n"), text)
}

// diagnose looks through the lab's kubeconfig and AWS, which spares each look two runs of kops.
func (o *operator) diagnose() diagnosis {
	o.t.Helper()
	return o.diagnoseWith("--kubeconfig", o.lab.Kubeconfig, "--name", lab.ClusterName)
}

func (o *operator) diagnoseWith(flags ...string) (d diagnosis) {
	o.t.Helper()
	output := mustRunIn(o.t, o.lab, o.env, binary, append([]string{"diagnose", "--output=json"}, flags...)...)
	require.NoError(o.t, json.Unmarshal([]byte(output), &d))
	return d
}

// namesInTime requires that each of ids is named within a minute of since, and that nothing else ever is.
func (o *operator) namesInTime(since time.Time, ids ...string) map[string]diagnosed {
	o.t.Helper()
	named := map[string]diagnosed{}
	for ; len(named) < len(ids); time.Sleep(2 * time.Second) {
		require.Less(o.t, time.Since(since), time.Minute, "of %v, only these were named: %+v", ids, named)
		for _, f := range o.diagnose().Findings {
			require.Contains(o.t, ids, f.ID, "%+v", f)
			if _, before := named[f.ID]; !before {
				o.t.Logf("%s was named after %s: %s", f.ID, time.Since(since).Round(time.Second), f.Message)
			}
			named[f.ID] = f
		}
	}
	return named
}

// soleFinding waits until the only finding is one that holds accepts.
func (o *operator) soleFinding(what string, holds func(diagnosed) bool) diagnosed {
	o.t.Helper()
	for start := time.Now(); ; time.Sleep(2 * time.Second) {
		findings := o.diagnose().Findings
		if len(findings) == 1 && holds(findings[0]) {
			return findings[0]
		}
		require.Less(o.t, time.Since(start), 2*time.Minute, "waiting for %s, and found %+v", what, findings)
	}
}

// firstUnready waits for a kubelet to report a pod as not Ready, and returns when that began.
func firstUnready(t *testing.T, l *lab.Lab, app string) (since time.Time) {
	t.Helper()
	awaitCondition(t, app+" to fail", func() bool {
		pods, err := l.Kubernetes.CoreV1().Pods("kube-system").List(t.Context(), metav1.ListOptions{LabelSelector: "k8s-app=" + app})
		return err == nil && slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool {
			return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
				since = c.LastTransitionTime.Time
				return c.Type == corev1.PodReady && c.Status == corev1.ConditionFalse
			})
		})
	})
	return since
}

func newestInstance(l *lab.Lab) string { return l.Instances()[len(l.Instances())-1].ID }

// replaceInstance terminates an instance, and waits for its replacement to join.
func replaceInstance(t *testing.T, l *lab.Lab, id string) {
	t.Helper()
	require.NoError(t, l.Terminate(t.Context(), id))
	awaitCondition(t, "a replacement", func() bool { return l.Instances()[len(l.Instances())-1].Kubelet != "" })
}

func TestDiagnoseNamesFaults(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{
		ControlPlaneNodes: 3, Networking: "calico", Set: []string{"spec.networking.serviceClusterIPRange=172.21.0.0/19"},
		Workers: []lab.WorkerGroup{{Name: "nodes", Size: 1}, {Name: "arm", ARM: true}, {Name: "scarce"}, {Name: "altered"}},
	})
	ctx, sre, api := t.Context(), newOperator(t, l), kube.New(lab.ClusterName, kube.FromKubeconfigFile(l.Kubeconfig))
	kubectl := func(args ...string) string { return kubectl(t, l, args...) }
	require.NoError(t, l.Deploy(ctx, lab.Workload{Name: "single", Replicas: 1, MinAvailable: 1}))
	require.Equal(t, diagnosis{Findings: []diagnosed{}}, sre.diagnoseWith(), "with credentials from kops")

	t.Log("four faults at once")
	start, oldWorker := time.Now(), liveInstances(l, lab.Worker)[0].ID
	kubectl("cordon", oldWorker)
	fixImage := l.BreakImage(lab.BrokenImage{Image: "calico/node", Architecture: "arm64"})
	require.NoError(t, l.ScaleUp(ctx, "arm"))
	armWorker := newestInstance(l)
	require.NoError(t, l.SetCapacity(ctx, "scarce", false))
	require.NoError(t, l.ScaleUp(ctx, "scarce"))
	_, err := l.AlterNodeConfig(ctx, "altered")
	require.NoError(t, err)
	require.NoError(t, l.ScaleUp(ctx, "altered"))
	unbootable := newestInstance(l)
	firstUnready(t, l, "calico-node")
	kubectl("create", "deployment", "crowd", "--image=app:1", "--replicas=40")

	named := sre.namesInTime(start, "image-cannot-run", "no-capacity", "config-hash-mismatch", "drain-blocked")
	image, hash := named["image-cannot-run"], named["config-hash-mismatch"]
	require.True(t, image.Fatal && image.shows("log of ebpf-bootstrap: calico-node: error while loading") && image.shows("held up by this"), "%+v", image)
	require.Equal(t, []string{armWorker, "arm", "arm64"}, append(image.Nodes, image.Shared.Group, image.Shared.Architecture))
	require.True(t, hash.shows(unbootable+" was launched") && hash.Cure.ReplaceInstance.ID == "", "%+v", hash)
	require.True(t, named["no-capacity"].shows("sufficient m5.large capacity") && !named["no-capacity"].Fatal, "%+v", named["no-capacity"])
	require.Contains(t, named["drain-blocked"].Message, "default/single can never allow an eviction")

	single, err := l.Kubernetes.CoreV1().Pods("default").List(ctx, metav1.ListOptions{LabelSelector: "app=single"})
	require.NoError(t, err)
	require.ErrorIs(t, api.EvictPod(ctx, "default", single.Items[0].Name, string(single.Items[0].UID)), model.ErrEvictionRefused)
	require.ErrorIs(t, api.RestartUnreadyPod(ctx, "default", single.Items[0].Name, string(single.Items[0].UID)), model.ErrEvictionRefused)
	require.NoError(t, api.EvictPod(ctx, "default", single.Items[0].Name, "that-of-an-earlier-pod"))

	requireNoWrites(t, l, func() {
		bundle := filepath.Join(t.TempDir(), "bundle.json")
		bare := &operator{t: t, lab: l}
		text := bare.run(0, "diagnose", "--kubeconfig", l.Kubeconfig, "--bundle", bundle).stdout.String()
		t.Log(text)
		require.Contains(t, text, "2 findings.", "with no kops and no AWS, the image and the drain")
		saved, err := os.ReadFile(bundle)
		require.NoError(t, err)
		require.Contains(t, string(saved), "libpcap")
		t.Log(sre.run(0, "diagnose").stdout.String())
	})

	t.Log("each clears with its cause; an update leaves the unbootable instance stranded")
	fixImage()
	kubectl("delete", "deployment", "crowd")
	kubectl("uncordon", oldWorker)
	require.NoError(t, l.SetCapacity(ctx, "scarce", true))
	mustKops(t, l, "edit", "instancegroup", "altered", "--set", "spec.kubelet.maxPods=99")
	mustKops(t, l, "update", "cluster", "--yes", "--create-kube-config=false")
	stranded := sre.soleFinding("a stranded instance", func(f diagnosed) bool { return f.Cure.ReplaceInstance.ID != "" })
	require.Equal(t, unbootable, stranded.Cure.ReplaceInstance.ID)
	replaceInstance(t, l, unbootable)
	require.NoError(t, l.WaitUntilSettled(ctx))
	require.Empty(t, sre.diagnose().Findings)

	t.Log("a controller hangs when the control plane is replaced")
	fixController := l.HangController("calico-kube-controllers")
	host := kubectl("get", "pods", "--namespace=kube-system", "--selector=k8s-app=calico-kube-controllers", "--output=jsonpath={.items[0].spec.nodeName}")
	others := slices.DeleteFunc(liveInstances(l, lab.ControlPlane), func(i lab.Instance) bool { return i.ID == host })
	replaceInstance(t, l, others[0].ID)
	stuck := sre.namesInTime(firstUnready(t, l, "calico-kube-controllers"), "controller-stuck")["controller-stuck"]
	require.True(t, stuck.shows("Failed to verify datastore") && !stuck.Fatal, "%+v", stuck)
	pod := stuck.Cure.RestartPod
	require.ErrorIs(t, api.EvictPod(ctx, pod.Namespace, pod.Name, pod.UID), model.ErrEvictionRefused, "although its budget needs no healthy pod")
	require.NoError(t, api.RestartUnreadyPod(ctx, pod.Namespace, pod.Name, pod.UID))
	kubectl("rollout", "status", "deployment/calico-kube-controllers", "--namespace=kube-system")
	require.Empty(t, sre.diagnose().Findings)
	fixController()

	t.Log("the service range moves")
	mustKops(t, l, "edit", "cluster", "--unset", "spec.networking.serviceClusterIPRange")
	mustKops(t, l, "update", "cluster", "--yes", "--create-kube-config=false")
	replaceInstance(t, l, others[1].ID)
	sre.namesInTime(firstUnready(t, l, "calico-node"), "service-range-moved")
	moved := sre.soleFinding("the installer's log", func(f diagnosed) bool { return f.shows("valid for 100.64.0.1, 127.0.0.1, not 172.21.0.1") })
	require.True(t, moved.Fatal && moved.shows("cni plugin not initialized"), "%+v", moved)
	require.Contains(t, moved.Fix, "--set spec.networking.serviceClusterIPRange=172.21.0.0/19")
}

func TestDiagnoseNamesSkewOutageAndWebhook(t *testing.T) {
	t.Parallel()
	l := startLab(t, lab.Options{Networking: "calico"})
	ctx, sre, oldWorker := t.Context(), newOperator(t, l), liveInstances(l, lab.Worker)[0].ID
	mustKops(t, l, "edit", "cluster", "--set", "spec.kubernetesVersion=1.33.9")
	update := []string{"update", "cluster", "--yes", "--create-kube-config=false"}

	// Without a kubeconfig, kops gives the workers the new kubelet at once.
	mustKops(t, l, update...)
	require.NoError(t, l.ScaleUp(ctx, "nodes"))
	since := firstUnready(t, l, "calico-node")
	sre.namesInTime(since, "worker-too-new")
	tooNew := sre.soleFinding("certainty", func(f diagnosed) bool { return f.Fatal })
	t.Logf("worker-too-new was fatal after %s", time.Since(since).Round(time.Second))
	require.True(t, tooNew.shows("services have not yet been read"), "%+v", tooNew)
	require.Equal(t, []string{newestInstance(l)}, tooNew.Nodes)

	// With one, it holds them at the old kubelet.
	mustRunIn(t, l, append(l.Env(), "KUBECONFIG="+l.Kubeconfig), "kops", update...)
	replaceInstance(t, l, liveInstances(l, lab.ControlPlane)[0].ID)
	require.NoError(t, l.WaitUntilSettled(ctx), "the worker recovers once the control plane has caught up")
	require.Empty(t, sre.diagnose().Findings)

	since = time.Now()
	replaceInstance(t, l, oldWorker)
	behind := sre.namesInTime(since, "workers-behind")["workers-behind"]
	require.Equal(t, []string{newestInstance(l)}, behind.Nodes)
	require.Contains(t, behind.Fix, "--to 1.33.9")

	// The only control-plane instance cannot boot, so AWS is all that there is to ask.
	since = time.Now()
	restore, err := l.AlterNodeConfig(ctx, "control-plane-us-east-1a")
	require.NoError(t, err)
	require.NoError(t, l.Terminate(ctx, liveInstances(l, lab.ControlPlane)[0].ID))
	awaitCondition(t, "the API to go", func() bool { _, err := l.KubeletVersions(ctx); return err != nil })
	hash := sre.namesInTime(since, "config-hash-mismatch")["config-hash-mismatch"]
	require.True(t, hash.shows(newestInstance(l)+" was launched"), "%+v", hash)
	require.Contains(t, sre.run(0, "diagnose").stdout.String(), "control-plane-us-east-1a has 1 of 1 instances")
	require.Contains(t, sre.run(1, "diagnose", "--kubeconfig", l.Kubeconfig).stdout.String(), "api-unreachable")
	require.NoError(t, restore(ctx))
	require.NoError(t, l.WaitUntilSettled(ctx))
	sre.soleFinding("the mismatch to clear", func(f diagnosed) bool { return f.ID == "workers-behind" })

	// A webhook with nothing behind it.
	_, err = l.Kubernetes.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(ctx, &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "policy"},
		Webhooks: []admissionv1.ValidatingWebhook{{
			Name: "pods.example.test", SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
			ClientConfig: admissionv1.WebhookClientConfig{Service: &admissionv1.ServiceReference{Namespace: "default", Name: "policy"}},
			Rules: []admissionv1.RuleWithOperations{{
				Operations: []admissionv1.OperationType{admissionv1.Create},
				Rule:       admissionv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
		}},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	awaitCondition(t, "the webhook to refuse pods", func() bool {
		probe := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "probe"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app:1"}}}}
		_, err := l.Kubernetes.CoreV1().Pods("default").Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err != nil
	})
	mustRunIn(t, l, l.Env(), "kubectl", "--kubeconfig="+l.Kubeconfig, "create", "deployment", "refused", "--image=app:1")
	require.True(t, sre.namesInTime(time.Now(), "workers-behind", "webhook-down")["webhook-down"].shows("ReplicaSet default/refused"))
}

// The one control-plane node takes the API down for most of a minute.
func TestDiagnoseFindsNothingInASlowHealthyUpgrade(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{Networking: "calico", BootDelay: 50 * time.Second, PodDelay: 25 * time.Second})
	require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "shop", Replicas: 2, MinAvailable: 1}))
	sre := newOperator(t, l)

	upgrade, looks, blind := sre.start("--to", "1.33.9", "--yes"), 0, 0
	for ; !upgrade.hasExited(); time.Sleep(5 * time.Second) {
		d := sre.diagnose()
		require.Empty(t, d.Findings)
		looks++
		if strings.Contains(strings.Join(d.Notes, "\n"), "being replaced") {
			blind++
		}
	}
	upgrade.exits(0)
	t.Logf("%d looks, %d of them with the API down", looks, blind)
	require.NotZero(t, blind)
	requireUpgraded(t, l, "1.33.9")
}
