package checks

import (
	"regexp"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// The minor versions of Kubernetes, and of kops, that the tables cover.
const (
	oldestInTables = 27
	newestInTables = 37
	// newestKopsInTables is for the facts about kops itself.
	newestKopsInTables = 37
)

// removedPlugins gives the first minor that lacks an admission plugin.
// Source: AllOrderedPlugins in pkg/kubeapiserver/options/plugins.go, in each minor of Kubernetes from 1.26 to 1.37.
var removedPlugins = map[string]int{"SecurityContextDeny": 30, "PersistentVolumeLabel": 31, "JobValidation": 37, "PodGroupWorkloadExists": 37}

// removedFlag is a flag that kops makes from a field of its spec, and that a release of Kubernetes dropped.
type removedFlag struct {
	program, field, flag string
	in                   int
}

// Sources: the flag tags in kops's pkg/apis/kops/componentconfig.go, tried on the binaries of 1.29 to 1.34, and looked for
// in the options under cmd/ of Kubernetes 1.26.15 to 1.29.6, 1.35.4, 1.36.1 and 1.37.3.
var removedFlags = []removedFlag{
	{model.KubeControllerManager, "podEvictionTimeout", "pod-eviction-timeout", 27},
	{model.KubeControllerManager, "horizontalPodAutoscalerDownscaleDelay", "horizontal-pod-autoscaler-downscale-delay", 31},
	{model.KubeControllerManager, "horizontalPodAutoscalerUpscaleDelay", "horizontal-pod-autoscaler-upscale-delay", 31},
	{model.KubeAPIServer, "cloudProvider", "cloud-provider", 33},
	{inspect.Kubelet, "registerSchedulable", "register-schedulable", 34},
	{inspect.Kubelet, "podInfraContainerImage", "pod-infra-container-image", 35},
}

// removedGroupVersions gives the first minor whose API server refuses one in runtimeConfig, whether on or off.
// Source: the packages of k8s.io/api, in each minor from 0.26 to 0.37.
var removedGroupVersions = map[string]int{
	"resource.k8s.io/v1alpha1": 27, "flowcontrol.apiserver.k8s.io/v1alpha1": 29, "resource.k8s.io/v1alpha2": 31,
	"coordination.k8s.io/v1alpha1": 32, "networking.k8s.io/v1alpha1": 34, "storagemigration.k8s.io/v1alpha1": 35,
	"autoscaling/v2beta1": 36, "autoscaling/v2beta2": 36, "scheduling.k8s.io/v1alpha1": 36, "scheduling.k8s.io/v1alpha2": 37,
}

// removedControllers is the same for the controller manager's, with their aliases.
// Source: --help of 1.29 to 1.34, and cmd/kube-controller-manager/app of 1.35.4, 1.36.1 and 1.37.3.
var removedControllers = map[string]int{
	"service-lb-controller": 37, "service": 37, "node-route-controller": 37, "route": 37, "cloud-node-lifecycle-controller": 37, "cloud-node-lifecycle": 37,
}

// removedFromScheduler is the same for what the scheduler's configuration file may name.
// Source: pkg/scheduler/apis/config of Kubernetes, and the binaries of 1.29 to 1.32.
var removedFromScheduler = map[string]int{
	"kubescheduler.config.k8s.io/v1beta2": 28, "kubescheduler.config.k8s.io/v1beta3": 29,
	"AzureDiskLimits": 31, "CinderLimits": 31, "EBSLimits": 31, "GCEPDLimits": 31,
}

// oldSystem is an operating system that boots with cgroup v1.
type oldSystem struct {
	name string
	// pattern matches what a Node reports, or the name of an AMI.
	pattern *regexp.Regexp
	// droppedByKops is the first minor of kops that cannot set it up, or 0.
	droppedByKops int
}

// refusesCgroupV1 is the first minor whose kubelet does so by default.
// Source: FailCgroupV1 in pkg/kubelet/apis/config/v1beta1/defaults.go of Kubernetes 1.35.4.
const refusesCgroupV1 = 35

// Source of droppedByKops: kops's release notes for 1.28 and 1.36.
var oldSystems = []oldSystem{
	{"Ubuntu 18.04", regexp.MustCompile(`(?i)ubuntu[ -](bionic-)?18\.04`), 28},
	{"Ubuntu 20.04", regexp.MustCompile(`(?i)ubuntu[ -](focal-)?20\.04`), 36},
	{"Amazon Linux 2", regexp.MustCompile(`^Amazon Linux 2$|^amzn2-`), 36},
	{"Debian 10", regexp.MustCompile(`^Debian GNU/Linux 10\b|^debian-10-`), 36},
	{"Enterprise Linux 8", regexp.MustCompile(`^(Red Hat Enterprise|Rocky) Linux 8\b|^RHEL-8\.|^Rocky-8-`), 0},
}

// brokenImage is a release of an addon that cannot run on one architecture.
type brokenImage struct {
	path, tag, architecture string
	symptom, fixedIn        string
	// versionField is where kops takes the addon's version.
	versionField string
}

var brokenImages = []brokenImage{
	// Sources: https://github.com/projectcalico/calico/issues/8541 and https://github.com/kubermatic/kubeone/issues/3198.
	{"calico/node", "v3.27.2", "arm64", "it cannot load libpcap", "v3.27.3", "spec.networking.calico.version"},
}

// oldestKarpenter gives, by Kubernetes minor, the oldest Karpenter that supports it.
// Source: the compatibility matrix in Karpenter's documentation, upgrading/compatibility; for 1.37, endoflife.date's copy of it.
var oldestKarpenter = map[int]model.Version{
	27: {Minor: 28}, 28: {Minor: 31}, 29: {Minor: 34}, 30: {Minor: 37}, 31: {Major: 1, Patch: 5},
	32: {Major: 1, Minor: 2}, 33: {Major: 1, Minor: 5}, 34: {Major: 1, Minor: 6}, 35: {Major: 1, Minor: 9}, 36: {Major: 1, Minor: 13},
	37: {Major: 1, Minor: 15},
}

// ciliumSeries gives, by kops minor, the only series of Cilium that a spec may pin.
// Source: validateNetworkingCilium in kops's pkg/apis/kops/validation/validation.go.
var ciliumSeries = map[int]string{31: "1.16", 32: "1.16", 33: "1.16", 34: "1.18", 35: "1.18", 36: "1.18", 37: "1.18"}

// bootAction is an AWS call without which a worker does not come up.
type bootAction struct {
	name string
	// until is the first minor of kops whose nodeup does without it, or 0.
	until int
	when  bootCondition
}

// bootCondition says which workers make a call.
type bootCondition int

const (
	always bootCondition = iota
	withGossip
	withHook
	withENIsOrGPUs
)

// Sources: the calls in upup/pkg/fi/nodeup, nodeup/pkg/model and protokube of kops 1.32.0 and 1.36.2.
var bootActions = []bootAction{
	{name: "kms:GenerateRandom", until: 36},
	{name: "ec2:DescribeInstanceTypes", when: withENIsOrGPUs},
	{name: "ec2:AssignIpv6Addresses"},
	{name: "autoscaling:DescribeLifecycleHooks", when: withHook},
	{name: "autoscaling:CompleteLifecycleAction", when: withHook},
	{name: "ec2:DescribeInstances", when: withGossip},
	{name: "s3:GetObject", when: withGossip},
}
