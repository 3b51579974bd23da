package controlplane

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/programs"
)

// TryKubelet has the kubelet read and validate a group's flags and configuration.
//
// Its next step is to take its lock file. That one cannot exist, so it exits there, before it has touched this machine.
func (p *Plane) TryKubelet(ctx context.Context, kubelet programs.Program, config Config) (found Findings, err error) {
	section := config.Nodeup.KubeletConfig.DeepCopy()
	// nodeup leaves the labels to kops-controller.
	section.NodeLabels = nil
	fromFlags, errFlags := flagSettings[v1alpha2.KubeletConfigSpec](section)
	fromFile, errFile := kubeletEntries(section)
	if err := errors.Join(errFlags, errFile); err != nil {
		return found, err
	}
	l := launch{Program: kubelet, settings: slices.Concat(fromFlags, fromFile), command: p.kubeletCommand, passesWith: "unable to acquire file lock"}
	exited, _, err := p.startAnyway(ctx, l, config, &found)
	if err == nil {
		exited.stop()
	}
	return found, err
}

func (p *Plane) kubeletCommand(_ string, settings []setting) ([]string, error) {
	file, err := p.writeConfiguration("kubelet.yaml", append(slices.Clone(settings),
		entry("kubelet.config.k8s.io/v1beta1", "apiVersion"), entry("KubeletConfiguration", "kind"),
		entry(p.certificate(), "tlsCertFile"), entry(p.key(), "tlsPrivateKeyFile"), entry(p.path("volume-plugins"), "volumePluginDir"),
		entry("unix://"+p.path("no-runtime"), "containerRuntimeEndpoint"),
		// This machine's cgroups say nothing of a node's.
		entry(false, "failCgroupV1")))
	return withOwn(withoutFlags(settings, "kubeconfig", "bootstrap-kubeconfig"), map[string]string{
		"config": file, "root-dir": p.path("kubelet"), "cert-dir": p.path("kubelet"), "lock-file": "/dev/null/lock",
	}), err
}

// copied are the fields that nodeup puts into the kubelet's file under their own names.
var copied = strings.Fields(`allowedUnsafeSysctls cgroupDriver cgroupRoot clusterDomain containerLogMaxFiles containerLogMaxSize
	cpuCFSQuota cpuCFSQuotaPeriod cpuManagerPolicy enableDebuggingHandlers eventRecordQPS evictionMaxPodGracePeriod
	evictionPressureTransitionPeriod failSwapOn hairpinMode imageGCHighThresholdPercent imageGCLowThresholdPercent imageMaximumGCAge
	kernelMemcgNotification kubeReserved kubeReservedCgroup kubeletCgroups maxParallelImagePulls maxPods nodeLeaseDurationSeconds
	nodeStatusReportFrequency nodeStatusUpdateFrequency podCIDR podPidsLimit protectKernelDefaults readOnlyPort registryPullQPS
	rotateCertificates seccompDefault serializeImagePulls shutdownGracePeriod shutdownGracePeriodCriticalPods systemCgroups
	systemReserved systemReservedCgroup tlsCipherSuites tlsMinVersion topologyManagerPolicy`)

// renamed are those that it puts elsewhere.
var renamed = map[string]string{
	"anonymousAuth": "authentication.anonymous.enabled", "authenticationTokenWebhook": "authentication.webhook.enabled",
	"authorizationMode": "authorization.mode", "eventQPS": "eventRecordQPS", "logFormat": "logging.format",
	"memorySwapBehavior": "memorySwap.swapBehavior", "crashLoopBackOffMaxContainerRestartPeriod": "crashLoopBackOff.maxContainerRestartPeriod",
}

// listed are those that a spec has as one text, with the sign between each name and its value.
var listed = map[string]string{"evictionHard": "<", "evictionSoft": "<", "evictionSoftGracePeriod": "=", "evictionMinimumReclaim": "="}

func kubeletEntries(section *kops.KubeletConfigSpec) (settings []setting, err error) {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(section)
	for _, field := range inspect.SortedKeys(fields) {
		s := setting{field: field, entry: []string{field}, content: fields[field]}
		switch {
		case slices.Contains(copied, field):
		case renamed[field] != "":
			s.entry = strings.Split(renamed[field], ".")
		case listed[field] != "":
			s.content = pairs(fmt.Sprint(s.content), listed[field])
		case field == "featureGates":
			s.content = gates(section.FeatureGates)
		case field == "enforceNodeAllocatable":
			s.content = items(section.EnforceNodeAllocatable)
		case field == "taints":
			s.entry, s.content = []string{"registerWithTaints"}, taints(section.Taints)
		default:
			continue
		}
		settings = append(settings, s)
	}
	return settings, err
}

func items(list string) (items []any) {
	for item := range strings.SplitSeq(list, ",") {
		items = append(items, item)
	}
	return items
}

func pairs(list, sign string) map[string]any {
	values := map[string]any{}
	for pair := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
		name, value, _ := strings.Cut(pair, sign)
		values[strings.TrimSpace(name)] = strings.TrimSpace(value)
	}
	return values
}

// gates leaves a value that is no boolean as it is, for the kubelet to refuse.
func gates(written map[string]string) map[string]any {
	values := map[string]any{}
	for name, value := range written {
		values[name] = value
		if enabled, err := strconv.ParseBool(value); err == nil {
			values[name] = enabled
		}
	}
	return values
}

func taints(written []string) (taints []any) {
	for _, taint := range written {
		pair, effect, _ := strings.Cut(taint, ":")
		key, value, _ := strings.Cut(pair, "=")
		taints = append(taints, map[string]any{"key": key, "value": value, "effect": effect})
	}
	return taints
}
