package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

var (
	poolResources = map[model.PoolKind]schema.GroupVersionResource{
		model.NodePool:     {Group: "karpenter.sh", Version: "v1", Resource: "nodepools"},
		model.BetaNodePool: {Group: "karpenter.sh", Version: "v1beta1", Resource: "nodepools"},
		model.Provisioner:  {Group: "karpenter.sh", Version: "v1alpha5", Resource: "provisioners"},
	}
	ec2NodeClasses = schema.GroupVersionResource{Group: "karpenter.k8s.aws", Version: "v1", Resource: "ec2nodeclasses"}
)

// Pools lists Karpenter's NodePools and Provisioners. There are none if it is not installed.
func (c *Client) Pools(ctx context.Context) ([]model.Pool, error) {
	var pools []model.Pool
	hasV1 := false
	for _, kind := range []model.PoolKind{model.NodePool, model.BetaNodePool, model.Provisioner} {
		// Karpenter 1.0 serves the same objects at both versions.
		if kind == model.BetaNodePool && hasV1 {
			continue
		}
		objects, served, err := c.listDynamic(ctx, poolResources[kind])
		if err != nil {
			return nil, err
		}
		hasV1 = hasV1 || served && kind == model.NodePool
		for _, object := range objects {
			spec, err := json.Marshal(object.Object["spec"])
			if err != nil {
				return nil, err
			}
			class, _, _ := unstructured.NestedString(object.Object, "spec", "template", "spec", "nodeClassRef", "name")
			pools = append(pools, model.Pool{Kind: kind, Name: object.GetName(), Class: class, Spec: spec, Manager: managerOf(&object)})
		}
	}
	return pools, nil
}

// NodeClasses lists the EC2NodeClasses that a NodePool uses.
func (c *Client) NodeClasses(ctx context.Context) ([]model.NodeClass, error) {
	objects, _, err := c.listDynamic(ctx, ec2NodeClasses)
	if err != nil || len(objects) == 0 {
		return nil, err
	}
	pools, err := c.Pools(ctx)
	if err != nil {
		return nil, err
	}
	var classes []model.NodeClass
	for _, object := range objects {
		userData, _, err := unstructured.NestedString(object.Object, "spec", "userData")
		if err != nil {
			return nil, fmt.Errorf("decoding EC2NodeClass %s: %w", object.GetName(), err)
		}
		if slices.ContainsFunc(pools, func(pool model.Pool) bool { return pool.Class == object.GetName() }) {
			classes = append(classes, model.NewNodeClass(object.GetName(), []byte(userData), object.GetLabels()[addonLabel] == model.KarpenterAddon))
		}
	}
	return classes, nil
}

// SetPoolField sets one field of a pool's spec to a JSON value, or removes it if the value is empty.
func (c *Client) SetPoolField(ctx context.Context, kind model.PoolKind, name, field, value string) error {
	keys := strings.Split(field, ".")
	resource, isPool := poolResources[kind]
	// A change to anything else, the template above all, would make Karpenter replace every node.
	if !isPool || !slices.Contains([]string{"limits", "disruption", "consolidation", "ttlSecondsAfterEmpty"}, keys[0]) {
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
		_, err := api.dynamic.Resource(resource).Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: fieldManager})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
}
