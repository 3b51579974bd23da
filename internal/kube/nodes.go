package kube

import (
	"cmp"
	"context"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	needsUpdateAnnotation = "kops.k8s.io/needs-update"
	rollingTaint          = "kops.k8s.io/scheduled-for-update"
	repellingTaint        = "kops-safe-upgrade/pods-fail-here"
	scalingDownTaint      = "ToBeDeletedByClusterAutoscaler"
	scaleDownAnnotation   = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
	// heldAnnotation marks a scaleDownAnnotation as ours, and keeps the value that it had: "absent" if it had none.
	heldAnnotation = "kops-safe-upgrade/scale-down-disabled-was"
	wasAbsent      = "absent"
)

func nodes(labelSelector string) resource[*corev1.NodeList, *corev1.Node, model.Node] {
	return resource[*corev1.NodeList, *corev1.Node, model.Node]{
		name: "nodes", selector: metav1.ListOptions{LabelSelector: labelSelector}, describe: describeNode,
		client: func(api *connection) listWatcher[*corev1.NodeList] { return api.CoreV1().Nodes() },
	}
}

// Nodes lists every Node.
func (c *Client) Nodes(ctx context.Context) ([]model.Node, error) { return nodes("").list(ctx, c, nil) }

// ServerNodes leaves out the workers, of which there may be thousands.
func (c *Client) ServerNodes(ctx context.Context) ([]model.Node, error) {
	return nodes("!node-role.kubernetes.io/node").list(ctx, c, nil)
}

func describeNode(node *corev1.Node) *model.Node {
	info, pool := node.Status.NodeInfo, node.Labels["karpenter.sh/nodepool"]
	described := &model.Node{
		Name: node.Name, Created: node.CreationTimestamp.Time, Labels: node.Labels, ServesAPI: servesAPI(node),
		Traits: model.NodeTraits{
			Group:        cmp.Or(node.Labels["kops.k8s.io/instancegroup"], pool, node.Labels["workerset"]),
			Architecture: cmp.Or(info.Architecture, node.Labels[corev1.LabelArchStable]),
			Image:        info.OSImage,
		},
		Runtime: info.ContainerRuntimeVersion, PodRanges: prefixesIn(node.Spec.PodCIDRs...), AttachedVolumes: len(node.Status.VolumesAttached),
		NodePool: pool, Karpenter: pool != "" || node.Labels["karpenter.sh/provisioner-name"] != "",

		NeedsUpdate:       metav1.HasAnnotation(node.ObjectMeta, needsUpdateAnnotation),
		DoNotDisrupt:      node.Annotations[model.DoNotDisrupt] == "true",
		ScaleDownHeld:     metav1.HasAnnotation(node.ObjectMeta, heldAnnotation),
		ScaleDownDisabled: node.Annotations[scaleDownAnnotation] == "true",
	}
	// A kubelet that reports no readable version counts as behind.
	described.Kubelet, _ = model.ParseVersion(info.KubeletVersion)
	if !described.Kubelet.IsZero() {
		described.Traits.Version = described.Kubelet.String()
	}
	if node.Spec.ProviderID != "" {
		described.InstanceID = path.Base(node.Spec.ProviderID)
	}
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP && described.InternalIP == "" {
			described.InternalIP = address.Address
		}
	}
	if node.Spec.Unschedulable {
		cordon := cordonOf(node)
		described.Cordoned, described.CordonedAt, described.Draining = true, cordon.at, cordon.byRoll || cordon.labelledByRoll
	}
	describeConditions(node, described)
	describeTaints(node, described)
	return described
}

func describeConditions(node *corev1.Node, described *model.Node) {
	described.Since = node.CreationTimestamp.Time
	var network string
	for _, condition := range node.Status.Conditions {
		switch {
		case condition.Type == corev1.NodeNetworkUnavailable && condition.Status == corev1.ConditionTrue:
			network = cmp.Or(condition.Message, string(condition.Type))
		case condition.Type == corev1.NodeReady:
			described.Ready, described.Silent = condition.Status == corev1.ConditionTrue, condition.Status == corev1.ConditionUnknown
			described.Since, described.Complaint = cmp.Or(condition.LastTransitionTime.Time, described.Since), cmp.Or(condition.Message, condition.Reason)
		}
	}
	if described.Ready {
		described.Ready, described.Complaint = network == "", network
	}
}

func describeTaints(node *corev1.Node, described *model.Node) {
	for _, taint := range node.Spec.Taints {
		switch {
		case taint.Key == rollingTaint:
			described.Tainted = true
		case taint.Key == repellingTaint:
			described.Repels = taint.Effect
		case taint.Key == scalingDownTaint:
			described.ScalingDown = true
		// Karpenter has cordoned in this way since 0.32, and with the first name since 1.0.
		case taint.Key == "karpenter.sh/disrupted" || taint.Key == "karpenter.sh/disruption":
			described.Cordoned = true
		case taint.Effect == corev1.TaintEffectPreferNoSchedule:
		case model.IsStartupTaint(taint.Key):
			described.StartupTaint = taint.Key
		case !strings.HasPrefix(taint.Key, "node.kubernetes.io/"):
			described.Taints = append(described.Taints, taint)
		}
	}
}

func servesAPI(node *corev1.Node) bool {
	return slices.ContainsFunc([]string{"control-plane", "api-server", "master"}, func(role string) bool {
		return metav1.HasLabel(node.ObjectMeta, "node-role.kubernetes.io/"+role)
	})
}
