//go:build e2e

package e2e

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// strictLabs bounds how many run at once. Each has nine servers, which a busy machine would starve.
var strictLabs = make(chan struct{}, 2)

// startStrict starts a strict lab whose operator has the documented policies and nothing else.
func startStrict(t *testing.T, options lab.Options) *lab.Lab {
	t.Helper()
	strictLabs <- struct{}{}
	t.Cleanup(func() { <-strictLabs })
	options.Strict = true
	l := startLab(t, options)
	l.SetPolicy(policyOf(t, blocksOf(permissionsPage(t), "json")...))
	return l
}

// keepWriting creates objects one after another. The function that it returns requires that none which the API
// acknowledged is lost.
func keepWriting(t *testing.T, l *lab.Lab) (verify func()) {
	configMaps := l.Kubernetes.CoreV1().ConfigMaps("default")
	var acknowledged []string
	var longestGap time.Duration
	tried, last := 0, time.Now()
	stop := repeat(t, 500*time.Millisecond, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
		defer cancel()
		tried++
		created, err := configMaps.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "write-"}}, metav1.CreateOptions{})
		if err == nil {
			acknowledged, longestGap, last = append(acknowledged, created.Name), max(longestGap, time.Since(last)), time.Now()
		}
		return err
	})
	return func() {
		t.Helper()
		stop()
		stored, err := configMaps.List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		t.Logf("%d of %d writes were acknowledged, at most %s apart", len(acknowledged), tried, longestGap.Round(100*time.Millisecond))
		require.Greater(t, len(acknowledged), tried*9/10)
		for _, name := range acknowledged {
			require.True(t, slices.ContainsFunc(stored.Items, func(c corev1.ConfigMap) bool { return c.Name == name }), "%s is lost", name)
		}
	}
}

// awaitWrite returns as soon as AWS has taken a write whose description has the text.
func awaitWrite(t *testing.T, l *lab.Lab, p *process, text string) {
	t.Helper()
	require.Eventually(t, func() bool {
		return p.hasExited() || slices.ContainsFunc(l.Writes(), func(w lab.Write) bool { return strings.Contains(w.String(), text) })
	}, 20*time.Minute, 10*time.Millisecond, "waiting for %s", text)
}

// The outage begins at the worst moment, when the control plane's configuration is half published.
func TestStrictUpgrade(t *testing.T) {
	inBothModes(t, func(t *testing.T, terraform bool) {
		if terraform {
			slow(t)
		}
		const outage = 3 * time.Minute
		l := startStrict(t, lab.Options{
			Terraform: terraform, ClusterAutoscaler: true, Workers: []lab.WorkerGroup{{Name: "nodes", Size: 3}}, HashGrace: outage + 5*time.Minute,
		})
		if terraform {
			useS3Backend(t, l)
		}
		require.NoError(t, l.Deploy(t.Context(), lab.Workload{Name: "shop", Replicas: 3, MinAvailable: 2}))
		sre, page := newOperator(t, l), blocksOf(permissionsPage(t), "json")

		l.SetPolicy(policyOf(t, page[0], page[2]))
		requireNoWrites(t, l, func() {
			plan := sre.run(0, "plan", "--to", "1.33.9", "--output=json").json()
			require.ElementsMatch(t, []string{"aws-permissions"}, plan.withResult("warn"), "the role for plan cannot upgrade")
			require.Subset(t, []string{"mirror-files"}, plan.withResult("unknown"))
		})

		l.SetPolicy(policyOf(t, page...))
		verifyWrites := keepWriting(t, l)
		upgrade := sre.start("--to", "1.33.9", "--yes")
		awaitWrite(t, l, upgrade, "/nodeupconfig.yaml")
		l.Disconnect(outage)
		upgrade.exits(0).says("The state store is back")

		verifyWrites()
		requireUpgraded(t, l, "1.33.9")
		requireNoneReplacedTwice(t, l, "1.33.9")
		require.Empty(t, l.Denials())
		require.NotContains(t, upgrade.stderr.String(), "aws-permissions")
		require.NotContains(t, upgrade.stderr.String(), "of-a-session")
		t.Logf("STS handed out %d sessions of a minute", l.Sessions())
		if terraform {
			mustTerraform(t, l, "plan", "-detailed-exitcode")
		}
	})
}

func TestStrictDenials(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startStrict(t, lab.Options{HashGrace: 10 * time.Minute})
	sre := newOperator(t, l)
	const words = "assumed-role/upgrade/lab is not authorized to perform: "

	allowTemplates, _ := l.Deny("ec2:CreateLaunchTemplateVersion"), l.Deny("autoscaling:DetachInstances")
	requireNoWrites(t, l, func() {
		shown := sre.run(3, "--to", "1.33.9", "--yes").stdout.String()
		require.Contains(t, shown, words+"ec2:CreateLaunchTemplateVersion")
		require.Contains(t, shown, "would deny autoscaling:DetachInstances for nodes")
	})

	t.Log("where AWS was not asked, it is quoted when it refuses")
	sre.run(1, "--to", "1.33.9", "--yes", "--skip-check=aws-permissions").says("WARN kops update: AWS denies access").
		says(words + "ec2:CreateLaunchTemplateVersion").says("URGENT")
	allowTemplates()
	failure := sre.run(1, "resume", "--yes", "--output=json").json().Error
	require.Contains(t, failure.Message, words+"autoscaling:DetachInstances")
	log, err := os.ReadFile(failure.Log)
	require.NoError(t, err)
	require.Contains(t, string(log), words+"autoscaling:DetachInstances")
	require.Empty(t, l.Breaches())
}

func TestStrictLabStartsAPIServersWithKopssFlags(t *testing.T) {
	slow(t)
	t.Parallel()
	l := startStrict(t, lab.Options{})
	mustKops(t, l, "edit", "cluster", "--set", "spec.kubeAPIServer.featureGates=NoSuchGate=true")
	mustKops(t, l, "update", "cluster", "--yes", "--create-kube-config=false")
	require.NoError(t, l.Terminate(t.Context(), memberOf(l, "a").ID))

	awaitCondition(t, "the new API server to refuse its flags", func() bool {
		log, _ := os.ReadFile(filepath.Join(l.Dir, "logs", "kube-apiserver-"+groupIn("a")+".log"))
		return strings.Contains(string(log), "unrecognized feature gate: NoSuchGate")
	})
	require.Empty(t, memberOf(l, "a").Kubelet)
	kubectl(t, l, "create", "configmap", "with-two-members")
	require.Empty(t, l.Breaches())

	t.Log("a lost quorum is a failed write")
	_, err := l.HangMember(groupIn("b"), "main")
	require.NoError(t, err)
	require.NoError(t, l.SetCapacity(t.Context(), groupIn("a"), false))
	require.NoError(t, l.Terminate(t.Context(), memberOf(l, "a").ID))
	awaitBreach(t, l, lab.Quorum, "etcd has lost its quorum")
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
	defer cancel()
	_, err = l.Kubernetes.CoreV1().ConfigMaps("default").Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "with-one"}}, metav1.CreateOptions{})
	require.Error(t, err)
}
