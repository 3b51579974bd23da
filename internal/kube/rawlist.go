package kube

import (
	"context"
	"encoding/json"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
)

// customObject is as much of a custom object as we read.
type customObject struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              json.RawMessage `json:"spec"`
}

type customList struct {
	metav1.ListMeta `json:"metadata"`
	Items           []customObject `json:"items"`
}

// listCustom lists a cluster-wide custom resource, and reports whether the API serves it at all.
func (c *Client) listCustom(ctx context.Context, path string) (objects []customObject, served bool, err error) {
	err = c.do(ctx, "listing "+path, func(api *connection) error {
		objects = nil
		list := func(ctx context.Context, options metav1.ListOptions) (*customList, error) {
			var page customList
			body, err := api.CoreV1().RESTClient().Get().AbsPath(path).SetHeader("Accept", "application/json").
				VersionedParams(&options, scheme.ParameterCodec).DoRaw(ctx)
			if err == nil {
				err = json.Unmarshal(body, &page)
			}
			return &page, err
		}
		err := eachPage(ctx, metav1.ListOptions{}, list, func(page *customList) { objects = append(objects, page.Items...) })
		if served = !apierrors.IsNotFound(err); !served {
			return nil
		}
		return err
	})
	return objects, served, err
}
