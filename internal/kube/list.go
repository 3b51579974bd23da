package kube

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const pageSize = 500

type pageLister[List any] = func(context.Context, metav1.ListOptions) (List, error)

// eachPage lists a page at a time, so that memory does not grow with the cluster.
func eachPage[List metav1.ListInterface](ctx context.Context, options metav1.ListOptions,
	list pageLister[List], visit func(List),
) error {
	options.Limit = pageSize
	for {
		page, err := list(ctx, options)
		if err != nil {
			return err
		}
		visit(page)
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return nil
		}
	}
}

// gather lists in pages, and keeps only what describe makes of each.
func gather[List metav1.ListInterface, Item any](ctx context.Context, c *Client, what string, options metav1.ListOptions,
	list func(*connection) pageLister[List], describe func([]Item, List) []Item,
) (items []Item, err error) {
	err = c.do(ctx, "listing "+what, func(api *connection) error {
		items = nil
		return eachPage(ctx, options, list(api), func(page List) { items = describe(items, page) })
	})
	return items, err
}

// eachNode keeps what describe makes of every Node.
func eachNode[Item any](ctx context.Context, c *Client, describe func(*corev1.Node) Item) ([]Item, error) {
	return gather(ctx, c, "nodes", metav1.ListOptions{},
		func(api *connection) pageLister[*corev1.NodeList] { return api.CoreV1().Nodes().List },
		func(items []Item, page *corev1.NodeList) []Item {
			for i := range page.Items {
				items = append(items, describe(&page.Items[i]))
			}
			return items
		})
}

// unfinishedPods selects the pods that have not ended.
var unfinishedPods = metav1.ListOptions{FieldSelector: "status.phase!=Succeeded,status.phase!=Failed"}

// eachPod keeps what describe makes of the pods that it accepts.
func eachPod[Item any](ctx context.Context, c *Client, namespace string, options metav1.ListOptions, describe func(*corev1.Pod) (Item, bool)) ([]Item, error) {
	return gather(ctx, c, "pods", options,
		func(api *connection) pageLister[*corev1.PodList] { return api.CoreV1().Pods(namespace).List },
		func(items []Item, page *corev1.PodList) []Item {
			for i := range page.Items {
				if item, keep := describe(&page.Items[i]); keep {
					items = append(items, item)
				}
			}
			return items
		})
}

func refTo(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}
