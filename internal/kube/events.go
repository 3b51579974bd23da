package kube

import (
	"cmp"
	"context"
	"io"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

const (
	logTailLines = 40
	logTailBytes = 64 << 10
)

// ContainerLogTail returns the last lines of a container's log, or of the run before.
func (c *Client) ContainerLogTail(ctx context.Context, pod model.Pod, previous bool) (string, error) {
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
func (c *Client) PodWarnings(ctx context.Context, pod model.Pod) ([]model.Event, error) {
	return c.warningEvents(ctx, pod.Namespace, fields.Set{"involvedObject.name": pod.Name})
}

// CreationFailures returns the events of controllers that could not create a pod, newest last.
func (c *Client) CreationFailures(ctx context.Context) ([]model.Event, error) {
	return c.warningEvents(ctx, metav1.NamespaceAll, fields.Set{"reason": "FailedCreate"})
}

// warningEvents reads one page, which is plenty for a diagnosis.
func (c *Client) warningEvents(ctx context.Context, namespace string, selector fields.Set) ([]model.Event, error) {
	selector["type"] = corev1.EventTypeWarning
	var reports []model.Event
	err := c.do(ctx, "listing events", func(api *connection) error {
		events, err := api.CoreV1().Events(namespace).List(ctx, metav1.ListOptions{FieldSelector: selector.String(), Limit: pageSize})
		if err != nil {
			return err
		}
		for _, event := range events.Items {
			about := event.InvolvedObject
			first := cmp.Or(event.FirstTimestamp.Time, event.EventTime.Time, event.CreationTimestamp.Time)
			reports = append(reports, model.Event{
				Object: about.Kind + " " + about.Namespace + "/" + about.Name, Reason: event.Reason, Message: event.Message,
				First: first, Last: cmp.Or(event.LastTimestamp.Time, first),
			})
		}
		return nil
	})
	slices.SortStableFunc(reports, func(a, b model.Event) int { return a.Last.Compare(b.Last) })
	return reports, err
}
