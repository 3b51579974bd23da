//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

func countTerminated(l *lab.Lab, role lab.Role) int {
	return len(slices.DeleteFunc(l.Instances(), func(i lab.Instance) bool { return i.Role != role || i.Terminated.IsZero() }))
}

// requireSafeToLeave requires what a pause promises, and returns the status.
func requireSafeToLeave(t *testing.T, sre *operator, cause string) document {
	t.Helper()
	status := sre.run(0, "status", "--output=json").json()
	require.Equal(t, []string{"waiting", cause}, []string{status.State, status.Paused.Cause})
	require.False(t, status.ScalingPaused)
	require.NotContains(t, kubectl(t, sre.lab, "get", "nodes"), "SchedulingDisabled")
	return status
}

// ssoKubeconfig reaches the lab through the context "prod-sso", whose user runs a program for a token. The current context leads nowhere.
func ssoKubeconfig(t *testing.T, l *lab.Lab) string {
	kubectl(t, l, "create", "serviceaccount", "ana")
	kubectl(t, l, "create", "clusterrolebinding", "ana", "--clusterrole=cluster-admin", "--serviceaccount=default:ana")
	credential := `{"apiVersion":"client.authentication.k8s.io/v1beta1","kind":"ExecCredential","status":{"token":"` +
		strings.TrimSpace(kubectl(t, l, "create", "token", "ana")) + `"}}`
	admin, err := clientcmd.LoadFromFile(l.Kubeconfig)
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "config")
	require.NoError(t, clientcmd.WriteToFile(clientcmdapi.Config{
		CurrentContext: "staging",
		Clusters:       map[string]*clientcmdapi.Cluster{"prod": admin.Clusters[admin.Contexts[admin.CurrentContext].Cluster], "staging": {Server: "https://127.0.0.1:1"}},
		Contexts:       map[string]*clientcmdapi.Context{"prod-sso": {Cluster: "prod", AuthInfo: "ana"}, "staging": {Cluster: "staging"}},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"ana": {Exec: &clientcmdapi.ExecConfig{
			APIVersion: "client.authentication.k8s.io/v1beta1", Command: "/bin/echo", Args: []string{credential},
		}}},
	}, file))
	return file
}

func TestPauseFromAnotherMachine(t *testing.T) {
	t.Parallel()
	l := startLab(t, lab.Options{ControlPlaneNodes: 3, ClusterAutoscaler: true, Workers: []lab.WorkerGroup{{Name: "web", Size: 3}}})
	require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "shop", Replicas: 3, MinAvailable: 2}))
	chat, calls, kubeconfig := startReceiver(t), filepath.Join(t.TempDir(), "calls"), ssoKubeconfig(t, l)
	unchanged := fingerprints(t, filepath.Dir(kubeconfig))
	// The hook waits for the test, so that each pause comes while one node is under way.
	proceed := filepath.Join(t.TempDir(), "proceed")
	sre := newOperator(t, l).with("KUBECONFIG="+kubeconfig, "KOPS_SAFE_UPGRADE_NOTIFY="+chat.url, "KOPS_SAFE_UPGRADE_HOOK="+
		`before-drain=echo "$KOPS_SAFE_UPGRADE_NOTIFY"; until test -e `+proceed+`; do sleep 1; done; `+
		`echo "drain $UPGRADE_GROUP $(kubectl get node "$UPGRADE_NODE" -o name) $(kubectl auth whoami -o jsonpath={.status.userInfo.username})" >>`+calls+"\n"+
		`after-terminate=echo "gone $UPGRADE_INSTANCE" >>`+calls)
	colleague := newOperator(t, l).with("PATH=/nowhere")
	pauseAtNextDrain := func(run *process, after string) {
		require.NoError(t, os.RemoveAll(proceed))
		run.says(after).says("[hidden]")
		t.Log(colleague.run(0, "pause").stdout.String())
		require.Contains(t, colleague.run(0, "status").stdout.String(), "asked for a pause")
		run.says("Pausing after the current drains")
		require.NoError(t, os.WriteFile(proceed, nil, 0o600))
		require.NotContains(t, run.exits(5).stderr.String(), "planted-webhook-secret")
		require.NotEmpty(t, requireSafeToLeave(t, colleague, "request").Paused.By)
	}

	pauseAtNextDrain(sre.start("--to", "1.33.9", "--yes", "--context", "prod-sso"), "] roll-control-plane")
	require.Equal(t, 1, countTerminated(l, lab.ControlPlane))
	require.Len(t, liveInstances(l, lab.ControlPlane), 3)
	require.Equal(t, "1.32.8", kubeletOfAScaleUp(t, l, "web"))
	require.Equal(t, []string{"started", "phase control-plane", "waiting 5"}, chat.take())
	require.Contains(t, newOperator(t, l).run(2, "diagnose").stderr.String(), `the kubeconfig has no context "prod-sso"`)

	sre.run(5, "resume", "--yes", "--stop-after=verify-node-config")
	require.Equal(t, []string{"started", "phase control-plane", "phase nodes", "waiting 5"}, chat.take())
	pauseAtNextDrain(sre.start("resume", "--yes"), "] roll-nodes")
	require.Equal(t, 1, countTerminated(l, lab.Worker))
	require.Contains(t, colleague.run(0, "status").stdout.String(), "is paused")
	require.NotZero(t, autoscalerReplicas(t, l))
	chat.take()

	sre.with("KOPS_SAFE_UPGRADE_HOOK=").run(2, "resume", "--yes").says("--hook after-terminate=COMMAND; --hook before-drain=COMMAND")
	require.Equal(t, []string{"failed 2"}, chat.take())
	sre.run(0, "resume", "--yes")
	require.Equal(t, []string{"started", "phase nodes", "phase validation", "done 0"}, chat.take())

	requireUpgraded(t, l, "1.33.9")
	require.Equal(t, unchanged, fingerprints(t, filepath.Dir(kubeconfig)))
	require.NotContains(t, sre.run(0, "report", "--output=json").stdout.String(), "planted-webhook-secret")
	hooked, err := os.ReadFile(calls)
	require.NoError(t, err)
	for _, old := range slices.DeleteFunc(l.Instances(), func(i lab.Instance) bool { return i.Terminated.IsZero() }) {
		require.Contains(t, string(hooked), "drain "+old.Group+" node/"+old.ID+" system:serviceaccount:default:ana\ngone "+old.ID+"\n")
	}
}

