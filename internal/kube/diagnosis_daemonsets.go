package kube

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// DaemonSetFaults has a sentence, by namespace and name, for each DaemonSet that should run on a node and has no Ready pod there.
func (c *Client) DaemonSetFaults(ctx context.Context, nodeName string) (map[string]string, error) {
	var faults map[string]string
	err := c.do(ctx, "checking the DaemonSets of "+nodeName, func(api *connection) error {
		faults = map[string]string{}
		node, err := api.CoreV1().Nodes().Get(ctx, nodeName, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			faults[""] = "node " + nodeName + " is gone"
			return nil
		}
		if err != nil {
			return err
		}
		podOf := map[types.UID]model.PodReport{}
		onNode := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.nodeName", nodeName).String()}
		err = eachPage(ctx, onNode, api.CoreV1().Pods(metav1.NamespaceAll).List, func(page *corev1.PodList) {
			for i := range page.Items {
				pod := &page.Items[i]
				if owner := metav1.GetControllerOf(pod); owner != nil && pod.DeletionTimestamp == nil && !podOf[owner.UID].Ready {
					podOf[owner.UID] = reportOnPod(pod)
				}
			}
		})
		if err != nil {
			return err
		}
		return eachPage(ctx, metav1.ListOptions{}, api.AppsV1().DaemonSets(metav1.NamespaceAll).List, func(page *appsv1.DaemonSetList) {
			for i := range page.Items {
				set := &page.Items[i]
				name := set.Namespace + "/" + set.Name
				switch pod, present := podOf[set.UID]; {
				case set.DeletionTimestamp != nil || pod.Ready:
				case present:
					faults[name] = fmt.Sprintf("DaemonSet %s has no Ready pod on %s: %s", name, nodeName, pod.Trouble())
				case daemonBelongsOn(&set.Spec.Template.Spec, node):
					faults[name] = fmt.Sprintf("DaemonSet %s has no pod on %s", name, nodeName)
				}
			}
		})
	})
	return faults, err
}

// daemonBelongsOn judges as the DaemonSet controller will once the node has lost the taints that it is born with.
func daemonBelongsOn(spec *corev1.PodSpec, node *corev1.Node) bool {
	if cmp.Or(spec.NodeName, node.Name) != node.Name || !labels.SelectorFromSet(spec.NodeSelector).Matches(labels.Set(node.Labels)) {
		return false
	}
	if a := spec.Affinity; a != nil && a.NodeAffinity != nil && a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		terms := a.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
		if !slices.ContainsFunc(terms, func(term corev1.NodeSelectorTerm) bool {
			return len(term.MatchExpressions)+len(term.MatchFields) > 0 &&
				meetsAll(term.MatchExpressions, node.Labels) && meetsAll(term.MatchFields, map[string]string{metav1.ObjectNameField: node.Name})
		}) {
			return false
		}
	}
	return !slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool {
		return taint.Effect != corev1.TaintEffectPreferNoSchedule && !isPassingTaint(taint.Key) &&
			!slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool {
				return (t.Effect == "" || t.Effect == taint.Effect) && (t.Key == "" || t.Key == taint.Key) &&
					(t.Operator == corev1.TolerationOpExists || t.Value == taint.Value)
			})
	})
}

func isPassingTaint(key string) bool {
	return slices.Contains([]string{
		corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable, corev1.TaintNodeUnschedulable, corev1.TaintNodeNetworkUnavailable,
		corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure,
		"node.cloudprovider.kubernetes.io/uninitialized",
	}, key) || strings.HasSuffix(key, "/agent-not-ready")
}

func meetsAll(requirements []corev1.NodeSelectorRequirement, values map[string]string) bool {
	return !slices.ContainsFunc(requirements, func(r corev1.NodeSelectorRequirement) bool {
		value, present := values[r.Key]
		switch r.Operator {
		case corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn:
			return (present && slices.Contains(r.Values, value)) != (r.Operator == corev1.NodeSelectorOpIn)
		case corev1.NodeSelectorOpExists, corev1.NodeSelectorOpDoesNotExist:
			return present != (r.Operator == corev1.NodeSelectorOpExists)
		}
		have, haveErr := strconv.ParseInt(value, 10, 64)
		bound, boundErr := strconv.ParseInt(strings.Join(r.Values, ","), 10, 64)
		return haveErr != nil || boundErr != nil || have == bound || have > bound != (r.Operator == corev1.NodeSelectorOpGt)
	})
}
