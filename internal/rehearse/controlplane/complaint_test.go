package controlplane

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func TestTheComplaintIsTheLineThatSaysWhy(t *testing.T) {
	for output, want := range map[string]string{
		"Error: unknown flag: --a\nUsage:\n  --b string":                                                                       "unknown flag: --a",
		"E0101 10:00:00.000000  1 run.go:72] \"command failed\" err=\"bad \\\"a\\\"\"\nE0101 10:00:01.000000  1 x.go:1] later": `bad "a"`,
		"E0101 10:00:00.000000  1 run.go:72] \"command failed\" err=<\n\tone\n\ttwo\n >":                                       "one two",
		`{"ts":1,"msg":"command failed","err":"in JSON"}`:                                                                      "in JSON",
		"panic: boom\n\ngoroutine 1 [running]:\n\tmain.go:1":                                                                   "panic: boom",
		"first\nlast\n":                       "last",
		"Error: " + strings.Repeat("é", 5000): strings.Repeat("é", maxComplaint/2) + "…",
	} {
		var said complaint
		for line := range strings.SplitSeq(output, "\n") {
			said.read(line)
		}
		require.Equal(t, want, said.String())
	}
}

func TestASettingIsTracedToWhereItWasWritten(t *testing.T) {
	written := []inspect.Component{
		{Program: model.KubeAPIServer, Section: "spec.kubeAPIServer", Fields: []string{"appendAdmissionPlugins"}},
		{Program: model.KubeScheduler, Section: "spec.kubeScheduler", Fields: []string{"leaderElection"}},
		{Program: inspect.Kubelet, Section: "spec.kubelet", Fields: []string{"maxPods"}},
		{Program: inspect.Kubelet, Section: "spec.controlPlaneKubelet", Fields: []string{"maxPods"}},
		{Program: inspect.Kubelet, Section: "spec.kubelet", Group: "web", Fields: []string{"maxPods"}},
	}
	source := func(group string, role model.Role, program, field string) Source {
		return Config{Group: model.Group{Name: group, Role: role}, Written: written}.source(program, setting{field: field})
	}
	require.Equal(t, Source{"spec.kubeAPIServer.appendAdmissionPlugins", "", true}, source("a", model.ControlPlane, model.KubeAPIServer, "enableAdmissionPlugins"))
	require.Equal(t, Source{"spec.kubeAPIServer.cloudProvider", "", false}, source("a", model.ControlPlane, model.KubeAPIServer, "cloudProvider"))
	require.Equal(t, Source{"spec.kubeScheduler.leaderElection.leaderElect", "", true}, source("a", model.ControlPlane, model.KubeScheduler, "leaderElection.leaderElect"))
	require.Equal(t, Source{"spec.controlPlaneKubelet.maxPods", "", true}, source("a", model.ControlPlane, inspect.Kubelet, "maxPods"))
	require.Equal(t, Source{"spec.kubelet.maxPods", "", true}, source("batch", model.Worker, inspect.Kubelet, "maxPods"))
	require.Equal(t, Source{"spec.kubelet.maxPods", "web", true}, source("web", model.Worker, inspect.Kubelet, "maxPods"))
}
