//go:build e2e

package e2e

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

var (
	//go:embed testdata/secretive.yaml
	secretiveWorkloads string
	//go:embed testdata/immovable.yaml
	immovableWorkloads string
)

// rehearsal is the documented JSON.
type rehearsal struct {
	Passed   bool `json:"passed"`
	Problems []struct {
		Kind     string `json:"kind"`
		Hop      string `json:"hop"`
		Field    string `json:"field"`
		Workload string `json:"workload"`
		Reason   string `json:"reason"`
		Fix      string `json:"fix"`
	} `json:"problems"`
	Workloads []struct {
		Namespace   string `json:"namespace"`
		Name        string `json:"name"`
		FewestReady int    `json:"fewestReady"`
	} `json:"workloads"`
	Waves []struct {
		Nodes []string `json:"nodes"`
	} `json:"waves"`
	Pods             int      `json:"pods"`
	EstimatedMinutes int      `json:"estimatedMinutes"`
	NotRehearsed     []string `json:"notRehearsed"`
}

func (p *process) rehearsal() (r rehearsal) {
	p.t.Helper()
	require.NoError(p.t, json.Unmarshal([]byte(p.stdout.String()), &r), "standard output is one JSON document")
	return r
}

// rehearseWithLabPrograms is the command for the last of some versions.
func rehearseWithLabPrograms(t testing.TB, versions []string, flags ...string) []string {
	t.Helper()
	dirs, err := lab.Binaries(versions...)
	require.NoError(t, err)
	args := []string{"rehearse", "--to", versions[len(versions)-1]}
	for _, dir := range dirs {
		args = append(args, "--binaries", dir)
	}
	return append(args, flags...)
}

var oneHop = []string{"1.33.9"}

// requirePredicted compares with what watchReadiness saw of the real upgrade. Each workload is named after its app.
func requirePredicted(t *testing.T, r rehearsal, real map[string]int, apps ...string) {
	t.Helper()
	predicted, seen := map[string]int{}, map[string]int{}
	for _, workload := range r.Workloads {
		if workload.Namespace != "kube-system" {
			predicted[workload.Name] = workload.FewestReady
		}
	}
	for _, app := range apps {
		require.Contains(t, real, app, "its pods have moved")
		seen[app] = real[app]
	}
	t.Logf("the fewest ready replicas were predicted as %v, and were %v", predicted, seen)
	require.Equal(t, seen, predicted)
}

// filesWith names the files under a directory that hold a text. Files may come and go meanwhile.
func filesWith(dir, text string) (names []string) {
	_ = filepath.WalkDir(dir, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if content, _ := os.ReadFile(name); bytes.Contains(content, []byte(text)) {
				names = append(names, name)
			}
		}
		return nil
	})
	return names
}

func TestRehearsalPredictsTheUpgrade(t *testing.T) {
	t.Parallel()
	l := startLab(t, lab.Options{PodDelay: 3 * time.Second, Workers: []lab.WorkerGroup{{Name: "nodes", Size: 2}}})
	apply(t, l, secretiveWorkloads)
	require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "shop", Replicas: 4, MinAvailable: 3}))
	kubectl(t, l, "wait", "--timeout=5m", "deployment/vault", "--for=jsonpath={.status.readyReplicas}=8")
	kubectl(t, l, "wait", "--timeout=5m", "statefulset/ledger", "--for=jsonpath={.status.readyReplicas}=1")
	const secret, label = "planted-secret", "planted-label"
	require.Contains(t, kubectl(t, l, "get", "pods", "--output=yaml"), secret)

	sre := newOperator(t, l)
	var p *process
	requireNoKubernetesWrites(t, l, func() {
		requireNoWrites(t, l, func() {
			p = sre.start(rehearseWithLabPrograms(t, oneHop, "--output=json", "--verbose")...).says("Draining the copy's control-plane nodes")
			require.NotEmpty(t, filesWith(p.tmp, label), "the search finds what is in the copy")
			require.Empty(t, filesWith(p.tmp, secret))
			p.exits(0)
		})
	})
	require.NotContains(t, p.stdout.String()+p.stderr.String(), secret)
	requireNothingLeft(t, p)
	predicted := p.rehearsal()
	require.True(t, predicted.Passed)
	require.Len(t, predicted.Waves, 3)
	require.Contains(t, predicted.NotRehearsed, "Kubernetes 1.33.4 stood in for 1.33.9.")
	require.Contains(t, predicted.NotRehearsed, "Admission webhooks were not called: notary.")

	leastReady := watchReadiness(t, l)
	sre.run(0, "--to", "1.33.9", "--yes")
	requireUpgraded(t, l, "1.33.9")
	requirePredicted(t, predicted, leastReady(), "ledger", "shop", "vault")
}

