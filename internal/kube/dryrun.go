package kube

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/restmapper"
	"k8s.io/client-go/transport"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/inspect"
	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

// Each dry run passes through the cluster's admission webhooks, which were not sized for us.
const dryRunsASecond, dryRunsAtOnce = 50, 8

var (
	dryRun = []string{metav1.DryRunAll}
	// notOurs is RBAC's answer, and that of a webhook which has side effects.
	notOurs = regexp.MustCompile(`cannot \w+ resource|attempting to grant RBAC permissions|does not support dry run`)
	denied  = regexp.MustCompile(`denied (the )?request`)
	// A quota has room again once the old pod has left.
	passes    = regexp.MustCompile(`exceeded quota|because it is being terminated`)
	immutable = regexp.MustCompile(`immutable|may not change|cannot change|updates to .* are forbidden`)
)

// TryPods asks whether each of some pods could be created again, and returns the refusals. With an error, some could not be asked about.
func (i Inspector) TryPods(ctx context.Context, pods []model.Ref) (map[model.Ref]string, error) {
	api, err := i.client.connect(ctx)
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	refusals, unanswered := map[model.Ref]string{}, map[string]error{}
	var tries errgroup.Group
	tries.SetLimit(dryRunsAtOnce)
	rate := flowcontrol.NewTokenBucketRateLimiter(dryRunsASecond, dryRunsASecond)
	for _, pod := range pods {
		tries.Go(func() error {
			mu.Lock()
			isInVain := unanswered[pod.Namespace] != nil
			mu.Unlock()
			if isInVain {
				return nil
			}
			if err := rate.Wait(ctx); err != nil {
				return err
			}
			refusal, err := api.tryPod(ctx, pod)
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				unanswered[pod.Namespace] = fmt.Errorf("creating a pod in %s, as a dry run: %w", pod.Namespace, err)
			} else if refusal != "" {
				refusals[pod] = refusal
			}
			return nil
		})
	}
	err = tries.Wait()
	for _, namespace := range inspect.SortedKeys(unanswered) {
		err = cmp.Or(err, unanswered[namespace])
	}
	return refusals, err
}

func (api *connection) tryPod(ctx context.Context, ref model.Ref) (refusal string, err error) {
	pods := api.CoreV1().Pods(ref.Namespace)
	running, err := pods.Get(ctx, ref.Name, metav1.GetOptions{})
	if err == nil {
		_, err = pods.Create(ctx, successorOf(running), metav1.CreateOptions{DryRun: dryRun})
	}
	if denied.MatchString(fmt.Sprint(err)) && api.admitsFromController(ctx, running) {
		return "", nil
	}
	switch said := fmt.Sprint(err); {
	case err == nil, apierrors.IsNotFound(err), passes.MatchString(said):
		return "", nil
	case notOurs.MatchString(said):
		return "", err
	case denied.MatchString(said), apierrors.IsForbidden(err):
		// The name is one that the server has just made up.
		_, reason, isNamed := strings.Cut(said, " is forbidden: ")
		return map[bool]string{true: reason, false: said}[isNamed], nil
	// A webhook may add to a running pod what that has already. Its controller would begin from the template.
	case apierrors.IsInvalid(err):
		return "", nil
	}
	return "", err
}

// admitsFromController is for a policy that may go by who asks. It holds where that cannot be found out.
func (api *connection) admitsFromController(ctx context.Context, running *corev1.Pod) bool {
	owner := metav1.GetControllerOf(running)
	if owner == nil || !slices.Contains([]string{"ReplicaSet", "StatefulSet", "Job"}, owner.Kind) {
		return true
	}
	err := api.CoreV1().RESTClient().Post().Namespace(running.Namespace).Resource("pods").Param("dryRun", metav1.DryRunAll).
		SetHeader(transport.ImpersonateUserHeader, "system:serviceaccount:kube-system:"+strings.ToLower(owner.Kind)+"-controller").
		Body(successorOf(running)).Do(ctx).Error()
	return !denied.MatchString(fmt.Sprint(err))
}

