//go:build e2e

package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// BenchmarkLabRehearsal rehearses, with default flags, clusters that have 30 pods for each worker and 25 workers a group.
// It measures the tool with all the programs that it starts. The lab ends once it has been read, since a real cluster
// would not share this machine.
func BenchmarkLabRehearsal(b *testing.B) {
	for _, workers := range []int{100, 500} {
		b.Run(fmt.Sprint(workers, "-workers"), func(b *testing.B) {
			for b.Loop() {
				benchmarkRehearsal(b, workers)
			}
		})
	}
}

func benchmarkRehearsal(b *testing.B, workers int) {
	const groupSize, podsPerWorker, replicas = 25, 30, 20
	options := lab.Options{ControlPlaneNodes: 3}
	for i := range workers / groupSize {
		options.Workers = append(options.Workers, lab.WorkerGroup{Name: fmt.Sprint("nodes-", i), Size: groupSize})
	}
	l, err := lab.Start(b.Context(), options)
	require.NoError(b, err)
	closeLab := sync.OnceValue(l.Close)
	defer func() { require.NoError(b, closeLab()) }()
	deployMany(b, l, workers*podsPerWorker/replicas, replicas)

	var stdout bytes.Buffer
	var stderr transcript
	cmd := exec.CommandContext(b.Context(), binary, rehearseWithLabPrograms(b, oneHop, "--output=json")...)
	cmd.Env, cmd.Stdout, cmd.Stderr = l.Env(), &stdout, io.MultiWriter(&stderr, os.Stdout)
	began, exited, peak := time.Now(), make(chan error), 0
	require.NoError(b, cmd.Start())
	go func() { exited <- cmd.Wait() }()
	for isRunning := true; isRunning; {
		select {
		case err = <-exited:
			isRunning = false
		case <-time.After(500 * time.Millisecond):
			peak = max(peak, residentBytes(strconv.Itoa(cmd.Process.Pid)))
			if strings.Contains(stderr.String(), "Copying") {
				go func() { _ = closeLab() }() // The error is required at the end.
			}
		}
	}
	require.NoError(b, err, stdout.String())

	var result rehearsal
	require.NoError(b, json.Unmarshal(stdout.Bytes(), &result))
	replaced := 0
	for _, wave := range result.Waves {
		replaced += len(wave.Nodes)
	}
	require.Equal(b, workers+3, replaced)
	b.ReportMetric(time.Since(began).Seconds(), "wall-s")
	b.ReportMetric((cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds(), "processor-s")
	b.ReportMetric(float64(peak)/1e6, "peak-MB")
	b.ReportMetric(float64(result.Pods), "pods")
	b.ReportMetric(float64(len(result.Waves)), "waves")
}

// residentBytes adds up a process and its descendants. Pages that they share count for each.
func residentBytes(pid string) (total int) {
	var size, resident int
	statm, _ := os.ReadFile("/proc/" + pid + "/statm")
	if _, err := fmt.Sscan(string(statm), &size, &resident); err != nil {
		return 0
	}
	processes, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, name := range processes {
		stat, _ := os.ReadFile(name)
		// After the name come the state and the parent.
		if fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])); len(fields) > 1 && fields[1] == pid {
			total += residentBytes(filepath.Base(filepath.Dir(name)))
		}
	}
	return total + resident*os.Getpagesize()
}

// deployMany puts ten Deployments into each namespace, gives every second a budget, and spreads every third over the zones.
func deployMany(b *testing.B, l *lab.Lab, count int, replicas int32) {
	const perNamespace = 10
	for i := range count {
		meta := metav1.ObjectMeta{Namespace: fmt.Sprint("team-", i/perNamespace), Name: fmt.Sprint("app-", i)}
		if i%perNamespace == 0 {
			_, err := l.Kubernetes.CoreV1().Namespaces().Create(b.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: meta.Namespace}}, metav1.CreateOptions{})
			require.NoError(b, err)
		}
		selector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": meta.Name}}
		pod := corev1.PodSpec{Containers: []corev1.Container{{Name: "app", Image: "app:1", Resources: corev1.ResourceRequirements{
			Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("100m"), corev1.ResourceMemory: resource.MustParse("256Mi")},
		}}}}
		if i%3 == 0 {
			pod.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{
				{MaxSkew: 2, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: selector},
			}
		}
		_, err := l.Kubernetes.AppsV1().Deployments(meta.Namespace).Create(b.Context(), &appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{
			Replicas: &replicas, Selector: selector, Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: selector.MatchLabels}, Spec: pod},
		}}, metav1.CreateOptions{})
		require.NoError(b, err)
		if i%2 == 0 {
			_, err = l.Kubernetes.PolicyV1().PodDisruptionBudgets(meta.Namespace).Create(b.Context(), &policyv1.PodDisruptionBudget{
				ObjectMeta: meta, Spec: policyv1.PodDisruptionBudgetSpec{Selector: selector, MaxUnavailable: new(intstr.FromString("10%"))},
			}, metav1.CreateOptions{})
			require.NoError(b, err)
		}
	}
	require.Eventually(b, func() bool {
		list, err := l.Kubernetes.AppsV1().Deployments(metav1.NamespaceAll).List(b.Context(), metav1.ListOptions{FieldSelector: "metadata.namespace!=kube-system"})
		return err == nil && !slices.ContainsFunc(list.Items, func(d appsv1.Deployment) bool { return d.Status.ReadyReplicas < replicas })
	}, 40*time.Minute, 5*time.Second, "waiting for the pods")
}
