package kube

import (
	"context"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// NewestRevision is the model.RevisionLabel of the pods that a Deployment is rolling out, or "" if it does not say.
func (c *Client) NewestRevision(ctx context.Context, ref model.Ref) (revision string, err error) {
	err = c.do(ctx, "reading the Deployment "+ref.String(), func(api *connection) error {
		deployment, err := api.AppsV1().Deployments(ref.Namespace).Get(ctx, ref.Name, metav1.GetOptions{})
		if err == nil {
			revision = newestRevision(deployment)
		}
		return err
	})
	return revision, err
}

// newestRevision goes by the name that the Progressing condition quotes, which needs no permission to read ReplicaSets.
func newestRevision(deployment *appsv1.Deployment) string {
	if deployment.Spec.Paused || deployment.Status.ObservedGeneration < deployment.Generation {
		return ""
	}
	for _, condition := range deployment.Status.Conditions {
		if condition.Type == appsv1.DeploymentProgressing {
			_, quoted, _ := strings.Cut(condition.Message, `"`)
			replicaSet, _, _ := strings.Cut(quoted, `"`)
			return replicaSet[strings.LastIndex(replicaSet, "-")+1:]
		}
	}
	return ""
}

// Contest reads a pod, a node, and what runs there.
func (c *Client) Contest(ctx context.Context, waiting model.Ref, node string) (contest inspect.Contest, err error) {
	onNode := metav1.ListOptions{FieldSelector: unfinished + "," + fields.OneTermEqualSelector("spec.nodeName", node).String()}
	err = c.do(ctx, "reading the pods of "+node, func(api *connection) (err error) {
		contest = inspect.Contest{}
		if contest.Waiting, err = api.CoreV1().Pods(waiting.Namespace).Get(ctx, waiting.Name, metav1.GetOptions{}); err != nil {
			return err
		}
		if contest.Node, err = api.CoreV1().Nodes().Get(ctx, node, metav1.GetOptions{}); err != nil {
			return err
		}
		return eachPage(ctx, onNode, api.CoreV1().Pods(metav1.NamespaceAll).List, func(page *corev1.PodList) {
			for i := range page.Items {
				contest.Residents = append(contest.Residents, &page.Items[i])
			}
		})
	})
	return contest, err
}
