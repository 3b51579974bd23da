package kube

import (
	"bytes"
	"context"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/state"
)

// Up to 1.33, a StatefulSet's revision has this in its template, and from 1.34 it has not. The older controller compares
// bytes, so it takes a newer revision for another template, and restarts every pod.
var nullTimestamp = []byte(`"creationTimestamp":null`)

func withoutNull(revision *appsv1.ControllerRevision) []byte {
	data := revision.Data.Raw
	for _, spelling := range []string{string(nullTimestamp) + ",", "," + string(nullTimestamp), string(nullTimestamp)} {
		data = bytes.ReplaceAll(data, []byte(spelling), nil)
	}
	return data
}

// updateRevision is nil if the controller has yet to make it.
func (api *connection) updateRevision(ctx context.Context, set *appsv1.StatefulSet) (*appsv1.ControllerRevision, error) {
	if set.Status.UpdateRevision == "" {
		return nil, nil
	}
	revision, err := api.AppsV1().ControllerRevisions(set.Namespace).Get(ctx, set.Status.UpdateRevision, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return revision, err
}

func isOfOlderController(revision *appsv1.ControllerRevision) bool {
	return revision != nil && bytes.Contains(revision.Data.Raw, nullTimestamp)
}

// NewerStatefulSets lists those whose revision a controller from before 1.34 would not recognise, with their partitions.
func (c *Client) NewerStatefulSets(ctx context.Context) (newer []state.HeldSet, err error) {
	sets, err := gather(ctx, c, "StatefulSets", metav1.ListOptions{},
		func(api *connection) pageLister[*appsv1.StatefulSetList] { return api.AppsV1().StatefulSets("").List },
		func(all []appsv1.StatefulSet, page *appsv1.StatefulSetList) []appsv1.StatefulSet {
			return append(all, page.Items...)
		})
	if err != nil {
		return nil, err
	}
	err = c.do(ctx, "reading the revisions of StatefulSets", func(api *connection) error {
		newer = nil
		for _, set := range sets {
			revision, err := api.updateRevision(ctx, &set)
			if err != nil {
				return err
			}
			if !isOfOlderController(revision) {
				newer = append(newer, state.HeldSet{Namespace: set.Namespace, Name: set.Name, Partition: partitionOf(&set)})
			}
		}
		return nil
	})
	return newer, err
}

func partitionOf(set *appsv1.StatefulSet) *int32 {
	return ptr.Deref(set.Spec.UpdateStrategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{}).Partition
}

func (c *Client) patchStatefulSet(ctx context.Context, held state.HeldSet, edit func(*appsv1.StatefulSet)) error {
	return c.do(ctx, "setting the partition of a StatefulSet", func(api *connection) error {
		return unlessGone(patchWith(ctx, api.AppsV1().StatefulSets(held.Namespace), held.Name, edit))
	})
}

func unlessGone(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// HoldStatefulSet keeps its controller from replacing any pod for a new revision.
func (c *Client) HoldStatefulSet(ctx context.Context, held state.HeldSet) error {
	return c.patchStatefulSet(ctx, held, func(set *appsv1.StatefulSet) {
		if strategy := &set.Spec.UpdateStrategy; strategy.Type == appsv1.RollingUpdateStatefulSetStrategyType {
			strategy.RollingUpdate = new(ptr.Deref(strategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{}))
			strategy.RollingUpdate.Partition = new(int32(model.HeldPartition))
		}
	})
}

// ReleaseStatefulSet puts its partition back, unless someone has set another since.
func (c *Client) ReleaseStatefulSet(ctx context.Context, held state.HeldSet) error {
	return c.patchStatefulSet(ctx, held, func(set *appsv1.StatefulSet) {
		switch strategy := &set.Spec.UpdateStrategy; {
		case ptr.Deref(partitionOf(set), 0) != model.HeldPartition:
		case held.Partition == nil:
			strategy.RollingUpdate = nil
		default:
			strategy.RollingUpdate.Partition = held.Partition
		}
	})
}

// AdoptOlderRevision gives the older controller's revision to the pods whose own is the same template. It is false until
// there is that revision, and nothing is left of the other.
func (c *Client) AdoptOlderRevision(ctx context.Context, held state.HeldSet) (isDone bool, err error) {
	err = c.do(ctx, "relabelling the pods of a StatefulSet", func(api *connection) error {
		set, err := api.AppsV1().StatefulSets(held.Namespace).Get(ctx, held.Name, metav1.GetOptions{})
		if isDone = apierrors.IsNotFound(err); err != nil {
			return unlessGone(err)
		}
		older, err := api.updateRevision(ctx, set)
		if err != nil || !isOfOlderController(older) {
			return err
		}
		isDone, err = api.adopt(ctx, set, older)
		return err
	})
	return isDone, err
}

// adopt takes one step at a time, since the controller makes a lost pod from the twin for as long as its status names that.
func (api *connection) adopt(ctx context.Context, set *appsv1.StatefulSet, older *appsv1.ControllerRevision) (isDone bool, err error) {
	own := metav1.ListOptions{LabelSelector: metav1.FormatLabelSelector(set.Spec.Selector)}
	revisions, err := api.AppsV1().ControllerRevisions(set.Namespace).List(ctx, own)
	if err != nil {
		return false, err
	}
	pods, err := api.CoreV1().Pods(set.Namespace).List(ctx, own)
	if err != nil {
		return false, err
	}
	isDone = true
	for _, twin := range revisions.Items {
		if twin.Name == older.Name || !metav1.IsControlledBy(&twin, set) || !bytes.Equal(withoutNull(&twin), withoutNull(older)) {
			continue
		}
		isDone = false
		relabelled, err := api.relabel(ctx, pods.Items, twin.Name, older.Name)
		if err == nil && relabelled == 0 {
			err = unlessGone(api.AppsV1().ControllerRevisions(set.Namespace).Delete(ctx, twin.Name, metav1.DeleteOptions{}))
		}
		if err != nil {
			return false, err
		}
	}
	return isDone, nil
}

func (api *connection) relabel(ctx context.Context, pods []corev1.Pod, from, to string) (count int, err error) {
	for _, pod := range pods {
		if pod.Labels[appsv1.ControllerRevisionHashLabelKey] != from {
			continue
		}
		count++
		err := patchWith(ctx, api.CoreV1().Pods(pod.Namespace), pod.Name, func(live *corev1.Pod) {
			if live.Labels[appsv1.ControllerRevisionHashLabelKey] == from {
				live.Labels[appsv1.ControllerRevisionHashLabelKey] = to
			}
		})
		if err := unlessGone(err); err != nil {
			return count, err
		}
	}
	return count, nil
}
