package kube

import (
	"context"
	"errors"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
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
		options.Continue = page.GetContinue()
		if options.Continue == "" {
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

// listDynamic lists a custom resource in all namespaces, and reports whether the API serves it at all.
func (c *Client) listDynamic(ctx context.Context, resource schema.GroupVersionResource) (objects []unstructured.Unstructured, served bool, err error) {
	name := resource.GroupResource().String() + "/" + resource.Version
	objects, err = gather(ctx, c, name, metav1.ListOptions{},
		func(api *connection) pageLister[*unstructured.UnstructuredList] {
			return api.dynamic.Resource(resource).List
		},
		func(all []unstructured.Unstructured, page *unstructured.UnstructuredList) []unstructured.Unstructured {
			return append(all, page.Items...)
		})
	if apierrors.IsNotFound(err) {
		return nil, false, nil
	}
	return objects, true, err
}

type listObject interface {
	metav1.ListInterface
	runtime.Object
}

type listWatcher[List listObject] interface {
	List(context.Context, metav1.ListOptions) (List, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// A resource is the one way in which a kind of object is read, whether by a list or by a watch.
type resource[List listObject, Object metav1.Object, Item any] struct {
	name   string
	client func(*connection) listWatcher[List]
	// selector narrows every list and watch.
	selector metav1.ListOptions
	// describe returns nil for an object that is of no interest.
	describe func(Object) *Item
	// optional lets the snapshot do without it, if we may not watch it.
	optional bool
}

// each lists the objects in pages, and returns the version from which a watch goes on.
func (r resource[List, Object, Item]) each(ctx context.Context, api *connection, visit func(Object)) (version string, err error) {
	var itemErr error
	err = eachPage(ctx, r.selector, r.client(api).List, func(page List) {
		version = page.GetResourceVersion()
		itemErr = errors.Join(itemErr, meta.EachListItem(page, func(item runtime.Object) error {
			if object, ok := item.(Object); ok {
				visit(object)
			}
			return nil
		}))
	})
	return version, errors.Join(err, itemErr)
}

// list returns the objects that keep accepts, or all of them if it is nil.
func (r resource[List, Object, Item]) list(ctx context.Context, c *Client, keep func(*Item) bool) (items []Item, err error) {
	err = c.do(ctx, "listing "+r.name, func(api *connection) error {
		items = nil
		_, err := r.each(ctx, api, func(object Object) {
			if item := r.describe(object); item != nil && (keep == nil || keep(item)) {
				items = append(items, *item)
			}
		})
		return err
	})
	return items, err
}

func refTo(object metav1.Object) model.Ref {
	return model.Ref{Namespace: object.GetNamespace(), Name: object.GetName()}
}
