package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

var poolPaths = map[model.PoolKind]string{
	model.NodePool:     "/apis/karpenter.sh/v1/nodepools",
	model.BetaNodePool: "/apis/karpenter.sh/v1beta1/nodepools",
	model.Provisioner:  "/apis/karpenter.sh/v1alpha5/provisioners",
}

// customObject is as much of one of Karpenter's objects as we read.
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

// Pools lists Karpenter's NodePools and Provisioners. There are none if it is not installed.
func (c *Client) Pools(ctx context.Context) ([]model.Pool, error) {
	var pools []model.Pool
	hasV1 := false
	for _, kind := range []model.PoolKind{model.NodePool, model.BetaNodePool, model.Provisioner} {
		// Karpenter 1.0 serves the same objects at both versions.
		if kind == model.BetaNodePool && hasV1 {
			continue
		}
		objects, served, err := c.listCustom(ctx, poolPaths[kind])
		if err != nil {
			return nil, err
		}
		hasV1 = hasV1 || served && kind == model.NodePool
		for _, object := range objects {
			pool := model.Pool{Kind: kind, Name: object.Name, Spec: object.Spec, Manager: managerOf(&object.ObjectMeta)}
			class, _ := pool.Field("template.spec.nodeClassRef.name")
			pool.Class = strings.Trim(class, `"`)
			pools = append(pools, pool)
		}
	}
	return pools, nil
}

// NodeClasses lists the EC2NodeClasses that a NodePool uses.
func (c *Client) NodeClasses(ctx context.Context) ([]model.NodeClass, error) {
	objects, _, err := c.listCustom(ctx, "/apis/karpenter.k8s.aws/v1/ec2nodeclasses")
	if err != nil || len(objects) == 0 {
		return nil, err
	}
	pools, err := c.Pools(ctx)
	if err != nil {
		return nil, err
	}
	var classes []model.NodeClass
	for _, object := range objects {
		var spec struct {
			UserData string `json:"userData"`
		}
		if err := json.Unmarshal(object.Spec, &spec); err != nil {
			return nil, fmt.Errorf("decoding EC2NodeClass %s: %w", object.Name, err)
		}
		if slices.ContainsFunc(pools, func(pool model.Pool) bool { return pool.Class == object.Name }) {
			classes = append(classes, model.NewNodeClass(object.Name, []byte(spec.UserData), object.Labels[addonLabel] == model.KarpenterAddon))
		}
	}
	return classes, nil
}

// SetPoolField sets one field of a pool's spec to a JSON value, or removes it if the value is empty.
func (c *Client) SetPoolField(ctx context.Context, kind model.PoolKind, name, field, value string) error {
	keys := strings.Split(field, ".")
	// A change to anything else, the template above all, would make Karpenter replace every node.
	if poolPaths[kind] == "" || !slices.Contains([]string{"limits", "disruption", "consolidation", "ttlSecondsAfterEmpty"}, keys[0]) {
		return fmt.Errorf("refusing to change %.40q of %.40q %s", field, kind, name)
	}
	patch := json.RawMessage("null")
	if value != "" {
		patch = json.RawMessage(value)
	}
	for _, key := range slices.Backward(append([]string{"spec"}, keys...)) {
		var err error
		if patch, err = json.Marshal(map[string]json.RawMessage{key: patch}); err != nil {
			return err
		}
	}
	return c.do(ctx, fmt.Sprintf("changing %s %s", kind, name), func(api *connection) error {
		_, err := api.CoreV1().RESTClient().Patch(types.MergePatchType).AbsPath(poolPaths[kind], name).
			SetHeader("Accept", "application/json").Param("fieldManager", fieldManager).Body([]byte(patch)).DoRaw(ctx)
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
}
