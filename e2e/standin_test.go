//go:build e2e

package e2e

import (
	"context"
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/e2e/lab"
)

// No pod runs in the lab, so these stand in for the controllers. They know nothing of the product.

// repeat calls act until the function that it returns is called, or the test ends. Errors are outages, and pass.
func repeat(t *testing.T, every time.Duration, act func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ticks := time.Tick(every); ctx.Err() == nil; <-ticks {
			_ = act(ctx)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// whileRunning does what a cluster-autoscaler would: nothing, unless its Deployment has a pod.
func whileRunning(l *lab.Lab, namespace, name string, act func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		deployment, err := l.Kubernetes.AppsV1().Deployments(namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil || deployment.Status.ReadyReplicas == 0 {
			return err
		}
		return act(ctx)
	}
}

var (
	nodePools   = schema.GroupVersionResource{Group: "karpenter.sh", Version: "v1", Resource: "nodepools"}
	nodeClasses = schema.GroupVersionResource{Group: "karpenter.k8s.aws", Version: "v1", Resource: "ec2nodeclasses"}
)

// karpenter keeps one NodePool at a size, and replaces the nodes that were launched with other user data than its
// class now has. As documented, it launches nothing at a limit, disrupts nothing at a budget of zero, and evicts.
type karpenter struct {
	lab    *lab.Lab
	api    dynamic.Interface
	pool   string
	image  string
	subnet string

	mu   sync.Mutex
	size int
	// launchedWith has the user data of each instance that exists.
	launchedWith map[string]string
}

func startKarpenter(t *testing.T, l *lab.Lab, pool string, size int) *karpenter {
	t.Helper()
	k := &karpenter{lab: l, api: dynamic.NewForConfigOrDie(l.RESTConfig), pool: pool, size: size, launchedWith: map[string]string{}}
	existing, err := l.AWS.EC2.DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{InstanceIds: []string{liveInstances(l, lab.ControlPlane)[0].ID}})
	require.NoError(t, err)
	k.image, k.subnet = *existing.Reservations[0].Instances[0].ImageId, *existing.Reservations[0].Instances[0].SubnetId
	repeat(t, 2*time.Second, k.reconcile)
	awaitCondition(t, "Karpenter's nodes", func() bool {
		nodes, err := l.Kubernetes.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{LabelSelector: "karpenter.sh/nodepool=" + pool})
		return err == nil && len(nodes.Items) == size
	})
	return k
}

func (k *karpenter) resize(size int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.size = size
}

func (k *karpenter) reconcile(ctx context.Context) error {
	k.mu.Lock()
	defer k.mu.Unlock()
	pool, err := k.api.Resource(nodePools).Get(ctx, k.pool, metav1.GetOptions{})
	if err != nil {
		return err
	}
	className, _, _ := unstructured.NestedString(pool.Object, "spec", "template", "spec", "nodeClassRef", "name")
	class, err := k.api.Resource(nodeClasses).Get(ctx, className, metav1.GetOptions{})
	if err != nil {
		return err
	}
	userData, _, _ := unstructured.NestedString(class.Object, "spec", "userData")

	var drifted []string
	booting := 0
	for _, instance := range k.lab.Instances() {
		switch was, ours := k.launchedWith[instance.ID]; {
		case !ours:
		case !instance.Terminated.IsZero():
			delete(k.launchedWith, instance.ID)
		case instance.Kubelet == "":
			booting++
		default:
			label := fmt.Appendf(nil, `{"metadata":{"labels":{"karpenter.sh/nodepool":%q}}}`, k.pool)
			if _, err := k.lab.Kubernetes.CoreV1().Nodes().Patch(ctx, instance.ID, types.MergePatchType, label, metav1.PatchOptions{}); err != nil {
				return err
			}
			if was != userData {
				drifted = append(drifted, instance.ID)
			}
		}
	}

	wanted := k.size
	if len(drifted) > 0 && allowsDrift(pool) {
		wanted++
		if len(k.launchedWith) >= wanted && booting == 0 {
			return k.remove(ctx, drifted[0])
		}
	}
	limits, _, _ := unstructured.NestedMap(pool.Object, "spec", "limits")
	if len(k.launchedWith) >= wanted || fmt.Sprint(limits["cpu"]) == "0" || fmt.Sprint(limits["nodes"]) == "0" {
		return nil
	}
	return k.launch(ctx, class, userData)
}

func allowsDrift(pool *unstructured.Unstructured) bool {
	budgets, _, _ := unstructured.NestedSlice(pool.Object, "spec", "disruption", "budgets")
	return !slices.ContainsFunc(budgets, func(entry any) bool {
		budget := entry.(map[string]any)
		return budget["nodes"] == "0" && (budget["reasons"] == nil || strings.Contains(fmt.Sprint(budget["reasons"]), "Drifted"))
	})
}

func (k *karpenter) launch(ctx context.Context, class *unstructured.Unstructured, userData string) error {
	tags := ec2types.TagSpecification{ResourceType: ec2types.ResourceTypeInstance}
	classTags, _, _ := unstructured.NestedStringMap(class.Object, "spec", "tags")
	for key, value := range classTags {
		tags.Tags = append(tags.Tags, ec2types.Tag{Key: &key, Value: &value})
	}
	launched, err := k.lab.AWS.EC2.RunInstances(ctx, &ec2.RunInstancesInput{
		MinCount: new(int32(1)), MaxCount: new(int32(1)), ImageId: &k.image, SubnetId: &k.subnet, InstanceType: ec2types.InstanceTypeM5Large,
		UserData: new(base64.StdEncoding.EncodeToString([]byte(userData))), TagSpecifications: []ec2types.TagSpecification{tags},
	})
	if err == nil {
		k.launchedWith[*launched.Instances[0].InstanceId] = userData
	}
	return err
}

// remove drains a node a little further at each call, and terminates it once it is empty.
func (k *karpenter) remove(ctx context.Context, id string) error {
	core := k.lab.Kubernetes.CoreV1()
	if _, err := core.Nodes().Patch(ctx, id, types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{}); err != nil {
		return err
	}
	pods, err := core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + id})
	if err != nil {
		return err
	}
	movable := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		owner := metav1.GetControllerOf(&pod)
		return owner == nil || owner.Kind != "ReplicaSet"
	})
	if len(movable) == 0 {
		return k.lab.Terminate(ctx, id)
	}
	for _, pod := range movable {
		// A budget may refuse it for now.
		_ = core.Pods(pod.Namespace).EvictV1(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Namespace: pod.Namespace}})
	}
	return nil
}