func TestPrometheusHoldsTheRoll(t *testing.T) {
	t.Parallel()
	slow(t)
	l := startLab(t, lab.Options{Workers: []lab.WorkerGroup{{Name: "web", Size: 3}}})
	require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "shop", Replicas: 3, MinAvailable: 2}))
	monitoring := startPrometheus(t)
	sre := newOperator(t, l).with("KOPS_SAFE_UPGRADE_NOTIFY=" + startHangingReceiver(t))
	const query = `ALERTS{alertstate="firing"}`
	upgrade := []string{"--to", "1.33.9", "--yes", "--bake=30s", "--gate=kubectl get deployment shop", "--gate-query", query, "--prometheus=http://" + monitoring.address}
	requireHeld := func(replaced int) {
		time.Sleep(45 * time.Second)
		require.Equal(t, replaced, countTerminated(l, lab.Worker))
		require.NotContains(t, kubectl(t, l, "get", "nodes"), "SchedulingDisabled")
	}

	// The lab's API servers cannot reach a pod, so a Service is followed only as far as its endpoints.
	kubectl(t, l, "create", "service", "clusterip", "prometheus", "--tcp=9090")
	apply(t, l, "apiVersion: v1\nkind: Endpoints\nmetadata: {name: prometheus}")
	requireNoWrites(t, l, func() {
		sre.run(3, append(upgrade, "--gate-query=rate(")...).says("parse error")
		sre.run(3, append(upgrade, "--prometheus=default/prometheus:9090")...).says("no endpoints available")
	})

	run := sre.start(upgrade...)
	awaitCondition(t, "the first wave", func() bool { return countTerminated(l, lab.Worker) > 0 || run.hasExited() })
	monitoring.setAlert(true)
	run.says(`alertname="ShopErrors"`)
	requireHeld(1)
	monitoring.setAlert(false)
	awaitCondition(t, "the second worker", func() bool { return strings.Count(run.stderr.String(), "Draining ") == 3 || run.hasExited() })
	monitoring.stop()
	run.says("cannot be checked")
	requireHeld(2)
	require.NoError(t, run.cmd.Process.Signal(os.Interrupt))
	run.exits(130)

	sre.run(2, "resume", "--yes").says("1 of its 1 --gate command; --gate-query '" + query + "'")
	sre.run(1, append(upgrade, "--gate-timeout=15s")...).says("closed for --gate-timeout 15s")
	status := sre.run(0, "status", "--output=json").json()
	require.Equal(t, "failed", status.State)
	require.False(t, status.ScalingPaused)
	require.NotContains(t, kubectl(t, l, "get", "nodes"), "SchedulingDisabled")
	monitoring.start()
	sre.run(0, upgrade...).says("was not delivered to --notify")
	requireUpgraded(t, l, "1.33.9")
}

func TestThreeWindowsFinishOneUpgrade(t *testing.T) {
	t.Parallel()
	slow(t)
	l := startLab(t, lab.Options{Workers: []lab.WorkerGroup{{Name: "web", Size: 3}}})
	// A window must hold the first guess for a control-plane node. The hook makes the lab's workers about as slow as real ones.
	const window = 11 * time.Minute
	sre := newOperator(t, l).with("KOPS_SAFE_UPGRADE_UNTIL="+window.String(), `KOPS_SAFE_UPGRADE_HOOK=before-drain=test "$UPGRADE_GROUP" != web || sleep 330`)
	plan := sre.run(0, "plan", "--to", "1.33.9", "--output=json", "--until=20m").json()
	require.Equal(t, 4, plan.Window.Replacements)
	require.Equal(t, 2, plan.Window.Fitting)

	for _, exitCode := range []int{5, 5, 0} {
		began, before := time.Now(), countTerminated(l, lab.Worker)
		sre.run(exitCode, "--to", "1.33.9", "--yes").says("--until means")
		t.Logf("the window took %s", time.Since(began).Round(time.Second))
		require.Greater(t, countTerminated(l, lab.Worker), before)
		if exitCode == 5 {
			requireSafeToLeave(t, sre, "deadline")
		}
	}
	requireUpgraded(t, l, "1.33.9")
}

// Before 1.34, kops takes no kubeconfig. The lab's kops stands in, and is given the flags of such a release.
func TestContextWithAnOlderKops(t *testing.T) {
	t.Parallel()
	slow(t)
	l := startLab(t, lab.Options{})
	sre := newOperator(t, l).with("KUBECONFIG=" + ssoKubeconfig(t, l))
	plan := sre.start("plan", "--to", "1.33.9", "--context", "prod-sso", "--kops", kopsPosingAs(t, "1.33.1"), "--output=json", "--verbose")
	<-plan.says("kops 1.33.1 cannot use a kubeconfig").exited
	require.Regexp(t, `kops validate cluster .*--api-server=https://`, plan.stderr.String())
	require.Equal(t, []string{"pass", "pass"}, []string{plan.json().results()["api-access"], plan.json().results()["cluster-validates"]})
	sre.run(2, "plan", "--to", "1.33.9", "--context", "prod").says(`the kubeconfig has no context "prod"`)
}