func TestRehearsalNamesWhatWouldFail(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{ControlPlaneNodes: 3, Workers: []lab.WorkerGroup{{Name: "nodes", Size: 3}}})
	kubectl(t, l, "label", "nodes", "--selector=kops.k8s.io/instancegroup=nodes", "disk=fast")
	apply(t, l, immovableWorkloads)
	kubectl(t, l, "wait", "--timeout=5m", "deployments", "--all", "--for=condition=Available")
	kubectl(t, l, "wait", "--timeout=5m", "statefulset/zonal", "--for=jsonpath={.status.readyReplicas}=1")
	mustKops(t, l, "edit", "cluster", "--set=spec.kubeAPIServer.goawayChance=0.5")
	mustKops(t, l, "edit", "instancegroup", "nodes", "--unset=spec.subnets", "--set=spec.subnets=us-east-1b", "--set=spec.subnets=us-east-1c")

	sre := newOperator(t, l)
	plan := sre.start("plan", "--to", "1.33.9", "--output=json")
	<-plan.exited
	for _, check := range []string{"component-flags", "feature-gates", "admission-plugins", "kops-settings", "render"} {
		require.Equal(t, "pass", plan.json().results()[check], "no table knows the setting")
	}

	result := sre.run(3, rehearseWithLabPrograms(t, oneHop, "--output=json")...).rehearsal()
	found := map[string]string{}
	for _, problem := range result.Problems {
		found[problem.Kind+" "+problem.Field+problem.Workload] = problem.Reason + " " + problem.Fix
	}
	t.Log(found)
	wanted := map[string]string{
		"refused-setting spec.kubeAPIServer.goawayChance": "--goaway-chance can not be less than 0 or greater than 0.02",
		"unschedulable-pod Deployment default/apart":      "didn't match pod anti-affinity rules",
		"unschedulable-pod StatefulSet default/zonal":     "didn't match PersistentVolume's node affinity",
		"unschedulable-pod Deployment default/picky":      "Only old nodes have the label disk=fast",
	}
	for problem, reason := range wanted {
		require.Contains(t, found[problem], reason, problem)
	}
	require.Len(t, found, len(wanted))
}

func TestRehearsalOfTwoMinors(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startLab(t, lab.Options{Workers: []lab.WorkerGroup{{Name: "nodes", Size: 2}, {Name: "spare", Size: 1}}})
	require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "shop", Replicas: 4, MinAvailable: 3}))
	// Kubernetes 1.33 still has this gate.
	mustKops(t, l, "edit", "instancegroup", "nodes", "--set=spec.kubelet.featureGates=DevicePluginCDIDevices=true")

	args := rehearseWithLabPrograms(t, []string{"1.33.9", "1.34.3"}, "--via=1.33.9", "--roll-workers=every-minor", "--skip-group=spare", "--format=markdown")
	page := newOperator(t, l).run(3, args...).stdout.String()

	t.Log(page)
	require.Contains(t, page, "FAILED, with 1 problem.")
	require.Contains(t, page, "kubelet 1.34.3 refuses spec.kubelet.featureGates of the instance group nodes")
	require.Contains(t, page, "| Deployment default/shop | 3 of 4 |")
	waves := slices.DeleteFunc(strings.Split(page, "\n"), func(line string) bool { return !strings.Contains(line, "| 1 worker | ") })
	require.Len(t, waves, 4, "two workers in each hop")
	require.NotContains(t, page, "spare")
}
