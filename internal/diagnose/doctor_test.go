package diagnose

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func (w *world) upgradeControlPlane(age time.Duration) {
	w.nodes[0].Kubelet, w.nodes[0].Created, w.pods[0].Version, w.pods[0].Since = newVersion, ago(age), newVersion, ago(age)
}

func (w *world) cordon(age time.Duration, budget model.PDB) {
	w.nodes[1].CordonedAt, w.nodes[1].Draining = ago(age), true
	budget.Namespace, budget.Name, budget.Selector, budget.Observed = "shop", "web", labels.Everything(), true
	budget.MinAvailable = new(intstr.FromInt(budget.Desired))
	w.budgets = append(w.budgets, budget)
	w.pods = append(w.pods, model.Pod{Namespace: "shop", Name: "web-1", Workload: "web", Node: "intel", Ready: true})
}

func TestAHealthyUpgradeYieldsNothing(t *testing.T) {
	for name, change := range map[string]func(*world){
		"at rest":                func(*world) {},
		"a control plane ahead":  func(w *world) { w.upgradeControlPlane(30 * time.Minute) },
		"a worker a patch ahead": func(w *world) { w.nodes[1].Kubelet.Patch++ },
		"a slow boot":            func(w *world) { w.launch("i-new", "nodes", 8*time.Minute, w.configs["nodes"].Hash()) },
		"between the two writes": func(w *world) { w.configs["nodes"], w.configAge = model.NodeConfig{Raw: []byte("new")}, 10*time.Second },
		"the template went first": func(w *world) {
			w.configs["nodes"], w.templateAge = model.NodeConfig{Raw: []byte("old")}, 10*time.Second
		},
		"an old failed launch": func(w *world) { *w = *showing(sample{source: inLaunch}, 2*time.Hour) },
		"a network coming up": func(w *world) {
			w.nodes[2].Ready, w.nodes[2].Since = false, ago(2*time.Minute)
			w.fail(model.Pod{Workload: "calico-node", Controller: "DaemonSet", HostNetwork: true, Failing: running}, 2*time.Minute, "BIRD is not ready")
			pod := w.fail(model.Pod{Pending: true, Failing: waiting("ContainerCreating", "")}, 2*time.Minute, "")
			w.warnings[pod.Name] = "stat /var/lib/calico/nodename: no such file or directory"
		},
		"an API server waiting for etcd": func(w *world) {
			w.nodes[0].Created = ago(2 * time.Minute)
			w.fail(model.Pod{Node: "cp", Static: true, HostNetwork: true, Workload: "kube-scheduler", Failing: crashing(1)}, 2*time.Minute, "no API")
		},
		"controllers just after an outage": func(w *world) {
			w.pods[0].Since = ago(15 * time.Second)
			w.fail(model.Pod{Controller: "ReplicaSet", Failing: running}, 3*time.Minute, stuckLog)
			w.fail(model.Pod{Workload: "autoscaler", Failing: crashing(255)}, 3*time.Minute, "leader election lost")
		},
		"an error that a pod got over": func(w *world) {
			w.fail(model.Pod{Controller: "ReplicaSet", Failing: running}, time.Minute, stuckLog+strings.Repeat("\nsyncing", 20))
		},
		"the pods of a terminated node": func(w *world) {
			w.nodes[2].Ready, w.nodes[2].Silent, w.nodes[2].Since = false, true, ago(time.Minute)
			w.fail(model.Pod{Failing: crashing(127)}, time.Minute, "")
		},
		"an instance terminated during the look": func(w *world) {
			without := w.scaling["nodes"]
			w.launch("i-old", "nodes", time.Hour, "stale")
			w.afterScaling = func() { w.scaling["nodes"] = without }
		},
		"a budget waiting for a replacement": func(w *world) {
			w.cordon(3*time.Minute, model.PDB{Healthy: 1, Desired: 1, Expected: 2})
		},
		"the only API server being replaced": func(w *world) {
			w.apiErr = errors.New("connection refused")
			w.scaling["masters"].Instances[0].LaunchedAt = ago(3 * time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			change(w)
			require.Empty(t, w.findings(t))
		})
	}
}

func TestFortyPendingPodsAreOneFinding(t *testing.T) {
	w := newWorld()
	for i := range 40 {
		w.fail(model.Pod{Workload: fmt.Sprint("app", i), Pending: true, Failing: waiting("ContainerCreating", "")}, time.Hour, "")
	}
	bpffs := crashing(127)
	bpffs.Name, bpffs.Init, bpffs.Image = "mount-bpffs", true, "example.test/calico/node:v3.27.2"
	w.fail(model.Pod{Workload: "canal", Controller: "DaemonSet", HostNetwork: true, Failing: bpffs}, time.Minute, "no libpcap")
	w.pods = append(w.pods, model.Pod{Node: "cp", Ready: true, Images: []string{bpffs.Image}})

	finding := w.only(t, model.FindingImageCannotRun)
	require.Equal(t, "arm64", finding.Shared.Architecture)
	require.Contains(t, finding.Fix, "v3.27.3")
	require.Contains(t, finding.Fix, "-c mount-bpffs")
	for _, text := range []string{"log of mount-bpffs: no libpcap", "runs on amd64 nodes", "40 pods"} {
		require.Contains(t, strings.Join(finding.Evidence, "\n"), text)
	}
	require.Equal(t, 1, w.detailReads)
}

