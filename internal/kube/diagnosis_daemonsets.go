package kube

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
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
				case slimDaemon(set).RunsOn(slimNode(node)):
					faults[name] = fmt.Sprintf("DaemonSet %s has no pod on %s", name, nodeName)
				}
			}
		})
	})
	return faults, err
}
