package kube

import (
	"context"
	"encoding/json"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
)

type patchable[Object metav1.Object] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (Object, error)
	Patch(ctx context.Context, name string, kind types.PatchType, patch []byte, options metav1.PatchOptions, subresources ...string) (Object, error)
}

// patchWith sends only what edit changes. An update would also drop the fields that our client library does not know.
func patchWith[Object metav1.Object](ctx context.Context, objects patchable[Object], name string, edit func(Object)) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		object, err := objects.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		// Leaving the version out of "before" puts it into the patch, where it acts as a precondition.
		version := object.GetResourceVersion()
		object.SetResourceVersion("")
		before, err := json.Marshal(object)
		if err != nil {
			return err
		}
		object.SetResourceVersion(version)
		edit(object)
		after, err := json.Marshal(object)
		if err != nil {
			return err
		}
		patch, err := jsonpatch.CreateMergePatch(before, after)
		if err != nil {
			return err
		}
		_, err = objects.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
		return err
	})
}