func TestReadsAreBounded(t *testing.T) {
	w := newWorld()
	for i := range 5000 {
		w.pods = append(w.pods, model.Pod{Workload: fmt.Sprint("app", i), Node: "intel", Ready: true})
	}
	require.Empty(t, w.findings(t))
	require.Zero(t, w.detailReads)

	for i := range 1000 {
		w.fail(model.Pod{Workload: fmt.Sprint("app", i), Failing: crashing(127)}, time.Hour, "").Critical = false
	}
	finding := w.only(t, model.FindingImageCannotRun)
	require.False(t, finding.Fatal, "an application's fault does not hold up a roll")
	require.Equal(t, maxOtherFailures, w.detailReads)
}

func TestAnUnknownFailureShowsItsLogAndNoSecret(t *testing.T) {
	w := newWorld()
	failing := crashing(3)
	failing.Message = "token=first-secret"
	w.fail(model.Pod{Failing: failing}, time.Minute, "password=second-secret\npanic: out of cheese")
	finding := w.only(t, "pod-failing")
	require.False(t, finding.Fatal)
	require.Contains(t, finding.Evidence, "log of main: panic: out of cheese")

	bundle, err := w.doctor().Survey(t.Context())
	require.NoError(t, err)
	encoded, err := json.Marshal(bundle)
	require.NoError(t, err)
	require.Contains(t, string(encoded), "out of cheese")
	require.NotContains(t, string(encoded), "-secret")
}

func TestAPasswordOnACommandLineStaysOutOfTheBundle(t *testing.T) {
	w := newWorld()
	failing := crashing(1)
	failing.Message = "mysql -pfirst-word exited with 1"
	w.fail(model.Pod{Failing: failing}, time.Minute, "+ mysqladmin ping -u root -psecond-word")

	bundle, err := w.doctor().Survey(t.Context())
	require.NoError(t, err)
	encoded, err := json.Marshal(bundle)
	require.NoError(t, err)
	require.NotContains(t, string(encoded), "-word")
	require.Contains(t, string(encoded), "mysql -p[hidden] exited with 1")
}

func TestOnlyAControllersPodIsRestarted(t *testing.T) {
	w := newWorld()
	// An agent that has lost a peer does not account for it.
	w.fail(model.Pod{Workload: "calico-node", Controller: "DaemonSet", HostNetwork: true, Failing: running}, time.Minute, "")
	pod := w.fail(model.Pod{Failing: running}, time.Minute, stuckLog)
	require.Nil(t, w.only(t, model.FindingControllerStuck).Cure)
	pod.Controller = "ReplicaSet"
	require.Equal(t, &model.PodToRestart{Namespace: "kube-system", Name: pod.Name, UID: pod.UID}, w.only(t, model.FindingControllerStuck).Cure.RestartPod)
}

func TestSkew(t *testing.T) {
	w := newWorld()
	w.nodes[2].Kubelet = newVersion
	harmless := w.only(t, model.FindingWorkerTooNew)
	require.False(t, harmless.Fatal)
	w.fail(model.Pod{Failing: waiting("CreateContainerConfigError", "services have not yet been read at least once")}, 30*time.Second, "")
	blocking := w.only(t, model.FindingWorkerTooNew)
	require.True(t, blocking.Fatal)
	require.Equal(t, harmless.Key, blocking.Key)

	w = newWorld()
	w.upgradeControlPlane(30 * time.Minute)
	w.pods = append(w.pods, model.Pod{Node: "arm", Static: true, Workload: kubeProxy, Ready: true, Version: newVersion})
	require.Equal(t, []string{"arm"}, w.only(t, model.FindingWorkersBehind).Nodes)

	w = newWorld()
	w.upgradeControlPlane(90 * time.Minute)
	require.Len(t, w.only(t, model.FindingWorkersBehind).Nodes, 2, "with no kube-proxy, the order of joining tells")
}

func TestServiceRangeNamesTheOldRange(t *testing.T) {
	w := newWorld()
	w.addNode("cp2", "masters", "amd64")
	moved := w.pods[0]
	moved.Node, moved.ServiceRange = "cp2", "100.64.0.0/13"
	w.pods = append(w.pods, moved)
	require.Contains(t, w.only(t, model.FindingServiceRange).Fix, "serviceClusterIPRange=172.21.0.0/19 --name c")
}

func TestHashMismatch(t *testing.T) {
	w := newWorld()
	w.launch("i-new", "nodes", time.Minute, "stale")
	require.Equal(t, "replace instance i-new of nodes", w.only(t, model.FindingHashMismatch).Cure.String())

	w.configs["nodes"], w.configAge = model.NodeConfig{Raw: []byte("new")}, 50*time.Second
	require.False(t, w.only(t, model.FindingHashMismatch).Fatal)
	w.configAge = 2 * time.Minute
	finding := w.only(t, model.FindingHashMismatch)
	require.True(t, finding.Fatal)
	require.Nil(t, finding.Cure, "a replacement would fare no better")
}

