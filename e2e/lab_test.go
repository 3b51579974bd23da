//go:build e2e

package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// startLab starts a lab that lasts as long as the test. If the test fails, the
// lab's directory is kept.
func startLab(t *testing.T, options lab.Options) *lab.Lab {
	t.Helper()
	dir, err := os.MkdirTemp("", "kops-lab-"+strings.ReplaceAll(t.Name(), "/", "-")+"-")
	require.NoError(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the lab's files are kept in %s", dir)
		} else {
			require.NoError(t, os.RemoveAll(dir))
		}
	})
	options.Dir = dir
	if options.Progress == nil {
		options.Progress = t.Output()
	}
	l, err := lab.Start(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close()) })
	return l
}

// quickRoll is a kops rolling-update with its pauses cut down. They stay a little
// longer than a boot, because a validation that fails costs a fixed 30 s.
func quickRoll(flags ...string) []string {
	return append([]string{
		"rolling-update", "cluster", "--yes", "--validate-count=1", "--post-drain-delay=0s",
		"--control-plane-interval=6s", "--node-interval=6s", "--bastion-interval=1s",
	}, flags...)
}

// mustRunIn runs one of the lab's programs and returns its standard output.
func mustRunIn(t *testing.T, l *lab.Lab, env []string, program string, args ...string) string {
	t.Helper()
	output, err := l.Run(t.Context(), env, program, args...)
	require.NoError(t, err)
	return output
}

func mustKops(t *testing.T, l *lab.Lab, args ...string) string {
	t.Helper()
	return mustRunIn(t, l, l.Env(), "kops", args...)
}

func mustTerraform(t *testing.T, l *lab.Lab, args ...string) string {
	t.Helper()
	output, err := l.Terraform(t.Context(), args...)
	require.NoError(t, err)
	return output
}

// liveInstances returns the instances of a role that have not been terminated.
func liveInstances(l *lab.Lab, role lab.Role) []lab.Instance {
	return slices.DeleteFunc(l.Instances(), func(i lab.Instance) bool {
		return i.Role != role || !i.Terminated.IsZero()
	})
}

// awaitBreach waits for a breach of a kind whose detail contains text.
func awaitBreach(t *testing.T, l *lab.Lab, kind lab.BreachKind, text string) {
	t.Helper()
	awaitCondition(t, string(kind)+" breach: "+text, func() bool {
		return slices.ContainsFunc(l.Breaches(), func(b lab.Breach) bool {
			return b.Kind == kind && strings.Contains(b.Detail, text)
		})
	})
}

// awaitCondition is patient, because many labs share the machine.
func awaitCondition(t *testing.T, what string, holds func() bool) {
	t.Helper()
	require.Eventually(t, holds, 10*time.Minute, 200*time.Millisecond, "waiting for %s", what)
}

// The tests below check the lab's own fidelity, where scenarios rely on it.

func TestLabRollsEveryKindOfGroup(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, withAPIServerGroup(t, lab.Options{
		Bastion: true,
		// With one control-plane node, kops alone can wait for ever for this addon's new pod to get the old one's port.
		Set:     []string{"spec.cloudProvider.aws.nodeTerminationHandler.enabled=false"},
		Workers: []lab.WorkerGroup{{Name: "nodes", Size: 1, WarmPool: 1}},
	}))
	mustKops(t, l, "edit", "cluster", "--set", "spec.kubernetesVersion=1.33.9")
	before := l.Instances()

	for _, roles := range []string{"control-plane,apiserver,bastion", "control-plane,apiserver,bastion,node"} {
		mustKops(t, l, "update", "cluster", "--yes", "--create-kube-config=false", "--instance-group-roles="+roles)
		mustKops(t, l, quickRoll("--instance-group-roles="+roles)...)
	}

	for i, instance := range l.Instances() {
		switch {
		case instance.Role == lab.Bastion:
			require.Empty(t, instance.Kubelet, "a bastion never joins")
		case i < len(before):
			require.NotZero(t, instance.Terminated, "%s of %s was not replaced", instance.ID, instance.Group)
		case !instance.Warm:
			require.Equal(t, "1.33.9", instance.Kubelet, "%s of %s", instance.ID, instance.Group)
		}
	}
	require.Len(t, liveInstances(l, lab.Worker), 2, "one in service and one warm")
	server, err := l.Kubernetes.Discovery().ServerVersion()
	require.NoError(t, err)
	require.Equal(t, "33", server.Minor)
	require.Empty(t, l.Breaches())
}

func TestLabAppliesAddonsLikeKops(t *testing.T) {
	t.Parallel()
	l := startLab(t, lab.Options{
		KubernetesVersion: "1.33.4",
		ClusterAutoscaler: true,
		Set:               []string{"spec.kubeDNS.nodeLocalDNS.enabled=true"},
	})
	ctx, env := t.Context(), append(l.Env(), "KUBECONFIG="+l.Kubeconfig)
	require.Contains(t, mustKops(t, l, "update", "cluster"), "No changes need to be applied")
	mustRunIn(t, l, env, "kubectl", "--namespace=kube-system", "scale", "deployment/cluster-autoscaler", "--replicas=0")

	mustKops(t, l, "edit", "cluster",
		"--set", "spec.clusterAutoscaler.expander=least-waste", "--set", "spec.kubeDNS.nodeLocalDNS.memoryRequest=9Mi")
	mustKops(t, l, "update", "cluster", "--yes", "--create-kube-config=false")
	require.NoError(t, l.WaitUntilSettled(ctx))

	autoscaler, err := l.Kubernetes.AppsV1().Deployments("kube-system").Get(ctx, "cluster-autoscaler", metav1.GetOptions{})
	require.NoError(t, err)
	require.EqualValues(t, 1, *autoscaler.Spec.Replicas, "a changed manifest undoes a pause")
	worker, err := l.Kubernetes.CoreV1().Nodes().Get(ctx, liveInstances(l, lab.Worker)[0].ID, metav1.GetOptions{})
	require.NoError(t, err)
	require.Contains(t, worker.Annotations, "kops.k8s.io/needs-update")
}

func TestLabRoutesToLiveAPIServersOnly(t *testing.T) {
	t.Parallel()
	l := startLab(t, lab.Options{BootDelay: 15 * time.Second})
	ctx, env := t.Context(), append(l.Env(), "KUBECONFIG="+l.Kubeconfig)
	askEtcdThrough := func(role lab.Role) error {
		node, err := l.Kubernetes.CoreV1().Nodes().Get(ctx, liveInstances(l, role)[0].ID, metav1.GetOptions{})
		require.NoError(t, err)
		// The address is never dialled: kubectl hands it to the lab's proxy.
		_, err = l.Run(ctx, env, "kubectl", "get", "--raw=/readyz/etcd",
			"--server=https://"+node.Status.Addresses[0].Address, "--tls-server-name=api.internal."+lab.ClusterName)
		return err
	}
	require.NoError(t, askEtcdThrough(lab.ControlPlane))
	require.ErrorContains(t, askEtcdThrough(lab.Worker), "Forbidden")

	require.NoError(t, l.Terminate(ctx, liveInstances(l, lab.ControlPlane)[0].ID))
	awaitCondition(t, "the API to go with the only control-plane node", func() bool {
		_, err := l.KubeletVersions(ctx)
		return err != nil
	})
	require.NoError(t, l.WaitUntilSettled(ctx))
	require.NoError(t, askEtcdThrough(lab.ControlPlane))
	require.Empty(t, l.Breaches())
}
