package rehearse

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/placement"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/rehearse/machines"
)

// help does what needs no verdict: what time or an autoscaler would do, and what the result has spoken of already.
func (s *stage) help(ctx context.Context) (err error) {
	for _, count := range s.shortWorkloads() {
		err = errors.Join(err, s.wake(ctx, count.Lost))
	}
	unplaced := s.unplaced()
	for _, pod := range unplaced {
		if s.helped.has(pod.Owner()) && pod.Node == "" {
			err = errors.Join(err, s.kubelets.Place(ctx, pod))
		}
	}
	for _, pod := range s.held() {
		if s.helped.has(pod.Owner()) {
			err = errors.Join(err, s.kubelets.Delete(ctx, pod))
		}
	}
	if err != nil {
		return err
	}
	return s.scaleUp(ctx, model.Where(unplaced, func(pod *machines.Pod) bool { return pod.Node == "" && !pod.Pinned() && !s.helped.has(pod.Owner()) }))
}

// wake has a pod's controller try again now. After a quota has turned it down a few times, it would back off for minutes.
func (s *stage) wake(ctx context.Context, pod *machines.Pod) error {
	owner := metav1.GetControllerOfNoCopy(pod.Object)
	if owner.APIVersion != "apps/v1" {
		return nil
	}
	resource := map[model.Kind]string{model.KindReplicaSet: "replicasets", model.KindStatefulSet: "statefulsets"}[pod.Controller]
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{"rehearsal.invalid/woken":"%d"}}}`, time.Now().UnixNano())
	err := s.api.AppsV1().RESTClient().Patch(types.MergePatchType).Namespace(pod.Namespace).Resource(resource).Name(owner.Name).Body(patch).Do(ctx).Error()
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// scaleUp adds one node that suits one of the pods by its labels and taints. Whether the pod fits is for the scheduler to say.
func (s *stage) scaleUp(ctx context.Context, pods []*machines.Pod) error {
	for _, pod := range pods {
		group, err := s.fleet.ScaleUp(ctx, func(group string, node *corev1.Node) bool {
			try := [3]string{pod.UID, group, node.Labels[corev1.LabelTopologyZone]}
			if s.tried[try] || !s.suits(node, pod) {
				return false
			}
			s.tried[try] = true
			return true
		})
		if group != "" {
			s.pods.Touch()
			s.result.note(fmt.Sprintf("Pods found no room, so the rehearsal added to %s, as cluster-autoscaler should.", group))
			return err
		}
	}
	return nil
}

func (s *stage) suits(node *corev1.Node, pod *machines.Pod) bool {
	return placement.Accepts(&model.Node{Name: node.Name, Labels: node.Labels, Taints: placement.Lasting(node.Spec.Taints)}, pod.Pod, s.volumes)
}

// owners is a set of workloads, which the engine reads while the referee adds to it.
type owners struct {
	mu  sync.Mutex
	set map[model.Owner]bool
}

func (o *owners) add(owner model.Owner) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.set[owner] = true
}

func (o *owners) has(owner model.Owner) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.set[owner]
}

func (o *owners) size() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.set)
}
