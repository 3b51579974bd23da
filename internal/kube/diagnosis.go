package kube

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	logTailLines = 40
	logTailBytes = 64 << 10
)

// NodeReports reads the health of every Node.
func (c *Client) NodeReports(ctx context.Context) ([]model.NodeReport, error) {
	return eachNode(ctx, c, reportOnNode)
}

func reportOnNode(node *corev1.Node) model.NodeReport {
	described, info := describeNode(node), node.Status.NodeInfo
	report := model.NodeReport{
		Name: node.Name, InstanceID: described.InstanceID, Kubelet: described.Kubelet, Ready: described.Ready,
		ServesAPI: described.ServesAPI || metav1.HasLabel(node.ObjectMeta, "node-role.kubernetes.io/master"),
		Created:   node.CreationTimestamp.Time, Since: node.CreationTimestamp.Time,
		Traits: model.NodeTraits{
			Group:        cmp.Or(node.Labels["kops.k8s.io/instancegroup"], node.Labels["karpenter.sh/nodepool"], node.Labels["workerset"]),
			Architecture: cmp.Or(info.Architecture, node.Labels[corev1.LabelArchStable]),
			Image:        info.OSImage,
		},
	}
	if !report.Kubelet.IsZero() {
		report.Traits.Version = report.Kubelet.String()
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type != corev1.NodeReady {
			continue
		}
		if !condition.LastTransitionTime.IsZero() {
			report.Since = condition.LastTransitionTime.Time
		}
		if report.Silent = condition.Status == corev1.ConditionUnknown; !report.Ready {
			report.Complaint = cmp.Or(condition.Message, condition.Reason)
		}
	}
	if described.Cordoned {
		report.CordonedAt = timeOfCordon(node)
		report.Draining = described.Tainted || !report.ServesAPI && metav1.HasLabel(node.ObjectMeta, corev1.LabelNodeExcludeBalancers)
	}
	return report
}

// timeOfCordon is the last write by whoever cordoned the node. Nothing else on a Node dates a cordon.
func timeOfCordon(node *corev1.Node) time.Time {
	for _, entry := range node.ManagedFields {
		if entry.Time != nil && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:unschedulable"`)) {
			return entry.Time.Time
		}
	}
	return node.CreationTimestamp.Time
}

// ContainerLogTail returns the last lines of a container's log, or of the run before.
func (c *Client) ContainerLogTail(ctx context.Context, pod model.PodReport, previous bool) (string, error) {
	options := &corev1.PodLogOptions{
		Container: pod.Failing.Name, Previous: previous, TailLines: new(int64(logTailLines)), LimitBytes: new(int64(logTailBytes)),
	}
	var tail []byte
	err := c.do(ctx, "reading the log of "+pod.String(), func(api *connection) error {
		stream, err := api.CoreV1().Pods(pod.Namespace).GetLogs(pod.Name, options).Stream(ctx)
		if err != nil {
			return err
		}
		defer func() { _ = stream.Close() }()
		tail, err = io.ReadAll(io.LimitReader(stream, logTailBytes))
		return err
	})
	return string(tail), err
}

// PodWarnings returns a pod's warning events, newest last.
func (c *Client) PodWarnings(ctx context.Context, pod model.PodReport) ([]model.EventReport, error) {
	return c.warningEvents(ctx, pod.Namespace, fields.Set{"involvedObject.name": pod.Name})
}

// CreationFailures returns the events of controllers that could not create a pod, newest last.
func (c *Client) CreationFailures(ctx context.Context) ([]model.EventReport, error) {
	return c.warningEvents(ctx, metav1.NamespaceAll, fields.Set{"reason": "FailedCreate"})
}

// warningEvents reads one page, which is plenty for a diagnosis.
func (c *Client) warningEvents(ctx context.Context, namespace string, selector fields.Set) ([]model.EventReport, error) {
	selector["type"] = corev1.EventTypeWarning
	var reports []model.EventReport
	err := c.do(ctx, "listing events", func(api *connection) error {
		events, err := api.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: selector.String(), Limit: pageSize})
		if err != nil {
			return err
		}
		for _, event := range events.Items {
			about := event.InvolvedObject
			first := cmp.Or(event.FirstTimestamp.Time, event.EventTime.Time, event.CreationTimestamp.Time)
			reports = append(reports, model.EventReport{
				Object: about.Kind + " " + about.Namespace + "/" + about.Name, Reason: event.Reason, Message: event.Message,
				First: first, Last: cmp.Or(event.LastTimestamp.Time, first),
			})
		}
		return nil
	})
	slices.SortStableFunc(reports, func(a, b model.EventReport) int { return a.Last.Compare(b.Last) })
	return reports, err
}

// BudgetReports reads every PodDisruptionBudget whose status is up to date.
func (c *Client) BudgetReports(ctx context.Context) ([]model.BudgetReport, error) {
	var reports []model.BudgetReport
	err := c.do(ctx, "listing disruption budgets", func(api *connection) error {
		reports = nil
		list := api.PolicyV1().PodDisruptionBudgets(metav1.NamespaceAll).List
		return eachPage(ctx, metav1.ListOptions{}, list, func(page *policyv1.PodDisruptionBudgetList) {
			for i := range page.Items {
				if budget := &page.Items[i]; budget.Status.ObservedGeneration >= budget.Generation {
					reports = append(reports, reportOnBudget(budget))
				}
			}
		})
	})
	return reports, err
}

func reportOnBudget(budget *policyv1.PodDisruptionBudget) model.BudgetReport {
	selector := selectorOrNothing(budget.Spec.Selector)
	status := budget.Status
	report := model.BudgetReport{
		Namespace: budget.Namespace, Name: budget.Name, Since: budget.CreationTimestamp.Time, Managed: len(budget.OwnerReferences) > 0,
		Selects: func(podLabels map[string]string) bool { return selector.Matches(labels.Set(podLabels)) },
		Allowed: status.DisruptionsAllowed, Healthy: status.CurrentHealthy, Desired: status.DesiredHealthy, Expected: status.ExpectedPods,
	}
	if condition := meta.FindStatusCondition(status.Conditions, policyv1.DisruptionAllowedCondition); condition != nil {
		report.Since = condition.LastTransitionTime.Time
	}
	return report
}

// APIServiceAddress is the address at which pods reach the API server.
func (c *Client) APIServiceAddress(ctx context.Context) (string, error) {
	return c.serviceAddress(ctx, metav1.NamespaceDefault, "kubernetes")
}

func (c *Client) serviceAddress(ctx context.Context, namespace, name string) (address string, err error) {
	err = c.do(ctx, "reading the "+name+" Service", func(api *connection) error {
		service, err := api.CoreV1().Services(namespace).Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			address = service.Spec.ClusterIP
		}
		return err
	})
	return address, err
}