func TestOurClockCondemnsNoInstance(t *testing.T) {
	w := newWorld()
	instance := &w.scaling["masters"].Instances[0]
	w.apiErr, instance.ConfigHash = errors.New("connection refused"), "stale"
	// By AWS's clock, it had five minutes in which to read the earlier nodeupconfig.
	w.clockAhead = -10 * time.Minute
	w.configAge = time.Since(instance.LaunchedAt) - w.clockAhead - 5*time.Minute
	w.only(t, "api-unreachable")
}

func TestWithTheAPIDownHashesAndTimesCondemnAnInstance(t *testing.T) {
	w := newWorld()
	instance := &w.scaling["masters"].Instances[0]
	w.apiErr, instance.ConfigHash = errors.New("connection refused"), "stale"
	// It may have booted from the earlier nodeupconfig, and be serving.
	w.only(t, "api-unreachable")

	w.configAge = time.Since(instance.LaunchedAt) - time.Minute
	w.only(t, "api-unreachable")
	bundle, err := w.doctor().Survey(t.Context())
	require.NoError(t, err)
	require.Contains(t, strings.Join(bundle.Notes, "\n"), "cp of masters was launched shortly before its nodeupconfig was replaced")

	w.configAge = time.Since(instance.LaunchedAt) + time.Minute
	require.Equal(t, "cp", w.only(t, model.FindingHashMismatch).Cure.ReplaceInstance.ID)

	w.configs["masters"] = model.NodeConfig{Raw: []byte("half of an update")}
	finding := w.only(t, model.FindingHashMismatch)
	require.True(t, finding.Fatal)
	require.Equal(t, []string{"cp"}, finding.Nodes)
}

func TestARollSitsOutAFlap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld()
		w.apiErr = errors.New("connection refused")
		doctor := w.doctor()
		for _, want := range []int{0, 0, 1} {
			findings, err := doctor.Examine(t.Context())
			require.NoError(t, err)
			require.Len(t, findings, want)
			time.Sleep(time.Minute)
		}
		_, err := New(w, w, nil).Examine(t.Context())
		require.ErrorIs(t, err, w.apiErr, "nothing could be read")
	})
}

func TestBlockedDrains(t *testing.T) {
	never := model.PDB{Healthy: 1, Desired: 1, Expected: 1}
	for name, c := range map[string]struct {
		change func(*world)
		says   string
		fatal  bool
	}{
		"newly":          {func(w *world) { w.cordon(40*time.Second, never) }, "can never allow", false},
		"for good":       {func(w *world) { w.cordon(time.Hour, never) }, "can never allow", true},
		"only cordoned":  {func(w *world) { w.cordon(time.Hour, never); w.nodes[1].Draining = false }, "can never allow", false},
		"by an operator": {func(w *world) { w.cordon(time.Hour, never); w.budgets[0].Managed = true }, "can never allow", false},
		"two budgets":    {func(w *world) { w.cordon(time.Hour, never); w.budgets = append(w.budgets, w.budgets[0]) }, "more than one", true},
		"short of pods":  {func(w *world) { w.cordon(time.Hour, model.PDB{Healthy: 1, Desired: 1, Expected: 2}) }, "waits for other pods", false},
		"a finalizer": {func(w *world) {
			w.cordon(time.Hour, never)
			w.pods[1].DeleteBy, w.pods[1].Finalizers = ago(time.Minute), []string{"example.test/keep"}
		}, "finalizer example.test/keep", false},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			c.change(w)
			finding := w.only(t, model.FindingDrainBlocked)
			require.Contains(t, finding.Message, c.says)
			require.Equal(t, c.fatal, finding.Fatal)
		})
	}
}

func TestOtherCauses(t *testing.T) {
	for id, change := range map[model.FindingID]func(*world){
		"node-not-ready":      func(w *world) { w.nodes[1].Ready, w.nodes[1].Complaint = false, "PLEG is not healthy" },
		"instance-not-joined": func(w *world) { w.launch("i-new", "nodes", 11*time.Minute, w.configs["nodes"].Hash()) },
		"addon-not-applied":   func(w *world) { w.addons = []model.Addon{{Name: "coredns", Hash: "new"}} },
		"pod-unschedulable":   func(w *world) { w.fail(model.Pod{Unschedulable: "Insufficient cpu"}, time.Hour, "").Node = "" },
		"webhook-down": func(w *world) {
			w.webhooks = []inspect.Webhook{
				{Name: "pods.example.test"},
				{Name: "pods.example.test", Service: model.Ref{Name: "recovered"}, Backends: []inspect.Backend{{Pod: "policy-0"}}},
			}
			w.failures = []model.Event{{Message: `failed calling webhook "pods.example.test": no endpoints`, First: ago(time.Minute), Last: ago(0)}}
		},
	} {
		t.Run(string(id), func(t *testing.T) {
			w := newWorld()
			change(w)
			require.False(t, w.only(t, id).Fatal)
		})
	}
}
