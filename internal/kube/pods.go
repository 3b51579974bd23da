package kube

import (
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// selectorOrNothing reads a selector as the eviction API does: one that is absent or invalid matches nothing.
func selectorOrNothing(selector *metav1.LabelSelector) labels.Selector {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

func isReady(pod *corev1.Pod) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// serviceRangeOf is the primary range that an API server's pod was started with, or "".
// Older releases of kops put the flags into one shell command.
func serviceRangeOf(pod *corev1.Pod) string {
	for _, container := range pod.Spec.Containers {
		if match := serviceRangeFlag.FindStringSubmatch(strings.Join(slices.Concat(container.Command, container.Args), " ")); match != nil {
			return match[1]
		}
	}
	return ""
}

var serviceRangeFlag = regexp.MustCompile(`--service-cluster-ip-range=([^,\s]+)`)