// successorOf leaves out what admission and the scheduler have filled in, and would refuse to be given.
func successorOf(running *corev1.Pod) *corev1.Pod {
	pod := &corev1.Pod{Spec: running.Spec}
	pod.GenerateName, pod.Labels, pod.Annotations = cmp.Or(running.GenerateName, running.Name+"-"), running.Labels, running.Annotations
	for _, owner := range running.OwnerReferences {
		owner.BlockOwnerDeletion = nil
		pod.OwnerReferences = append(pod.OwnerReferences, owner)
	}
	pod.Spec.NodeName, pod.Spec.EphemeralContainers, pod.Spec.Priority, pod.Spec.PreemptionPolicy, pod.Spec.Overhead = "", nil, nil, nil, nil
	return pod
}

// TryAddons applies manifests as kops's applier does, but as a dry run. It returns the refusals of each, by its index.
func (i Inspector) TryAddons(ctx context.Context, manifests [][]byte) (refusals []inspect.Refusal, err error) {
	api, err := i.client.connect(ctx)
	if err != nil {
		return nil, err
	}
	groups, err := restmapper.GetAPIGroupResources(api.Discovery())
	if err != nil {
		return nil, fmt.Errorf("listing the API's resources: %w", err)
	}
	mapper, rate := restmapper.NewDiscoveryRESTMapper(groups), flowcontrol.NewTokenBucketRateLimiter(dryRunsASecond, dryRunsASecond)
	var unanswered error
	for index, manifest := range manifests {
		for object := range objectsIn(manifest) {
			kind := object.GroupVersionKind()
			// A kind that is not served yet comes with the addon, or with the new version.
			mapping, err := mapper.RESTMapping(kind.GroupKind(), kind.Version)
			if err != nil {
				continue
			}
			if err := rate.Wait(ctx); err != nil {
				return nil, err
			}
			if mapping.Scope.Name() != "namespace" {
				object.SetNamespace("")
			}
			_, err = api.dynamic.Resource(mapping.Resource).Namespace(object.GetNamespace()).
				Apply(ctx, object.GetName(), object, metav1.ApplyOptions{DryRun: dryRun, Force: true, FieldManager: "kops"})
			refusal := inspect.Refusal{Index: index, Kind: kind.Kind, Object: model.Ref{Namespace: object.GetNamespace(), Name: object.GetName()}}
			if refusal.Reason, refusal.IsCertain, err = judgeApply(err); refusal.Reason != "" {
				refusals = append(refusals, refusal)
			} else if err != nil {
				unanswered = cmp.Or(unanswered, fmt.Errorf("applying %s %s, as a dry run: %w", kind.Kind, object.GetName(), err))
			}
		}
	}
	return refusals, unanswered
}

func objectsIn(manifest []byte) iter.Seq[*unstructured.Unstructured] {
	return func(yield func(*unstructured.Unstructured) bool) {
		for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(manifest)); ; {
			var object unstructured.Unstructured
			if decoder.Decode(&object.Object) != nil {
				return
			}
			if object.GetName() != "" && !yield(&object) {
				return
			}
		}
	}
}

// judgeApply quotes no value, since the object may be a Secret. What is only invalid may be valid in the next version.
func judgeApply(answer error) (reason string, isCertain bool, err error) {
	status, isAnswer := errors.AsType[*apierrors.StatusError](answer)
	switch {
	case !isAnswer, notOurs.MatchString(status.Error()), apierrors.IsUnauthorized(answer):
		return "", false, answer
	case denied.MatchString(status.Error()):
		return status.Error(), true, nil
	// Its namespace comes with it, or it has a field that only the next version knows.
	case !apierrors.IsInvalid(answer), status.ErrStatus.Details == nil:
		return "", false, nil
	}
	var fields []string
	for _, cause := range status.ErrStatus.Details.Causes {
		if immutable.MatchString(cause.Message) {
			return cause.Field + " cannot be changed", true, nil
		}
		fields = append(fields, cause.Field)
	}
	return "today's API server finds " + strings.Join(fields, ", ") + " invalid", false, nil
}
